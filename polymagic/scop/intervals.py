"""Interval arithmetic as code for the guard, which bounds the subscripts that isl cannot describe."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, cast, const, fold, named, op, select, total
from polymagic.ir.polynomial import Fit, Monomial, Poly, exact, type_range
from polymagic.ir.traverse import may_fail, mentioned, rebuild
from polymagic.ir.types import F64, I64
from polymagic.scop.guard import succeeds

# So many terms of this size add up within 64 bits.
_MOST_TERMS, _LARGEST_TERM = 256, 1 << 52
# The name of the variables that say whether a point can be evaluated.
SAFE = "is_safe"


class Unbounded(Exception):
    """Raised for an expression that could have any value, for all that the guard can tell."""


class Interval(NamedTuple):
    low: ir.Expr
    high: ir.Expr

    @property
    def width(self) -> ir.Expr:
        return ZERO if self.low == self.high else op("sub", self.high, self.low)


def uncast(atom: ir.Expr) -> ir.Expr:
    """The operation or variable that an atom widens."""
    is_widened = isinstance(atom, ir.Op) and atom.name == "cast" and not atom.args[0].type.is_float
    return atom.args[0] if isinstance(atom, ir.Op) and is_widened else atom


class Intervals:
    """Writes `code` that bounds integer expressions while some counters run through their `loops`.

    What mentions nothing that is `varying` is a *point*, which the code evaluates. The bounds are right if
    all the `needs` hold after it, and all the `formalities`, which hold for any sensible arguments.
    """

    def __init__(self, varying: Set[ir.Storage], loops: Mapping[ir.Var, Sequence[ir.For]]) -> None:
        self._varying, self._loops = varying, loops
        self.code: list[ir.Stmt] = []
        self.needs: list[ir.Expr] = []
        self.formalities: list[ir.Expr] = []
        self._points: dict[ir.Expr, ir.Expr] = {}
        self._products: dict[Monomial, Interval] = {}
        self._fitted: set[Fit] = set()

    def is_point(self, expr: ir.Expr) -> bool:
        return mentioned(expr).isdisjoint(self._varying)

    def point(self, expr: ir.Expr) -> ir.Expr:
        """The value of a point, found without raising an error."""
        if not self.is_point(expr):
            raise Unbounded
        if expr not in self._points:
            value = expr
            if may_fail(expr):
                self.formalities.append(is_safe := named(SAFE, succeeds(expr), self.code))
                value = select(is_safe, expr, const(0, expr.type))
            self._points[expr] = self.named(value)
        return self._points[expr]

    def named(self, value: ir.Expr) -> ir.Expr:
        return named("bound", value, self.code)

    def polynomial(self, expr: ir.Expr) -> Poly:
        """An expression as a polynomial. That nothing in it wraps becomes a need."""
        value = exact(self._usual(expr), fits := list[Fit]())
        for fit in (fit for fit in fits if fit not in self._fitted):
            self._fitted.add(fit)
            self.confine(fit.value, fit.type.lowest, fit.type.highest)
        return value

    def confine(self, value: Poly, lowest: int, highest: int) -> None:
        """Make it a need that a value stays within some limits."""
        low, high = value.interval(type_range)
        if low < lowest or highest < high:
            found = self.of_poly(value)
            self.needs += [op("le", lowest, found.low)] if lowest > I64.lowest else []
            self.needs += [op("le", found.high, highest)] if highest < I64.highest else []

    def _usual(self, expr: ir.Expr) -> ir.Expr:
        """An expression without its checks, and with the usual side of each choice that has one."""
        match expr:
            case _ if self.is_point(expr):
                return expr
            case ir.Op("select", (ir.Op("usually", (cond,)), then, _)):
                self.needs.append(self._surely(cond))
                return self._usual(then)
            case ir.Op("require", (_, value)) | ir.Op("within", (value, _)):
                return self._usual(value)
        return rebuild(expr, self._usual)

    def _surely(self, cond: ir.Expr) -> ir.Expr:
        slack = None if self.is_point(cond) else self._slack(cond)
        return self.point(cond) if slack is None else op("le", 0, self.of_poly(slack).low)

    def _slack(self, cond: ir.Expr) -> Poly | None:
        """What is not negative just where a comparison holds."""
        if not (isinstance(cond, ir.Op) and cond.name in ("lt", "le") and cond.args[0].type.is_integer):
            return None
        return self.polynomial(cond.args[1]) - self.polynomial(cond.args[0]) - int(cond.name == "lt")

    def of(self, expr: ir.Expr) -> Interval:
        return self.of_poly(self.polynomial(expr))

    def of_poly(self, poly: Poly) -> Interval:
        if len(poly.terms) > _MOST_TERMS or any(abs(f) > _LARGEST_TERM for f in poly.terms.values()):
            raise Unbounded
        terms = []
        for monomial, factor in poly.terms.items():
            scale = Interval(const(factor), const(factor))
            found = self._product(monomial) if monomial else None
            terms.append(scale if found is None else found if factor == 1 else self._times(found, scale))
        return self._interval(total(each.low for each in terms), total(each.high for each in terms))

    def hull(self, intervals: Sequence[Interval]) -> Interval:
        lows, highs = (dict.fromkeys(ends) for ends in zip(*intervals, strict=True))
        return self._interval(fold("min", lows), fold("max", highs))

    def _interval(self, low: ir.Expr, high: ir.Expr) -> Interval:
        first = self.named(low)
        return Interval(first, first if high == low else self.named(high))

    def _product(self, monomial: Monomial) -> Interval:
        if monomial not in self._products:
            if len(monomial) > 1:
                found = self._times(self._product(monomial[:1]), self._product(monomial[1:]))
            else:
                found = self._atom(monomial[0])
                if max(map(abs, type_range(monomial[0]))) > _LARGEST_TERM:
                    self._limit(cast(end, F64) for end in found)
            self._products[monomial] = found
        return self._products[monomial]

    def _limit(self, sizes: Iterable[ir.Expr]) -> None:
        self.formalities += (op("lt", op("abs", size), _LARGEST_TERM) for size in dict.fromkeys(sizes))

    def _times(self, first: Interval, second: Interval) -> Interval:
        corners = list(dict.fromkeys((a, b) for a in first for b in second))
        self._limit(op("mul", cast(a, F64), cast(b, F64)) for a, b in corners)
        ends = [self.named(op("mul", a, b)) for a, b in corners]
        return self._interval(fold("min", ends), fold("max", ends))

    def _atom(self, atom: ir.Expr) -> Interval:
        if self.is_point(atom):
            return Interval(self.point(atom), self.point(atom))
        match uncast(atom):
            case ir.Var() as counter if counter in self._loops:
                return self.hull([self._counter(loop) for loop in self._loops[counter]])
            case ir.Op("min" | "max" as name, (a, b)):
                return self._interval(*(op(name, *ends) for ends in zip(self.of(a), self.of(b), strict=True)))
            case ir.Op("select", (cond, then, orelse)):
                return self._choice(cond, self.polynomial(then), self.polynomial(orelse))
            case ir.Op("shr", (a, ir.Const(int(count))), type) if 0 <= count < min(type.bits, 52):
                return self._interval(*(op("floordiv", end, 1 << count) for end in self.of(a)))
            case ir.Op("and", (_, mask)) if self.is_point(mask):
                self.needs.append(op("le", 0, top := self.of(mask).high))
                return Interval(ZERO, top)
            case ir.Op("div" | "floordiv" | "rem" | "floormod" as name, (a, b)) if self.is_point(b):
                return self._division(name, self.of(a), self.of(b).low)
        low, high = type_range(atom)
        if high - low > _LARGEST_TERM:
            raise Unbounded
        return Interval(const(low), const(high))

    def _counter(self, loop: ir.For) -> Interval:
        first = self.of(loop.start).low
        return self._interval(first, op("max", first, op("sub", self.of(loop.stop).high, 1)))

    def _choice(self, cond: ir.Expr, then: Poly, orelse: Poly) -> Interval:
        if self.is_point(cond):
            sides = zip(self.of_poly(then), self.of_poly(orelse), strict=True)
            return self._interval(*(select(self.point(cond), *ends) for ends in sides))
        if (slack := self._slack(cond)) is None:
            return self.hull([self.of_poly(then), self.of_poly(orelse)])
        return self.hull([self._given(then, slack), self._given(orelse, slack * -1 - 1)])

    def _given(self, value: Poly, slack: Poly) -> Interval:
        """The bounds of a value where some slack is not negative."""
        low, high = self.of_poly(value)
        if all(map(self.is_point, (value - slack).atoms())):
            low = op("max", low, self.of_poly(value - slack).low)
        if all(map(self.is_point, (value + slack).atoms())):
            high = op("min", high, self.of_poly(value + slack).high)
        return self._interval(low, high)

    def _division(self, name: str, value: Interval, divisor: ir.Expr) -> Interval:
        self.needs.append(op("lt", 0, divisor))
        positive = self.named(op("max", divisor, 1))
        if name in ("div", "floordiv"):
            return self._interval(*(op(name, end, positive) for end in value))
        most, is_natural = op("sub", positive, 1), op("le", 0, value.low)
        low = select(is_natural, ZERO, op("neg", most)) if name == "rem" else ZERO
        return self._interval(low, select(is_natural, op("min", value.high, most), most))
