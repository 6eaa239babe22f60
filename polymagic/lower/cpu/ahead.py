"""Vectorises the part of a sequential loop that does not wait for earlier iterations.

The terms of a sum, or the force between two particles, are computed for a few iterations at once. Those
iterations then only do what is left, in their own order.
"""

from __future__ import annotations

from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import Live, Liveness, without_dead_code
from polymagic.ir.lockstep import divides_integers, needs_no_masks
from polymagic.ir.operations import CHECKED, ZERO, const, dense, in_any_lane, named, op
from polymagic.ir.relocation import element, put
from polymagic.ir.traverse import (
    assigned,
    contains,
    has_floats,
    mentioned,
    rebuild,
    rewrite,
    statements,
    stored,
    substitute,
    walk,
)
from polymagic.ir.types import I64
from polymagic.machine.operations import cycles

# The cycles that must be saved for each value that is passed on, and once more besides.
_PASSING = 2


def with_work_ahead(block: ir.Block) -> ir.Block:
    if not any(isinstance(stmt, ir.For) and stmt.ahead for stmt in statements(block)):
        return block
    (liveness := Liveness()).before(block, frozenset())

    def statement(stmt: ir.Stmt) -> ir.Block:
        if isinstance(stmt, ir.Lanes):
            return (stmt,)
        if (
            isinstance(stmt, ir.For)
            and stmt.ahead
            and not contains(stmt.body, ir.For, ir.While, ir.Scope, ir.Declare)
        ):
            return _split(stmt, liveness.after[stmt]) or (stmt,)
        return (rebuild(stmt, block=visit),)

    def visit(block: ir.Block) -> ir.Block:
        return tuple(new for stmt in block for new in statement(stmt))

    return visit(block)


def _split(loop: ir.For, live: Live) -> ir.Block | None:
    body = tuple(s for stmt in loop.body for s in (stmt.body if isinstance(stmt, ir.Instance) else (stmt,)))
    parting = _Parting({*assigned(body), *stored(body)}, loop.var)
    (late,) = without_dead_code((replace(loop, body=tuple(map(parting.statement, body))),), live)
    assert isinstance(late, ir.For)
    passed = [var for var in parting.values.values() if var in mentioned(late.body)]
    buffers = {var: dense(var.name, var.type, [const(loop.ahead)]) for var in passed}
    first, lane, code = ir.Var(loop.var.name, I64), ir.Var("lane", I64), list[ir.Stmt]()
    stores = (put(element(buffer, op("sub", loop.var, first)), var) for var, buffer in buffers.items())
    resume, done = ir.Var("resume", I64), ir.Label("done")
    steps = (stmt for value, var in parting.values.items() for stmt in _unfailing(var, value, done))
    early = without_dead_code((*steps, *stores), frozenset())
    if cycles(early, moving={loop.var}) < _PASSING * (len(passed) + 1):
        return None
    values: dict[ir.Var, ir.Expr] = {var: element(buffer, lane) for var, buffer in buffers.items()}
    rest = substitute(late.body, values | {loop.var: op("add", first, lane)})
    group = (
        ir.Lanes(loop.var, first, loop.ahead, early),
        ir.For(lane, ZERO, const(loop.ahead), rest, unroll=ir.IN_FULL),
        ir.Assign(resume, op("add", first, loop.ahead)),
    )
    start, stop = named("start", loop.start, code), named("stop", loop.stop, code)
    groups = ir.For(
        first, start, op("sub", stop, loop.ahead - 1), group, const(loop.ahead), bounded=loop.bounded
    )
    return (
        *code,
        *(ir.Declare(buffer, zeroed=False) for buffer in buffers.values()),
        ir.Assign(resume, start),
        ir.Scope(done, (groups,)),
        replace(loop, start=resume, stop=stop, ahead=0, unroll=1),
    )


def _unfailing(var: ir.Var, value: ir.Expr, done: ir.Label) -> ir.Block:
    """Set a variable, or leave where that would raise an error. The plain loop then raises it in its turn."""
    conds: list[ir.Expr] = []

    def rule(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Op) and node.name == "require":
            conds.append(node.args[0])
            return node.args[1]
        return node

    plain = rewrite(value, rule)
    return (
        *(ir.If(in_any_lane(op("not", cond)), (ir.Leave(done),)) for cond in conds),
        ir.Assign(var, plain),
    )


class _Parting:
    """Moves out of some statements the `values` that read nothing that is `changing`, in order."""

    def __init__(self, changing: set[ir.Storage], counter: ir.Var) -> None:
        self._changing, self._moving = changing, {counter}
        self.values: dict[ir.Expr, ir.Var] = {}
        # The variables of the source that now hold such a value.
        self._known: dict[ir.Var, ir.Expr] = {}

    def statement(self, stmt: ir.Stmt) -> ir.Stmt:
        """What is left of a statement. Nothing moves out from under a condition."""
        left = rebuild(stmt, lambda expr: self._expression(substitute(expr, self._known)))
        for var in assigned((stmt,)):
            self._known.pop(var, None)
        if isinstance(left, ir.Assign) and self._is_early(left.value):
            self._known[left.var] = left.value
        return left

    def _is_early(self, expr: ir.Expr) -> bool:
        return (
            mentioned(expr).isdisjoint(self._changing)
            and needs_no_masks(expr)
            and not any(getattr(node, "name", "") in CHECKED or divides_integers(node) for node in walk(expr))
        )

    def _expression(self, expr: ir.Expr) -> ir.Expr:
        if isinstance(expr, ir.Op) and self._is_early(expr):
            if mentioned(expr).isdisjoint(self._moving) or not has_floats(expr):
                return expr
            self._moving.add(var := self.values.setdefault(expr, ir.Var("ahead", expr.type)))
            return var
        if isinstance(expr, ir.Op) and expr.name == "select":
            return replace(expr, args=(self._expression(expr.args[0]), *expr.args[1:]))
        return rebuild(expr, self._expression)
