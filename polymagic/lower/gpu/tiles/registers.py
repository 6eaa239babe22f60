"""Elements that stay in a register, one for each of a thread's iterations that has another."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Set
from collections.abc import Sequence as Seq
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, differ, fold, op
from polymagic.ir.polynomial import Poly
from polymagic.ir.relocation import Place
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
        # Iterations share the register of an element that they only read. If nothing in the kernel writes it,
        # any of them may load it, even one that does not exist.
        self._axes = [group.writes or group.follows(var) for var in own]
        self._is_written = outline.is_written(group)
        shared = [] if self._is_written else [var for var in own if not group.follows(var)]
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
        # For `changed_only`, each register's value as it was loaded.
        is_asked = outline.promotion(references) == "changed_only" and not any(
            r.overwrites for r in references
        )
        self._loaded: dict[Place, ir.Var] | None = {} if is_asked and self.reads_ahead else None

    def _key(self, point: Point) -> Point:
        return tuple(k if followed else 0 for k, followed in zip(point, self._axes, strict=True))

    def register(self, point: Point) -> ir.Var:
        array, key = self.group.array, self._key(point)
        return self._registers.get(key) or self._registers.setdefault(key, ir.Var(array.name, array.type))

    def load(self, points: Seq[Point]) -> ir.Block:
        runs = self._runs(points) if self._footprint.needed != FALSE else []
        code = [stmt for run in runs for stmt in copy_in(run, self._aligned)]
        if self._loaded is not None:
            for register in map(self.register, points):
                self._loaded[register] = ir.Var(f"{register.name}_old", register.type)
                code.append(ir.Assign(self._loaded[register], register))
        return tuple(code)

    def store(self, points: Seq[Point]) -> ir.Block:
        runs = self._runs(points) if self._footprint.written != FALSE else []
        if loaded := self._loaded:
            runs = [
                [replace(c, written=op("and", c.written, differ(c.home, loaded[c.home]))) for c in run]
                for run in runs
            ]
        return tuple(stmt for run in runs for stmt in copy_out(run, self._aligned, is_work=True))

    def _runs(self, points: Seq[Point]) -> list[list[Cell]]:
        """The cells of some points, in groups that are adjacent in memory."""
        cells = []
        for key in dict.fromkeys(map(self._key, points)):
            users = [point for point in points if self._key(point) == key] if self._is_written else [key]
            own = [self._footprint.cell(self._counters(point), self.register(key)) for point in users]
            cells.append(replace(own[0], needed=fold("or", dict.fromkeys(cell.needed for cell in own))))
        return [cells[start : start + self._run] for start in range(0, len(cells), self._run)]
