"""A picture as plain data: marks at their places in pixels, with y downwards and colours by name.

`figures.py` draws it with matplotlib, and `static/picture.js` in the browser.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.views.model.points import Mask, Point
from polymagic.views.page import Part

WIDTH = 880
TIMES = " \N{MULTIPLICATION SIGN} "
Place = tuple[float, float]
Path = Sequence[Place]


def _rounded(values: Any) -> Any:
    return np.round(np.asarray(values, float), 1).tolist()


def rectangle(x: float, y: float, width: float, height: float) -> Path:
    return [(x, y), (x + width, y), (x + width, y + height), (x, y + height)]


class Canvas:
    """Collects the marks, arrows, dots and legend of one picture.

    Marks are drawn in order, then the arrows, then the dots.
    """

    def __init__(self, picture: Part | None = None) -> None:
        """Start empty, or with the contents of a picture."""
        self._marks: list[Part] = [*picture["marks"]] if picture else []
        self._dots: list[Part] = [*picture["dots"]] if picture else []
        self._arrows: list[Part] = [*picture["arrows"]] if picture else []
        self._targets: list[Part] = []
        self._legend: dict[str, Part] = {}

    def shapes(
        self, paths: Iterable[Path], fill: str | None = None, stroke: str | None = None, width: float = 1
    ) -> None:
        """Draw closed paths, or lines where a path has only two places. The fill may be "hatch"."""
        if found := [_rounded(path) for path in paths]:
            self._marks.append(
                {"type": "shapes", "paths": found, "fill": fill, "stroke": stroke, "width": width}
            )

    def text(
        self,
        x: float,
        y: float,
        text: str,
        anchor: str = "start",
        colour: str = "ink",
        size: float = 12,
        font: str = "",
    ) -> None:
        """Write text, with `y` at the middle of its line. The font may be "bold", "italic" or "mono"."""
        style = {"anchor": anchor, "colour": colour, "size": size, "font": font}
        self._marks.append({"type": "text", "at": _rounded((x, y)), "text": text, **style})

    def heading(self, x: float, y: float, text: str) -> None:
        self.text(x, y, text, size=13, font="bold")

    def dot(self, place: Place, shape: str, colour: str, size: float, **more: Any) -> int:
        """Draw a dot as a "circle", "square", "diamond" or "triangle".

        It may have a `label`, a `step`, the iteration that it is `at`, and be `lit` or `ringed`. The answer
        is its number, for arrows.
        """
        style = {"shape": shape, "colour": colour, "size": round(size, 1)}
        self._dots.append(
            {"place": _rounded(place), **style, **{k: v for k, v in more.items() if v is not False}}
        )
        return len(self._dots) - 1

    def arrows(
        self,
        pairs: Sequence[Sequence[int]],
        colour: str,
        width: float,
        hidden: bool = False,
        faded: bool = False,
    ) -> None:
        """Draw an arrow between each pair of dots, given by their numbers.

        The `hidden` ones show only while the pointer is on an end.
        """
        if pairs:
            ends = [[*pair, bend] for pair, bend in zip(pairs, self._bends(pairs), strict=True)]
            style = {
                "colour": colour,
                "width": width,
                "dashed": colour == "reuse",
                "hidden": hidden,
                "faded": faded,
            }
            self._arrows.append({"ends": ends, **style})

    def _bends(self, pairs: Sequence[Sequence[int]]) -> list[float]:
        """How far each arrow curves.

        An arrow curves if it would pass through another dot, but never strays far.
        """
        places = np.array([complex(*dot["place"]) for dot in self._dots], np.complex64)
        starts, ends = places[np.array(pairs).T]
        lengths = np.maximum(np.abs(ends - starts), 1e-3)[:, None]
        # Each dot, with the arrow turned to lie along the real axis.
        others = (places - starts[:, None]) * (ends - starts).conj()[:, None] / lengths
        blocked = (np.abs(others.imag) < 2) & (others.real > 4) & (others.real < lengths - 4)
        return [round(float(bend), 3) for bend in blocked.any(axis=1) * np.minimum(0.22, 34 / lengths[:, 0])]

    def target(self, cells: Cells, kind: str, label: str, at: Point, across: Point, down: Point) -> None:
        """Make cells clickable: the first picks `at`, and each step `across` or `down` adds to that."""
        steps = {"at": list(at), "across": list(across), "down": list(down)}
        box = [cells.x, cells.y, cells.width, cells.height]
        self._targets.append({"box": box, "shape": list(cells.shape), "kind": kind, "label": label, **steps})

    def key(self, label: str, shape: str, colour: str) -> None:
        """Add an entry to the legend, with a dot's shape or "box", "outline", "line", "arrow" or "halo"."""
        self._legend.setdefault(label, {"label": label, "shape": shape, "colour": colour})

    def picture(self, name: str, height: float, *caption: str, width: float = WIDTH) -> Part:
        return {
            "type": "picture", "name": name, "width": width, "height": round(height), "marks": self._marks,
            "dots": self._dots, "arrows": self._arrows, "targets": self._targets,
            "legend": list(self._legend.values()), "caption": " ".join(filter(None, caption)),
        }  # fmt: skip


