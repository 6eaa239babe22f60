"""The one selection that all views share, followed from an iteration to its thread and its elements."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator

import islpy as isl
import numpy as np

from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Poly
from polymagic.ir.text import text
from polymagic.machine.gpu import WARP
from polymagic.scop.model import OUT, Access, Statement
from polymagic.views.model.formula import formula
from polymagic.views.model.points import (
    Coordinates,
    Mask,
    Point,
    as_set,
    first_few,
    least,
    pinned,
    shape_of,
    short,
)
from polymagic.views.model.region_plan import RegionPlan, title_of
from polymagic.views.model.sample import Sample
from polymagic.views.model.state import Pick
from polymagic.views.model.threads import Kernel, Launch, Thread

Iteration = tuple[Statement, Point]
_MOST_NAMED = 4


class Focus:
    """The selection, as an iteration, the thread that runs it and an array element.

    The pick itself is one of `iteration`, `thread` and `element`, and gives the others: an element has the
    first iteration that writes it or else reads it, and a thread its first. One that does not exist at these
    sizes is no pick.
    """

    def __init__(self, region_plan: RegionPlan, sample: Sample, pick: Pick | None, scope: str) -> None:
        self.region_plan, self.sample, self.scope = region_plan, sample, scope
        self.iteration: Iteration | None = None
        self.thread: Thread | None = None
        self.element: tuple[ir.Array, Point] | None = None
        self._launches: dict[tuple[Kernel, Point], Launch] = {}
        if pick and pick.kind == "iteration":
            self.iteration = self.iteration_at(pick.at)
        elif pick and pick.kind == "thread":
            self.thread = self._thread_at(pick.at)
            self.iteration = self._first_of(self.thread) if self.thread else None
        elif pick and 0 <= pick.at[0] < len(region_plan.arrays):
            self.element = region_plan.arrays[pick.at[0]], pick.at[1:]
            users = (self._users(write) for write in (True, False))
            self.iteration = next(
                ((s, p) for each in users for s, points in each if (p := least(points)) is not None), None
            )
        if self.iteration and not self.thread:
            self.thread = self.owner(*self.iteration)
        self.kind = pick.kind if pick and (self.iteration or self.thread or self.element) else None

    def launch(self, kernel: Kernel, outer: Point) -> Launch:
        if (kernel, outer) not in self._launches:
            self._launches[kernel, outer] = kernel.launch(self.sample, outer)
        return self._launches[kernel, outer]

    def iteration_at(self, at: Point) -> Iteration | None:
        statements = self.region_plan.scop.statements
        if not 0 <= at[0] < len(statements) or len(at) - 1 != len(statements[at[0]].loops):
            return None
        return (statements[at[0]], at[1:]) if self.sample.holds(statements[at[0]].domain, at[1:]) else None

    def _thread_at(self, at: Point) -> Thread | None:
        if not 0 <= at[0] < len(self.region_plan.kernels) or len(at) != 5 + len(
            self.region_plan.kernels[at[0]].outer
        ):
            return None
        thread = Thread(self.region_plan.kernels[at[0]], at[5:], at[1:4], at[4])
        kernel = thread.kernel
        if not (self.sample.holds(kernel.launched, thread.outer) and kernel.runs(self.sample, thread.outer)):
            return None
        limits = (*self.launch(kernel, thread.outer).grid, math.prod(kernel.block))
        return thread if all(0 <= k < limit for k, limit in zip(at[1:5], limits, strict=True)) else None

    def at(self, thread: Thread) -> Point:
        return self.region_plan.kernels.index(thread.kernel), *thread.block, thread.number, *thread.outer

    def owner(self, statement: Statement, point: Point) -> Thread | None:
        for kernel in (each for each in self.region_plan.kernels if statement in each.spots):
            spot, depth = tuple(map(int, kernel.spot(self.sample, statement, point))), len(kernel.outer)
            if kernel.runs(self.sample, spot[:depth]):
                return self.launch(kernel, spot[:depth]).thread(spot[depth:])
        return None

    def typical_thread(self, kernel: Kernel, outer: Point) -> Thread:
        """Choose a thread inside the fullest of a few blocks near the first that has work."""
        spot, launch = least(pinned(self.sample.fix(kernel.occupied), outer)), self.launch(kernel, outer)
        if spot is None:
            return Thread(kernel, outer, (0, 0, 0), 0)
        first = launch.thread(spot[len(outer) :])
        near = (
            [k, *([k + 1] if k + 1 < side else [])] for k, side in zip(first.block, launch.grid, strict=True)
        )
        spots = max(
            (
                launch.working(launch.cover([range(k, k + 1) for k in block]))
                for block in itertools.product(*near)
            ),
            key=len,
        )
        if not (len(spots) and kernel.axes):
            return first
        return launch.thread(spots[np.abs(spots - np.quantile(spots, 0.3, axis=0)).sum(axis=1).argmin()])

    def instances(self, thread: Thread, scope: str) -> dict[Statement, isl.Set]:
        """The statement instances that a thread runs, or its warp or its block."""
        spots = self.launch(thread.kernel, thread.outer).cover_of(thread, scope)
        own = as_set(np.hstack([np.tile(np.array(thread.outer, np.int64), (len(spots), 1)), spots]))
        return {s: self.sample.fix(m).intersect_range(own).domain() for s, m in thread.kernel.spots.items()}

    def _first_of(self, thread: Thread) -> Iteration | None:
        found = sorted(self.instances(thread, "thread").items(), key=lambda item: -len(item[0].loops))
        return next(((s, point) for s, points in found if (point := least(points)) is not None), None)

    def _touching(self, statement: Statement) -> list[Access]:
        """The accesses of a statement that could touch the selected element."""
        assert self.element
        array, index = self.element
        return [a for a in statement.accesses if a.storage is array and a.relation.dim(OUT) == len(index)]

    def _users(self, write: bool) -> Iterator[tuple[Statement, isl.Set]]:
        assert self.element
        for statement in self.region_plan.scop.statements:
            for access in (a for a in self._touching(statement) if a.write == write):
                relation = self.sample.fix(access.relation)
                element = pinned(isl.Set.universe(relation.get_space().range()), self.element[1])
                yield statement, relation.intersect_range(element).domain()

    def users(self) -> list[tuple[Statement, isl.Set]]:
        """The statement instances that may touch the selected element."""
        return [*self._users(True), *self._users(False)] if self.element else []

    def launched(self, statement: Statement, at: Coordinates) -> Mask:
        """Which of a statement's instances are in the thread's launch."""
        found = np.zeros(shape_of(at), bool)
        if (thread := self.thread) and statement in thread.kernel.spots:
            found |= True
            for member, value in zip(thread.kernel.outer, thread.outer, strict=True):
                found &= self.sample.value(member.of[statement], at) == value
        return found

    def lit(self, statement: Statement, at: Coordinates) -> Mask:
        """Which of a statement's instances touch the element, or belong to the thread, its warp or block."""
        found = np.zeros(shape_of(at), bool)
        if self.element:
            for access in self._touching(statement):
                found |= self.sample.holds(access.relation, [*at, *self.element[1]])
        elif (thread := self.thread) and statement in thread.kernel.spots:
            spot, depth = thread.kernel.spot(self.sample, statement, at), len(thread.outer)
            launch = self.launch(thread.kernel, thread.outer)
            blocks, number = launch.owners(spot[depth:])
            group = thread.group(self.scope)
            found = self.launched(statement, at) & (group.start <= number) & (number < group.stop)
            for values, side, wanted in zip(blocks, launch.grid, thread.block, strict=True):
                found = found & (values % side == wanted)
        return found

    @property
    def lit_label(self) -> str:
        if self.element:
            return f"touches {self.element_name(*self.element)}"
        return f"run by the {'same' if self.kind == 'iteration' else 'selected'} {self.scope}"

    def name(self, statement: Statement, point: Point) -> str:
        return f"{statement.name}({self.sample.counters(statement, point)})"

    def element_name(self, array: ir.Array, index: Point) -> str:
        """An element with the source's subscripts, which are fewer where the model has recovered rows."""
        if len(array.shape) > 1 or len(index) == 1:
            return array.name + "".join(f"[{k}]" for k in index)
        flat = sum(
            (stride * k for stride, k in zip(self.region_plan.scop.strides[array], index, strict=True)),
            Poly(),
        )
        place = self.sample.evaluate(flat.expr())
        return f"{array.name}[{text(flat.expr()) if place is None else place}]"

    def describe(self) -> list[tuple[str, str]]:
        """The selection in words, as headings and their text."""
        lines = []
        if self.element:
            lines.append(("element", self.element_name(*self.element)))
            for heading, write in (("written by", True), ("read by", False)):
                lines.append((heading, self._some(self._users(write))))
            return lines
        if self.iteration:
            statement, point = self.iteration
            heading = "iteration" if self.kind == "iteration" else "first iteration"
            lines.append((heading, f"{self.sample.counters(statement, point)} ({title_of(statement)})"))
        if self.iteration and self.kind == "iteration":
            lines += [
                ("producers", self._some(self._flow(True))),
                ("consumers", self._some(self._flow(False))),
            ]
        if self.thread:
            name = thread_name(self.thread, self.sample)
            lines.insert(0 if self.kind == "thread" else len(lines), ("thread", name))
            lines += [] if self.iteration else [("work", "no iteration")]
        return lines

    def _flow(self, backwards: bool) -> Iterator[tuple[Statement, isl.Set]]:
        assert self.iteration
        statement, point = self.iteration
        for each in self.region_plan.scop.dependences:
            near, far = (each.sink, each.source) if backwards else (each.source, each.sink)
            if each.kind == "flow" and near is statement:
                relation = self.sample.fix(each.relation.reverse() if backwards else each.relation)
                yield far, pinned(relation.domain(), point).apply(relation)

    def _some(self, found: Iterator[tuple[Statement, isl.Set]]) -> str:
        sets: dict[Statement, list[isl.Set]] = {}
        for statement, points in found:
            sets.setdefault(statement, []).append(points)
        names = [
            self.name(statement, point)
            for statement, parts in sets.items()
            for point in first_few(functools.reduce(isl.Set.union, parts), _MOST_NAMED + 2)
        ]
        shown = names if len(names) <= _MOST_NAMED + 1 else [*names[:_MOST_NAMED], "and more"]
        return ", ".join(shown) or "none in this nest"


def launch_name(thread: Thread, sample: Sample) -> str:
    """A thread's kernel, with the host's loops in the source's counters."""
    kernel = thread.kernel
    formulas = (formula(each, max(kernel.spots, key=lambda s: len(s.loops)), sample) for each in kernel.outer)
    counters = ", ".join(f"{each.text}={each.at(k)}" for each, k in zip(formulas, thread.outer, strict=True))
    return f"{kernel.name} at {counters}" if counters else kernel.name


def thread_name(thread: Thread, sample: Sample) -> str:
    kernel, (warp, lane) = thread.kernel, divmod(thread.number, WARP)
    place = f"{short(thread.index, len(kernel.axes))} of block {short(thread.block, len(kernel.axes))}"
    return f"{place}, lane {lane} of warp {warp}, in {launch_name(thread, sample)}"
