"""Whether several iterations can go through some code together, as copies or as the lanes of a vector."""

from __future__ import annotations

from collections.abc import Container

from polymagic.ir import nodes as ir
from polymagic.ir.operations import CHECKED
from polymagic.ir.traverse import always_loaded, contains, may_divide_by_zero, size, walk

_LARGEST = 600


def can_interleave(block: ir.Block) -> bool:
    """Whether it is short and straight: with no loop, early exit or local array."""
    return size(block) <= _LARGEST and not contains(block, ir.While, ir.For, ir.Scope, ir.Declare)


def can_vectorize(block: ir.Block, shared: Container[ir.Storage] = ()) -> bool:
    """Whether both sides of every choice can be computed, and one result kept.

    The `shared` variables live in memory, so to set one is a store.
    """
    for node in walk(block):
        if isinstance(node, ir.If) or (isinstance(node, ir.Op) and node.name == "select"):
            cond = node.cond if isinstance(node, ir.If) else node.args[0]
            sides = (*node.then, *node.orelse) if isinstance(node, ir.If) else node.args[1:]
            safe = set(always_loaded(cond))
            for part in walk(sides):
                if isinstance(part, ir.Store) or (isinstance(part, ir.Assign) and part.var in shared):
                    return False
                if part not in safe and (isinstance(part, ir.Load) or part in shared or _raises(part)):
                    return False
    # Any lane may report an error, but not one that would have to name its subscript.
    return not any(
        getattr(n, "checked", False) or getattr(n, "name", "") == "within" or may_divide_by_zero(n)
        for n in walk(block)
    )


def _raises(node: ir.Node) -> bool:
    return isinstance(node, ir.Check) or (isinstance(node, ir.Op) and node.name in ("require", *CHECKED))
