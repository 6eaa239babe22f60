"""Takes floats apart and puts them together.

Exponents are held as floats, since few processors can convert vectors of 64-bit integers.
"""

from __future__ import annotations

import math

from polymagic.codegen.elementary.tracing import Term, all_replaced, apply, copysign, fma, replaced, where


def shifter(x: Term) -> float:
    """A number whose last place is worth 1. A sum with it is rounded to an integer, held in its low bits."""
    return math.ldexp(1.5, x.trace.precision - 1)


def nearest(x: Term, factor: float) -> Term:
    """The integer that is nearest to a product. For a huge product it is only as huge."""
    return fma(x, factor, shifter(x)) - shifter(x)


def from_integer(word: Term, less: int = 0) -> Term:
    """Convert an unsigned integer that is narrower than a significand, and take a constant from it."""
    unit = math.ldexp(1, word.trace.precision - 1)
    return (word | word.trace.bits(unit)).as_float() - (unit + less)


def power_of_two(k: Term) -> Term:
    """Two to a whole power, which must give a normal number."""
    return ((k + (shifter(k) + k.trace.emax)).as_bits() << k.trace.precision - 1).as_float()


def scaled(y: Term, k: Term) -> Term:
    """A moderate positive number times two to any whole power, rounded once.

    If `k` is far out of range, `y` may be anything.
    """
    most = k.trace.emax - 1

    def in_two_steps() -> Term:
        half = nearest(k, 0.5)
        value = y * power_of_two(half) * power_of_two(k - half)
        return where(abs(k) < 2 * most, value, where(k > 0, math.inf, 0.0))

    return replaced(y * power_of_two(k), abs(k) > most, in_two_steps)


def is_abnormal(x: Term) -> Term:
    """Whether it is anything but a positive normal number."""
    lowest = 1 << x.trace.precision - 1
    return x.as_bits() - lowest >= x.trace.bits(math.inf) - lowest


def is_regular(x: Term) -> Term:
    """Whether it is finite and not zero."""
    return (abs(x) < math.inf) & x.differs(0)


def is_negative(x: Term) -> Term:
    """Whether its sign is set, as it is in -0.0."""
    return copysign(1.0, x) < 0


def is_odd(whole: Term) -> Term:
    return (apply("rint", whole * 0.5) * 2).differs(whole)


def split(x: Term, lowest: float = math.sqrt(0.5)) -> list[Term]:
    """The `m` from `lowest` up to twice that, and the whole `k`, for which a positive `x` is `m * 2**k`."""
    trace, places = x.trace, x.trace.precision - 1

    def of_normal(x: Term, bias: int) -> list[Term]:
        moved = x.as_bits() + (trace.bits(1.0) - trace.bits(lowest))
        fraction = (moved & (1 << places) - 1) + trace.bits(lowest)
        return [fraction.as_float(), from_integer(moved >> places, less=bias)]

    def of_subnormal() -> list[Term]:
        return of_normal(x * 2.0**places, trace.emax + places)

    return all_replaced(of_normal(x, trace.emax), x < 2.0 ** (1 - trace.emax), of_subnormal)
