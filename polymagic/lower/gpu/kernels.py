"""Turns the parallel loops into kernels, and what is left between them into kernels of one thread."""

from __future__ import annotations

import functools
import itertools

from polymagic.errors import ScheduleError
from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE, all_of, const, op, product
from polymagic.ir.structure import when
from polymagic.ir.types import BOOL
from polymagic.lower.generate import Handoff
from polymagic.lower.gpu import bodies
from polymagic.lower.gpu.bodies import KernelBody
from polymagic.lower.gpu.grid import MOST_BLOCKS, Grid
from polymagic.lower.gpu.placement import Placement
from polymagic.lower.gpu.reductions import REDUCING_BLOCKS, Gathering
from polymagic.lower.gpu.scratch import Scratch
from polymagic.lower.gpu.versions import with_versions
from polymagic.lower.reductions import Reductions
from polymagic.lower.spread import hand_off
from polymagic.lower.storage import Storage
from polymagic.machine.gpu import Limits
from polymagic.schedule.blocks import absorbed, axes_of, is_wavefront_tile, tiling_of
from polymagic.schedule.capabilities import is_indivisible
from polymagic.schedule.footprints.box import Box
from polymagic.schedule.footprints.space import Untileable
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Sequence, Tree, loops, promoted, sequence, with_children
from polymagic.scop.regions import Region


def _has_kernels(node: Node) -> bool:
    return any(loop.directives.parallel for loop in loops(node.tree))


class Kernels:
    """The kernels of one region, which has so many `earlier` ones before it.

    If they are `plain`, a thread has one iteration, and there is one version of each.
    """

    def __init__(self, region: Region, storage: Storage, limits: Limits, plain: bool, earlier: int) -> None:
        self._region, self._storage, self._limits, self._plain, self._earlier = (
            region,
            storage,
            limits,
            plain,
            earlier,
        )
        self.placements: list[Placement] = []
        self.handoffs: dict[Tree, Handoff] = {}

    def host(self, node: Node) -> Tree:
        """The tree that the host runs, in which each kernel is one of the `handoffs`."""
        if node.shared or not _has_kernels(node):
            is_wavefront = is_wavefront_tile(node) and not self._plain
            view = absorbed(node) if node.shared and not is_wavefront else node
            write = functools.partial(self._wavefront if is_wavefront else self._kernel, view)
            self.handoffs[node.tree] = hand_off(view, [loop.member for loop in view.shared], write)
            return node.tree
        if not isinstance(node.tree, Sequence):
            return with_children(node.tree, map(self.host, node.children))
        parts: list[Node] = []
        for has_kernels, group in itertools.groupby(node.children, _has_kernels):
            run = list(group)
            parts += run if has_kernels else [node.holding(sequence(each.tree for each in run))]
        return Sequence(tuple(map(self.host, parts)))

    def _wavefront(self, node: Node, box: Box) -> ir.Block:
        body, sketch = bodies.wavefront(node, box, self._storage, self._limits)
        return self._launch(node, body, sketch, Gathering(Reductions({}, self._storage, ())))

    def _kernel(self, node: Node, box: Box) -> ir.Block:
        storage, limits, axes = self._storage, self._limits, axes_of(node.shared)
        tiling = tiling_of(axes, limits) or bodies.usual_tiling(axes, limits)
        if node.reductions and tiling.threads % limits.warp:
            raise ScheduleError(f"the block of a reduction must have a multiple of {limits.warp} threads")
        body = bodies.one_each(node, box, axes, tiling.block, storage, storage.bodies)
        totals = Reductions(node.reductions, storage, sketch := body.sketch(limits))
        gathering = Gathering(totals, product(each.count for axis in body.ranges for each in axis))
        if node.reductions:
            body = bodies.one_each(node, box, axes, tiling.block, storage, totals.bodies)
        has_several = len(tiling.points) > 1
        if has_several or tiling.copiers or (axes and promoted(node.tree, "stage")):
            try:
                if self._plain or gathering.copies or Scratch(body.code).arrays:
                    raise Untileable("it is plain, or has a large private array or a scattered total")
                if has_several and is_indivisible(node.scop, node.statements):
                    raise Untileable("it has a private array, or a loop with no linear bounds")
                body = bodies.tiled(
                    node, box, axes, tiling, storage, totals, limits.shared_bytes - gathering.bytes
                )
            except Untileable as why:
                if has_several:
                    raise ScheduleError(
                        f"loop {node.loop.label} cannot have those sizes on a GPU: {why}"
                    ) from None
        if gathering.copies:
            body = bodies.by_workers(body, gathering.copies)
            sketch = body.sketch(limits)
        return self._launch(node, body, sketch, gathering)

    def _launch(self, node: Node, body: KernelBody, sketch: ir.Block, gathering: Gathering) -> ir.Block:
        """The host's code for a kernel: its grid, its memory, its switches, and its launches."""
        name, tile, scratch = f"kernel{self._earlier + len(self.placements)}", body.tile, Scratch(body.code)
        allowed = scratch.most_blocks(const(REDUCING_BLOCKS if node.reductions else MOST_BLOCKS), body.block)
        grid = Grid(body.ranges, body.takes, self._limits, allowed)
        self.placements.append(
            Placement(
                name, self._region, node.statements, node.outer, tuple(map(tuple, body.members)),
                body.block, sketch, tile=tile, origins=body.origins,
                most_blocks=None if gathering.copies else allowed,
            )
        )  # fmt: skip
        code = [*(gathering.copies.setup if gathering.copies else ()), *grid.setup]
        narrow, shared = ir.Var("narrow", BOOL), list(tile.shared if tile else ())
        covers = None if node.reductions or scratch.arrays else grid.covers
        # Before a block takes another tile, all its threads must be done with the buffers.
        again = when(op("not", narrow) if covers else TRUE, (ir.Barrier(),) if shared else ())
        whole = gathering.around(grid.around((*body.code, *again)), grid.sides, body.block, code, shared)
        launch = ir.Launch(
            name, grid.sides, body.block, scratch.sliced(whole, grid.sides, body.block, code), tuple(shared)
        )
        aligned = {tile.aligned: all_of(dict.fromkeys(tile.alignments))} if tile else {}
        code += (
            (launch,) if self._plain or not body.ranges else with_versions(launch, covers, narrow, aligned)
        )
        return (*code, *gathering.second(f"{name}_totals", grid.sides))
