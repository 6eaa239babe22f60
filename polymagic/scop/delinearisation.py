"""Recovers the dimensions of flat subscripts: `i * m + j` is element `[i][j]` of rows of `m`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Poly

_SHORTEST_CONSTANT_ROW = 16


def recover(
    subscripts: Sequence[Poly], varies: Callable[[ir.Expr], bool], constant_rows: bool = False
) -> tuple[list[Poly], list[list[Poly]]]:
    """Split flat subscripts into dimensions.

    It returns the row lengths, outermost first, and each subscript's indices, of which there is one more.

    Nothing is assumed: the indices always add up to the subscript. They tell elements apart only while each
    inner index spans less than its row, and they may still not be affine.
    """
    lengths: list[Poly] = []
    outer = list(subscripts)
    inner: list[list[Poly]] = [[] for _ in outer]
    while (length := _row_length(outer, varies, constant_rows)) is not None:
        lengths.insert(0, length)
        for k, subscript in enumerate(outer):
            outer[k], column = divmod(subscript, length)
            if length.constant:  # `(i + 1) * 100 - 1` is column -1 of the next row, or the last of this one
                rows = (column.terms.get((), 0) + length.constant // 2) // length.constant
                outer[k], column = outer[k] + rows, column - length * rows
            elif (factor := math.gcd(*length.terms.values())) > 1:  # `3 * m` is a row of `2 * m` and a half
                rows = divmod(column * factor, length)[0].terms.get((), 0) // factor
                outer[k], column = outer[k] + rows, column - length * rows
            inner[k].insert(0, column)
    return lengths, [[first, *rest] for first, rest in zip(outer, inner, strict=True)]


def _row_length(
    subscripts: Sequence[Poly], varies: Callable[[ir.Expr], bool], constant_rows: bool
) -> Poly | None:
    factors = [factor for s in subscripts for monomial, factor in s.collect(varies).items() if monomial]
    if symbolic := [factor for factor in factors if factor.degree]:
        simplest = min(symbolic, key=lambda factor: (factor.degree, len(factor.terms)))
        content = math.gcd(*simplest.terms.values()) * (1 if simplest.leading()[1] > 0 else -1)
        primitive = Poly((monomial, factor // content) for monomial, factor in simplest.terms.items())
        multiples = [c for factor in symbolic for c in divmod(factor, primitive)[0].terms.values()]
        return primitive * math.gcd(*multiples)
    sizes = [abs(factor.constant or 0) for factor in factors]
    long = [size for size in sizes if size >= _SHORTEST_CONSTANT_ROW]
    if constant_rows and len(long) < len(sizes) and math.gcd(*long) >= _SHORTEST_CONSTANT_ROW:
        return Poly.of(math.gcd(*long))
    return None


def strides(lengths: Sequence[Poly]) -> list[Poly]:
    return [math.prod(lengths[d:], start=Poly.of(1)) for d in range(len(lengths) + 1)]
