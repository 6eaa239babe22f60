"""The error function and the gamma function."""

from __future__ import annotations

import math

from polymagic.codegen.elementary.coefficients import LN_TAU
from polymagic.codegen.elementary.exponentials import precise_exp, rounded_exp
from polymagic.codegen.elementary.logarithms import precise_log
from polymagic.codegen.elementary.pairs import Pair, chosen, exact_product, exact_sum
from polymagic.codegen.elementary.polynomials import polynomial, precise_polynomial
from polymagic.codegen.elementary.scaling import is_odd, power_of_two, scaled
from polymagic.codegen.elementary.tracing import (
    Term,
    all_replaced,
    apply,
    at_most,
    copysign,
    either,
    fma,
    replaced,
    where,
)

# By the width of the type: from where erf rounds to one, and from where erfc rounds to zero.
_SATURATES, _VANISHES = {32: 4.0, 64: 6.0}, {32: 10.25, 64: 27.5}


def _slope(x: Term) -> Pair:
    """`erf(x) / x`, for a size up to 1."""
    return precise_polynomial("erf", exact_product(x, x))


def _tail(size: Term) -> Term:
    """erfc from a half until it vanishes.

    As Shepherd and Laframboise found, `(x + 1/2) * exp(x*x) * erfc(x)` is nearly flat in `(x - c) / (x + c)`.
    """
    flat = precise_polynomial("erfc", (exact_sum(size, -3.0) / exact_sum(size, 3.0)).normalised())
    bell, k = precise_exp(-exact_product(size, size))
    return scaled((bell.normalised() * (flat / exact_sum(size, 0.5))).rounded(), k)


def erf(x: Term) -> Term:
    size = abs(x)

    def near_zero() -> Term:
        slope, raised = _slope(size), size * 2.0**64  # or the low product might underflow
        return fma(raised, slope.hi, raised * slope.lo) * 2.0**-64

    def far_out() -> Term:
        """Beside 1, erfc needs no pairs, and its factor may be coarser as the Gaussian falls."""
        near = at_most(size, _SATURATES[x.trace.type.bits])
        bell, k = rounded_exp(-exact_product(near, near))
        return fma(-bell, polynomial("erfcx", near - 1) * power_of_two(k), 1.0)

    return copysign(either(size < 1, near_zero, far_out), x)


def erfc(x: Term) -> Term:
    def far_out() -> Term:
        tail = _tail(at_most(abs(x), _VANISHES[x.trace.type.bits]))
        return where(x < 0, 2 - tail, tail)

    return either(abs(x) < 0.5, lambda: (_slope(x) * -x + 1.0).rounded(), far_out)


def _stirling(y: Pair) -> Pair:
    """The logarithm of the gamma function, from 8 on."""
    logarithm, inverse = precise_log(y), Pair.of(y.hi.trace.term(1.0)) / y
    series = inverse * precise_polynomial("stirling", inverse * inverse)
    return y * (logarithm - 1.0) - logarithm.times(0.5) + LN_TAU / 2 + series


def _log_gamma(x: Term) -> Pair:
    """The logarithm of the size of the gamma function, with a small absolute error.

    A small argument is raised by 8, and a negative one is reflected. Both leave a factor to divide by.
    """
    size, trace = abs(x), x.trace
    is_small, is_tiny = size < 8, size < 2.0 ** -(trace.precision + 6)
    series = _stirling(exact_sum(size, where(is_small, 8.0, 0.0))).times(copysign(1.0, x))
    ends = exact_sum(size, 7.0) * size  # each two of the eight factors give this plus a constant
    rising = chosen(is_small, ends * (ends + 6.0) * ((ends + 10.0) * (ends + 12.0)), Pair.of(trace.term(1.0)))

    def reflected() -> list[Term]:
        part = abs(size - apply("rint", size))
        divisor = precise_polynomial("sinc", exact_product(part, part)) * part * size / rising
        return [divisor.hi, divisor.lo]

    divisor = Pair(*all_replaced([rising.hi, rising.lo], x < 0, reflected, rarely=False))
    logarithm = precise_log(chosen(is_tiny, Pair.of(size), divisor.normalised()))
    return (series.times(where(is_tiny, 0.0, 1.0)) - logarithm).normalised()


def _is_pole(x: Term) -> Term:
    return (x <= 0) & apply("rint", x).equals(x)


def tgamma(x: Term) -> Term:
    significand, k = precise_exp(_log_gamma(at_most(x, 200.0)))
    size = scaled(significand.rounded(), k)
    value = where((x < 0) & is_odd(apply("floor", x)), -size, size)
    return where(_is_pole(x), where(x < 0, math.nan, copysign(math.inf, x)), value)


def lgamma(x: Term) -> Term:
    is_first = x < 1.5
    offset = x - where(is_first, 1.0, 2.0)

    def near_a_root() -> Term:
        first, second = (precise_polynomial(name, Pair.of(offset)) for name in ("lgamma1", "lgamma2"))
        return where(offset.equals(0), 0.0, (chosen(is_first, first, second) * offset).rounded())

    value = replaced(_log_gamma(x).hi, abs(offset) < 0.125, near_a_root, rarely=False)
    # An overflow in a pair gives NaN.
    return where(_is_pole(x) | (value.differs(value) & x.equals(x)), math.inf, value)
