"""The body of a kernel, before it has a grid: an iteration for each thread, or a tile for each block."""

from __future__ import annotations

import math
from collections.abc import Iterator
from collections.abc import Sequence as Seq
from dataclasses import dataclass, field

import islpy as isl

from polymagic.errors import ScheduleError
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, all_of, const, op
from polymagic.ir.structure import when
from polymagic.ir.types import I64
from polymagic.lower.generate import Bodies
from polymagic.lower.gpu.grid import Grid, Range, flattened, place
from polymagic.lower.gpu.placement import Lanes
from polymagic.lower.gpu.tiles.code import Tile
from polymagic.lower.reductions import Copies, Reductions
from polymagic.lower.registers import with_accumulators
from polymagic.lower.spread import code_for, rounded_down, tile_origins
from polymagic.lower.storage import Storage
from polymagic.machine.gpu import BLOCK, Dim3, Limits
from polymagic.schedule.blocks import axes_of, directed
from polymagic.schedule.capabilities import has_inner_loops
from polymagic.schedule.footprints.box import Box
from polymagic.schedule.footprints.space import Space
from polymagic.schedule.footprints.stages import Outline
from polymagic.schedule.nodes import Node
from polymagic.schedule.tiling import Share, Tiling
from polymagic.schedule.tree import Loop, Member


@dataclass
class KernelBody:
    """The `code` that a block runs for each step of its `ranges`, those of the `members` on each axis.

    A block `takes` so many steps along each axis. Its first iteration is a multiple of a member's `origins`.
    It first runs the `prologue`, whose arrays are the whole block's, as the `shared` ones are. The host runs
    the `setup`. `work` is the sketch, if the code will not do as one.
    """

    members: Seq[Seq[Member]]
    ranges: list[list[Range]]
    takes: Dim3
    block: Dim3
    code: ir.Block
    tile: Tile | None = None
    origins: dict[Member, int] = field(default_factory=dict)
    shared: list[ir.Array] = field(default_factory=list)
    prologue: ir.Block = ()
    setup: ir.Block = ()
    work: ir.Block | None = None
    lanes: Lanes | None = None
    occupy: int = 1

    def sketch(self, limits: Limits) -> ir.Block:
        return self.work or Grid(self.ranges, (1, 1, 1), limits).around(self.code)


def one_each(
    node: Node, box: Box, axes: Seq[Seq[Loop]], block: Dim3, storage: Storage, bodies: Bodies
) -> KernelBody:
    """Build a kernel in which a thread runs what is inside the parallel loops for one iteration of them."""
    counters, sides = {member: ir.Var(member.name, I64) for member in box.members}, box.sides
    tiled = zip(axes, block, strict=False)
    origins = {
        axis[0].member: side for axis, side in tiled if len(axis) == 1 and axis[0].directives.tile == side
    }
    members = [[loop.member for loop in axis] for axis in axes]
    ranges = [
        [Range(counters[m], rounded_down(sides[m].first, origins.get(m, 1)), sides[m].stop) for m in axis]
        for axis in members
    ]
    inside = node.below(len(box.members)).tree
    code = with_accumulators(code_for(box, inside, bodies, {m: (var, None) for m, var in counters.items()}))
    code = when(all_of(op("le", sides[m].first, counters[m]) for m in origins), storage.private(code))
    return KernelBody(members, ranges, block, block, code, origins=origins)


def by_workers(points: KernelBody, copies: Copies) -> KernelBody:
    """Build a reduction kernel with one thread for each copy of the totals."""
    worker, block = ir.Var("worker", I64), (math.prod(points.block), 1, 1)
    ranges = [each for axis in reversed(points.ranges) for each in axis]
    code = (*copies.start(worker), flattened(ranges, worker, copies.workers, points.code))
    return KernelBody(points.members, [[Range(worker, ZERO, copies.workers)]], block, block, code)


