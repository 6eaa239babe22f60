"""The one generic traversal of the IR, and the simple questions built on it."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, TypeVar, cast, get_args

from polymagic.ir import nodes as ir
from polymagic.ir.operations import CHECKED, simplified

Code = ir.Node | tuple[ir.Node, ...]
E = TypeVar("E", bound=ir.Expr | ir.Block | tuple[ir.Expr, ...])


def _fields(*annotations: str) -> dict[type, tuple[str, ...]]:
    """For each class of node, the names of its fields that are declared with one of these annotations."""
    return {
        kind: tuple(f.name for f in dataclasses.fields(kind) if f.type in annotations)
        for kind in get_args(ir.Node)
    }


_EXPRESSIONS = _fields("Expr", "Expr | None", "tuple[Expr, ...]")
_BLOCKS, _ARRAYS, _STORAGE = _fields("Block"), _fields("Array"), _fields("Var", "Array")
_LEAVES = ir.Var, ir.Const


def operands(node: ir.Node) -> list[ir.Expr]:
    """The expressions directly in a node."""
    found: list[ir.Expr] = []
    for name in _EXPRESSIONS[type(node)]:
        value = getattr(node, name)
        if isinstance(value, tuple):
            found += value
        elif value is not None:
            found.append(value)
    return found


def blocks(node: ir.Node) -> list[ir.Block]:
    """The blocks directly in a node."""
    return [getattr(node, name) for name in _BLOCKS[type(node)]]


def _children(node: ir.Node) -> Sequence[ir.Node]:
    if isinstance(node, ir.Op):
        return node.args
    return [*operands(node), *chain.from_iterable(blocks(node))]


def walk(code: Code) -> Iterator[ir.Node]:
    """Every node, parents first and in source order."""
    stack = list(reversed(code)) if isinstance(code, tuple) else [code]
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, _LEAVES):
            stack += reversed(_children(node))


def size(block: ir.Block) -> int:
    """The number of nodes in a block. Statements never change, so each keeps its answer."""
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
        for name in _BLOCKS[type(stmt)]:
            yield from statements(getattr(stmt, name))


def contains(block: ir.Block, *kinds: type) -> bool:
    return any(isinstance(stmt, kinds) for stmt in statements(block))


def loop_depth(block: ir.Block) -> int:
    """The most `While` loops that stand one within another."""
    return max((isinstance(s, ir.While) + loop_depth(inner) for s in block for inner in blocks(s)), default=0)


N = TypeVar("N", bound=ir.Node)


def rebuild(
    node: N,
    expression: Callable[[ir.Expr], ir.Expr] | None = None,
    block: Callable[[ir.Block], ir.Block] | None = None,
) -> N:
    """The node with these functions applied to the expressions and blocks directly in it."""
    if expression and isinstance(node, ir.Op) and node.args:
        args = tuple(map(expression, node.args))
        # An operation that stays the same object keeps its hash and its mentions.
        is_same = all(map(operator.is_, args, node.args))
        made = node if is_same else ir.Op(node.name, args, node.type, node.span, node.failure)
        return cast(N, simplified(made))
    changes: dict[str, Any] = {}
    if expression:
        for name in _EXPRESSIONS[type(node)]:
            if (old := getattr(node, name)) is not None:
                changes[name] = tuple(map(expression, old)) if isinstance(old, tuple) else expression(old)
    if block:
        changes |= {name: block(getattr(node, name)) for name in _BLOCKS[type(node)]}
    return dataclasses.replace(node, **changes) if changes else node


def rewrite(code: E, rule: Callable[[Any], Any]) -> E:
    """Apply `rule` to every node, children first. For a statement it may return a block."""

    def visit(part: Any) -> Any:
        if not isinstance(part, tuple):
            return rule(part if isinstance(part, _LEAVES) else rebuild(part, visit, visit))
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
            if isinstance(part, ir.Expr) and values.keys().isdisjoint(_mentions(part))
            else rebuild(part, visit, visit)
        )

    return cast(E, visit(code))


def rename(block: ir.Block, names: Mapping[Any, Any]) -> ir.Block:
    """Replace variables and arrays wherever they stand."""

    def rule(node: Any) -> Any:
        if isinstance(node, ir.Var):
            return names.get(node, node)
        for name in _STORAGE[type(node)]:
            if (old := getattr(node, name)) in names:
                node = dataclasses.replace(node, **{name: names[old]})
        return node

    return rewrite(block, rule) if names else block


def arrays_of(node: ir.Node) -> list[ir.Array]:
    """The arrays that a node itself names."""
    return [getattr(node, name) for name in _ARRAYS[type(node)]]


def mentioned(code: Code) -> set[ir.Storage]:
    """The variables that the code reads, if only to find an element, and the arrays that it names."""
    found: set[ir.Storage] = set()
    return found.union(*map(_mentions, code if isinstance(code, tuple) else (code,)))


def _mentions(node: ir.Node) -> frozenset[ir.Storage]:
    """What `mentioned` gives for one node. Nodes never change, so each keeps its answer."""
    if isinstance(node, _LEAVES):
        return frozenset([node] if isinstance(node, ir.Var) else [])
    if (found := vars(node).get("mentions")) is None:
        found = vars(node)["mentions"] = frozenset(layout_reads(node)).union(*map(_mentions, _children(node)))
    return found


def own_mentions(stmt: ir.Stmt) -> frozenset[ir.Storage]:
    """What a statement mentions outside its blocks."""
    if not _BLOCKS[type(stmt)]:
        return _mentions(stmt)
    return frozenset(mentioned(tuple(operands(stmt))) | layout_reads(stmt))


def layout_reads(node: ir.Node) -> set[ir.Storage]:
    """The arrays that a node itself names, and the variables in as much of their layout as it needs."""
    found: set[ir.Storage] = set()
    for name in _ARRAYS[type(node)]:
        array = getattr(node, name)
        unchecked = isinstance(node, ir.Load | ir.Store) and not node.checked
        shape = () if unchecked or isinstance(node, ir.Rebind) else array.shape
        found.update((array,), *map(_mentions, array.strides + shape))
    return found


def assigned(block: ir.Block) -> set[ir.Var]:
    found = set()
    for s in statements(block):
        if isinstance(s, ir.Assign | ir.Foreign | ir.For | ir.Tasks | ir.Lanes | ir.Collective):
            found.add(s.var)
        elif isinstance(s, ir.Store) and s.old:
            found.add(s.old)
    return found


def set_in(block: ir.Block) -> set[ir.Var]:
    """The variables that an `Assign` sets, which leaves out the counters of its loops."""
    return {s.var for s in statements(block) if isinstance(s, ir.Assign)}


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


def has_floats(code: Code) -> bool:
    return any(isinstance(node, ir.Expr) and node.type.is_float for node in walk(code))


def may_divide_by_zero(node: ir.Node) -> bool:
    if not (isinstance(node, ir.Op) and node.name in ("div", "rem") and node.type.is_integer):
        return False
    return not (isinstance(node.args[1], ir.Const) and node.args[1].value)


def must_be_evaluated(node: ir.Node) -> bool:
    """Whether a node could raise an error that matters even if its value does not."""
    return may_divide_by_zero(node) or (isinstance(node, ir.Op) and node.name == "require")


def may_fail(code: Code) -> bool:
    return any(_may_fail_itself(node) for node in walk(code) if not isinstance(node, _LEAVES))


def _may_fail_itself(node: ir.Node) -> bool:
    if isinstance(node, ir.Op):
        return node.name == "within" or node.name in CHECKED or must_be_evaluated(node)
    return isinstance(node, ir.Check) or (isinstance(node, ir.Load | ir.Store) and node.checked)


S = TypeVar("S", bound=ir.Named)


def by_age(things: Iterable[S]) -> list[S]:
    return sorted(things, key=lambda thing: thing.serial)
