"""A picture of any isl set or map: a lattice for each of its spaces, and arrows for a map's pairs."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Mapping
from typing import Any

import islpy as isl
import numpy as np

from polymagic.codegen.llvm.backend import COMPILING
from polymagic.scop.affine import number
from polymagic.scop.budget import GaveUp, budget
from polymagic.scop.model import PARAM, SET
from polymagic.views.draw.canvas import WIDTH, Canvas
from polymagic.views.draw.lattice import STYLES, Axis, Lattice
from polymagic.views.model.points import Membership, around, bounds, chosen, least, mesh
from polymagic.views.page import Part

_BUDGET = 3_000_000
_WINDOWS = {0: (), 1: (24,), 2: (20, 20), 3: (5, 5, 6)}
_COLUMNS, _HEIGHT, _MOST_SPACES, _MOST_ARROWS = 2, 400, 8, 1500
_USUAL = 6


def picture(thing: Any, parameters: Mapping[str, int]) -> Part:
    try:
        with COMPILING, budget(_BUDGET, "drawing"):
            return _picture(*_fixed(parsed(thing), parameters))
    except GaveUp as reason:
        raise ValueError(f"it cannot be drawn, because {reason}") from None


def parsed(thing: Any) -> isl.UnionSet | isl.UnionMap:
    """A set or a map, or its text, as a union. Equality may also be written as in C and Python."""
    if isinstance(thing, str):
        kind = isl.UnionMap if "->" in re.sub("#.*", "", thing).partition("{")[2] else isl.UnionSet
        try:
            return kind(thing.replace("==", "="))
        except isl.Error:
            raise ValueError(f"this is not isl's notation for a set or a map: {thing!r}") from None
    if isinstance(thing, isl.BasicSet | isl.Set):
        return isl.UnionSet.from_set(thing)
    if isinstance(thing, isl.BasicMap | isl.Map):
        return isl.UnionMap.from_map(thing)
    if not isinstance(thing, isl.UnionSet | isl.UnionMap):
        raise TypeError(f"only an isl set or map, or its text, can be drawn, not {type(thing).__name__}")
    return thing


def _fixed(union: isl.UnionSet | isl.UnionMap, given: Mapping[str, int]) -> tuple[list[Any], str]:
    """Give a union's parameters values, and return its parts and those values as text."""
    names = [union.get_space().get_dim_name(PARAM, d) for d in range(union.get_space().dim(PARAM))]
    if unknown := [name for name in given if name not in names]:
        raise TypeError(f"there is no parameter `{unknown[0]}`")
    allowed = isl.Set.from_params(union.params().align_params(union.get_space()))
    allowed, values = allowed.move_dims(SET, 0, PARAM, 0, len(names)), {}
    for d, name in sorted(enumerate(names), key=lambda pair: pair[1] not in given):
        value = given.get(name, _USUAL)
        if name not in given and allowed.fix_val(SET, d, number(value)).is_empty() and not allowed.is_empty():
            above = allowed.lower_bound_val(SET, d, number(value))
            value = (allowed.dim_max_val(d) if above.is_empty() else above.dim_min_val(d)).to_python()
        values[name], allowed = value, allowed.fix_val(SET, d, number(value))
    equations = [f"{name} = {values[name]}" for name in names]
    union = union.intersect_params(isl.Set(f"[{', '.join(names)}] -> {{ : {' and '.join(equations)} }}"))
    listed = union.get_map_list() if isinstance(union, isl.UnionMap) else union.get_set_list()
    parts = (listed.get_at(k) for k in range(len(listed)))
    parts = (part.project_out(PARAM, 0, part.dim(PARAM)) for part in parts if not part.is_empty())
    return sorted(parts, key=str), ", ".join(equations)


def _space(points: isl.Set) -> tuple[str, int]:
    return points.get_tuple_name() or "" if points.has_tuple_name() else "", points.dim(SET)


def _picture(parts: list[Any], values: str) -> Part:
    canvas, maps = Canvas(), [part for part in parts if isinstance(part, isl.Map)]
    ends = [*(m.domain() for m in maps), *(m.range() for m in maps)] or parts
    spaces: dict[tuple[str, int], list[isl.Set]] = {}
    for points in ends:
        spaces.setdefault(_space(points), []).append(points.flatten().reset_tuple_id())
    if len(spaces) > _MOST_SPACES:
        raise GaveUp(f"it has more than {_MOST_SPACES} spaces")
    notes = [f"{values}." if values else "", "" if parts else "It is empty."]
    drawn, top, bottom = {}, 0.0, 10.0
    right, width = 300.0, WIDTH / min(_COLUMNS, max(1, len(spaces)))
    for k, ((space, sets), (shape, colour)) in enumerate(zip(spaces.items(), itertools.cycle(STYLES))):
        points, (name, rank) = functools.reduce(isl.Set.union, sets), space
        names = [sets[0].get_dim_name(SET, d) or f"i{d}" for d in range(rank)]
        whole, hidden = bounds(points), max(0, rank - 3)
        first, widths = least(points) or (), [*[1] * hidden, *_WINDOWS[rank - hidden]]
        sides = [
            side[:n] if at in side[:n] else around(at, n, side)
            for at, n, side in zip(first, widths, whole, strict=True)
        ]
        notes.append(
            f"Only a part of {name or 'it'} is drawn." if sides != whole or not points.is_bounded() else ""
        )
        at = mesh(sides)
        found = chosen(at, Membership(points)(at, {}))
        left, top = k % _COLUMNS * width, top if k % _COLUMNS else bottom
        sliced = ", ".join(
            f"{each} = {side.start}" for each, side in zip(names[:hidden], sides, strict=False)
        )
        canvas.heading(left, top + 4, " at ".join(filter(None, [name, sliced])))
        axes = [
            Axis(n, s[0], s[-1], {v: str(v) for v in s})
            for n, s in list(zip(names, sides, strict=True))[hidden:]
        ]
        # Beside another space a line stands upright, or the arrows to it would lie on one another.
        upright = [0] if rank == 1 and len(spaces) > 1 else []
        axes += [Axis("", 0, 0, {}) for _ in upright]
        lattice = Lattice(axes, (left + 50, top + 56, width - 150, _HEIGHT))
        lattice.draw_axes(canvas)
        dots = [
            canvas.dot(lattice.place(point[hidden:] + upright), shape, colour, lattice.size)
            for point in found.tolist()
        ]
        right = max(right, min(WIDTH, lattice.right + 60))
        drawn[space], bottom = (found, dots), max(bottom, lattice.bottom + 30)
    for relation in maps:
        (sources, starts), (sinks, stops) = (
            drawn[_space(each)] for each in (relation.domain(), relation.range())
        )
        mask = Membership(relation)([*(c[:, None] for c in sources.T), *(c[None, :] for c in sinks.T)], {})
        pairs = np.argwhere(np.broadcast_to(mask, (len(sources), len(sinks)))).tolist()
        notes.append(f"Only the first {_MOST_ARROWS} arrows are drawn." if len(pairs) > _MOST_ARROWS else "")
        notes.append(
            "Points that map to themselves have no arrow."
            if any(starts[a] == stops[b] for a, b in pairs)
            else ""
        )
        arrows = [(starts[a], stops[b]) for a, b in pairs[:_MOST_ARROWS] if starts[a] != stops[b]]
        canvas.arrows(arrows, "flow", 1.1 if starts is stops else 0.7)
    return canvas.picture("isl", bottom - 10, *dict.fromkeys(notes), width=round(right))
