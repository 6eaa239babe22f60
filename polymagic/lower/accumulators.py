"""Keeps in a register the element that an innermost loop updates over and over."""

from __future__ import annotations

import dataclasses
import itertools

from polymagic.ir import nodes as ir
from polymagic.ir.operations import op
from polymagic.ir.traverse import (
    always_loaded,
    assigned,
    contains,
    mentioned,
    operands,
    rebuild,
    rewrite,
    statements,
)


def promote(block: ir.Block) -> ir.Block:
    return tuple(_promoted(rebuild(stmt, block=promote)) for stmt in block)


def _promoted(loop: ir.Stmt) -> ir.Stmt:
    if not isinstance(loop, ir.For) or contains(loop.body, ir.For, ir.While):
        return loop
    body, loads, stores = list(loop.body), [], []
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
            element, var = ir.Load(store.array, store.index, checked=False), ir.Var("sum", store.array.type)
            if element not in _surely_loaded(instance.body):
                continue
            (body[position],) = in_register((instance,), element, var)
            loads.append(ir.Assign(var, element))
            stores.append(dataclasses.replace(store, value=var))
    if not loads:
        return loop
    return ir.If(
        op("lt", loop.start, loop.stop), (*loads, dataclasses.replace(loop, body=tuple(body)), *stores)
    )


def _surely_loaded(block: ir.Block) -> list[ir.Load]:
    """Such an element is in bounds, and a conditional store to it may as well put its value back."""
    plain = itertools.takewhile(lambda stmt: isinstance(stmt, ir.Assign | ir.Store | ir.If), block)
    return [load for stmt in plain for expr in operands(stmt) for load in always_loaded(expr)]


def in_register(block: ir.Block, element: ir.Load, var: ir.Var) -> ir.Block:
    def rule(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Store) and node.array is element.array:
            return ir.Assign(var, node.value, node.span)
        return var if node == element else node

    return rewrite(block, rule)
