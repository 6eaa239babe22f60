"""Boxes around sets of points, as expressions of the parameters.

They come from the constraints that are left when the other dimensions are eliminated over the
rationals. isl's exact extremes can have dozens of pieces where these have a `min` or a `max`.
"""

from __future__ import annotations

from dataclasses import dataclass

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import const, fold, op, select
from polymagic.scop.budget import GaveUp
from polymagic.scop.model import SET
from polymagic.scop.native import Native


@dataclass(frozen=True)
class Side:
    """The range of a bounding box along one dimension.

    `most` is the greatest extent that it can have, if any, and `reach` bounds the ends' magnitude. `shadow`
    holds all values from `first` up to `stop`.
    """

    first: ir.Expr
    stop: ir.Expr
    most: int | None
    reach: int
    shadow: isl.Set

    @property
    def extent(self) -> ir.Expr:
        return op("sub", self.stop, self.first)


def relaxed(points: isl.Set) -> isl.Set:
    return points.remove_divs().coalesce().remove_redundancies()


def nonempty(points: isl.Set) -> isl.Set:
    """The parameters for which there are points, and perhaps a few more."""
    return relaxed(points.remove_dims(SET, 0, points.dim(SET))).params()


def _ends(piece: isl.BasicSet) -> tuple[list[isl.Aff], list[isl.Aff]]:
    """The lower and the upper bounds on the one dimension of a convex set."""
    lows, highs = [], []
    for constraint in piece.get_constraints():
        factor = constraint.get_coefficient_val(SET, 0)
        if not factor.is_zero():
            rest = constraint.get_aff().set_coefficient_val(isl.dim_type.in_, 0, 0)
            bound = (
                rest.neg().scale_down_val(factor.abs())
                if factor.is_pos()
                else rest.scale_down_val(factor.abs())
            )
            bound = bound.project_domain_on_params()
            if factor.is_pos() or constraint.is_equality():
                lows.append(bound.ceil())
            if factor.is_neg() or constraint.is_equality():
                highs.append(bound.floor())
    if not (lows and highs):
        raise GaveUp("a loop has no bound")
    return lows, highs


def side(points: isl.Set, dimension: int, native: Native) -> Side:
    """One side of a box around relaxed points. It means something only where they are `nonempty`."""
    after = points.dim(SET) - dimension - 1
    line = relaxed(points.remove_dims(SET, dimension + 1, after).remove_dims(SET, 0, dimension))
    pieces, anywhere = line.get_basic_sets(), nonempty(line)
    firsts, stops, reach = [], [], 0
    for piece in pieces:
        ends = [[native.value(bound) for bound in bounds] for bounds in _ends(piece)]
        reach = max(reach, *(magnitude + 1 for bounds in ends for _, magnitude in bounds))
        first, last = (
            fold(name, [e for e, _ in bounds]) for name, bounds in zip(("max", "min"), ends, strict=True)
        )
        present = native.holds(nonempty(piece.to_set()).gist(anywhere))
        firsts.append(select(present, first, 1 << 61))
        stops.append(select(present, op("add", last, 1), -(1 << 61)))
    if not pieces:
        return Side(const(0), const(0), 1, 0, isl.Set.universe(line.get_space()))
    widest = isl.Map.from_domain_and_range(line, line).deltas().dim_max_val(0)
    most = int(widest.to_python()) + 1 if widest.is_int() else None
    shadow = (
        line.drop_constraints_not_involving_dims(SET, 0, 1)
        if len(pieces) == 1
        else isl.Set.universe(line.get_space())
    )
    return Side(fold("min", firsts), fold("max", stops), most, reach, shadow)
