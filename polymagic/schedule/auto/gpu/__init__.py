"""Chooses the steps for a GPU: which loops stay on the host, and which go to the grids of kernels."""

from __future__ import annotations

import contextlib
import itertools
import math

from polymagic.machine.gpu import Limits
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.auto.distribution import pieces, separate
from polymagic.schedule.auto.gpu.alternatives import persist
from polymagic.schedule.auto.gpu.kernels import Kernels
from polymagic.schedule.auto.in_order import outermost_parallel, permutable
from polymagic.schedule.auto.locality import walks
from polymagic.schedule.blocks import is_wave_of_tiles, is_wavefront_tile
from polymagic.schedule.capabilities import has_inner_loops
from polymagic.schedule.footprints.space import Untileable
from polymagic.schedule.nodes import Band, Node
from polymagic.schedule.steps import Step
from polymagic.schedule.tree import Loop, chain, nested
from polymagic.scop.budget import remaining

# Alternatives are only made while the function has this much of its allowance left.
_SPARE = 3_500_000


def choose(composer: Composer, limits: Limits, keeps_order: bool, ambitious: bool, adapts: bool) -> None:
    """Add the steps for a GPU. If it `adapts`, they include alternatives for other sizes."""
    if not (ambitious or composer.schedule.has("plain")):
        composer.take(Step("plain", why="tiles could not be afforded"))
    kernels = Kernels(composer, limits, ambitious, ambitious and adapts and remaining() > _SPARE)
    if keeps_order:
        for node in list(outermost_parallel(composer, composer.root)):
            _in_order(kernels, node)
    else:
        _on_host(kernels, composer.root)
    if kernels.adapts:
        persist(composer, composer.root, limits)


def _on_host(kernels: Kernels, node: Node) -> None:
    """The outermost parallel bands become kernels."""
    composer = kernels.composer
    if not node.has_parallelism:
        return
    if not isinstance(node.tree, Loop):
        for child in node.children:
            _on_host(kernels, child)
    elif node.band.free:
        band = composer.straighten(node).band
        composer.permute(
            node.statements[0],
            band.members,
            [*band.free, *band.sequential],
            "the grid takes the outermost loops",
        )
        composer.direct("parallel", node.statements[0], band.free, "no iteration depends on another")
        kernels.shape(composer.locate(node), ranks_axes=True)
    elif node.band.inside.has_parallelism:
        _on_host(kernels, node.band.inside)
    else:
        _expose(kernels, node.band)


def _expose(kernels: Kernels, band: Band) -> None:
    """With no parallel loop, launch for each iteration of one that frees the others, or by diagonals."""
    composer, node, first = kernels.composer, band.node, band.statements[0]
    for outer in band.members:
        order = [outer, *(member for member in band.members if member is not outer)]
        inside = node.holding(nested([Loop(m, node.tree) for m in order], band.inside.tree)).below(1)
        if all(
            piece.is_parallel(member)
            for piece in pieces(inside, width=band.width - 1)
            for member in order[1:]
        ):
            # A launch for each column would read a sector for each element, where tiles read rows.
            if (
                kernels.ambitious
                and band.width == 2
                and walks(band.statements, node.outer, order)[1].score < 0
            ):
                with contextlib.suppress(Untileable):
                    return kernels.wavefront(band)
            composer.permute(first, band.members, order, "the others are parallel inside it")
            break
    else:
        if kernels.ambitious:
            try:
                return kernels.wavefront(band)
            except Untileable as why:
                composer.decline("tile", node, why)
        composer.add("wavefront", first, band.members, "the iterations on one diagonal are independent")
    for piece in separate(composer, pieces(composer.locate(node).below(1), width=band.width - 1)):
        _on_host(kernels, composer.locate(piece))


def _in_order(kernels: Kernels, node: Node) -> None:
    """The user's outermost parallel loops go to the grid, with any that are within their tiles."""
    composer, first = kernels.composer, node.statements[0]
    if is_wave_of_tiles(node) and kernels.ambitious:
        tiles, points = node.outer[-1].terms, node.below(len(node.shared))
        members, sizes = [tile.tiled for tile in tiles if tile.tiled], [tile.size for tile in tiles]
        fits = len(tiles) <= 3 and math.prod(sizes[1:]) <= kernels.limits.threads
        if (
            fits
            and set(permutable(points)) == set(members)
            and not has_inner_loops(chain(node.tree)[-1].child)
        ):
            with contextlib.suppress(Untileable):
                return kernels.diagonals(node, members, sizes)
    if is_wavefront_tile(node):
        return
    if not node.shared:
        members = permutable(node)
        run = list(itertools.takewhile(node.is_parallel, members))
        cut = [member.tiled for member in (*run, *itertools.takewhile(lambda member: member.tiled, members))]
        reach = max([len(run), *(k + 1 for k, member in enumerate(members) if member in cut)])
        free = list(filter(node.is_parallel, members[:reach]))
        grid = [member for member in free if not any(each.tiled is member for each in free)]
        composer.permute(first, members, [*grid, *(member for member in members if member not in grid)])
        composer.direct("parallel", first, grid, "no iteration depends on another")
    kernels.shape(composer.locate(node), ranks_axes=False)
