"""Unrolls the brief loops at the bottom of a nest, so that the other choices see only the long ones."""

from __future__ import annotations

import math

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import contains
from polymagic.machine.operations import count
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.tree import Loop, Tree, children, loops, weight
from polymagic.scop.model import Statement

# The most operations that the copies may come to.
_LARGEST = 700


def unroll_brief_loops(composer: Composer) -> None:
    def visit(tree: Tree) -> None:
        if not (isinstance(tree, Loop) and _unrolled_size(tree) <= _LARGEST):
            for child in children(tree):
                visit(child)
            return
        done: set[Loop] = set()
        for s in tree.statements:
            own = [loop for loop in loops(tree) if s in loop.statements and loop not in done]
            composer.direct(
                "unroll", s, [loop.member for loop in own], "" if done else "it has few iterations"
            )
            done.update(own)

    visit(composer.schedule.tree)


def _unrolled_size(tree: Tree) -> float:
    def size(statement: Statement) -> float:
        own = count(statement.body)
        return math.inf if contains(statement.body, ir.For, ir.While) else own.arithmetic + own.accesses

    return weight(tree, size, lambda loop: loop.length if loop.length <= ir.BRIEF else math.inf)
