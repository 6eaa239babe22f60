"""Grid: the blocks of one launch, beside one block with its warps and its idle threads."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import islpy as isl
import numpy as np
from numpy.typing import NDArray

from polymagic.views import page
from polymagic.views.draw.blocks import MOST_BLOCKS, Blocks, Role
from polymagic.views.draw.canvas import TIMES, Canvas
from polymagic.views.draw.window import Window
from polymagic.views.model.context import TabContext
from polymagic.views.model.focus import launch_name
from polymagic.views.model.points import Membership, around
from polymagic.views.model.threads import Kernel, Launch
from polymagic.views.tabs import iterations

_MOST_SPOTS = 160_000
Threads = NDArray[np.int8]


def tab(context: TabContext) -> Iterator[page.Part]:
    yield page.controls(context.nest_controls())
    yield page.controls(context.thread_controls())
    yield picture(context)
    if context.focus.kind:
        yield iterations.picture(context, Window(context))


def picture(context: TabContext) -> page.Part:
    canvas, thread = Canvas(), context.thread
    kernel, launch = thread.kernel, context.focus.launch(thread.kernel, thread.outer)
    most = max(
        2,
        min(
            MOST_BLOCKS,
            math.isqrt(_MOST_SPOTS // math.prod(kernel.spans().get(member, 1) for member in kernel.spread)),
        ),
    )
    blocks = [
        around(k, n, range(side))
        for k, n, side in zip(thread.block, (most, most, 1), launch.grid, strict=True)
    ]
    states = threads(context, launch, blocks)
    if not context.focus.thread:  # A block at an edge says more than a full one.
        mixed = np.argwhere((states == Role.WORKS).any(axis=2) & (states == Role.IDLE).any(axis=2)).tolist()
        for y, x in mixed[-1:]:
            thread = replace(thread, block=(blocks[0][x], blocks[1][y], thread.block[2]))
    axes = [f"block {'xyz'[d]} ({kernel.loops_on(d)})".removesuffix(" ()") for d in range(len(kernel.axes))]
    number, *_ = context.focus.at(thread)
    drawn = Blocks(launch.grid, kernel.block, axes, blocks, states, number, thread.outer)
    lit = context.focus.lit_label if context.focus.element else f"the selected {context.state.scope}"
    labels = {
        Role.WORKS: "runs iterations",
        Role.HELPS: "only copies",
        Role.IDLE: "has no iteration",
        Role.LIT: lit,
    }
    ringed = thread.number if context.focus.thread and not context.focus.element else None
    bottom = drawn.draw(canvas, launch_name(thread, context.sample), thread.block, ringed, labels)
    points = TIMES.join(str(share.points) for share in launch.shares.values())
    several = any(share.points > 1 for share in launch.shares.values())
    return canvas.picture(
        "grid",
        bottom + 12,
        context.sizes_note(),
        f"A thread has up to {points} iterations of {_loops(kernel)}." if several else "",
        drawn.caption,
        "Each block goes on to further tiles, and is drawn at one of them."
        if launch.grid != launch.blocks
        else "",
    )


def _loops(kernel: Kernel) -> str:
    return " and ".join(member.name for member in (kernel.tiling.shares if kernel.tiling else ()))


def threads(context: TabContext, launch: Launch, blocks: Sequence[range]) -> Threads:
    """The state of each thread, by its block's y and x and its own number."""
    kernel, focus = launch.kernel, context.focus
    states = np.full((len(blocks[1]), len(blocks[0]), math.prod(kernel.block)), Role.IDLE, np.int8)
    if kernel.tiling and kernel.tiling.copiers:
        states[..., kernel.block[0] - kernel.tiling.copiers :] = Role.HELPS
    own = [
        range(side.start + n, side.stop + n) for side, n in zip(blocks, context.thread.further, strict=True)
    ]
    spots = launch.working(launch.cover(own))
    (x, y, _), number = launch.owners(list(spots.T))
    y, x, number = (
        np.broadcast_to(each, len(spots)) for each in (y - own[1].start, x - own[0].start, number)
    )
    states[y, x, number] = Role.WORKS
    states[~(states == Role.WORKS).any(axis=2)] = Role.IDLE
    users = [
        points.apply(context.sample.fix(kernel.spots[s])) for s, points in focus.users() if s in kernel.spots
    ]
    if users:
        touching = Membership(functools.reduce(isl.Set.union, users))([*launch.outer, *spots.T], {})
        touching = np.broadcast_to(touching, len(spots))
        states[y[touching], x[touching], number[touching]] = Role.LIT
    elif (thread := focus.thread) and not focus.element:
        group = thread.group(focus.scope)
        part = states[
            thread.block[1] - blocks[1].start, thread.block[0] - blocks[0].start, group.start : group.stop
        ]
        part[part == Role.WORKS] = Role.LIT
    return states
