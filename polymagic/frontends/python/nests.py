"""Loops as syntax: those that stand for a product or a comprehension, and questions about a user's."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.names import Names
from polymagic.frontends.python.values import Iteration
from polymagic.ir import nodes as ir
from polymagic.ir.operations import op

N = TypeVar("N", bound=ast.AST)


class Unrolled(ast.For):
    """A loop that is unrolled if it has a constant number of iterations, up to `most`."""

    most: int


def is_to_be_unrolled(loop: ast.For, items: Iteration) -> bool:
    return isinstance(loop, Unrolled) and isinstance(items.count, ir.Const) and items.count.value <= loop.most


def after_first(b: Builder, items: Iteration) -> Iteration:
    """All but the first of some items, of which there is at least one."""
    rest = Iteration(b.saved(op("sub", items.count, 1), "count"), lambda k: items.item(op("add", k, 1)))
    if not items.progression:
        return rest
    start, step = items.progression
    return replace(rest, progression=(b.saved(op("add", start, step)), step))


def placed(node: N, place: ast.AST) -> N:
    """Give the parts of a new node that have no position that of another."""
    return ast.fix_missing_locations(ast.copy_location(node, place))


def breaks(body: Sequence[ast.stmt]) -> bool:
    """Whether a loop with this body has a `break` of its own."""
    return any(
        isinstance(stmt, ast.Break)
        or breaks(getattr(stmt, "orelse", ()))
        or (isinstance(stmt, ast.If) and breaks(stmt.body))
        for stmt in body
    )


def followed(node: ast.AST) -> Names:
    """The names in what a loop runs over, but for those that only give its bounds."""
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("range", "len", "list", "tuple"):
        return Names()
    own = Names([node.id] if isinstance(node, ast.Name) else [])
    return own.union(*map(followed, ast.iter_child_nodes(node)))


def factor(loop: ast.For, k: int) -> str:
    """The variable for a factor of the product that a loop runs over. No name of the user's has a prime."""
    return f"factor {k} at {loop.lineno}:{loop.col_offset}'"


def nest(loop: ast.For, depth: int) -> ast.For:
    """A loop over a product as one loop for each factor, whose counters are named after the user's."""
    parts = getattr(loop.target, "elts", ())
    stems = [getattr(parts[k], "id", "item") if len(parts) == depth else f"axis{k}" for k in range(depth)]
    names = [f"{stem}'{loop.lineno}.{k}" for k, stem in enumerate(stems)]
    whole = ast.Tuple([ast.Name(name, ast.Load()) for name in names], ast.Load())
    body = [ast.Assign([loop.target], whole), *loop.body]
    for k in reversed(range(depth)):
        outer = ast.For(ast.Name(names[k], ast.Store()), ast.Name(factor(loop, k), ast.Load()), body, [])
        body = [outer]
    return placed(outer, loop)
