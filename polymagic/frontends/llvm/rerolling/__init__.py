"""Loop rerolling: puts one plain loop in place of the row of loops that a vectoriser or an unroller made.

Such a row has a vector loop, an unrolled one and remainders, with tests between them. Nothing is taken on
trust: `candidates` guesses the plain loop, `proof` proves it equal, and otherwise the row stays as it is.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence, Set
from dataclasses import replace

from polymagic.frontends.llvm.rerolling.candidates import Plain, candidates
from polymagic.frontends.llvm.rerolling.execution import State, steps_of
from polymagic.frontends.llvm.rerolling.facts import prover
from polymagic.frontends.llvm.rerolling.proof import NoAlias, Proof
from polymagic.frontends.llvm.rerolling.terms import Term, Terms, Unproved, linear
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import Liveness, exposed
from polymagic.ir.operations import ZERO, all_of, op, overlap
from polymagic.ir.traverse import (
    assigned,
    by_age,
    contains,
    rebuild,
    rewrite,
    size,
    statements,
    stored,
    walk,
)
from polymagic.ir.types import I64

# The branches and loops in a row, the conditions around it that are used, and the nodes of all failures.
_LONGEST_ROW, _MOST_FACTS, _ALLOWANCE = 6, 6, 40_000


def rerolled(body: ir.Block, results: Sequence[ir.Var], no_alias: NoAlias) -> ir.Block:
    """A function's body with plain loops. For arrays that overlap it keeps the original beside that."""
    roller = _Roller(body, results, no_alias)
    try:
        plain = roller.block(body, State(Terms(), {}), ())
    except RecursionError:
        return body
    if not roller.pairs:
        return plain
    apart = all_of(op("apart", op("not", overlap(*pair))) for pair in roller.pairs)
    return (ir.If(apart, plain, rewrite(body, _hidden)),)


def _hidden(node: ir.Node) -> ir.Node:
    if isinstance(node, ir.While):
        return replace(node, source=ir.SourceLoop(node.source.name, node.source.span, hidden=True))
    return replace(node) if isinstance(node, ir.Stmt) else node


def _loops(code: ir.Block) -> list[ir.While]:
    return [stmt for stmt in statements(code) if isinstance(stmt, ir.While)]


def _arrays(code: ir.Block) -> set[ir.Array]:
    return {node.array for node in walk(code) if isinstance(node, ir.Load | ir.Store)}


class _Roller:
    """Goes through a function with what is known at each point. `pairs` of arrays must not overlap."""

    def __init__(self, body: ir.Block, results: Sequence[ir.Var], no_alias: NoAlias) -> None:
        self._liveness, self._no_alias, self._left = Liveness(), no_alias, _ALLOWANCE
        self._liveness.before(body, frozenset(results))
        self._locals = {stmt.array for stmt in statements(body) if isinstance(stmt, ir.Declare)}
        self._views = {stmt.array for stmt in statements(body) if isinstance(stmt, ir.Rebind)}
        self.pairs: dict[tuple[ir.Array, ...], None] = {}

    def block(self, block: ir.Block, state: State, facts: tuple[Term, ...]) -> ir.Block:
        done: list[ir.Stmt] = []
        follows = prover(state.terms, facts[:_MOST_FACTS])
        while contains(block, ir.While):
            stmt, length, new, state.terms.follows = block[0], 1, None, follows
            if isinstance(stmt, ir.Assign) and not _arrays((stmt,)):
                state.run((stmt,))
                done.append(stmt)
            else:
                for length in _rows(block):
                    if new := self._plain(block[:length], state, facts):
                        break
                length = length if new else 1
                done += new or (self._inside(stmt, state, facts),)
                state.forget(assigned(block[:length]) | assigned(new or ()))
            block = block[length:]
        return (*done, *block)

    def _inside(self, stmt: ir.Stmt, state: State, facts: tuple[Term, ...]) -> ir.Stmt:
        if isinstance(stmt, ir.If) and not _arrays((ir.If(stmt.cond, ()),)):
            cond = state.value(stmt.cond)
            then = self.block(stmt.then, state.copy(), (cond, *facts))
            return ir.If(
                stmt.cond, then, self.block(stmt.orelse, state.copy(), (state.terms.negated(cond), *facts))
            )
        if isinstance(stmt, ir.While) and contains(stmt.body, ir.While):
            state = _in_any_iteration(stmt, state)
        return rebuild(stmt, block=lambda inner: self.block(inner, state.copy(), facts))

    def _plain(self, row: ir.Block, outer: State, facts: Sequence[Term]) -> ir.Block | None:
        """The plain loop that a row is proved to equal, if one is found."""
        loops, written, arrays = _loops(row), stored(row), _arrays(row)
        if any(stored(loop.body) != written for loop in loops) or (written and arrays & self._views):
            return None
        for var in by_age(var for var in exposed(row) if isinstance(var, ir.Var)):
            outer.value(var)
        state = State(outer.terms, outer.values.copy(), written)
        results = by_age(assigned(row) & self._liveness.after[row[-1]])
        try:
            for guess in candidates(row, state):
                if (len(loops), guess.factor) == (1, 1) or not (guess.stores or guess.totals):
                    continue
                if self._left > 0 and (code := self._proved(guess, row, state, facts, results)):
                    pairs = itertools.combinations(by_age(arrays - self._locals), 2)
                    self.pairs |= dict.fromkeys(pair for pair in pairs if not written.isdisjoint(pair))
                    return code
                self._left -= size(row)
        except Unproved:
            pass
        return None

    def _proved(
        self, guess: Plain, row: ir.Block, state: State, facts: Sequence[Term], results: Sequence[ir.Var]
    ) -> ir.Block | None:
        try:
            count, sources = Proof(guess, self._no_alias).conclude(row, state, facts[:_MOST_FACTS], results)
            return _written(guess, count, sources, state)
        except Unproved:
            return None


