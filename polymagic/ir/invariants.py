"""Moves arithmetic on float arguments out of loops, checks and all.

In Python `dt / dx**2` can raise two errors, which would make it a statement of the loop around it. Here
its value is computed once, before anything else. What stays in its place is a test of a flag, which raises
in the source's order and which the model may assume to pass.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Set
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.operations import all_of, any_of, balanced, usually
from polymagic.ir.traverse import may_fail, mentioned, rebuild, statements, substitute
from polymagic.ir.types import BOOL


def hoisted(body: ir.Block, arguments: Set[ir.Var]) -> ir.Block:
    """Move what follows from the `arguments` alone to the start, if that spares a loop a check."""
    hoister = _Hoister(body, arguments)
    rest = hoister.block(body, set(), in_loop=False)
    if not hoister.has_gained:
        return body
    return (*hoister.start, ir.Assign(hoister.all_pass, balanced(all_of, hoister.flags)), *rest)


class _Hoister:
    def __init__(self, body: ir.Block, arguments: Set[ir.Var]) -> None:
        self._assignments = Counter(s.var for s in statements(body) if isinstance(s, ir.Assign))
        self._known: dict[ir.Var, ir.Expr] = {var: var for var in arguments if not self._assignments[var]}
        self._variables: dict[ir.Expr, ir.Var] = {}
        self.start: list[ir.Stmt] = []
        self.flags: list[ir.Var] = []
        self.all_pass, self.has_gained = ir.Var("valid", BOOL), False

    def block(self, block: ir.Block, passed: set[ir.Var], in_loop: bool) -> ir.Block:
        """`passed` has the flags that have been tested on every path to here.

        Branches are left alone, since their condition may be there to avoid the error.
        """
        code: list[ir.Stmt] = []
        for stmt in block:
            if isinstance(stmt, ir.While | ir.Scope):
                looped = in_loop or isinstance(stmt, ir.While)
                stmt = replace(stmt, body=self.block(stmt.body, set(passed), looped))
            elif isinstance(stmt, ir.Assign) and self._is_invariant(stmt):
                checks: list[tuple[ir.Var, ir.Op]] = []
                value = self._unchecked(substitute(stmt.value, self._known), checks)
                self._known[stmt.var] = self._variable(stmt.var.name, value)
                for flag, check in checks:
                    if flag not in passed and check.failure:
                        passed.add(flag)
                        cond = any_of([usually(self.all_pass, f"of a check: {check.failure[1]}"), flag])
                        code.append(ir.Check(cond, *check.failure, check.span))
                        self.has_gained |= in_loop
                stmt = ir.Assign(stmt.var, self._known[stmt.var], stmt.span)
            code.append(stmt)
        return tuple(code)

    def _is_invariant(self, stmt: ir.Assign) -> bool:
        is_single = stmt.var.type.is_float and self._assignments[stmt.var] == 1
        return is_single and mentioned(stmt.value) <= self._known.keys() and _has_plain_checks(stmt.value)

    def _variable(self, name: str, value: ir.Expr) -> ir.Var:
        if isinstance(value, ir.Var):
            return value
        if value not in self._variables:
            self._variables[value] = ir.Var(name, value.type)
            self.start.append(ir.Assign(self._variables[value], value))
        return self._variables[value]

    def _unchecked(self, expr: ir.Expr, checks: list[tuple[ir.Var, ir.Op]]) -> ir.Expr:
        """An expression without its checks, which are listed with their flags in the order of evaluation."""
        if not isinstance(expr, ir.Op):
            return expr
        if expr.name != "require":
            return rebuild(expr, lambda operand: self._unchecked(operand, checks))
        flag = self._variable("valid", self._unchecked(expr.args[0], checks))
        if flag not in self.flags:
            self.flags.append(flag)
        checks.append((flag, expr))
        return self._unchecked(expr.args[1], checks)


def _has_plain_checks(expr: ir.Expr) -> bool:
    """Whether an expression can fail only by a `require` that it always evaluates."""
    if not may_fail(expr):
        return True
    is_total = isinstance(expr, ir.Op) and expr.name != "select" and not expr.type.is_integer
    return is_total and isinstance(expr, ir.Op) and all(map(_has_plain_checks, expr.args))
