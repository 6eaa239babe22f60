"""Chooses the shape of one kernel: its axes, its block, each thread's iterations, and its shared memory."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence as Seq
from dataclasses import dataclass

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import statements
from polymagic.machine.gpu import BIN_BYTES, BLOCK, WARP, Limits, has_atomic
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.auto.gpu.alternatives import is_single, spread
from polymagic.schedule.auto.gpu.tiles import Choice, Chooser
from polymagic.schedule.auto.locality import walks
from polymagic.schedule.blocks import absorbed, axes_of, tiling_of
from polymagic.schedule.capabilities import (
    code_of,
    has_inner_loops,
    is_indivisible,
    oversized,
    private_arrays,
)
from polymagic.schedule.footprints.box import Box
from polymagic.schedule.footprints.buffers import stageable
from polymagic.schedule.footprints.references import Reference
from polymagic.schedule.footprints.space import Space, Untileable
from polymagic.schedule.footprints.stages import SHORT, Outline
from polymagic.schedule.nodes import Band, Node
from polymagic.schedule.snapshots import redirected, snapshots
from polymagic.schedule.tiling import Share, Tiling
from polymagic.schedule.tree import Loop, Member, chain
from polymagic.scop.model import Statement

# The iterations of a product's inner loop from which its tile may shrink.
_LONG = 512


@dataclass
class Kernels:
    """Adds the steps that the user has left open. Unless it is `ambitious`, a thread has one iteration.

    If it `adapts`, kernels get alternatives for the sizes at which they would leave a card idle.
    """

    composer: Composer
    limits: Limits
    ambitious: bool
    adapts: bool

    def shape(self, node: Node, ranks_axes: bool) -> None:
        """Add the steps that shape the kernel for the parallel loops at a node.

        Unless it `ranks_axes` by their strides, the innermost is on x.
        """
        node, first = absorbed(node), node.statements[0]
        box, ranked = Box.anywhere(node, [loop.member for loop in node.shared]), node.shared
        if ranks_axes:
            moves = dict(
                zip(ranked, walks(node.statements, node.outer, box.members, node.reductions), strict=True)
            )
            ranked = sorted(ranked, key=lambda loop: (box.sides[loop.member].most != 1, moves[loop].score))
        axes = axes_of(ranked)
        if len(ranked) > 1:
            names = {axis[-1].member: name for axis, name in zip(axes, "xyz", strict=False)}
            self.composer.direct("bind", first, names, "a warp lies along x, which should walk along memory")
        asked, obstacle = tiling_of(axes, self.limits), _obstacle(node)
        is_sized = any(axis[-1].directives.block or axis[-1].directives.per_thread for axis in axes)
        if asked and node.reductions and asked.threads % self.limits.warp and not is_sized:
            asked = None
        if self.ambitious:
            try:
                outline, choice = self._tile(node, box, axes, asked, obstacle)
            except Untileable as why:
                self.composer.decline("stage", node, why)
            else:
                self._size(first, axes, choice.tiling, choice.why)
                self._stage(outline, choice)
                self._refine(node, axes[0][-1].member, outline, choice)
                return self._spread(node, axes) if choice.tiling.copiers else None
        has_loops = has_inner_loops(node.band.inside.tree)
        threads = self.limits.warp if obstacle else BLOCK // 2 if has_loops and len(axes) == 1 else BLOCK
        usual = Tiling(self._block(axes, box, threads, whole_warps=bool(node.reductions)))
        is_firm = asked and (len(asked.points) == 1 or is_sized)
        self._size(first, axes, asked if asked and is_firm else usual, "one iteration for each thread")
        self._spread(node, axes)

    def _spread(self, node: Node, axes: Seq[Seq[Loop]]) -> None:
        if self.adapts:
            try:
                spread(self.composer, absorbed(self.composer.locate(node)), axes[0][-1].member)
            except Untileable as why:
                self.composer.decline("spread", node, why)

    def _refine(self, node: Node, x: Member, outline: Outline, choice: Choice) -> None:
        """Add the steps that follow from a tile: for its registers, for small grids, and for its stores."""
        composer, first, main, points = self.composer, node.statements[0], outline.main, choice.tiling.points
        if choice.occupy > 1:
            composer.direct(
                "occupy", first, {x: choice.occupy}, "one block then computes while another waits"
            )
        if choice.is_product and self.adapts and len(points) > 1 and not node.reductions:
            composer.add("shrink", first, {x: len(points)}, "a few large tiles would leave the card idle")
            why = "with a shorter loop, a block takes little longer than a launch"
            composer.add("at_least", main.tree.statements[0], {main.strips[-1]: _LONG}, why)
        if not (main.members or choice.stagings):
            kept = (r for group in main.steady for r in group.references if _may_keep(r))
            why = "an update may leave its element as it was"
            composer.promote("changed_only", [(r.statement, r.referent) for r in kept], (), why)

    def _tile(
        self, node: Node, box: Box, axes: Seq[Seq[Loop]], asked: Tiling | None, obstacle: str
    ) -> tuple[Outline, Choice]:
        members = [axis[-1].member for axis in axes]
        long = (
            members
            if asked
            else list(itertools.takewhile(lambda m: (box.sides[m].most or SHORT) >= SHORT, members))
        )
        if obstacle or not long or len(long) < min(2, sum(side.most != 1 for side in box.sides.values())):
            raise Untileable(obstacle or "its loops are known to be short")
        if asked and len(asked.points) > 1 and is_indivisible(node.scop, node.statements):
            raise Untileable("a thread cannot have several iterations of these statements")
        space, bodies = Space(box.domains, box.context, box.native), _bodies(node)
        outline = Outline(
            space, box.members, node.band.inside.tree, bodies, {*node.scop.private, *node.reductions}
        )
        taken = sum(8 * WARP if is_single(node, total) else BIN_BYTES for total in node.reductions)
        chooser = Chooser(outline, long, node.scop, max(0, self.limits.shared_bytes - taken))
        return outline, chooser.fitted(asked) if asked else chooser.choose()

    def _block(self, axes: Seq[Seq[Loop]], box: Box, threads: int, whole_warps: bool) -> dict[Member, Share]:
        """A warp along x and the rest along y, less where a loop is known to be short."""
        room = [1, 1, 1]
        for d, axis in enumerate(axes):
            most = math.prod(box.sides[loop.member].most or threads for loop in axis)
            room[d] = min(1 << (most - 1).bit_length(), self.limits.block[d])
        y = min(room[1], threads // min(room[0], self.limits.warp))
        x = min(room[0], threads // y)
        z = min(room[2], threads // (x * y))
        sides = max(x, self.limits.warp // (y * z)) if whole_warps else x, y, z
        return {axis[-1].member: Share(side) for axis, side in zip(axes, sides, strict=False)}

    def _size(self, first: Statement, axes: Seq[Seq[Loop]], tiling: Tiling, why: str) -> None:
        composer, (x, *_) = self.composer, tiling.shares
        shares = {axis[-1].member: tiling.shares.get(axis[-1].member, Share(1)) for axis in reversed(axes)}
        composer.direct("block", first, {member: share.threads for member, share in shares.items()}, why)
        if len(tiling.points) > 1 or any(axis[-1].directives.tile for axis in axes):
            composer.direct("per_thread", first, {member: share.points for member, share in shares.items()})
        if shares[x].run > 1:
            composer.direct("adjacent", first, {x: shares[x].run}, "a thread then moves vectors")
        if tiling.copiers:
            composer.direct("copiers", first, {x: tiling.copiers})

    def _stage(self, outline: Outline, choice: Choice) -> None:
        for stage, weighed in choice.stagings.items():
            first, staging = stage.tree.statements[0], weighed.staging
            for member in stage.strips:
                if staging.sizes[member] != outline.directives[member].tile:
                    self.composer.add("tile", first, {member: staging.sizes[member]}, "a strip at a time")
            chosen = [buffer.group for buffer in staging.buffers]
            new, spared = (
                [(r.statement, r.referent) for group in groups for r in group.references]
                for groups in (
                    [group for group in chosen if not outline.promotion(group.references)],
                    [group for group in stageable(outline, stage) if group not in chosen],
                )
            )
            self.composer.promote(
                "stage", new, spared, f"that divides the modelled traffic by {weighed.saving:.1f}"
            )
            if staging.double and chosen:
                self.composer.direct(
                    "double_buffer", first, stage.strips[-1:], "a strip then needs one barrier"
                )

    def wavefront(self, band: Band) -> None:
        """A launch for each diagonal of tiles, of a band with no parallel loop."""
        if band.width > 3 or has_inner_loops(band.inside.tree):
            raise Untileable("a wavefront's tile has at most three loops")
        outline, choice = self._wavefront_tile(band.node, band.members, None)
        composer, first = self.composer, band.statements[0]
        sizes = {member: choice.tiling.sizes.get(member, choice.tiling.depth) for member in band.members}
        composer.add("tile", first, sizes, choice.why)
        tiles = [loop.member for loop in chain(composer.locate(band.node).tree)[: band.width]]
        composer.add("wavefront", first, tiles, "the tiles on one diagonal are independent")
        composer.direct("parallel", first, tiles[1:])
        self._by_diagonals(outline, choice)

    def diagonals(self, node: Node, members: Seq[Member], sizes: Seq[int]) -> None:
        """Shape the kernel for the user's own tiles of these members, which run as a wavefront."""
        inside = node.below(len(node.shared))
        outline, choice = self._wavefront_tile(
            Node(node.scop, inside.tree, (), node.outer[:-1]), members, sizes
        )
        self.composer.permute(node.statements[0], [loop.member for loop in chain(inside.tree)], members)
        self._by_diagonals(outline, choice)

    def _wavefront_tile(
        self, node: Node, members: Seq[Member], sizes: Seq[int] | None
    ) -> tuple[Outline, Choice]:
        box, bodies = Box.anywhere(node, ()), _bodies(node)
        space, body = Space(box.domains, isl.Set("{ : }"), box.native), chain(node.tree)[-1].child
        outline = Outline(space, members, body, bodies, node.scop.private.keys(), independent=False)
        return outline, Chooser(outline, members[:0:-1], node.scop, self.limits.shared_bytes).wavefront(sizes)

    def _by_diagonals(self, outline: Outline, choice: Choice) -> None:
        first = next(iter(outline.paths))
        self.composer.add("wavefront", first, outline.members, "a block steps through its tile's diagonals")
        self.composer.direct("parallel", first, outline.members[1:])
        if choice.tiling.copiers:
            self.composer.direct("copiers", first, {outline.members[-1]: choice.tiling.copiers})
        self._stage(outline, choice)


def _bodies(node: Node) -> dict[Statement, ir.Block]:
    copies = snapshots(node.tree)
    return {s: redirected(s, copies) for s in node.statements}


def _may_keep(reference: Reference) -> bool:
    """Whether a statement chooses between an element's old value and a new one."""
    old = ir.Load(reference.array, reference.index)
    stores = (stmt for stmt in statements(reference.statement.body) if isinstance(stmt, ir.Store))
    values = [stmt.value for stmt in stores if ir.Load(stmt.array, stmt.index) == old]
    return any(access.write and not access.certain for access in reference.accesses) or any(
        isinstance(value, ir.Op) and value.name in ("select", "min", "max") and old in value.args
        for value in values
    )


def _obstacle(node: Node) -> str:
    """What keeps a kernel to small blocks of one iteration for each thread, or "" if nothing does."""
    declared = (stmt.array for stmt in statements(code_of(node.statements)) if isinstance(stmt, ir.Declare))
    for array in oversized([*private_arrays(node.scop, node.statements), *declared]):
        return f"each thread needs its own `{array.name}` in device memory"
    for total, reduction in node.reductions.items():
        if not (has_atomic(reduction) or is_single(node, total)):
            return f"each thread needs its own copy of `{total.name}`"
    return ""
