"""Grid: the blocks of one launch, beside one block with its warps and its idle threads."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import islpy as isl
import numpy as np
from numpy.typing import NDArray

from polymagic.machine.gpu import WARP
from polymagic.views import page
from polymagic.views.draw.canvas import WIDTH, Canvas, Cells, spaced
from polymagic.views.draw.window import Window
from polymagic.views.model.context import TabContext
from polymagic.views.model.focus import launch_name, short
from polymagic.views.model.points import Membership, Point, around
from polymagic.views.model.threads import Kernel, Launch, Thread
from polymagic.views.tabs import iterations

_TOP, _LEFT, _ROOM, _GAP, _ENLARGED = 66, 44, 300, 6, 410
_MOST_BLOCKS, _MOST_SPOTS = 6, 160_000
_IDLE, _COPIES, _WORKS, _LIT = range(4)
_FILLS = {_WORKS: "work", _COPIES: "helper", _IDLE: "hatch", _LIT: "lit"}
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
            _MOST_BLOCKS,
            math.isqrt(_MOST_SPOTS // math.prod(kernel.spans().get(member, 1) for member in kernel.spread)),
        ),
    )
    blocks = [
        around(k, n, range(side))
        for k, n, side in zip(thread.block, (most, most, 1), launch.grid, strict=True)
    ]
    states = threads(context, launch, blocks)
    if not context.focus.thread:  # A block at an edge says more than a full one.
        mixed = np.argwhere((states == _WORKS).any(axis=2) & (states == _IDLE).any(axis=2)).tolist()
        for y, x in mixed[-1:]:
            thread = replace(thread, block=(blocks[0][x], blocks[1][y], thread.block[2]))
    bottom = _blocks(canvas, context, thread, blocks, states)
    own = states[thread.block[1] - blocks[1].start, thread.block[0] - blocks[0].start]
    bottom = max(bottom, _block(canvas, context, thread, own))
    canvas.heading(0, 12, f"{launch_name(kernel, thread.outer)}: {_count(launch.grid, kernel, 'block')}")
    labels = {_WORKS: "runs iterations", _COPIES: "only copies", _IDLE: "has no iteration"}
    labels[_LIT] = context.focus.lit_label if context.focus.element else f"the selected {context.state.scope}"
    for state, label in labels.items():
        if (states == state).any():
            canvas.key(label, "box", _FILLS[state])
    canvas.key("warp", "outline", "ink")
    points = " \N{MULTIPLICATION SIGN} ".join(str(share.points) for share in launch.shares.values())
    several = any(share.points > 1 for share in launch.shares.values())
    return canvas.picture(
        "grid",
        bottom + 12,
        context.sizes_note(),
        f"A thread has up to {points} iterations of {_loops(kernel)}." if several else "",
        "Only some of the blocks are drawn." if math.prod(map(len, blocks)) < math.prod(launch.grid) else "",
        "Each block goes on to further tiles, and is drawn at one of them."
        if launch.grid != launch.blocks
        else "",
    )


def _loops(kernel: Kernel) -> str:
    return " and ".join(member.name for member in (kernel.tiling.shares if kernel.tiling else ()))


def _count(sides: Point, kernel: Kernel, noun: str) -> str:
    shape = " \N{MULTIPLICATION SIGN} ".join(map(str, sides[: max(1, len(kernel.axes))]))
    return f"{shape} {noun}{'s' if math.prod(sides) > 1 else ''}"


def threads(context: TabContext, launch: Launch, blocks: Sequence[range]) -> Threads:
    """The state of each thread, by its block's y and x and its own number."""
    kernel, focus = launch.kernel, context.focus
    states = np.full((len(blocks[1]), len(blocks[0]), math.prod(kernel.block)), _IDLE, np.int8)
    if kernel.tiling and kernel.tiling.copiers:
        states[..., kernel.block[0] - kernel.tiling.copiers :] = _COPIES
    own = [
        range(side.start + n, side.stop + n) for side, n in zip(blocks, context.thread.further, strict=True)
    ]
    spots = launch.working(launch.cover(own))
    (x, y, _), number = launch.owners(list(spots.T))
    y, x, number = (
        np.broadcast_to(each, len(spots)) for each in (y - own[1].start, x - own[0].start, number)
    )
    states[y, x, number] = _WORKS
    states[~(states == _WORKS).any(axis=2)] = _IDLE
    users = [
        points.apply(context.sample.fix(kernel.spots[s])) for s, points in focus.users() if s in kernel.spots
    ]
    if users:
        touching = Membership(functools.reduce(isl.Set.union, users))([*launch.outer, *spots.T], {})
        touching = np.broadcast_to(touching, len(spots))
        states[y[touching], x[touching], number[touching]] = _LIT
    elif (thread := focus.thread) and not focus.element:
        group = thread.group(focus.scope)
        part = states[
            thread.block[1] - blocks[1].start, thread.block[0] - blocks[0].start, group.start : group.stop
        ]
        part[part == _WORKS] = _LIT
    return states


