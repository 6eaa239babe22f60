"""Unroll and jam: independent iterations of an outer loop run together through the loops inside.

Each keeps its own order of operations, so the bits do not change. They become the lanes of a
vector, interleaved copies, or both at once, which is a register tile.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Set
from dataclasses import replace
from typing import TypeGuard, TypeVar, cast

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import Liveness
from polymagic.ir.masks import Unmaskable, predicated
from polymagic.ir.operations import all_of, const, fold, named, op
from polymagic.ir.structure import when
from polymagic.ir.traverse import (
    assigned,
    blocks,
    by_age,
    may_fail,
    mentioned,
    rebuild,
    rename,
    rewrite,
    set_in,
    size,
    statements,
    stored,
    substitute,
)
from polymagic.ir.types import I64

_NARROWING = 4  # what does not fill a vector goes into vectors this many times shorter
_LARGEST_NARROWED = 300  # nodes of IR, past which another copy takes too long to compile
S = TypeVar("S", bound=ir.Stmt)


def jam(block: ir.Block, unshared: Set[ir.Array] = frozenset()) -> ir.Block:
    """Carry out the jams, but for those whose code still has an array that iterations cannot share."""

    def statement(stmt: ir.Stmt) -> ir.Stmt:
        with contextlib.suppress(Unmaskable):
            if _is_jammed(stmt) and unshared.isdisjoint(mentioned(stmt)) and (jammed := _jammed(stmt)):
                return jammed
        return rebuild(stmt, block=lambda inner: tuple(map(statement, inner)))

    return tuple(map(statement, block))


def _is_jammed(stmt: ir.Stmt) -> TypeGuard[ir.For]:
    return isinstance(stmt, ir.For) and stmt.jam is not None and stmt.jam.count > 0


def _jammed(loop: ir.Stmt) -> ir.Stmt | None:
    if not _is_jammed(loop):
        return None
    match loop.body:
        case (inner,) if _is_jammed(inner):
            return _tile(loop, inner)
    if any(map(_is_jammed, statements(loop.body))):
        return None
    assert loop.jam
    first = ir.Var(loop.var.name, I64)
    group = _group(loop, first, loop.start, loop.stop)
    return group and ir.For(
        first, loop.start, loop.stop, (group,), const(loop.jam.count), bounded=loop.bounded
    )


def _group(loop: ir.For, first: ir.Var, start: ir.Expr, stop: ir.Expr) -> ir.Stmt | None:
    """The iterations of one group that lie between `start` and `stop`: together, if they all do."""
    assert loop.jam
    end = op("add", first, loop.jam.count)
    if (agree := _agreement(loop.body, {loop.var: (first, loop.jam.count)}, ragged=True)) is None:
        return None
    ragged = [s for s in statements(loop.body) if loop.jam.vector and _is_ragged(s, loop.var)]
    if not all(_can_mask(inner, loop) for inner in ragged):
        return None
    some = (op("lt", *ends) for inner in ragged for ends in _corners(inner, loop, first))
    whole = all_of([op("le", start, first), op("le", end, stop), agree, *some])
    rest = ir.For(loop.var, op("max", first, start), op("min", end, stop), loop.body, bounded=True)
    narrow = loop.jam.count // _NARROWING if loop.jam.vector and size(loop.body) <= _LARGEST_NARROWED else 0
    narrower = _jammed(replace(rest, jam=ir.Jam(narrow, True))) if narrow > 1 else None
    return ir.If(whole, _together(loop.body, loop, first, ragged=True), (narrower or rest,))


def _tile(rows: ir.For, columns: ir.For) -> ir.Stmt | None:
    assert rows.jam and columns.jam
    top, left = ir.Var(rows.var.name, I64), ir.Var(columns.var.name, I64)
    agree = _agreement(
        columns.body, {rows.var: (top, rows.jam.count), columns.var: (left, columns.jam.count)}
    )
    one_row = _group(columns, left, columns.start, columns.stop)
    if agree is None or one_row is None:
        return None
    bottom = op("add", top, rows.jam.count)
    each = [{rows.var: op("min", op("add", top, k), op("sub", rows.stop, 1))} for k in range(rows.jam.count)]
    starts, stops = (
        list(dict.fromkeys(substitute(e, row) for row in each)) for e in (columns.start, columns.stop)
    )
    fits = [
        op("le", fold("max", starts), left),
        op("le", op("add", left, columns.jam.count), fold("min", stops)),
    ]
    body = ir.If(
        all_of([op("le", bottom, rows.stop), *fits, agree]),
        _together(_together(columns.body, rows, top), columns, left),
        (ir.For(rows.var, top, op("min", bottom, rows.stop), (one_row,), bounded=True),),
    )
    across = ir.For(
        left,
        fold("min", starts),
        fold("max", stops),
        (body,),
        const(columns.jam.count),
        bounded=columns.bounded,
    )
    return ir.For(top, rows.start, rows.stop, (across,), const(rows.jam.count), bounded=rows.bounded)


def _can_peel(stmt: ir.Node) -> TypeGuard[ir.For]:
    return isinstance(stmt, ir.For) and not stmt.step and all(isinstance(s, ir.Instance) for s in stmt.body)


def _is_ragged(stmt: ir.Node, var: ir.Var) -> TypeGuard[ir.For]:
    return _can_peel(stmt) and var in mentioned((stmt.start, stmt.stop))


def _corners(inner: ir.For, loop: ir.For, first: ir.Var) -> list[tuple[ir.Expr, ir.Expr]]:
    """An inner loop's ends for the first iteration of a group, and for the last."""
    assert loop.jam
    lanes = ({loop.var: op("add", first, k)} for k in (0, loop.jam.count - 1))
    return [(substitute(inner.start, lane), substitute(inner.stop, lane)) for lane in lanes]


