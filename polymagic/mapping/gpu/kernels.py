"""Turns the outermost parallel bands into kernels, and what is left between them into serial ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence as Seq
from dataclasses import dataclass, field, replace

from polymagic.loops import ir
from polymagic.loops.operations import ONE, ZERO, ceil_div, const, dense, evaluate, op, product
from polymagic.loops.traverse import contains, rebuild, statements, walk
from polymagic.loops.types import I64
from polymagic.mapping.accumulators import promote
from polymagic.mapping.host import Mapped, Storage
from polymagic.mapping.locality import walks
from polymagic.mapping.spread import Axis, Spread, hand_off, unravel
from polymagic.model.nest import Statement
from polymagic.model.regions import Region
from polymagic.schedule.parallelism import expose, has_parallelism, is_parallel
from polymagic.schedule.tree import Band, Row, Sequence, Tree, bands, members, sequence

_BLOCK = 256
_LARGEST_LOCAL = 4096
_SCRATCH_BYTES = 1 << 28
# Far more blocks than any GPU runs at once. Past this threads stride, and poll as they do.
_MOST_BLOCKS = 1 << 22


@dataclass(frozen=True)
class Limits:
    warp: int
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    threads: int
    shared_bytes: int


@dataclass(frozen=True, eq=False)
class Placement:
    """Which thread of which launch runs each instance. A launch is one iteration of the `outer`
    rows; the rows of `axes` are on x, y and z, counted from their least value in that launch."""

    region: Region
    statements: tuple[Statement, ...]
    outer: tuple[Row, ...]
    axes: tuple[tuple[Row, ...], ...]
    block: tuple[int, int, int]


@dataclass
class GpuMapped(Mapped):
    placements: dict[str, Placement] = field(default_factory=dict)


@dataclass
class Kernels:
    region: Region
    storage: Storage
    mapped: GpuMapped
    limits: Limits

    def host(self, tree: Tree, outer: tuple[Row, ...]) -> Tree:
        """The tree that the host runs."""
        if not has_parallelism(tree):
            return hand_off(members(tree), outer, (), lambda spread: self._launch(tree, spread))
        if isinstance(tree, Sequence):
            parts: list[Tree] = []
            for spread, group in itertools.groupby(tree.parts, has_parallelism):
                parts += group if spread else [sequence(group)]
            return sequence(self.host(part, outer) for part in parts)
        assert isinstance(tree, Band)
        if is_parallel(tree):
            rows = [row for row in tree.rows if row.parallel]
            inside = replace(tree, rows=tuple(row for row in tree.rows if not row.parallel))
            return hand_off(members(tree), outer, rows, lambda spread: self._launch(inside, spread))
        if not has_parallelism(tree.child):
            for row in tree.rows:
                self.mapped.give(row.source, "wavefront")
            tree = expose(tree)
        loops = tuple(replace(row, atomic=True) for row in tree.rows)
        for row in loops:
            self.mapped.give(row.source, "host")
        return Band(loops, self.host(tree.child, (*outer, *loops)))

    def _launch(self, tree: Tree, spread: Spread) -> ir.Block:
        own = members(tree)
        groups = self._thread_axes(own, spread)
        serial = any(band.rows for band in bands(tree)) or any(
            contains(s.body, ir.For, ir.While) for s in own
        )
        block = self._block_shape(groups, _BLOCK // 2 if serial and len(groups) == 1 else _BLOCK)
        counters = {axis.row: ir.Var(axis.row.name, I64) for axis in spread.axes}
        body = promote(
            spread.code(tree, self.storage.bodies, [(counters[axis.row], None) for axis in spread.axes])
        )
        body = (*self.storage.private(body), *body)

        large = [
            s.array for s in statements(body) if isinstance(s, ir.Declare) and not _fits_a_thread(s.array)
        ]
        allowed: ir.Expr = const(_MOST_BLOCKS)
        for array in large:
            each = op("mul", op("max", product(array.shape), 1), array.type.size * math.prod(block))
            allowed = op("min", allowed, op("max", op("floordiv", _SCRATCH_BYTES, each), 1))
        grid: list[ir.Expr] = [ONE, ONE, ONE]
        code: list[ir.Stmt] = []
        for d, group in enumerate(groups):
            count = product(axis.extent for axis in group)
            blocks = op("min", ceil_div(count, block[d]), op("min", allowed, self.limits.grid[d]))
            grid[d] = blocks if isinstance(blocks, ir.Const) else ir.Var(f"grid_{'xyz'[d]}", I64)
            if isinstance(side := grid[d], ir.Var):
                code.append(ir.Assign(side, blocks))
            allowed = op("floordiv", allowed, op("max", side, 1))
            body = (self._strided(group, counters, "xyz"[d], block[d], body),)
        threads = op("mul", product(grid), math.prod(block))
        for array in large:
            scratch = dense(f"{array.name}_scratch", array.type, [op("mul", threads, product(array.shape))])
            code.append(ir.Declare(scratch, zeroed=False))
            body = _in_scratch(body, array, scratch, block)

        name = f"kernel{len(self.mapped.placements)}"
        rows = tuple(tuple(axis.row for axis in group) for group in groups)
        self.mapped.placements[name] = Placement(self.region, tuple(own), spread.outer, rows, block)
        return (*code, ir.Launch(name, tuple(grid), block, body))

    def _thread_axes(self, own: Seq[Statement], spread: Spread) -> list[list[Axis]]:
        """x takes the row that walks memory most closely, y the next, and z all the others."""
        if not spread.axes:
            return []
        moves = walks(own, spread.outer, [axis.row for axis in spread.axes])
        ranked = [
            axis
            for _, axis in sorted(
                zip(moves, spread.axes, strict=True), key=lambda p: (p[1].most != 1, p[0].score)
            )
        ]
        return [group for group in (ranked[-1:], ranked[-2:-1], ranked[:-2]) if group]

    def _block_shape(self, groups: Seq[Seq[Axis]], threads: int) -> tuple[int, int, int]:
        """A warp along x and the rest along y, less where a row is known to be short."""
        room = [1, 1, 1]
        for d, group in enumerate(groups):
            most = math.prod(axis.most or threads for axis in group)
            room[d] = min(1 << (most - 1).bit_length(), self.limits.block[d])
        x = min(room[0], self.limits.warp)
        y = min(room[1], threads // x)
        x = min(room[0], threads // y)
        return x, y, min(room[2], threads // (x * y))

    def _strided(
        self, group: Seq[Axis], counters: dict[Row, ir.Var], side: str, size: int, body: ir.Block
    ) -> ir.For:
        """Each thread takes the iteration at its place in the grid, and then strides by the grid's size."""
        block, thread, grid = (ir.Op(f"{what}.{side}", (), I64) for what in ("block", "thread", "grid"))
        place, step = op("add", op("mul", block, size), thread), op("mul", grid, size)
        for axis in group:
            self.mapped.give(axis.row.source, f"thread {side}")
        if len(group) == 1:
            (axis,) = group
            return ir.For(
                counters[axis.row], op("add", axis.first, place), axis.stop, body, step, parallel=True
            )
        index = ir.Var("_".join(axis.row.name for axis in group), I64)
        counts = [axis.extent for axis in group]
        values = zip(group, unravel(index, counts), strict=True)
        setup = (ir.Assign(counters[axis.row], op("add", axis.first, k)) for axis, k in values)
        return ir.For(index, place, product(counts), (*setup, *body), step, parallel=True)


