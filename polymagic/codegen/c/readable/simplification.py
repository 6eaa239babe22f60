"""Simplifies a kernel's tests, bounds and subscripts by what the loops and the tests around them imply."""

from __future__ import annotations

import functools
from dataclasses import replace

from polymagic.codegen.c.readable.facts import Facts
from polymagic.codegen.c.readable.rerolling import spelling
from polymagic.codegen.c.readable.sums import at_least_zero, is_pure, sum_of, tidy, with_atoms
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, all_of, any_of, op, select
from polymagic.ir.polynomial import Poly, congruent
from polymagic.ir.structure import strides_by_grid, when
from polymagic.ir.traverse import assigned, mentioned, rebuild, statements
from polymagic.ir.types import BOOL

# A sum with a larger number in it is data, which may wrap.
_LARGEST = 1 << 31
_TRUNCATING = {"floordiv": "div", "floormod": "rem"}


def _parts(cond: ir.Expr, conjunction: bool) -> list[ir.Expr]:
    """The operands of a conjunction or of a disjunction, or the condition itself if it is none."""
    match cond, conjunction:
        case (ir.Op("select", (a, b, ir.Const(0))) | ir.Op("and", (a, b)), True) | (
            ir.Op("select", (a, ir.Const(1), b)) | ir.Op("or", (a, b)),
            False,
        ):
            return [*_parts(a, conjunction), *_parts(b, conjunction)]
    return [cond]


def _negated(cond: ir.Expr) -> ir.Expr:
    for conjunction, dual in ((True, any_of), (False, all_of)):
        if len(parts := _parts(cond, conjunction)) > 1:
            return dual(map(_negated, parts))
    return op("not", cond)


@functools.lru_cache(maxsize=1024)
def _slack(cond: ir.Expr) -> Poly | None:
    """For a comparison of indices, how far its right side is above the least for which it holds."""
    if not (isinstance(cond, ir.Op) and cond.name in ("lt", "le", "eq", "ne")):
        return None
    left, right = map(sum_of, cond.args)
    if left is None or right is None or any(abs(k) > _LARGEST for k in (right - left).terms.values()):
        return None
    return right - left - (cond.name == "lt")


def _assuming(facts: Facts, cond: ir.Expr, code: ir.Block = ()) -> Facts:
    """The facts throughout some code, if a condition holds at its start."""
    changed, slacks = assigned(code), list[Poly]()
    for part in _parts(cond, True):
        if (slack := _slack(part)) is not None and changed.isdisjoint(mentioned(part)):
            assert isinstance(part, ir.Op)
            slacks += {"eq": [slack, slack * -1], "ne": []}.get(part.name, [slack])
    return facts.given(slacks)


