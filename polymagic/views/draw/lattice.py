"""Integer points in up to three dimensions, laid out on a canvas with their axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polymagic.views.draw.canvas import Canvas, Path, Place, spaced

STYLES = [("circle", "first"), ("square", "second"), ("diamond", "third"), ("triangle", "fourth")]
# By the number of axes, how many points of each are drawn.
WINDOWS = {0: (), 1: (20,), 2: (8, 10), 3: (4, 4, 5)}
_LARGEST_PITCH = {0: 40, 1: 40, 2: 46, 3: 74}
# How much a plane is foreshortened, and the room between two planes, in steps.
_TILT, _BETWEEN = 0.3, 0.3
_RIM = 0.45


@dataclass(frozen=True)
class Axis:
    """One axis of a lattice, with points from `low` to `high` and labels at its `ticks`.

    One that `is_unfolded` stands for two loops.
    """

    name: str
    low: float
    high: float
    ticks: Mapping[float, str]
    is_unfolded: bool = False


class Lattice:
    """Projects integer points in up to three dimensions into a box on a canvas.

    The last axis runs across and the first down. With three, the first is a stack of planes, which `turn` by
    so many degrees. A step down may `stretch` to several lines or planes. It fills a box.
    """

    def __init__(
        self, axes: Sequence[Axis], box: tuple[float, float, float, float], turn: float = 25, stretch: int = 1
    ) -> None:
        self.axes, self._angle, self.stretch, self._gap = axes, math.radians(turn), stretch, 1.0
        self._lines = [(k + 0.5) / stretch - 0.5 for k in range(stretch)]
        corners: list[Any] = list(itertools.product(*((a.low - 0.5, a.high + 0.5) for a in axes)))
        if len(axes) == 3:
            self._gap = float(np.ptp([self._flat(corner)[1] for corner in self._rim(0)])) + _BETWEEN
            corners = [*self._rim(axes[0].low + self._lines[0]), *self._rim(axes[0].high + self._lines[-1])]
        flat = np.array([self._flat(corner) for corner in corners])
        low, extent = flat.min(axis=0), np.maximum(np.ptp(flat, axis=0), 1)
        self.left, self.top, width, height = box
        pitches = np.minimum(_LARGEST_PITCH[len(axes)], (width, height) / extent)
        self.pitch = float(pitches.min())
        # A flat lattice that is long one way may use the room that it has the other way.
        is_long = len(axes) == 2 and pitches.max() > 1.4 * self.pitch
        self._scale = np.minimum(pitches, self.pitch * (3 if is_long else 1))
        self._origin = (
            np.array([self.left, self.top + (self.pitch / 2 if len(axes) < 2 else 0)]) - low * self._scale
        )
        self.right, self.bottom = (float(each) for each in self._origin + (low + extent) * self._scale)
        self.size = max(
            3.6 if axes and axes[-1].is_unfolded else 2.2,
            min(5.0, float(self._scale.mean()) * (0.085 if len(axes) == 3 else 0.13)),
        )

    def _flat(self, point: Sequence[float]) -> Place:
        if len(self.axes) < 3:
            y, x = (0, 0, *point)[-2:]
            return x, y * self.stretch
        (plane, v, u), cos, sin = point, math.cos(self._angle), math.sin(self._angle)
        return u * cos + v * sin, plane * self._gap * self.stretch + _TILT * (v * cos - u * sin * 0.35)

    def _rim(self, plane: float) -> list[tuple[float, float, float]]:
        (v0, v1), (u0, u1) = ((axis.low - _RIM, axis.high + _RIM) for axis in self.axes[1:])
        return [(plane, v0, u0), (plane, v0, u1), (plane, v1, u1), (plane, v1, u0)]

    def place(self, point: Sequence[float], nudge: float = 0) -> Place:
        """The place of a point on the canvas, after a `nudge` aside of up to half a step."""
        if self.stretch > 1:
            point, nudge = (point[0] + nudge, *point[1:]), 0
        aside = {2: (0.8, 0.8), 3: (0.8, 0.12)}.get(len(self.axes), (0, 2))
        x, y = self._origin + (np.array(self._flat(point)) + nudge * np.array(aside)) * self._scale
        return x, y

    def path(self, points: Sequence[Sequence[float]]) -> Path:
        return [self.place(point) for point in points]

    def draw_lines(self, canvas: Canvas) -> None:
        """Shade every other line of a flat lattice, which leads the eye along points that are far apart."""
        down, across = self.axes
        left, right = across.low - 0.5, across.high + 0.5
        bands = ([(y - 0.5, left), (y - 0.5, right), (y + 0.5, right), (y + 0.5, left)] for y in down.ticks)
        canvas.shapes(map(self.path, list(bands)[::2]), "wash")

    def draw_axes(self, canvas: Canvas) -> None:
        if len(self.axes) == 3:
            return self._draw_planes(canvas)
        for axis in (each for each in self.axes[-1:] if each.name):
            places = list(axis.ticks)
            room = 7 * max(map(len, axis.ticks.values()), default=0) + 6
            for k in spaced(len(places), self._scale[0], room):
                x = self.place([*[0] * (len(self.axes) - 1), places[k]])[0]
                canvas.text(x, self.top - 9, axis.ticks[places[k]], "middle", "muted", 10)
            canvas.text(
                max(self.left + (150 if len(self.axes) > 1 else 0), (self.left + self.right) / 2),
                self.top - 26,
                f"{axis.name} →",
                "middle",
                font="italic",
            )
        for axis in self.axes[:-1]:
            places = list(axis.ticks)
            for k in spaced(len(places), self._scale[1] * self.stretch, 13):
                canvas.text(
                    self.left - 5, self.place([places[k], 0])[1], axis.ticks[places[k]], "end", "muted", 10
                )
            canvas.text(self.left - 22, self.top - 26, f"{axis.name} ↓", font="italic")

    def _draw_planes(self, canvas: Canvas) -> None:
        stack, deep, across = self.axes
        first = stack.low + self._lines[0]
        canvas.shapes(
            (self.path(self._rim(plane + line)) for plane in stack.ticks for line in self._lines),
            "wash",
            "faint",
        )
        for plane, label in stack.ticks.items():
            y = self.place((plane, (deep.low + deep.high) / 2, (across.low + across.high) / 2))[1]
            canvas.text(self.left - 8, y, label, "end", "muted", 10)
        canvas.text(self.left - 22, self.top - 26, f"{stack.name} ↓", font="italic")
        guides = (
            [(first, v, u) for v in (deep.low - _RIM - 0.2, deep.high)] for u, s in across.ticks.items() if s
        )
        canvas.shapes(map(self.path, guides), stroke="faint")
        for u, label in across.ticks.items():
            canvas.text(*self.place((first, deep.low - _RIM - 0.62, u)), label, "middle", "muted", 10)
        x, y = self.place((first, deep.low - _RIM - 1.45, (across.low + across.high) / 2))
        canvas.text(x, y, across.name, "middle", font="italic")
        for v, label in deep.ticks.items():
            canvas.text(*self.place((first, v, across.high + _RIM + 0.25)), label, "start", "muted", 10)
        x, y = self.place((first, (deep.low + deep.high) / 2, across.high + _RIM + 0.85))
        canvas.text(x, y, deep.name, font="italic")
