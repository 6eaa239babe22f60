"""What a user's schedule asks of a kernel: its axes, its block, and each thread's iterations."""

from __future__ import annotations

import math
from collections.abc import Sequence as Seq

from polymagic.errors import ScheduleError
from polymagic.lower.gpu.grid import BLOCK, Limits
from polymagic.lower.gpu.tiles.tiling import Share
from polymagic.schedule.tree import Row

_MOST_POINTS, _USUAL_POINTS = 256, 64


def bound(ranked: Seq[Row]) -> list[list[Row]]:
    """The rows of x, y and z. Those that are not bound take the free axes, from the last row on."""
    axes: list[list[Row]] = [[row for row in ranked if row.wish.axis == d] for d in range(3)]
    rest = [row for row in ranked if row.wish.axis is None]
    for axis in axes[:2]:
        axis += [rest.pop()] if rest and not axis else []
    axes[2] = rest + axes[2]
    used = [axis for axis in axes if axis]
    for name, axis in zip("xy", axes[: len(used)], strict=False):
        if len(axis) != 1:
            given = " and ".join(row.name for row in axis) or "none"
            raise ScheduleError(f"`bind` must leave exactly one loop on thread {name}, and leaves {given}")
    return used


def shares(axes: Seq[Seq[Row]], limits: Limits) -> list[Share] | None:
    """For the last row of each axis, if sizes were asked for. A tile that no block can hold is ignored."""
    rows = [axis[-1] for axis in axes]
    for row in (row for axis in axes for row in axis[:-1] if row.wish.threads or row.wish.points):
        raise ScheduleError(f"loop {row.name} shares thread z with other loops, so it can have no size")
    firm = any(row.wish.threads or row.wish.points for row in rows)
    if not (firm or any(row.wish.tile for row in rows)):
        return None
    given = any(row.wish.threads or row.wish.tile for row in rows)
    usual = [BLOCK] if len(rows) == 1 else [16, 16, 1]
    threads = [_threads(row, 1 if given else side) for row, side in zip(rows, usual, strict=False)]
    loose = [d for d, row in enumerate(rows) if row.wish.tile and not (row.wish.threads or row.wish.points)]
    while loose and (math.prod(threads) > limits.threads or threads[2:] > [limits.block[2]]):
        d = max(reversed(loose), key=lambda d: threads[d] * (1 + (d > 0)))
        if threads[d] == 1:
            break
        threads[d] //= next(k for k in range(2, threads[d] + 1) if threads[d] % k == 0)
    found = [
        Share(count, points := row.wish.tile // count or row.wish.points or 1, points if d else 1)
        for d, (row, count) in enumerate(zip(rows, threads, strict=True))
    ]
    points = math.prod(share.points for share in found)
    fits = math.prod(threads) <= limits.threads and all(map(int.__le__, threads, limits.block))
    if fits and points <= (_MOST_POINTS if firm else _USUAL_POINTS):
        return found
    if firm:
        raise ScheduleError(
            f"a block would have {' x '.join(map(str, threads))} threads with {points} iterations each; the "
            f"most are {limits.threads:,} threads, {limits.block[2]} of them along z, and {_MOST_POINTS} each"
        )
    return None


def _threads(row: Row, usual: int) -> int:
    tile, threads, points = row.wish.tile, row.wish.threads, row.wish.points
    if not tile:
        return threads or usual
    if tile % (threads or 1) or tile % (points or 1) or threads * points not in (0, tile):
        raise ScheduleError(f"loop {row.name}'s tile of {tile} must be its `block` times its `per_thread`")
    return threads or tile // (points or 1)
