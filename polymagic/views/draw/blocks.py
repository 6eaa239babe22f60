"""Pictures of a launch: some of its blocks, and one block with its warps."""

from __future__ import annotations

import enum
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polymagic.machine.gpu import WARP
from polymagic.views.draw.canvas import TIMES, WIDTH, Canvas, Cells, spaced
from polymagic.views.model.points import Point, short

MOST_BLOCKS = 6
_TOP, _LEFT, _ROOM, _GAP, _ENLARGED = 66, 44, 300, 6, 410


class Role(enum.IntEnum):
    IDLE, HELPS, WORKS, LIT = range(4)


_FILLS = {Role.WORKS: "work", Role.HELPS: "helper", Role.IDLE: "hatch", Role.LIT: "lit"}


def _laid_out(values: NDArray[np.integer], shape: tuple[int, int]) -> NDArray[np.int64]:
    spare = math.prod(shape) - len(values)
    return np.pad(values.astype(np.int64), (0, spare), constant_values=-1).reshape(shape)


@dataclass(frozen=True)
class Blocks:
    """The blocks of a `grid` that are `shown`, with each thread's role by its block's y and x and its number.

    `axes` names those of the launch that are in use. A thread's pick starts with the number of the `kernel`,
    and ends with the host's `counters`.
    """

    grid: Point
    block: Point
    axes: Sequence[str]
    shown: Sequence[range]
    roles: NDArray[np.int8]
    kernel: int
    counters: Point = ()

    def draw(
        self, canvas: Canvas, title: str, own: Point, ringed: int | None, labels: Mapping[Role, str]
    ) -> float:
        """Draw them beside the `own` block, with a ring on one of its threads, and return the lower edge."""
        bottom = max(self._overview(canvas, own), self._enlarged(canvas, own, ringed))
        canvas.heading(0, 12, f"{title}: {self._count(self.grid, 'block')}")
        for role in (role for role in _FILLS if (self.roles == role).any()):
            canvas.key(labels[role], "box", _FILLS[role])
        canvas.key("warp", "outline", "ink")
        return bottom

    @property
    def caption(self) -> str:
        is_whole = math.prod(map(len, self.shown)) == math.prod(self.grid)
        return "" if is_whole else "Only some of the blocks are drawn."

    def _count(self, sides: Point, noun: str) -> str:
        shape = TIMES.join(map(str, sides[: max(1, len(self.axes))]))
        return f"{shape} {noun}{'s' if math.prod(sides) > 1 else ''}"

    @property
    def _shape(self) -> tuple[int, int]:
        """A block's rows and columns on the page. A long row is folded, with a warp to each line."""
        columns = min(WARP, self.block[0])
        return -(-math.prod(self.block) // columns), columns

    def _fill(self, canvas: Canvas, cells: Cells, block: Point) -> None:
        roles = self.roles[block[1] - self.shown[1].start, block[0] - self.shown[0].start]
        for role, fill in _FILLS.items():
            canvas.shapes(cells.filled(_laid_out(roles, cells.shape) == role), fill)
        at = self.kernel, *block, 0, *self.counters
        across, down = (tuple(step * (d == 4) for d in range(len(at))) for step in (1, cells.shape[1]))
        canvas.target(cells, "thread", f"block {short(block, len(self.axes))}", at, across, down)

    def _overview(self, canvas: Canvas, own: Point) -> float:
        """Draw the blocks, downwards if the grid has one axis."""
        (rows, columns), (xs, ys, zs), is_line = self._shape, self.shown, len(self.axes) < 2
        down, across = (xs, ys) if is_line else (ys, xs)
        fitting = (_ROOM / len(across) - _GAP) / columns, (_ROOM / len(down) - _GAP) / rows
        pitch = 22 if rows * columns == 1 else min(7 if columns > 8 else 12, *fitting)
        width, height = columns * pitch + _GAP, rows * pitch + _GAP
        for (row, a), (column, b) in itertools.product(enumerate(down), enumerate(across)):
            cells = Cells(_LEFT + column * width, _TOP + row * height, pitch, pitch, (rows, columns))
            self._fill(canvas, cells, block := (a, b, zs[0]) if is_line else (b, a, zs[0]))
            canvas.shapes(cells.rules() if pitch >= 4 else [], stroke="paper", width=0.4)
            is_own = block == own
            canvas.shapes([cells.frame], stroke="ink" if is_own else "muted", width=2 if is_own else 0.7)
        Cells(_LEFT - _GAP / 2, _TOP - _GAP / 2, width, height, (len(down), len(across))).ticks(
            canvas, down, () if is_line else across
        )
        if self.axes:
            canvas.text(0, _TOP - 28, f"{self.axes[0 if is_line else 1]} ↓", font="italic")
        if not is_line:
            middle = max(180, _LEFT + len(across) * width / 2)
            canvas.text(middle, _TOP - 28, f"{self.axes[0]} →", "middle", font="italic")
        bottom = _TOP + len(down) * height
        if len(self.axes) > 2:
            canvas.text(_LEFT, bottom := bottom + 10, f"at {self.axes[2]} = {zs[0]}", colour="muted", size=11)
        return bottom

    def _enlarged(self, canvas: Canvas, own: Point, ringed: int | None) -> float:
        shape, threads = self._shape, math.prod(self.block)
        largest = 22 if max(shape) > 8 else 34
        pitch = min(largest, (WIDTH - _ENLARGED - 56) / shape[1], _ROOM / shape[0])
        cells = Cells(_ENLARGED, _TOP, pitch, min(largest, _ROOM / shape[0]), shape)
        title = f"Block {short(own, len(self.axes))}: {self._count(self.block, 'thread')}"
        canvas.heading(_ENLARGED - 30, 12, title)
        self._fill(canvas, cells, own)
        canvas.shapes(cells.rules(), stroke="paper", width=1)
        canvas.shapes(cells.borders(_laid_out(np.arange(threads) // WARP, shape)), stroke="ink", width=1.2)
        lines = max(1, WARP // shape[1])
        for k in spaced(-(-threads // WARP), lines * cells.height, 11):
            row = min(k * WARP / shape[1] + min(lines, shape[0]) / 2, shape[0] - 0.5)
            canvas.text(cells.right + 6, cells.place(row, 0)[1], f"warp {k}", colour="muted", size=10)
        is_folded, starts = shape[1] < self.block[0], np.arange(shape[0]) * shape[1]
        rows = starts if is_folded else starts // self.block[0] % self.block[1]
        cells.ticks(canvas, rows.tolist(), range(shape[1]))
        down = "first thread ↓" if is_folded else ("thread y ↓" if shape[0] > 1 else "")
        across = "lane →" if is_folded else ("thread x →" if shape[1] > 1 else "")
        middle = max(_ENLARGED + 110, (cells.x + cells.right) / 2)
        canvas.text(_ENLARGED - 30, _TOP - 28, down, font="italic")
        canvas.text(middle, _TOP - 28, across, "middle", font="italic")
        if ringed is not None:
            canvas.shapes([cells.box(*divmod(ringed, shape[1]))], stroke="ink", width=2.4)
        return cells.bottom
