"""Evaluates the polynomials of `coefficients`."""

from __future__ import annotations

from polymagic.codegen.elementary.coefficients import POLYNOMIALS
from polymagic.codegen.elementary.pairs import Pair, ordered_fma
from polymagic.codegen.elementary.tracing import Term, fma


def polynomial(name: str, x: Term) -> Term:
    """Evaluate a polynomial by Estrin's scheme, whose chains of dependent operations are short.

    The first two terms are added last, so that few roundings are as large as the result's.
    """
    _, coefficients = POLYNOMIALS[name, x.trace.type.bits]
    first, *rest = _folded([x.trace.term(each) for each in coefficients], x)
    power = square = x * x
    while len(rest) > 1:
        rest = _folded(rest, power)
        power = power * power
    return fma(rest[0], square, first) if rest else first


def _folded(terms: list[Term], x: Term) -> list[Term]:
    """The coefficients in `x * x` of a polynomial in `x`."""
    return [fma(terms[k + 1], x, terms[k]) if terms[k + 1 :] else terms[k] for k in range(0, len(terms), 2)]


def precise_polynomial(name: str, x: Pair) -> Pair:
    """Evaluate a polynomial whose first coefficients are pairs, and take those steps in pairs too."""
    leading, _ = POLYNOMIALS[name, x.hi.trace.type.bits]
    value = Pair.of(polynomial(name, x.hi))
    for hi, lo in reversed(leading):
        top = ordered_fma(value.hi, x.hi, hi)
        value = top.corrected(fma(value.lo, x.hi, fma(value.hi, x.lo, lo)))
    return value
