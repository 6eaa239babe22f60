"""Decides with isl whether some conditions on wrapping integers contradict each other."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import islpy as isl

from polymagic.frontends.llvm.rerolling.terms import Term, Terms
from polymagic.ir import nodes as ir
from polymagic.ir.types import BOOL, Type

_OPERATIONS, _MOST_CHOICES, _MOST_VARIABLES, _DEEPEST = 60_000, 8, 40, 12


def refutes(terms: Terms, facts: Iterable[Term]) -> bool:
    """Whether the facts cannot all hold. What is not linear, or past the limits, may have any value."""
    formula = _Formula(terms)
    claims = [formula.holds(fact, True) for fact in facts]
    text = f"{{ [{', '.join(formula.variables)}] : {' and '.join([*formula.constraints, *claims, 'true'])} }}"
    context = isl.Context()
    context.set_max_operations(_OPERATIONS)
    try:
        return bool(isl.Set(text, context).is_empty())
    except isl.Error:
        return False


class _Formula:
    """A Presburger formula that is being written: its variables, and the constraints that define them."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self.variables: list[str] = []
        self.constraints: list[str] = []
        self._names: dict[Hashable, str] = {}
        self._choices = self._depth = 0

    def _variable(self, low: int | None = None, high: int = 0) -> str:
        self.variables.append(name := f"x{len(self.variables)}")
        if low is not None:
            self.constraints.append(f"{low} <= {name} <= {high}")
        return name

    def _may_choose(self) -> bool:
        self._choices += 1
        return self._choices <= _MOST_CHOICES

    def _has_room(self) -> bool:
        return len(self.variables) < _MOST_VARIABLES and self._depth < _DEEPEST

    def holds(self, cond: Term, wanted: bool) -> str:
        """A formula that follows if a condition has the wanted outcome."""
        name, args = self._terms.definition(cond)
        if (known := cond.poly.constant) is not None:
            return "true" if bool(known) == wanted else "false"
        if name == "not":
            return self.holds(args[0], not wanted)
        if not self._has_room():
            return "true"
        if name in ("and", "or") and ((both := (name == "and") == wanted) or self._may_choose()):
            self._depth += 1
            sides = [self.holds(arg, wanted) for arg in args]
            self._depth -= 1
            return f"({(' and ' if both else ' or ').join(sides)})"
        if name in ("lt", "eq") and args[0].type.is_integer:
            a, b = map(self.value, args)
            if name == "lt" or wanted:
                return f"{a} {'=' if name == 'eq' else '<' if wanted else '>='} {b}"
            return f"({a} < {b} or {a} > {b})" if self._may_choose() else "true"
        return "true"

    def value(self, term: Term) -> str:
        """A linear expression for the number that a term is in its type."""
        type = term.type
        if known := self._terms.known(term):
            return str(known.value)
        if term not in self._names:
            parts = [f"{k} * {self._product(m)}" if m else str(k) for m, k in term.poly.terms.items()]
            low, high = term.poly.interval(lambda atom: (atom.type.lowest, atom.type.highest))
            whole = f"({' + '.join(parts)})"
            if not type.lowest <= low <= high <= type.highest:
                wrapped = self._variable(type.lowest, type.highest)
                self.constraints.append(f"{wrapped} = {whole} + {1 << type.bits} * {self._variable()}")
                whole = wrapped
            self._names[term] = whole
        return self._names[term]

    def _product(self, atoms: Sequence[ir.Expr]) -> str:
        if atoms not in self._names:
            first = atoms[0]
            self._names[atoms] = own = (
                self._variable() if atoms[1:] else self._variable(first.type.lowest, first.type.highest)
            )
            if not atoms[1:] and first in self._terms.definitions and self._has_room():
                self._depth += 1
                self.constraints.append(self._defined(own, first.type, *self._terms.definitions[first]))
                self._depth -= 1
        return self._names[atoms]

    def _defined(self, own: str, type: Type, name: str, args: Sequence[Term]) -> str:
        if args[0].type == BOOL and name in ("cast", "select") and self._may_choose():
            a, b = map(self.value, args[1:]) if args[1:] else ("1", "0")
            yes, no = self.holds(args[0], True), self.holds(args[0], False)
            return f"(({yes} and {own} = {a}) or ({no} and {own} = {b}))"
        if not all(arg.type.is_integer for arg in args):
            return "true"
        if name == "wrap":
            return f"{own} = {self.value(args[0])}"
        if name in ("min", "max") and self._may_choose():
            (a, b), side = map(self.value, args), "<=" if name == "min" else ">="
            return f"({own} {side} {a} and {own} {side} {b} and ({own} = {a} or {own} = {b}))"
        if not (known := self._terms.known(args[-1])):
            return "true"
        number = int(known.value)
        if name == "shr" or (name in ("div", "rem") and type.kind == "u" and number):
            quotient, rest = self._divided(args[0], 1 << number % type.bits if name == "shr" else number)
            return f"{own} = {rest if name == 'rem' else quotient}"
        if name == "and" and number and (beyond := number + (unit := number & -number)) & (beyond - 1) == 0:
            # The mask is one run of ones, from `unit` up to `beyond`, or to the top if that is 0.
            upper = self._divided(args[0], beyond)[1] if beyond else self.value(args[0])
            return f"{own} = {upper} - {self._divided(args[0], unit)[1] if unit > 1 else 0}"
        return "true"

    def _divided(self, term: Term, divisor: int) -> tuple[str, str]:
        """The floor of a quotient, and the remainder."""
        if (term, divisor) not in self._names:
            self._names[term, divisor] = self._variable()
            rest = f"{self.value(term)} - {divisor} * {self._names[term, divisor]}"
            self.constraints.append(f"0 <= {rest} < {divisor}")
        quotient = self._names[term, divisor]
        return quotient, f"({self.value(term)} - {divisor} * {quotient})"
