"""Derives the constants and polynomials of the elementary functions, and prints them as a module.

python scripts/coefficients.py > polymagic/codegen/elementary/coefficients.py
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import mpmath

mp = mpmath.mp.clone()
mp.prec = 320
Real = Any
PRECISIONS = {32: 24, 64: 53}
_NODES = 64


@dataclass(frozen=True)
class Approximation:
    """A function on an interval, whose error times `weight` must be below `2**-bits`.

    The weight turns it into a relative error of the final result, and is by default that of the function
    itself. The first `pairs` coefficients get two words each.
    """

    function: Callable[[Real], Real]
    low: float
    high: float
    bits: int
    weight: Callable[[Real], Real] | None = None
    pairs: int = 0


def _over_root(odd: Callable[[Real], Real]) -> Callable[[Real], Real]:
    """`odd(x) / x`, as a function of `x * x`."""
    return lambda z: odd(mp.sqrt(z)) / mp.sqrt(z)


def _odd_tail(odd: Callable[[Real], Real]) -> Callable[[Real], Real]:
    """`(odd(x) - x) / x**3`, as a function of `x * x`."""
    return lambda z: (_over_root(odd)(z) - 1) / z


def _erfcx(x: Real) -> Real:
    return mp.exp(x * x) * mp.erfc(x)


def _flat_erfc(t: Real) -> Real:
    x = 3 * (1 + t) / (1 - t)
    return (x + 0.5) * _erfcx(x)


def _stirling(inverse: Real) -> Real:
    y = 1 / inverse
    return mp.loggamma(y) - (y - 0.5) * mp.log(y) + y - mp.log(2 * mp.pi) / 2


def approximations(p: int) -> dict[str, Approximation]:
    """What to approximate for significands of `p` bits. Intervals allow for the roundings of a reduction."""
    r, s, angle = 0.3467, 0.02944, 0.625
    saturates, vanishes = {24: (4, 10.25), 53: (6, 27.5)}[p]
    return {
        "exp": Approximation(lambda x: (mp.expm1(x) - x) / x**2, -r, r, p + 3, lambda x: x**2 / mp.exp(x)),
        "expm1": Approximation(
            lambda x: (mp.expm1(x) - x - x**2 / 2) / x**3, -r, r, p + 5, lambda x: x**3 / mp.expm1(x)
        ),
        "log": Approximation(lambda z: 2 * _odd_tail(mp.atanh)(z), 0, s, p + 4, lambda z: z / 2),
        "atanh": Approximation(lambda z: 2 * _over_root(mp.atanh)(z), 0, s, p + 13, pairs=2),
        "cbrt": Approximation(lambda f: mp.cbrt(1 + f), -0.293, 0.415, p // 2 + 4),
        "sin": Approximation(_odd_tail(mp.sin), 0, angle, p + 3, lambda z: z),
        "cos": Approximation(
            lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, 0, angle, p + 5, lambda z: z**2
        ),
        "asin": Approximation(_odd_tail(mp.asin), 0, 0.25, p + 4, lambda z: z),
        "atan": Approximation(_odd_tail(mp.atan), 0, 0.25, p + 4, lambda z: z),
        "erf": Approximation(_over_root(mp.erf), 0, 1, p + 5, pairs=2),
        "erfcx": Approximation(
            lambda t: _erfcx(1 + t), 0, saturates - 1, p + 4, lambda t: mp.exp(-((1 + t) ** 2))
        ),
        "erfc": Approximation(_flat_erfc, -5 / 7, (vanishes - 3) / (vanishes + 3), p + 5, pairs=1),
        "stirling": Approximation(_over_root(_stirling), 0, 1 / 64, p + 11, mp.sqrt, pairs=1),
        "sinc": Approximation(lambda z: mp.sincpi(mp.sqrt(z)), 0, 0.25, p + 10, pairs=3),
        "lgamma1": Approximation(lambda t: mp.loggamma(1 + t) / t, -0.125, 0.125, p + 5, pairs=2),
        "lgamma2": Approximation(lambda t: mp.loggamma(2 + t) / t, -0.125, 0.125, p + 5, pairs=2),
    }


def fitted(wanted: Approximation, precision: int) -> list[list[float]]:
    """The words of each coefficient of the shortest polynomial that is accurate enough.

    Least squares at Chebyshev's nodes comes within a bit or so of the minimax polynomial. Coefficients are
    rounded from the first on, and the later ones are fitted again to make up for each rounding.
    """
    middle, radius = mp.mpf(wanted.low + wanted.high) / 2, mp.mpf(wanted.high - wanted.low) / 2
    nodes = [middle + radius * mp.cospi((k + mp.mpf(0.5)) / _NODES) for k in range(_NODES)]
    values = [wanted.function(x) for x in nodes]
    weights = [wanted.weight(x) if wanted.weight else 1 / y for x, y in zip(nodes, values, strict=True)]
    target = [w * y for w, y in zip(weights, values, strict=True)]
    columns = [weights]
    for count in itertools.count(2):
        columns.append([entry * x for entry, x in zip(columns[-1], nodes, strict=True)])
        if count < wanted.pairs + 2:
            continue
        words, errors = _rounded_fit(columns, target, wanted.pairs, precision)
        if max(map(abs, errors)) < mp.ldexp(1, -wanted.bits):
            return words
    raise AssertionError


def _rounded_fit(
    columns: list[list[Real]], target: list[Real], pairs: int, precision: int
) -> tuple[list[list[float]], list[Real]]:
    """Fit the columns to the target, and return their factors and the errors that are left.

    Gram and Schmidt's process, from the last column back, finds the part of each that later ones lack.
    """
    own: list[tuple[list[Real], Real]] = []
    for column in reversed(columns):
        for other, norm in own:
            column = _less(column, other, mp.fdot(column, other) / norm)
        own.append((column, mp.fdot(column, column)))
    found = []
    for k, (column, (part, norm)) in enumerate(zip(columns, reversed(own), strict=True)):
        best, words = mp.fdot(target, part) / norm, list[Real]()
        for _ in range(2 if k < pairs else 1):
            words.append(mp.fsub(best, mp.fsum(words), prec=precision))
        target = _less(target, column, mp.fsum(words))
        found.append([float(word) for word in words])
    return found, target


def _less(vector: list[Real], other: list[Real], factor: Real) -> list[Real]:
    return [a - factor * b for a, b in zip(vector, other, strict=True)]


def _constant(name: str, value: Callable[[], Real], bits: int) -> Iterator[str]:
    with mp.workprec(bits + 64):
        digits = f"{int(mp.ldexp(value(), bits)):X}"
    yield f"{name} = Fraction(int("
    yield from (f'    "{line}"' for line in textwrap.wrap(digits, 96))
    yield f", 16), 2**{bits})"


def _entry(name: str, bits: int, words: list[list[float]]) -> Iterator[str]:
    def spelt(word: float) -> str:
        return repr(word if bits == 64 else float(f"{word:.9g}"))

    yield f'    ("{name}", {bits}): (['
    yield from (f"        ({spelt(each[0])}, {spelt(each[1])})," for each in words if each[1:])
    yield "    ], ["
    singles = " ".join(f"{spelt(each[0])}," for each in words if not each[1:])
    yield textwrap.fill(
        singles, 110, initial_indent=" " * 8, subsequent_indent=" " * 8, break_on_hyphens=False
    )
    yield "    ]),"


def module() -> str:
    lines = [
        '"""Constants and polynomials, as `scripts/coefficients.py` derives and prints them."""',
        "",
        "from fractions import Fraction",
        "",
        "# fmt: off",
        *_constant("PI", lambda: +mp.pi, 1280),
        *_constant("LN2", lambda: mp.log(2), 128),
        *_constant("LN10", lambda: mp.log(10), 128),
        *_constant("LN_TAU", lambda: mp.log(2 * mp.pi), 128),
        "",
        "# By name and width, from the constant term on: the coefficients that are pairs, then the others.",
        "POLYNOMIALS: dict[tuple[str, int], tuple[list[tuple[float, float]], list[float]]] = {",
    ]
    for bits, precision in PRECISIONS.items():
        for name, wanted in approximations(precision).items():
            lines += _entry(name, bits, fitted(wanted, precision))
    return "\n".join([*lines, "}", ""]).replace("([\n    ], [", "([], [")


if __name__ == "__main__":
    print(module(), end="")
