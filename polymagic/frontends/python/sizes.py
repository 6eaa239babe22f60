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
from polymagic.ir.operations import CHECKED, COMPARISONS, FALSE, TRUE, evaluate, op, select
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
        self.premises: dict[ir.Expr, None] = {}
        self._sums: dict[ir.Expr, ir.Expr] = {}
        self._sample: dict[ir.Var, int] = {}
        # What other variables were computed from the extents.
        self._defined: dict[ir.Var, ir.Expr] = {}
        self._variables: dict[str, ir.Var] = earlier._variables if earlier else {}
        self._same: dict[ir.Var, ir.Var] = earlier._same if earlier else {}
        self.premises |= {op("eq", var, other): None for var, other in self._same.items()}

    @property
    def has_equal_extents(self) -> bool:
        return bool(self._same)

    def extent(self, kind: Kind, dimension: int) -> ir.Var:
        name = _name(kind, dimension)
        var = self._first(self._variables.setdefault(name, ir.Var(name, I64)))
        if kind.sample:
            self._sample[var] = kind.sample[dimension]
        return var

    def _first(self, var: ir.Var) -> ir.Var:
        return self._first(self._same[var]) if var in self._same else var

    def define(self, var: ir.Var, value: ir.Expr) -> None:
        """Record what a steady variable is set to."""
        if value.type == I64 and (found := self._in_extents(value)) is not None:
            self._defined[var] = found

    def _in_extents(self, expr: ir.Expr) -> ir.Expr | None:
        if not all(each in self._sample or each in self._defined for each in mentioned(expr)):
            return None
        return substitute(expr, self._defined)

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
                self.decided(op("and", op("le", 0, index), op("lt", index, extent))) == TRUE
            ):
                return self.settled(index)
            case "select", (cond, then, orelse):
                if isinstance(cond := self.settled(cond), ir.Const):
                    return self.settled(then if cond.value else orelse)
                return select(cond, self.settled(then), self.settled(orelse))
        if expr in self._sums:
            return self._sums[expr]
        if (found := self._sum(simpler := rebuild(expr, self.settled))) is None:
            return simpler
        return self._sums.setdefault(expr, found.expr())

    def _sum(self, expr: ir.Expr) -> Poly | None:
        match expr:
            case ir.Const() | ir.Var() if expr.type == I64:
                return Poly.of(expr) if isinstance(expr, ir.Const) or expr in self._sample else None
            case ir.Op(own, (left, right)) if (name := CHECKED.get(own, own)) in CHECKED.values():
                if (x := self._sum(left)) is None or (y := self._sum(right)) is None:
                    return None
                found = x + y if name == "add" else x - y if name == "sub" else x * y
                low, high = found.interval(lambda _: (0, _LARGEST))
                return found if I64.lowest <= low and high <= I64.highest else None
        return None

    def decided(self, cond: ir.Expr) -> ir.Expr:
        """A condition, with each comparison of extents in it replaced by its outcome for the sample."""
        if not (self._sample and isinstance(cond, ir.Op) and cond.type == BOOL):
            return cond
        if cond.name == "select" and isinstance(first := self.decided(cond.args[0]), ir.Const):
            return self.decided(cond.args[2 - int(first.value)])
        if cond.name not in COMPARISONS:
            return rebuild(cond, self.decided)
        whole = self._in_extents(cond)
        if whole is None or (outcome := evaluate(whole, self._sample)) is None:
            return cond
        self.premises[whole if outcome else op("not", whole)] = None
        if cond.name == ("eq" if outcome else "ne"):
            self._equate(*cond.args)
        return TRUE if outcome else FALSE

    def _equate(self, left: ir.Expr, right: ir.Expr) -> None:
        if (difference := self._sum(op("sub", left, right))) is None:
            return
        found = [var for var in self._variables.values() if var in difference.atoms()]
        if sorted(difference.terms.values()) == [-1, 1] and difference.degree == 1 and len(found) == 2:
            first, second = sorted(map(self._first, found), key=list(self._variables.values()).index)
            if first is not second:
                self._same[second] = first
