"""Finds the statements that only add to a total, so that their instances may run in any order."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Iterator

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed
from polymagic.ir.operations import select
from polymagic.ir.polynomial import type_range
from polymagic.ir.traverse import (
    assigned,
    blocks,
    mentioned,
    operands,
    rebuild,
    stored,
    substitute,
)
from polymagic.ir.types import Type
from polymagic.scop.model import OUT, Reduction, Statement, iterations

Target = ir.Var | ir.Load
_WRAPPING = ("add", "mul", "and", "or", "xor")
# What leaves the total as it is goes with any operation.
_UNCHANGED = ""
# A total of this many elements is cheap to give to every thread.
_FEW_ELEMENTS = 64


def shared_by(statements: Iterable[Statement], fast_math: bool) -> dict[ir.Storage, Reduction]:
    """The reductions that some statements share: storage that they only update, and all by one operation."""
    found: dict[ir.Storage, set[Reduction | None]] = {}
    for statement in statements:
        for access in statement.accesses:
            found.setdefault(access.storage, set()).add(statement.reductions.get(access.storage))
    alone = {storage: kinds.pop() for storage, kinds in found.items() if len(kinds) == 1}
    return {storage: kind for storage, kind in alone.items() if kind and (fast_math or kind.is_exact)}


def most_images(relations: Iterable[isl.Map]) -> float:
    """The most points in a box around the images of any one point."""
    relation = functools.reduce(isl.Map.union, relations)
    gaps = relation.reverse().apply_range(relation).deltas()
    widths = (gaps.dim_max_val(d) for d in range(relation.dim(OUT)))
    return math.prod(width.to_python() + 1 if width.is_int() else math.inf for width in widths)


def is_crowded(storage: ir.Storage, statements: Iterable[Statement], depth: int) -> bool:
    """Whether a total's elements, within `depth` loops, are too few or too irregular to share work by."""
    accesses = [(s, access) for s in statements for access in s.accesses if access.storage is storage]
    if not all(access.exact for _, access in accesses):
        return True
    images = (access.relation.apply_domain(iterations(s, depth)) for s, access in accesses)
    return most_images(images) <= _FEW_ELEMENTS


def recognise(statement: Statement) -> None:
    """Set a statement's `reductions`, and write each of their updates as one step."""
    read = {access.storage for access in statement.accesses if not access.write}
    outside = {access.storage for access in statement.accesses}
    writes = (a for a in statement.accesses if a.write and (a.storage in read or not (a.certain or a.index)))
    for storage in dict.fromkeys(access.storage for access in writes):
        body = _inlined(statement.body, storage, outside)
        kinds = set(_kinds(body, storage)) - {_UNCHANGED}
        if len(kinds) == 1 and (kind := kinds.pop()) and exposed(body) <= exposed(statement.body):
            operation, *value = kind.split()
            statement.body, statement.reductions[storage] = (
                body,
                Reduction(operation, storage.type, int(value[0]) if value else 0),
            )


def with_updates(
    block: ir.Block, storage: ir.Storage, rule: Callable[[ir.Stmt, Target], ir.Block]
) -> ir.Block:
    """Replace each step that updates a total. The rule gets the step, and the variable or element."""
    result: ir.Block = ()
    for stmt in block:
        if found := _update(stmt, storage):
            result += rule(stmt, found[0])
        else:
            result += (rebuild(stmt, block=lambda inner: with_updates(inner, storage, rule)),)
    return result


def _inlined(block: ir.Block, storage: ir.Storage, outside: set[ir.Storage]) -> ir.Block:
    """Inline the temporaries that hold the total for a moment, as in `t = sum + x; sum = t`."""
    result: list[ir.Stmt] = []
    rest = list(block)
    while rest:
        stmt = rest.pop(0)
        if (
            isinstance(stmt, ir.Assign)
            and stmt.var not in outside
            and storage in (reads := mentioned(stmt.value))
        ):
            last = max((k for k, each in enumerate(rest) if stmt.var in mentioned(each)), default=-1)
            if last >= 0:
                before = (
                    *rest[:last],
                    *(() if _update(rest[last], storage) else sum(blocks(rest[last]), ())),
                )
                if {*reads, stmt.var}.isdisjoint(
                    {*assigned(before), *stored(before)}
                ) and stmt.var not in reads:
                    rest[: last + 1] = substitute(tuple(rest[: last + 1]), {stmt.var: stmt.value})
                    if stmt.var not in exposed(tuple(rest)):
                        continue
        result.append(
            rebuild(stmt, block=lambda inner: _inlined(inner, storage, outside | exposed(tuple(rest))))
        )
    return tuple(result)


