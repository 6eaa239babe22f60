"""What follows from the conditions on a path, in the forms that a proof can use."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

from polymagic.frontends.llvm.rerolling.execution import State, after_assignments
from polymagic.frontends.llvm.rerolling.solver import refutes
from polymagic.frontends.llvm.rerolling.terms import Term, Terms, is_older, linear
from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Poly
from polymagic.ir.types import BOOL, U64

# No run lasts for more iterations than this.
ENDLESS = 1 << 50


def prover(terms: Terms, facts: Sequence[Term]) -> Callable[[Term], bool]:
    """A test of whether a claim is seen to follow from some facts."""
    return functools.cache(lambda claim: refutes(terms, (terms.negated(claim), *facts)))


def unit_strides(terms: Terms, fact: Term, holds: bool = True) -> Iterator[ir.Expr]:
    """The symbols that a fact says are 1, as a vectoriser asks of a stride."""
    name, args = terms.definition(fact)
    if name == "not" or name == ("and" if holds else "or"):
        for arg in args:
            yield from unit_strides(terms, arg, holds != (name == "not"))
    for own, other in (args, args[::-1]) if name == "eq" and holds else ():
        if other.poly.constant == 1 and own.symbol and own.symbol.type.bits <= own.type.bits:
            yield own.symbol


def compared(terms: Terms, fact: Term, depth: int = 4) -> Iterator[ir.Expr]:
    """The symbols whose order a condition tests."""
    name, args = terms.definition(fact)
    for arg in args if depth else ():
        yield from arg.poly.atoms() if name == "lt" else compared(terms, arg, depth - 1)


def _zeros(terms: Terms, fact: Term, unit: int) -> Iterator[Poly]:
    """What a fact says is zero modulo a power of two: a difference, or a bit that is set, less one."""
    name, args = terms.definition(fact)
    if is_negated := name == "not":
        name, args = terms.definition(args[0])
    if name == "eq" and args[0].type.is_integer and unit < 1 << args[0].type.bits:
        operation, operands = terms.definition(args[0])
        if not is_negated:
            yield args[0].poly - args[1].poly
        elif operation == "and" and (operands[1].poly.constant, args[1].poly.constant) == (1, 0):
            yield args[0].poly - 1


class Exit:
    """The test that ends a loop, as a function of the number of iterations before.

    If it is an equality, its sides close in by a `pace`. If it is an order, `bound` is a guess at the count.
    """

    def __init__(self, loop: ir.While, entry: State, steps: Mapping[ir.Var, Poly], trip: Term) -> None:
        self._loop, self._entry, self._steps, self._trip = loop, entry, steps, trip
        self._terms = entry.terms
        name, args = self._terms.definition(self._after(trip.poly))
        is_exact = name == "eq" and args[0].type.is_integer and args[0].type.bits == 64
        # What is zero in the last iteration, and how much it grows in each.
        self._zero = linear(args[0].poly - args[1].poly).poly if is_exact else Poly()
        (self._key,) = trip.poly.terms
        is_linear = all(
            monomial == self._key or self._key[0] not in monomial for monomial in self._zero.terms
        )
        is_fixed = all(
            is_older(atom, self._key[0]) for atom in self._zero.atoms() if atom is not self._key[0]
        )
        self.pace = self._zero.terms.get(self._key, 0) if is_linear and is_fixed else 0
        name, args = self._terms.definition(self._terms.negated(self._after(Poly())))
        self.bound = args[1].poly - args[0].poly + 1 if name == "lt" and args[0].type.is_integer else None

    def _after(self, trips: Poly) -> Term:
        firsts = {
            v: linear(self._entry.value(v).poly + step * trips, v.type) for v, step in self._steps.items()
        }
        return self._terms.negated(after_assignments(self._loop, self._entry, firsts).value(self._loop.cond))

    def solved(self, poly: Poly) -> Poly:
        """A polynomial in the last iteration, without those multiples of its number that the test gives."""
        trip = self._key[0]
        for monomial, factor in poly.terms.items():
            if monomial.count(trip) == 1 and factor % self.pace == 0:
                poly -= self._zero * Poly(
                    [(tuple(a for a in monomial if a is not trip), factor // self.pace)]
                )
        return poly

    def within(self) -> list[Term]:
        """What holds in any iteration: it comes no later than the last, and the one before went on."""
        apply, trip = self._terms.apply, self._trip
        if not self.pace:
            is_first = apply("eq", (trip, linear(0, U64)), BOOL)
            return [apply("or", (is_first, self._terms.negated(self._after(trip.poly - 1))), BOOL)]
        last, period = self._terms.fresh("last", U64), (1 << 64) // (self.pace & -self.pace)
        bounds = (trip, last), (last, linear(period - 1, U64))
        return [self._after(last.poly), *(apply("le", pair, BOOL) for pair in bounds)]

    def overruns(self, before: Poly, each: int, count: Poly, facts: Sequence[Term]) -> list[tuple[Term, ...]]:
        """The ways in which the loop could go on too long, given some facts, each as some more.

        It starts after `before` of the plain loop's `count` iterations, and makes `each` at a time.
        """
        apply = self._terms.apply

        def exceeds(first: Poly, second: Poly | int) -> Term:
            return apply("lt", (linear(second, U64), linear(first, U64)), BOOL)

        if not self.pace:
            done, negated = before + (self._trip.poly + 1) * each, self._terms.negated
            goes_on = negated(exceeds(done, count)), negated(self._after(self._trip.poly))
            return [(exceeds(before + each, count),), (exceeds(done + each, count), *goes_on)]
        pace = abs(self.pace)
        room = (self._trip.poly * self.pace - self._zero) * (self.pace // pace)
        ways = [exceeds(room, min(4 * ENDLESS // each * pace, 1 << 62))]
        if not self._is_multiple(room, pace, facts):
            ways.append(exceeds(apply("rem", (linear(room, U64), linear(pace, U64)), U64).poly, 0))
        return [(way,) for way in ways]

    def _is_multiple(self, number: Poly, unit: int, facts: Sequence[Term]) -> bool:
        """Whether a number's form or one equality shows it to be a multiple, which spares the solver."""
        zeros = [Poly(), *(zero for fact in facts for zero in _zeros(self._terms, fact, unit))]
        rests = (self._terms.low_bits(number + zero * sign, unit) for zero in zeros for sign in (1, -1))
        return unit.bit_count() == 1 and any(not rest.terms for rest in rests)
