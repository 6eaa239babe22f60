"""The functions of the C library that have only one right result."""

from __future__ import annotations

import math

from polymagic.codegen.elementary.scaling import is_regular, scaled, split
from polymagic.codegen.elementary.tracing import Term, all_replaced, apply, copysign, fma, repeated, where


def round_away(x: Term) -> Term:
    """C's `round`. With a whole half, the sum for the number just below it would be rounded up to 1."""
    return apply("trunc", x + copysign(0.5 - 2.0 ** -(x.trace.precision + 1), x))


def fdim(x: Term, y: Term) -> Term:
    return where(x <= y, 0.0, x - y)


def logb(x: Term) -> Term:
    _, k = split(abs(x), lowest=1.0)
    return where(is_regular(x), k, where(x.equals(0), -math.inf, abs(x)))


def ldexp(x: Term, n: Term) -> Term:
    m, k = split(abs(x))
    return where(is_regular(x), copysign(scaled(m, k + n.converted()), x), x)


def nextafter(x: Term, y: Term) -> Term:
    bits, least = x.as_bits(), x.trace.term(1, x.trace.word).as_float()
    step = where((x < y) ^ (x < 0), bits + 1, bits - 1).as_float()
    return where(
        (x < y) | (x > y), where(x.equals(0), copysign(least, y), step), where(x.equals(y), y, x + y)
    )


def _modulo(size: Term, divisor: Term) -> Term:
    """The remainder of two sizes, by long division with digits nearly as wide as a significand."""
    digit = size.trace.precision - 3

    def step(rest: Term) -> Term:
        def shifted() -> list[Term]:
            multiple = scaled(split(divisor)[0], split(rest)[1] - digit)
            return [multiple, rest / multiple]

        ratio = rest / divisor
        multiple, ratio = all_replaced([divisor, ratio], ratio > 2.0 ** (digit + 2), shifted)
        left = fma(-apply("trunc", ratio), multiple, rest)
        return where(left < 0, left + multiple, left)

    start = where((size < math.inf) & (divisor > 0), size, math.nan)
    return repeated(start, lambda rest: rest >= divisor, step)


def fmod(x: Term, y: Term) -> Term:
    return copysign(_modulo(abs(x), abs(y)), x)


def remainder(x: Term, y: Term) -> Term:
    divisor = abs(y)
    rest = _modulo(abs(x), divisor + divisor)
    once = rest - divisor
    nearest = where(rest + rest > divisor, where(once + once >= divisor, once - divisor, once), rest)
    return nearest * copysign(1.0, x)
