"""Elements that stay in a register, one for each of a thread's iterations that has another."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Set
from collections.abc import Sequence as Seq

from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE
from polymagic.ir.polynomial import Poly
from polymagic.lower.promotion import Cell, Footprint, copy_in, copy_out
from polymagic.schedule.footprints.references import Group
from polymagic.schedule.footprints.space import joined
from polymagic.schedule.footprints.stages import Outline
from polymagic.schedule.tiling import Point, Tiling, vector_width
from polymagic.schedule.tree import Member


class Held:
    """The registers for one element in each iteration of the loops `above`.

    `counters` gives a point's iteration.
    """

    def __init__(
        self,
        group: Group,
        outline: Outline,
        above: Seq[Member],
        tiling: Tiling,
        counters: Callable[[Point], Mapping[ir.Var, Poly]],
        aligned: ir.Var,
    ) -> None:
        self.group, self._counters, self._aligned, space = group, counters, aligned, outline.space
        references = list(group.references)
        own = [space.counter(member) for member in tiling.shares]
        # Iterations may share an element that none of them writes, and then any may load it.
        shared = [] if outline.is_written(group) else [var for var in own if not group.follows(var)]
        self._axes = [var not in shared for var in own]
        inner = [
            space.counter(member) for reference in references for member in reference.members[len(above) :]
        ]
        used = space.exists(joined(reference.where() for reference in references), inner)
        leading = itertools.takewhile(lambda m: m.overwrites and len(m.members) == len(above), references)
        for reference in leading:
            used = used.subtract(reference.where())
        needed = FALSE if used.is_empty() else space.holds(space.exists(used, shared))
        written = [reference.where(writes=True) for reference in references if reference.writes]
        stored = space.holds(space.exists(joined(written), inner)) if written else FALSE
        self._footprint = Footprint(group.array, references[0].subscripts, needed, stored)
        self.reads_ahead = bool(written) and needed != FALSE
        run = vector_width(next(iter(tiling.shares.values())).run, group.array.type.size)
        fixed: Set[ir.Var] = {space.counter(member) for member in above if member not in outline.members}
        self.alignment = group.runs_along(own[0], run, fixed) if run > 1 else None
        self._run = run if self.alignment else 1
        self._registers: dict[Point, ir.Var] = {}

    def _key(self, point: Point) -> Point:
        return tuple(k if followed else 0 for k, followed in zip(point, self._axes, strict=True))

    def register(self, point: Point) -> ir.Var:
        array, key = self.group.array, self._key(point)
        return self._registers.get(key) or self._registers.setdefault(key, ir.Var(array.name, array.type))

    def load(self, points: Seq[Point]) -> ir.Block:
        runs = self._runs(points) if self._footprint.needed != FALSE else []
        return tuple(stmt for run in runs for stmt in copy_in(run, self._aligned))

    def store(self, points: Seq[Point]) -> ir.Block:
        runs = self._runs(points) if self._footprint.written != FALSE else []
        return tuple(stmt for run in runs for stmt in copy_out(run, self._aligned, is_work=True))

    def _runs(self, points: Seq[Point]) -> list[list[Cell]]:
        """The cells of some points, in groups that are adjacent in memory."""
        keys = dict.fromkeys(map(self._key, points))
        cells = [self._footprint.cell(self._counters(point), self.register(point)) for point in keys]
        return [cells[start : start + self._run] for start in range(0, len(cells), self._run)]
