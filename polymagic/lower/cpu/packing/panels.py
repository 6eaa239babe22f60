"""Cuts a stage's inner loop into strips, and packs each strip's operands in the order of their use."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, ceil_div, const, op
from polymagic.ir.polynomial import Poly
from polymagic.ir.types import I64
from polymagic.lower.cpu.packing.frame import Frame, loop
from polymagic.lower.promotion import Layout, copy_in
from polymagic.schedule.footprints.operands import Operand
from polymagic.schedule.footprints.space import joined
from polymagic.schedule.footprints.stages import Stage
from polymagic.schedule.tree import Member

# For a loop that has no tile, and the most for one that has.
_USUAL_STRIP, _LONGEST_STRIP = 128, 4096
_STREAMS = 8

Around = Callable[[ir.Block], ir.For]


class Panels:
    """The packed `operands` of one stage. Those along x are packed for `width` iterations at a time.

    The strip at hand runs from `origin` to `end`.
    """

    def __init__(self, frame: Frame, stage: Stage, operands: list[Operand], width: int) -> None:
        self._frame, self._stage, self.operands = frame, stage, operands
        space, x, y, (*self._outer, strip) = frame.space, frame.x, frame.y, stage.strips
        self._most = min(frame.outline.directives[strip].tile or _USUAL_STRIP, _LONGEST_STRIP)
        self._width = -(-width // frame.shape[x]) * frame.shape[x]
        self._length, self._left = ir.Var(f"{strip.name}_strip", I64), ir.Var(f"{x.name}_panel", I64)
        above = *stage.above, *self._outer
        self._first, self._stop, shadow = frame.range(strip, stage.tree.statements, above, frame.tile)
        self._given = frame.given.intersect(shadow)
        self.origin = space.origin(strip)
        self.end = op("min", op("add", self.origin, self._length), self._stop)
        self._starts: dict[Member, ir.Expr] = {x: self._left, y: space.origin(y), strip: self.origin}
        self._starts |= {short: frame.outline.sides[short][0].first for short in stage.short}
        self._lengths: dict[Member, ir.Expr] = {short: const(n) for short, n in stage.short.items()}
        self._lengths[strip] = self._length
        self._stops = {each: op("add", self._starts[each], n) for each, n in self._lengths.items()}
        self._stops |= {x: op("min", op("add", self._left, self._width), frame.stop(x))}
        self._stops |= {y: frame.stop(y), strip: self.end}
        self._inner = {each: [m for m in each.members if m not in self._outer] for each in operands}
        self._layouts = {each: self._layout(each) for each in operands}

    def _layout(self, operand: Operand) -> Layout:
        """A panel's layout: by microkernel, then by step of the inner loops, then by lane."""
        frame, side, inner = self._frame, operand.along, self._inner[operand]
        room = (
            op("min", frame.sides[side], self._width)
            if side is frame.x
            else frame.sides[side]
            if side
            else const(1)
        )
        most = [const(self._stage.short.get(member, self._most)) for member in inner]
        memory = frame.aligned(operand.array.name, operand.array.type, [room, *most])
        lanes = frame.shape[side] if side else 1
        # A shorter strip leaves no gaps. The first coordinate counts iterations, of which a microkernel has
        # `lanes`.
        whole, *steps = Layout.packed(
            "", operand.array.type, [room, *map(self._lengths.__getitem__, inner)]
        ).pitches
        return replace(memory, pitches=[whole, *(step * lanes for step in steps), Poly.of(1)])

    def home(self, operand: Operand, lane: ir.Expr = ZERO) -> ir.Load:
        frame, side = self._frame, operand.along
        before = op("sub", frame.corners[side], self._starts[side]) if side else ZERO
        steps = (
            op("sub", frame.space.counter(member), self._starts[member]) for member in self._inner[operand]
        )
        return self._layouts[operand].home(before, *steps, lane)

    def _pack(self, operand: Operand) -> ir.Block:
        frame, side, inner, reference = (
            self._frame,
            operand.along,
            self._inner[operand],
            operand.references[0],
        )
        space, kept = frame.space, (side, *inner, *self._outer)
        others = [space.counter(m) for m in (frame.x, frame.y, *self._stage.members) if m not in kept]
        used = space.exists(joined(each.where() for each in operand.references), others)
        given = self._given if self._stage.strips[-1] in inner else frame.given
        home = functools.partial(self.home, operand)
        code = frame.moves(copy_in, reference, used, [side] if side else [], home, given)
        loops: list[Around] = [
            functools.partial(loop, space.counter(m), self._starts[m], self._stops[m]) for m in inner
        ]
        if side:
            ends, is_contiguous = (
                (self._starts[side], self._stops[side]),
                space.counter(side) in reference.parts[-1][2].atoms(),
            )
            across = functools.partial(loop, frame.corners[side], *ends, step=frame.shape[side])
            if is_contiguous and len(inner) == 1:
                loops = self._in_streams(inner[0], across)
            else:
                loops.insert(len(loops) if is_contiguous else 0, across)
        return functools.reduce(lambda body, around: (around(body),), reversed(loops), code)

    def _in_streams(self, rows: Member, across: Around) -> list[Around]:
        """Loops that go `across` several rows together, so that their misses in the cache overlap."""
        first, stop = ir.Var(f"{rows.name}_first", I64), self._stops[rows]
        return [
            functools.partial(loop, first, self._starts[rows], stop, step=_STREAMS),
            across,
            functools.partial(
                loop, self._frame.space.counter(rows), first, op("min", op("add", first, _STREAMS), stop)
            ),
        ]

    def around(self, microkernel: ir.Block) -> ir.Block:
        """The stage's code, given that of one microkernel and one strip."""
        frame, stage, x, code = self._frame, self._stage, self._frame.x, microkernel
        for side in (x, frame.y):
            code = (
                loop(frame.corners[side], self._starts[side], self._stops[side], code, frame.shape[side]),
            )
        early, late = (
            [stmt for each in self.operands if (each.along is x) == wanted for stmt in self._pack(each)]
            for wanted in (False, True)
        )
        panels = loop(self._left, frame.space.origin(x), frame.stop(x), (*late, *code), self._width)
        span = op("max", op("sub", self._stop, self._first), 1)
        code = (
            ir.Assign(self._length, ceil_div(span, ceil_div(span, self._most))),
            ir.For(self.origin, self._first, self._stop, (*early, panels), self._length),
        )
        for member in self._outer:
            first, stop, _ = frame.range(member, stage.tree.statements, stage.above, frame.tile)
            code = (ir.For(frame.space.counter(member), first, stop, code),)
        return code
