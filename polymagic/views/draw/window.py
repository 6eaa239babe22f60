"""The few iterations of a nest that are drawn as points, and the dependences between them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.ir.polynomial import Poly, exact
from polymagic.scop.budget import GaveUp
from polymagic.scop.model import Statement, loop_names
from polymagic.views.draw.canvas import numbered
from polymagic.views.draw.lattice import STYLES, WINDOWS
from polymagic.views.model.context import TabContext
from polymagic.views.model.order import Level, levels
from polymagic.views.model.points import Coordinates, Mask, Point, around, bounds, chosen, hull, least, mesh

Numbers = NDArray[np.int64]
# By the number of axes, how long the window may grow to hold both ends of the selected dependence.
_LONGEST = {1: 72, 2: 24, 3: 6}


@dataclass(frozen=True, eq=False)
class Family:
    """The `points` of one statement in the window, a row each. They are numbered from `first` among all."""

    statement: Statement
    points: Numbers
    first: int

    @property
    def at(self) -> Coordinates:
        return list(self.points.T)


class Window:
    """The box of a nest's iterations that is drawn as points.

    Of the leader's loops, which have these `names`, the `axes` are drawn and the others sliced.

    `whole` has all values of each loop and `sides` those in the window, in the model's coordinates.
    """

    def __init__(self, context: TabContext) -> None:
        self._context, sample, leader = context, context.sample, context.leader
        self.names = loop_names(leader)
        statements = context.region_plan.scop.statements
        related = [s for s in statements if set(loop_names(s)) <= set(self.names)]
        domains = {s: domain for s in related if not (domain := sample.fix(s.domain)).is_empty()}
        full = {s: loop_names(s) for s in domains if len(s.loops) == len(self.names)}
        if not full:
            raise GaveUp("these loops have no iterations at these sizes")
        self.main = main = leader if leader in full else next(iter(full))
        boxes = [dict(zip(loop_names(s), bounds(domain), strict=True)) for s, domain in domains.items()]
        self.whole = {name: hull([box[name]] for box in boxes if name in box)[0] for name in self.names}
        wanted = context.state.axes
        self.axes = list(wanted) if wanted and set(wanted) <= set(self.names) else self.names[-3:]
        first = dict(zip(full[main], least(domains[main]) or (), strict=True))
        widths = dict.fromkeys(self.names, 1) | dict(zip(self.axes, WINDOWS[len(self.axes)], strict=True))
        # Statements in loops that follow one another get a line each, within an iteration of the loop around.
        lines = {s.loops[-1] for s in full} if len(self.axes) > 1 else ()
        is_shared = len({s.loops[full[s].index(self.axes[0])] for s in full}) == 1
        self.has_lines = is_shared and len(lines) > 1
        if self.has_lines:
            widths[self.axes[0]] = max(2, widths[self.axes[0]] // min(len(STYLES), len(full)))
        for name, distance in self._distances().items():
            if name in self.axes and widths[name] <= distance < _LONGEST[len(self.axes)]:
                widths[name] = distance + 1
        self.sides = {}
        for name, whole in self.whole.items():
            width = widths[name]
            start = context.state.corner.get(
                name, whole.start if first[name] in whole[:width] else first[name]
            )
            self.sides[name] = around(start + width // 2, width, whole)

        picked = [statements[at[0]] for at in self._marked() if 0 <= at[0] < len(statements)]
        ranked = sorted(domains, key=lambda s: (s not in picked, s is not main, -len(s.loops)))
        found = {}
        for statement in ranked:
            at = mesh([self.sides[name] for name in loop_names(statement)])
            if len(points := chosen(at, sample.holds(statement.domain, at))):
                found[statement] = points
        kept = list(found)[: len(STYLES)]
        self.left_out = len(found) - len(kept)
        self.families: list[Family] = []
        for statement in (s for s in statements if s in kept):
            self.families.append(Family(statement, found[statement], self.count))

    def _distances(self) -> dict[str, int]:
        """How far apart the ends of the selected dependence are, along each loop that both are in."""
        if not (pair := self._context.state.pair):
            return {}
        statements = self._context.region_plan.scop.statements
        source, sink = (
            dict(zip(loop_names(statements[at[0]]), at[1:], strict=True)) for at in (pair.source, pair.sink)
        )
        return {name: abs(source[name] - sink[name]) for name in source if name in sink}

    def _marked(self) -> list[Point]:
        pick, pair = self._context.state.pick, self._context.state.pair
        return [pair.source, pair.sink] if pair else [pick.at] if pick and pick.kind == "iteration" else []

    @property
    def count(self) -> int:
        return sum(len(family.points) for family in self.families)

    def labels(self, name: str, values: Sequence[int]) -> tuple[str, list[str]]:
        """An axis's name and labels: the source's counter, or if others move that its distance or trips."""
        loop = self.main.loops[loop_names(self.main).index(name)]
        shown = [self._context.sample.counter(loop, {loop.counter: value}) for value in values]
        if None not in shown:
            return name, [*map(str, shown)]
        ahead = exact(loop.shown or loop.counter, []) - Poly.of(loop.counter)
        centres = [each.counter.name for each in self.main.loops if ahead == Poly.of(each.counter)]
        return f"{name} \N{MINUS SIGN} {centres[0]}" if centres else f"trip of {name}", [*map(str, values)]

    def number(self, at: Point) -> int | None:
        """The index of an iteration among the window's points, or None if it lies outside."""
        for family in self.families:
            if self._context.region_plan.scop.statements.index(family.statement) == at[0]:
                hits = np.flatnonzero((family.points == np.array(at[1:], np.int64)).all(axis=1))
                return family.first + int(hits[0]) if len(hits) else None
        return None

    def corner_for(self, iterations: Sequence[tuple[Statement, Point]]) -> dict[str, int]:
        """Where the window should start to show some iterations, and failing that the last."""
        corner = {name: side.start for name, side in self.sides.items()}
        for name, side in self.sides.items():
            values = [
                v for s, point in iterations for n, v in zip(loop_names(s), point, strict=True) if n == name
            ]
            if not all(value in side for value in values):
                fits = max(values) - min(values) < len(side)
                centre = (min(values) + max(values) + 1) // 2 if fits else values[-1]
                corner[name] = around(centre, len(side), self.whole[name]).start
        return corner

    def dependences(self) -> Iterator[tuple[str, int, int]]:
        """The dependences within the window, each as its kind and the numbers of its ends.

        Where a value flows, reuse is left out.
        """
        families = {family.statement: family for family in self.families}
        found: dict[tuple[int, int], str] = {}
        for each in sorted(self._context.region_plan.scop.dependences, key=lambda d: d.kind != "flow"):
            if (source := families.get(each.source)) and (sink := families.get(each.sink)):
                at = [*(c[:, None] for c in source.at), *(c[None, :] for c in sink.at)]
                mask = self._context.sample.holds(each.relation, at)
                for a, b in np.argwhere(
                    np.broadcast_to(mask, (len(source.points), len(sink.points)))
                ).tolist():
                    found.setdefault((source.first + a, sink.first + b), each.kind)
        return ((kind, *ends) for ends, kind in found.items())

    def values(self, family: Family, level: Level) -> Numbers:
        found = self._context.sample.value(level.member.of[family.statement], family.at)
        return np.broadcast_to(found, len(family.points))

    @functools.cached_property
    def steps(self) -> list[int]:
        """For each point, the place of its parallel step among those in the window."""
        times: list[tuple[int, ...]] = []
        for family in self.families:
            columns = [
                [step] * len(family.points) if isinstance(step, int) else self.values(family, step).tolist()
                for step in (0, *self._context.region_plan.paths[family.statement])
                if isinstance(step, int) or not step.together
            ]
            times += zip(*columns, strict=True)
        ranks = {time: rank for rank, time in enumerate(sorted(set(times)))}
        return [ranks[time] for time in times]

    def tiles(self, statement: Statement, at: Coordinates, mask: Mask) -> Numbers:
        """Number a statement's instances by their tiles: a block's, and those that the schedule asks for."""
        context = self._context
        columns: list[Any] = []
        for level in levels(context.region_plan.paths[statement]):
            if level.is_tile or (level.tile and not level.together):
                columns.append(context.sample.value(level.member.of[statement], at) // (level.tile or 1))
        # The blocks of a wavefront are the tiles of those loops.
        kernels = [
            k for k in context.region_plan.kernels if statement in k.spots and k.axes and not k.is_wavefront
        ]
        blocks = np.zeros((3, mask.size), np.int64)
        for kernel in kernels:
            spot = [np.broadcast_to(each, mask.shape) for each in kernel.spot(context.sample, statement, at)]
            outer, spread = spot[: len(kernel.outer)], spot[len(kernel.outer) :]
            launches = numbered(outer, mask).ravel()
            order = np.argsort(launches, kind="stable")
            outer, spread = ([each.ravel() for each in some] for some in (outer, spread))
            for own in np.split(order, np.flatnonzero(np.diff(launches[order])) + 1):
                counters = tuple(int(each[own[0]]) for each in outer)
                if launches[own[0]] >= 0 and kernel.runs(context.sample, counters):
                    launch = context.focus.launch(kernel, counters)
                    for d, block in enumerate(launch.owners([each[own] for each in spread])[0]):
                        blocks[d, own] = block
        columns += list(blocks.reshape(3, *mask.shape)) if kernels else []
        return numbered(columns, mask)
