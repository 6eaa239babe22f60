"""Predication: all the lanes of a vector take one path through some code, and masks say which take part.

A lane that takes no part keeps its variables, raises no error, and loads an array's first element.
"""

from __future__ import annotations

from collections.abc import Container, Set
from dataclasses import dataclass, replace

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import Liveness, exposed
from polymagic.ir.lockstep import divides_integers
from polymagic.ir.operations import CHECKED, TRUE, fold, in_any_lane, op, select
from polymagic.ir.traverse import (
    always_loaded,
    assigned,
    exits,
    may_fail,
    mentioned,
    rebuild,
    set_in,
    walk,
)
from polymagic.ir.types import BOOL


class Unmaskable(Exception):
    """Raised for code that stores, or sets up memory, where only some lanes take part."""


@dataclass(frozen=True)
class _Flag:
    """A condition for taking part. The lanes that fail it will go on to read the variables in `kept`."""

    holds: ir.Expr
    kept: Container[ir.Storage]


_Flags = tuple[_Flag, ...]


def predicated(block: ir.Block, live: Set[ir.Storage], varying: Set[ir.Var]) -> ir.Block:
    """The block with control flow that is the same for all lanes, though the `varying` variables are not."""
    (liveness := Liveness()).before(block, frozenset(live))
    return _Predication(liveness, varying | set_in(block)).block(block, ())


def unconditional(block: ir.Block) -> ir.Block:
    """The block with its branches turned into selections."""
    return predicated(block, assigned(block), set())


def can_mask(block: ir.Block, varying: Set[ir.Var]) -> bool:
    try:
        predicated(block, frozenset(), varying)
    except Unmaskable:
        return False
    return True


def _mask(flags: _Flags) -> ir.Expr:
    return fold("and", [flag.holds for flag in flags]) if flags else TRUE


class _Predication:
    def __init__(self, liveness: Liveness, varying: Set[ir.Var]) -> None:
        self._after, self._varying = liveness.after, set(varying)
        self._scopes: dict[ir.Label, ir.Var] = {}

    def block(self, block: ir.Block, flags: _Flags) -> ir.Block:
        code: list[ir.Stmt] = []
        for stmt in block:
            self._statement(stmt, flags, code)
        return tuple(code)

    def _statement(self, stmt: ir.Stmt, flags: _Flags, code: list[ir.Stmt]) -> None:
        mask, after = _mask(flags), self._after[stmt]
        match stmt:
            case ir.Assign(var, value):
                own = _mask(tuple(flag for flag in flags if var in flag.kept))
                code.append(replace(stmt, value=select(own, self._value(value, mask, code), var)))
            case ir.Store() if not flags and not stmt.checked:
                code.append(rebuild(stmt, lambda expr: self._value(expr, TRUE, code)))
            case ir.Check(cond):
                code.append(replace(stmt, cond=_unless(mask, self._value(cond, mask, code))))
            case ir.If(cond, then, orelse):
                code.append(ir.Assign(taken := ir.Var("taken", BOOL), self._value(cond, mask, code)))
                # A lane may go from the second side straight to the end of a scope.
                kept = after | exposed(orelse) | (assigned(then) if exits(orelse) else set())
                self._varying.add(taken)
                code += self.block(then, (*flags, _Flag(taken, kept)))
                code += self.block(orelse, (*flags, _Flag(op("not", taken), after)))
            case ir.Scope(label, body):
                self._scopes[label] = stays = ir.Var("stays", BOOL)
                self._varying.add(stays)
                code += (ir.Assign(stays, TRUE), *self.block(body, (*flags, _Flag(stays, after))))
            case ir.Leave(label):
                code.append(ir.Assign(self._scopes[label], op("and", self._scopes[label], op("not", mask))))
            case ir.For() if self._varying.isdisjoint(mentioned((stmt.start, stmt.stop))):
                self._counted(stmt, flags, code)
            case ir.While():
                self._while(stmt, flags, code)
            case _:
                raise Unmaskable

    def _counted(self, loop: ir.For, flags: _Flags, code: list[ir.Stmt]) -> None:
        """A loop whose counter all lanes share. It ends early once none takes part."""
        ends = loop.start, loop.stop
        if flags and (may_fail(ends) or any(isinstance(node, ir.Load) for node in walk(ends))):
            raise Unmaskable
        body = self.block(loop.body, flags)
        if flags:
            done = ir.Label("done")
            body = (ir.If(op("not", in_any_lane(_mask(flags))), (ir.Leave(done),)), *body)
            code.append(ir.Scope(done, (replace(loop, body=body),)))
        else:
            code.append(replace(loop, body=body))

    def _while(self, loop: ir.While, flags: _Flags, code: list[ir.Stmt]) -> None:
        self._varying.add(goes := ir.Var("goes", BOOL))
        inside = (*flags, _Flag(goes, self._after[loop]))
        code.append(ir.Assign(goes, TRUE if loop.once else self._value(loop.cond, _mask(flags), code)))
        body = list(self.block(loop.body, inside))
        body.append(ir.Assign(goes, op("and", goes, self._value(loop.cond, _mask(inside), body))))
        code.append(ir.While(in_any_lane(_mask(inside)), tuple(body), loop.source))

    def _value(
        self, expr: ir.Expr, mask: ir.Expr, code: list[ir.Stmt], safe: Set[ir.Load] = frozenset()
    ) -> ir.Expr:
        """An expression that every lane can evaluate. Its loads may go ahead, into `code`."""
        if isinstance(expr, ir.Op) and expr.name == "select":
            cond, then, orelse = expr.args
            if mask == TRUE:
                safe = safe | set(always_loaded(cond))
            cond = self._value(cond, mask, code, safe)
            sides = ((then, cond), (orelse, op("not", cond)))
            return select(
                cond,
                *(self._value(e, c if mask == TRUE else op("and", mask, c), code, safe) for e, c in sides),
            )
        own = expr if expr in safe else rebuild(expr, lambda operand: self._value(operand, mask, code, safe))
        if isinstance(own, ir.Op) and own.name == "within":
            raise Unmaskable
        if mask == TRUE or expr in safe:
            return own
        match own:
            case ir.Load(array, index):
                if not self._varying.isdisjoint(mentioned(index)):
                    own = replace(own, index=tuple(select(mask, each, 0) for each in index))
                code.append(
                    ir.If(in_any_lane(mask), (ir.Assign(loaded := ir.Var(array.name, array.type), own),))
                )
                self._varying.add(loaded)
                return loaded
            case ir.Op("require", (cond, value)):
                return replace(own, args=(_unless(mask, cond), value))
            case ir.Op(name, args) if name in CHECKED:
                return replace(own, args=tuple(select(mask, each, 0) for each in args))
            case ir.Op(_, (value, divisor)) if divides_integers(own):
                return replace(own, args=(value, select(mask, divisor, 1)))
        return own


def _unless(mask: ir.Expr, cond: ir.Expr) -> ir.Expr:
    """A condition that need only hold in the lanes that take part."""
    return cond if mask == TRUE else op("or", cond, op("not", mask))
