"""The one generic traversal of the IR, and the simple questions built on it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast

from polymagic.ir import nodes as ir
from polymagic.ir.operations import CHECKED, simplified

Code = ir.Node | tuple[ir.Node, ...]
E = TypeVar("E", bound=ir.Expr | ir.Block | tuple[ir.Expr, ...])


@functools.cache
def _annotated(kind: Any, annotations: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f.name for f in dataclasses.fields(kind) if f.type in annotations)


def _fields(node: Any, *annotations: str) -> tuple[str, ...]:
    """The names of a node's fields that are declared with one of these annotations."""
    return _annotated(node.__class__, annotations)


def _expression_fields(node: ir.Node) -> tuple[str, ...]:
    return _fields(node, "Expr", "Expr | None", "tuple[Expr, ...]")


def operands(node: ir.Node) -> list[ir.Expr]:
    """The expressions directly in a node."""
    found: list[ir.Expr] = []
    for name in _expression_fields(node):
        value = getattr(node, name)
        found += value if isinstance(value, tuple) else [value] * (value is not None)
    return found


def blocks(node: ir.Node) -> list[ir.Block]:
    """The blocks directly in a node."""
    return [getattr(node, name) for name in _fields(node, "Block")]


def walk(code: Code) -> Iterator[ir.Node]:
    """Every node, parents first and in source order."""
    stack = list(reversed(code)) if isinstance(code, tuple) else [code]
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, ir.Var | ir.Const):
            stack += reversed([*operands(node), *(s for block in blocks(node) for s in block)])


def size(block: ir.Block) -> int:
    """The number of its nodes. Statements never change, so each keeps its answer."""
    for stmt in block:
        if "nodes" not in vars(stmt):
            vars(stmt)["nodes"] = (
                1 + sum(1 for _ in walk(tuple(operands(stmt)))) + sum(map(size, blocks(stmt)))
            )
    return sum(vars(stmt)["nodes"] for stmt in block)


def statements(block: ir.Block) -> Iterator[ir.Stmt]:
    """Every statement, nested ones too."""
    for stmt in block:
        yield stmt
        for inner in blocks(stmt):
            yield from statements(inner)


def contains(block: ir.Block, *kinds: type) -> bool:
    return any(isinstance(stmt, kinds) for stmt in statements(block))


N = TypeVar("N", bound=ir.Node)


def rebuild(
    node: N,
    expression: Callable[[ir.Expr], ir.Expr] | None = None,
    block: Callable[[ir.Block], ir.Block] | None = None,
) -> N:
    """The node with these functions applied to the expressions and blocks directly in it."""
    changes: dict[str, Any] = {}
    if expression:
        for name in _expression_fields(node):
            if (old := getattr(node, name)) is not None:
                changes[name] = tuple(map(expression, old)) if isinstance(old, tuple) else expression(old)
    if block:
        changes |= {name: block(getattr(node, name)) for name in _fields(node, "Block")}
    if isinstance(node, ir.Op) and changes.get("args"):
        return cast(N, simplified(ir.Op(node.name, changes["args"], node.type, node.span, node.failure)))
    return dataclasses.replace(node, **changes) if changes else node


def rewrite(code: E, rule: Callable[[Any], Any]) -> E:
    """Apply `rule` to every node, children first. For a statement it may return a block."""

    def visit(part: Any) -> Any:
        if not isinstance(part, tuple):
            return rule(part if isinstance(part, ir.Var | ir.Const) else rebuild(part, visit, visit))
        done = [visit(node) for node in part]
        return tuple(node for new in done for node in (new if isinstance(new, tuple) else (new,)))

    return cast(E, visit(code))


def replaced(block: ir.Block, loads: Mapping[ir.Load, ir.Expr]) -> ir.Block:
    return rewrite(block, lambda node: loads.get(node, node) if isinstance(node, ir.Load) else node)


