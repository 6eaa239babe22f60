"""Nests with reuse along two parallel rows: operands are packed into panels, and results kept in registers.

A task is a tile of the parallel rows. For each strip of an inner loop it packs the operands that follow y,
then a block of those that follow x, and runs a *patch* of a few rows of vectors over both. Panels are padded
with zeros, so a patch at an edge runs the same code, and only its results are moved with care.
"""

from __future__ import annotations

import functools
from collections.abc import Collection
from collections.abc import Sequence as Seq

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed
from polymagic.ir.operations import ONE, TRUE, cast, ceil_div, const, fold, named, op, product
from polymagic.ir.structure import when
from polymagic.ir.traverse import assigned, by_age, mentioned
from polymagic.ir.types import F64, I64
from polymagic.lower.cpu.panels.frame import Frame
from polymagic.lower.cpu.panels.packing import Strips
from polymagic.lower.cpu.panels.patch import Patch, patch_shape
from polymagic.lower.cpu.panels.uses import code_of, uses_of
from polymagic.lower.cpu.processor import TASK_WORK, THREADS, Processor
from polymagic.lower.spread import Spread, unravel
from polymagic.lower.tiles.space import Untileable, joined
from polymagic.lower.tiles.stages import Loop, Outline, Stage, placed, stages_of
from polymagic.schedule.tree import Row, members
from polymagic.scop.model import Statement

# The sides of a tile. A larger one packs each operand less often.
_SMALLEST, _LARGEST = 48, 768


def _round_up(value: ir.Expr, multiple: int | ir.Expr) -> ir.Expr:
    return op("mul", ceil_div(value, multiple), multiple)


class Panels:
    """The code for a band whose vectors lie along `x`."""

    def __init__(
        self,
        outline: Outline,
        spread: Spread,
        x: Row,
        y: Row,
        private: Collection[ir.Storage],
        processor: Processor,
    ) -> None:
        self._spread, self._processor = spread, processor
        self._uses = {stage: uses_of(outline, stage, x, y) for stage in outline.stages if stage.strips}
        if not self._uses:
            raise Untileable
        self._main = max(self._uses, key=lambda stage: len(stage.above) + len(stage.strips))
        main = self._uses[self._main]
        if not all(any(each.along is row and each.rows for each in main.packed) for row in (x, y)):
            raise Untileable
        read = (var for stage in outline.stages for var in exposed(code_of(outline, stage)))
        crossing = {var for var in read if var in private and isinstance(var, ir.Var)}
        size = max([each.array.type.size for each in main.packed] + [var.type.size for var in crossing])
        results = len(crossing & mentioned(code_of(outline, self._main))) + len(main.held)
        rows, width = patch_shape(results, sum(each.along is x for each in main.packed), processor.registers)
        patch = {x: width * max(1, processor.vector_bytes // size), y: rows}
        self._frame = Frame(outline, x, y, patch, by_age(crossing))

    def code(self) -> ir.Block:
        frame, space, sides = self._frame, self._frame.space, self._spread.sides
        task, code, starts = ir.Var("task", I64), list[ir.Stmt](), list[ir.Stmt]()
        counts = self._cut(code)
        for (row, side), k in zip(sides.items(), unravel(task, [counts[row] for row in sides]), strict=True):
            origin, size = space.origin(row), frame.sides.get(row, ONE)
            starts.append(ir.Assign(origin, op("add", side.first, op("mul", k, size))))
            if row in frame.lasts:
                stop = op("min", op("add", origin, size), side.stop)
                starts.append(ir.Assign(frame.lasts[row], op("sub", stop, 1)))
            else:
                starts.append(ir.Assign(space.counter(row), origin))
        body = self._steps(frame.outline.steps)
        unset = (var for var in by_age(exposed(body) & assigned(body)) if isinstance(var, ir.Var))
        body = (*frame.memory, *(ir.Assign(var, const(0, var.type)) for var in unset), *body)
        present = space.possible(frame.outline.live.intersect(frame.tile), frame.counters)
        return (*code, ir.Tasks(task, product(counts.values()), (*starts, *when(present, body))))

    def _cut(self, code: list[ir.Stmt]) -> dict[Row, ir.Expr]:
        """Set the tile's sides, to give threads even shares. Returns the number of tiles on each row."""
        frame, space, sides, row = self._frame, self._frame.space, self._spread.sides, self._main.strips[-1]
        values = joined(space.at(s, [row]).params() for s in members(self._main.tree))
        depth = named("depth", op("max", space.side(values, row)[0].extent, 1), code)
        area = named("area", cast(product(side.extent for side in sides.values()), F64), code)
        shadows = functools.reduce(isl.Set.intersect, (space.side(frame.outline.live, r)[1] for r in sides))
        even = space.holds(frame.outline.live, shadows) == TRUE
        work = cast(op("div", op("mul", area, cast(depth, F64)), 8 * TASK_WORK), I64)
        tasks = named("tasks", op("min", op("mul", THREADS, 2 if even else 8), op("max", work, 1)), code)
        fair = cast(op("ceil", op("sqrt", op("div", area, cast(tasks, F64)))), I64)
        most = fold("min", [fair, op("mul", depth, 4), const(_LARGEST)])
        most = named("most", op("max", most, _SMALLEST), code)
        counts = {row: side.extent for row, side in sides.items()}
        for row, side in frame.sides.items():
            parts = ceil_div(counts[row], most)
            if row is frame.y and len(sides) == 2:
                parts = _round_up(parts, op("min", tasks, 2))
            code.append(ir.Assign(side, _round_up(ceil_div(counts[row], parts), frame.patch[row])))
            counts[row] = named(f"{row.name}_tiles", ceil_div(counts[row], side), code)
        return counts

    def _steps(self, steps: Seq[Stage | Loop]) -> ir.Block:
        frame, code = self._frame, list[ir.Stmt]()
        for step in steps:
            if isinstance(step, Loop):
                inside = list(stages_of([step]))
                outer = inside[0].above[: inside[0].above.index(step.row)]
                statements = [s for each in inside for s in members(each.tree)]
                first, stop, _ = frame.range(step.row, statements, outer, frame.tile)
                code.append(ir.For(frame.space.counter(step.row), first, stop, self._steps(step.steps)))
            elif step.strips:
                strips = Strips(frame, step, self._uses[step].packed, self._processor)
                code += strips.around(Patch(frame, step, strips, self._uses[step].held).code())
            else:
                code += self._plain(step)
        return tuple(code)

    def _plain(self, stage: Stage) -> ir.Block:
        """A stage with no long loop of its own runs over the tile as it stands."""
        frame, space, outline = self._frame, self._frame.space, self._frame.outline
        homes = {var: frame.own(var, *frame.counters) for var in frame.expanded}

        def leaf(s: Statement, given: isl.Set) -> ir.Block:
            body = placed(outline.template(s, ())[0], homes)
            return when(space.holds(outline.domains[s], given), (ir.Instance(s.name, body),))

        points = joined(
            space.exists(outline.domains[s], map(space.counter, stage.rows)) for s in members(stage.tree)
        )
        across, within = space.side(points, frame.x)
        down, above = space.side(space.exists(points, frame.counters[:1]), frame.y)
        code = frame.loops(stage.tree, within.intersect(above), leaf)
        for row, side in ((frame.x, across), (frame.y, down)):
            ends = op("max", side.first, space.origin(row)), op("min", side.stop, frame.stop(row))
            parallel = row is frame.x and not stage.rows
            code = (ir.For(space.counter(row), *ends, code, parallel=parallel, bounded=True),)
        return code