def _can_mask(inner: ir.For, loop: ir.For) -> bool:
    """Whether lanes can share an inner loop whose bounds differ among them.

    One end must stand still and the other move one way, so that the corners tell of every lane.
    """
    ends = inner.start, inner.stop
    directions = [_direction(end, loop.var) for end in ends]
    steady = mentioned(ends).isdisjoint(assigned(loop.body)) and 0 in directions and None not in directions
    return steady and not stored(inner.body) and not may_fail(inner.body)


def _masked(inner: ir.For, loop: ir.For, first: ir.Var) -> ir.Block:
    """Run an inner loop over the ranges of all lanes together.

    Outside the range that all lanes have, a lane repeats an iteration of its own and drops the result.
    """
    starts, stops = zip(*_corners(inner, loop, first), strict=True)
    low, high, own = (
        fold("max", starts),
        fold("min", stops),
        tuple(s for each in inner.body for s in blocks(each)[0]),
    )
    nearest = op("max", inner.start, op("min", inner.var, op("sub", inner.stop, 1)))
    body = (ir.Instance("edge", when(op("eq", nearest, inner.var), substitute(own, {inner.var: nearest}))),)
    common = replace(inner, start=low, stop=high)
    if loop.var in mentioned(inner.start):
        return replace(inner, start=fold("min", starts), stop=low, body=body), common
    return common, replace(inner, start=high, stop=fold("max", stops), body=body)


def _controls(block: ir.Block, ragged: bool) -> Iterator[ir.Expr]:
    """The bounds and conditions around the statements' own code, less the `ragged` innermost bounds."""
    for stmt in block:
        if isinstance(stmt, ir.For) and not (ragged and _can_peel(stmt)):
            yield from (stmt.start, stmt.stop, *_controls(stmt.body, ragged))
        elif isinstance(stmt, ir.If):
            yield from (stmt.cond, *_controls(stmt.then + stmt.orelse, ragged))


def _agreement(
    body: ir.Block, groups: Mapping[ir.Var, tuple[ir.Var, int]], ragged: bool = False
) -> ir.Expr | None:
    """A test that control flow is the same for a group of iterations, if one can be had at its corners."""
    ends = [[(var, first), (var, op("add", first, count - 1))] for var, (first, count) in groups.items()]
    tests = []
    for control in _controls(body, ragged):
        if (parts := _monotone_parts(control, groups.keys())) is None:
            return None
        for part in parts:
            if not mentioned(part).isdisjoint(assigned(body)):
                return None
            reference, *others = dict.fromkeys(
                substitute(part, dict(corner)) for corner in itertools.product(*ends)
            )
            tests += [op("eq", reference, other) for other in others]
    return all_of(dict.fromkeys(tests))


