"""Exponentials and hyperbolic functions, from `e**x = 2**k * e**r` with `|r| <= log(2) / 2`."""

from __future__ import annotations

from polymagic.codegen.elementary.coefficients import LN2
from polymagic.codegen.elementary.pairs import Pair, exact_sum, ordered_fma, ordered_sum, words
from polymagic.codegen.elementary.polynomials import polynomial
from polymagic.codegen.elementary.scaling import nearest, power_of_two, scaled
from polymagic.codegen.elementary.tracing import Term, at_least, at_most, copysign, fma, where


def _reduced(x: Pair) -> tuple[Pair, Term]:
    """`r` and `k`. The high half of `r` is exact."""
    k, (hi, lo) = nearest(x.hi, float(1 / LN2)), words(-LN2, 2, x.hi.trace)
    return Pair(fma(k, hi, x.hi), fma(k, lo, x.lo)), k


def _near_one(r: Pair) -> Term:
    """`e**r`."""
    whole, head = r.rounded(), ordered_sum(1.0, r.hi)
    return head.hi + fma(whole * whole, polynomial("exp", whole), head.lo + r.lo)


def _less_one(r: Pair) -> Pair:
    """`e**r - 1`, with several bits to spare. It is not normalised."""
    head = ordered_fma(0.5 * r.hi, r.hi, r.hi)
    tail = fma(r.hi * r.hi * r.hi, polynomial("expm1", r.hi), head.lo)
    return Pair(head.hi, fma(r.lo, head.hi + tail, tail + r.lo))


def precise_exp(x: Pair) -> tuple[Pair, Term]:
    """`e**r`, which is not normalised, and `k`."""
    r, k = _reduced(x)
    excess = _less_one(r)
    return ordered_sum(1.0, excess.hi).corrected(excess.lo), k


def rounded_exp(x: Pair) -> tuple[Term, Term]:
    """`e**r` and `k`."""
    r, k = _reduced(x)
    return _near_one(r), k


def exp(x: Term) -> Term:
    return scaled(*rounded_exp(Pair.of(x)))


def exp2(x: Term) -> Term:
    k = nearest(x, 1.0)
    return scaled(_near_one(Pair.of(x - k) * LN2), k)


def expm1(x: Term) -> Term:
    precision = x.trace.precision
    r, k = _reduced(Pair.of(at_least(x, -0.75 * precision - 2)))
    one = power_of_two(-at_most(k, 2 * precision))
    return copysign(scaled((exact_sum(-one, 1.0) + _less_one(r)).rounded(), k), x)


def _mean(size: Term, sign: float) -> Term:
    """`(e**size + sign * e**-size) / 2`."""
    rising, k = precise_exp(Pair.of(size))
    rising = rising.normalised()
    falling = Pair.of(sign * power_of_two(-2 * at_most(k, size.trace.precision))) / rising
    return scaled((rising + falling).rounded(), k - 1)


def is_tiny(x: Term) -> Term:
    """Whether its square is lost beside 1."""
    return abs(x) < 2.0 ** -(x.trace.precision // 2 + 2)


def sinh(x: Term) -> Term:
    return where(is_tiny(x), x, copysign(_mean(abs(x), -1.0), x))


def cosh(x: Term) -> Term:
    return _mean(abs(x), 1.0)


def tanh(x: Term) -> Term:
    """`m / (m + 2)` for `m = e**(2 * x) - 1`, with both sides divided by `2**k`."""
    r, k = _reduced(Pair.of(at_most(2 * abs(x), 0.75 * x.trace.precision + 2)))
    one, excess = power_of_two(-k), _less_one(r)
    above = ordered_sum(1 - one, excess.hi).corrected(excess.lo).normalised()
    return copysign((above / (above + 2 * one)).rounded(), x)
