"""Where the points of a window stand on a lattice: in the source's order, or in the schedule's."""

from __future__ import annotations

import collections
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from polymagic.scop.model import loop_names
from polymagic.views.draw.lattice import Axis
from polymagic.views.draw.window import Family, Window
from polymagic.views.model.context import TabContext
from polymagic.views.model.formula import formula
from polymagic.views.model.order import Level, levels

# The gap between tiles in scheduled order, in steps.
_GAP = 0.6
# More planes than this would be too small to read.
_MOST_PLANES = 8
Places = NDArray[np.float64]


def arranged(context: TabContext, window: Window) -> tuple[list[Axis], Places]:
    """Lay out a window's points in the chosen order, and return the axes and each point's coordinates."""
    arrange = _scheduled if context.state.order == "scheduled" else _as_written
    axes, places = _with_outsiders(context, window, *arrange(context, window))
    return _unfolded(axes, places) if len(axes) == 3 and len(axes[0].ticks) > _MOST_PLANES else (axes, places)


def _unfolded(axes: Sequence[Axis], places: Places) -> tuple[list[Axis], Places]:
    """Make each plane of a stack one line, on which the plane's rows follow one another with gaps."""
    stack, deep, across = axes
    cells = sorted(set(map(tuple, places[:, 1:].tolist())))
    rows = sorted({row for row, _ in cells})
    spots = {cell: k + _GAP * rows.index(cell[0]) for k, cell in enumerate(cells)}
    ticks = {spot: f"{deep.ticks.get(v, '')},{across.ticks.get(u, '')}" for (v, u), spot in spots.items()}
    line = Axis(f"{deep.name}, {across.name}", 0, max(ticks), ticks, is_unfolded=True)
    return [stack, line], np.array([(plane, spots[v, u]) for plane, v, u in places.tolist()])


def _with_outsiders(
    context: TabContext, window: Window, axes: Sequence[Axis], places: Places
) -> tuple[list[Axis], Places]:
    """Widen the axes for the statements that lie outside some of the drawn loops.

    Along a loop that a statement is outside, it stands just before that loop or just after.
    """
    order = context.region_plan.scop.statements.index
    inside = places[~np.isnan(places).any(axis=1)]
    for family in window.families:
        is_before = order(family.statement) < order(window.main)
        for place in places[family.first :][: len(family.points)]:
            missing = np.isnan(place)
            own = inside[(inside[:, ~missing] == place[~missing]).all(axis=1)]
            for d in np.flatnonzero(missing).tolist():
                first, last = (
                    (own[:, d].min(), own[:, d].max()) if len(own) else (axes[d].low, axes[d].low - 1)
                )
                place[d] = first - 1 if is_before else last + 1
    widened = []
    for axis, column in zip(axes, places.T, strict=True):
        low, high = column.min(initial=axis.low), column.max(initial=axis.high)
        widened.append(Axis(axis.name, low, high, dict(sorted({low: "", high: "", **axis.ticks}.items()))))
    return widened, places


def _as_written(context: TabContext, window: Window) -> tuple[list[Axis], Places]:
    axes, places = [], np.full((window.count, len(window.axes)), np.nan)
    for d, name in enumerate(window.axes):
        side = window.sides[name]
        title, labels = window.labels(name, side)
        axes.append(Axis(title, side[0], side[-1], dict(zip(side, labels, strict=True))))
        for family in window.families:
            if name in (own := loop_names(family.statement)):
                places[family.first :][: len(family.points), d] = family.points[:, own.index(name)]
    return axes, places


def _scheduled(context: TabContext, window: Window) -> tuple[list[Axis], Places]:
    """Lay out a window's points in the schedule's order.

    The axes are the first loops of the schedule that tell the points apart, with gaps between tiles.
    """
    if not window.families:
        return _as_written(context, window)
    main = max(window.families, key=lambda f: (len(f.statement.loops), f.statement is window.main))
    kept: list[Level] = []
    columns = [np.ones(len(main.points))]
    for level in (each for each in levels(context.region_plan.paths[main.statement]) if not each.is_tile):
        values = window.values(main, level)
        trial = [*columns, (values - values.min()).astype(float)]
        if len(kept) < len(window.axes) and np.linalg.matrix_rank(np.array(trial)) == len(trial):
            kept, columns = [*kept, level], trial
    if not kept:
        return _as_written(context, window)

    axes, places = [], np.full((window.count, len(kept)), np.nan)
    for d, level in enumerate(kept):
        cells = {family: own for family in window.families if (own := _cells(context, window, family, level))}
        # A later tile comes after all of an earlier one, though a wavefront's values start lower again.
        spots: dict[tuple[int, int], float] = {}
        every = sorted({cell for own in cells.values() for cell in own})
        for before, cell in zip([every[0], *every], every, strict=False):
            spots[cell] = spots.get(before, 0) + (cell[1] - before[1] if cell[0] == before[0] else 1 + _GAP)
        for family, found in cells.items():
            places[family.first :][: len(found), d] = [spots[cell] for cell in found]
        counted = formula(level.member, main.statement, context.sample)
        ticks = {spot: counted.at(value) for (_, value), spot in spots.items()}
        axes.append(Axis(counted.text + (" ∥" if level.together else ""), 0, max(ticks), ticks))
    return axes, places


def _cells(context: TabContext, window: Window, family: Family, like: Level) -> list[tuple[int, int]]:
    """The tile and the value of each of a statement's points, along its loop of that name if it has one."""
    path = levels(context.region_plan.paths[family.statement])
    named = [each for each in path if each.member.name == like.member.name and not each.is_tile]
    if not named:
        return []
    level = like if like in named else named[0]
    values = window.values(family, level)
    if level.tile:
        tiles = values // level.tile
    elif outer := [each for each in path if each.is_tile_of(level, family.statement)]:
        tiles = window.values(family, outer[0])
    else:
        tiles = np.zeros_like(values)
    return list(zip(tiles.tolist(), values.tolist(), strict=True))


def nudged(window: Window, places: Places) -> Places:
    """An offset for each point, which keeps apart the statements that have points at one place."""
    families = np.repeat(np.arange(len(window.families)), [len(family.points) for family in window.families])
    crowds = collections.defaultdict(set)
    for family, place in zip(families.tolist(), places.tolist(), strict=True):
        crowds[tuple(place)].add(family)
    sharing = sorted({family for crowd in crowds.values() if len(crowd) > 1 for family in crowd})
    parts = {family: (k + 0.5) / len(sharing) - 0.5 for k, family in enumerate(sharing)}
    return np.array([parts.get(family, 0) for family in families.tolist()], float)
