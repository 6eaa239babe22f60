"""Frees a loop of the dependences that ordinary calls do not have, and leaves the guard to rule them out."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import loop_depth
from polymagic.scop.dependences import make_independent
from polymagic.scop.independence import Inspector
from polymagic.scop.model import Assumption, Dependence, Inspection, Loop, Scop

# A size that two, three or four colours divide, and one that none does.
_ROUND, _AWKWARD = 12, 61
# Deeper nests that the model cannot enter gain more as regions of their own than as the work of one thread.
_DEEPEST_SEALED = 2


def rule_out(
    scop: Scop,
    loop: Loop,
    carried: Sequence[Dependence],
    obstacles: Sequence[ir.Storage],
    totals: Sequence[ir.Storage],
    inspector: Inspector,
) -> list[ir.Storage]:
    """Rule out what a loop carries through all its `obstacles`, or else through none, and return where.

    With them go as many of its `totals` as turn out not to be shared at all.
    """
    found: dict[ir.Storage, Assumption | Inspection] = {}
    for storage in (*obstacles, *totals):
        through = [d for d in carried if d.storage is storage]
        if through and (test := _test(scop, loop, through, inspector)):
            found[storage] = test
        elif storage in obstacles:
            return []
    for storage, test in found.items():
        make_independent(scop, loop, storage)
        if isinstance(test, Assumption):
            scop.assumptions.append(test)
        else:
            scop.inspections.append(test)
    return list(found)


def _test(
    scop: Scop, loop: Loop, carried: Sequence[Dependence], inspector: Inspector
) -> Assumption | Inspection | None:
    array, inside = carried[0].storage, scop.inside(loop)
    if not (isinstance(array, ir.Array) and loop.source):
        return None
    if all(access.exact for s in inside for access in s.accesses if access.storage is array):
        return _for_round_sizes(scop, loop.source, carried)
    is_shallow = all(loop_depth(s.body) <= _DEEPEST_SEALED for s in inside)
    return inspector.inspection(loop.source, array) if is_shallow else None


def _for_round_sizes(scop: Scop, source: ir.SourceLoop, carried: Sequence[Dependence]) -> Assumption | None:
    """Assume away dependences that no round sizes have, as where a checkerboard meets itself on a torus."""
    parameters = scop.parameters

    def occur(values: isl.Set) -> bool:
        return not all(d.relation.intersect_params(values).is_empty() for d in carried)

    if not parameters.names or occur(parameters.fixed(parameters.sample(2 * _ROUND))):
        return None
    if occur(parameters.multiples(_ROUND)) or not occur(parameters.multiples(_AWKWARD, most=_AWKWARD)):
        return None
    violated = functools.reduce(isl.Set.union, (d.relation.params() for d in carried)).coalesce()
    array = carried[0].storage.title
    return Assumption(violated, f"at these sizes iterations of {source.title} share elements of {array}")
