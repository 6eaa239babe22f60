"""Proves that some code with several loops does what one plain loop does.

Each path through the code is executed symbolically, with the plain loop beside it. Whatever stands between
two loops must equal a whole number of plain iterations, and so must any one iteration of each loop.
At the end, the number of those must be the same function of the inputs on every path that can be taken.
That number is known only as far as it wraps, so each loop must also be seen to end before it could.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace

from polymagic.frontends.llvm.rerolling.candidates import Plain, stores_in
from polymagic.frontends.llvm.rerolling.execution import State, carried_by, steps_of
from polymagic.frontends.llvm.rerolling.facts import ENDLESS, Exit, compared, prover, unit_strides
from polymagic.frontends.llvm.rerolling.solver import refutes
from polymagic.frontends.llvm.rerolling.terms import NO, YES, Term, Unproved, linear
from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Poly
from polymagic.ir.traverse import assigned, contains, statements
from polymagic.ir.types import BOOL, I64, U64

# Whether the IR promises that a load and a store never touch the same element.
NoAlias = Callable[[ir.Load, ir.Store], bool]
_MOST_PATHS, _MOST_ITERATIONS, _MOST_COUNTS = 96, 256, 4


@dataclass(frozen=True)
class _Path:
    """The state of the code and of the plain loop, which has made `trips` iterations, and what is known."""

    actual: State
    plain: State
    facts: tuple[Term, ...]
    trips: Poly
    has_run: bool = False

    def knowing(self, fact: Term, leads_to_a_loop: bool) -> _Path:
        actual, plain = self.actual.copy(), self.plain.copy()
        if leads_to_a_loop and not actual.writes:
            actual.ones = plain.ones = actual.ones.union(unit_strides(actual.terms, fact))
        return replace(self, actual=actual, plain=plain, facts=(fact, *self.facts))


class Proof:
    """An attempt to prove one guess. It holds wherever the arrays do not overlap."""

    def __init__(self, guess: Plain, no_alias: NoAlias) -> None:
        self.guess, self.terms, self._no_alias = guess, guess.entry.terms, no_alias
        self._firsts = {var: guess.entry.value(var) for var in guess.steps}
        self._paths = 0
        # Each loop on each path: its test, what is known before it, and how many plain iterations it joins.
        self._passed: list[tuple[Exit, _Path, int]] = []

    def conclude(
        self, code: ir.Block, state: State, facts: Sequence[Term], results: Sequence[ir.Var]
    ) -> tuple[Term, dict[ir.Var, ir.Var]]:
        """The number of plain iterations, and the variable of the plain loop that has each result."""
        ends = list(self._walk(code, _Path(state.copy(), self.guess.entry.copy(), tuple(facts), Poly())))
        own = [*self.guess.totals, *self.guess.steps, *self.guess.entry.values]
        own += [stmt.var for stmt in statements(self.guess.body) if isinstance(stmt, ir.Assign)]
        sources = dict.fromkeys(results, own)
        possible = []
        for end in ends:
            left = {
                var: [
                    each
                    for each in found
                    if each in end.plain.values and end.plain.value(each) == end.actual.value(var)
                ]
                for var, found in sources.items()
            }
            if end.has_run and all(left.values()):
                sources = left
                possible.append(end)
            else:
                self._rule_out(end)
        for count in self._counts(possible, state):
            if all(self._is_count(count, end) for end in possible) and self._ends_by(count):
                return count, {var: found[0] for var, found in sources.items()}
        raise Unproved

    def _rule_out(self, path: _Path) -> None:
        if not refutes(self.terms, path.facts):
            raise Unproved

    def _is_count(self, count: Term, end: _Path) -> bool:
        """Whether a path makes so many iterations, modulo 2**61 if the number comes from addresses."""
        pairs = ((linear(end.trips * scale), linear(count.poly * scale)) for scale in (1, 8))
        others = (self.terms.apply("ne", pair, BOOL) for pair in pairs)
        return any(other == NO or refutes(self.terms, (other, *end.facts)) for other in others)

    def _ends_by(self, count: Term) -> bool:
        """Whether each loop ends before the count could wrap, wherever the plain loop ends."""
        ends = self.terms.apply("lt", (linear(count.poly - 1, U64), linear(ENDLESS, U64)), BOOL)
        return all(
            refutes(self.terms, (*overrun, ends, *path.facts), products=False)
            for exit, path, each in self._passed
            for overrun in exit.overruns(path.trips, each, count.poly, path.facts)
        )

    def _counts(self, ends: Sequence[_Path], state: State) -> list[Term]:
        """Guess the number of iterations: one that a path has made, a loop's bound, or one cut by a mask."""
        found = [linear(end.trips) for end in ends]
        found += [linear(path.trips + exit.bound) for exit, path, _ in self._passed if exit.bound]
        for atom in (atom for end in ends for atom in end.trips.atoms()):
            name, args = self.terms.definitions.get(atom, ("", ()))
            if name == "and":
                found.append(self.terms.apply("cast", args[:1], I64))
        holders, usable = {term: var for var, term in state.values.items()}, {}
        for count in found:
            try:
                self.terms.expression(count, holders)
            except Unproved:
                continue
            names = [self.terms.definitions.get(atom, ("", ()))[0] for atom in count.poly.atoms()]
            usable[count] = names.count("and"), not names
        return sorted(usable, key=usable.__getitem__)[:_MOST_COUNTS]

    def _walk(self, code: ir.Block, path: _Path, inside: int = 0) -> Iterator[_Path]:
        """Follow every path to the end. The branches in the first `inside` statements are an iteration's."""
        for position, stmt in enumerate(code):
            if isinstance(stmt, ir.If) and position >= inside and self._forks(stmt, path.actual):
                cond, rest = path.actual.value(stmt.cond), code[position + 1 :]
                is_copy = cond not in (YES, NO) and not contains((stmt,), ir.While) and stores_in((stmt,))
                for side, fact in ((stmt.then, cond), (stmt.orelse, self.terms.negated(cond))):
                    if fact != NO:
                        onward = path.knowing(fact, contains(side, ir.While))
                        yield from self._walk(side + rest, onward, len(side) if is_copy else 0)
                return
            try:
                if isinstance(stmt, ir.While):
                    path = self._loop(stmt, path)
                else:
                    path.actual.run((stmt,))
            except Unproved:
                return self._rule_out(path)
        self._paths += 1
        if self._paths > _MOST_PATHS:
            raise Unproved
        try:
            path = self._caught_up(path)
        except Unproved:
            return self._rule_out(path)
        yield path

    def _forks(self, stmt: ir.If, state: State) -> bool:
        return contains((stmt,), ir.While) or self.terms.loaded.isdisjoint(
            state.value(stmt.cond).poly.atoms()
        )

    def _iterated(self, plain: State, trips: Poly) -> State:
        """The plain loop's state after the iteration that follows so many."""
        plain = plain.copy()
        for later in (0, 1):
            for var, step in self.guess.steps.items():
                plain.values[var] = linear(self._firsts[var].poly + step * (trips + later), var.type)
            plain.run(() if later else self.guess.body)
        return plain

    def _matched(self, actual: State, plain: State, trips: Poly, facts: Sequence[Term]) -> tuple[State, int]:
        """Run as many plain iterations as the code seems to have, and check that they do the same.

        The code may leave out checks that are sure to pass.
        """
        guess, held, count = self.guess, set(actual.values.values()), 0
        while count < _MOST_ITERATIONS and (len(plain.writes) < len(actual.writes) or not guess.stores):
            after = self._iterated(plain, trips + count)
            totals = [after.value(var) for var in guess.totals]
            if not guess.stores and (
                not held.issuperset(totals) or totals == [*map(plain.value, guess.totals)]
            ):
                break
            plain, count = after, count + 1
        if plain.stored() != actual.stored() or not {*actual.checks} <= {*plain.checks}:
            raise Unproved
        left_out = [each for each in plain.checks if each not in actual.checks]
        if left_out and not actual.checks:  # one proof for whichever of the iterations is quicker
            lane, anywhere = self.terms.fresh("lane", U64), plain.at(object())
            anywhere.forget(set(guess.totals))
            left_out = [*self._iterated(anywhere, trips + lane.poly).checks]
            facts = (self.terms.apply("lt", (lane, linear(count, U64)), BOOL), *facts)
        if not all(map(prover(self.terms, facts), left_out)):
            raise Unproved
        return plain, count

    def _caught_up(self, path: _Path) -> _Path:
        plain, count = self._matched(path.actual, path.plain, path.trips, path.facts)
        actual, epoch = path.actual, object()
        if actual.writes or plain.checks:
            actual, plain = actual.at(epoch), plain.at(epoch)
        return _Path(actual, plain, path.facts, path.trips + count, path.has_run or count > 0)

    def _loop(self, loop: ir.While, path: _Path) -> _Path:
        """Pass a loop, by induction on its iterations, and stand after whichever is the last."""
        if not loop.once:
            raise Unproved
        path, trip = self._caught_up(path), self.terms.fresh("trip", U64)
        steps = steps_of(loop, path.actual)
        actual, plain = path.actual.at(epoch := object()), path.plain.at(epoch)
        for var, step in steps.items():
            actual.values[var] = linear(path.actual.value(var).poly + step * trip.poly, var.type)
        # Each total of the plain loop is one of this loop's variables, before every iteration.
        others, pairs = [var for var in carried_by(loop) if var not in steps], {}
        for total in self.guess.totals:
            same = (var for var in others if path.actual.value(var) == path.plain.value(total))
            if (own := next(same, None)) is None:
                raise Unproved
            others.remove(own)
            pairs[own] = total
            actual.values[own] = plain.values[total] = self.terms.fresh(own.name, own.type)
        actual.forget(set(others))
        stores = [stmt for stmt in statements(loop.body) if isinstance(stmt, ir.Store)]

        def is_kept(load: ir.Load) -> Hashable:
            own = [store for store in stores if store.array is load.array]
            return path.actual.epoch if all(self._no_alias(load, store) for store in own) else None

        actual.is_kept = is_kept
        actual.kept = plain.kept = {at: since for load, at in path.actual.reads if (since := is_kept(load))}
        exit = Exit(loop, path.actual, steps, trip)
        facts = (*exit.within(), *path.facts)
        try:
            actual, plain, count = self._iteration(loop, actual, plain, path.trips, trip.poly, facts)
        except Unproved:
            with self._using(facts, actual, plain):
                actual, plain, count = self._iteration(loop, actual, plain, path.trips, trip.poly, facts)
        if any(actual.value(var) != plain.value(total) for var, total in pairs.items()):
            raise Unproved
        self._passed.append((exit, path, count))
        ended, trips = self.terms.negated(actual.value(loop.cond)), path.trips + (trip.poly + 1) * count
        actual, plain = actual.at(epoch := object()), plain.at(epoch)
        if not exit.pace:
            return _Path(actual, plain, (ended, *facts), trips, has_run=True)
        for state in (actual, plain):
            _rewrite(
                state, {*assigned(loop.body), *assigned(self.guess.body), *self.guess.steps}, exit.solved
            )
        return _Path(actual, plain, path.facts, exit.solved(trips), has_run=True)

    @contextmanager
    def _using(self, facts: Sequence[Term], *states: State) -> Iterator[None]:
        """Ask the solver, which is slow, what the tests before a loop say of distances and of wrapping."""
        terms, follows = self.terms, prover(self.terms, facts)
        tested = {atom for fact in facts for atom in compared(terms, fact)}
        for state in states:
            state.differ = lambda gap: (
                tested.issuperset(gap.poly.atoms()) and follows(terms.apply("ne", (gap, linear(0)), BOOL))
            )
        before, terms.follows, terms.splits_wraps = terms.follows, follows, True
        try:
            yield
        finally:
            terms.follows, terms.splits_wraps = before, False

    def _iteration(
        self, loop: ir.While, actual: State, plain: State, before: Poly, trip: Poly, facts: Sequence[Term]
    ) -> tuple[State, State, int]:
        """Match any one iteration of a loop with a fixed number of plain ones, and give that number."""
        actual = actual.copy()
        actual.run(loop.body)
        stores = self.guess.stores
        for count in [len(actual.writes) // stores] if stores else (1, 2, 4, 8, 16):
            after, found = self._matched(actual, plain, before + trip * count, facts)
            if found == count > 0:
                return actual, after, count
        raise Unproved


def _rewrite(state: State, variables: Set[ir.Var], rule: Callable[[Poly], Poly]) -> None:
    for var, term in state.values.items():
        if var in variables and var.type.is_integer:
            state.values[var] = linear(rule(term.poly), var.type)
