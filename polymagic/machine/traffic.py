"""The bytes that a trace moves, from the footprint of each reference in each loop around it.

It looks at the middle pass of each loop, and takes the strides there to hold throughout.
"""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from polymagic.ir import nodes as ir
from polymagic.ir.operations import evaluate
from polymagic.ir.traverse import mentioned, walk
from polymagic.ir.types import Number
from polymagic.machine.trace import THREAD, Known, Loop, Trace, Visit, elements, value

_LINE_BYTES = 64
# So many elements, with a stride in bytes between them.
Run = tuple[int, float]


class Level(NamedTuple):
    """A loop around a reference, whose address moves by `stride` bytes on each of its `trips`."""

    loop: ir.Stmt
    stride: int
    trips: float


@dataclass(frozen=True)
class Reference:
    """A load or a store at an `offset` in an array of some `size`, both in bytes.

    Its `levels` start with the outermost. It is an instruction of its own on a `share` of their iterations.
    """

    array: ir.Array
    size: int
    offset: int
    levels: tuple[Level, ...]
    share: float


@dataclass
class _Around:
    """A loop around the present statement. `moved` has the values that differ on its next iteration."""

    visit: Visit
    moved: dict[ir.Var, Number]


def references(trace: Trace) -> list[Reference]:
    return list(_references(trace, (), 1))


def thread_references(launch: Visit, thread: Trace) -> list[Reference]:
    """One thread's references in a launch. Their first two levels step to its neighbours along y and x."""
    if not thread:
        return []
    neighbours = (_Around(launch, {var: thread[0].known[var] + 1}) for var in (THREAD[1], THREAD[0]))
    return list(_references(thread, tuple(neighbours), 1))


def _references(trace: Trace, around: tuple[_Around, ...], share: float) -> Iterator[Reference]:
    for visit in trace:
        stmt = visit.stmt
        if isinstance(stmt, ir.Assign | ir.Store) and visit.own.accesses:
            accesses = (node for node in walk(stmt) if isinstance(node, ir.Load | ir.Store))
            yield from (_reference(node, visit.known, around, share) for node in accesses)
        if isinstance(stmt, ir.Assign):
            _move(around, stmt.var, stmt.value, visit.known)
        elif isinstance(stmt, Loop) and visit.passes and (middle := visit.passes[len(visit.passes) // 2]):
            yield from _references(middle, _entered(visit, middle[0].known, around), share)
        elif not isinstance(stmt, Loop):
            part = 1 / len(stmt.body) if isinstance(stmt, ir.Packed) else visit.share
            for each in visit.passes:
                yield from _references(each, around, share * part)


def _entered(visit: Visit, inside: Known, around: tuple[_Around, ...]) -> tuple[_Around, ...]:
    """The loops around the body of a loop. Its counter moves with its start."""
    loop, step = visit.stmt, 1
    if not isinstance(loop, ir.For | ir.Tasks | ir.Lanes):
        return *around, _Around(visit, {})
    if not isinstance(loop, ir.Tasks):
        start = loop.first if isinstance(loop, ir.Lanes) else loop.start
        _move(around, loop.var, start, visit.known, int(inside[loop.var]) - visit.value(start, 0))
    if isinstance(loop, ir.For) and loop.step:
        step = visit.value(loop.step, 1)
    return *around, _Around(visit, {loop.var: inside[loop.var] + step})


def _move(around: Iterable[_Around], var: ir.Var, expr: ir.Expr, known: Known, beyond: int = 0) -> None:
    """Record what a variable would be on the next iteration of each loop."""
    reads = mentioned(expr) if var.type.is_integer else set()
    for each in around:
        moved = None if reads.isdisjoint(each.moved) else evaluate(expr, {**known, **each.moved})
        if moved is None:
            each.moved.pop(var, None)
        else:
            each.moved[var] = moved + beyond


def _reference(node: ir.Load | ir.Store, known: Known, around: Sequence[_Around], share: float) -> Reference:
    array, reads = node.array, mentioned(node.index)
    strides = [value(each, known) for each in array.strides] if len(node.index) > 1 else [1]

    def offset(values: Known) -> int:
        return array.type.size * sum(
            value(k, values, 0) * each for k, each in zip(node.index, strides, strict=False)
        )

    def stride(moved: Known) -> int:
        return 0 if reads.isdisjoint(moved) else abs(offset({**known, **moved}) - here)

    here = offset(known)
    # Lanes go through the loops inside them together, so for a cache they are innermost.
    in_order = sorted(around, key=lambda each: isinstance(each.visit.stmt, ir.Lanes))
    levels = tuple(Level(each.visit.stmt, stride(each.moved), each.visit.times) for each in in_order)
    return Reference(array, array.type.size * elements(array, known), here, levels, share)


def _runs(runs: Iterable[Run], size: int, line: int) -> tuple[Run, ...]:
    """Join the runs that overlap or share lines. The first of the result is of contiguous bytes."""
    joined: list[Run] = [(1, size)]
    for stride, trips in sorted(each for each in runs if each[0] and each[1] > 1):
        unit, length = joined[-1]
        if stride <= max(unit * length, line):
            joined[-1] = unit, length + stride / unit * (trips - 1)
        else:
            joined.append((stride, trips))
    return tuple(joined)


def lines(runs: Iterable[Run], size: int, line: int) -> float:
    """The cache lines or sectors under an element of some `size` that is repeated along each run."""
    (_, contiguous), *others = _runs(runs, size, line)
    return math.ceil(contiguous / line) * math.prod(trips for _, trips in others)


def _fresh(distance: int, runs: Sequence[Run]) -> float:
    """The share of a footprint that its copy at some distance does not cover."""
    covered = 1.0
    for stride, trips in reversed(runs):
        steps = round(distance / stride)
        distance -= steps * stride
        covered *= max(0, 1 - abs(steps) / (trips if stride > 1 else max(trips, _LINE_BYTES)))
    return 1 - covered


def footprint(found: Iterable[Reference], depth: int) -> float:
    """The bytes that some references touch in the loops from a depth on, in whole lines."""
    alike = defaultdict[tuple[ir.Array, int, tuple[Run, ...]], set[int]](set)
    for each in found:
        runs = _runs((level[1:] for level in each.levels[depth:]), each.array.type.size, _LINE_BYTES)
        alike[each.array, each.size, runs].add(each.offset)
    totals: dict[ir.Array, float] = {}
    for (array, size, runs), offsets in alike.items():
        copies = 1 + sum(_fresh(b - a, runs) for a, b in itertools.pairwise(sorted(offsets)))
        touched = copies * _LINE_BYTES * lines(runs, 1, _LINE_BYTES)
        totals[array] = min(totals.get(array, 0) + touched, max(size, _LINE_BYTES))
    return sum(totals.values())


def misses(found: Sequence[Reference], capacity: int) -> float:
    """The bytes that a cache fetches during a call. What fits it whole is taken to be there already."""
    return 0 if footprint(found, 0) <= capacity else _misses(found, 0, capacity)


def _misses(found: Sequence[Reference], depth: int, capacity: int) -> float:
    """The bytes that a cache fetches for some references, in the loops from a depth on.

    A loop fetches its footprint once if one iteration's fits. Otherwise each iteration starts cold.
    """
    by_loop = defaultdict[ir.Stmt | None, list[Reference]](list)
    for each in found:
        by_loop[each.levels[depth].loop if depth < len(each.levels) else None].append(each)
    return sum(
        footprint(own, depth)
        if loop is None or footprint(own, depth + 1) <= capacity
        else own[0].levels[depth].trips * _misses(own, depth + 1, capacity)
        for loop, own in by_loop.items()
    )
