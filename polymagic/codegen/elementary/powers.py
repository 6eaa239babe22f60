"""Powers and roots."""

from __future__ import annotations

import math
from collections.abc import Callable

from polymagic.codegen.elementary.exponentials import precise_exp
from polymagic.codegen.elementary.logarithms import precise_log
from polymagic.codegen.elementary.pairs import Pair, exact_product
from polymagic.codegen.elementary.polynomials import polynomial
from polymagic.codegen.elementary.scaling import (
    is_abnormal,
    is_negative,
    is_odd,
    is_regular,
    nearest,
    power_of_two,
    scaled,
    split,
)
from polymagic.codegen.elementary.tracing import (
    Term,
    apply,
    at_least,
    at_most,
    copysign,
    fma,
    replaced,
    where,
)

_ROOT = 1.2599210498948732  # the cube root of 2
# `pow` gives these bits for these exponents, so a call with such a constant can do without it.
SIMPLE_POWERS: dict[float, Callable[[Term], Term]] = {
    2.0: lambda x: x * x,
    -1.0: lambda x: 1 / x,
    0.5: lambda x: where(x.equals(-math.inf), math.inf, abs(apply("sqrt", x))),
}


def power(x: Term, y: Term) -> Term:
    significand, k = precise_exp(precise_log(Pair.of(abs(x))) * y)
    size = scaled(significand.rounded(), k)
    # Zero, infinity and the simple exponents have no bits in their fractions.
    is_round = (y.as_bits() & (1 << y.trace.precision - 1) - 1).equals(0)
    return replaced(size, is_abnormal(x) | is_round | y.differs(y), lambda: _special_power(x, y, size))


def _special_power(x: Term, y: Term, size: Term) -> Term:
    """Any power, given its size if `x` is regular."""
    size = where(is_regular(x), size, where(y < 0, 1 / abs(x), abs(x)))
    is_whole = apply("rint", y).equals(y)
    value = where(is_negative(x) & is_whole & is_odd(y), -size, size)
    value = where(((x < 0) & is_regular(x) & ~is_whole) | y.differs(y), math.nan, value)
    for exponent, formula in SIMPLE_POWERS.items():
        value = where(y.equals(exponent), formula(x), value)
    return where(y.equals(0) | x.equals(1) | (x.equals(-1) & abs(y).equals(math.inf)), 1.0, value)


def cbrt(x: Term) -> Term:
    """A polynomial gives half the bits, and one step of Newton's method with an exact residual the rest."""
    m, k = split(abs(x))
    third = nearest(k, 1 / 3)
    left = fma(third, -3.0, k)
    guess = polynomial("cbrt", m - 1) * where(left < 0, 1 / _ROOT, where(left > 0, _ROOT, 1.0))
    square = exact_product(guess, guess)
    residual = fma(square.lo, guess, fma(square.hi, guess, -m * power_of_two(left)))
    root = (guess - residual / (3 * square.hi)) * power_of_two(third)
    return where(is_regular(x), copysign(root, x), x)


def hypot(x: Term, y: Term) -> Term:
    trace, x, y = x.trace, abs(x), abs(y)
    binade = (where(x < y, y, x).as_bits() & trace.bits(math.inf)).as_float()
    scale = at_most(at_least(binade, 2.0 ** (1 - trace.emax)), 2.0 ** (trace.emax - 1))
    inverse = (2 * trace.bits(1.0) - scale.as_bits()).as_float()
    first, second = (exact_product(side, side) for side in (x * inverse, y * inverse))
    length = (first + second).sqrt().rounded() * scale
    return where(x.equals(math.inf) | y.equals(math.inf), math.inf, length)
