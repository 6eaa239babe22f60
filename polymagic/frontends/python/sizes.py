"""Decides questions about the shapes of the arguments while translating, by looking at one call.

Whether two arrays broadcast, or a slice is cut short, has the same answer in nearly every call. Code for
all the answers is large and hard to analyse, so a translation takes them from a sample of the shapes and
records each as a *premise*. It then serves the calls of any size for which its premises hold.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

from polymagic.frontends.entry import Kind, Kinds
from polymagic.ir import nodes as ir
from polymagic.ir.operations import CHECKED, COMPARISONS, FALSE, TRUE, all_of, evaluate, op, select
from polymagic.ir.polynomial import Poly
from polymagic.ir.traverse import mentioned, rebuild, substitute
from polymagic.ir.types import BOOL, I64

# With extents up to this, a sum of small multiples of them cannot overflow.
_LARGEST = 1 << 40


def _name(kind: Kind, dimension: int) -> str:
    return f"{kind.name}_shape{dimension}"


def _extents(kinds: Kinds) -> Iterator[tuple[str, int]]:
    for kind in kinds:
        yield from ((_name(kind, d), extent) for d, extent in enumerate(kind.sample))
        yield from _extents(kind.items)


def general(kinds: Kinds) -> Kinds:
    """The kinds without their samples, whose translation has no premises."""
    return tuple(
        replace(kind, sample=(), items=general(kind.items)) if kind.sample or kind.items else kind
        for kind in kinds
    )


def can_sample(kinds: Kinds) -> bool:
    return all(extent <= _LARGEST for _, extent in _extents(kinds))


def hold(premises: Iterable[ir.Expr], kinds: Kinds) -> bool:
    """Whether a translation's premises are true of the shapes of another call."""
    extents = dict(_extents(kinds))
    return all(
        evaluate(each, {var: extents[var.name] for var in mentioned(each) if isinstance(var, ir.Var)})
        for each in premises
    )