def _update(stmt: ir.Stmt, storage: ir.Storage) -> tuple[Target, ir.Expr] | None:
    """The variable or element of `storage` that a statement sets, and its new value, if it sets one."""
    match stmt:
        case ir.Assign(var, value) if var is storage:
            return var, value
        case ir.Store(array, index, value) if array is storage and storage not in mentioned(index):
            return ir.Load(array, index, stmt.span, stmt.checked), value
        case ir.If(cond, (inner,), ()) if storage in mentioned(cond) and (found := _update(inner, storage)):
            return found[0], select(cond, found[1], found[0])
    return None


def _kinds(block: ir.Block, storage: ir.Storage) -> Iterator[str | None]:
    """The operation of each update, and None for any other use."""
    for stmt in block:
        if found := _update(stmt, storage):
            yield _kind(found[1], found[0])
        elif storage in mentioned(tuple(operands(stmt))):
            yield None
        else:
            for inner in blocks(stmt):
                yield from _kinds(inner, storage)


def _kind(value: ir.Expr, total: Target) -> str | None:
    """The operation by which a value is the total combined with something that does not depend on it."""
    storage = total if isinstance(total, ir.Var) else total.array
    if value == total:
        return _UNCHANGED
    if isinstance(value, ir.Const) and isinstance(total, ir.Var) and not total.type.is_float:
        return f"set {value.value}"
    if not isinstance(value, ir.Op):
        return None
    users = [k for k, arg in enumerate(value.args) if storage in mentioned(arg)]
    name, args = value.name, value.args
    if name == "select":
        if 0 in users:
            return _extreme(args[0], args[1], args[2], total)
        return _same(_kind(args[1], total), _kind(args[2], total))
    if len(users) != 1:
        return None
    inner = _kind(args[users[0]], total)
    others = [arg for k, arg in enumerate(args) if k not in users]
    # Integers agree in their low bits in any type that is as wide, and floats but for rounding.
    wide = value.type.is_float == total.type.is_float and value.type.bits >= total.type.bits
    if not wide or (total.type.kind == "b" and value.type != total.type):
        return None
    if inner and inner.startswith("set"):
        return None
    if name == "cast":
        return inner
    if name in _WRAPPING or (name, users) in (("sub", [0]), ("fma", [2])):
        return _same(inner, name if name in _WRAPPING else "add")
    if name == "checked_add" or (name, users) == ("checked_sub", [0]):
        # Terms this small cannot overflow in one order and not in another.
        return _same(inner, "checked_add") if total.type == value.type and _is_small(others[0]) else None
    if name in ("min", "max") and _fits(others[0], total.type):
        return _same(inner, name) if value.type == total.type or _bare(args[users[0]]) == total else None
    return None


def _same(first: str | None, second: str | None) -> str | None:
    if first is None or second is None or (first and second and first != second):
        return None
    return first or second


def _is_small(term: ir.Expr) -> bool:
    if isinstance(term, ir.Op) and term.name == "select":
        return all(map(_is_small, term.args[1:]))
    ends = (term.value,) if isinstance(term, ir.Const) else type_range(term)
    return max(map(abs, ends)) <= 1 << 32


def _bare(expr: ir.Expr) -> ir.Expr:
    """An expression without the outer conversions that keep its value."""
    while isinstance(expr, ir.Op) and expr.name == "cast" and _holds(expr.type, expr.args[0].type):
        expr = expr.args[0]
    return expr


def _holds(wide: Type, narrow: Type) -> bool:
    return wide.holds(narrow) or (wide.is_float and narrow.is_float and wide.bits >= narrow.bits)


def _fits(expr: ir.Expr, type: Type) -> bool:
    return _holds(type, _bare(expr).type)


def _extreme(cond: ir.Expr, then: ir.Expr, orelse: ir.Expr, total: Target) -> str | None:
    """The kind of minimum or maximum that a choice between the total and a candidate is, if it is one."""
    if not (isinstance(cond, ir.Op) and cond.name in ("lt", "le")):
        return None
    (low, high), sides = map(_bare, cond.args), (_bare(then), _bare(orelse))
    candidate = high if low == total else low
    storage = total if isinstance(total, ir.Var) else total.array
    if total not in (low, high) or set(sides) != {low, high} or storage in mentioned(candidate):
        return None
    if not _holds(total.type, candidate.type):
        return None
    if not total.type.is_float:
        return "min" if sides[0] == low else "max"
    # If a failed comparison took the candidate, a NaN would wipe out what came before it.
    return None if sides[0] == total else "least" if sides[0] == low else "most"
