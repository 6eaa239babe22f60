"""Unswitching: a loop that tests a flag becomes one loop for each of the flag's values."""

from __future__ import annotations

from collections.abc import Mapping, Set

from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE
from polymagic.ir.traverse import assigned, may_fail, mentioned, rewrite, statements, substitute, walk
from polymagic.ir.types import BOOL
from polymagic.scop.variants.variant import Variant


def unswitched(
    loop: ir.While, obstacles: Set[ir.Storage], known: Mapping[ir.Var, ir.Expr], extents: Set[ir.Var]
) -> Variant | None:
    """Test ahead of a loop the first flag that has a say in how it uses one of the `obstacles`.

    A test of a size is no flag. `known` has the values of variables where the loop starts.
    """
    changed, inside = assigned((loop,)), list(statements((loop,)))
    counting = [s.cond for s in inside if isinstance(s, ir.While)]
    sizes = extents | mentioned(substitute(tuple(counting), known))

    def is_flag(cond: ir.Expr) -> bool:
        reads = mentioned(cond) | mentioned(substitute(cond, known))
        is_plain = not any(getattr(node, "name", "") in ("usually", "apart") for node in walk(cond))
        is_fixed = all(isinstance(each, ir.Var) for each in reads) and mentioned(cond).isdisjoint(changed)
        return bool(reads) and is_plain and is_fixed and reads.isdisjoint(sizes) and not may_fail(cond)

    for node in walk(loop):
        if isinstance(node, ir.If):
            cond, used = node.cond, mentioned(node) | assigned((node,))
        elif isinstance(node, ir.Op) and node.name == "select":
            cond, used = node.args[0], mentioned(node)
        else:
            continue
        if not used.isdisjoint(obstacles) and is_flag(cond):
            return Variant((ir.If(cond, _given(loop, cond, TRUE), _given(loop, cond, FALSE)),))
    return None


def _given(loop: ir.While, cond: ir.Expr, outcome: ir.Expr) -> ir.Block:
    def rule(node: ir.Node) -> ir.Node | ir.Block:
        if isinstance(node, ir.If) and isinstance(node.cond, ir.Const):
            return node.then if node.cond.value else node.orelse
        return outcome if getattr(node, "type", None) == BOOL and node == cond else node

    return rewrite((loop,), rule)
