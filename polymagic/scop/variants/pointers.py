"""A pointer that each iteration aims at one of a few arrays becomes a number that says which."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.forward import Values
from polymagic.ir.liveness import Liveness, exposed
from polymagic.ir.operations import ZERO, const, op, product, select
from polymagic.ir.traverse import (
    assigned,
    blocks,
    by_age,
    contains,
    mentioned,
    rewrite,
    statements,
    substitute,
    walk,
)
from polymagic.ir.types import I64
from polymagic.scop.variants.variant import Variant

_MOST_TARGETS = 4


def resolved(loop: ir.While, live: Callable[[], Set[ir.Storage]]) -> Variant | None:
    """Have each access through a loop's views choose among the arrays themselves.

    No view may bring its aim into an iteration, or be `live` after the loop.
    """
    rebinds = [s for s in statements(loop.body) if isinstance(s, ir.Rebind)]
    views = {s.array for s in rebinds}
    if not views or contains(loop.body, ir.Allocate) or not views.isdisjoint(exposed((loop,))):
        return None
    declared = {s.array for s in statements(loop.body) if isinstance(s, ir.Declare)}
    addressed = {node.array for node in walk(loop) if isinstance(node, ir.Address)}
    arrays = by_age({s.source for s in rebinds} - views)
    if declared & set(arrays) or views & (addressed | live()) or not _are_aliases(loop, views, arrays):
        return None
    targets = {array: {array} for array in arrays} | {view: set[ir.Array]() for view in views}
    for _ in views:
        for rebind in rebinds:
            targets[rebind.array] |= targets[rebind.source]
    if not all(0 < len(targets[view]) <= _MOST_TARGETS for view in views):
        return None
    numbers: dict[ir.Array, ir.Expr] = {array: const(k) for k, array in enumerate(arrays)}
    choices = {view: ir.Var(view.name, I64) for view in by_age(views)}

    def rule(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Rebind):
            return ir.Assign(choices[node.array], (numbers | choices)[node.source])
        if not (isinstance(node, ir.Load | ir.Store) and node.array in views):
            return node
        last, *others = by_age(targets[node.array])[::-1]
        tests = [(op("eq", choices[node.array], numbers[array]), array) for array in others]
        if isinstance(node, ir.Load):
            load: ir.Expr = replace(node, array=last)
            return functools.reduce(lambda e, t: select(t[0], replace(node, array=t[1]), e), tests, load)
        store: ir.Stmt = replace(node, array=last)
        return functools.reduce(lambda s, t: ir.If(t[0], (replace(node, array=t[1]),), (s,)), tests, store)

    return Variant(rewrite((loop,), rule))


def _runs(block: ir.Block) -> Iterator[ir.Block]:
    """The stretches of code that only set variables and views."""
    for is_plain, run in itertools.groupby(block, lambda stmt: isinstance(stmt, ir.Assign | ir.Rebind)):
        if is_plain:
            yield tuple(run)
        else:
            yield from (each for stmt in run for inner in blocks(stmt) for each in _runs(inner))


def _are_aliases(loop: ir.While, views: Set[ir.Array], arrays: Sequence[ir.Array]) -> bool:
    """Whether each view's subscripts mean what they do for its source, wherever it is used.

    They do not if it is a part of that, or has been made empty, as a null pointer is.
    """
    if mentioned(tuple(side for array in arrays for side in _layout(array))) & assigned((loop,)):
        return False
    (liveness := Liveness()).before((loop,), frozenset())
    for run in _runs(loop.body):
        (values := Values(set(), {})).run(run)
        rebinds = {stmt.array: stmt for stmt in run if isinstance(stmt, ir.Rebind)}
        others = (views & liveness.after[run[-1]]) - rebinds.keys()
        if any(mentioned(_layout(view)) & assigned(run) for view in others):
            return False
        if not all(_is_whole(rebind, values.known()) for rebind in rebinds.values()):
            return False
    every = (stmt for stmt in statements(loop.body) if isinstance(stmt, ir.Rebind))
    return all(each.offset == ZERO and each.array.type == each.source.type for each in every)


def _layout(array: ir.Array) -> tuple[ir.Expr, ...]:
    return *array.shape, *array.strides


def _is_whole(rebind: ir.Rebind, known: Mapping[ir.Var, ir.Expr]) -> bool:
    view, source = rebind.array, rebind.source
    own, its = substitute(_layout(view), known), substitute(_layout(source), known)
    is_flat = view.layout == source.layout == "dense" and own[:-1] == (product(its[: len(source.shape)]),)
    return own == its or is_flat
