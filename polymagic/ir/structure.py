"""Turns early exits into plain conditions where that needs no copy of any code."""

from __future__ import annotations

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import contains, exits, rebuild, walk

_DEEPEST = 24


def when(cond: ir.Expr, then: ir.Block, orelse: ir.Block = ()) -> ir.Block:
    """Build an `If`, or less if its condition is constant or both of its sides are empty."""
    if isinstance(cond, ir.Const):
        return then if cond.value else orelse
    return (ir.If(cond, then, orelse),) if then or orelse else ()


def without_dead_branches(block: ir.Block) -> ir.Block:
    """The block with each `If` whose condition is constant replaced by the side that runs."""
    rebuilt = (rebuild(stmt, block=without_dead_branches) for stmt in block)
    return tuple(
        new
        for stmt in rebuilt
        for new in (
            when(stmt.cond, stmt.then, stmt.orelse)
            if isinstance(stmt, ir.If) and isinstance(stmt.cond, ir.Const)
            else (stmt,)
        )
    )


def scope(label: ir.Label, body: ir.Block) -> ir.Block:
    """Build a `Scope`, or if possible the same code without a `Leave`: the model sees through `If` alone.

    One with a barrier stays, since a thread may return before a barrier but not branch around it.
    """
    is_kept = contains(body, ir.Barrier) and label in exits(body)
    plain = None if is_kept else _as_conditions(body, label, _DEEPEST)
    if plain is not None:
        return plain
    first = next(k for k, stmt in enumerate(body) if label in exits((stmt,)) or isinstance(stmt, ir.Declare))
    return (*body[:first], ir.Scope(label, body[first:]))


def _always_leaves(block: ir.Block) -> bool:
    return any(
        isinstance(s, ir.Leave)
        or (isinstance(s, ir.If) and _always_leaves(s.then) and _always_leaves(s.orelse))
        for s in block
    )


def _as_conditions(block: ir.Block, label: ir.Label, depth: int) -> ir.Block | None:
    for position, stmt in enumerate(block):
        if label not in exits((stmt,)):
            continue
        head, rest = block[:position], block[position + 1 :]
        if isinstance(stmt, ir.Leave):
            return head
        if not isinstance(stmt, ir.If) or not depth:
            return None
        sides = (stmt.then, stmt.orelse)
        if rest and not any(map(_always_leaves, sides)):
            return None
        then, orelse = (_as_conditions(s if _always_leaves(s) else s + rest, label, depth - 1) for s in sides)
        return None if then is None or orelse is None else (*head, ir.If(stmt.cond, then, orelse))
    return block


def strides_by_grid(loop: ir.For) -> bool:
    """Whether it is a loop of a kernel in which each block or thread takes every so-manyth iteration."""
    return loop.step is not None and any(
        isinstance(node, ir.Op) and node.name.startswith("grid.") for node in walk(loop.step)
    )
