"""Cuts a stage's inner loop into strips, and packs each strip's operands in the order of their use."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, ceil_div, const, op, product, total
from polymagic.ir.types import I64
from polymagic.lower.cpu.panels.frame import Frame, fill, loop
from polymagic.lower.cpu.panels.uses import Operand
from polymagic.lower.cpu.processor import Processor
from polymagic.lower.tiles.space import joined
from polymagic.lower.tiles.stages import Stage
from polymagic.lower.totals import element
from polymagic.schedule.tree import Row, members

# Steps in a strip, and bytes in a block. More of either is slower, even where the caches have room.
_SHORTEST, _LONGEST, _LARGEST_BLOCK = 8, 256, 320 << 10


class Strips:
    """A patch's panels of y stay in the first cache, and a block's panels of x in the second.

    The strip at hand runs from `origin` to `end`.
    """

    def __init__(self, frame: Frame, stage: Stage, operands: list[Operand], processor: Processor) -> None:
        self._frame, self._stage, self.operands = frame, stage, operands
        space, x, y, (*self._outer, row) = frame.space, frame.x, frame.y, stage.strips
        step = {
            side: frame.patch[side]
            * sum(
                each.array.type.size * math.prod(stage.short.get(k, 1) for k in each.rows)
                for each in operands
                if each.along is side
            )
            for side in (x, y)
        }
        self._most = max(_SHORTEST, min(_LONGEST, processor.first_cache // 2 // max(1, step[y])))
        block_bytes = min(processor.second_cache // 2, _LARGEST_BLOCK)
        self._block = max(1, block_bytes // (self._most * max(1, step[x]))) * frame.patch[x]
        self._length, self._left = ir.Var(f"{row.name}_strip", I64), ir.Var(f"{x.name}_block", I64)
        above = *stage.above, *self._outer
        self._first, self._stop, _ = frame.range(row, members(stage.tree), above, frame.tile)
        self.origin = space.origin(row)
        self.end = op("min", op("add", self.origin, self._length), self._stop)
        self._starts: dict[Row, ir.Expr] = {x: self._left, y: space.origin(y), row: self.origin}
        self._starts |= {short: frame.outline.sides[short][0].first for short in stage.short}
        self._lengths: dict[Row, ir.Expr] = {short: const(n) for short, n in stage.short.items()}
        self._lengths[row] = self._length
        self._stops = {each: op("add", self._starts[each], n) for each, n in self._lengths.items()}
        self._stops |= {x: op("min", op("add", self._left, self._block), frame.stop(x))}
        self._stops |= {y: frame.stop(y), row: self.end}
        room = {x: op("min", frame.sides[x], self._block), y: frame.sides[y], None: ONE}
        self._rows = {each: [r for r in each.rows if r not in self._outer] for each in operands}
        self._memory = {
            each: frame.aligned(
                each.array.name,
                each.array.type,
                op("mul", room[each.along], math.prod(stage.short.get(r, self._most) for r in rows)),
            )
            for each, rows in self._rows.items()
        }

    def cell(self, operand: Operand, lane: ir.Expr) -> ir.Load:
        """A panel has, for each step of the inner rows in turn, the lanes of one patch."""
        frame, rows = self._frame, self._rows[operand]
        place: ir.Expr = ZERO
        for row in rows:
            along = op("sub", frame.space.counter(row), self._starts[row])
            place = op("add", op("mul", place, self._lengths[row]), along)
        if side := operand.along:
            before = op("sub", frame.corners[side], self._starts[side])
            panel = op("mul", before, product(self._lengths[row] for row in rows))
            place = total([panel, op("mul", place, frame.patch[side]), lane])
        return element(self._memory[operand], place)

    def _pack(self, operand: Operand) -> ir.Block:
        frame, side, rows, reference = self._frame, operand.along, self._rows[operand], operand.references[0]
        space, kept = frame.space, (side, *rows, *self._outer)
        others = [space.counter(r) for r in (frame.x, frame.y, *self._stage.rows) if r not in kept]
        code = frame.moves(
            space.exists(joined(each.where() for each in operand.references), others),
            [side] if side else [],
            lambda lanes, test: fill(self.cell(operand, lanes[0] if lanes else ZERO), reference, test),
        )
        loops: list[Callable[[ir.Block], ir.For]] = [
            functools.partial(loop, space.counter(row), self._starts[row], self._stops[row]) for row in rows
        ]
        if side:  # innermost, if that is the order of memory
            patches = functools.partial(
                loop, frame.corners[side], self._starts[side], self._stops[side], step=frame.patch[side]
            )
            loops.insert(len(loops) * (space.counter(side) in reference.parts[-1][2].atoms()), patches)
        return functools.reduce(lambda body, around: (around(body),), reversed(loops), code)

    def around(self, patch: ir.Block) -> ir.Block:
        """The stage's code, given that of one patch and one strip."""
        frame, stage, x = self._frame, self._stage, self._frame.x
        for side in (x, frame.y):
            ends = self._starts[side], self._stops[side]
            patch = (loop(frame.corners[side], *ends, patch, frame.patch[side]),)
        early, late = (
            [stmt for each in self.operands if (each.along is x) == wanted for stmt in self._pack(each)]
            for wanted in (False, True)
        )
        blocks = loop(self._left, frame.space.origin(x), frame.stop(x), (*late, *patch), self._block)
        span = op("max", op("sub", self._stop, self._first), 1)
        code: ir.Block = (
            ir.Assign(self._length, ceil_div(span, ceil_div(span, self._most))),
            ir.For(self.origin, self._first, self._stop, (*early, blocks), self._length),
        )
        for row in self._outer:
            first, stop, _ = frame.range(row, members(stage.tree), stage.above, frame.tile)
            code = (ir.For(frame.space.counter(row), first, stop, code),)
        return code
