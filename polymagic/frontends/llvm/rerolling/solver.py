"""Decides with isl whether some conditions on wrapping integers contradict each other."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence

import islpy as isl

from polymagic.frontends.llvm.rerolling.terms import Term, Terms
from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Poly
from polymagic.ir.types import BOOL, Type

# The cases for a whole function. The other limits are for one question.
_MOST_CASES = 2000
_OPERATIONS, _MOST_CHOICES, _MOST_VARIABLES, _DEEPEST = 200_000, 12, 40, 12

# A conjunction: each part is a constraint in isl's notation, or a choice among some conjunctions.
_Claims = Sequence["str | tuple[_Claims, ...]"]


def refutes(terms: Terms, facts: Iterable[Term]) -> bool:
    """Whether the facts cannot all hold. What is not linear, or past the limits, may have any value."""
    formula = _Formula(terms)
    claims = [claim for fact in facts for claim in formula.holds(fact, True)]
    context, space = isl.Context(), f"[{', '.join(formula.variables)}]"
    context.set_max_operations(_OPERATIONS)

    def is_empty(known: isl.Set, parts: _Claims) -> bool:
        """Try the choices one at a time. isl would first multiply them all out."""
        terms.cases += 1
        if terms.cases > _MOST_CASES:
            return False
        constraints = " and ".join(part for part in parts if isinstance(part, str))
        known = known.intersect(isl.Set(f"{{ {space} : {constraints or 'true'} }}", context))
        choices = [part for part in parts if not isinstance(part, str)]
        if known.is_empty():
            return True
        return bool(choices) and all(is_empty(known, [*side, *choices[1:]]) for side in choices[0])

    try:
        return is_empty(isl.Set(f"{{ {space} }}", context), [*formula.constraints, *claims])
    except isl.Error:
        return False


class _Formula:
    """A Presburger formula that is being written: its variables, and the constraints that define them."""

    def __init__(self, terms: Terms) -> None:
        self._terms = terms
        self.variables: list[str] = []
        self.constraints: list[str | tuple[_Claims, ...]] = []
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

    def holds(self, cond: Term, wanted: bool) -> _Claims:
        """What follows if a condition has the wanted outcome."""
        name, args = self._terms.definition(cond)
        if (known := cond.poly.constant) is not None:
            return [] if bool(known) == wanted else ["false"]
        if name == "not":
            return self.holds(args[0], not wanted)
        if not self._has_room():
            return []
        if name in ("and", "or") and ((both := (name == "and") == wanted) or self._may_choose()):
            self._depth += 1
            first, second = (self.holds(arg, wanted) for arg in args)
            self._depth -= 1
            return [*first, *second] if both else [(first, second)] if first and second else []
        if name in ("lt", "eq") and args[0].type.is_integer:
            a, b = map(self.value, args)
            if name == "lt" or wanted:
                return [f"{a} {'=' if name == 'eq' else '<' if wanted else '>='} {b}"]
            return [([f"{a} < {b}"], [f"{a} > {b}"])] if self._may_choose() else []
        return []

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
                turns = self._variable(*((end - type.lowest) >> type.bits for end in (low, high)))
                whole = f"({whole} - {1 << type.bits} * {turns})"
                self.constraints.append(f"{type.lowest} <= {whole} <= {type.highest}")
            self._names[term] = whole
        return self._names[term]

    def _product(self, atoms: Sequence[ir.Expr]) -> str:
        if atoms not in self._names:
            first, ranges = atoms[0], Poly([(tuple(atoms), 1)])
            own = self._variable(*ranges.interval(lambda atom: (atom.type.lowest, atom.type.highest)))
            self._names[atoms] = own
            if not atoms[1:] and first in self._terms.definitions and self._has_room():
                self._depth += 1
                self.constraints.extend(self._defined(own, first.type, *self._terms.definitions[first]))
                self._depth -= 1
        return self._names[atoms]

    def _defined(self, own: str, type: Type, name: str, args: Sequence[Term]) -> _Claims:
        if args[0].type == BOOL and name in ("cast", "select") and self._may_choose():
            a, b = map(self.value, args[1:]) if args[1:] else ("1", "0")
            yes, no = self.holds(args[0], True), self.holds(args[0], False)
            return [([*yes, f"{own} = {a}"], [*no, f"{own} = {b}"])]
        if not all(arg.type.is_integer for arg in args):
            return []
        if name == "wrap":
            return [f"{own} = {self.value(args[0])}"]
        if name in ("min", "max"):
            (a, b), side = map(self.value, args), "<=" if name == "min" else ">="
            either = [([f"{own} = {a}"], [f"{own} = {b}"])] if self._may_choose() else []
            return [f"{own} {side} {a}", f"{own} {side} {b}", *either]
        if not (known := self._terms.known(args[-1])):
            return []
        number = int(known.value)
        if name == "shr" or (name in ("div", "rem") and type.kind == "u" and number):
            quotient, rest = self._divided(args[0], 1 << number % type.bits if name == "shr" else number)
            return [f"{own} = {rest if name == 'rem' else quotient}"]
        if name == "and" and number and (beyond := number + (unit := number & -number)) & (beyond - 1) == 0:
            # The mask is one run of ones, from `unit` up to `beyond`, or to the top if that is 0.
            upper = self._divided(args[0], beyond)[1] if beyond else self.value(args[0])
            return [f"{own} = {upper} - {self._divided(args[0], unit)[1] if unit > 1 else 0}"]
        return []

    def _divided(self, term: Term, divisor: int) -> tuple[str, str]:
        """The floor of a quotient, and the remainder."""
        if (term, divisor) not in self._names:
            self._names[term, divisor] = self._variable()
            rest = f"{self.value(term)} - {divisor} * {self._names[term, divisor]}"
            self.constraints.append(f"0 <= {rest} < {divisor}")
        quotient = self._names[term, divisor]
        return quotient, f"({self.value(term)} - {divisor} * {quotient})"