def strides_by_grid(loop: ir.For) -> bool:
    return loop.step is not None and any(
        isinstance(n, ir.Op) and n.name.startswith("grid.") for n in walk(loop.step)
    )


def _fits_a_thread(array: ir.Array) -> bool:
    size = evaluate(product(array.shape), {})
    return size is not None and size * array.type.size <= _LARGEST_LOCAL


def _in_scratch(block: ir.Block, array: ir.Array, scratch: ir.Array, shape: Seq[int]) -> ir.Block:
    """Give a thread's array a slice of device memory, in place of its declaration."""
    thread: ir.Expr = ZERO
    for side, size in zip("xyz", shape, strict=True):
        for within, extent in (("block", ir.Op(f"grid.{side}", (), I64)), ("thread", const(size))):
            thread = op("add", op("mul", thread, extent), ir.Op(f"{within}.{side}", (), I64))
    result: list[ir.Stmt] = []
    for stmt in block:
        if isinstance(stmt, ir.Declare) and stmt.array is array:
            size_of, element = product(array.shape), ir.Var("e", I64)
            result.append(ir.Rebind(array, scratch, op("mul", thread, size_of)))
            clear = ir.Store(array, (element,), const(0, array.type), checked=False)
            result += [ir.For(element, ZERO, size_of, (clear,))] * stmt.zeroed
        else:
            result.append(rebuild(stmt, block=lambda inner: _in_scratch(inner, array, scratch, shape)))
    return tuple(result)
