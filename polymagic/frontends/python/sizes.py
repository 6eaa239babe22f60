"""Decides questions about the sizes of the arguments while translating, by looking at one call.

Whether two arrays broadcast, or a slice is cut short, has the same answer in nearly every call. Code for
all the answers is large and hard to analyse, so a translation takes them from a sample of the sizes and
records each as a *premise*. It then serves the calls of any size for which its premises hold.

The sizes are the arrays' extents, and the integer arguments that a slice or a new array depends on.
An argument that must be known while translating, such as an axis, has its very value as a premise.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from polymagic.frontends.entry import Kind, Kinds
from polymagic.frontends.python.refusals import NotConstant, TwoTypes
from polymagic.ir import nodes as ir
from polymagic.ir.operations import CHECKED, COMPARISONS, FALSE, TRUE, all_of, const, evaluate, op, select
from polymagic.ir.polynomial import Poly
from polymagic.ir.traverse import by_age, mentioned, rebuild, substitute, walk
from polymagic.ir.types import BOOL, I64

# With extents and integers up to these, a sum of small multiples of them cannot overflow.
_LARGEST, _LARGEST_INTEGER = 1 << 40, 1 << 30
# The largest argument that may be taken for a constant.
_SMALL = 64
# The most nodes in a definition that is kept.
_LONGEST = 200


def _name(kind: Kind, dimension: int) -> str:
    return f"{kind.name}_shape{dimension}"


def _leaves(kinds: Kinds) -> Iterator[Kind]:
    for kind in kinds:
        yield from _leaves(kind.items) if kind.items else [kind]


def general(kinds: Kinds) -> Kinds:
    """The kinds without their samples, whose translation has no premises."""
    return tuple(
        replace(kind, sample=(), items=general(kind.items)) if kind.sample or kind.items else kind
        for kind in kinds
    )


def can_sample(kinds: Kinds) -> bool:
    return all(extent <= _LARGEST for kind in _leaves(kinds) if kind.rank for extent in kind.sample)


def serves(function: ir.Function, kinds: Kinds) -> bool:
    """Whether a translation's premises are true of another call."""
    sampled = [kind for kind in _leaves(kinds) if kind.sample]
    extents = {_name(kind, d): n for kind in sampled if kind.rank for d, n in enumerate(kind.sample)}
    integers = {kind.name: kind.sample[0] for kind in sampled if not kind.rank}
    parameters = {each.storage for each in function.parameters}
    values = {
        var: (integers if var in parameters else extents)[var.name]
        for var in mentioned(function.premises)
        if isinstance(var, ir.Var)
    }
    return all(evaluate(each, values) for each in function.premises)


@dataclass(frozen=True)
class Specialisation:
    """What else a translation takes from the sample, when it would be refused without.

    That is the arguments named in `constants`, and perhaps the `branches` that test sizes.
    """

    constants: frozenset[str] = frozenset()
    branches: bool = False

    def widened(self, kinds: Kinds, refused: type[Exception] | None) -> Specialisation:
        """With all that might avoid a class of refusal."""
        sampled = [kind for kind in _leaves(kinds) if kind.sample]
        small = [kind for kind in sampled if not kind.rank and abs(kind.sample[0]) <= _SMALL]
        if refused is NotConstant:
            return replace(self, constants=frozenset(kind.name for kind in small))
        if refused is TwoTypes and sampled:
            return Specialisation(self.constants | {kind.name for kind in small if kind.type == BOOL}, True)
        return self

    def choices(self) -> list[str | None]:
        """What it might do `without`: each constant's name, and None for the branches."""
        found: list[str | None] = [None] if self.branches else []
        found += sorted(self.constants)
        return found if len(found) > 1 else []

    def without(self, choice: str | None) -> Specialisation:
        return replace(self, constants=self.constants - {choice}) if choice else replace(self, branches=False)


