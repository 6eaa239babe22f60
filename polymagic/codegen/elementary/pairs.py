"""Double-word arithmetic: a number as the sum of two floats, for about twice the precision."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction

from polymagic.codegen.elementary.tracing import Operand, Term, Trace, apply, fma, where


@dataclass(frozen=True)
class Pair:
    """The number `hi + lo`. A product leaves out `lo * lo`, so its factors should be nearly `normalised`."""

    hi: Term
    lo: Term

    @staticmethod
    def of(x: Term) -> Pair:
        return Pair(x, x.trace.term(0.0))

    def _paired(self, other: Pair | Operand | Fraction) -> Pair:
        trace = self.hi.trace
        if isinstance(other, Fraction):
            return Pair(*words(other, 2, trace))
        return other if isinstance(other, Pair) else Pair.of(trace.term(other))

    def __neg__(self) -> Pair:
        return Pair(-self.hi, -self.lo)

    def __add__(self, other: Pair | Operand | Fraction) -> Pair:
        other = self._paired(other)
        return exact_sum(self.hi, other.hi).corrected(self.lo + other.lo)

    def __sub__(self, other: Pair | Operand) -> Pair:
        return self + -other

    def __mul__(self, other: Pair | Operand | Fraction) -> Pair:
        other = self._paired(other)
        top = exact_product(self.hi, other.hi)
        return Pair(top.hi, fma(self.lo, other.hi, fma(self.hi, other.lo, top.lo)))

    def __truediv__(self, other: Pair) -> Pair:
        inverse = 1 / other.hi
        quotient = self.hi * inverse
        rest = fma(-quotient, other.lo, fma(-quotient, other.hi, self.hi) + self.lo)
        return Pair(quotient, rest * inverse)

    def corrected(self, small: Term) -> Pair:
        return Pair(self.hi, self.lo + small)

    def times(self, power_of_two: Operand) -> Pair:
        return Pair(self.hi * power_of_two, self.lo * power_of_two)

    def sqrt(self) -> Pair:
        root = apply("sqrt", self.hi)
        return Pair(root, where(root > 0, (fma(-root, root, self.hi) + self.lo) / (root + root), 0.0))

    def normalised(self) -> Pair:
        """The same number, with a `lo` of at most half a unit in the last place of `hi`."""
        return ordered_sum(self.hi, self.lo)

    def rounded(self) -> Term:
        return self.hi + self.lo


def words(value: Fraction, count: int, trace: Trace) -> list[Term]:
    """Constants of falling size, whose sum is as near to a number as can be."""
    found = []
    for _ in range(count):
        found.append(trace.term(word := trace.type.convert(float(value))))
        value -= Fraction(word)
    return found


def exact_sum(a: Term, b: Operand) -> Pair:
    """Knuth's TwoSum."""
    total = a + b
    part = total - a
    return Pair(total, (a - (total - part)) + (b - part))


def ordered_sum(large: Operand, small: Term) -> Pair:
    """Dekker's Fast2Sum, which is exact if `large` is a multiple of the last place of `small`."""
    total = large + small
    return Pair(total, (large - total) + small)


def exact_product(a: Term, b: Term) -> Pair:
    product = a * b
    return Pair(product, fma(a, b, -product))


def ordered_fma(a: Term, b: Term, large: Operand) -> Pair:
    """`a * b + large`, which must be within a factor of two of `large`."""
    total = fma(a, b, large)
    return Pair(total, fma(a, b, large - total))


def plus_multiple(small: Pair, count: Term, constant: Fraction) -> Pair:
    """Add a whole multiple of a constant to a number that is at most two thirds of that constant."""
    hi, lo = words(constant, 2, count.trace)
    total = fma(count, hi, small.hi)
    return Pair(total, fma(count, lo, fma(count, hi, -total) + small.hi) + small.lo)


def chosen(cond: Term, then: Pair, orelse: Pair) -> Pair:
    return Pair(where(cond, then.hi, orelse.hi), where(cond, then.lo, orelse.lo))
