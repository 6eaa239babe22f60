"""The sine, the cosine and the tangent, from `x = k * pi/2 + r` with `|r| <= pi/4`."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from polymagic.codegen.elementary.coefficients import PI
from polymagic.codegen.elementary.pairs import Pair, chosen, exact_product, ordered_fma, ordered_sum, words
from polymagic.codegen.elementary.polynomials import polynomial
from polymagic.codegen.elementary.scaling import from_integer, shifter
from polymagic.codegen.elementary.tracing import Term, all_replaced, fma, where

# The words of 2/pi that a significand is multiplied by. The nearest that a double comes to a multiple of
# pi/2 is 2**-61, so that many bits may cancel.
_WINDOW = 3


def _reduced(size: Term) -> tuple[Pair, Term]:
    """`r`, and an integer whose last two bits are those of `k`. This is Cody and Waite's method."""
    trace = size.trace
    shifted = fma(size, float(2 / PI), shifter(size))
    k, (first, second, third) = shifted - shifter(size), words(-PI / 2, 3, trace)
    middle = exact_product(k, second)
    r = ordered_sum(fma(k, first, size), middle.hi).corrected(fma(k, third, middle.lo))
    is_huge = size > 2.0 ** (2 * trace.precision // 3 + 1)
    hi, lo, shifted = all_replaced([r.hi, r.lo, shifted], is_huge, lambda: _reduced_huge(size))
    return Pair(hi, lo), shifted.as_bits()


def _reduced_huge(size: Term) -> list[Term]:
    """The halves of `r`, and `k` plus the shifter, by Payne and Hanek's method.

    It multiplies the significand by only those bits of 2/pi that matter modulo 4, in limbs of half a word.
    """
    trace, places, half = size.trace, size.trace.precision - 1, size.trace.type.bits // 2
    mask = (1 << half) - 1
    significand = (size.as_bits() & (1 << places) - 1) | 1 << places
    window = _window((size.as_bits() >> places) - trace.emax)
    factor = [limb for word in reversed(window) for limb in (word & mask, word >> half)]
    product = [trace.term(0, trace.word)] * len(factor)
    for start, limb in enumerate([significand & mask, significand >> half]):
        carry = trace.term(0, trace.word)
        for place in range(start, len(factor)):
            total = limb * factor[place - start] + product[place] + carry
            product[place], carry = total & mask, total >> half
    top, *rest = (from_integer(product[-n]) * 2.0 ** (2 - n * half) for n in range(1, 5))
    shifted = top + shifter(size)
    turns = Pair.of(top - (shifted - shifter(size)))
    for part in rest:
        turns = ordered_sum(turns.hi, part).corrected(turns.lo)
    r = (turns.normalised() * (PI / 2)).normalised()
    return [r.hi + (size - size), r.lo, shifted]  # infinity gives NaN


def _window(exponent: Term) -> list[Term]:
    """The words of 2/pi from the bit that is worth 2 in a product with the last place of `2**exponent`.

    They are chosen among constants, by one bit of the exponent at a time, so no target needs a table.
    """
    trace, width = exponent.trace, exponent.trace.type.bits
    starts = (trace.emax + 1) // width
    count = starts + _WINDOW
    digits = int(2 / PI * 2 ** (count * width - trace.precision - 1))
    left: Sequence[Term] = [trace.term(digits >> width * n, trace.word) for n in reversed(range(count))]
    while starts := starts // 2:
        skips = (exponent & starts * width).differs(0)
        left = [where(skips, later, word) for word, later in zip(left, left[starts:], strict=False)]
    shift = exponent & width - 1
    return [word << shift | after >> 1 >> (shift ^ width - 1) for word, after in itertools.pairwise(left)]


def _sine_and_cosine(r: Pair) -> tuple[Pair, Pair]:
    square, half = r.hi * r.hi, -0.5 * r.hi
    head = ordered_fma(half, r.hi, 1.0)
    sine = fma(square * r.hi, polynomial("sin", square), r.lo * head.hi)
    cosine = fma(square * square, polynomial("cos", square), fma(-r.hi, r.lo, head.lo))
    return Pair(r.hi, sine), Pair(head.hi, cosine)


def _sine(size: Term, quarters: int) -> Term:
    """The sine of a number that is not negative, plus some quarters of a turn."""
    r, k = _reduced(size)
    k, (sine, cosine) = k + quarters, _sine_and_cosine(r)
    value = where((k & 1).equals(0), sine.rounded(), cosine.rounded())
    return _negated(value, k << size.trace.type.bits - 2)


def _negated(value: Term, word: Term) -> Term:
    """Change the sign of a number if the first bit of a word is set."""
    return (value.as_bits() ^ (word & value.trace.bits(-0.0))).as_float()


def sin(x: Term) -> Term:
    return _negated(_sine(abs(x), 0), x.as_bits())


def cos(x: Term) -> Term:
    return _sine(abs(x), 1)


def tan(x: Term) -> Term:
    r, k = _reduced(abs(x))
    sine, cosine = (each.normalised() for each in _sine_and_cosine(r))
    is_even = (k & 1).equals(0)
    ratio = chosen(is_even, sine, cosine) / chosen(is_even, cosine, sine)
    return _negated(ratio.rounded(), x.as_bits() ^ k << x.trace.type.bits - 1)
