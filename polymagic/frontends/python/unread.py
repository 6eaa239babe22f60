"""Checks the subscripts of what may never be read.

A subscript is checked as its element is loaded or stored. Python also raises for a row that is empty, and
for an element that nothing uses, whose load is dropped or moved under a condition.
"""

from __future__ import annotations

from collections.abc import Iterable

from polymagic.frontends.common import views
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.values import View
from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE, all_of, op, select, usually
from polymagic.ir.traverse import blocks, exits, operands, rebuild

_AMISS = "an index is out of bounds"


def _in_bounds(b: Builder, array: ir.Array, pairs: Iterable[tuple[ir.Expr, ir.Expr]]) -> ir.Expr:
    """A condition that holds, or raises the `IndexError` of one of these subscripts and their extents."""
    tests = []
    for index, extent in pairs:
        b.sizes.enlist(index)
        checked = b.sizes.settled(views.within(index, extent, f"{array.name}[...]", b.span))
        if b.sizes.decided(test := op("le", 0, checked)) != TRUE:
            tests.append(usually(test, _AMISS))
    return all_of(tests)


def check_element(b: Builder, array: ir.Array, index: Iterable[tuple[ir.Expr, ir.Expr]]) -> None:
    b.check(_in_bounds(b, array, index), IndexError, _AMISS)


def check_row(b: Builder, view: View) -> None:
    """Check the subscripts that a view has fixed."""
    pairs = zip(view.axes, view.array.shape, strict=False)
    check_element(b, view.array, ((axis.start, n) for axis, n in pairs if axis.along is None))


def _loads_in_bounds(b: Builder, expr: ir.Expr) -> ir.Expr:
    """As `_in_bounds`, for the user's subscripts in an expression."""
    inner = [_loads_in_bounds(b, each) for each in operands(expr)]
    match expr:
        case ir.Load(array, index) if expr in b.subscripted:
            inner.append(_in_bounds(b, array, zip(index, array.shape, strict=False)))
        case ir.Op("select", (cond, _, _)) if inner[1:] != [TRUE, TRUE]:
            return all_of([inner[0], select(cond, inner[1], inner[2])])
    return all_of(dict.fromkeys(inner))


def _surely_read(expr: ir.Expr) -> set[ir.Var]:
    if isinstance(expr, ir.Var):
        return {expr}
    is_choice = isinstance(expr, ir.Op) and expr.name == "select"
    return set().union(*map(_surely_read, operands(expr)[: 1 if is_choice else None]))


def with_checks(b: Builder, block: ir.Block) -> ir.Block:
    """Check the subscripts in each value that is kept for later, unless its own block is sure to read it."""
    done: list[ir.Stmt] = []
    read: set[ir.Var] = set()
    for stmt in reversed(block):
        done.append(rebuild(stmt, block=lambda inner: with_checks(b, inner)) if blocks(stmt) else stmt)
        if isinstance(stmt, ir.Assign) and stmt.var in b.steady and stmt.var not in read:
            b.span = stmt.span or b.span
            if (holds := _loads_in_bounds(b, stmt.value)) != TRUE:
                done.append(ir.Check(holds, IndexError, _AMISS, stmt.span))
            continue
        if exits((stmt,)):
            read.clear()
        read.update(*map(_surely_read, operands(stmt)))
    return tuple(reversed(done))
