"""Carries out `pack`: operands are packed into panels, and results kept in registers.

A task is a tile of the parallel loops. For each strip of an inner loop it packs the operands that follow y,
then a panel of those that follow x, and runs a *microkernel* of a few rows of vectors over both. Panels are
padded with zeros, so a microkernel at an edge runs the same code, and only its results are moved with care.
"""

from __future__ import annotations

from collections.abc import Sequence as Seq

import islpy as isl

from polymagic.errors import ScheduleError
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed
from polymagic.ir.operations import ONE, THREADS, cast, ceil_div, const, named, op, product, select
from polymagic.ir.relocation import Place, relocated
from polymagic.ir.structure import when
from polymagic.ir.traverse import assigned, by_age
from polymagic.ir.types import F64, I64
from polymagic.lower.cpu.packing.frame import Frame
from polymagic.lower.cpu.packing.microkernel import Microkernel
from polymagic.lower.cpu.packing.panels import Panels
from polymagic.lower.spread import rounded_up, unravel
from polymagic.machine.processor import Processor
from polymagic.schedule.footprints.box import Box
from polymagic.schedule.footprints.operands import Operands, packable_outline
from polymagic.schedule.footprints.space import Untileable, joined
from polymagic.schedule.footprints.stages import Repeat, Stage, stages_of
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Member
from polymagic.scop.model import Statement

# Balancing makes no side of a tile smaller than this.
_SMALLEST = 48


