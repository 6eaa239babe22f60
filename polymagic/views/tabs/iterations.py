"""Iterations: the whole domain with its tiles, beside a window of its points and their dependences."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator

import numpy as np

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import statements
from polymagic.scop.model import loop_names
from polymagic.views import page
from polymagic.views.draw import overview
from polymagic.views.draw.arrangement import Places, arranged, nudged
from polymagic.views.draw.canvas import WIDTH, Canvas, Cells
from polymagic.views.draw.lattice import STYLES, Lattice
from polymagic.views.draw.window import Window
from polymagic.views.model.context import TabContext
from polymagic.views.model.points import mesh
from polymagic.views.model.region_plan import title_of

_TOP, _HEIGHT = 66, 390
# By the number of axes, the length of all arrows, in pixels, up to which they can be told apart.
_LEGIBLE, _MOST_ARROWS = {1: 5_000, 2: 22_000, 3: 8_000}, 2500
_KINDS = {"flow": "a value flows", "reuse": "memory is reused"}


def tab(context: TabContext) -> Iterator[page.Part]:
    yield page.controls([*context.nest_controls(), order_control(context)])
    window = Window(context)
    yield page.controls(list(_controls(context, window)))
    yield picture(context, window)


def order_control(context: TabContext) -> page.Control:
    return page.switch("order", "order", ("source", "scheduled"), context.state.order)


def _controls(context: TabContext, window: Window) -> Iterator[page.Control]:
    names, axes = {name: name for name in window.names}, window.axes
    if len(names) > 1:
        yield page.menu("down", "down", names, axes[0])
        yield page.menu("across", "across", names, axes[-1])
    if len(names) > 2:
        yield page.menu("depth", "depth", {"": "none", **names}, axes[1] if len(axes) == 3 else "")
    if len(axes) == 3 and len(arranged(context, window)[0]) == 3:
        yield page.slider("turn", "turn", -60, 60, context.state.turn, f"{context.state.turn}°")
    for name in (name for name in names if name not in overview.plane(context, window)):
        whole, side = window.whole[name], window.sides[name]
        if len(side) < len(whole):
            label, shown = (
                f"{name} {'from' if name in axes else 'at'}",
                window.labels(name, side[:1])[1],
            )
            yield page.slider(
                f"corner:{name}", label, whole.start, whole.stop - len(side), side.start, shown[0]
            )


def picture(context: TabContext, window: Window) -> page.Part:
    canvas = Canvas()
    bottom, of_domain = overview.draw(canvas, context, window, _TOP)
    scheduled = context.state.order == "scheduled"
    axes, places = arranged(context, window)
    left = 385
    room = WIDTH - left - (75 if len(axes) == 3 else 12)
    nudges = nudged(window, places)
    stretch = len(np.unique(nudges)) if window.has_lines and len(axes) > 1 else 1
    height = _HEIGHT * (1.3 if axes[0].high - axes[0].low > 22 else 1)
    lattice = Lattice(axes, (left, _TOP, room, height), context.state.turn, stretch)
    is_all = all(window.sides[name] == whole for name, whole in window.whole.items())
    canvas.heading(345, 12, f"{'Its points' if is_all else 'The window'}, in {context.state.order} order")
    is_unfolded = axes[-1].is_unfolded
    if is_unfolded:
        lattice.draw_lines(canvas)
    lattice.draw_axes(canvas)
    if not scheduled:
        _outline_tiles(canvas, context, window, lattice)
    _dots(canvas, context, window, lattice, places, nudges)
    spots = np.array([lattice.place(*each) for each in zip(places.tolist(), nudges, strict=True)])
    remark = _arrows(canvas, context, window, spots, _LEGIBLE[3 if is_unfolded else len(axes)])
    sliced = [
        f"{n} = {window.labels(n, window.sides[n])[1][0]}" for n in window.names if n not in window.axes
    ]
    return canvas.picture(
        "iterations",
        max(bottom, lattice.bottom) + 12,
        context.sizes_note(),
        *_sealed(window),
        f"Sliced at {', '.join(sliced)}." if sliced else "",
        of_domain,
        "Each plane of three loops is unfolded into a line." if is_unfolded else "",
        "A loop with ∥ is parallel." if any("∥" in axis.name for axis in axes) else "",
        f"{window.left_out} more statements are left out." if window.left_out else "",
        remark,
    )


def _sealed(window: Window) -> Iterator[str]:
    for statement in (family.statement for family in window.families):
        loops = (s.source for s in statements(statement.body) if isinstance(s, ir.For | ir.While))
        if names := ", ".join(dict.fromkeys(loop.name for loop in loops if loop and not loop.hidden)):
            yield f"Each point of {statement.name} runs all of loop {names}, which is outside the model."


def _outline_tiles(canvas: Canvas, context: TabContext, window: Window, lattice: Lattice) -> None:
    sides = [window.sides[name] for name in window.axes]
    grids = dict(zip(window.axes, mesh(sides), strict=True))
    at = [grids.get(name, window.sides[name].start) for name in loop_names(window.main)]
    tiles = window.tiles(window.main, at, context.sample.holds(window.main.domain, at))
    if tiles.max() <= 0:
        return
    planes, rows, columns = [range(1), range(1), *sides][-3:]
    cells = Cells(columns.start - 0.5, rows.start - 0.5, 1, 1, (len(rows), len(columns)))
    for plane, own in zip(planes, tiles.reshape(-1, *cells.shape), strict=True):
        paths = ([(plane, y, x)[-len(sides) :] for x, y in path] for path in cells.borders(own, own >= 0))
        if len(sides) == 1:
            ends = (lattice.place(path[0]) for path in paths)
            canvas.shapes(([(x, y - 14), (x, y + 14)] for x, y in ends), stroke="tile", width=1.2)
        else:
            canvas.shapes(map(lattice.path, paths), stroke="tile", width=1.2)
    canvas.key("tile", "line", "tile")


def _dots(
    canvas: Canvas, context: TabContext, window: Window, lattice: Lattice, places: Places, nudges: Places
) -> None:
    focus, order = context.focus, context.region_plan.scop.statements
    size = lattice.size * (0.8 if nudges.any() and lattice.stretch == 1 else 1)
    for family, (shape, colour) in zip(window.families, STYLES, strict=False):
        statement = family.statement
        canvas.key(title_of(statement), shape, colour)
        lit = np.broadcast_to(
            focus.lit(statement, family.at) & (not context.state.pair), len(family.points)
        ).tolist()
        for k, point in enumerate(map(tuple, family.points.tolist())):
            canvas.dot(
                lattice.place(places[family.first + k], nudges[family.first + k]), shape, colour, size,
                at=[order.index(statement), *point], label=focus.name(statement, point),
                step=window.steps[family.first + k], lit=lit[k],
                ringed=focus.kind == "iteration" and focus.iteration == (statement, point),
            )  # fmt: skip
    if (focus.element or focus.thread) and not context.state.pair:
        canvas.key(focus.lit_label, "halo", "lit")


def _arrows(canvas: Canvas, context: TabContext, window: Window, spots: Places, legible: float) -> str:
    """Draw the dependences between the dots at `spots`, and return a remark for the caption."""
    found, pick, pair = list(window.dependences()), context.state.pick, context.state.pair
    centre = window.number(pick.at) if pick and context.focus.kind == "iteration" else None
    # The arrows of values are the last to go.
    lengths = {kind: sum(math.dist(spots[a], spots[b]) for k, a, b in found if k == kind) for kind in _KINDS}
    is_roomy = sum(lengths.values()) <= (legible / 2 if lengths["flow"] else legible)
    everywhere = set(_KINDS) if is_roomy else {"flow"} if 0 < lengths["flow"] <= legible else set()
    crowded = any(kind not in everywhere for kind, *_ in found)
    if crowded and centre is None:
        centre = collections.Counter(end for _, *ends in found for end in ends).most_common(1)[0][0]

    for kind, label in reversed(_KINDS.items()):
        own = [pair for each, *pair in found if each == kind]
        rest = [each for each in own if centre not in each]
        canvas.arrows(rest[:_MOST_ARROWS], kind, 1.1, hidden=kind not in everywhere, faded=bool(pair))
        canvas.arrows([each for each in own if centre in each], kind, 1.9 if pick else 1.3, faded=bool(pair))
        if own:
            canvas.key(label, "arrow", kind)
    what = "Reuse is" if everywhere else "Dependences are"
    remark = f"{what} drawn for one point only." if crowded else ""
    if not context.region_plan.scop.dependences:
        remark = "No iteration depends on another."
    if pair:
        source, sink = window.number(pair.source), window.number(pair.sink)
        if source is None or sink is None:
            return f"{remark} An end of the selected dependence is outside the window."
        colour = "illegal" if pair.illegal else "ink"
        canvas.arrows([(source, sink)], colour, 2.8)
        canvas.key(
            "the schedule would break this" if pair.illegal else "the selected dependence", "arrow", colour
        )
    return remark
