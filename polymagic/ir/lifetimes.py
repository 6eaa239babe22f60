"""Lets a local array outlive its declaration where something else can point to it."""

from __future__ import annotations

from collections.abc import Set

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import rewrite, statements


def with_lasting_memory(body: ir.Block, returned: Set[ir.Array] = frozenset()) -> ir.Block:
    lasting = {*returned, *(s.source for s in statements(body) if isinstance(s, ir.Rebind))}

    def rule(node: ir.Node) -> ir.Node:
        return (
            ir.Allocate(node.array, node.span)
            if isinstance(node, ir.Declare) and node.array in lasting
            else node
        )

    return rewrite(body, rule) if lasting else body
