"""A whole domain as an area, with its tiles and the place of the window. A huge one is sampled."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.scop.model import loop_names
from polymagic.views.draw.canvas import Canvas, Cells, spaced
from polymagic.views.draw.window import Window
from polymagic.views.model.context import TabContext
from polymagic.views.model.focus import launch_name
from polymagic.views.model.order import levels
from polymagic.views.model.points import Mask, mesh, short

_SIDE, _MOST_RUNS = 244, 600
# The most samples along a side and in all, and the most tiles along a side that are outlined.
_SAMPLES, _ALL_SAMPLES, _OUTLINED = 6000, 90_000, 48


def plane(context: TabContext, window: Window) -> list[str]:
    """The overview's two axes: among the window's three, those along which threads lie."""
    main, names = window.main, loop_names(window.main)
    spread = kernel.spread if (kernel := context.region_plan.kernel_of.get(main)) else []
    ranked = sorted(
        window.axes, key=lambda name: any(each.follows(main, names.index(name)) for each in spread)
    )
    return [name for name in window.axes if name in ranked[-2:]]


def draw(canvas: Canvas, context: TabContext, window: Window, top: float) -> tuple[float, str]:
    """Draw the overview of a domain, and return its lower edge and a remark for the caption."""
    sides = {name: window.whole[name] for name in plane(context, window)}
    while math.prod(map(len, sides.values())) > _ALL_SAMPLES or max(map(len, sides.values())) > _SAMPLES:
        side = sides[longest := max(sides, key=lambda name: len(sides[name]))]
        sides[longest] = side[side.start // side.step % 2 :: 2]
    # Along the other loops it is cut at the selection, or at the window's end, where a triangle is not empty.
    cut = {name: side[-1] for name, side in window.sides.items() if name not in sides}
    if iteration := context.focus.iteration:
        own = zip(loop_names(iteration[0]), iteration[1], strict=True)
        cut |= {name: value for name, value in own if name in cut and value in window.sides[name]}
    rows, columns = [range(1), *sides.values()][-2:]
    ratio = len(rows) * rows.step / (len(columns) * columns.step)
    ratio = min(max(ratio, 0.7), 1.5) if len(sides) > 1 else 0.16
    width, height = _SIDE / max(1, ratio) / len(columns), _SIDE * min(1, ratio) / len(rows)
    cells = Cells(max(52, 12 + 6.4 * len(str(rows[-1]))), top, width, height, (len(rows), len(columns)))

    canvas.heading(0, 12, "The domain")
    has_gaps = _areas(
        canvas,
        context,
        window,
        cells,
        cut | dict(zip(reversed(sides), mesh([rows, columns])[::-1], strict=False)),
    )
    spans = [
        ((window.sides[n].start - s.start) / s.step, len(window.sides[n]) / s.step) for n, s in sides.items()
    ]
    (row, high), (column, wide) = [(0.0, 1.0), *spans][-2:]
    canvas.shapes([cells.box(row, column, high, wide, least=5)], stroke="ink", width=1.6)
    canvas.key("window", "outline", "ink")
    _axes(canvas, window, cells, sides)
    others = ", ".join(f"{name} = {window.labels(name, [value])[1][0]}" for name, value in cut.items())
    canvas.text(cells.x, cells.bottom + 14, f"at {others}" if others else "", colour="muted", size=11)

    names, drawn = loop_names(window.main), list(sides)
    first = (
        context.region_plan.scop.statements.index(window.main),
        *(cut[n] if n in cut else sides[n][0] for n in names),
    )
    down, across = (
        (0, *(sides[n].step if n in some else 0 for n in names)) for some in (drawn[:-1], drawn[-1:])
    )
    canvas.target(cells, "iteration", "the domain", first, across, down)
    is_sampled = any(side.step > 1 for side in sides.values())
    remarks = (["is sampled"] if is_sampled else []) + (["has gaps too fine to draw"] if has_gaps else [])
    return cells.bottom + 16, f"The domain {' and '.join(remarks)}." if remarks else ""


def _areas(
    canvas: Canvas, context: TabContext, window: Window, cells: Cells, values: Mapping[str, Any]
) -> bool:
    """Fill in the domain and the selection, and return whether gaps too fine to draw were filled."""
    focus, (inside, launched, lit) = context.focus, np.zeros((3, *cells.shape), bool)
    deepest = [f.statement for f in window.families if len(f.statement.loops) == len(window.names)]
    for statement in dict.fromkeys([window.main, *deepest]):
        at = [values[name] for name in loop_names(statement)]
        mask = np.broadcast_to(context.sample.holds(statement.domain, at), cells.shape)
        if statement is window.main:
            tiles = window.tiles(statement, at, mask)
        inside |= mask
        launched |= mask & focus.launched(statement, at)
        lit |= mask & focus.lit(statement, at) & (not context.state.pair)
    if has_gaps := _is_ragged(inside):
        latest = np.maximum.accumulate(np.where(tiles >= 0, np.arange(cells.shape[1]), 0), axis=1)
        tiles = np.where(_solid(tiles >= 0), np.take_along_axis(tiles, latest, axis=1), -1)
    inside, launched, lit = (_solid(each) if _is_ragged(each) else each for each in (inside, launched, lit))
    canvas.shapes(cells.filled(inside), "tint")
    if focus.thread and not focus.element and launched.any() and (launched != inside).any():
        canvas.shapes(cells.filled(launched), "launch")
        canvas.key(launch_name(focus.thread, focus.sample), "box", "launch")
    canvas.shapes(cells.filled(lit, least=2.5), "lit")
    changes = ((np.diff(tiles, axis=d) != 0).sum(axis=d).max(initial=0) for d in (0, 1))
    if tiles.max() > 0 and max(changes) <= _OUTLINED:
        canvas.shapes(cells.borders(tiles, tiles >= 0), stroke="tile", width=1.2)
        canvas.key("tile", "line", "tile")
        _name_tiles(canvas, context, window, cells, tiles, values)
    canvas.shapes([cells.frame], stroke="faint")
    return has_gaps


def _is_ragged(mask: Mask) -> bool:
    return int((mask[:, 1:] > mask[:, :-1]).sum()) > _MOST_RUNS + len(mask)


def _solid(mask: Mask) -> Mask:
    """A mask with each row filled between its first and last set cells."""
    return np.logical_or.accumulate(mask, axis=1) & np.logical_or.accumulate(mask[:, ::-1], axis=1)[:, ::-1]


def _name_tiles(
    canvas: Canvas,
    context: TabContext,
    window: Window,
    cells: Cells,
    tiles: NDArray[np.int64],
    values: Mapping[str, Any],
) -> None:
    """Label each tile that has room with its block, or in a wavefront with its launch."""
    kernel, numbers = context.region_plan.kernel_of.get(window.main), np.unique(tiles[tiles >= 0])
    has_own_tiles = any(level.is_tile for level in levels(context.region_plan.paths[window.main]))
    if kernel is None or len(numbers) > 30 or (has_own_tiles and not kernel.is_wavefront):
        return
    at = [np.broadcast_to(values[name], cells.shape) for name in loop_names(window.main)]
    for number in numbers:
        row, column = np.argwhere(own := tiles == number).mean(axis=0)
        middle = int(row), int(column)
        if own[middle] and (
            thread := context.focus.owner(window.main, tuple(int(each[middle]) for each in at))
        ):
            words = (
                ("wave", str(thread.outer[-1]))
                if kernel.is_wavefront
                else ("block", short(thread.block, len(kernel.axes)))
            )
            width, height = own[middle[0]].sum() * cells.width, own[:, middle[1]].sum() * cells.height
            lines = [" ".join(words)] if width > 6 * len("".join(words)) + 12 else list(words)
            if width > 5.6 * max(map(len, lines)) + 3 and height > 13 * len(lines) + 2:
                x, y = cells.place(row + 0.5, column + 0.5)
                for k, line in enumerate(lines):
                    canvas.text(x, y + 12 * k - 6 * (len(lines) - 1), line, "middle", "muted", 10)


def _axes(canvas: Canvas, window: Window, cells: Cells, sides: Mapping[str, range]) -> None:
    *others, last = sides
    shown = spaced(len(sides[last]), cells.width, 7 * len(str(sides[last][-1])) + 22, sides[last])
    title, labels = window.labels(last, [sides[last][k] for k in shown])
    for k, label in zip(shown, labels, strict=True):
        canvas.text(cells.place(0, k + 0.5)[0], cells.y - 10, label, "middle", "muted", 10)
    canvas.text((cells.x + cells.right) / 2, cells.y - 26, f"{title} →", "middle", font="italic")
    for name in others:
        shown = spaced(len(sides[name]), cells.height, 30, sides[name])
        title, labels = window.labels(name, [sides[name][k] for k in shown])
        for k, label in zip(shown, labels, strict=True):
            canvas.text(cells.x - 6, cells.place(k + 0.5, 0)[1], label, "end", "muted", 10)
        canvas.text(max(0, cells.x - 22 - 6.5 * len(title)), cells.y - 26, f"{title} ↓", font="italic")