def _rows(block: ir.Block) -> list[int]:
    """The lengths of the rows that may start a block, longest first. They end at a branch or a loop."""
    found: list[int] = []
    for length, stmt in enumerate(block, 1):
        is_plain = all(
            isinstance(s, ir.Assign | ir.Store | ir.If | ir.Check | ir.While) for s in statements((stmt,))
        )
        if not is_plain or any(contains(loop.body, ir.While) for loop in _loops((stmt,))):
            break
        if isinstance(stmt, ir.If | ir.While):
            found.append(length)
        if not found or isinstance(stmt, ir.Store) or len(found) == _LONGEST_ROW:
            break
    # One loop is a row only with a branch beside it, for what is left over.
    return [
        length
        for length in reversed(found)
        if (loops := _loops(block[:length]))
        and (loops[1:] or _branches(block[:length]) > _branches(loops[0].body) + 1)
    ]


def _branches(code: ir.Block) -> int:
    return sum(isinstance(stmt, ir.If) for stmt in statements(code))


def _in_any_iteration(loop: ir.While, entry: State) -> State:
    """What is known at the top of a loop's body: its counters follow the one that steps by 1 or -1."""
    steps, state = steps_of(loop, entry), entry.copy()
    state.forget(assigned(loop.body))
    if lead := next(
        (var for var, step in steps.items() if step.constant in (1, -1) and var.type == I64), None
    ):
        trips = (state.value(lead).poly - entry.value(lead).poly) * steps[lead]
        for var, step in steps.items():
            state.values[var] = linear(entry.value(var).poly + step * trips, var.type)
    return state


def _written(guess: Plain, count: Term, sources: dict[ir.Var, ir.Var], state: State) -> ir.Block:
    """The code of a plain loop of `count` iterations, which then sets each result from its source."""
    holders = {term: var for var, term in state.values.items()}
    fixed = {ir.Var("count", I64): count} | {
        ir.Var("step", var.type): linear(step, var.type) for var, step in guess.steps.items()
    }
    stop, *steps = fixed
    trip, firsts = ir.Var("trip", I64), [ir.Var(var.name, var.type) for var in guess.steps]
    moves = (ir.Assign(var, op("add", *pair)) for var, *pair in zip(guess.steps, firsts, steps, strict=True))
    body = (*map(ir.Assign, firsts, guess.steps), *guess.body, *moves, ir.Assign(trip, op("add", trip, 1)))
    copies = [ir.Var(var.name, var.type) for var in sources]
    code = (
        *(ir.Assign(var, state.terms.expression(term, holders)) for var, term in fixed.items()),
        *guess.start,
        ir.Assign(trip, ZERO),
        ir.While(op("ne", trip, stop), body, guess.source, once=True),
        *map(ir.Assign, copies, sources.values()),
        *map(ir.Assign, sources, copies),
    )
    return _needed(code, sources.keys())


def _needed(code: ir.Block, results: Set[ir.Var]) -> ir.Block:
    """Drop what leads to no store, check or result, even if it could fail: it is a later iteration's."""
    while True:
        liveness = Liveness()
        liveness.before(code, frozenset(results))

        def is_dead(stmt: ir.Stmt, after: Set[ir.Storage]) -> bool:
            if isinstance(stmt, ir.Assign):
                return stmt.var not in after
            return isinstance(stmt, ir.If) and not (stmt.then or stmt.orelse)

        if not (dead := {stmt for stmt, after in liveness.after.items() if is_dead(stmt, after)}):
            return code
        code = _without(code, dead)


def _without(block: ir.Block, dead: Set[ir.Stmt]) -> ir.Block:
    return tuple(rebuild(s, block=lambda inner: _without(inner, dead)) for s in block if s not in dead)
