"""Splits a loop into its interior and its edges.

In the interior no subscript is clamped, mirrored, wrapped or out of bounds, so it needs no choices and no
checks, and can run as vectors. The edges run as they were, and raise where the loop would have. Which side
of a choice is the interior's is a guess, on which only the speed depends.
"""

from __future__ import annotations

import contextlib
from collections.abc import Set
from dataclasses import replace
from typing import TypeVar

from polymagic.ir import nodes as ir
from polymagic.ir.operations import (
    FALSE,
    TRUE,
    ZERO,
    cast,
    const,
    extents,
    fold,
    named,
    op,
    pieces_of,
    select,
)
from polymagic.ir.polynomial import Poly, exact
from polymagic.ir.structure import when
from polymagic.ir.traverse import (
    assigned,
    contains,
    may_fail,
    mentioned,
    rebuild,
    size,
    statements,
    stored,
    walk,
)
from polymagic.ir.types import BOOL, I64
from polymagic.lower.cpu.constraints import Constraints, NotLinear
from polymagic.lower.cpu.counting import counted

Access = TypeVar("Access", ir.Load, ir.Store)

_LARGEST = 3000
_CHOICES = "select", "min", "max", "abs", "rem", "floormod", "and", "within"


def with_interiors(block: ir.Block, counts: bool = True) -> ir.Block:
    """Split the loops that have lanes, and the innermost ones that are in no jam.

    A `While` must be counted first, which leaves a copy of it. So only one pass `counts`.
    """
    positions = assigned(block)

    def visit(block: ir.Block) -> ir.Block:
        return tuple(new for stmt in block for new in statement(stmt))

    def statement(stmt: ir.Stmt) -> ir.Block:
        if isinstance(stmt, ir.Lanes):
            return (stmt,)
        if (
            counts
            and isinstance(stmt, ir.While)
            and (found := counted(stmt, lambda loop: _split(loop, positions)))
        ):
            return found
        if not isinstance(stmt, ir.For):
            return (rebuild(stmt, block=visit),)
        is_jammed, has_lanes = bool(stmt.jam and stmt.jam.count), bool(stmt.jam and stmt.jam.vector)
        if has_lanes if is_jammed else is_innermost(stmt):
            return _split(stmt, positions) or (stmt,)
        return (stmt if is_jammed else rebuild(stmt, block=visit),)

    return visit(block)


def is_innermost(loop: ir.For) -> bool:
    """Whether it has no loops inside but those that are unrolled."""
    return not contains(loop.body, ir.While, ir.Tasks, ir.Lanes) and all(
        stmt.unroll == ir.IN_FULL for stmt in statements(loop.body) if isinstance(stmt, ir.For)
    )


def _split(loop: ir.For, positions: Set[ir.Var]) -> ir.Block | None:
    if loop.step or loop.unroll in (ir.IN_FULL, 1) or size(loop.body) > _LARGEST or not _has_edges(loop.body):
        return None
    code: list[ir.Stmt] = []
    start, stop = named("start", loop.start, code), named("stop", loop.stop, code)
    last = named("last", op("sub", stop, 1), code)
    constraints = Constraints(loop.var, start, last, {*assigned(loop.body), *stored(loop.body)})
    body = (interior := _Interior(constraints, loop.body, positions)).block(loop.body)
    has_lanes = bool(loop.jam and loop.jam.count)
    if not (interior.choices or (interior.checks and (has_lanes or not may_fail(body)))):
        return None
    test, starts, stops = constraints.solved()
    low, high, part = (ir.Var(name, I64) for name in ("low", "high", "part"))
    found = (
        ir.Assign(low, op("min", fold("max", [start, *starts]), stop)),
        ir.Assign(high, op("max", fold("min", [stop, *stops]), low)),
    )
    is_first = op("eq", part, ZERO)
    ends = select(is_first, start, high), select(is_first, low, stop)
    edge = replace(loop, start=ends[0], stop=ends[1], body=_rolled(loop.body), jam=None, unroll=1, ahead=0)
    both = edge, *when(is_first, (replace(loop, start=low, stop=high, body=body),))
    return (
        *code,
        ir.Assign(low, stop),
        ir.Assign(high, stop),
        *when(test, found),
        ir.For(part, ZERO, const(2), both, bounded=True, unroll=1),
    )


def _has_edges(block: ir.Block) -> bool:
    """A quick test for anything that an interior might do without."""
    for node in walk(block):
        if isinstance(node, ir.Load | ir.Store):
            if node.checked or any(getattr(each, "name", "") in _CHOICES for each in walk(node.index)):
                return True
        elif isinstance(node, ir.If | ir.For) or (isinstance(node, ir.Op) and _guards_a_load(node)):
            return True
    return False


