"""A matrix whose columns are walked over and over gets a transposed twin, which every store also updates.

This serves nests such as dynamic programmes over intervals, for which neither panels
nor vectors across iterations are to be had.
"""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import TypeGuard

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, dense, named, op, select
from polymagic.ir.traverse import arrays_of, contains, mentioned, rebuild, replaced, statements, walk
from polymagic.ir.types import I64
from polymagic.scop import boxes
from polymagic.scop.model import OUT, PARAM, SET, Access, Scop, Statement

_SMALLEST = 64


def mirrored(scop: Scop, code: ir.Block) -> ir.Block:
    if contains(code, ir.Lanes):
        return code
    loops = [stmt for stmt in statements(code) if _is_innermost(stmt)]
    for array in dict.fromkeys(load.array for loop in loops for load in _columns(loop)):
        if _can_mirror(scop, array, code, loops):
            code = _with_mirror(scop, array, code)
    return code


def _is_innermost(stmt: ir.Stmt) -> TypeGuard[ir.For]:
    return isinstance(stmt, ir.For) and not contains(stmt.body, ir.For, ir.While)


def _columns(loop: ir.For) -> list[ir.Load]:
    return [
        node
        for node in walk(loop.body)
        if isinstance(node, ir.Load)
        and [loop.var in mentioned(index) for index in node.index] == [True, False]
        and node.array.strides[1:] == (ONE,)
    ]


def _can_mirror(scop: Scop, array: ir.Array, code: ir.Block, loops: list[ir.For]) -> bool:
    """Its stores must be plain ones, and outside the loops where they would cost as much as the reads."""
    accesses = [(s, a) for s in scop.statements for a in s.accesses if a.storage is array]
    nodes = [node for node in walk(code) if array in arrays_of(node)]
    often = {id(stmt) for loop in loops if loop.parallel or _columns(loop) for stmt in statements(loop.body)}
    stores = [node for node in nodes if isinstance(node, ir.Store)]
    return (
        often.isdisjoint(map(id, stores))
        and all(isinstance(n, ir.Load | ir.Store) and len(n.index) == 2 and not n.checked for n in nodes)
        and all(a.exact and a.relation.dim(OUT) == 2 for _, a in accesses)
        and array not in scop.recovered
        and any(_is_reread(scop, s, a) for s, a in accesses if not a.write)
    )


def _is_reread(scop: Scop, statement: Statement, access: Access) -> bool:
    """Whether an element has about as many readers as the matrix has rows. With a second size it may not."""
    if statement.domain.drop_unused_params().dim(PARAM) > 1:
        return False
    relation = access.relation.intersect_params(scop.parameters.fixed(scop.parameters.sample(1024)))
    readers = relation.apply_range(relation.reverse())
    whole = isl.Map.from_domain_and_range(relation.range(), relation.range())
    apart, side = (
        max(int(gaps.dim_max_val(d).to_python()) for d in range(gaps.dim(SET))) if not gaps.is_empty() else 0
        for gaps in (readers.deltas(), whole.deltas())
    )
    return 4 * apart >= side >= _SMALLEST


def _with_mirror(scop: Scop, array: ir.Array, code: ir.Block) -> ir.Block:
    ranges = (a.relation.range() for s in scop.statements for a in s.accesses if a.storage is array)
    touched, native = functools.reduce(isl.Set.union, ranges), scop.parameters.native()
    present, setup = native.holds(boxes.nonempty(touched)), list[ir.Stmt]()
    sides = [boxes.side(boxes.relaxed(touched), d, native) for d in range(2)]
    firsts = [named("first", side.first, setup) for side in sides]
    sizes = [named("size", select(present, op("max", side.extent, 0), 0), setup) for side in sides]
    twin = dense(f"{array.name}_columns", array.type, sizes[::-1])

    def turned(index: tuple[ir.Expr, ...]) -> tuple[ir.Expr, ...]:
        return tuple(op("sub", at, first) for at, first in zip(index, firsts, strict=True))[::-1]

    def block(code: ir.Block) -> ir.Block:
        return tuple(new for stmt in code for new in statement(stmt))

    def statement(stmt: ir.Stmt) -> ir.Block:
        if isinstance(stmt, ir.Store) and stmt.array is array:
            return stmt, ir.Store(
                twin, turned(stmt.index), ir.Load(array, stmt.index, checked=False), checked=False
            )
        if _is_innermost(stmt):
            moved: dict[ir.Load, ir.Expr] = {
                load: ir.Load(twin, turned(load.index), checked=False)
                for load in _columns(stmt)
                if load.array is array
            }
            stmt = replace(stmt, body=replaced(stmt.body, moved))
        return (rebuild(stmt, block=block),)

    index = ir.Var("row", I64), ir.Var("column", I64)
    copy: ir.Block = (ir.Store(twin, turned(index), ir.Load(array, index, checked=False), checked=False),)
    for var, first, size in reversed(list(zip(index, firsts, sizes, strict=True))):
        copy = (ir.For(var, first, op("add", first, size), copy),)
    return (*setup, ir.Declare(twin, zeroed=False), *copy, *block(code))
