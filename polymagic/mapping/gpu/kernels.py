"""Turns the outermost parallel bands into kernels, and what is left between them into serial ones."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence as Seq
from dataclasses import dataclass, field, replace

from polymagic.loops import ir
from polymagic.loops.operations import ONE, ZERO, ceil_div, const, dense, evaluate, named, op, product
from polymagic.loops.traverse import contains, rebuild, statements, walk
from polymagic.loops.types import I64
from polymagic.mapping.accumulators import promote
from polymagic.mapping.host import Storage
from polymagic.mapping.locality import walks
from polymagic.mapping.spread import Spread, hand_off, unravel
from polymagic.model.boxes import Side
from polymagic.model.nest import Statement
from polymagic.model.regions import Region
from polymagic.schedule.parallelism import expose, has_parallelism, is_parallel
from polymagic.schedule.tree import Band, Row, Sequence, Tree, bands, members, sequence

BLOCK = 256
_LARGEST_LOCAL = 4096
_SCRATCH_BYTES = 1 << 28
# Far more blocks than any GPU runs at once. Past this threads stride, and poll as they do.
MOST_BLOCKS = 1 << 22

# The rows that one of x, y and z runs, the last one fastest.
Axis = dict[Row, Side]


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
    rows; the rows of `axes` are on x, y and z, counted from their least value in that launch.

    A kernel that follows the source's own mapping has no rows, and lists its `directed` loops.
    """

    kernel: str
    region: Region
    statements: tuple[Statement, ...]
    outer: tuple[Row, ...]
    axes: tuple[tuple[Row, ...], ...]
    block: tuple[int, int, int]
    directed: tuple[ir.SourceLoop, ...] = ()


@dataclass
class Kernels:
    """The kernels of one region. `earlier` regions have this many already."""

    region: Region
    storage: Storage
    limits: Limits
    earlier: int
    placements: list[Placement] = field(default_factory=list)

    def host(self, tree: Tree, outer: tuple[Row, ...]) -> Tree:
        """The tree that the host runs."""
        if not has_parallelism(tree):
            return hand_off(members(tree), outer, (), lambda spread: self._launch(tree, spread))
        if isinstance(tree, Sequence):
            parts: list[Tree] = []
            for spread, group in itertools.groupby(tree.parts, has_parallelism):
                run = list(group)
                parts += run if spread else [sequence(run)]
            return sequence(self.host(part, outer) for part in parts)
        assert isinstance(tree, Band)
        if is_parallel(tree):
            rows = [row for row in tree.rows if row.parallel]
            inside = replace(tree, rows=tuple(row for row in tree.rows if not row.parallel))
            return hand_off(members(tree), outer, rows, lambda spread: self._launch(inside, spread))
        if not has_parallelism(tree.child):
            tree = expose(tree)
        loops = tuple(replace(row, atomic=True) for row in tree.rows)
        return Band(loops, self.host(tree.child, (*outer, *loops)))

    def _launch(self, tree: Tree, spread: Spread) -> ir.Block:
        own = members(tree)
        axes = _thread_axes(own, spread)
        serial = any(band.rows for band in bands(tree)) or any(
            contains(s.body, ir.For, ir.While) for s in own
        )
        counters = {row: ir.Var(row.name, I64) for row in spread.rows}
        body = promote(
            spread.code(tree, self.storage.bodies, {row: (var, None) for row, var in counters.items()})
        )
        body = (*self.storage.private(body), *body)

        declared = dict.fromkeys(s.array for s in statements(body) if isinstance(s, ir.Declare))
        large = [array for array in declared if not fits_a_thread(array)]
        size = self.limits.warp if large else BLOCK // 2 if serial and len(axes) == 1 else BLOCK
        block = self._block_shape(axes, size)
        allowed: ir.Expr = const(MOST_BLOCKS)
        for array in large:
            each = op("mul", op("max", product(array.shape), 1), array.type.size * math.prod(block))
            allowed = op("min", allowed, op("max", op("floordiv", _SCRATCH_BYTES, each), 1))
        grid: list[ir.Expr] = [ONE, ONE, ONE]
        code: list[ir.Stmt] = []
        for d, axis in enumerate(axes):
            blocks = ceil_div(product(side.extent for side in axis.values()), block[d])
            grid[d] = named(
                f"grid_{'xyz'[d]}", op("min", blocks, op("min", allowed, self.limits.grid[d])), code
            )
            allowed = op("floordiv", allowed, grid[d])
            body = (self._strided(axis, counters, "xyz"[d], block[d], body),)
        threads = op("mul", product(grid), math.prod(block))
        for array in large:
            scratch = dense(f"{array.name}_scratch", array.type, [op("mul", threads, product(array.shape))])
            code.append(ir.Declare(scratch, zeroed=False))
            body = _in_scratch(body, array, scratch, block)

        name = f"kernel{self.earlier + len(self.placements)}"
        self.placements.append(
            Placement(name, self.region, tuple(own), spread.outer, tuple(map(tuple, axes)), block)
        )
        return (*code, ir.Launch(name, tuple(grid), block, body))

    def _block_shape(self, axes: Seq[Axis], threads: int) -> tuple[int, int, int]:
        """A warp along x and the rest along y, less where a row is known to be short."""
        room = [1, 1, 1]
        for d, axis in enumerate(axes):
            most = math.prod(side.most or threads for side in axis.values())
            room[d] = min(1 << (most - 1).bit_length(), self.limits.block[d])
        x = min(room[0], self.limits.warp)
        y = min(room[1], threads // x)
        x = min(room[0], threads // y)
        return x, y, min(room[2], threads // (x * y))

    def _strided(
        self, axis: Axis, counters: dict[Row, ir.Var], name: str, size: int, body: ir.Block
    ) -> ir.For:
        """Each thread takes the iteration at its place in the grid, and then strides by the grid's size."""
        block, thread, grid = (ir.Op(f"{what}.{name}", (), I64) for what in ("block", "thread", "grid"))
        place, step = op("add", op("mul", block, size), thread), op("mul", grid, size)
        if len(axis) == 1:
            ((row, side),) = axis.items()
            return ir.For(counters[row], op("add", side.first, place), side.stop, body, step, parallel=True)
        index = ir.Var("_".join(row.name for row in axis), I64)
        counts = [side.extent for side in axis.values()]
        values = zip(axis.items(), unravel(index, counts), strict=True)
        setup = (ir.Assign(counters[row], op("add", side.first, k)) for (row, side), k in values)
        return ir.For(index, place, product(counts), (*setup, *body), step, parallel=True)


def _thread_axes(own: Seq[Statement], spread: Spread) -> list[Axis]:
    """x takes the row that walks memory most closely, y the next, and z all the others."""
    if not spread.rows:
        return []
    moves = dict(zip(spread.rows, walks(own, spread.outer, spread.rows), strict=True))
    ranked = sorted(spread.rows, key=lambda row: (spread.sides[row].most != 1, moves[row].score))
    return [
        {row: spread.sides[row] for row in rows} for rows in (ranked[-1:], ranked[-2:-1], ranked[:-2]) if rows
    ]


def strides_by_grid(loop: ir.For) -> bool:
    return loop.step is not None and any(
        isinstance(n, ir.Op) and n.name.startswith("grid.") for n in walk(loop.step)
    )


def fits_a_thread(array: ir.Array) -> bool:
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
