"""Exact dependences, from isl's dataflow analysis."""

from __future__ import annotations

import functools
from collections.abc import Container, Iterable, Sequence
from dataclasses import replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.scop.model import IN, OUT, Dependence, Kind, Loop, Scop, Statement, items, union


def source_order(statements: Sequence[Statement], depth: int = 0) -> isl.Schedule:
    parts = []
    for item in items(statements, depth):
        if len(item[0].loops) == depth:
            parts.append(isl.Schedule.from_domain(isl.UnionSet.from_set(item[0].domain)))
        else:
            parts.append(with_band(source_order(item, depth + 1), [s.dimension(depth) for s in item]))
    return functools.reduce(isl.Schedule.sequence, parts)


def with_band(schedule: isl.Schedule, functions: Iterable[isl.PwAff]) -> isl.Schedule:
    """Put a loop around a schedule, given its counter as a function of each statement."""
    member = functools.reduce(isl.UnionPwAff.union_add, map(isl.UnionPwAff.from_pw_aff, functions))
    return schedule.insert_partial_schedule(isl.MultiUnionPwAff.from_union_pw_aff(member))


def maps(relations: isl.UnionMap) -> list[isl.Map]:
    found = relations.get_map_list()
    return sorted((found.get_at(k) for k in range(len(found))), key=lambda m: str(m.get_space()))


def analyse(scop: Scop, storage: ir.Storage) -> None:
    """Work out, or work out again, the dependences through one variable or array, and the reads
    that may see its value from before the nest."""
    scop.dependences = [d for d in scop.dependences if d.storage is not storage]
    users = {s.name: s for s in scop.statements if s.touches(storage)}
    accesses = scop.accesses(storage)
    reads = scop.exposed[storage] = union(a.relation for a in accesses if not a.write)
    if not any(access.write for access in accesses):
        return
    kills = union(a.relation for a in accesses if a.kills)
    maybe = union(a.relation for a in accesses if a.write and not a.kills)
    order = source_order(list(users.values()))

    def since_last_write(sinks: isl.UnionMap, sources: isl.UnionMap) -> isl.UnionFlow:
        info = isl.UnionAccessInfo.from_sink(sinks).set_must_source(kills).set_may_source(sources)
        return info.set_schedule(order).compute_flow()

    flow = since_last_write(reads, maybe)
    reuse = since_last_write(kills.union(maybe), reads.union(maybe))
    scop.exposed[storage] = flow.get_may_no_source()
    kinds: dict[Kind, isl.UnionFlow] = {"flow": flow, "reuse": reuse}
    for kind, found in kinds.items():
        for relation in maps(found.get_may_dependence()):
            if not relation.is_empty():
                source, sink = users[relation.get_tuple_name(IN)], users[relation.get_tuple_name(OUT)]
                scop.dependences.append(Dependence(storage, kind, source, sink, relation))


def within(dependence: Dependence, depth: int) -> Dependence:
    """Restrict a dependence to one iteration of the outer `depth` loops, which both of its ends share."""
    relation = dependence.relation
    for d in range(depth):
        relation = relation.equate(IN, d, OUT, d)
    return replace(dependence, relation=relation)


def carried(scop: Scop, loop: Loop) -> list[Dependence]:
    """The dependences between different iterations of one run of a loop."""
    found = []
    for dependence in scop.dependences:
        if loop in dependence.source.loops and loop in dependence.sink.loops:
            relation = within(dependence, loop.depth).relation.order_lt(IN, loop.depth, OUT, loop.depth)
            if not relation.is_empty():
                found.append(replace(dependence, relation=relation))
    return found


def drop_carried(scop: Scop, loop: Loop, kept: Container[ir.Storage] = ()) -> None:
    """Drop the dependences that a loop carries through arrays that are not `kept`, on the user's claim.

    One through a scalar is certain, so no claim can be about it.

    The accesses to those arrays then count as inexact, or a mapping might store where the source does not.
    """

    def rest(d: Dependence) -> Dependence:
        covered = isinstance(d.storage, ir.Array) and d.storage not in kept
        if not covered or loop not in d.source.loops or loop not in d.sink.loops:
            return d
        across = within(d, loop.depth).relation.order_lt(IN, loop.depth, OUT, loop.depth)
        for access in (a for s in (d.source, d.sink) for a in s.accesses if a.storage is d.storage):
            access.exact &= across.is_empty()
        return replace(d, relation=d.relation.subtract(across))

    scop.dependences = [d for d in map(rest, scop.dependences) if not d.relation.is_empty()]