class Sizes:
    """The sizes of one translation's arguments, and the `premises` about them so far.

    It may start from an `earlier` translation of the same call. Extents that were found equal there are one
    variable here, so that the model has fewer parameters and equal shapes are equal expressions.
    """

    def __init__(self, specialisation: Specialisation | None = None, earlier: Sizes | None = None) -> None:
        self.specialisation = specialisation or Specialisation()
        self._extents: dict[str, ir.Var] = earlier._extents if earlier else {}
        self._same: dict[ir.Expr, ir.Expr] = earlier._same if earlier else {}
        self.premises = {op("eq", var, other): None for var, other in self._same.items()}
        self._integers: dict[ir.Var, tuple[int, ...]] = {}
        self._given: set[ir.Storage] = set()
        self._sample: dict[ir.Var, int] = {}
        # What other variables were computed from the arguments and the counters.
        self._defined: dict[ir.Var, ir.Expr] = {}
        # The least and the greatest value of each loop's counter, from the outermost inwards.
        self._counters: dict[ir.Var, tuple[ir.Expr, ir.Expr]] = {}
        # Bounds on each atom of a sum, whatever the call.
        self._limits: dict[ir.Expr, tuple[int, int]] = {}
        self._spelt: dict[ir.Expr, ir.Expr] = {}
        self._outcomes: dict[ir.Expr, ir.Expr] = {}

    @property
    def has_equal_extents(self) -> bool:
        return bool(self._same)

    def extent(self, kind: Kind, dimension: int) -> ir.Expr:
        name = _name(kind, dimension)
        found = self._first(self._extents.setdefault(name, ir.Var(name, I64)))
        if isinstance(found, ir.Var):
            self._given.add(found)
            if kind.sample:
                self._sample[found], self._limits[found] = kind.sample[dimension], (0, _LARGEST)
        return found

    def _first(self, extent: ir.Expr) -> ir.Expr:
        return self._first(self._same[extent]) if extent in self._same else extent

    def integer(self, var: ir.Var, kind: Kind) -> None:
        """Record an integer argument, which may turn out to be a size."""
        self._given.add(var)
        self._integers[var] = kind.sample

    def constant(self, var: ir.Var, kind: Kind) -> ir.Const:
        """The sample's value of an argument, which becomes a premise."""
        value = const(kind.sample[0], var.type)
        self.premises[ir.Op("eq", (var, value), BOOL)] = None
        return value

    def enlist(self, size: ir.Expr) -> None:
        """Count among the sizes the integer arguments that this one depends on."""
        for var in by_age(mentioned(substitute(size, self._defined))):
            if not isinstance(var, ir.Var) or var in self._limits:
                continue
            for bound in self._counters.get(var, ()):
                self.enlist(bound)
            for value in self._integers.get(var, ()):
                if abs(value) <= _LARGEST_INTEGER:
                    self._sample[var], self._limits[var] = value, (-_LARGEST_INTEGER, _LARGEST_INTEGER)
                    for premise in (op("le", -_LARGEST_INTEGER, var), op("le", var, _LARGEST_INTEGER)):
                        self.premises[premise] = None

    def is_given(self, expr: ir.Expr) -> bool:
        """Whether an expression reads only the arguments' extents and integers."""
        return mentioned(expr) <= self._given

    def follows_from_arguments(self, expr: ir.Expr) -> bool:
        return self.is_given(substitute(expr, self._defined))

    def define(self, var: ir.Var, value: ir.Expr) -> None:
        """Record what a steady variable is set to."""
        if value.type == I64:
            whole = substitute(value, self._defined)
            is_known = all(each in self._given or each in self._counters for each in mentioned(whole))
            if is_known and len(list(islice(walk(whole), _LONGEST + 1))) <= _LONGEST:
                self._defined[var] = whole

    def confine(self, counter: ir.Var, least: ir.Expr, greatest: ir.Expr) -> None:
        """Record the range of a steady variable that holds a loop's counter."""
        self._counters[counter] = least, greatest

    def settled(self, expr: ir.Expr) -> ir.Expr:
        """An expression with what is `usually` so decided, and with one spelling for each sum of sizes."""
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
        """An expression as a polynomial in sizes, their quotients and counters, if nothing can overflow."""
        match expr:
            case _ if expr.type != I64:
                return None
            case ir.Const():
                return Poly.of(expr)
            case ir.Var() if expr in self._limits:
                return Poly.of(expr)
            case ir.Var() if expr in self._defined:
                return self._sum(self._defined[expr])
            case ir.Var() if expr in self._counters:
                low, high = map(self._sum, self._counters[expr])
                if low is None or high is None:
                    return None
                self._limits[expr] = self._interval(low)[0], self._interval(high)[1]
                return Poly.of(expr)
            case ir.Op("floordiv", (value, ir.Const(int(divisor)))) if divisor:
                if (whole := self._sum(value)) is None or not self.is_given(whole.expr()):
                    return None
                least, greatest = sorted(end // divisor for end in self._interval(whole))
                quotient = op("floordiv", whole.expr(), divisor)
                self._limits[quotient] = least, greatest
                return Poly.of(quotient)
            case ir.Op(own, (left, right)) if (name := CHECKED.get(own, own)) in CHECKED.values():
                if (x := self._sum(left)) is None or (y := self._sum(right)) is None:
                    return None
                return self._fitting(x + y if name == "add" else x - y if name == "sub" else x * y)
            case ir.Op("neg", (value,)):
                return self._sum(op("sub", 0, value))
            case ir.Op("min" | "max" | "select" as name, (*cond, first, second)):
                order = (first, second) if name == "min" else (second, first)
                if isinstance(outcome := self.branch(cond[0] if cond else op("le", *order)), ir.Const):
                    return self._sum(first if outcome.value else second)
        return None

    def _interval(self, poly: Poly) -> tuple[int, int]:
        return poly.interval(self._limits.__getitem__)

    def _fitting(self, poly: Poly) -> Poly | None:
        low, high = self._interval(poly)
        return poly if I64.lowest <= low and high <= I64.highest else None

    def branch(self, cond: ir.Expr) -> ir.Expr:
        """The condition of one of the user's branches, or of a choice between sizes."""
        return self.decided(cond) if self.specialisation.branches else cond

    def decided(self, cond: ir.Expr) -> ir.Expr:
        """A condition, with each comparison of sizes in it replaced by its outcome for the sample.

        One that also has counters is replaced only if it holds in every iteration.
        """
        if not (self._sample and isinstance(cond, ir.Op) and cond.type == BOOL):
            return cond
        if cond.name == "select" and isinstance(first := self.decided(cond.args[0]), ir.Const):
            return self.decided(cond.args[2 - int(first.value)])
        if cond.name not in COMPARISONS:
            return rebuild(cond, self.decided)
        if cond in self._outcomes:
            return self._outcomes[cond]
        outcome = self._compared(cond)
        return self._outcomes.setdefault(cond, outcome) if isinstance(outcome, ir.Const) else outcome

    def _compared(self, cond: ir.Op) -> ir.Expr:
        left, right = map(self.settled, cond.args)
        if left.type != I64 or (margin := self._sum(op("sub", right, left))) is None:
            # A fast path tests the premises about integers, and can do that only for sums.
            whole = substitute(op(cond.name, left, right), self._defined)
            return self._taken(whole, cond) if mentioned(whole).isdisjoint(self._integers) else cond
        if self.is_given(margin.expr()):
            outcome = self._taken(op(cond.name, 0, margin.expr()), cond)
            if (cond.name, outcome) in (("eq", TRUE), ("ne", FALSE)):
                self._equate(margin)
            return outcome
        least = self._least(margin) if cond.name in ("lt", "le") else None
        return TRUE if least and self._taken(op(cond.name, 0, least), cond) == TRUE else cond

    def _taken(self, question: ir.Expr, otherwise: ir.Expr) -> ir.Expr:
        """The sample's answer to a question, which becomes a premise."""
        if (
            not mentioned(question) <= self._sample.keys()
            or (answer := evaluate(question, self._sample)) is None
        ):
            return otherwise
        if not isinstance(question, ir.Const):
            self.premises[question if answer else op("not", question)] = None
        return TRUE if answer else FALSE

    def _least(self, poly: Poly) -> ir.Expr | None:
        """A bound from below, in the sizes alone, on a sum that is linear in the counters."""
        for counter, ends in reversed(self._counters.items()):
            if any(counter in monomial for monomial in poly.terms if len(monomial) > 1):
                return None
            if factor := poly.terms.get((counter,)):
                end = self._sum(ends[factor < 0])
                assert end is not None
                poly = poly.replace({counter: end})
        return None if self._fitting(poly) is None else poly.expr()

    def _equate(self, zero: Poly) -> None:
        """Note that an extent is equal to an earlier one or to a constant, if that is what a sum says."""
        order = list[ir.Expr](self._extents.values())
        found = [var for var in order if var in zero.atoms()]
        if zero.degree != 1 or not found or abs(factor := zero.terms[found[-1],]) != 1:
            return
        other = (Poly.of(found[-1]) - zero * factor).expr()
        if other in order or (isinstance(other, ir.Const) and other.value > 0):
            pair = map(self._first, (found[-1], other))
            first, second = sorted(pair, key=lambda each: order.index(each) if each in order else -1)
            if first != second:
                self._same[second] = first
