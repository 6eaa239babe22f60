"""Moves the start and the end of a local array's life."""

from __future__ import annotations

from collections.abc import Set

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE
from polymagic.ir.traverse import rebuild, rewrite, statements, stored


def with_lasting_memory(body: ir.Block, returned: Set[ir.Array] = frozenset()) -> ir.Block:
    """Let an array outlive its declaration where something else can point to it."""
    lasting = {*returned, *(s.source for s in statements(body) if isinstance(s, ir.Rebind))}

    def rule(node: ir.Node) -> ir.Node:
        return (
            ir.Allocate(node.array, node.span, node.zeroed)
            if isinstance(node, ir.Declare) and node.array in lasting
            else node
        )

    return rewrite(body, rule) if lasting else body


def declared_early(block: ir.Block, extents: Set[ir.Var]) -> ir.Block:
    """Declare arrays that are shaped like the arguments before the loops ahead of them.

    Loops with a declaration between them could not be fused.
    """
    code: list[ir.Stmt] = []
    # The start of the latest run of statements that store only to such arrays.
    start, declared = 0, set[ir.Array]()
    for stmt in block:
        if isinstance(stmt, ir.Declare) and all(n in extents or n == ONE for n in stmt.array.shape):
            code.insert(start, stmt)
            declared.add(stmt.array)
            start += 1
            continue
        code.append(rebuild(stmt, block=lambda inner: declared_early(inner, extents)))
        if not (isinstance(stmt, ir.Assign | ir.While) and stored((stmt,)) <= declared):
            start = len(code)
    return tuple(code)
