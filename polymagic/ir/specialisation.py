"""Specialises a function for the short extents of a call, such as the 3 of `points[n][3]`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.operations import const
from polymagic.ir.structure import without_dead_branches
from polymagic.ir.traverse import assigned, mentioned, rename, statements, substitute, walk


def inner_sizes(function: ir.Function) -> list[ir.Var]:
    """The integer inputs that are the length of an array's rows, or that bound a loop within another.

    So is one that is both an extent and the bound of a loop around others, as a number of channels is.
    """
    sources: dict[ir.Storage, set[ir.Storage]] = {}
    for stmt in statements(function.body):
        is_integer = isinstance(stmt, ir.Assign) and stmt.var.type.is_integer
        if (
            isinstance(stmt, ir.Assign)
            and is_integer
            and not any(isinstance(node, ir.Load) for node in walk(stmt.value))
        ):
            sources.setdefault(stmt.var, set()).update(mentioned(stmt.value))

    def deciding(conds: list[ir.Expr]) -> set[ir.Storage]:
        found = mentioned(tuple(conds))
        while more := set().union(*(sources.get(each, ()) for each in found)) - found:
            found |= more
        return found

    loops = [stmt for stmt in statements(function.body) if isinstance(stmt, ir.While)]
    inside = {loop: [s.cond for s in statements(loop.body) if isinstance(s, ir.While)] for loop in loops}
    arrays = [each for each in function.inputs if isinstance(each, ir.Array)]
    found = deciding([cond for conds in inside.values() for cond in conds])
    found |= mentioned(tuple(extent for array in arrays for extent in array.shape[1:]))
    found |= deciding([loop.cond for loop in loops if inside[loop]]) & mentioned(
        tuple(array.shape[0] for array in arrays if array.shape)
    )
    found -= assigned(function.body)
    return [
        var for var in function.inputs if var in found and isinstance(var, ir.Var) and var.type.is_integer
    ]


def specialised(function: ir.Function, values: Mapping[ir.Var, int]) -> ir.Function:
    """The function with constants for some inputs that it never assigns. It takes the same arguments."""
    constants: dict[ir.Var, ir.Expr] = {var: const(value, var.type) for var, value in values.items()}
    used = (each for each in mentioned(function.body).union(function.inputs) if isinstance(each, ir.Array))
    arrays = {
        each: replace(
            each, shape=substitute(each.shape, constants), strides=substitute(each.strides, constants)
        )
        for each in used
        if not mentioned((*each.shape, *each.strides)).isdisjoint(constants)
    }
    body = without_dead_branches(rename(substitute(function.body, constants), arrays))
    return replace(
        function,
        body=body,
        parameters=tuple(replace(p, storage=arrays.get(p.storage, p.storage)) for p in function.parameters),  # type: ignore[arg-type]
        statics=tuple(arrays.get(each, each) for each in function.statics),
    )