def _shape(kernel: Kernel) -> tuple[int, int]:
    """A block's rows and columns on the page. A long row is folded, with a warp to each line."""
    columns = WARP if kernel.block[0] > WARP else kernel.block[0]
    return -(-math.prod(kernel.block) // columns), columns


def _laid_out(values: NDArray[np.integer], shape: tuple[int, int]) -> NDArray[np.int64]:
    return np.pad(values.astype(np.int64), (0, math.prod(shape) - len(values)), constant_values=-1).reshape(
        shape
    )


def _fill(canvas: Canvas, context: TabContext, cells: Cells, block: Point, states: Threads) -> None:
    for state, fill in _FILLS.items():
        canvas.shapes(cells.filled(_laid_out(states, cells.shape) == state), fill)
    at = context.focus.at(Thread(context.thread.kernel, context.thread.outer, block, 0))
    across, down = (tuple(step if d == 4 else 0 for d in range(len(at))) for step in (1, cells.shape[1]))
    canvas.target(cells, "thread", f"block {short(block, context.thread.kernel)}", at, across, down)


def _blocks(
    canvas: Canvas, context: TabContext, thread: Thread, blocks: Sequence[range], states: Threads
) -> float:
    """Draw a launch's blocks, downwards if the grid has one axis, and return the lower edge."""
    kernel, (rows, columns) = context.thread.kernel, _shape(context.thread.kernel)
    is_line = len(kernel.axes) < 2
    down, across = (blocks[0], blocks[1]) if is_line else (blocks[1], blocks[0])
    pitch = min(
        7 if columns > 8 else 12, (_ROOM / len(across) - _GAP) / columns, (_ROOM / len(down) - _GAP) / rows
    )
    pitch = 22 if rows * columns == 1 else pitch
    width, height = columns * pitch + _GAP, rows * pitch + _GAP
    for (row, a), (column, b) in itertools.product(enumerate(down), enumerate(across)):
        cells = Cells(_LEFT + column * width, _TOP + row * height, pitch, pitch, (rows, columns))
        block = (a, b, blocks[2][0]) if is_line else (b, a, blocks[2][0])
        _fill(canvas, context, cells, block, states[column, row] if is_line else states[row, column])
        canvas.shapes(cells.rules() if pitch >= 4 else [], stroke="paper", width=0.4)
        is_own = block == thread.block
        canvas.shapes([cells.frame], stroke="ink" if is_own else "muted", width=2 if is_own else 0.7)
    Cells(_LEFT - _GAP / 2, _TOP - _GAP / 2, width, height, (len(down), len(across))).ticks(
        canvas, down, () if is_line else across
    )
    names = [
        f"block {side} ({kernel.loops_on(d)})".removesuffix(" ()")
        for d, side in enumerate("xyz"[: len(kernel.axes)])
    ]
    if names:
        canvas.text(0, _TOP - 28, f"{names[0] if is_line else names[1]} ↓", font="italic")
    if not is_line:
        canvas.text(
            max(180, _LEFT + len(across) * width / 2), _TOP - 28, f"{names[0]} →", "middle", font="italic"
        )
    bottom = _TOP + len(down) * height
    if len(names) > 2:
        canvas.text(_LEFT, bottom := bottom + 10, f"at {names[2]} = {blocks[2][0]}", colour="muted", size=11)
    return bottom


def _block(canvas: Canvas, context: TabContext, thread: Thread, states: Threads) -> float:
    kernel, shape = thread.kernel, _shape(thread.kernel)
    largest = 22 if max(shape) > 8 else 34
    pitch = min(largest, (WIDTH - _ENLARGED - 56) / shape[1], _ROOM / shape[0])
    cells = Cells(_ENLARGED, _TOP, pitch, min(largest, _ROOM / shape[0]), shape)
    canvas.heading(
        _ENLARGED - 30, 12, f"Block {short(thread.block, kernel)}: {_count(kernel.block, kernel, 'thread')}"
    )
    _fill(canvas, context, cells, thread.block, states)
    canvas.shapes(cells.rules(), stroke="paper", width=1)
    warps = _laid_out(np.arange(len(states)) // WARP, shape)
    canvas.shapes(cells.borders(warps), stroke="ink", width=1.2)
    lines = max(1, WARP // shape[1])
    for k in spaced(-(-len(states) // WARP), lines * cells.height, 11):
        row = min(k * WARP / shape[1] + min(lines, shape[0]) / 2, shape[0] - 0.5)
        canvas.text(cells.right + 6, cells.place(row, 0)[1], f"warp {k}", colour="muted", size=10)
    is_folded = shape[1] < kernel.block[0]
    starts = np.arange(shape[0]) * shape[1]
    down = starts if is_folded else starts // kernel.block[0] % kernel.block[1]
    cells.ticks(canvas, down.tolist(), range(shape[1]))
    canvas.text(
        _ENLARGED - 30,
        _TOP - 28,
        "first thread ↓" if is_folded else ("thread y ↓" if shape[0] > 1 else ""),
        font="italic",
    )
    across = "lane →" if is_folded else ("thread x →" if shape[1] > 1 else "")
    canvas.text(max(_ENLARGED + 110, (cells.x + cells.right) / 2), _TOP - 28, across, "middle", font="italic")
    if context.focus.thread and not context.focus.element:
        canvas.shapes([cells.box(*divmod(thread.number, shape[1]))], stroke="ink", width=2.4)
    return cells.bottom
