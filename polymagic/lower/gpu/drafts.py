"""Kernels before they have a grid: with an iteration for each thread, or a tile for each block."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping
from collections.abc import Sequence as Seq
from dataclasses import dataclass, field

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, const, op, total
from polymagic.ir.structure import when
from polymagic.ir.traverse import contains
from polymagic.ir.types import I64
from polymagic.lower.accumulators import promote
from polymagic.lower.gpu import wishes
from polymagic.lower.gpu.grid import Dim3, Grid, Limits, Range, block_shape, flattened, place
from polymagic.lower.gpu.tiles.choice import Chooser
from polymagic.lower.gpu.tiles.code import Tile, rounded_down
from polymagic.lower.gpu.tiles.tiling import Tiling
from polymagic.lower.host import Storage
from polymagic.lower.locality import walks
from polymagic.lower.spread import Spread
from polymagic.lower.tiles.space import Space, Untileable
from polymagic.lower.tiles.stages import SHORT, Outline
from polymagic.lower.totals import Copies, Totals
from polymagic.schedule.tree import Band, Row, Tree, bands, members
from polymagic.scop.model import Scop, Statement


@dataclass
class Draft:
    """A block `takes` so many steps of the ranges on each of the `axes`, which run the `rows`.

    The first iteration of a `tile` along a row is a multiple of that row's entry in `origins`.
    """

    rows: Seq[Seq[Row]]
    axes: list[list[Range]]
    takes: Dim3
    block: Dim3
    body: ir.Block
    tile: Tile | None = None
    origins: dict[Row, int] = field(default_factory=dict)


def has_loops(tree: Tree) -> bool:
    sealed = any(contains(s.body, ir.For, ir.While) for s in members(tree))
    return sealed or any(band.rows for band in bands(tree))


@dataclass
class Drafter:
    """In each method, `band` is what a thread runs for one iteration of the rows that are spread."""

    scop: Scop
    storage: Storage
    limits: Limits
    staging: Mapping[str, bool]

    def _own(self, body: ir.Block) -> ir.Block:
        return (*self.storage.private(body), *body)

    def points(self, band: Band, spread: Spread, bodies: Mapping[Statement, ir.Instance]) -> Draft:
        """Its block is of one thread, until it is `widened`."""
        rows, sides = _thread_axes(members(band), spread, band.reductions), spread.sides
        counters = {row: ir.Var(row.name, I64) for row in spread.rows}
        axes = [
            [Range(counters[r], sides[r].first, sides[r].stop, 1, sides[r].most) for r in axis]
            for axis in rows
        ]
        body = promote(spread.code(band, bodies, {row: (var, None) for row, var in counters.items()}))
        return Draft(rows, axes, (1, 1, 1), (1, 1, 1), self._own(body))

    def widened(self, points: Draft, threads: int, whole_warps: bool) -> Draft:
        x, y, z = block_shape(points.axes, threads, self.limits)
        block = max(x, self.limits.warp // (y * z) * whole_warps), y, z
        if asked := wishes.shares(points.rows, self.limits):
            block = Tiling(dict(zip((axis[-1] for axis in points.rows), asked, strict=True))).block
        return Draft(points.rows, points.axes, block, block, points.body)

    def by_workers(self, points: Draft, copies: Copies) -> Draft:
        """Only as many threads as there are copies of the totals."""
        worker, block = ir.Var("worker", I64), (self.limits.warp, 1, 1)
        ranges = [each for axis in reversed(points.axes) for each in axis]
        body = (*copies.start(worker), flattened(ranges, worker, copies.workers, points.body))
        return Draft(points.rows, [[Range(worker, ZERO, copies.workers)]], block, block, body)

    def tiles(self, band: Band, spread: Spread, rows: Seq[Seq[Row]], totals: Totals, budget: int) -> Draft:
        """`budget` is in bytes of shared memory. Rows that are known to be short do better without tiles."""
        sides = spread.sides
        long = list(
            itertools.takewhile(lambda row: (sides[row].most or SHORT) >= SHORT, (axis[-1] for axis in rows))
        )
        if asked := wishes.shares(rows, self.limits):
            long = [axis[-1] for axis in rows]
        if not long or len(long) < min(2, sum(side.most != 1 for side in sides.values())):
            raise Untileable
        space = Space(spread.domains, spread.context, spread.native)
        outline = Outline(space, spread.rows, band, totals.bodies, self.scop.private.keys())
        tile = Tile(
            outline,
            Chooser(outline, long, self.scop, budget, self.staging).choose(asked),
            totals.single.keys(),
        )
        # Tiles start at a whole sector along x, and at a whole vector along the others.
        origins = {row: math.gcd(size, 8 if row is long[0] else 4) for row, size in tile.sizes.items()}
        origins |= {row: size for row, size in tile.sizes.items() if size == row.wish.tile}
        axes = [
            [
                Range(space.origin(r), rounded_down(sides[r].first, origins[r]), sides[r].stop, tile.sizes[r])
                for r in axis
            ]
            for axis in rows
        ]
        return Draft(rows, axes, (1, 1, 1), tile.tiling.block, self._own(tile.code()), tile, origins)

    def wavefront_tile(self, band: Band, spread: Spread, depth: int) -> tuple[Space, Tile]:
        """Of a whole band, below `depth` rows. Its block steps through the diagonals of the tile."""
        if len(band.rows) > 3 or has_loops(band.child):
            raise Untileable
        space = Space(spread.domains_within(depth), isl.Set("{ : }"), spread.native)
        private = self.scop.private.keys()
        outline = Outline(space, band.rows, band.child, self.storage.bodies, private, independent=False)
        chooser = Chooser(outline, band.rows[:0:-1], self.scop, self.limits.shared_bytes, self.staging)
        return space, Tile(outline, chooser.wavefront(), set())

    def wavefront(self, band: Band, spread: Spread) -> tuple[Draft, ir.Block]:
        """One diagonal of tiles, and its sketch. The last outer row is the sum of the tiles' numbers."""
        space, tile = self.wavefront_tile(band, spread, len(spread.outer) - 1)
        ranges = [Range(ir.Var(row.name, I64), side.first, side.stop) for row, side in spread.sides.items()]
        others = [each.var for each in ranges]
        numbers = zip(band.rows, (op("sub", spread.counters[-1], total(others)), *others), strict=True)
        origins = tuple(ir.Assign(space.origin(row), op("mul", k, tile.sizes[row])) for row, k in numbers)
        axes, rows = [[each] for each in reversed(ranges)], [[row] for row in band.rows[:0:-1]]
        work: ir.Block = tuple(self.storage.bodies[s] for s in members(band))
        for row, size in tile.sizes.items():
            step = None if row is band.rows[0] else place("grid.x")
            work = (ir.For(ir.Var(row.name, I64), ZERO, const(size), work, step),)
        sketch = Grid(axes, (1, 1, 1), self.limits).around((*origins, *when(tile.present(), work)))
        body = (*origins, *self._own(tile.code()))
        return Draft(rows, axes, (1, 1, 1), tile.tiling.block, body, tile, tile.sizes), sketch


def _thread_axes(own: Seq[Statement], spread: Spread, totals: Iterable[ir.Storage]) -> list[list[Row]]:
    """x takes the row that walks memory most closely, y the next, and z all the others."""
    if not spread.rows:
        return []
    moves = dict(zip(spread.rows, walks(own, spread.outer, spread.rows, set(totals)), strict=True))
    ranked = sorted(spread.rows, key=lambda row: (spread.sides[row].most != 1, moves[row].score))
    return wishes.bound(spread.rows if spread.rows[0].wish.in_order else ranked)
