"""Forward substitution: a read of a variable becomes the expression that was assigned to it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Set
from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.ir.operations import LIBRARY_MATH, select
from polymagic.ir.traverse import assigned, by_age, mentioned, must_be_evaluated, rebuild, substitute, walk

_LARGEST, _LARGEST_FOR_ANALYSIS = 160, 1000


@dataclass(frozen=True)
class _Value:
    expr: ir.Expr
    reads: Set[ir.Storage]
    depth: int


class Values:
    """What is known of the variables at one point of the code.

    Integers are substituted wherever they can be, so that subscripts and bounds show what they are
    made of. A float is only carried into inner loops, which would otherwise be tied to it.
    Expressions that load from one of the `changing` arrays are left where they are. So are those that
    may raise an error, unless the result is only `for_analysis`.
    """

    def __init__(
        self, changing: Set[ir.Array], start: Mapping[ir.Var, ir.Expr], for_analysis: bool = False
    ) -> None:
        self._changing, self._for_analysis = changing, for_analysis
        self._known: dict[ir.Var, _Value] = {}
        # At least what the known values read. It spares a search of them all at each assignment.
        self._read: set[ir.Storage] = set()
        self._depth = 0
        for var, expr in start.items():
            self._set(var, expr)

    def known(self) -> dict[ir.Var, ir.Expr]:
        return {var: value.expr for var, value in self._known.items()}

    def copy(self) -> Values:
        other = Values(self._changing, {}, self._for_analysis)
        other._known, other._read, other._depth = self._known.copy(), self._read, self._depth
        return other

    def forget(self, variables: Set[ir.Var]) -> None:
        if self._read.isdisjoint(variables):
            for var in variables:
                self._known.pop(var, None)
            return
        self._known = {
            var: value
            for var, value in self._known.items()
            if var not in variables and value.reads.isdisjoint(variables)
        }

    def run(self, block: ir.Block) -> ir.Block:
        """Substitute in the block, and move to the point after it."""
        return tuple(new for stmt in block for new in self._statement(stmt))

    def _statement(self, stmt: ir.Stmt) -> ir.Block:
        match stmt:
            case ir.Assign(var, value):
                result, whole = rebuild(stmt, self._substitute), self._substitute(value, floats=True)
                self.forget({var})
                self._set(var, whole)
                return (result,)
            case ir.Foreign(var):
                call = rebuild(stmt, self._substitute)
                self.forget({var})
                return (call,)
            case ir.If():
                return self._branch(stmt)
            case ir.Scope(label, body):
                result_body = self.copy().run(body)
                self.forget(assigned(body))
                return (ir.Scope(label, result_body),)
            case ir.While() | ir.For():
                entered = rebuild(stmt, self._substitute) if isinstance(stmt, ir.For) else stmt
                self.forget(assigned((stmt,)))
                inside = self.copy()
                inside._depth += 1
                if isinstance(entered, ir.While):
                    entered = rebuild(entered, inside._substitute)
                return (dataclasses.replace(entered, body=inside.run(stmt.body)),)
        return (rebuild(stmt, self._substitute),)

    def _branch(self, stmt: ir.If) -> ir.Block:
        cond, whole = self._substitute(stmt.cond), self._substitute(stmt.cond, floats=True)
        if isinstance(cond, ir.Const):
            return self.run(stmt.then if cond.value else stmt.orelse)
        yes, no = self.copy(), self.copy()
        result = ir.If(cond, yes.run(stmt.then), no.run(stmt.orelse))
        changed = assigned((stmt,))
        self.forget(changed)
        for var in by_age(changed & yes._known.keys() & no._known.keys()):
            then, orelse = yes._known[var].expr, no._known[var].expr
            merged = then if then == orelse else select(whole, then, orelse)
            if mentioned(merged).isdisjoint(changed):
                self._set(var, merged)
        return (result,)

    def _substitute(self, expr: ir.Expr, floats: bool = False) -> ir.Expr:
        values = {
            var: value.expr
            for var in walk(expr)
            if isinstance(var, ir.Var) and (value := self._known.get(var))
            if floats or not var.type.is_float or value.depth < self._depth
        }
        return substitute(expr, values)

    def _set(self, var: ir.Var, expr: ir.Expr) -> None:
        if isinstance(expr, ir.Op) and expr.name == "require" and isinstance(expr.args[1], ir.Var):
            expr = expr.args[1]  # the assignment stays, and makes the check
        nodes, reads = list(walk(expr)), mentioned(expr)
        largest = _LARGEST_FOR_ANALYSIS if self._for_analysis else _LARGEST
        if len(nodes) > largest or var in reads or not reads.isdisjoint(self._changing):
            return
        stays = (must_be_evaluated(n) or (isinstance(n, ir.Op) and n.name in LIBRARY_MATH) for n in nodes)
        if self._for_analysis or not any(stays):
            self._known[var] = _Value(expr, reads, self._depth)
            self._read |= reads
