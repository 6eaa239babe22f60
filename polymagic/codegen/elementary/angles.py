"""The inverse trigonometric functions: a multiple of pi/4, plus an odd polynomial of at most a half."""

from __future__ import annotations

import math

from polymagic.codegen.elementary.coefficients import PI
from polymagic.codegen.elementary.pairs import Pair, chosen, ordered_sum, plus_multiple
from polymagic.codegen.elementary.polynomials import polynomial
from polymagic.codegen.elementary.scaling import is_negative
from polymagic.codegen.elementary.tracing import Term, all_replaced, copysign, fma, where


def _arcsine(size: Term) -> tuple[Pair, Term]:
    """The arcsine of a number up to a half, or else its arccosine, and whether it is the first."""
    is_small = size <= 0.5
    square = where(is_small, size * size, fma(size, -0.5, 0.5))
    sine = chosen(is_small, Pair.of(size), Pair.of(square).sqrt())
    angle = Pair(sine.hi, fma(sine.hi * square, polynomial("asin", square), sine.lo))
    return angle.times(where(is_small, 1.0, 2.0)), is_small


def asin(x: Term) -> Term:
    angle, is_small = _arcsine(abs(x))
    whole = plus_multiple(angle.times(where(is_small, 1.0, -1.0)), where(is_small, 0.0, 1.0), PI / 2)
    return copysign(whole.rounded(), x)


def acos(x: Term) -> Term:
    angle, is_small = _arcsine(abs(x))
    sign = copysign(1.0, x)
    quarters = where(is_small, 1.0, 1 - sign)
    return plus_multiple(angle.times(where(is_small, -sign, sign)), quarters, PI / 2).rounded()


def _moderate(small: Term, large: Term) -> list[Term]:
    """Two sides with the same angle, whose sum, quotient and its remainder stay in range."""
    trace = small.trace
    is_huge = large > 2.0 ** (trace.emax - 3)

    def rescaled() -> list[Term]:
        factor = where(large < 2.0 ** (trace.emax // 2), 2.0 ** (2 * trace.precision + 8), 0.125)
        is_infinite = large.equals(math.inf)
        lesser = where(small.equals(math.inf), 1.0, small * where(is_infinite, 0.0, factor))
        return [lesser, where(is_infinite | large.equals(0), 1.0, large * factor)]

    return all_replaced(
        [small, large], is_huge | (small < 2.0 ** (trace.precision + 8 - trace.emax)), rescaled
    )


def atan2(y: Term, x: Term) -> Term:
    """Reflect the point into the first octant, and measure from the axis or from the diagonal."""
    is_steep, is_left = abs(x) < abs(y), is_negative(x)
    small, large = _moderate(where(is_steep, abs(x), abs(y)), where(is_steep, abs(y), abs(x)))
    is_diagonal = small + small > large
    rise = where(is_diagonal, small - large, small)
    run = ordered_sum(large, where(is_diagonal, small, 0.0))
    slope = Pair.of(where(is_steep ^ is_left, -rise, rise)) / run
    eighths = where(is_diagonal, 1.0, where(is_steep, 2.0, 0.0))
    square = slope.hi * slope.hi
    # The factor is near enough to the derivative, 1 / (1 + square).
    head = Pair(slope.hi, slope.lo * fma(square, -0.8, 1.0))
    total = plus_multiple(head, where(is_left, 4 - eighths, eighths), PI / 4)
    return copysign(total.hi + fma(slope.hi * square, polynomial("atan", square), total.lo), y)


def atan(x: Term) -> Term:
    return atan2(x, x.trace.term(1.0))
