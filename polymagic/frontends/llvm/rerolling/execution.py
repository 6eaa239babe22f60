"""Symbolic execution of code without loops: what its variables hold, and what it stores."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Set
from dataclasses import dataclass, field, replace

from polymagic.frontends.llvm.rerolling.terms import NO, YES, Term, Terms, Unproved, is_older, linear
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed
from polymagic.ir.polynomial import Poly
from polymagic.ir.traverse import assigned, by_age, walk
from polymagic.ir.types import BOOL

Element = tuple[ir.Array, Term]
# Elements that are so many apart may be one, since addresses wrap.
_WRAPPING = 1 << 61


@dataclass(frozen=True)
class Write:
    """One store, if `cond` holds. `identity` also covers the earlier stores that it must follow."""

    element: Element
    value: Term
    cond: Term
    identity: Term


@dataclass
class State:
    """The values of the variables, and memory as the `writes` since some moment, which `epoch` names.

    Arrays are taken not to overlap, and only those that are `written` differ from one epoch to another.
    `differ` may know that an integer is not zero. The `kept` elements are as they were in another epoch,
    and a load adds to them if it `is_kept`. `reads` and `checks` list this epoch's loads and the conditions
    that it must pass. The symbols in `ones` are 1.
    """

    terms: Terms
    values: dict[ir.Var, Term]
    written: Set[ir.Array] = frozenset()
    epoch: Hashable = field(default_factory=object)
    ones: frozenset[ir.Expr] = frozenset()
    checks: tuple[Term, ...] = ()
    writes: tuple[Write, ...] = ()
    reads: tuple[tuple[ir.Load, Element], ...] = ()
    kept: dict[Element, Hashable] = field(default_factory=dict)
    is_kept: Callable[[ir.Load], Hashable] = lambda load: None
    differ: Callable[[Term], bool] = lambda gap: False

    def copy(self) -> State:
        return replace(self, values=self.values.copy())

    def at(self, epoch: Hashable) -> State:
        """The same variables, with memory as it is at the start of an epoch."""
        return State(self.terms, self.values.copy(), self.written, epoch, self.ones)

    def forget(self, variables: Set[ir.Var]) -> None:
        for var in variables:
            self.values.pop(var, None)

    def value(self, expr: ir.Expr) -> Term:
        match expr:
            case ir.Const():
                return self.terms.constant(expr)
            case ir.Var():
                if expr not in self.values:
                    self.values[expr] = self.terms.fresh(expr.name, expr.type)
                term = self.values[expr]
                return self.terms.with_ones(term, self.ones) if self.ones and expr.type.is_integer else term
            case ir.Op(name, args):
                return self.terms.apply(name, [self.value(arg) for arg in args], expr.type)
            case ir.Load(array, (index,)):
                return self._load(expr, (array, self.value(index)))
        return self.terms.fresh("address", expr.type)

    def _aliases(self, element: Element) -> list[Write]:
        """The writes that may be to an element."""

        def may_alias(other: Element) -> bool:
            gap = linear(element[1].poly - other[1].poly)
            return not self.differ(gap) if (k := gap.poly.constant) is None else k % _WRAPPING == 0

        return [each for each in self.writes if each.element[0] is element[0] and may_alias(each.element)]

    def _load(self, load: ir.Load, element: Element) -> Term:
        self.reads += ((load, element),)
        if earlier := self.is_kept(load):
            self.kept[element] = earlier
        aliases = [] if element in self.kept else self._aliases(element)
        if aliases and (aliases[-1].element, aliases[-1].cond) == (element, YES):
            return aliases[-1].value
        epoch = self.kept.get(element, self.epoch) if load.array in self.written else None
        term = self.terms.named((element, epoch, frozenset(each.identity for each in aliases)), load.type)
        self.terms.loaded.update(term.poly.atoms())
        return term

    def run(self, block: ir.Block, cond: Term = YES) -> None:
        """Execute some code where a condition holds. Both sides of a branch are executed, and merged."""
        for stmt in block:
            match stmt:
                case ir.Assign(var, value):
                    self.values[var] = self.value(value)
                case ir.Store(array, (index,), value):
                    element, stored = (array, self.value(index)), self.value(value)
                    after = frozenset(each.identity for each in self._aliases(element))
                    identity = self.terms.named((element, stored, cond, after), BOOL)
                    self.writes += (Write(element, stored, cond, identity),)
                case ir.If():
                    self._branch(stmt, cond)
                case ir.Check(holds):
                    needed = self.terms.apply("or", (self.terms.negated(cond), self.value(holds)), BOOL)
                    self.checks += () if needed == YES else (needed,)
                case _:
                    raise Unproved

    def _branch(self, stmt: ir.If, outer: Term) -> None:
        cond, before, sides = self.value(stmt.cond), self.values, []
        if cond in (YES, NO):
            return self.run(stmt.then if cond == YES else stmt.orelse, outer)
        for own, block in ((cond, stmt.then), (self.terms.negated(cond), stmt.orelse)):
            self.values = before.copy()
            self.run(block, self.terms.apply("and", (outer, own), BOOL))
            sides.append(self.values)
        self.values, (yes, no) = before, sides
        for var in by_age(assigned((stmt,))):
            if var in yes and var in no:
                before[var] = self.terms.apply("select", (cond, yes[var], no[var]), var.type)

    def stored(self) -> set[Term]:
        return {each.identity for each in self.writes}


def carried_by(loop: ir.While) -> list[ir.Var]:
    """The variables that one iteration hands to the next."""
    return by_age(assigned(loop.body) & exposed(loop.body))


def after_assignments(loop: ir.While, entry: State, firsts: Mapping[ir.Var, Term]) -> State:
    """What is known without memory at the end of an iteration, in which some variables start as given."""
    state = entry.at(object())
    for var in by_age(var for var in exposed(loop.body) if isinstance(var, ir.Var)):
        state.values[var] = entry.value(var)
    state.forget(assigned(loop.body))
    state.values |= firsts
    for stmt in loop.body:
        if isinstance(stmt, ir.Assign) and not any(isinstance(node, ir.Load) for node in walk(stmt)):
            state.run((stmt,))
        else:
            state.forget(assigned((stmt,)))
    return state


def steps_of(loop: ir.While, entry: State) -> Mapping[ir.Var, Poly]:
    """The fixed step of each induction variable of a loop."""
    for var in by_age(var for var in exposed(loop.body) if isinstance(var, ir.Var)):
        entry.value(var)
    now = ir.Var("now", BOOL)
    firsts = {var: entry.terms.fresh(var.name, var.type) for var in carried_by(loop) if var.type.is_integer}
    state = after_assignments(loop, entry, firsts)
    steps = {var: linear(state.value(var).poly - first.poly, var.type).poly for var, first in firsts.items()}
    return {var: step for var, step in steps.items() if all(is_older(atom, now) for atom in step.atoms())}
