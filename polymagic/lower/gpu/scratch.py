"""A thread's arrays that are too large for its stack are slices of device memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence as Seq

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, const, dense, evaluate, op, product
from polymagic.ir.traverse import rebuild, statements
from polymagic.ir.types import I64
from polymagic.lower.gpu.grid import number_in, place

# Bytes, for all the arrays of a thread. A driver may put those of a whole block on one stack.
_MOST_LOCAL = 4096
_SCRATCH_BYTES = 1 << 28


def _bytes(array: ir.Array) -> float:
    size = evaluate(product(array.shape), {})
    return math.inf if size is None else size * array.type.size


class Scratch:
    """`arrays` are those that a thread has no room for, once it has taken the smallest."""

    def __init__(self, body: ir.Block) -> None:
        declared = dict.fromkeys(s.array for s in statements(body) if isinstance(s, ir.Declare))
        by_size = sorted(declared, key=_bytes)
        totals = dict(zip(by_size, itertools.accumulate(map(_bytes, by_size)), strict=True))
        self.arrays = [array for array in declared if totals[array] > _MOST_LOCAL]

    def most_blocks(self, allowed: ir.Expr, block: Seq[int]) -> ir.Expr:
        for array in self.arrays:
            each = op("mul", op("max", product(array.shape), 1), array.type.size * math.prod(block))
            allowed = op("min", allowed, op("max", op("floordiv", _SCRATCH_BYTES, each), 1))
        return allowed

    def sliced(self, body: ir.Block, grid: Seq[ir.Expr], block: Seq[int], host: list[ir.Stmt]) -> ir.Block:
        """The kernel with its slices, whose memory the `host` declares."""
        blocks = number_in("block", [place(f"grid.{side}") for side in "xyz"])
        thread = op("add", op("mul", blocks, math.prod(block)), number_in("thread", block))
        for array in self.arrays:
            size = op("mul", op("mul", product(grid), math.prod(block)), product(array.shape))
            host.append(
                ir.Declare(scratch := dense(f"{array.name}_scratch", array.type, [size]), zeroed=False)
            )
            body = _in_scratch(body, array, scratch, thread)
        return body


def _in_scratch(block: ir.Block, array: ir.Array, scratch: ir.Array, thread: ir.Expr) -> ir.Block:
    result: list[ir.Stmt] = []
    for stmt in block:
        if isinstance(stmt, ir.Declare) and stmt.array is array:
            size, element = product(array.shape), ir.Var("e", I64)
            result.append(ir.Rebind(array, scratch, op("mul", thread, size)))
            clear = ir.Store(array, (element,), const(0, array.type), checked=False)
            result += [ir.For(element, ZERO, size, (clear,))] * stmt.zeroed
        else:
            result.append(rebuild(stmt, block=lambda inner: _in_scratch(inner, array, scratch, thread)))
    return tuple(result)
