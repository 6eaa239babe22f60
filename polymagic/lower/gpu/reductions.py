"""Reductions on a GPU. Floats are always added in the same order, so they never go through atomics."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence as Seq

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, ceil_div, const, dense, evaluate, op, product
from polymagic.ir.relocation import element, in_variable, put
from polymagic.ir.structure import when
from polymagic.ir.types import I64
from polymagic.lower.gpu.grid import number_in, place
from polymagic.lower.reductions import Copies, Reductions, if_changed
from polymagic.machine.gpu import BIN_BYTES, BLOCK, WARP, Dim3, has_atomic
from polymagic.scop.reductions import Target, with_updates

# Enough to fill any GPU, and few enough for one block to add up their parts.
REDUCING_BLOCKS = 1024
_MOST_WORKERS = 8192
_BINS = 2048


def merged(
    totals: Reductions, block: Dim3, then: ir.Block, shared: list[ir.Array], teams: int = 1
) -> ir.Block:
    """Leave a block's single totals in the variables of its first thread, which `then` goes on.

    Several `teams` lie along x, each with totals and a first thread of its own. A block that is one team of
    whole warps starts with shuffles. What goes through memory is added to the `shared` arrays.
    """
    lane, team = (number_in("thread", block), ZERO) if teams == 1 else map(place, ("thread.y", "thread.x"))
    threads = math.prod(block) // teams
    width = WARP if teams == 1 and threads % WARP == 0 else 1
    code, stores, loads = list[ir.Stmt](), list[ir.Stmt](), list[ir.Stmt]()
    for var, (_, reduction) in totals.single.items():
        other = ir.Var("other", var.type)
        add = ir.Assign(var, reduction.combine(var, other))
        for step in range(1, width.bit_length()):
            code += [ir.Assign(other, ir.Op("shuffle", (var, const(width >> step)), var.type)), add]
        if threads > width:
            shared.append(sums := dense(f"{var.name}_warps", var.type, [const(threads // width * teams)]))
            warp = ir.Var("warp", I64)
            own, its = (
                element(sums, op("add", op("mul", k, teams), team))
                for k in (op("floordiv", lane, width), warp)
            )
            stores.append(put(own, var))
            loads.append(ir.For(warp, ONE, const(threads // width), (ir.Assign(other, its), add)))
    code += [
        *when(op("eq", op("floormod", lane, width), 0), tuple(stores)),
        *([ir.Barrier()] if stores else []),
    ]
    return (*code, *when(op("eq", lane, 0), (*loads, *then)))


class Gathering:
    """Brings the threads' totals together: within a warp by shuffles, within a block through shared memory,
    and in a second kernel. A scattered integer total takes atomics, on a block's own bins if it is small.

    For any other, each thread has `copies`. `work` is the number of iterations.
    """

    def __init__(self, totals: Reductions, work: ir.Expr = ZERO) -> None:
        self._totals = totals
        copied = {array: kind for array, kind in totals.scattered.items() if not has_atomic(kind)}
        self._bins: dict[ir.Array, tuple[ir.Array, ir.Array, ir.Expr]] = {}
        self._parts: dict[ir.Var, ir.Array] = {}
        for array in (array for array in totals.scattered if array not in copied):
            count = int(evaluate(product(array.shape), {}) or _BINS)
            if array.layout == "dense" and self.bytes + count * array.type.size <= BIN_BYTES:
                view = ir.Array(array.name, array.type, array.shape, array.strides, wraps=array.wraps)
                small = op("le", product(array.shape), count)
                self._bins[array] = dense(f"{array.name}_bins", array.type, [const(count)]), view, small
            totals.change(functools.partial(with_updates, storage=array, rule=self._atomically))
        self.copies = Copies(totals, copied, op("min", work, _MOST_WORKERS), work) if copied else None

    @property
    def bytes(self) -> int:
        """Of shared memory, at most."""
        bins = sum(
            int(evaluate(each.shape[0], {}) or 0) * each.type.size for each, _, _ in self._bins.values()
        )
        return bins + 8 * WARP * len(self._totals.single)

    def _atomically(self, step: ir.Stmt, target: Target) -> ir.Block:
        assert isinstance(target, ir.Load)
        array, reduction = target.array, self._totals.scattered[target.array]
        part = ir.Var("part", array.type)

        def add(to: ir.Array) -> ir.Block:
            return (ir.Store(to, target.index, part, target.span, target.checked, reduction.operation),)

        _, view, small = self._bins.get(array, (array, array, const(0)))
        return (
            ir.Assign(part, reduction.identity),
            *in_variable((step,), array, part),
            *when(small, add(view), add(array)),
        )

    def around(
        self, body: ir.Block, grid: Seq[ir.Expr], block: Dim3, host: list[ir.Stmt], shared: list[ir.Array]
    ) -> ir.Block:
        """The first kernel. It adds what it needs to the `host` code and to the `shared` arrays."""
        thread, threads = number_in("thread", block), const(math.prod(block))
        before, after = list(self._totals.start()), list[ir.Stmt]()
        for array, (bins, view, small) in self._bins.items():
            reduction, e, part = self._totals.scattered[array], ir.Var("e", I64), ir.Var("part", array.type)
            flat = dense(array.name, array.type, [product(array.shape)])
            add = ir.Store(flat, (e,), part, checked=False, atomic=reduction.operation)
            clear = (put(element(bins, e), reduction.identity),)
            flush = (ir.Assign(part, element(bins, e)), if_changed(reduction, part, (add,)))
            before += [ir.Rebind(view, bins, ZERO), ir.Rebind(flat, array, ZERO)]
            for code, each in ((before, clear), (after, flush)):
                code += when(small, (ir.For(e, thread, flat.shape[0], each, threads, bounded=True),))
            shared.append(bins)
        for var in self._totals.single:
            self._parts[var] = dense(f"{var.name}_parts", var.type, [product(grid)])
            host.append(ir.Declare(self._parts[var], zeroed=False))
        own = number_in("block", [place(f"grid.{side}") for side in "xyz"])
        stores = tuple(put(element(parts, own), var) for var, parts in self._parts.items())
        barrier = [ir.Barrier()] if self._bins else []
        return (*before, *barrier, *body, *barrier, *after, *merged(self._totals, block, stores, shared))

    def second(self, name: str, grid: Seq[ir.Expr]) -> ir.Block:
        """The kernel that adds the blocks' parts and the workers' copies to the totals, if there are any."""
        block, shared, code = (BLOCK, 1, 1), list[ir.Array](), list(self._totals.start())
        for var, parts in self._parts.items():
            e, other, reduction = ir.Var("e", I64), ir.Var("other", var.type), self._totals.single[var][1]
            add = (ir.Assign(other, element(parts, e)), ir.Assign(var, reduction.combine(var, other)))
            code.append(ir.For(e, place("thread.x"), product(grid), add, const(BLOCK), bounded=True))
        body, blocks = (*code, *merged(self._totals, block, self._totals.finish(), shared)), ONE
        if copies := self.copies:
            first, step = (op("mul", place(f"{what}.x"), BLOCK) for what in ("block", "grid"))
            body = (
                *when(op("eq", place("block.x"), 0), body),
                *copies.finish(op("add", first, place("thread.x")), step),
            )
            blocks = op("min", ceil_div(copies.size, BLOCK), REDUCING_BLOCKS)
        return (ir.Launch(name, (blocks, ONE, ONE), block, body, tuple(shared)),) if body else ()