class Simplifier:
    """Only *control* code is simplified: that outside the source's statements, and proved subscripts. Its
    integers never wrap. `accesses` gets each proved access, with the facts that hold there."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._natural: dict[ir.Op, bool] = {}
        self.accesses: list[tuple[ir.Load, Facts]] = []

    def simplified(self, body: ir.Block) -> ir.Block:
        return self._block(body, self._facts, True)

    def truncating(self, simplified: ir.Block) -> ir.Block:
        """Use C's own division where the dividend was never found to be possibly negative."""
        natural: dict[ir.Expr, ir.Expr] = {
            each: op(_TRUNCATING[each.name], *each.args) for each, is_so in self._natural.items() if is_so
        }

        def visit(expr: ir.Expr) -> ir.Expr:
            return rebuild(natural.get(expr, expr), visit)

        def block(code: ir.Block) -> ir.Block:
            return tuple(
                rebuild(s, None if isinstance(s, ir.For) and strides_by_grid(s) else visit, block)
                for s in code
            )

        return block(simplified)

    def _block(self, block: ir.Block, facts: Facts, control: bool) -> ir.Block:
        done: list[ir.Stmt] = []
        for position, stmt in enumerate(block):
            done += self._statement(stmt, facts, control)
            if control and isinstance(stmt, ir.Assign) and stmt.var not in mentioned(stmt.value):
                facts = _assuming(facts, op("eq", stmt.var, stmt.value), block[position + 1 :])
        return tuple(done)

    def _statement(self, stmt: ir.Stmt, facts: Facts, control: bool) -> ir.Block:
        match stmt:
            case ir.Instance():
                control = False
            case ir.Assign(var, value) if var in mentioned(value):  # a total
                control = False
            case ir.Store(array, index, value):
                target = self._access(ir.Load(array, index, checked=stmt.checked), facts)
                is_copy = control and not stmt.atomic and array not in mentioned(value)
                return (replace(stmt, index=target.index, value=self._expr(value, facts, is_copy)),)
            case ir.If() if control and is_pure(stmt.cond):
                return self._branches(stmt, facts)
            case ir.For(var, start, stop, body) if control:
                inside = _assuming(facts, all_of([op("le", start, var), op("lt", var, stop)]), body)
                # A grid's loop starts and strides in CUDA's own idiom.
                head = stmt if strides_by_grid(stmt) else rebuild(stmt, lambda e: self._expr(e, facts, True))
                return (
                    replace(head, stop=self._expr(stop, facts, True), body=self._block(body, inside, True)),
                )
        return (
            rebuild(stmt, lambda e: self._expr(e, facts, control), lambda b: self._block(b, facts, control)),
        )

    def _branches(self, stmt: ir.If, facts: Facts) -> ir.Block:
        """Simplify an `If`. A first branch goes if it is only the second less some tests that hold there."""
        cond = self._condition(stmt.cond, facts, facts)
        if isinstance(cond, ir.Const):
            return self._block(stmt.then if cond.value else stmt.orelse, facts, True)
        taken = _assuming(facts, cond, (*stmt.then, *stmt.orelse))
        then = self._block(stmt.then, taken, True)
        is_innermost = not any(isinstance(s, ir.If) and s.orelse for s in statements(stmt.orelse))
        if stmt.orelse and is_innermost and spelling(self._block(stmt.orelse, taken, True)) == spelling(then):
            return self._block(stmt.orelse, facts, True)
        orelse = self._block(stmt.orelse, _assuming(facts, _negated(cond), stmt.orelse), True)
        return when(cond, then, orelse) if then else when(_negated(cond), orelse)

    def _access(self, load: ir.Load, facts: Facts) -> ir.Load:
        load = rebuild(load, lambda each: self._expr(each, facts, not load.checked))
        self.accesses += [] if load.checked else [(load, facts)]
        return load

    def _expr(self, expr: ir.Expr, facts: Facts, control: bool) -> ir.Expr:
        if isinstance(expr, ir.Load):
            return self._access(expr, facts)
        if not (control and is_pure(expr)):
            new = self._operands(expr, facts, control)
            self._natural |= {new: False} if isinstance(new, ir.Op) and new.name in _TRUNCATING else {}
            return new
        if (poly := sum_of(expr)) is not None:
            return tidy(self._sum(poly, facts))
        return self._condition(expr, facts, facts) if expr.type == BOOL else self._operands(expr, facts, True)

    def _operands(self, expr: ir.Expr, facts: Facts, control: bool) -> ir.Expr:
        if control and isinstance(expr, ir.Op) and expr.name == "select":
            cond, then, orelse = self._expr(expr.args[0], facts, True), *expr.args[1:]
            inside = _assuming(facts, cond)
            return select(cond, self._expr(then, inside, True), self._expr(orelse, facts, True))
        # What is converted or is not an index may be the source's own arithmetic.
        is_data = not (isinstance(expr, ir.Op) and expr.name != "cast" and expr.type.is_integer)
        return rebuild(expr, lambda each: self._expr(each, facts, control and not is_data))

    def _sum(self, poly: Poly, facts: Facts) -> Poly:
        return with_atoms(poly, lambda atom: self._atom(self._operands(atom, facts, True), facts))

    def _atom(self, atom: ir.Expr, facts: Facts) -> ir.Expr:
        match atom:
            case ir.Op("min" | "max" as name, args):
                for a, b in (args, args[::-1]):
                    if facts.prove(congruent(b, 64) - congruent(a, 64)):
                        return a if name == "min" else b
            case ir.Op("floordiv" | "floormod", (a, ir.Const())):
                self._natural[atom] = self._natural.get(atom, True) and facts.prove(congruent(a, 64))
        return atom

    def _condition(self, cond: ir.Expr, facts: Facts, before: Facts) -> ir.Expr:
        """Simplify each part of a condition for the case that the other parts leave it to decide.

        Its sums rest only on what is known `before` the whole, or two could rest on each other.
        """
        if isinstance(cond, ir.Op) and cond.name == "not":
            cond = _negated(cond.args[0])
        for conjunction, join, decisive in ((True, all_of, FALSE), (False, any_of, TRUE)):
            if len(parts := _parts(cond, conjunction)) > 1:
                for k, part in enumerate(parts):
                    others = (each if conjunction else _negated(each) for each in parts[:k] + parts[k + 1 :])
                    parts[k] = self._condition(part, _assuming(facts, all_of(others)), before)
                    if parts[k] == decisive:
                        return decisive
                return join(each for each in parts if not isinstance(each, ir.Const))
        if (slack := _slack(cond)) is None:
            return self._expr(cond, facts, False)
        assert isinstance(cond, ir.Op)
        if cond.name in ("eq", "ne"):
            return rebuild(cond, lambda each: self._expr(each, before, True))
        slack = self._sum(slack, before)
        return TRUE if facts.prove(slack) else FALSE if facts.prove(slack * -1 - 1) else at_least_zero(slack)
