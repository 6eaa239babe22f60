"""The innermost code: a few rows of vectors that stay in registers through a strip."""

from __future__ import annotations

from collections.abc import Sequence as Seq

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.masks import unconditional
from polymagic.ir.operations import FALSE, TRUE, ZERO, const, named, op
from polymagic.ir.relocation import Place, relocated
from polymagic.ir.structure import when
from polymagic.ir.traverse import assigned, by_age, mentioned
from polymagic.ir.types import I64
from polymagic.lower.cpu.packing.frame import Frame, loop
from polymagic.lower.cpu.packing.panels import Panels
from polymagic.lower.promotion import Cell, Layout, copy_in, copy_out
from polymagic.schedule.footprints.references import Reference
from polymagic.schedule.footprints.space import joined
from polymagic.schedule.footprints.stages import Stage
from polymagic.scop.model import Statement


class Microkernel:
    """The code for one strip of a stage.

    Each of `held` has the references to an element that stays in a register.
    """

    def __init__(self, frame: Frame, stage: Stage, panels: Panels, held: Seq[Seq[Reference]]) -> None:
        self._frame, self._stage, self._panels, self._lane = frame, stage, panels, ir.Var("lane", I64)
        self._before, self._after, self._registers = list[ir.Stmt](), list[ir.Stmt](), list[Cell]()
        # For each of its rows, what stands for the statements' variables and references.
        self._names: list[dict[Place, ir.Expr]] = []
        self._homes: list[dict[Reference, ir.Expr]] = []
        code, across = frame.outline.code(stage.tree), op("add", frame.corners[frame.x], self._lane)
        scalars = by_age(assigned(code) | (mentioned(code) & frame.expanded.keys()))
        for k in range(frame.shape[frame.y]):
            own = {var: ir.Var(var.name, var.type) for var in scalars if isinstance(var, ir.Var)}
            down = op("add", frame.corners[frame.y], k)
            self._names.append(dict([*own.items(), *zip(frame.counters, (across, down), strict=True)]))
            self._registers += (
                Cell(frame.own(var, across, down), own[var], written=TRUE if var in assigned(code) else FALSE)
                for var in frame.expanded
                if var in own
            )
            lanes = {
                each: self._lane if each.along is frame.x else const(k if each.along else 0)
                for each in panels.operands
            }
            self._homes.append({r: panels.home(e, lane) for e, lane in lanes.items() for r in e.references})
        for found in held:
            self._hold(found)

    def _hold(self, found: Seq[Reference]) -> None:
        """Keep the element of some references in registers through a strip.

        An element reaches its register through a buffer, which LLVM removes away from the edges.
        """
        frame, array, both = self._frame, found[0].array, [self._frame.x, self._frame.y]
        buffer = Layout.packed(array.name, array.type, [const(frame.shape[member]) for member in both[::-1]])
        frame.memory.append(buffer.declared())
        inner = [frame.space.counter(member) for member in (self._stage.strips[-1], *self._stage.short)]

        def home(across: ir.Expr, down: ir.Expr) -> ir.Load:
            return buffer.home(down, across)

        used = frame.space.exists(joined(each.where() for each in found), inner)
        self._before += frame.moves(copy_in, found[0], used, both, home, frame.given)
        if written := [each.where(writes=True) for each in found if each.writes]:
            self._after += frame.moves(
                copy_out, found[0], frame.space.exists(joined(written), inner), both, home, frame.given
            )
        for k, homes in enumerate(self._homes):
            var = ir.Var(array.name, array.type)
            self._registers.append(Cell(home(self._lane, const(k)), var, written=TRUE if written else FALSE))
            homes |= dict.fromkeys(found, var)

    def _statement(self, s: Statement, given: isl.Set) -> ir.Block:
        frame, outline = self._frame, self._frame.outline
        body, places = outline.template(s, outline.references[s])

        def each_row(code: ir.Block) -> ir.Block:
            rows = (
                relocated(code, (names | {var: homes[r] for var, r in places.items()}).get)
                for names, homes in zip(self._names, self._homes, strict=True)
            )
            return unconditional(sum(rows, ()))

        guard, absent = frame.space.holds(outline.domains[s], given), given.subtract(outline.domains[s])
        missing = FALSE if guard == TRUE else frame.space.possible(absent, frame.counters)
        return when(missing, each_row(when(guard, body)), each_row(body))

    def code(self) -> ir.Block:
        frame, stage, (*outer, member), code = self._frame, self._stage, self._stage.strips, list[ir.Stmt]()
        box = frame.in_microkernel(frame.x, frame.y)
        first, stop, shadow = frame.range(member, stage.tree.statements, (*stage.above, *outer), box)
        first = named("first", op("max", first, self._panels.origin), code)
        stop = named("stop", op("min", stop, self._panels.end), code)
        given = shadow.intersect(box).intersect(frame.outline.live).intersect(frame.given)
        step = frame.loops(stage.tree, given, self._statement)
        vectors: ir.Block = (
            *copy_in(self._registers),
            loop(frame.space.counter(member), first, stop, step),
            *copy_out(self._registers),
        )
        lanes = ir.Lanes(self._lane, ZERO, frame.shape[frame.x], vectors)
        return (*code, ir.If(op("lt", first, stop), (*self._before, lanes, *self._after)))
