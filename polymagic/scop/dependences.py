"""Exact dependences, from isl's dataflow analysis."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.scop.model import IN, OUT, Access, Dependence, Kind, Loop, Scop, Statement, items, union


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
    scop.exposed[storage] = union(a.relation for a in accesses if not a.write)
    if not any(access.write for access in accesses):
        return
    if _wraps_around(accesses):
        scop.dependences += _conflicts(list(users.values()), storage)
    else:
        scop.dependences += _dataflow(scop, users, storage)
    for loop in (loop for loop, each in scop.independent if each is storage):
        _drop_across(scop, loop, storage)


def _wraps_around(accesses: Sequence[Access]) -> bool:
    """Whether several accesses are in pieces and skip elements, as on a torus. Dataflow is then too dear."""
    broken = [pieces for a in accesses if len(pieces := a.relation.get_basic_maps()) > 1]
    return sum(any(piece.dim(isl.dim_type.div) for piece in pieces) for pieces in broken) > 2


def _conflicts(users: Sequence[Statement], storage: ir.Storage) -> Iterator[Dependence]:
    """The memory-based dependences, which include those that a write in between makes needless."""

    def touched(s: Statement, write: bool) -> list[isl.Map]:
        found = {
            (a.index, a.domain.to_str()): a for a in s.accesses if a.storage is storage and a.write == write
        }
        return [a.relation for a in found.values()]

    for (first, source), (second, sink) in itertools.product(enumerate(users), repeat=2):
        pairs = isl.Map.from_domain_and_range(
            *(isl.Set.universe(s.domain.get_space()) for s in (source, sink))
        )
        before = isl.Map.empty(pairs.get_space())
        for d in range(sum(a is b for a, b in zip(source.loops, sink.loops, strict=False))):
            before, pairs = before.union(pairs.order_lt(IN, d, OUT, d)), pairs.equate(IN, d, OUT, d)
        before = before.union(pairs) if first < second else before
        ends: dict[Kind, tuple[list[isl.Map], list[isl.Map]]] = {
            "flow": (touched(source, True), touched(sink, False)),
            "reuse": (touched(source, True) + touched(source, False), touched(sink, True)),
        }
        for kind, (earlier, later) in ends.items():
            parts = (a.apply_range(b.reverse()).intersect(before) for a in earlier for b in later)
            if found := [part for part in parts if not part.is_empty()]:
                yield Dependence(storage, kind, source, sink, functools.reduce(isl.Map.union, found))


def _dataflow(scop: Scop, users: Mapping[str, Statement], storage: ir.Storage) -> Iterator[Dependence]:
    """The dependences since each element's last sure write. It narrows the reads that are `exposed`."""
    accesses, reads = scop.accesses(storage), scop.exposed[storage]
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
                yield Dependence(storage, kind, source, sink, relation)


def make_independent(scop: Scop, loop: Loop, storage: ir.Storage) -> None:
    """Drop the dependences that a loop carries through some storage, which the guard will rule out."""
    scop.independent.append((loop, storage))
    _drop_across(scop, loop, storage)


def _drop_across(scop: Scop, loop: Loop, storage: ir.Storage) -> None:
    kept = []
    for d in scop.dependences:
        if d.storage is storage and loop in d.source.loops and loop in d.sink.loops:
            relation = within(d, loop.depth + 1).relation
            for depth in range(loop.depth):
                relation = relation.union(within(d, depth).relation.order_lt(IN, depth, OUT, depth))
            if not relation.is_empty():
                kept.append(replace(d, relation=relation.coalesce()))
        else:
            kept.append(d)
    scop.dependences = kept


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
