"""The iterations of a loop in which some linear conditions hold, as a range that is computed ahead of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Set

from polymagic.ir import nodes as ir
from polymagic.ir.lockstep import divides_integers
from polymagic.ir.operations import all_of, cast, extents, fold, op
from polymagic.ir.polynomial import Fit, Monomial, Poly, exact, type_range
from polymagic.ir.traverse import may_fail, mentioned, walk
from polymagic.ir.types import F64

# A product of atoms must be below the first, and the factors of a sum below the second, so nothing overflows.
_LARGEST_TERM, _LARGEST_FACTORS = 1 << 40, 1 << 20


class NotLinear(Exception):
    pass


class Constraints:
    """Conditions on a loop's counter, each of which is to hold in all the iterations of the loops inside.

    `inner` has the first and the last value of the counters of those that are around the present place.
    """

    def __init__(self, counter: ir.Var, first: ir.Expr, last: ir.Expr, changing: Set[ir.Storage]) -> None:
        self.counter, self._ends, self._changing = counter, (Poly.of(first), Poly.of(last)), changing
        self.inner: dict[ir.Expr, tuple[Poly, Poly]] = {}
        # The least constant that each sum is required with.
        self._sums: dict[Poly, int] = {}
        self._monomials: dict[Monomial, None] = {}

    def polynomial(self, expr: ir.Expr, needs: list[Poly]) -> Poly:
        """An integer expression's value, provided that what it adds to `needs` is not negative."""
        value = exact(expr, fits := list[Fit]())
        for poly in (value, *(fit.value for fit in fits)):
            if not all(map(self._is_known, poly.atoms())):
                raise NotLinear
        for fit in fits:
            lowest, highest = max(fit.type.lowest, -(1 << 61)), min(fit.type.highest, 1 << 61)
            needs += (fit.value - lowest, fit.value * -1 + highest)
        return value

    def _is_known(self, atom: ir.Expr) -> bool:
        if atom is self.counter or atom in self.inner:
            return True
        reads = mentioned(atom)
        is_safe = not (may_fail(atom) or any(map(divides_integers, walk(atom))))
        return is_safe and self.counter not in reads and reads.isdisjoint(self._changing)

    def require(self, needs: Iterable[Poly]) -> None:
        """Require that none of these is negative. If that is `NotLinear`, nothing is required."""
        found = [corner for poly in needs for corner in self._corners(poly)]
        for poly in found:
            constant = poly.terms.get((), 0)
            if (
                abs(constant) > 1 << 62
                or sum(map(abs, poly.terms.values())) - abs(constant) > _LARGEST_FACTORS
            ):
                raise NotLinear
        for poly in found:
            self._monomials |= dict.fromkeys(m for m in poly.terms if m and self.counter not in m)
            constant = poly.terms.get((), 0)
            rest = poly - constant
            self._sums[rest] = min(constant, self._sums.get(rest, constant))

    def _corners(self, poly: Poly) -> list[Poly]:
        """Sums with no inner counter and a constant slope, the least of which is the polynomial's least."""
        found = [poly]
        for counter, ends in (*reversed(self.inner.items()), (self.counter, self._ends)):
            found = [corner for each in found for corner in self._at_ends(each, counter, ends)]
        return found

    def _at_ends(self, poly: Poly, counter: ir.Expr, ends: tuple[Poly, Poly]) -> list[Poly]:
        slopes = {
            power: slope for power, slope in poly.collect(lambda atom: atom is counter).items() if power
        }
        if slopes.keys() - {(counter,)}:
            raise NotLinear
        slope = slopes[counter,].constant if slopes else 0
        if slope == 0 or (slope and counter is self.counter):
            return [poly]
        return [poly.replace({counter: end}) for end in (ends if slope is None else [ends[slope < 0]])]

    def solved(self) -> tuple[ir.Expr, list[ir.Expr], list[ir.Expr]]:
        """A test, and the starts and stops between all of which the conditions hold if it is passed."""
        tests, starts, stops = list(self._safety()), [], []
        for terms, constant in self._sums.items():
            slope = terms.terms.get((self.counter,), 0)
            rest = terms - Poly.of(self.counter) * slope + constant
            if slope > 0:
                starts.append(op("floordiv", (rest * -1 + slope - 1).expr(), slope))
            elif slope < 0:
                stops.append(op("floordiv", (rest - slope).expr(), -slope))
            elif rest.interval(type_range)[0] < 0:
                tests.append(op("le", 0, rest.expr()))
        return all_of(dict.fromkeys(tests)), starts, stops

    def _safety(self) -> Iterator[ir.Expr]:
        """Tests that the sums can be computed. A load in one may have been in bounds only on a condition."""
        atoms = tuple(dict.fromkeys(atom for monomial in self._monomials for atom in monomial))
        for load in reversed([node for node in walk(atoms) if isinstance(node, ir.Load)]):
            for at, size in zip(load.index, extents(load.array, load.index), strict=True):
                yield from (op("le", 0, at), op("lt", at, size))
        for monomial in self._monomials:
            if max(map(abs, Poly([(monomial, 1)]).interval(type_range))) > _LARGEST_TERM:
                yield op("lt", op("abs", fold("mul", [cast(atom, F64) for atom in monomial])), _LARGEST_TERM)
