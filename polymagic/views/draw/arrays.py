"""Pictures of memory: panels that show who uses an array's elements, and the requests of a warp."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import islpy as isl
import numpy as np
from numpy.typing import NDArray

from polymagic.machine.gpu import SECTOR_BYTES, WARP
from polymagic.views.draw.canvas import WIDTH, Canvas, Cells
from polymagic.views.model.points import Mask, Membership, Point, around, mesh
from polymagic.views.model.traffic import Request

MOST_ARRAYS, _MOST_REQUESTS = 9, 14
# In pixels: the labels to a panel's left, its longest side among three panels and among fewer, and a cell.
_GUTTER, SIDE, LONGER_SIDE, _LARGEST_CELL = 44, 244, 384, 16
# The most rows and columns of an array that are drawn. With half the rows, there may be twice the columns.
MOST_CELLS = 72


class Flow:
    """Puts panels side by side, and starts a new row when one is full."""

    def __init__(self, top: float) -> None:
        self._left, self._top, self.bottom = 0.0, top, top

    def panel(
        self, canvas: Canvas, name: str, note: str, shape: tuple[int, int], width: float, height: float
    ) -> Cells:
        """Make room for a grid of cells under a title and a line for labels, and return the grid."""
        room = _GUTTER + max(shape[1] * width, 8 * len(name) + 10 + 6.2 * len(note))
        if self._left and self._left + room > WIDTH:
            self._left, self._top = 0, self.bottom + 10
        cells = Cells(self._left + _GUTTER, self._top + 46, width, height, shape)
        canvas.text(cells.x, self._top + 16, name, font="mono", size=13)
        canvas.text(cells.x + 8 * len(name) + 10, self._top + 16, note, colour="muted", size=11)
        self._left, self.bottom = self._left + room + 4, max(self.bottom, cells.bottom)
        return cells


class Uses(NamedTuple):
    """The cells of a `block`, those of the selection, and those of a `marked` element or iteration."""

    block: Mask
    reads: Mask
    writes: Mask
    unknown: Mask
    marked: Mask
    is_element: bool


@dataclass(frozen=True)
class Excerpt:
    """The part of an array that is drawn, with its `leading` subscripts fixed.

    A `line` is folded, and starts anew at `rows`.
    """

    leading: Point
    rows: range
    columns: range
    line: range | None

    def mask(self, elements: isl.Set | None) -> Mask:
        down, across = mesh([self.rows, self.columns])
        if elements is None:
            return np.zeros(self.shape, bool)
        if self.line is None:
            return Membership(elements)([*self.leading, down, across], {})
        return Membership(elements)([down + across], {}) & self.exists

    def holding(self, elements: NDArray[np.int64]) -> Mask:
        """The cells of some elements, which are given as a row of subscripts each."""
        down, across = mesh([self.rows, self.columns])
        if self.line:
            return np.isin(down + across, elements[:, 0])
        rows, columns = elements[(elements[:, :-2] == self.leading).all(axis=1), -2:].T
        return np.isin((down << 32) + across, (rows << 32) + columns)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def exists(self) -> Mask:
        places = sum(mesh([self.rows, self.columns]))
        return np.asarray(places < (self.line.stop if self.line else np.inf))

    def draw(
        self,
        canvas: Canvas,
        flow: Flow,
        side: float,
        number: int,
        name: str,
        size: str,
        uses: Uses,
        strides: Sequence[int] = (),
    ) -> None:
        """Draw it as a panel of at most `side` pixels. Its elements are picked by the array's `number`.

        An array with `strides` has one subscript in the source, which is what the labels then count.
        """
        pitch = min(_LARGEST_CELL, side / self.shape[1], min(side, 300) / self.shape[0])
        title = name + "".join(f"[{k}]" for k in self.leading) + ("[·][·]" if self.leading else "")
        title = name if strides else title
        cells = flow.panel(canvas, title, size, self.shape, pitch, pitch)
        canvas.shapes(cells.filled(self.exists), "wash")
        canvas.shapes(cells.filled(uses.block), "tint")
        if uses.unknown.any():
            canvas.shapes(cells.filled(uses.unknown), "hatch")
            canvas.key("any, as the data decide", "box", "hatch")
        shade(canvas, cells, uses.reads, uses.writes)
        canvas.shapes(cells.rules() if pitch >= 4.5 else [], stroke="paper", width=0.6)
        canvas.shapes(cells.borders(self.exists - 1), stroke="faint")
        if uses.marked.any():
            canvas.shapes(cells.filled(uses.marked, least=6), stroke="ink", width=1.6)
            canvas.key(
                "the selected element" if uses.is_element else "of the selected iteration", "outline", "ink"
            )
        is_folded = self.line and len(self.rows) > 1
        if strides:
            starts = [int(np.dot((*self.leading, row), strides[:-1])) for row in self.rows]
            cells.ticks(canvas, starts, [f"{k * strides[-1]:+}" for k in self.columns])
        else:
            cells.ticks(canvas, self.rows, [f"+{k}" for k in self.columns] if is_folded else self.columns)
        if self.line:
            canvas.target(cells, "element", name, (number, self.rows.start), (0, 1), (0, self.rows.step))
        else:
            first, still = (number, *self.leading), (0,) * (1 + len(self.leading))
            corner = *first, self.rows.start, self.columns.start
            canvas.target(cells, "element", name, corner, (*still, 0, 1), (*still, 1, 0))


def excerpt(whole: Sequence[range], used: Sequence[range], centre: Point) -> Excerpt:
    """Choose what to draw of an array: what the block uses and a margin, or what fits around one element."""
    if len(whole) == 1:
        fold = 64 if len(used[0]) > 512 else 32
        lines = range(whole[0].start // fold, -(-whole[0].stop // fold))
        own = range(max(lines.start, used[0].start // fold - 1), min(lines.stop, used[0].stop // fold + 2))
        shown = around(
            centre[0] // fold, MOST_CELLS, lines if len(lines) <= 16 or centre[0] // fold not in own else own
        )
        columns = range(fold if len(lines) > 1 else whole[0].stop - lines.start * fold)
        return Excerpt((), range(shown.start * fold, shown.stop * fold, fold), columns, whole[0])
    sides: list[range] = []
    for side, own, middle in list(zip(whole, used, centre, strict=True))[-2:]:
        room = around((own.start + own.stop) // 2, max(len(own) + 8, 16), side)
        most = MOST_CELLS * (2 if sides and len(sides[0]) <= MOST_CELLS // 2 else 1)
        sides.append(around(middle, most, room if middle in room else side))
    return Excerpt(centre[:-2], sides[0], sides[1], None)


def shade(canvas: Canvas, cells: Cells, reads: Mask, writes: Mask) -> None:
    masks = {"read": reads & ~writes, "write": writes & ~reads, "both": reads & writes}
    for (colour, mask), label in zip(masks.items(), ("read", "written", "read and written"), strict=True):
        if mask.any():
            canvas.shapes(cells.filled(mask), colour)
            canvas.key(label, "box", colour)


def caption(cut: Sequence[bool], arrays: int) -> str:
    """Say what the panels of so many arrays leave out. `cut` has whether each is drawn in part."""
    more = f" {arrays - len(cut)} more arrays are left out." if arrays > len(cut) else ""
    return (("Large arrays are drawn in part." if any(cut) else "") + more).strip()


def requests(canvas: Canvas, found: Sequence[Request], warp: int, ringed: int | None, top: float) -> float:
    """Draw a warp's requests, with a ring on one lane, and return the lower edge."""
    if not found:
        return top
    canvas.heading(0, top + 10, f"One access by each lane of warp {warp}: its sector, or its bank")
    top += 44
    for number, request in enumerate(found[:_MOST_REQUESTS]):
        cells = Cells(200, top + 23 * number, 15.5, 17, (1, WARP))
        middle, is_shared = cells.y + cells.height / 2, request.memory == "shared"
        cells.ticks(canvas, (), range(WARP) if number == 0 else ())
        name = request.reference if len(request.reference) <= 21 else request.reference[:20] + "…"
        canvas.text(0, middle, request.verb, colour="muted", size=11)
        canvas.text(38, middle, name, font="mono", size=12)
        places = np.array([[request.places.get(lane, -1) for lane in range(WARP)]])
        canvas.shapes([cells.frame], "hatch" if request.cost is None else "wash", "faint")
        canvas.shapes(cells.filled(places >= 0), "helper" if is_shared else "tint")
        canvas.shapes(cells.borders(places), stroke="muted", width=0.8)
        starts = np.flatnonzero(np.diff(places[0], prepend=-2, append=-2))
        for start, stop in zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True):
            label = str(places[0, start]) if places[0, start] >= 0 else ""
            canvas.text(cells.place(0, (start + stop) / 2)[0], middle, label, "middle", size=8.5)
        canvas.text(cells.right + 10, middle, _cost(request), size=11)
        if ringed is not None:
            canvas.shapes([cells.box(0, ringed)], stroke="ink", width=1.4)
    top += 23 * len(found[:_MOST_REQUESTS])
    if len(found) > _MOST_REQUESTS:
        canvas.text(
            0, (top := top + 18) - 10, f"and {len(found) - _MOST_REQUESTS} more", colour="muted", size=11
        )
    return top + 4


def _cost(request: Request) -> str:
    if request.cost is None:
        return "global: the data decide"
    plural = "s" if request.cost != 1 else ""
    if request.memory == "shared":
        return f"shared: {request.cost or 'no'} bank conflict{plural}"
    used = request.bytes / max(1, request.cost * SECTOR_BYTES)
    return f"global: {request.cost} sector{plural}, {used:.0%} used"
