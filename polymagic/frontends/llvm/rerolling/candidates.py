"""Guesses the plain loop that some vectorised or unrolled code was made of. A guess need not be right."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from polymagic.frontends.llvm.rerolling.execution import State, carried_by, steps_of
from polymagic.frontends.llvm.rerolling.terms import NO, YES, Unproved
from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Poly
from polymagic.ir.traverse import contains, mentioned, rewrite, statements

_FACTORS = (2, 4, 8)


@dataclass(frozen=True, eq=False)
class Plain:
    """A loop, less its test. `start` sets its variables, and leads to the state `entry`.

    After each run of `body` the induction variables move by their `steps`. The others that are carried
    are `totals`. It does in `factor` iterations what the loop that it was guessed from does in one.
    """

    source: ir.SourceLoop
    start: ir.Block
    entry: State
    body: ir.Block
    steps: Mapping[ir.Var, Poly]
    totals: tuple[ir.Var, ...]
    factor: int

    @property
    def stores(self) -> int:
        return stores_in(self.body)


def stores_in(block: ir.Block) -> int:
    return sum(isinstance(stmt, ir.Store) for stmt in statements(block))


def candidates(code: ir.Block, state: State) -> Iterator[Plain]:
    """The shortest of the loops that can be the first to run, and then its first half, quarter and eighth."""
    ways = list(_first_loops(code, (), state.copy(), depth=0))
    if not ways:
        return
    start, loop, entry = min(ways, key=lambda way: (len(list(statements(way[1].body))), len(way[0])))
    steps = steps_of(loop, entry)
    totals = tuple(var for var in carried_by(loop) if var not in steps)
    yield Plain(loop.source, start, entry, loop.body, steps, totals, 1)
    for factor in _FACTORS:
        parts = {var: divmod(step, Poly.of(factor)) for var, step in steps.items()}
        if stores_in(loop.body) % factor == 0 and not any(rest.terms for _, rest in parts.values()):
            feeds = (ir.Assign(total, _part_way(loop.body, total, factor)) for total in totals)
            body = (*_first_stores(loop.body, stores_in(loop.body) // factor), *feeds)
            shorter = {var: step for var, (step, _) in parts.items()}
            yield Plain(loop.source, start, entry, body, shorter, totals, factor)


def _first_loops(
    code: ir.Block, done: ir.Block, state: State, depth: int
) -> Iterator[tuple[ir.Block, ir.While, State]]:
    """Each way to a loop that stores nothing before it: its assignments, the loop, and the state there."""
    if depth > 8:
        raise Unproved
    for position, stmt in enumerate(code):
        if isinstance(stmt, ir.While):
            yield done, stmt, state
        if isinstance(stmt, ir.If) and contains(code[position:], ir.While):
            cond, rest = state.value(stmt.cond), code[position + 1 :]
            for side, never in ((stmt.then, NO), (stmt.orelse, YES)):
                if cond != never:
                    yield from _first_loops(side + rest, done, state.copy(), depth + (cond not in (YES, NO)))
        if not isinstance(stmt, ir.Assign | ir.Check):
            return
        state.run((stmt,))
        if state.checks:
            return
        done += (stmt,)


def _first_stores(body: ir.Block, count: int) -> ir.Block:
    seen: list[ir.Store] = []

    def rule(node: ir.Node) -> ir.Node | ir.Block:
        if isinstance(node, ir.Check) and len(seen) >= count:
            return ()
        if isinstance(node, ir.Store):
            seen.append(node)
            return node if len(seen) <= count else ()
        return node

    return rewrite(body, rule)


def _part_way(body: ir.Block, total: ir.Var, factor: int) -> ir.Var:
    """The variable that has a total after the first of the `factor` copies in an unrolled body."""
    assigns = [stmt for stmt in statements(body) if isinstance(stmt, ir.Assign)]
    values = {stmt.var: stmt.value for stmt in assigns}
    later: set[ir.Storage] = {total}
    for stmt in assigns:
        later |= {stmt.var} if mentioned(stmt.value) & later else set()
    last = values[total]

    def form(var: ir.Expr) -> object:
        value = values.get(var) if isinstance(var, ir.Var) else None
        return type(value), value.name if isinstance(value, ir.Op) else "", var.type

    alike = [var for var in values if var is not total and form(var) == form(last)]
    alike = [var for var in alike if var in later] or alike
    return alike[max(len(alike) // factor - 1, 0)] if alike else total