class PackedTasks:
    """The tasks of some parallel loops whose tiles are absorbed.

    `packed` has the references of their operands.
    """

    def __init__(self, node: Node, box: Box, processor: Processor) -> None:
        self._box, self._processor = box, processor
        self._asked = asked = {loop.member: loop.directives for loop in node.shared}
        across = [member for member, own in asked.items() if own.vectorize and own.panel and own.tile]
        down = [member for member, own in asked.items() if own.unroll_jam and own.tile]
        try:
            if len(across) != 1 or len(down) != 1:
                raise Untileable(
                    "it needs two loops with parallel tiles: one with `vectorize` and `panel`, "
                    "and one with `unroll_jam`"
                )
            (x,), (y,), outline = across, down, packable_outline(node, box)
            self._operands = Operands(node, outline, x, y)
            operands = [each for uses in self._operands.uses.values() for each in uses.packed]
            for each in (each for each in operands if outline.promotion(each.references) != "pack"):
                raise Untileable(f"it must name all the operands, and `{each.array.name}` is one")
        except Untileable as why:
            raise ScheduleError(f"`pack` cannot be applied to loop {node.loop.label}: {why}") from None
        self.packed = {(r.statement, r.referent) for each in operands for r in each.references}
        shape = {x: asked[x].vectorize or 1, y: asked[y].unroll_jam}
        self._frame = Frame(outline, x, y, shape, self._operands.crossing)

    def code(self) -> ir.Block:
        frame, space, sides = self._frame, self._frame.space, self._box.sides
        task, code, starts = ir.Var("task", I64), list[ir.Stmt](), list[ir.Stmt]()
        counts = self._cut(code)
        for (member, side), k in zip(
            sides.items(), unravel(task, [counts[member] for member in sides]), strict=True
        ):
            origin, size = space.origin(member), frame.sides.get(member, ONE)
            starts.append(ir.Assign(origin, op("add", side.first, op("mul", k, size))))
            if member in frame.lasts:
                stop = op("min", op("add", origin, size), side.stop)
                starts.append(ir.Assign(frame.lasts[member], op("sub", stop, 1)))
            else:
                starts.append(ir.Assign(space.counter(member), origin))
        body = self._steps(frame.outline.steps)
        unset = (var for var in by_age(exposed(body) & assigned(body)) if isinstance(var, ir.Var))
        body = (*frame.memory, *(ir.Assign(var, const(0, var.type)) for var in unset), *body)
        present = space.possible(frame.outline.live.intersect(frame.tile), frame.counters)
        return (*code, ir.Tasks(task, product(counts.values()), (*starts, *when(present, body))))

    def _cut(self, code: list[ir.Stmt]) -> dict[Member, ir.Expr]:
        """Set the tile's sides, and return the number of tiles along each loop."""
        frame, counts = self._frame, {member: side.extent for member, side in self._box.sides.items()}
        balance = max(own.balance for own in self._asked.values())
        tasks, fair = self._fair_side(balance, code) if balance else (ONE, None)
        for member, side in frame.sides.items():
            most = const(self._asked[member].tile)
            parts = ceil_div(counts[member], op("min", most, fair) if fair else most)
            if member is frame.y and len(counts) == 2:
                halves = select(op("lt", counts[member], _SMALLEST), ONE, op("min", tasks, 2))
                parts = rounded_up(parts, halves)
            code.append(ir.Assign(side, rounded_up(ceil_div(counts[member], parts), frame.shape[member])))
            counts[member] = named(f"{member.name}_tiles", ceil_div(counts[member], side), code)
        return counts

    def _fair_side(self, balance: int, code: list[ir.Stmt]) -> tuple[ir.Expr, ir.Expr]:
        """The number of tasks that the work is worth, and the side of a tile that gives so many."""
        space, main = self._frame.space, self._operands.main
        values = joined(space.at(s, main.strips[-1:]).params() for s in main.tree.statements)
        depth = named("depth", op("max", space.side(values, main.strips[-1])[0].extent, 1), code)
        area = named("area", cast(product(side.extent for side in self._box.sides.values()), F64), code)
        work = cast(op("div", op("mul", area, cast(depth, F64)), 8 * self._processor.task_work), I64)
        tasks = named("tasks", op("min", op("mul", THREADS, balance), op("max", work, 1)), code)
        share, height = op("div", area, cast(tasks, F64)), cast(self._box.sides[self._frame.y].extent, F64)
        side = cast(op("ceil", op("max", op("sqrt", share), op("div", share, height))), I64)
        return tasks, named("most", op("max", op("min", side, op("mul", depth, 4)), _SMALLEST), code)

    def _steps(self, steps: Seq[Stage | Repeat]) -> ir.Block:
        frame, code = self._frame, list[ir.Stmt]()
        for step in steps:
            if isinstance(step, Repeat):
                inside = list(stages_of([step]))
                outer = inside[0].above[: inside[0].above.index(step.member)]
                statements = [s for each in inside for s in each.tree.statements]
                first, stop, shadow = frame.range(step.member, statements, outer, frame.tile)
                before, frame.given = frame.given, frame.given.intersect(shadow)
                code.append(ir.For(frame.space.counter(step.member), first, stop, self._steps(step.steps)))
                frame.given = before
            elif step.strips:
                uses = self._operands.uses[step]
                panels = Panels(frame, step, uses.packed, self._asked[frame.x].panel)
                code += panels.around(Microkernel(frame, step, panels, uses.held).code())
            else:
                code += self._plain(step)
        return tuple(code)

    def _plain(self, stage: Stage) -> ir.Block:
        """A stage with no long loop of its own runs over the tile as it stands."""
        frame, space, outline = self._frame, self._frame.space, self._frame.outline
        homes: dict[Place, ir.Load] = {var: frame.own(var, *frame.counters) for var in frame.expanded}

        def leaf(s: Statement, given: isl.Set) -> ir.Block:
            body = relocated(outline.template(s, ())[0], homes.get)
            return when(space.holds(outline.domains[s], given), (ir.Instance(s.name, body),))

        points = joined(
            space.exists(outline.domains[s], map(space.counter, stage.members)) for s in stage.tree.statements
        )
        across, within = space.side(points, frame.x)
        down, above = space.side(space.exists(points, frame.counters[:1]), frame.y)
        code = frame.loops(stage.tree, within.intersect(above).intersect(frame.given), leaf)
        for member, side in ((frame.x, across), (frame.y, down)):
            ends = op("max", side.first, space.origin(member)), op("min", side.stop, frame.stop(member))
            parallel = member is frame.x and not stage.members
            code = (ir.For(space.counter(member), *ends, code, parallel=parallel, bounded=True),)
        return code
