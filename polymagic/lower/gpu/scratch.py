"""A thread's arrays that are too large for its stack are slices of device memory."""

from __future__ import annotations

import math
from collections.abc import Sequence as Seq

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, const, op, product
from polymagic.ir.traverse import rebuild, statements
from polymagic.ir.types import I64
from polymagic.lower.gpu.grid import number_in, place
from polymagic.lower.promotion import Layout
from polymagic.schedule.capabilities import oversized

_SCRATCH_BYTES = 1 << 28


class Scratch:
    """The `arrays` of a kernel's body that a thread's stack has no room for.

    Each thread of a `block` has a slice. For arrays that a whole block shares, that is a block of one thread.
    """

    def __init__(self, body: ir.Block, block: Seq[int] = (1, 1, 1)) -> None:
        self._block = block
        self.arrays = oversized(stmt.array for stmt in statements(body) if isinstance(stmt, ir.Declare))

    def most_blocks(self, allowed: ir.Expr) -> ir.Expr:
        for array in self.arrays:
            each = op("mul", op("max", product(array.shape), 1), array.type.size * math.prod(self._block))
            allowed = op("min", allowed, op("max", op("floordiv", _SCRATCH_BYTES, each), 1))
        return allowed

    def sliced(self, body: ir.Block, grid: Seq[ir.Expr], host: list[ir.Stmt]) -> ir.Block:
        """The kernel with its slices, whose memory the `host` declares."""
        block = self._block
        blocks = number_in("block", [place(f"grid.{side}") for side in "xyz"])
        thread = op("add", op("mul", blocks, math.prod(block)), number_in("thread", block))
        threads = op("mul", product(grid), math.prod(block))
        for array in self.arrays:
            slices = Layout.packed(f"{array.name}_scratch", array.type, [threads, product(array.shape)])
            host.append(slices.declared())
            body = _in_scratch(body, array, slices.as_slice(array, thread))
        return body


def _in_scratch(block: ir.Block, array: ir.Array, rebind: ir.Stmt) -> ir.Block:
    result: list[ir.Stmt] = []
    for stmt in block:
        if isinstance(stmt, ir.Declare) and stmt.array is array:
            size, element = product(array.shape), ir.Var("e", I64)
            result.append(rebind)
            clear = ir.Store(array, (element,), const(0, array.type), checked=False)
            if stmt.zeroed:
                result.append(ir.For(element, ZERO, size, (clear,)))
        else:
            result.append(rebuild(stmt, block=lambda inner: _in_scratch(inner, array, rebind)))
    return tuple(result)
