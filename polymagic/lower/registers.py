"""Keeps in a register the element that an innermost loop updates over and over."""

from __future__ import annotations

import dataclasses
import itertools

from polymagic.ir import nodes as ir
from polymagic.ir.operations import op
from polymagic.ir.relocation import Place, relocated
from polymagic.ir.traverse import (
    always_loaded,
    assigned,
    contains,
    mentioned,
    operands,
    rebuild,
    statements,
)
from polymagic.lower.promotion import Cell, copy_in, copy_out


def with_accumulators(block: ir.Block) -> ir.Block:
    return tuple(_promoted(rebuild(stmt, block=with_accumulators)) for stmt in block)


def _promoted(loop: ir.Stmt) -> ir.Stmt:
    if not isinstance(loop, ir.For) or contains(loop.body, ir.For, ir.While):
        return loop
    body, cells = list(loop.body), list[Cell]()
    for position, instance in enumerate(body):
        if not isinstance(instance, ir.Instance):
            continue
        for store in statements(instance.body):
            if not (
                isinstance(store, ir.Store) and store.array in instance.accumulators and not store.checked
            ):
                continue
            others = (*body[:position], *body[position + 1 :])
            if store.array in mentioned(others) or not mentioned(store.index).isdisjoint(assigned((loop,))):
                continue
            cell = Cell(
                ir.Load(store.array, store.index, store.span, checked=False), ir.Var("sum", store.array.type)
            )
            if cell.element in _surely_loaded(instance.body):
                (body[position],) = relocated(
                    (instance,), dict[Place, Place]([(cell.element, cell.home)]).get
                )
                cells.append(cell)
    if not cells:
        return loop
    code = (*copy_in(cells), dataclasses.replace(loop, body=tuple(body)), *copy_out(cells))
    return ir.If(op("lt", loop.start, loop.stop), code)


def _surely_loaded(block: ir.Block) -> list[ir.Load]:
    """The elements that every run of a block loads.

    Such an element is in bounds, and a conditional store to it may as well put its value back.
    """
    plain = itertools.takewhile(lambda stmt: isinstance(stmt, ir.Assign | ir.Store | ir.If), block)
    return [load for stmt in plain for expr in operands(stmt) for load in always_loaded(expr)]
