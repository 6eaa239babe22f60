"""Draws the views with matplotlib. The figures need no pyplot, and users' names stay plain text."""

from __future__ import annotations

import math
import statistics
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch, Patch, Rectangle
from matplotlib.ticker import MaxNLocator

from polymagic.mapping.gpu.cost import duration
from polymagic.timing import SECONDS_EACH, Comparison
from polymagic.views.domain import DomainView
from polymagic.views.grid import GridView
from polymagic.views.samples import Point

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_BLUE, _SKY, _GREEN, _ORANGE, _PINK, _GREY = "#0072B2", "#56B4E9", "#009E73", "#D55E00", "#CC79A7", "#8A8A8A"
_STATEMENTS = [(_BLUE, "o"), (_GREEN, "s"), (_PINK, "D")]
_IDLE = "#E8E8E8"
_MOST_ARROWS = 200
_WARP = 32
_STYLE: Any = {
    "text.parse_math": False, "text.usetex": False, "font.size": 9, "axes.titlesize": 9.5,
    "axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False,
}  # fmt: skip
_ARROWS: list[tuple[bool, Any, str]] = [
    (True, {"color": _ORANGE, "linestyle": "-"}, "a value flows"),
    (False, {"color": _GREY, "linestyle": ":"}, "memory is reused"),
]


@contextmanager
def _figure(width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE):
        yield Figure(figsize=(width, height), dpi=100, layout="constrained")


def _title(axes: Axes, head: str, caption: str) -> None:
    axes.set_title("\n".join([head, *textwrap.wrap(caption, 62, max_lines=2)]), loc="left")


def draw_mapping(domain: DomainView, grid: GridView) -> Figure:
    with _figure(9.5, 4) as figure:
        halves = figure.add_gridspec(1, 2)
        _draw_domain(figure.add_subfigure(halves[0]).subplots(), domain)
        _draw_grid(figure.add_subfigure(halves[1]).subplots(), grid)
    return figure