def _runs(mask: Mask) -> list[tuple[int, int, int]]:
    """The row, the first column and the one past the last, of each run of set cells."""
    rows, columns = np.nonzero(np.diff(np.pad(mask, ((0, 0), (1, 1))).astype(np.int8)))
    return list(zip(rows[::2].tolist(), columns[::2].tolist(), columns[1::2].tolist(), strict=True))


@dataclass(frozen=True)
class Cells:
    """A grid of cells on a canvas: its corner, one cell's width and height, and its rows and columns."""

    x: float
    y: float
    width: float
    height: float
    shape: tuple[int, int]

    @property
    def right(self) -> float:
        return self.x + self.shape[1] * self.width

    @property
    def bottom(self) -> float:
        return self.y + self.shape[0] * self.height

    @property
    def frame(self) -> Path:
        return self.box(0, 0, *self.shape)

    def place(self, row: float, column: float) -> Place:
        return self.x + column * self.width, self.y + row * self.height

    def box(self, row: float, column: float, rows: float = 1, columns: float = 1, least: float = 0) -> Path:
        """The rectangle around some cells, grown about its middle to at `least` so many pixels a side."""
        (x, y), width, height = self.place(row, column), columns * self.width, rows * self.height
        wide, high = max(width, least), max(height, least)
        return rectangle(x - (wide - width) / 2, y - (high - height) / 2, wide, high)

    def filled(self, mask: Mask, least: float = 0) -> list[Path]:
        """Few boxes that cover the cells that are set."""
        boxes: list[list[int]] = []
        growing: dict[tuple[int, int, int], list[int]] = {}
        for row, first, stop in _runs(mask):
            if (box := growing.pop((row, first, stop), None)) is None:
                boxes.append(box := [row, first, 0, stop - first])
            box[2] += 1
            growing[row + 1, first, stop] = box
        return [self.box(row, column, rows, columns, least) for row, column, rows, columns in boxes]

    def borders(self, groups: NDArray[np.int64], within: Mask | None = None) -> list[Path]:
        """The lines around groups of cells, or only those between two cells that are `within`."""
        padded = np.pad(groups, 1, constant_values=-1)
        kept = np.ones(padded.shape, bool) if within is None else np.pad(within, 1)
        level, upright = (
            _runs(((own[1:] != own[:-1]) & mask[1:] & mask[:-1])[:, 1:-1])
            for own, mask in ((padded, kept), (padded.T, kept.T))
        )
        lines: list[Path] = [[self.place(k, a), self.place(k, b)] for k, a, b in level]
        return [*lines, *([self.place(a, k), self.place(b, k)] for k, a, b in upright)]

    def rules(self) -> list[Path]:
        """The lines between all rows, and between columns."""
        rows, columns = self.shape
        level = [[self.place(k, 0), self.place(k, columns)] for k in range(1, rows)]
        return [*level, *([self.place(0, k), self.place(rows, k)] for k in range(1, columns))]

    def ticks(self, canvas: Canvas, rows: Sequence[object], columns: Sequence[object]) -> None:
        """Label the rows to the left and the columns above, as many as there is room for."""
        for k in spaced(len(rows), self.height, 16, rows):
            canvas.text(self.x - 5, self.place(k + 0.5, 0)[1], str(rows[k]), "end", "muted", 10)
        longest = max((len(str(each)) for each in (*columns[:1], *columns[-1:])), default=0)
        for k in spaced(len(columns), self.width, 7 * longest + 6, columns):
            canvas.text(self.place(0, k + 0.5)[0], self.y - 9, str(columns[k]), "middle", "muted", 10)


def spaced(count: int, pitch: float, room: float, labels: Sequence[object] = ()) -> range:
    """Choose the labels to write if each needs this `room`, and of a range prefer the round ones.

    Of a range, the round ones.
    """
    every = 1
    while every * pitch < room:
        every *= 2
    first = -labels.start // labels.step % every if isinstance(labels, range) else 0
    return range(first if first < count else 0, count, every)


def numbered(columns: Sequence[Any], mask: Mask) -> NDArray[np.int64]:
    """A number for each different tuple of values where a mask is set, and elsewhere -1."""
    numbers = np.zeros(int(mask.sum()), np.int64)
    for column in columns:
        values, ranks = np.unique(np.broadcast_to(column, mask.shape)[mask], return_inverse=True)
        numbers = numbers * len(values) + ranks
    found = np.full(mask.shape, -1, np.int64)
    found[mask] = numbers
    return found
