"""Works out on what conditions equal subscripts imply equal counters.

Take two executions that touch one element. An expression is *determined* if it has the same value in both.
Each subscript is, and from there it goes inwards: to the terms of a sum whose strides are far enough apart,
to a number from its quotient and remainder, and to what goes round a ring no more than once.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence, Set
from typing import NamedTuple

from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE, ZERO, all_of, any_of, op, select, total
from polymagic.ir.polynomial import Monomial, Poly
from polymagic.ir.traverse import mentioned
from polymagic.scop.intervals import Intervals, uncast

_ONE = Poly.of(1)
_QUOTIENTS, _REMAINDERS = ("div", "floordiv"), ("rem", "floormod")


class _Digit(NamedTuple):
    """`number % beyond // unit`, or with nothing `beyond` it, `number // unit`."""

    number: Poly
    unit: Poly
    beyond: Poly | None


class Inference:
    """Gathers in `determined` the condition for each variable that some subscripts may determine.

    Only the `moving` counters differ between the two executions. `rings` has the numbers that were taken
    to go round no more than once, and `widths` the ranges of the terms that were told apart.
    """

    def __init__(self, intervals: Intervals, moving: Set[ir.Var]) -> None:
        self._intervals, self._moving = intervals, moving
        self.determined: dict[ir.Var, ir.Expr] = {}
        self.rings: list[Poly] = []
        self.widths: list[ir.Expr] = []
        self._digits: dict[_Digit, ir.Expr] = {}

    def _moves(self, expr: ir.Expr) -> bool:
        return not mentioned(expr).isdisjoint(self._moving)

    def _moving_part(self, poly: Poly) -> Poly:
        return poly - poly.collect(self._moves).get((), Poly())

    def _value(self, poly: Poly) -> ir.Expr | None:
        return self._intervals.of_poly(poly).low if all(map(self._intervals.is_point, poly.atoms())) else None

    def from_subscripts(self, dimensions: Sequence[Sequence[Poly]]) -> None:
        """Draw all conclusions. Each dimension has the subscript of every access."""
        for first, *others in dimensions:
            if not any(self._moving_part(other - first).terms for other in others):
                offsets = [self._intervals.of_poly(other - first) for other in (first, *others)]
                self._from_sum(first, TRUE, self._intervals.hull(offsets).width)
        while self._digits:
            digits, self._digits = self._joined(self._digits), {}
            whole = {digit.number for digit in digits if digit.unit == _ONE and digit.beyond is None}
            for (number, unit, beyond), cond in digits.items():
                if unit == _ONE and beyond is None:
                    self._from_sum(number, cond)
                elif unit == _ONE and beyond is not None and number not in whole:
                    self._from_residue(number, beyond, cond)

    def _from_sum(self, poly: Poly, cond: ir.Expr, play: ir.Expr = ZERO) -> None:
        """Conclude from a sum that differs by no more than some `play` between the two executions.

        A term is determined if its stride, and each longer one, exceeds what all the shorter can add up to.
        """
        intervals = self._intervals
        strides: dict[Monomial, ir.Expr] = {}
        for monomial, factor in self._moving_part(self._in_digits(poly)).collect(self._moves).items():
            if (stride := self._value(factor)) is None:
                return
            strides[monomial] = intervals.named(op("abs", stride))
        if len(strides) == 1:
            exceeds = {term: op("lt", play, stride) for term, stride in strides.items()}
        else:
            widths = {term: intervals.of_poly(Poly([(term, 1)])).width for term in strides}
            self.widths += widths.values()
            exceeds = {}
            for term, stride in strides.items():
                shorter = (
                    select(op("le", other, stride), op("mul", other, widths[each]), 0)
                    for each, other in strides.items()
                    if each != term
                )
                is_above = op("lt", total([play, *shorter]), stride)
                exceeds[term] = intervals.named(any_of([op("eq", widths[term], 0), is_above]))
            # This keeps each product of a stride and a width, and so their sums, within 64 bits.
            intervals.of_poly(self._moving_part(self._in_digits(poly)))
        for term, stride in strides.items():
            longer = (
                any_of([op("lt", other, stride), exceeds[each]]) if each != term else exceeds[term]
                for each, other in strides.items()
            )
            if len(term) == 1:
                self._from_atom(uncast(term[0]), intervals.named(all_of([cond, *longer])))

    def _in_digits(self, poly: Poly) -> Poly:
        """Write a counter that stands beside its own quotient, as in `i - i / w * w`, by its two digits."""
        for atom in poly.atoms():
            match uncast(atom):
                case ir.Op(name, (a, b), type) if name in _QUOTIENTS and not self._moves(b):
                    number = self._intervals.polynomial(a)
                    counters = [each for each in number.atoms() if each in self._moving]
                    if counters and number.terms.get((counters[0],)) == 1 and counters[0] in poly.atoms():
                        remainder = Poly.of(ir.Op(_REMAINDERS[_QUOTIENTS.index(name)], (a, b), type))
                        digits = Poly.of(atom) * self._intervals.polynomial(b) + remainder
                        return poly.replace({counters[0]: digits - number + Poly.of(counters[0])})
        return poly

    def _from_atom(self, atom: ir.Expr, cond: ir.Expr) -> None:
        intervals = self._intervals
        match atom:
            case ir.Var():
                self.determined[atom] = any_of([self.determined.get(atom, op("not", TRUE)), cond])
            case ir.Op("select", (test, then, orelse)):
                sides = intervals.polynomial(then), intervals.polynomial(orelse)
                if intervals.is_point(test):
                    self._from_sum(sides[0], all_of([cond, intervals.point(test)]))
                    self._from_sum(sides[1], all_of([cond, op("not", intervals.point(test))]))
                else:
                    self._from_residue(sides[1], sides[0] - sides[1], cond)
            case _ if digit := self._digit(atom):
                self._digits.setdefault(digit, cond)

    def _digit(self, atom: ir.Expr) -> _Digit | None:
        intervals = self._intervals
        if not (isinstance(atom, ir.Op) and len(atom.args) == 2 and intervals.is_point(atom.args[1])):
            return None
        if atom.name not in (*_QUOTIENTS, *_REMAINDERS, "and"):
            return None
        number, divisor = map(intervals.polynomial, atom.args)
        if atom.name == "and":
            divisor += 1
            mask = intervals.of(atom.args[1]).low
            intervals.formalities.append(op("eq", op("and", mask, op("add", mask, 1)), 0))
        intervals.needs.append(op("lt", 0, intervals.of_poly(divisor).low))
        whole = _Digit(number, _ONE, None)
        if len(atoms := number.atoms()) == 1 and number == Poly.of(atoms[0]):
            inner = self._digit(uncast(atoms[0]))
            if inner and (inner.beyond is None or _divides(inner.unit * divisor, inner.beyond)):
                whole = inner
        edge = whole.unit * divisor
        return whole._replace(unit=edge) if atom.name in _QUOTIENTS else whole._replace(beyond=edge)

    def _joined(self, digits: dict[_Digit, ir.Expr]) -> dict[_Digit, ir.Expr]:
        """Add the digits that neighbours make together, where their number is not negative."""
        for low, high in itertools.permutations(digits, 2):
            both = _Digit(low.number, low.unit, high.beyond)
            if (low.number, low.beyond) == (high.number, high.unit) and both not in digits:
                is_natural = op("le", 0, self._intervals.of_poly(low.number).low)
                return self._joined(digits | {both: all_of([digits[low], digits[high], is_natural])})
        return digits

    def _from_residue(self, number: Poly, period: Poly, cond: ir.Expr) -> None:
        """Conclude from a number that is determined up to a multiple of its period."""
        if (length := self._value(period)) is None:
            return
        part = self._moving_part(self._congruent(number, period))
        self.rings.append(number)
        self._from_sum(part, all_of([cond, op("lt", self._intervals.of_poly(part).width, op("abs", length))]))

    def _congruent(self, number: Poly, period: Poly) -> Poly:
        """Simplify a number modulo a period, as `i % n + n` is to `i + n`."""
        values, polynomial = {}, self._intervals.polynomial
        for atom in filter(self._moves, number.atoms()):
            match uncast(atom):
                case ir.Op("rem" | "floormod", (a, b)) if _divides(period, polynomial(b)):
                    values[atom] = self._congruent(polynomial(a), period)
                case ir.Op("select", (_, a, b)) if _divides(period, polynomial(a) - polynomial(b)):
                    values[atom] = self._congruent(polynomial(b), period)
        return number.replace(values)


def _divides(divisor: Poly, multiple: Poly) -> bool:
    return bool(divisor.terms) and not divmod(multiple, divisor)[1].terms
