"""Logarithms and inverse hyperbolic functions.

For `x = 2**k * (1 + f)` and `s = f / (2 + f)`, the logarithm is `k * log(2) + 2 * atanh(s)`.
"""

from __future__ import annotations

import math

from polymagic.codegen.elementary.coefficients import LN2, LN10
from polymagic.codegen.elementary.exponentials import is_tiny
from polymagic.codegen.elementary.pairs import (
    Pair,
    chosen,
    exact_product,
    exact_sum,
    ordered_fma,
    plus_multiple,
)
from polymagic.codegen.elementary.polynomials import polynomial, precise_polynomial
from polymagic.codegen.elementary.scaling import is_abnormal, split
from polymagic.codegen.elementary.tracing import Operand, Term, copysign, fma, replaced, where


def _log(x: Pair, doublings: Operand = 0.0) -> Pair:
    """The logarithm of a positive `x * 2**doublings`, with two bits to spare.

    `2 * s` is `f - f*f/2 + s*f*f/2`, so the rounding of `s` only reaches terms of the third order.
    """
    m, k = split(x.hi)
    f = m - 1
    s, half = f / (m + 1), 0.5 * f
    head, square = ordered_fma(-half, f, f), s * s
    total = plus_multiple(head.corrected(x.lo / x.hi), k + doublings, LN2)
    return Pair(total.hi, fma(s, fma(square, polynomial("log", square), half * f), total.lo))


def precise_log(x: Pair) -> Pair:
    """The logarithm of a positive number, with the dozen more bits that an exponential of it can use up."""
    m, k = split(x.hi)
    f, inverse = m - 1, 1 / (m + 1)
    quotient = f * inverse
    s = Pair(quotient, fma(-quotient, f, fma(-2.0, quotient, f)) * inverse)
    return plus_multiple((precise_polynomial("atanh", s * s) * s).corrected(x.lo / x.hi), k, LN2)


def _finished(x: Term, logarithm: Pair) -> Term:
    """Round the logarithm of `x`, or give the special value if `x` has no finite one."""
    value = logarithm.rounded()

    def special() -> Term:
        return where(x > 0, where(x < math.inf, value, x), where(x.equals(0), -math.inf, math.nan))

    return replaced(value, is_abnormal(x), special)


def log(x: Term) -> Term:
    return _finished(x, _log(Pair.of(x)))


def log2(x: Term) -> Term:
    return _finished(x, _log(Pair.of(x)) * (1 / LN2))


def log10(x: Term) -> Term:
    return _finished(x, _log(Pair.of(x)) * (1 / LN10))


def log1p(x: Term) -> Term:
    whole = exact_sum(x, 1.0)
    return where(is_tiny(x), fma(-0.5 * x, x, x), _finished(whole.hi, _log(whole)))


def _area(size: Term, shift: float) -> Term:
    """`log(size + sqrt(size**2 + shift))`, which for a large size is `log(2 * size)`."""
    is_large = size > 2.0 ** (size.trace.precision // 2 + 4)
    root = (exact_product(size, size) + shift).normalised().sqrt()
    whole = chosen(is_large, Pair.of(size), root + size)
    return _finished(whole.hi, _log(whole, where(is_large, 1.0, 0.0)))


def asinh(x: Term) -> Term:
    return where(is_tiny(x), x, copysign(_area(abs(x), 1.0), x))


def acosh(x: Term) -> Term:
    return where(x < 1, math.nan, _area(x, -1.0))


def atanh(x: Term) -> Term:
    size = abs(x)
    ratio = exact_sum(size, 1.0) / exact_sum(-size, 1.0)
    return where(is_tiny(x), x, copysign(1.0, x) * 0.5 * _finished(ratio.hi, _log(ratio)))