def _draw_domain(axes: Axes, view: DomainView) -> None:
    """The last loop runs across and the one before it down. With three, the first makes a row of planes."""
    rank = len(view.loops)
    everything = np.array([point for _, points in view.points for point in points]).reshape(
        -1, max(rank, 1) if rank else 0
    )
    low, high = everything.min(axis=0), everything.max(axis=0)
    step = np.array([max(1, np.gcd.reduce(column - column.min())) for column in everything.T])

    def place(statement: int, point: Point) -> tuple[float, float]:
        plane, y, x = np.pad((np.array(point) - low) / step, (3 - rank, 0))
        shift = 0.22 * (statement - (len(view.points) - 1) / 2)
        if rank == 3:
            return x + 0.27 * y + shift, 1.25 * plane + 0.24 * y + shift / 5
        return x + shift, y + shift

    handles: list[Line2D] = []
    for number, ((name, points), (colour, marker)) in enumerate(zip(view.points, _STATEMENTS, strict=False)):
        x, y = zip(*(place(number, point) for point in points), strict=True)
        handles += axes.plot(x, y, marker, color=colour, markersize=5, label=name, zorder=3)
    flows = {(a.source, a.sink) for a in view.arrows if a.flow}
    arrows = [a for a in dict.fromkeys(view.arrows) if a.flow or (a.source, a.sink) not in flows]
    crowded = len(arrows) > (_MOST_ARROWS if rank < 3 else _MOST_ARROWS // 3)
    if crowded:
        busiest = statistics.mode(a.sink for a in arrows)
        arrows = [a for a in arrows if a.sink == busiest]
    for flow, style, name in _ARROWS:
        for arrow in (own := [a for a in arrows if a.flow == flow]):
            start, end = place(*arrow.source), place(*arrow.sink)
            bend = f"arc3,rad={0.25 if math.dist(start, end) > 1.6 else 0}"
            shape = {"arrowstyle": "-|>", "mutation_scale": 7, "shrinkA": 3, "shrinkB": 3, "linewidth": 0.9}
            axes.add_patch(FancyArrowPatch(start, end, connectionstyle=bend, zorder=2, **style | shape))
        handles += [Line2D([], [], label=name, **style)] * bool(own)

    values = [range(a, b + 1, c) for a, b, c in zip(low, high, step, strict=True)]
    axes.set_xticks(range(len(values[-1])) if rank else [], [str(v) for v in values[-1]] if rank else [])
    down = values[0] if rank > 1 else range(0)
    axes.set_yticks([k * (1.25 if rank == 3 else 1) for k in range(len(down))], [str(v) for v in down])
    axes.set(xlabel="".join(view.loops[-1:]), ylabel=view.loops[0] if rank > 1 else "")
    if rank == 3:
        for first in values[0]:
            corners = [(a, b) for a in (low[1], high[1]) for b in (low[2], high[2])]
            outline = [place(0, (first, *corners[k])) for k in (0, 1, 3, 2)]
            axes.fill(*zip(*outline, strict=True), color=_SKY, alpha=0.15, linewidth=0, zorder=1)
        (x0, y0), (x1, y1) = (place(0, (low[0], b, high[2])) for b in (low[1], high[1]))
        axes.annotate(
            "", (x1 + 0.45, y1), (x0 + 0.45, y0), arrowprops={"arrowstyle": "->"}, annotation_clip=False
        )
        axes.text((x0 + x1) / 2 + 0.6, (y0 + y1) / 2 - 0.05, view.loops[1])
    axes.margins(0.1)
    axes.invert_yaxis()
    axes.spines["left"].set_visible(rank > 1)
    _title(
        axes,
        "Iterations"
        + (" and one point's dependences" if crowded else " and their dependences" * bool(arrows)),
        view.caption,
    )
    axes.figure.legend(
        handles=handles, loc="outside lower center", ncols=4, columnspacing=0.8, handletextpad=0.4
    )


def _draw_grid(axes: Axes, view: GridView) -> None:
    """A block that is one long row is folded, with a warp to each line."""
    width, height, _ = view.block
    x, y = np.array(view.working).T
    folded = height == 1 and width > _WARP and not y.any()
    if folded:
        x, y, width, height = x % _WARP, x // _WARP, _WARP, width // _WARP
    across, down = x.max() // width + 1, y.max() // height + 1
    cells = np.zeros((down * height, across * width))
    cells[y, x] = 1 + (x // width + y // height) % 2
    axes.pcolormesh(
        cells, cmap=ListedColormap([_IDLE, _BLUE, _SKY]), vmin=0, vmax=2, edgecolors="white", linewidth=0.25
    )
    for row in range(down):
        for column in range(across):
            axes.add_patch(
                Rectangle(
                    (column * width, row * height), width, height, fill=False, linewidth=1.2, clip_on=False
                )
            )
    axes.set_xticks(
        [(k + 0.5) * width for k in range(across)], [""] if folded else [str(k) for k in range(across)]
    )
    axes.set_yticks([(k + 0.5) * height for k in range(down)], [str(k) for k in range(down)])
    labels = [f"block {side} (loop {loop})" for side, loop in zip("xy", view.loops, strict=False)] + ["", ""]
    axes.set(
        xlabel="the 32 threads of a warp" if folded else labels[0], ylabel=labels[not folded], aspect="equal"
    )
    axes.set_xlim(0, max(across * width, _WARP))
    axes.tick_params(length=0)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    shape = " x ".join(str(side) for side in view.block[: max(1, len(view.loops))])
    _title(
        axes,
        f"{view.kernel}: " + (f"blocks of {shape} threads" if view.loops else "a single thread"),
        view.caption,
    )
    keys = [Patch(color=_BLUE, label="a thread with work"), Patch(color=_IDLE, label="an idle thread")]
    axes.figure.legend(handles=keys, loc="outside lower center", ncols=2)


def draw_timing(comparison: Comparison) -> Figure:
    """A bar for the median of each target, and a dot for each call."""
    medians = {
        target: statistics.median(s) if s else SECONDS_EACH for target, s in comparison.samples.items()
    }
    with _figure(6.5, 1.2 + 0.4 * len(medians)) as figure:
        axes = figure.subplots()
        for row, (target, samples) in enumerate(comparison.samples.items()):
            colour = {"serial": _GREY, "cpu": _BLUE}.get(target, _GREEN)
            axes.barh(row, medians[target] * 1e3, 0.6, color=colour, alpha=1 if samples else 0.4)
            axes.plot([s * 1e3 for s in samples], [row] * len(samples), ".", color="black", markersize=3)
            label = f"{'' if samples else 'over '}{duration(medians[target])}"
            if samples and target != "serial":
                over = "" if comparison.samples["serial"] else "over "
                label += (
                    f", {over}{medians['serial'] / medians[target]:.3g}\N{MULTIPLICATION SIGN} serial's speed"
                )
            end = max(samples, default=SECONDS_EACH) * 1e3
            axes.annotate(label, (end, row), (6, 0), textcoords="offset points", va="center")
        axes.set_yticks(range(len(medians)), list(medians))
        axes.xaxis.set_major_locator(MaxNLocator(6))
        axes.set_xlabel("milliseconds for a call, with any copies")
        axes.margins(x=0.45)
        axes.invert_yaxis()
        axes.set_title(f"{comparison.title} on {comparison.hardware}", loc="left")
    return figure
