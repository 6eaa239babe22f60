"""How hard a set is for isl, judged before isl works on it."""

from __future__ import annotations

import math

import islpy as isl

# A function that is more tangled is not given to isl at all. With `(37 * i + 101 * j) % 31`, the numbers
# in its tableau grow with every cut, and a few thousand operations take minutes.
MOST_TANGLED = 3.0
# Projecting a set eliminates its counters, which can square the number of constraints each time that a bound
# links one to another. So a region has at most so many loops one within another, and so many such bounds.
DEEPEST, MOST_LINKED = 12, 6
# Up to so many dimensions, an operation's time is mostly that of allocating.
_NARROW = 9
_LARGE_DIVISOR = 32


def tangle(function: isl.PwAff) -> float:
    """Estimate how hard a function's quotients are for isl.

    Grows with the number of quotients, their divisors, and the counters and factors that each mixes.

    `i / 2` has 0.1, `i % 32` has 0.5, and `(i + j) % 32` has 1.5.
    """
    return max((_tangle(piece) for _, piece in function.get_pieces()), default=0)


def _tangle(piece: isl.Aff) -> float:
    total = 0.0
    for quotient in map(piece.get_div, range(piece.dim(isl.dim_type.div))):
        divisor = quotient.get_denominator_val().to_python()
        scaled = quotient.scale_val(quotient.get_denominator_val())
        factors = (
            scaled.get_coefficient_val(kind, d).to_python() % divisor
            for kind in (isl.dim_type.in_, isl.dim_type.div)
            for d in range(scaled.dim(kind))
        )
        mixed = sum(math.log2(1 + min(factor, divisor - factor)) for factor in factors)
        total += max(0, mixed - 0.5) * math.log(min(divisor, _LARGE_DIVISOR), _LARGE_DIVISOR)
    return total


def price(depth: int, parameters: int, tangled: float) -> float:
    """The relative cost of one of isl's operations on a nest's dependences, which have its counters twice."""
    return max(1, (2 * depth + parameters) / _NARROW) * (1 + tangled) ** 2
