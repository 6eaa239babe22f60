"""Symbolic values in a normal form, so that two computations of one value compare equal."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, const, op, product, total
from polymagic.ir.polynomial import Poly
from polymagic.ir.types import BOOL, I64, Type

_COMMUTATIVE = ("add", "mul", "and", "or", "xor", "eq")
_LARGE_MASK = 1 << 24
_MOST_MONOMIALS, _HIGHEST_DEGREE = 64, 8


class Unproved(Exception):
    """Raised where a proof fails, or meets code that it has no rule for."""


@dataclass(frozen=True)
class Term:
    """A value. An integer is congruent to its polynomial in symbols, and any other is a symbol or a flag."""

    poly: Poly
    type: Type

    @property
    def symbol(self) -> ir.Var | None:
        match list(self.poly.terms.items()):
            case [((ir.Var() as only,), 1)]:
                return only
        return None


def linear(poly: Poly | int, type: Type = I64) -> Term:
    """The integer that a polynomial wraps to."""
    signed, whole = Type("i", type.bits), Poly() + poly
    return Term(Poly((monomial, int(signed.convert(k))) for monomial, k in whole.terms.items()), type)


def is_older(symbol: ir.Expr, other: ir.Expr) -> bool:
    """Whether a symbol was made before another, and so cannot depend on it."""
    return isinstance(symbol, ir.Var) and isinstance(other, ir.Var) and symbol.serial < other.serial


YES, NO = Term(Poly.of(1), BOOL), Term(Poly(), BOOL)


class Terms:
    """Makes terms, with one symbol for each distinct operation that is not a sum or a product of integers.

    `definitions` has those operations. The `loaded` symbols depend on memory. `follows` may know that a
    claim holds in the code that is being executed. The solver counts the `cases` that it has tried.
    """

    def __init__(self) -> None:
        self.definitions: dict[ir.Expr, tuple[str, Sequence[Term]]] = {}
        self.loaded: set[ir.Expr] = set()
        self.follows: Callable[[Term], bool] = lambda claim: False
        self.splits_wraps = False
        self.cases = 0
        self._symbols: dict[Hashable, Term] = {}
        self._floats: dict[ir.Expr | None, ir.Const] = {}

    def fresh(self, name: str, type: Type) -> Term:
        return Term(Poly([((ir.Var(name, type),), 1)]), type)

    def named(self, key: Hashable, type: Type) -> Term:
        """The symbol that stands for a key."""
        if (key, type) not in self._symbols:
            self._symbols[key, type] = self.fresh("t", type)
        return self._symbols[key, type]

    def constant(self, value: ir.Const) -> Term:
        if value.type.is_float:
            self._floats[(term := self.named(value, value.type)).symbol] = value
            return term
        return linear(int(value.value), value.type) if value.type.is_integer else YES if value.value else NO

    def known(self, term: Term) -> ir.Const | None:
        number = term.poly.constant
        return self._floats.get(term.symbol) if number is None else const(number, term.type)

    def definition(self, term: Term) -> tuple[str, Sequence[Term]]:
        symbol = term.symbol
        return self.definitions.get(symbol, ("", ())) if symbol and symbol.type == term.type else ("", ())

    def with_ones(self, term: Term, ones: Set[ir.Expr]) -> Term:
        """An integer in which some symbols are known to be 1."""

        def is_one(atom: ir.Expr) -> bool:
            name, args = self.definitions.get(atom, ("", ()))
            return atom in ones or (name == "wrap" and args[0].symbol in ones)

        parts = ((tuple(a for a in monomial if not is_one(a)), k) for monomial, k in term.poly.terms.items())
        return linear(Poly(parts), term.type)

    def low_bits(self, poly: Poly, unit: int) -> Poly:
        """A simpler polynomial that is congruent to another modulo a power of two."""
        values = {}
        for atom in poly.atoms():
            name, args = self.definitions.get(atom, ("", ()))
            mask = -1 if name == "wrap" else args[1].poly.constant if name == "and" else None
            if mask is not None and mask % unit in (0, unit - 1) and unit < 1 << atom.type.bits:
                values[atom] = self.low_bits(args[0].poly, unit) if mask % unit else Poly()
        return Poly((monomial, k % unit) for monomial, k in poly.replace(values).terms.items())

    def negated(self, cond: Term) -> Term:
        return self.apply("not", [cond], BOOL)

    def apply(self, name: str, args: Sequence[Term], type: Type) -> Term:
        known = [value for arg in args if (value := self.known(arg))]
        if len(known) == len(args) and isinstance(folded := op(name, *known, type=type), ir.Const):
            return self.constant(folded)
        return self._choice(name, args, type) or self._integer(name, args, type) or self._op(name, args, type)

    def _op(self, name: str, args: Sequence[Term], type: Type) -> Term:
        commutes = name in _COMMUTATIVE or (name in ("min", "max") and type.is_integer)
        term = self.named((name, frozenset(args) if commutes else tuple(args)), type)
        assert term.symbol
        self.definitions.setdefault(term.symbol, (name, args))
        if any(not self.loaded.isdisjoint(arg.poly.atoms()) for arg in args):
            self.loaded.add(term.symbol)
        return term

    def _choice(self, name: str, args: Sequence[Term], type: Type) -> Term | None:
        """The normal form of a test or a choice, if that is another than the operation itself."""
        inner, inside = self.definition(args[0])
        match name, args:
            case "usually", (cond,):
                return cond
            case "not", _ if inner == "not":
                return inside[0]
            case "ne", _:
                return self.negated(self.apply("eq", args, BOOL))
            case "le", (a, b) if not a.type.is_float:
                return self.negated(self.apply("lt", (b, a), BOOL))
            case "eq", (a, b) if a.type.is_integer:
                gap = linear(a.poly - b.poly, a.type).poly.constant
                return None if gap is None else NO if gap else YES
            case "select", (cond, a, b):
                if cond in (YES, NO) or a == b:
                    return a if cond == YES else b
                if type.is_integer and (unit := math.gcd(*a.poly.terms.values(), *b.poly.terms.values())) > 1:
                    sides = (linear(divmod(each.poly, Poly.of(unit))[0], type) for each in (a, b))
                    return linear(self.apply(name, (cond, *sides), type).poly * unit, type)
                if NO in (a, b):
                    return self.apply("and", (cond, a) if b == NO else (self.negated(cond), b), BOOL)
                if YES in (a, b):
                    return self.apply("or", (cond, b) if a == YES else (self.negated(cond), a), BOOL)
                return self.apply(name, (inside[0], b, a), type) if inner == "not" else None
            case "and" | "or", (a, b) if a in (YES, NO) or b in (YES, NO):
                neutral = YES if name == "and" else NO
                return b if a == neutral else a if b == neutral else self.negated(neutral)
        return None

    def _integer(self, name: str, args: Sequence[Term], type: Type) -> Term | None:
        if not (type.is_integer and args[0].type.is_integer):
            return None
        a, b = args[0].poly, args[-1].poly
        match name:
            case "add" | "sub" | "neg":
                return linear(a + b if name == "add" else a - b if name == "sub" else a * -1, type)
            case "mul" if len(a.terms) * len(b.terms) <= _MOST_MONOMIALS:
                return linear(a * b, type) if a.degree + b.degree <= _HIGHEST_DEGREE else None
            case "shl" if b.constant is not None:
                return linear(a * (1 << b.constant % type.bits), type)
            case "floordiv" | "floormod" if b.constant and not divmod(a, b)[1].terms:
                # Only a count of bytes is divided so, and the quotient leads to the same address.
                return linear(divmod(a, b)[name == "floormod"], type)
            case "and" if (
                (mask := b.constant) and (end := mask + (mask & -mask)) >= 0 and end.bit_count() <= 1
            ):
                return self._masked(args[0], mask)
            case "cast":
                return self._converted(args[0], type)
        return None

    def _masked(self, term: Term, mask: int) -> Term | None:
        """A number less its low bits, if that is all that a mask of one run of ones takes from it."""
        unit, type = mask & -mask, term.type
        unsigned = Type("u", type.bits)
        if unit == 1 or 0 < mask < _LARGE_MASK:
            return None
        below = self.apply("lt", (linear(term.poly, unsigned), linear(mask + unit, unsigned)), BOOL)
        if mask > 0 and not self.follows(below):
            return None
        return linear(term.poly - self.apply("and", (term, linear(unit - 1, type)), type).poly, type)

    def _extended(self, term: Term, type: Type) -> Term:
        """A wider integer. If it `splits_wraps`, a constant that makes no difference to wrapping is apart."""
        if term.symbol and term.type.holds(term.symbol.type):
            return linear(term.poly, type)
        whole, offset = linear(self._op("wrap", [term], term.type).poly, type), term.poly.terms.get((), 0)
        if self.splits_wraps and offset:
            split = linear(self._extended(linear(term.poly - offset, term.type), type).poly + offset, type)
            return split if self.follows(self.apply("eq", (whole, split), BOOL)) else whole
        return whole

    def _converted(self, term: Term, type: Type) -> Term:
        if type.bits > term.type.bits:
            return self._extended(term, type)
        poly = Poly()
        for monomial, factor in term.poly.terms.items():
            part = Poly.of(factor)
            for atom in monomial:
                name, args = self.definitions.get(atom, ("", ()))
                part *= (
                    args[0].poly if name == "wrap" and atom.type.bits >= type.bits else Poly([((atom,), 1)])
                )
            poly += part
        return linear(poly, type)

    def expression(self, term: Term, holders: Mapping[Term, ir.Var]) -> ir.Expr:
        """Code that computes a term from the variables that hold some others."""
        if found := self.known(term) or holders.get(term):
            return found
        name, args = self.definition(term)
        if name:
            operands = [self.expression(arg, holders) for arg in args]
            return operands[0] if name == "wrap" else op(name, *operands, type=term.type)
        if not term.type.is_integer or (term.symbol and term.symbol.type == term.type):
            raise Unproved

        def factor(atom: ir.Expr) -> ir.Expr:
            return cast(self.expression(Term(Poly([((atom,), 1)]), atom.type), holders), I64)

        parts = (product([const(k), *map(factor, monomial)]) for monomial, k in term.poly.terms.items())
        return cast(total(parts), term.type)
