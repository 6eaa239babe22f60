"""Decides whether some conditions on wrapping integers contradict each other, by cases."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from polymagic.frontends.llvm.rerolling.omega import CONSTANT, Row, combined, has_no_solution
from polymagic.frontends.llvm.rerolling.terms import Term, Terms
from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Poly
from polymagic.ir.types import BOOL, Type

# The cases for a whole function. The other limits are for one question.
_ALL_CASES = 4000
# A step of elimination that makes so many rows counts as one more case.
_ROWS_IN_A_CASE = 300
_MOST_CASES, _MOST_VARIABLES, _DEEPEST, _MOST_TURNS = 400, 40, 12, 10


@dataclass(frozen=True)
class _Constraint:
    """A row that is not negative, or that `is_zero`."""

    row: Row
    is_zero: bool = False


# A conjunction: each part is a constraint, or a choice among some conjunctions.
_Claims = Sequence["_Constraint | tuple[_Claims, ...]"]


def _number(value: int) -> Row:
    return {CONSTANT: value}


def _at_most(a: Row, b: Row, gap: int = 0) -> _Constraint:
    return _Constraint(combined((1, b), (-1, a), (-gap, _number(1))))


def _equal(a: Row, b: Row) -> _Constraint:
    return _Constraint(combined((1, b), (-1, a)), is_zero=True)


def _between(low: int, row: Row, high: int) -> _Claims:
    return _at_most(_number(low), row), _at_most(row, _number(high))


def _range(poly: Poly) -> tuple[int, int]:
    return poly.interval(lambda atom: (atom.type.lowest, atom.type.highest))


def refutes(terms: Terms, facts: Iterable[Term], products: bool = True) -> bool:
    """Whether the facts cannot all hold. What is not linear, or past the limits, may have any value.

    Without `products` it passes over the comparisons that have some, as most tests of overlap do.
    """
    formula, limit = _Formula(terms, products), min(terms.cases + _MOST_CASES, _ALL_CASES)
    claims = [claim for fact in facts for claim in formula.holds(fact, True)]

    def spend(rows: int) -> None:
        terms.cases += rows // _ROWS_IN_A_CASE

    def is_empty(parts: _Claims) -> bool:
        terms.cases += 1
        known = [part for part in parts if isinstance(part, _Constraint)]
        choices = [part for part in parts if not isinstance(part, _Constraint)]
        if terms.cases > limit:
            return False
        zeros, others = ([c.row for c in known if c.is_zero == wanted] for wanted in (True, False))
        if has_no_solution(zeros, others, spend):
            return True
        return bool(choices) and all(is_empty([*known, *side, *choices[1:]]) for side in choices[0])

    return is_empty([*formula.definitions, *claims, *formula.wraps])


class _Formula:
    """A Presburger formula that is being written.

    `definitions` constrain its variables, and `wraps` has the cases for how often a sum passes its type.
    """

    def __init__(self, terms: Terms, products: bool) -> None:
        self._terms, self._products = terms, products
        self.definitions: list[_Constraint | tuple[_Claims, ...]] = []
        self.wraps: list[tuple[_Claims, ...]] = []
        self._rows: dict[Hashable, Row] = {}
        self._variables = self._depth = 0

    def _variable(self) -> Row:
        self._variables += 1
        return {self._variables: 1}

    def _has_room(self) -> bool:
        return self._variables < _MOST_VARIABLES and self._depth < _DEEPEST

    def holds(self, cond: Term, wanted: bool) -> _Claims:
        """What follows if a condition has the wanted outcome."""
        name, args = self._terms.definition(cond)
        if (known := cond.poly.constant) is not None:
            return [] if bool(known) == wanted else [_Constraint(_number(-1))]
        if name == "not":
            return self.holds(args[0], not wanted)
        if name in ("and", "or") and self._has_room():
            self._depth += 1
            first, second = (self.holds(arg, wanted) for arg in args)
            self._depth -= 1
            if (name == "and") == wanted:
                return [*first, *second]
            return [(first, second)] if first and second else []
        if not self._products and any(arg.poly.degree > 1 for arg in args):
            return []
        if name in ("lt", "eq") and args[0].type.is_integer and self._has_room():
            a, b = map(self.value, args)
            if name == "lt":
                return [_at_most(a, b, 1) if wanted else _at_most(b, a)]
            return [_equal(a, b) if wanted else ([_at_most(a, b, 1)], [_at_most(b, a, 1)])]
        return []

    def value(self, term: Term) -> Row:
        """The number that a term is in its type."""
        type = term.type
        if known := self._terms.known(term):
            return _number(int(known.value))
        if term not in self._rows:
            row = combined(*((k, self._product(m) if m else _number(1)) for m, k in term.poly.terms.items()))
            least, most = ((end - type.lowest) >> type.bits for end in _range(term.poly))
            if least or most:
                row = combined((1, row), (-1 << type.bits, turns := self._variable()))
                self.definitions += _between(type.lowest, row, type.highest)
                if most - least <= _MOST_TURNS:
                    self.wraps.append(tuple([_equal(turns, _number(k))] for k in range(least, most + 1)))
            self._rows[term] = row
        return self._rows[term]

    def _product(self, atoms: tuple[ir.Expr, ...]) -> Row:
        if atoms not in self._rows:
            self._rows[atoms] = own = self._variable()
            low, high = _range(Poly([(atoms, 1)]))
            self.definitions += _between(low, own, high)
            if not atoms[1:] and atoms[0] in self._terms.definitions and self._has_room():
                self._depth += 1
                self.definitions.extend(self._defined(own, atoms[0].type, *self._terms.definitions[atoms[0]]))
                self._depth -= 1
        return self._rows[atoms]

    def _defined(self, own: Row, type: Type, name: str, args: Sequence[Term]) -> _Claims:
        if args[0].type == BOOL and name in ("cast", "select"):
            a, b = map(self.value, args[1:]) if args[1:] else map(_number, (1, 0))
            yes, no = self.holds(args[0], True), self.holds(args[0], False)
            return [([*yes, _equal(own, a)], [*no, _equal(own, b)])]
        if not all(arg.type.is_integer for arg in args):
            return []
        if name == "wrap":
            return [_equal(own, self.value(args[0]))]
        if name in ("min", "max"):
            sides = [self.value(arg) for arg in args]
            bounds = (_at_most(own, side) if name == "min" else _at_most(side, own) for side in sides)
            return [*bounds, tuple([_equal(own, side)] for side in sides)]
        if not (known := self._terms.known(args[-1])):
            return []
        number = int(known.value)
        if name == "shr" or (name in ("div", "rem") and type.kind == "u" and number):
            parts = self._divided(args[0], 1 << number % type.bits if name == "shr" else number)
            return [_equal(own, parts[name == "rem"])]
        if name == "and" and number and (beyond := number + (unit := number & -number)) & (beyond - 1) == 0:
            # The mask is one run of ones, from `unit` up to `beyond`, or to the top if that is 0.
            upper = self._divided(args[0], beyond)[1] if beyond else self.value(args[0])
            return [_equal(own, combined((1, upper), (-1, self._divided(args[0], unit)[1])))]
        return []

    def _divided(self, term: Term, divisor: int) -> tuple[Row, Row]:
        """The floor of a quotient, and the remainder."""
        if is_new := (term, divisor) not in self._rows:
            self._rows[term, divisor] = self._variable()
        rest = combined((1, self.value(term)), (-divisor, quotient := self._rows[term, divisor]))
        self.definitions += _between(0, rest, divisor - 1) if is_new else ()
        return quotient, rest