class Sizes:
    """The extents of one translation's arguments, and the `premises` about them so far.

    It may start from an `earlier` translation of the same call. Extents that were found equal there are one
    variable here, so that the model has fewer parameters and equal shapes are equal expressions.
    """

    def __init__(self, earlier: Sizes | None = None) -> None:
        self._variables: dict[str, ir.Var] = earlier._variables if earlier else {}
        self._same: dict[ir.Expr, ir.Expr] = earlier._same if earlier else {}
        self.premises = {op("eq", var, other): None for var, other in self._same.items()}
        self._sample: dict[ir.Var, int] = {}
        # What other variables were computed from the extents.
        self._defined: dict[ir.Var, ir.Expr] = {}
        # The least and the greatest value of loops' counters, from the outermost inwards.
        self._counters: dict[ir.Expr, tuple[Poly, Poly]] = {}
        # Bounds on each atom of a sum, whatever the call.
        self._limits: dict[ir.Expr, tuple[int, int]] = {}
        self._spelt: dict[ir.Expr, ir.Expr] = {}

    @property
    def has_equal_extents(self) -> bool:
        return bool(self._same)

    def extent(self, kind: Kind, dimension: int) -> ir.Expr:
        name = _name(kind, dimension)
        found = self._first(self._variables.setdefault(name, ir.Var(name, I64)))
        if kind.sample and isinstance(found, ir.Var):
            self._sample[found], self._limits[found] = kind.sample[dimension], (0, _LARGEST)
        return found

    def _first(self, extent: ir.Expr) -> ir.Expr:
        return self._first(self._same[extent]) if extent in self._same else extent

    def is_given(self, expr: ir.Expr) -> bool:
        """Whether an expression reads only the arguments' extents."""
        return mentioned(expr) <= set(self._variables.values())

    def follows_from_extents(self, expr: ir.Expr) -> bool:
        return self.is_given(substitute(expr, self._defined))

    def define(self, var: ir.Var, value: ir.Expr) -> None:
        """Record what a steady variable is set to."""
        if value.type == I64 and self.follows_from_extents(value):
            self._defined[var] = substitute(value, self._defined)

    def confine(self, counter: ir.Var, least: ir.Expr, greatest: ir.Expr) -> None:
        """Record the range of a steady variable that holds a loop's counter."""
        if (low := self._sum(least)) is not None and (high := self._sum(greatest)) is not None:
            self._counters[counter] = low, high
            self._limits[counter] = self._interval(low)[0], self._interval(high)[1]

    def settled(self, expr: ir.Expr) -> ir.Expr:
        """An expression with what is `usually` so decided, and with one spelling for each sum of extents."""
        if not (self._sample and isinstance(expr, ir.Op)) or expr.type.is_float:
            return expr
        match expr.name, expr.args:
            case "usually", _:
                return rebuild(expr, self.decided)
            case "require", (cond, value) if self.decided(cond) == TRUE:
                return self.settled(value)
            case "within", (index, extent) if (
                self.decided(all_of([op("le", 0, index), op("lt", index, extent)])) == TRUE
            ):
                return self.settled(index)
            case "select", (cond, then, orelse):
                if isinstance(cond := self.settled(cond), ir.Const):
                    return self.settled(then if cond.value else orelse)
                return select(cond, self.settled(then), self.settled(orelse))
        if expr in self._spelt:
            return self._spelt[expr]
        if (found := self._sum(simpler := rebuild(expr, self.settled))) is None:
            return simpler
        return self._spelt.setdefault(expr, found.expr())

    def _sum(self, expr: ir.Expr) -> Poly | None:
        """An expression as a polynomial in extents, counters and their quotients, if nothing can overflow."""
        match expr:
            case ir.Const() | ir.Var() if expr.type == I64:
                return Poly.of(expr) if isinstance(expr, ir.Const) or expr in self._limits else None
            case ir.Op("floordiv", (value, ir.Const(int(divisor)))) if self.is_given(value):
                if (whole := self._sum(value)) is None:
                    return None
                low, high = self._interval(whole)
                self._limits[expr] = low // divisor, high // divisor
                return Poly.of(expr)
            case ir.Op(own, (left, right)) if (name := CHECKED.get(own, own)) in CHECKED.values():
                if (x := self._sum(left)) is None or (y := self._sum(right)) is None:
                    return None
                return self._fitting(x + y if name == "add" else x - y if name == "sub" else x * y)
        return None

    def _interval(self, poly: Poly) -> tuple[int, int]:
        return poly.interval(self._limits.__getitem__)

    def _fitting(self, poly: Poly) -> Poly | None:
        low, high = self._interval(poly)
        return poly if I64.lowest <= low and high <= I64.highest else None

    def decided(self, cond: ir.Expr) -> ir.Expr:
        """A condition, with each comparison of extents in it replaced by its outcome for the sample.

        One that also has counters is replaced if it holds in every iteration.
        """
        if not (self._sample and isinstance(cond, ir.Op) and cond.type == BOOL):
            return cond
        if cond.name == "select" and isinstance(first := self.decided(cond.args[0]), ir.Const):
            return self.decided(cond.args[2 - int(first.value)])
        if cond.name not in COMPARISONS:
            return rebuild(cond, self.decided)
        left, right = map(self.settled, cond.args)
        if self.follows_from_extents(whole := op(cond.name, left, right)):
            if (outcome := evaluate(whole := substitute(whole, self._defined), self._sample)) is None:
                return cond
            self.premises[whole if outcome else op("not", whole)] = None
            if cond.name == ("eq" if outcome else "ne"):
                self._equate(left, right)
            return TRUE if outcome else FALSE
        if cond.name in ("lt", "le") and (least := self._least(op("sub", right, left))) is not None:
            return TRUE if self.decided(op(cond.name, 0, least)) == TRUE else cond
        return cond

    def _least(self, expr: ir.Expr) -> ir.Expr | None:
        """A bound from below, in the extents alone, on a sum that is linear in the counters."""
        if (found := self._sum(expr)) is None or found.degree > 1:
            return None
        for counter, (low, high) in reversed(self._counters.items()):
            if factor := found.terms.get((counter,)):
                found = found.replace({counter: low if factor > 0 else high})
                if found.degree > 1:
                    return None
        return found.expr() if self._fitting(found) is not None and self.is_given(found.expr()) else None

    def _equate(self, left: ir.Expr, right: ir.Expr) -> None:
        """Note that an extent is equal to an earlier one or to a constant, if that is what two sums say."""
        if (difference := self._sum(op("sub", left, right))) is None or difference.degree != 1:
            return
        order = list[ir.Expr](self._variables.values())
        found = [var for var in order if var in difference.atoms()]
        if not found or abs(factor := difference.terms[found[-1],]) != 1:
            return
        other = (Poly.of(found[-1]) - difference * factor).expr()
        if other in order or (isinstance(other, ir.Const) and other.value > 0):
            pair = map(self._first, (found[-1], other))
            first, second = sorted(pair, key=lambda each: order.index(each) if each in order else -1)
            if first != second:
                self._same[second] = first