def substitute(code: E, values: Mapping[ir.Var, ir.Expr]) -> E:
    """Replace the reads of some variables."""
    if not values:
        return code

    def visit(part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple(map(visit, part))
        if isinstance(part, ir.Var):
            return values.get(part, part)
        return (
            part
            if isinstance(part, ir.Expr) and _mentions(part).isdisjoint(values)
            else rebuild(part, visit, visit)
        )

    return cast(E, visit(code))


def rename(block: ir.Block, names: Mapping[Any, Any]) -> ir.Block:
    """Replace variables and arrays wherever they stand."""

    def rule(node: Any) -> Any:
        if isinstance(node, ir.Var):
            return names.get(node, node)
        for name in _fields(node, "Var", "Array"):
            if (old := getattr(node, name)) in names:
                node = dataclasses.replace(node, **{name: names[old]})
        return node

    return rewrite(block, rule) if names else block


def arrays_of(node: ir.Node) -> list[ir.Array]:
    """The arrays that a node itself names."""
    return [getattr(node, name) for name in _fields(node, "Array")]


def mentioned(code: Code) -> set[ir.Storage]:
    """The variables that the code reads, if only to find an element, and the arrays that it names."""
    return set[ir.Storage]().union(*map(_mentions, code if isinstance(code, tuple) else (code,)))


def _mentions(node: ir.Node) -> frozenset[ir.Storage]:
    """Nodes never change, so each keeps its answer."""
    if isinstance(node, ir.Var | ir.Const):
        return frozenset([node] if isinstance(node, ir.Var) else [])
    if (found := vars(node).get("mentions")) is None:
        inside = (*operands(node), *(stmt for block in blocks(node) for stmt in block))
        found = vars(node)["mentions"] = frozenset(layout_reads(node)).union(*map(_mentions, inside))
    return found


def layout_reads(node: ir.Node) -> set[ir.Storage]:
    """The arrays that a node itself names, and the variables in as much of their layout as it needs."""
    found: set[ir.Storage] = set()
    for array in arrays_of(node):
        unchecked = isinstance(node, ir.Load | ir.Store) and not node.checked
        shape = () if unchecked or isinstance(node, ir.Rebind) else array.shape
        found |= {array, *mentioned((*array.strides, *shape))}
    return found


def assigned(block: ir.Block) -> set[ir.Var]:
    return {s.var for s in statements(block) if isinstance(s, ir.Assign | ir.For | ir.Tasks | ir.Lanes)}


def stored(block: ir.Block) -> set[ir.Array]:
    """The arrays whose elements or address may change."""
    return {
        s.array for s in statements(block) if isinstance(s, ir.Store | ir.Declare | ir.Allocate | ir.Rebind)
    }


def exits(block: ir.Block) -> set[ir.Label]:
    """The scopes around the block that it may leave."""
    inside = list(statements(block))
    left = {s.label for s in inside if isinstance(s, ir.Leave)}
    return left - {s.label for s in inside if isinstance(s, ir.Scope)}


def always_loaded(expr: ir.Expr) -> Iterator[ir.Load]:
    """The loads that evaluating an expression is sure to make."""
    if isinstance(expr, ir.Load):
        yield expr
    elif isinstance(expr, ir.Op):
        for arg in expr.args[: 1 if expr.name == "select" else None]:
            yield from always_loaded(arg)


def may_divide_by_zero(node: ir.Node) -> bool:
    if not (isinstance(node, ir.Op) and node.name in ("div", "rem") and node.type.is_integer):
        return False
    return not (isinstance(node.args[1], ir.Const) and node.args[1].value)


def must_be_evaluated(node: ir.Node) -> bool:
    """Whether it could raise an error that matters even if its value does not."""
    return may_divide_by_zero(node) or (isinstance(node, ir.Op) and node.name == "require")


def may_fail(code: Code) -> bool:
    return any(
        must_be_evaluated(node)
        or (isinstance(node, ir.Op) and node.name in ("within", *CHECKED))
        or isinstance(node, ir.Check)
        or (isinstance(node, ir.Load | ir.Store) and node.checked)
        for node in walk(code)
    )


S = TypeVar("S", bound=ir.Named)


def by_age(things: Iterable[S]) -> list[S]:
    return sorted(things, key=lambda thing: thing.serial)
