"""Tests an innermost loop's subscripts once, at its ends, so that it can run as vectors.

If a test fails the loop runs as it was, and raises where it would have.
"""

from __future__ import annotations

from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.lockstep import can_interleave
from polymagic.ir.operations import all_of, extents, op
from polymagic.ir.polynomial import Poly, congruent
from polymagic.ir.traverse import (
    assigned,
    may_fail,
    mentioned,
    rebuild,
    rewrite,
    stored,
    substitute,
    walk,
)
from polymagic.ir.types import I64


def checked_once(block: ir.Block) -> ir.Block:
    return tuple(_versioned(stmt) or rebuild(stmt, block=checked_once) for stmt in block)


def _is_checked(node: ir.Node) -> bool:
    return isinstance(node, ir.Load | ir.Store) and node.checked


def _versioned(loop: ir.Stmt) -> ir.Stmt | None:
    if not (isinstance(loop, ir.For) and not loop.step and any(map(_is_checked, walk(loop.body)))):
        return None
    if not can_interleave(loop.body) or may_fail((loop.start, loop.stop)):
        return None
    changing, last = {*assigned(loop.body), *stored(loop.body)}, op("sub", loop.stop, 1)
    tests = {op("lt", loop.start, loop.stop): None}

    def subscript(index: ir.Expr, extent: ir.Expr) -> ir.Expr | None:
        if may_fail(index) or not changing.isdisjoint(mentioned((index, extent))):
            return None
        # A load in it may have been in bounds only under some condition.
        for load in reversed([node for node in walk(index) if isinstance(node, ir.Load)]):
            for at, size in zip(load.index, extents(load.array, load.index), strict=True):
                if loop.var in mentioned(at):
                    return None
                tests.update(dict.fromkeys([op("le", 0, at), op("lt", at, size)]))
        low, high = (substitute(index, {loop.var: end}) for end in (loop.start, last))
        inside = [op("le", 0, low), op("lt", high, extent)]
        if loop.var in mentioned(index):
            if not _follows(index, loop.var):
                return None
            # Then it has not wrapped on the way.
            inside += [op("le", low, high), op("eq", op("sub", high, low), op("sub", last, loop.start))]
            index = op("add", low, op("sub", loop.var, loop.start))
        tests.update(dict.fromkeys(inside))
        return index

    def rule(node: ir.Node) -> ir.Node:
        if not (isinstance(node, ir.Load | ir.Store) and node.checked):
            return node
        index = tuple(map(subscript, node.index, extents(node.array, node.index)))
        return node if None in index else replace(node, index=tuple(filter(None, index)), checked=False)

    body = rewrite(loop.body, rule)
    if may_fail(body):
        return None
    return ir.If(all_of(tests), (replace(loop, body=body),), (loop,))


def _follows(index: ir.Expr, var: ir.Var) -> bool:
    """Whether it goes up by one with the variable, unless it wraps."""
    narrow = index.args[0] if isinstance(index, ir.Op) and index.name == "cast" else index
    if index.type != I64 or not narrow.type.is_integer:
        return False
    terms = congruent(narrow, narrow.type.bits).collect(lambda atom: var in mentioned(atom))
    return {monomial: factor for monomial, factor in terms.items() if monomial} == {(var,): Poly.of(1)}
