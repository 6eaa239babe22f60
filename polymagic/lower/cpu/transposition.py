"""Carries out `transpose`: a matrix's columns are read from a transposed copy, which every store updates."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import TypeGuard

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import named, op, select
from polymagic.ir.polynomial import Poly
from polymagic.ir.relocation import element
from polymagic.ir.traverse import contains, mentioned, rebuild, replaced, walk
from polymagic.ir.types import I64
from polymagic.lower.promotion import Cell, Layout, copy_in
from polymagic.schedule.capabilities import transposition_obstacle
from polymagic.schedule.tree import Referent, promoted
from polymagic.schedule.value import Schedule
from polymagic.scop import boxes
from polymagic.scop.model import Scop, Statement


def with_transposed_copies(
    schedule: Schedule, code: ir.Block
) -> tuple[ir.Block, set[tuple[Statement, Referent]]]:
    """A nest's code with the copies that can be had, and the references that get one."""
    asked = [] if contains(code, ir.Lanes) else promoted(schedule.tree, "transpose")
    granted = [(s, key) for s, key in asked if not transposition_obstacle(schedule.scop, key[0])]
    for array in dict.fromkeys(array for _, (array, _) in granted):
        assert isinstance(array, ir.Array)
        code = _with_copy(schedule.scop, array, code)
    return code, set(granted)


def _is_innermost(stmt: ir.Stmt) -> TypeGuard[ir.For]:
    return isinstance(stmt, ir.For) and not contains(stmt.body, ir.For, ir.While)


def _with_copy(scop: Scop, array: ir.Array, code: ir.Block) -> ir.Block:
    touched = functools.reduce(isl.Set.union, (a.relation.range() for a in scop.accesses(array)))
    native, setup = scop.parameters.native(), list[ir.Stmt]()
    present = native.holds(boxes.nonempty(touched))
    sides = [boxes.side(boxes.relaxed(touched), d, native) for d in range(2)]
    firsts = [named("first", side.first, setup) for side in sides]
    sizes = [named("size", select(present, op("max", side.extent, 0), 0), setup) for side in sides]
    layout = Layout.packed(f"{array.name}_columns", array.type, sizes[::-1])

    def cell(index: tuple[ir.Expr, ...]) -> Cell:
        row, column = (Poly.of(at) - Poly.of(first) for at, first in zip(index, firsts, strict=True))
        return Cell(element(array, *index), layout.home(column, row))

    def block(code: ir.Block) -> ir.Block:
        return tuple(new for stmt in code for new in statement(stmt))

    def statement(stmt: ir.Stmt) -> ir.Block:
        if isinstance(stmt, ir.Store) and stmt.array is array:
            return stmt, *copy_in([cell(stmt.index)])
        if _is_innermost(stmt):
            loads = (node for node in walk(stmt.body) if isinstance(node, ir.Load) and node.array is array)
            columns = (
                each for each in loads if [stmt.var in mentioned(at) for at in each.index] == [True, False]
            )
            stmt = replace(stmt, body=replaced(stmt.body, {load: cell(load.index).home for load in columns}))
        return (rebuild(stmt, block=block),)

    index = ir.Var("row", I64), ir.Var("column", I64)
    copy = copy_in([cell(index)])
    for var, first, size in reversed(list(zip(index, firsts, sizes, strict=True))):
        copy = (ir.For(var, first, op("add", first, size), copy),)
    return (*setup, layout.declared(), *copy, *block(code))
