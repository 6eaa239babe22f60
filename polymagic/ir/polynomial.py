"""Integer expressions as polynomials over the mathematical integers.

An *atom* is an I64 expression that is not a sum or a product: a variable, a load, a quotient.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from polymagic.ir.nodes import Const, Expr, Op
from polymagic.ir.operations import CHECKED, ZERO, cast, const, op, product
from polymagic.ir.types import I64, Type

Monomial = tuple[Expr, ...]

# A larger factor is taken for part of a hash, which wraps on purpose, and not for a stride.
_LARGEST_FACTOR = 1 << 26
_MOST_TERMS = 64


class Poly:
    """A sum of monomials with integer coefficients."""

    __slots__ = ("terms",)

    def __init__(self, terms: Iterable[tuple[Monomial, int]] = ()) -> None:
        summed: dict[Monomial, int] = {}
        for monomial, factor in terms:
            key = tuple(sorted(monomial, key=repr)) if len(monomial) > 1 else monomial
            summed[key] = summed.get(key, 0) + factor
        self.terms = {monomial: factor for monomial, factor in summed.items() if factor}

    @staticmethod
    def of(value: Expr | int) -> Poly:
        """The polynomial of a number, or of an expression taken as one atom."""
        if isinstance(value, int | Const):
            return Poly([((), int(value if isinstance(value, int) else value.value))])
        return Poly([((cast(value, I64),), 1)])

    def __add__(self, other: Poly | int) -> Poly:
        return Poly([*self.terms.items(), *_poly(other).terms.items()])

    def __sub__(self, other: Poly | int) -> Poly:
        return Poly([*self.terms.items(), *((each, -factor) for each, factor in _poly(other).terms.items())])

    def __mul__(self, other: Poly | int) -> Poly:
        return Poly((a + b, x * y) for a, x in self.terms.items() for b, y in _poly(other).terms.items())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    @property
    def constant(self) -> int | None:
        """The polynomial's value, if it has no atoms."""
        return None if any(self.terms) else self.terms.get((), 0)

    @property
    def degree(self) -> int:
        return max(map(len, self.terms), default=0)

    def atoms(self) -> list[Expr]:
        return list(dict.fromkeys(atom for monomial in self.terms for atom in monomial))

    def collect(self, chosen: Callable[[Expr], bool]) -> dict[Monomial, Poly]:
        """The coefficient of each product of chosen atoms, as a polynomial in the others."""
        groups: dict[Monomial, list[tuple[Monomial, int]]] = {}
        for monomial, factor in self.terms.items():
            rest = tuple(atom for atom in monomial if not chosen(atom))
            groups.setdefault(tuple(filter(chosen, monomial)), []).append((rest, factor))
        return {monomial: Poly(terms) for monomial, terms in groups.items()}

    def replace(self, values: Mapping[Expr, Poly]) -> Poly:
        parts = (
            math.prod((values[a] if a in values else Poly.of(a) for a in monomial), start=Poly.of(factor))
            for monomial, factor in self.terms.items()
        )
        return sum(parts, Poly())

    def leading(self) -> tuple[Monomial, int]:
        return max(self.terms.items(), key=lambda term: (len(term[0]), [repr(a) for a in term[0]]))

    def __divmod__(self, divisor: Poly) -> tuple[Poly, Poly]:
        """Division that moves to the quotient every term that the divisor's leading term divides."""
        head, scale = divisor.leading()
        quotient, rest, remainder = Poly(), self, Poly()
        while rest.terms:
            monomial, factor = rest.leading()
            left = list(monomial)
            for atom in head:
                if atom in left:
                    left.remove(atom)
            if len(left) + len(head) == len(monomial) and factor % scale == 0:
                step = Poly([(tuple(left), factor // scale)])
                quotient, rest = quotient + step, rest - step * divisor
            else:
                term = Poly([(monomial, factor)])
                remainder, rest = remainder + term, rest - term
        return quotient, remainder

    def interval(self, of_atom: Callable[[Expr], tuple[int, int]]) -> tuple[int, int]:
        low = high = 0
        for monomial, factor in self.terms.items():
            ends = [factor]
            for atom in monomial:
                ends = [end * other for end in (min(ends), max(ends)) for other in of_atom(atom)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def expr(self) -> Expr:
        """The polynomial as an I64 expression. Equal polynomials give equal expressions."""
        result: Expr = ZERO
        order = sorted(self.terms.items(), key=lambda t: (not t[0], t[1] < 0, -len(t[0]), repr(t[0])))
        for monomial, factor in order:
            term = product([const(abs(factor)), *monomial])
            if factor < 0 and result == ZERO:
                result = op("neg", term)
            else:
                result = op("add" if factor > 0 else "sub", result, term)
        return result


def _poly(value: Poly | int) -> Poly:
    return value if isinstance(value, Poly) else Poly.of(value)


@dataclass(frozen=True)
class Fit:
    """The claim that a value lies within the range of a type."""

    value: Poly
    type: Type


def type_range(atom: Expr) -> tuple[int, int]:
    """The values that an atom can have, going by its form alone."""
    match atom:
        case Op("cast", (narrow,)) if not narrow.type.is_float and narrow.type.bits < 64:
            return narrow.type.lowest, narrow.type.highest
        case Op("floormod" | "and" as name, (_, Const(int(limit)))) if limit > 0:
            return 0, limit - (name == "floormod")
    return I64.lowest, I64.highest


def exact(expr: Expr, fits: list[Fit] | None) -> Poly:
    """The value of an integer expression, provided that the claims added to `fits` hold.

    With None for `fits` nothing is claimed, and whatever could wrap stays an atom.
    """
    if isinstance(expr, Const):
        return Poly.of(expr)
    if isinstance(expr, Op) and expr.name == "cast" and expr.type.holds(expr.args[0].type):
        return exact(expr.args[0], fits)
    needed: list[Fit] = []
    poly = congruent(expr, expr.type.bits, None if fits is None else needed)
    low, high = poly.interval(type_range)
    if not expr.type.lowest <= low <= high <= expr.type.highest:
        hashes = any(abs(factor) > _LARGEST_FACTOR for monomial, factor in poly.terms.items() if monomial)
        if fits is None or hashes:
            poly, needed = Poly.of(expr), []
        if expr.type.bits == 64 or not (fits is None or hashes):
            needed.append(Fit(poly, expr.type))
    if fits is not None:
        fits += needed
    return poly


def congruent(expr: Expr, bits: int, fits: list[Fit] | None = None) -> Poly:
    """A polynomial that equals an integer expression modulo 2**bits."""
    if not expr.type.is_integer:
        return Poly.of(expr)
    if expr.type.bits < bits:
        return exact(expr, fits)
    match expr:
        case Const(value):
            return Poly.of(int(Type("i", bits).convert(value)))
        case Op(operation, (left, right)) if (name := CHECKED.get(operation, operation)) in CHECKED.values():
            a, b = congruent(left, bits, fits), congruent(right, bits, fits)
            if name != "mul":
                return a + b if name == "add" else a - b
            if len(a.terms) * len(b.terms) <= _MOST_TERMS:
                return a * b
        case Op("neg", (value,)):
            return congruent(value, bits, fits) * -1
        case Op("shl", (value, Const(count))):
            return congruent(value, bits, fits) * (1 << int(count) % expr.type.bits)
        case Op("floordiv" | "floormod" as name, (value, Const(int(divisor)))) if fits is not None:
            # A count of bytes, such as `8 * i * m`, that is a whole number of elements.
            quotient, remainder = divmod(exact(value, needed := list[Fit]()), Poly.of(divisor))
            if not remainder.terms:
                fits += needed
                return quotient if name == "floordiv" else remainder
        case Op("cast", (value,)) if not value.type.is_float:
            return congruent(value, bits, fits)
    return Poly.of(expr)
