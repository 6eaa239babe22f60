"""Draws the parts of a page with matplotlib. It needs no pyplot, and users' names stay plain text."""

from __future__ import annotations

import io
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.transforms import Affine2D

from polymagic.views import assets
from polymagic.views.draw.canvas import WIDTH, Canvas, rectangle
from polymagic.views.draw.typeset import typeset
from polymagic.views.page import Part

_DPI, _MARGIN, _LINE = 100, 12, 18
_POINTS = 72 / _DPI
# The width of a letter of ordinary text, as a part of its size.
_LETTER = 0.55
_ALIGN = {"start": "left", "middle": "center", "end": "right"}
_FONTS: dict[str, dict[str, Any]] = {
    "": {}, "bold": {"weight": "bold"}, "italic": {"style": "italic"}, "mono": {"family": "DejaVu Sans Mono"},
}  # fmt: skip
_OUTLINES: dict[str, list[tuple[float, float]]] = {
    "square": [(-0.9, -0.9), (0.9, -0.9), (0.9, 0.9), (-0.9, 0.9)],
    "diamond": [(0, -1.25), (1.25, 0), (0, 1.25), (-1.25, 0)],
    "triangle": [(0, -1.25), (1.15, 0.85), (-1.15, 0.85)],
}


class Drawing(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        self.savefig(png := io.BytesIO(), format="png")
        return png.getvalue()


def draw(parts: Sequence[Part], theme: str = "light") -> Figure:
    """Draw the parts of a page one below another, without the controls."""
    colours, pictures = assets.palette(theme), [_captioned(each) for each in _pictures(parts)]
    height = sum(each["height"] + _MARGIN for each in pictures) + _MARGIN
    width = max(each["width"] for each in pictures)
    figure = Drawing(((width + 2 * _MARGIN) / _DPI, height / _DPI), _DPI, facecolor=colours["paper"])
    figure.add_axes((0, 0, 1, 1), visible=False)  # with pyplot in use, IPython skips a figure with none
    top = _MARGIN
    for picture in pictures:
        pixels = Affine2D().translate(_MARGIN, top - height).scale(1 / _DPI, -1 / _DPI)
        _Painter(figure, pixels + figure.dpi_scale_trans, colours).paint(picture)
        top += picture["height"] + _MARGIN
    return figure


def _pictures(parts: Sequence[Part]) -> Iterator[Part]:
    for part in parts:
        if part["type"] == "beside":
            yield from _pictures(part["parts"])
        elif part["type"] == "picture":
            yield part
        elif part["type"] == "controls":
            texts = (
                f"{c['label']}: {c['value']}" for c in part["items"] if c["type"] == "entry" and c["value"]
            )
            yield from (typeset({"type": "note", "text": text, "tone": "plain"}) for text in texts)
        else:
            yield typeset(part)


def _captioned(picture: Part) -> Part:
    """A copy of a picture with its legend and its caption as marks below it."""
    canvas, x, y = Canvas(picture), 0.0, picture["height"] + _LINE / 2
    for key in picture["legend"]:
        width = 44 + len(key["label"]) * 11 * _LETTER
        x, y = (0, y + _LINE) if x + width > WIDTH else (x, y)
        match shape := key["shape"], colour := key["colour"]:
            case "box", _:
                canvas.shapes([rectangle(x + 6, y - 6, 12, 12)], colour, "faint")
            case "outline", _:
                canvas.shapes([rectangle(x + 6, y - 6, 12, 12)], stroke=colour, width=1.4)
            case "line", _:
                canvas.shapes([[(x, y), (x + 20, y)]], stroke=colour, width=1.2)
            case "arrow", _:
                ends = [canvas.dot((each, y), "circle", colour, 0) for each in (x - 1, x + 22)]
                canvas.arrows([ends], colour, 1.4)
            case "halo", _:
                canvas.dot((x + 12, y), "circle", "paper", 2.5, lit=True)
            case _:
                canvas.dot((x + 12, y), shape, colour, 4)
        canvas.text(x + 26, y, key["label"], size=11)
        x += width
    y -= 0 if picture["legend"] else _LINE
    for line in textwrap.wrap(picture["caption"], int(picture["width"] / 11 / _LETTER)):
        canvas.text(0, y := y + _LINE, line, colour="muted", size=11)
    return canvas.picture(picture["name"], y + _LINE / 2, width=picture["width"])


def _polygon(places: Any) -> Path:
    return Path([*places, places[0]], closed=True) if len(places) > 2 else Path(places)


def _hatching(box: Sequence[Sequence[float]]) -> Iterator[Path]:
    """Diagonals across an upright box, in step with those of its neighbours."""
    (left, top), (right, bottom) = box[0], box[2]
    for k in range(math.ceil((left + top) / 6), math.floor((right + bottom) / 6) + 1):
        first, last = max(left, 6 * k - bottom), min(right, 6 * k - top)
        yield Path([(first, 6 * k - first), (last, 6 * k - last)])


class _Painter:
    def __init__(self, figure: Figure, transform: Any, colours: Mapping[str, str]) -> None:
        self._figure, self._transform, self._colours = figure, transform, colours

    def _paths(
        self, paths: Sequence[Path], fill: str | None, stroke: str | None, width: float = 1, **style: Any
    ) -> None:
        if paths:
            face, edge = (self._colours[each] if each else "none" for each in (fill, stroke))
            whole = Path.make_compound_path(*paths)
            patch = PathPatch(
                whole, facecolor=face, edgecolor=edge, linewidth=width * _POINTS, snap=False, **style
            )
            patch.set(transform=self._transform, zorder=1)
            self._figure.add_artist(patch)

    def paint(self, picture: Part) -> None:
        for mark in picture["marks"]:
            if mark["type"] == "text":
                self._text(mark)
                continue
            if hatched := mark["fill"] == "hatch":
                self._paths([line for box in mark["paths"] for line in _hatching(box)], None, "hatch", 0.8)
            self._paths(
                [*map(_polygon, mark["paths"])],
                None if hatched else mark["fill"],
                mark["stroke"],
                mark["width"],
            )
        dots = picture["dots"]
        self._paths([Path.circle(d["place"], d["size"] + 3) for d in dots if d.get("lit")], "paper", "lit", 3)
        for arrows in (each for each in picture["arrows"] if not each["hidden"]):
            shapes = [_arrow(dots[a], dots[b], bend, arrows["width"]) for a, b, bend in arrows["ends"]]
            alpha = 0.3 if arrows["faded"] else None
            dashes = (0, (2.6, 2)) if arrows["dashed"] else "solid"
            self._paths(
                [shaft for shaft, _ in shapes],
                None,
                arrows["colour"],
                arrows["width"],
                linestyle=dashes,
                alpha=alpha,
            )
            self._paths([head for _, head in shapes], arrows["colour"], None, alpha=alpha)
        for colour in dict.fromkeys(dot["colour"] for dot in dots):
            self._paths([_dot(dot) for dot in dots if dot["colour"] == colour and dot["size"]], colour, None)
        self._paths(
            [Path.circle(d["place"], d["size"] + 5.3) for d in dots if d.get("ringed")], None, "ink", 1.8
        )

    def _text(self, mark: Part) -> None:
        if mark["text"].strip():
            x, y = mark["at"]
            style: dict[str, Any] = {"family": "DejaVu Sans"} | _FONTS[mark["font"]]
            text = Text(x, y + 0.35 * mark["size"], mark["text"], usetex=False, parse_math=False, **style)
            text.set(
                size=mark["size"] * _POINTS, color=self._colours[mark["colour"]], ha=_ALIGN[mark["anchor"]]
            )
            text.set(transform=self._transform)
            self._figure.add_artist(text)


def _dot(dot: Part) -> Path:
    if dot["shape"] == "circle":
        return Path.circle(dot["place"], dot["size"])
    return _polygon(np.array(_OUTLINES[dot["shape"]], float) * dot["size"] + dot["place"])


def _arrow(source: Part, sink: Part, bend: float, width: float) -> tuple[Path, Path]:
    """The shaft and the head of an arrow between two dots, clear of both.

    As complex numbers, places are easy to turn.
    """
    start, end = complex(*source["place"]), complex(*sink["place"])
    control = (start + end) / 2 + (end - start) * bend * -1j
    leaving, arriving = (step / (abs(step) or 1) for step in (control - start, end - control))
    start, tip = start + leaving * (source["size"] + 1), end - arriving * (sink["size"] + 1)
    length = min(3.5 + 2 * width, 0.6 * abs(tip - start))
    base, side = tip - arriving * length, arriving * length * 0.42j
    shaft, head = (
        [(z.real, z.imag) for z in each] for each in ((start, control, base), (tip, base + side, base - side))
    )
    return Path(shaft, [Path.MOVETO, Path.CURVE3, Path.CURVE3]) if bend else Path(shaft[::2]), _polygon(head)