def tiled(
    node: Node, box: Box, tiling: Tiling, storage: Storage, totals: Reductions, room: int
) -> Iterator[KernelBody]:
    """Build a kernel in which a block runs a tile, with so much `room` in shared memory.

    Each further one has half of the tile's sides, and strips that are twice as long.
    """
    space, private = Space(box.domains, box.context, box.native), {*node.scop.private, *node.reductions}
    bodies = {s: each.body for s, each in totals.bodies.items()}
    outline = Outline(space, box.members, node.band.inside.tree, bodies, private)
    zero, stretch = ir.Var("zero", I64) if directed(node, "occupy") > 1 else None, 1
    while True:
        yield _of_tile(node, box, Tile(outline, tiling, totals.single.keys(), room, stretch), storage, zero)
        if (half := tiling.halved()) is None:
            return
        tiling, zero, stretch = half, None, 2 * stretch


def _of_tile(node: Node, box: Box, tile: Tile, storage: Storage, zero: ir.Var | None) -> KernelBody:
    members = [[loop.member for loop in axis] for axis in axes_of(node.shared)]
    # Tiles start at a whole sector along x, and at a whole vector along the others.
    origins = {
        member: math.gcd(size, 8 if member is members[0][-1] else 4) for member, size in tile.sizes.items()
    }
    origins |= {x.member: x.directives.tile for x in node.shared if x.directives.tile == tile.sizes[x.member]}
    ranges = [
        [
            Range(
                tile.origin(m),
                rounded_down(box.sides[m].first, origins[m]),
                box.sides[m].stop,
                tile.sizes[m],
            )
            for m in axis
        ]
        for axis in members
    ]
    code, setup = storage.private(tile.code(zero)), (ir.Assign(zero, ZERO),) if zero else ()
    return KernelBody(
        members, ranges, (1, 1, 1), tile.tiling.block, code, tile, origins, tile.shared, setup=setup
    )


def wavefront(node: Node, box: Box, storage: Storage, limits: Limits) -> KernelBody:
    """Build a kernel in which a block steps through the diagonals of a tile."""
    first, *others = box.outer[-1].terms
    points = node.below(len(others) + 1)
    shares = {
        loop.member: Share(tile.size) for loop, tile in zip(points.shared[::-1], others[::-1], strict=True)
    }
    tiling = Tiling(shares, points.shared[-1].directives.copiers if len(shares) == 1 else 0, depth=first.size)
    if len(shares) > 2 or tiling.threads > limits.threads or has_inner_loops(points.band.inside.tree):
        raise ScheduleError(
            f"a wavefront's tile may have up to three loops with none inside, and {limits.threads:,} threads"
        )
    ranges = [Range(ir.Var(member.name, I64), side.first, side.stop) for member, side in box.sides.items()]
    origins = tile_origins(box, [each.var for each in ranges])
    space = Space(box.domains_within(len(box.outer) - 1), isl.Set("{ : }"), box.native)
    bodies, private = {s: each.body for s, each in storage.bodies.items()}, node.scop.private.keys()
    outline = Outline(space, list(origins), points.band.inside.tree, bodies, private, independent=False)
    tile, axes = Tile(outline, tiling, set(), limits.shared_bytes), [[each] for each in reversed(ranges)]
    start = tuple(ir.Assign(space.origin(member), origin) for member, origin in origins.items())
    work: ir.Block = tuple(storage.bodies[s] for s in node.statements)
    for member, size in tile.sizes.items():
        work = (
            ir.For(
                ir.Var(member.name, I64),
                ZERO,
                const(size),
                work,
                place("grid.x") if member in shares else None,
            ),
        )
    sketch = Grid(axes, (1, 1, 1), limits).around((*start, *when(tile.present(), work)))
    code = (*start, *storage.private(tile.code()))
    members = [[member] for member in shares]
    return KernelBody(
        members, axes, (1, 1, 1), tiling.block, code, tile, tile.sizes, tile.shared, work=sketch
    )


def usual_tiling(axes: Seq[Seq[Loop]], limits: Limits) -> Tiling:
    """The block of a kernel whose steps give no size."""
    sides = [limits.warp, BLOCK // limits.warp] if len(axes) > 1 else [BLOCK]
    return Tiling({axis[-1].member: Share(side) for axis, side in zip(axes, sides, strict=False)})
