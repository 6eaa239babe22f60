"""isl's sets and functions as NumPy code, which answers for a whole window of points at once."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import islpy as isl
import numpy as np
from numpy.typing import NDArray

from polymagic.scop.affine import number
from polymagic.scop.model import IN, PARAM, SET

Point = tuple[int, ...]
# An integer or an array of them for each dimension. The arrays broadcast against each other.
Coordinates = Sequence[Any]
Mask = NDArray[np.bool_]
Params = Mapping[str, int]
_DIV = isl.dim_type.div


class _Form:
    """A quasi-affine expression as a NumPy function, rounded down."""

    def __init__(self, aff: isl.Aff) -> None:
        self._denominator = aff.get_denominator_val().to_python()
        whole = aff.scale_val(aff.get_denominator_val()) if self._denominator > 1 else aff

        def terms(kind: isl.dim_type) -> list[tuple[int, int]]:
            factors = (whole.get_coefficient_val(kind, d).to_python() for d in range(whole.dim(kind)))
            return [(d, factor) for d, factor in enumerate(factors) if factor]

        self._constant = whole.get_constant_val().to_python()
        self._params = [(whole.get_dim_name(PARAM, d), factor) for d, factor in terms(PARAM)]
        self._dimensions = terms(IN)
        self._floors = [(_Form(whole.get_div(d)), factor) for d, factor in terms(_DIV)]

    def __call__(self, at: Coordinates, params: Params) -> Any:
        total = self._constant + sum(params[name] * factor for name, factor in self._params)
        total = total + sum(at[d] * factor for d, factor in self._dimensions)
        total = total + sum(form(at, params) * factor for form, factor in self._floors)
        return total // self._denominator if self._denominator > 1 else total


def shape_of(at: Coordinates) -> tuple[int, ...]:
    return np.broadcast_shapes(*map(np.shape, at))


class Membership:
    """An isl set as a NumPy function that tells which points are in it.

    A map is the set of its pairs, with the input's coordinates first.
    """

    def __init__(self, points: isl.Set | isl.Map) -> None:
        points = points.wrap().flatten() if isinstance(points, isl.Map) else points
        self._pieces = [
            [(_Form(c.get_aff()), c.is_equality()) for c in piece.get_constraints()]
            for piece in points.compute_divs().get_basic_sets()
        ]

    def __call__(self, at: Coordinates, params: Params) -> Mask:
        found = np.zeros(shape_of(at), bool)
        for piece in self._pieces:
            tests = (form(at, params) == 0 if equal else form(at, params) >= 0 for form, equal in piece)
            found |= functools.reduce(operator.and_, tests, True)
        return found


class Function:
    """A piecewise quasi-affine function of isl's, as a NumPy function.

    Where it is not defined, its value means nothing.
    """

    def __init__(self, function: isl.PwAff) -> None:
        pieces = function.get_pieces()
        self._first = _Form(pieces[0][1]) if pieces else None
        self._others = [(Membership(where), _Form(aff)) for where, aff in pieces[1:]]

    def __call__(self, at: Coordinates, params: Params) -> NDArray[np.int64]:
        value = np.zeros(shape_of(at), np.int64)
        if self._first:
            value += self._first(at, params)
        for where, form in self._others:
            value = np.where(where(at, params), form(at, params), value)
        return value


def bounds(points: isl.Set, reach: int = 64) -> list[range]:
    """The box around a set that has points and no parameters. An open end is `reach` from the other."""
    sides = []
    for d in range(points.dim(SET)):
        low, high = (
            v.to_python() if v.is_int() else None for v in (points.dim_min_val(d), points.dim_max_val(d))
        )
        if low is None:
            low = 0 if high is None else high - reach + 1
        sides.append(range(low, low + reach if high is None else high + 1))
    return sides


def hull(boxes: Iterable[Sequence[range]]) -> list[range]:
    return [
        range(min(s.start for s in sides), max(s.stop for s in sides)) for sides in zip(*boxes, strict=True)
    ]


def short(index: Point, axes: int) -> str:
    """The text of a block's or a thread's index, along only the axes that a kernel uses."""
    return str(index[:axes] if axes > 1 else index[0])


def around(centre: int, width: int, whole: range) -> range:
    """A window of at most `width` values of a range, near its `centre`."""
    start = max(whole.start, min(centre - width // 2, whole.stop - width))
    return range(start, min(start + width, whole.stop))


def mesh(sides: Sequence[range]) -> list[NDArray[np.int64]]:
    return list(np.ix_(*(np.arange(side.start, side.stop, side.step) for side in sides)))


def chosen(at: Coordinates, mask: Mask) -> NDArray[np.int64]:
    """The points for which a mask is set, a row each, in lexicographic order if they are a mesh."""
    columns = [np.broadcast_to(each, mask.shape)[mask] for each in at]
    return np.array(columns, np.int64).reshape(len(at), int(mask.sum())).T


def pinned(points: isl.Set, values: Iterable[int], first: int = 0) -> isl.Set:
    for d, value in enumerate(values, first):
        points = points.fix_val(SET, d, number(int(value)))
    return points


def least(points: isl.Set) -> Point | None:
    """The first point of a set that has no parameters, or any if there is no first."""
    if points.is_empty():
        return None
    point = (points.lexmin() if points.is_bounded() else points).sample_point()
    return tuple(point.get_coordinate_val(SET, d).to_python() for d in range(points.dim(SET)))


def first_few(points: isl.Set, most: int) -> list[Point]:
    found: list[Point] = []
    while len(found) < most and (point := least(points)) is not None:
        found.append(point)
        points = points.subtract(pinned(isl.Set.universe(points.get_space()), point))
    return found


def as_set(points: NDArray[np.int64]) -> isl.Set:
    """Make an isl set of points in lexicographic order, as a union of few boxes."""
    rank = points.shape[1]
    if not len(points):
        return isl.Set(f"{{ {[0] * rank} : false }}")
    breaks = np.flatnonzero((np.diff(points, axis=0) != (np.arange(rank) == rank - 1)).any(axis=1))
    runs = zip(points[[0, *breaks + 1]].tolist(), points[[*breaks, -1]].tolist(), strict=True)
    boxes = [list(zip(first, last, strict=True)) for first, last in runs]
    for d in reversed(range(rank - 1)):
        merged: list[list[tuple[int, int]]] = []
        for box in sorted(boxes, key=lambda box: (box[:d], box[d + 1 :], box[d])):
            last = merged[-1] if merged else None
            if last and last[d][1] + 1 == box[d][0] and (last[:d], last[d + 1 :]) == (box[:d], box[d + 1 :]):
                last[d] = last[d][0], box[d][1]
            else:
                merged.append(box)
        boxes = merged
    pieces = ("[" + ", ".join(f"{low}:{high}" for low, high in box) + "]" for box in boxes)
    return isl.Set(f"{{ {'; '.join(pieces)} }}")
