"""Unrolls the brief loops at the bottom of a nest, so that the other choices see only the long ones."""

from __future__ import annotations

import math

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import contains, mentioned
from polymagic.machine.operations import count
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.auto.cpu import lanes
from polymagic.schedule.auto.locality import walks
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Loop, Tree, loops, weight
from polymagic.scop.model import Statement

# The most operations that the copies may come to.
_LARGEST = 700
# The one brief length that fills a vector of any float.
_ROW = 8


def unroll_brief_loops(composer: Composer) -> None:
    def visit(node: Node) -> None:
        tree = node.tree
        if not (isinstance(tree, Loop) and _unrolled_size(tree) <= _LARGEST):
            for child in node.children:
                visit(child)
            return
        done: set[Loop] = set()
        if _is_a_row(node):
            composer.direct("vectorize", tree.statements[0], {tree.member: _ROW}, "a row is one vector")
            done.add(tree)
        why = "it has few iterations"
        for s in tree.statements:
            own = [loop for loop in loops(tree) if s in loop.statements and loop not in done]
            composer.direct("unroll", s, [loop.member for loop in own], why)
            done.update(own)
            why = "" if own else why

    visit(composer.root)


def _is_a_row(node: Node) -> bool:
    """Whether a loop fills a vector along the rows of a block that is too large to unroll.

    Lanes across the long loop would then be a block apart, and each need a load of its own.
    """
    member, statements = node.loop.member, node.statements
    if node.loop.length != _ROW or not node.outer or node.outer[-1].length(statements) > ir.BRIEF:
        return False
    moves = [walk for s in statements for walk in walks([s], node.outer, [member], _tables(s))]
    is_contiguous = any(walk.stores for walk in moves) and not any(walk.far for walk in moves)
    return is_contiguous and node.is_parallel(member) and lanes.pay(node.scop, statements, member)


def _tables(s: Statement) -> set[ir.Storage]:
    """The arrays that a statement reads the same few elements of in every iteration of its long loops."""
    long = {counter for counter, length in zip(s.counters, s.lengths, strict=True) if length > ir.BRIEF}
    others = {each.storage for each in s.accesses if each.write or long & mentioned(each.index)}
    return {each.storage for each in s.accesses} - others


def _unrolled_size(tree: Tree) -> float:
    def size(statement: Statement) -> float:
        own = count(statement.body)
        return math.inf if contains(statement.body, ir.For, ir.While) else own.arithmetic + own.accesses

    return weight(tree, size, lambda loop: loop.length if loop.length <= ir.BRIEF else math.inf)
