"""Small, finite samples of a region's sets, for drawing. A large set is windowed, never enumerated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import islpy as isl

from polymagic.loops import ir
from polymagic.loops.text import text
from polymagic.model.affine import number
from polymagic.model.budget import GaveUp
from polymagic.model.nest import PARAM, SET, Nest

Point = tuple[int, ...]


@dataclass(frozen=True)
class Sample:
    """Values for the parameters. `label` names those that matter."""

    values: dict[ir.Expr, int]
    context: isl.Set
    label: str

    def fix(self, points: isl.Set) -> isl.Set:
        points = points.intersect_params(self.context)
        return points.project_out(PARAM, 0, points.dim(PARAM))


def sample(nest: Nest, domain: isl.Set, size: int) -> Sample:
    """Sizes near `size` at which a domain has points."""
    for start, spread in ((size, 0), (size, 1), (size + 16, -1), (4 * size, 0), (4096, 0), (0, 0), (1, 0)):
        values = nest.parameters.sample(start, spread)
        context = nest.parameters.fixed(values)
        if not domain.intersect_params(context).is_empty():
            names = nest.parameters.names.items()
            used = {
                a
                for m, name in names
                for a in m
                if (k := domain.find_dim_by_name(PARAM, name)) >= 0 and domain.involves_dims(PARAM, k, 1)
            }
            return Sample(
                values, context, ", ".join(f"{text(a)} = {v}" for a, v in values.items() if a in used)
            )
    raise GaveUp("no small size has any iterations")


def window(points: isl.Set, widths: Sequence[int]) -> tuple[isl.Set, bool]:
    """The corner of a set that is no wider than this, and whether anything was cut off."""
    whole = points
    for d, width in enumerate(widths):
        points = points.upper_bound_val(SET, d, points.dim_min_val(d).add(number(width - 1)))
    return points, not whole.is_subset(points)


def listed(points: isl.Set) -> list[Point]:
    found: list[Point] = []
    dims = range(points.dim(SET))
    points.foreach_point(
        lambda p: found.append(tuple(p.get_coordinate_val(SET, d).to_python() for d in dims))
    )
    return sorted(found)