def _guards_a_load(expr: ir.Op) -> bool:
    return expr.name == "select" and any(isinstance(node, ir.Load) for node in walk(expr.args[1:]))


def _rolled(block: ir.Block) -> ir.Block:
    """The block with its loops kept as loops, which is quicker to compile."""
    rebuilt = (rebuild(stmt, block=_rolled) for stmt in block)
    return tuple(replace(stmt, unroll=1, jam=None) if isinstance(stmt, ir.For) else stmt for stmt in rebuilt)


def _shifts(body: ir.Block, counter: ir.Var) -> set[ir.Expr]:
    """The data that move a checked subscript away from a loop's counter, as in `best[c - weight[i]]`."""
    checked = (node for node in walk(body) if isinstance(node, ir.Load | ir.Store) and node.checked)
    sums = (set(exact(subscript, []).atoms()) for access in checked for subscript in access.index)
    beside = (atom for atoms in sums if counter in atoms for atom in atoms)
    return {atom for atom in beside if any(isinstance(node, ir.Load) for node in walk(atom))}


class _Interior:
    """Rewrites a loop's body for its interior, and counts the `choices` and the `checks` that it removes.

    `positions` are the variables that move over the data. Those that bound only the loops inside are taken
    to be small, and so are the data that shift a subscript. All others are taken to be large.
    """

    def __init__(self, constraints: Constraints, body: ir.Block, positions: Set[ir.Var]) -> None:
        self._constraints, self.choices, self.checks = constraints, 0, 0
        self._positions, self._shifts = positions - assigned(body), _shifts(body, constraints.counter)
        ends = (end for s in statements(body) if isinstance(s, ir.For) for end in (s.start, s.stop))
        self._small = set(assigned(body)).union(
            *(m for e in ends if (m := mentioned(e)).isdisjoint(positions))
        )

    def block(self, block: ir.Block) -> ir.Block:
        return tuple(new for stmt in block for new in self._statement(stmt))

    def _statement(self, stmt: ir.Stmt) -> ir.Block:
        match stmt:
            case ir.For():
                return (self._loop(stmt),)
            case ir.If(cond, then, orelse):
                if isinstance(cond := self._expression(cond, decides=True), ir.Const):
                    return self.block(then if cond.value else orelse)
                return (ir.If(cond, self.block(then), self.block(orelse)),)
            case ir.Store():
                return (self._access(replace(stmt, value=self._expression(stmt.value))),)
        return (rebuild(stmt, self._expression, self.block),)

    def _loop(self, loop: ir.For) -> ir.For:
        """A loop inside. One over a window that the edges cut short gets its whole length."""
        constraints = self._constraints
        starts, stops = pieces_of(loop.start, "max"), pieces_of(loop.stop, "min")
        start, stop = (next((e for e in ends if isinstance(e, ir.Const)), None) for ends in (starts, stops))
        if start and stop and stop.value - start.value <= ir.THIN and len(starts + stops) > 2:
            with contextlib.suppress(NotLinear):
                needs: list[Poly] = []
                margins = [op("sub", start, each) for each in starts] + [
                    op("sub", each, stop) for each in stops
                ]
                constraints.require([*[constraints.polynomial(each, needs) for each in margins], *needs])
                loop, self.choices = replace(loop, start=start, stop=stop), self.choices + 1
        if ends := self._range(loop):
            constraints.inner[loop.var] = ends
        body = self.block(loop.body)
        constraints.inner.pop(loop.var, None)
        return replace(loop, body=body)

    def _range(self, loop: ir.For) -> tuple[Poly, Poly] | None:
        """Values between which a counter stays. The model has shown that a loop's ends do not wrap."""
        found = []
        for pieces in (pieces_of(loop.start, "max"), pieces_of(loop.stop, "min")):
            for piece in pieces:
                with contextlib.suppress(NotLinear):
                    poly = self._constraints.polynomial(piece, needs := list[Poly]())
                    self._constraints.require(needs)
                    found.append(poly)
                    break
        return (found[0], found[1] - 1) if len(found) == 2 else None

    def _access(self, access: Access) -> Access:
        index, checked = [], False
        for subscript, extent in zip(access.index, extents(access.array, access.index), strict=True):
            index.append(plain := self._expression(subscript, decides=True))
            if access.checked or plain != subscript:
                try:
                    index[-1] = self._within(plain, extent if access.checked else None)
                except NotLinear:
                    checked = access.checked
        self.checks += access.checked and not checked
        return replace(access, index=tuple(index), checked=checked)

    def _within(self, subscript: ir.Expr, extent: ir.Expr | None) -> ir.Expr:
        """A subscript as a sum that cannot wrap, which lies below the extent if there is one."""
        constraints, needs = self._constraints, list[Poly]()
        value = constraints.polynomial(subscript, needs)
        if extent is not None:
            needs += (value, constraints.polynomial(extent, needs) - value - 1)
        constraints.require(needs)
        return value.expr()

    def _expression(self, expr: ir.Expr, decides: bool = False) -> ir.Expr:
        """An expression in the interior. One that `decides` where an access goes loses its choices."""
        if isinstance(expr, ir.Load):
            return self._access(expr)
        if not isinstance(expr, ir.Op):
            return expr
        if expr.name == "select":
            cond = self._expression(expr.args[0], decides or _guards_a_load(expr))
            if isinstance(cond, ir.Const):
                return self._expression(expr.args[2 - int(cond.value)], decides)
            return select(cond, *(self._expression(side, decides) for side in expr.args[1:]))
        made = rebuild(expr, lambda operand: self._expression(operand, decides))
        if decides and isinstance(made, ir.Op) and not any(arg.type.is_float for arg in made.args):
            with contextlib.suppress(NotLinear):
                chosen = self._chosen(made)
                self.choices += chosen is not made
                return chosen
        return made

    def _chosen(self, expr: ir.Op) -> ir.Expr:
        """What an operation on integers comes to in the interior."""
        match expr.name, expr.args:
            case "usually", (cond,):
                return cond
            case "and" | "or" as name, (a, b) if (
                expr.type == BOOL and {a, b} & {TRUE, FALSE} and not may_fail(b)
            ):
                return select(a, b, FALSE) if name == "and" else select(a, TRUE, b)
            case "lt" | "le" | "eq" | "ne" as name, (a, b) if a.type != BOOL:
                is_below = self._is_below(a, b, or_equal=name == "le", unequal=name in ("eq", "ne"))
                return const({"eq": False, "ne": True}.get(name, is_below), BOOL)
            case "min" | "max" as name, (a, b) if a.type != BOOL:
                return a if self._is_below(a, b) == (name == "min") else b
            case "abs", (a,):
                return op("neg", a) if self._is_below(a, const(0, a.type)) else a
            case "rem" | "floormod", (a, period):
                return self._unwrapped(a, period)
            case "and", (a, ir.Const(int(mask))) if (
                mask >= ir.THIN and mask & (mask + 1) == 0 and mask < a.type.highest
            ):
                return self._unwrapped(a, const(mask + 1, a.type))
            case "within", (index, extent):
                return self._within(index, extent)
        return expr

    def _is_below(self, a: ir.Expr, b: ir.Expr, or_equal: bool = False, unequal: bool = False) -> bool:
        """Guess whether `a < b` in the interior, and require that outcome."""
        constraints, needs = self._constraints, list[Poly]()
        margin = constraints.polynomial(b, needs) - constraints.polynomial(a, needs) + or_equal
        slope = self._direction(margin)
        rest = (margin * slope).collect(self._moves).get((), Poly())
        is_far_edge = rest.terms.get((), 0) <= -ir.THIN or any(
            factor < 0 and not mentioned(tuple(set(monomial) - self._shifts)) <= self._small
            for monomial, factor in rest.terms.items()
        )
        is_below = (slope > 0) != is_far_edge
        constraints.require([margin - 1 if is_below else margin * -1 - unequal, *needs])
        return is_below

    def _moves(self, atom: ir.Expr) -> bool:
        return atom not in self._shifts and not self._positions.isdisjoint(mentioned(atom))

    def _direction(self, poly: Poly) -> int:
        """The sign with which a sum moves over the data. It must follow one counter, as an edge does."""
        match [
            (monomial, factor) for monomial, factor in poly.terms.items() if any(map(self._moves, monomial))
        ]:
            case [((ir.Var(),), factor)]:
                return 1 if factor > 0 else -1
        raise NotLinear

    def _unwrapped(self, value: ir.Expr, period: ir.Expr) -> ir.Expr:
        """A remainder, for the values within one period: `(i + n - 1) % n` is `i - 1`."""
        constraints, needs = self._constraints, list[Poly]()
        whole, length = constraints.polynomial(value, needs), constraints.polynomial(period, needs)
        if length.constant is None:
            turns = divmod(whole, length)[0].constant if not mentioned(period) <= self._small else None
        else:
            turns = round(whole.terms.get((), 0) / length.constant) if length.constant >= ir.THIN else None
        if turns is None or turns < 0 or self._direction(rest := whole - length * turns) < 0:
            raise NotLinear
        constraints.require([rest, length - rest - 1, *needs])
        return cast(rest.expr(), value.type)
