"""Moves variables and elements to other homes: the rewrite under every promotion."""

from __future__ import annotations

from collections.abc import Callable

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import rewrite

# Where a value is kept.
Place = ir.Var | ir.Load


def element(array: ir.Array, *index: ir.Expr) -> ir.Load:
    """An element that is known to be in bounds."""
    return ir.Load(array, index, checked=False)


def put(place: Place, value: ir.Expr) -> ir.Stmt:
    if isinstance(place, ir.Var):
        return ir.Assign(place, value)
    return ir.Store(place.array, place.index, value, place.span, place.checked)


def relocated(block: ir.Block, home_of: Callable[[Place], ir.Expr | None]) -> ir.Block:
    """The block with each place that has a home read and written there. Only a place can be written."""

    def rule(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Var | ir.Load):
            return home_of(node) or node
        if isinstance(node, ir.Assign | ir.Store):
            match home_of(node.var if isinstance(node, ir.Assign) else ir.Load(node.array, node.index)):
                case ir.Var() as var:
                    return ir.Assign(var, node.value, node.span)
                case ir.Load(array, index):
                    return ir.Store(array, index, node.value, node.span, checked=False)
        return node

    return rewrite(block, rule)


def in_variable(block: ir.Block, array: ir.Array, var: ir.Var) -> ir.Block:
    """The block with a variable for the one element of an array that it touches."""
    return relocated(block, lambda place: var if getattr(place, "array", None) is array else None)