def _monotone_parts(expr: ir.Expr, counters: Set[ir.Var]) -> list[ir.Expr] | None:
    """Monotone functions of the counters that together decide an expression."""
    if mentioned(expr).isdisjoint(counters):
        return []
    if all(_direction(expr, counter) is not None for counter in counters):
        return [expr]
    assert isinstance(expr, ir.Op)
    args = (op("le", *expr.args), op("le", *expr.args[::-1])) if expr.name == "eq" else expr.args
    parts = [_monotone_parts(arg, counters) for arg in args]
    return None if None in parts else [part for each in parts for part in each or ()]


def _direction(expr: ir.Expr, var: ir.Var) -> int | None:
    """1 if the expression never falls as the variable rises, -1 if it never rises, 0 if it is constant."""
    if var not in mentioned(expr):
        return 0
    match expr:
        case ir.Var():
            return 1
        case ir.Op("mul" | "floordiv", (value, ir.Const(factor))) | ir.Op("mul", (ir.Const(factor), value)):
            signs, args = [1 if factor > 0 else -1], [value]
        case ir.Op(name, operands) if name in _SIGNS:
            signs, args = _SIGNS[name], list(operands)
        case _:
            return None
    directions = [_direction(arg, var) for arg in args]
    found = {None if d is None else d * sign for d, sign in zip(directions, signs, strict=True)} - {0}
    return found.pop() if len(found) == 1 else None


_SIGNS = {
    "add": [1, 1],
    "min": [1, 1],
    "max": [1, 1],
    "sub": [1, -1],
    "neg": [-1],
    "lt": [-1, 1],
    "le": [-1, 1],
}


def _together(body: ir.Block, loop: ir.For, first: ir.Var, ragged: bool = False) -> ir.Block:
    assert loop.jam
    if loop.jam.vector:
        if ragged:
            body = rewrite(body, lambda s: _masked(s, loop, first) if _is_ragged(s, loop.var) else s)
        return (ir.Lanes(loop.var, first, loop.jam.count, _lockstep(body, loop.var, first)),)
    scalars = by_age(set_in(body))
    names = [{var: ir.Var(var.name, var.type) for var in scalars} for _ in range(loop.jam.count)]

    def copies(stmt: S) -> list[S]:
        each = (
            substitute(rename((stmt,), own), {loop.var: op("add", first, k)}) for k, own in enumerate(names)
        )
        return [cast(S, copy) for (copy,) in each]

    def peeled(inner: ir.For) -> ir.Block:
        """Jam the copies of an inner loop whose bounds differ among them.

        Each copy runs alone up to the range that all have, and on from its end.
        """
        own, code = copies(inner), list[ir.Stmt]()
        low = named("low", fold("max", list(dict.fromkeys(each.start for each in own))), code)
        high = named("high", fold("min", list(dict.fromkeys(each.stop for each in own))), code)
        if loop.var in mentioned(inner.start):
            code += (replace(each, stop=op("min", low, each.stop)) for each in own)
        code.append(replace(inner, start=low, stop=high, body=interleave(inner.body), parallel=False))
        if loop.var in mentioned(inner.stop):
            code += (replace(each, start=op("max", low, high)) for each in own)
        return tuple(code)

    def interleave(block: ir.Block) -> ir.Block:
        result: list[ir.Stmt] = []
        for stmt in block:
            if ragged and _is_ragged(stmt, loop.var):
                result += peeled(stmt)
            elif isinstance(stmt, ir.For | ir.If):
                shared = rebuild(stmt, lambda e: substitute(e, {loop.var: first}), interleave)
                result.append(replace(shared, parallel=False) if isinstance(shared, ir.For) else shared)
            else:
                result += copies(stmt)
        return tuple(result)

    return interleave(body)


def _lockstep(block: ir.Block, counter: ir.Var, first: ir.Expr) -> ir.Block:
    """Rewrite a block so that all lanes take one path through it.

    The schedule's control flow follows the first lane, and a statement's own is done with masks.
    """
    (liveness := Liveness()).before(block, frozenset())
    varying = {counter, *set_in(block)}

    def visit(block: ir.Block) -> ir.Block:
        return tuple(
            replace(stmt, body=predicated(stmt.body, liveness.after[stmt], varying))
            if isinstance(stmt, ir.Instance)
            else rebuild(stmt, lambda e: substitute(e, {counter: first}), visit)
            if isinstance(stmt, ir.For | ir.If)
            else stmt
            for stmt in block
        )

    return visit(block)
