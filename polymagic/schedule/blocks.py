"""Blocks: parallel loops whose tiles a GPU's block or a CPU's task takes as a whole, and their threads."""

from __future__ import annotations

import math
from collections.abc import Sequence as Seq
from dataclasses import replace

from polymagic.errors import ScheduleError
from polymagic.machine.gpu import BLOCK, Limits
from polymagic.schedule.nodes import Node
from polymagic.schedule.tiling import Share, Tiling
from polymagic.schedule.tree import Loop, Tree, chain, children, nested, promoted, with_children

_MOST_POINTS, _USUAL_POINTS = 256, 64


def is_packed(node: Node) -> bool:
    """Whether the tasks of the parallel loops at a node pack their operands."""
    has_panels = any(loop.directives.panel for loop in chain(node.tree))
    return bool(node.shared and has_panels and promoted(node.tree, "pack"))


def is_wave_of_tiles(node: Node) -> bool:
    """Whether the parallel loops at a node run over the tiles on one diagonal."""
    terms = node.outer[-1].terms if node.outer else ()
    alike = len({term.tiled for term in terms} - {None}) == len(terms) == len(node.shared) + 1
    return (
        alike
        and not node.reductions
        and all(
            loop.member is term and not loop.directives.balance
            for loop, term in zip(node.shared, terms[1:], strict=True)
        )
    )


def is_wavefront_tile(node: Node) -> bool:
    """Whether each of those tiles is run by diagonals too, with a thread for each iteration on one."""
    if not is_wave_of_tiles(node) or not isinstance(wave := node.shared[-1].child, Loop):
        return False
    points = [term.tiled for term in node.outer[-1].terms]
    inner = node.below(len(node.shared) + 1).shared
    return list(wave.member.terms) == points and [loop.member for loop in inner] == points[1:]


def absorbed(node: Node) -> Node:
    """A parallel band whose loops over tiles have become the directive `tile` of the loops within those.

    The parallel ones of those come first. A loop over tiles that decides more than that stays as it is.
    """
    found = chain(node.tree)
    grid, dropped = {loop: loop.directives for loop in node.shared}, list[Loop]()
    for point in found:
        tiles = [each for each in found if point.member.is_like(each.member.tiled, node.statements)]
        if tiles and tiles[0] in node.shared and node.is_free(point.member):
            size, balance = min(each.member.size for each in tiles), tiles[0].directives.balance
            grid[point] = replace(point.directives, parallel=True, tile=size, balance=balance)
            dropped += tiles
    kept = [loop for loop in found if loop not in dropped]
    inside = _with_strips(nested([loop for loop in kept if loop not in grid], found[-1].child))
    return node.holding(
        nested([replace(loop, directives=grid[loop]) for loop in kept if loop in grid], inside)
    )


def _with_strips(tree: Tree) -> Tree:
    tree = with_children(tree, map(_with_strips, children(tree)))
    if not (isinstance(tree, Loop) and isinstance(inner := tree.child, Loop)):
        return tree
    if not inner.member.is_like(tree.member.tiled, tree.statements):
        return tree
    length = inner.directives.tile or tree.member.size
    return replace(inner, directives=replace(inner.directives, tile=length))


def directed(node: Node, verb: str) -> int:
    """The number that a step for a whole kernel gives to any of the parallel loops at a node, or else 0."""
    return max((getattr(loop.directives, verb) for loop in node.shared), default=0)


def axes_of(ranked: Seq[Loop]) -> list[list[Loop]]:
    """The loops on x, y and z. Those that are not bound take the free axes, from the last loop on."""
    axes = [[loop for loop in ranked if loop.directives.bind == name] for name in "xyz"]
    rest = [loop for loop in ranked if not loop.directives.bind]
    for axis in axes[:2]:
        if rest and not axis:
            axis.append(rest.pop())
    axes[2] = rest + axes[2]
    used = [axis for axis in axes if axis]
    for name, axis in zip("xy", axes[: len(used)], strict=False):
        if len(axis) != 1:
            given = " and ".join(loop.label for loop in axis) or "none"
            raise ScheduleError(f"`bind` must leave exactly one loop on thread {name}, and leaves {given}")
    return used


def _is_sized(loop: Loop) -> bool:
    return bool(loop.directives.block or loop.directives.per_thread)


def tiling_of(axes: Seq[Seq[Loop]], limits: Limits) -> Tiling | None:
    """The block that the directives of the last loop on each axis ask for.

    None if they give no size, or only a tile that no block can hold.
    """
    loops = [axis[-1] for axis in axes]
    for loop in (loop for axis in axes for loop in axis[:-1] if _is_sized(loop)):
        raise ScheduleError(f"loop {loop.label} shares thread z with other loops, so it can have no size")
    is_firm = any(map(_is_sized, loops))
    if not (is_firm or any(loop.directives.tile for loop in loops)):
        return None
    threads = _threads(loops, limits)
    shares = {}
    for d, (loop, count) in enumerate(zip(loops, threads, strict=True)):
        points = loop.directives.per_thread or loop.directives.tile // count or 1
        run = loop.directives.adjacent or (points if d else 1)
        shares[loop.member] = Share(count, points, math.gcd(run, points))
    while len(shares) > 1 and shares[last := next(reversed(shares))].size == 1:
        del shares[last]
    tiling = Tiling(shares, loops[0].directives.copiers)
    points = len(tiling.points)
    fits = tiling.threads <= limits.threads and all(map(int.__le__, tiling.block, limits.block))
    if tiling.copiers and math.prod(tiling.block[1:]) > 1:
        raise ScheduleError("`copiers` needs a block whose threads are all along x")
    if fits and points <= (_MOST_POINTS if is_firm else _USUAL_POINTS):
        return tiling
    if is_firm:
        raise ScheduleError(
            f"a block would have {' x '.join(map(str, tiling.block[: len(axes)]))} threads with {points} "
            f"iterations each; the most are {limits.threads:,} threads, {limits.block[2]} of them along z, "
            f"and {_MOST_POINTS} each"
        )
    return None


def _threads(loops: Seq[Loop], limits: Limits) -> list[int]:
    """A block's threads along each loop, given that a tile is the `block` times the `per_thread`.

    If only the tile is given, it has all the threads that fit.
    """
    is_given = any(loop.directives.block or loop.directives.tile for loop in loops)
    usual = [1, 1, 1] if is_given else [BLOCK] if len(loops) == 1 else [16, 16, 1]
    threads = []
    for loop, side in zip(loops, usual, strict=False):
        tile, block, points = loop.directives.tile, loop.directives.block, loop.directives.per_thread
        if not (block and points) and tile % (block or points or 1):
            raise ScheduleError(
                f"loop {loop.label}'s tile of {tile} must be its `block` times its `per_thread`"
            )
        threads.append(block or tile // (points or 1) or side)
    loose = [d for d, loop in enumerate(loops) if loop.directives.tile and not _is_sized(loop)]
    while loose and (math.prod(threads) > limits.threads or threads[2:] > [limits.block[2]]):
        d = max(reversed(loose), key=lambda d: threads[d] * (2 if d else 1))
        if threads[d] == 1:
            break
        threads[d] //= next(k for k in range(2, threads[d] + 1) if threads[d] % k == 0)
    return threads
