"""The innermost code: a few rows of vectors that stay in registers through a strip."""

from __future__ import annotations

import math
from collections.abc import Sequence as Seq

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, ZERO, const, dense, named, op
from polymagic.ir.structure import when
from polymagic.ir.traverse import assigned, by_age, mentioned
from polymagic.ir.types import I64
from polymagic.lower.cpu.jam import unconditional
from polymagic.lower.cpu.panels.frame import Frame, fill, loop
from polymagic.lower.cpu.panels.packing import Strips
from polymagic.lower.cpu.panels.uses import code_of
from polymagic.lower.tiles.references import Reference
from polymagic.lower.tiles.space import joined
from polymagic.lower.tiles.stages import Stage, placed
from polymagic.lower.totals import element, put
from polymagic.schedule.tree import members
from polymagic.scop.model import Statement


def patch_shape(results: int, operands: int, registers: int) -> tuple[int, int]:
    """The rows, and the vectors in each, with the most arithmetic for a load. Two registers stay free."""
    fitting = [
        (rows * width / (rows + width), rows, width)
        for width in (1, 2, 4)
        for rows in range(1, 9)
        if (results * rows + operands) * width + 2 <= registers
    ]
    return max(fitting, default=(0, 2, 1))[1:]


class Patch:
    def __init__(self, frame: Frame, stage: Stage, strips: Strips, held: Seq[Seq[Reference]]) -> None:
        self._frame, self._stage, self._strips, self._lane = frame, stage, strips, ir.Var("lane", I64)
        self._before, self._after = list[ir.Stmt](), list[ir.Stmt]()
        # Where each register comes from, and whether it goes back.
        self._kept: list[tuple[ir.Var, ir.Load, bool]] = []
        # For each row of the patch, what stands for the statements' variables and references.
        self._names: list[dict[ir.Var, ir.Expr]] = []
        self._homes: list[dict[Reference, ir.Expr]] = []
        code, across = code_of(frame.outline, stage), op("add", frame.corners[frame.x], self._lane)
        scalars = by_age(assigned(code) | (mentioned(code) & frame.expanded.keys()))
        for k in range(frame.patch[frame.y]):
            own = {var: ir.Var(var.name, var.type) for var in scalars if isinstance(var, ir.Var)}
            down = op("add", frame.corners[frame.y], k)
            self._names.append({**own, **dict(zip(frame.counters, (across, down), strict=True))})
            self._kept += (
                (own[v], frame.own(v, across, down), v in assigned(code)) for v in frame.expanded if v in own
            )
            lanes = {each: self._lane if each.along is frame.x else const(k) for each in strips.operands}
            self._homes.append({r: strips.cell(e, lane) for e, lane in lanes.items() for r in e.references})
        for found in held:
            self._hold(found)

    def _hold(self, found: Seq[Reference]) -> None:
        """An element goes to its register by way of a buffer, which LLVM removes where the patch is whole."""
        frame, array, both = self._frame, found[0].array, [self._frame.x, self._frame.y]
        buffer = dense(array.name, array.type, [const(math.prod(frame.patch.values()))])
        frame.memory.append(ir.Declare(buffer, zeroed=False))
        inner = [frame.space.counter(row) for row in (self._stage.strips[-1], *self._stage.short)]

        def spot(lanes: Seq[ir.Expr]) -> ir.Load:
            return element(buffer, op("add", op("mul", lanes[1], frame.patch[frame.x]), lanes[0]))

        used = frame.space.exists(joined(each.where() for each in found), inner)
        self._before += frame.moves(used, both, lambda lanes, test: fill(spot(lanes), found[0], test))
        if written := [each.where(writes=True) for each in found if each.writes]:
            used, home = frame.space.exists(joined(written), inner), found[0].load
            self._after += frame.moves(used, both, lambda lanes, test: when(test, (put(home, spot(lanes)),)))
        for k, homes in enumerate(self._homes):
            var = ir.Var(array.name, array.type)
            self._kept.append((var, spot([self._lane, const(k)]), bool(written)))
            homes |= dict.fromkeys(found, var)

    def _statement(self, s: Statement, given: isl.Set) -> ir.Block:
        frame, outline = self._frame, self._frame.outline
        body, places = outline.template(s, outline.references[s])

        def each_row(code: ir.Block) -> ir.Block:
            rows = (
                placed(code, names | {var: homes[r] for var, r in places.items()})
                for names, homes in zip(self._names, self._homes, strict=True)
            )
            return unconditional(sum(rows, ()))

        guard, absent = frame.space.holds(outline.domains[s], given), given.subtract(outline.domains[s])
        missing = FALSE if guard == TRUE else frame.space.possible(absent, frame.counters)
        return when(missing, each_row(when(guard, body)), each_row(body))

    def code(self) -> ir.Block:
        frame, stage, (*outer, row), code = self._frame, self._stage, self._stage.strips, list[ir.Stmt]()
        box = frame.in_patch(frame.x, frame.y)
        first, stop, shadow = frame.range(row, members(stage.tree), (*stage.above, *outer), box)
        first = named("first", op("max", first, self._strips.origin), code)
        stop = named("stop", op("min", stop, self._strips.end), code)
        step = frame.loops(stage.tree, shadow.intersect(box).intersect(frame.outline.live), self._statement)
        vectors: ir.Block = (
            *(ir.Assign(var, place) for var, place, _ in self._kept),
            loop(frame.space.counter(row), first, stop, step),
            *(put(place, var) for var, place, back in self._kept if back),
        )
        lanes = ir.Lanes(self._lane, ZERO, frame.patch[frame.x], vectors)
        return (*code, ir.If(op("lt", first, stop), (*self._before, lanes, *self._after)))
