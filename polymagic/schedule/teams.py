"""Teams: threads of one block that run a subtree together, and share out some of the loops inside it."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from dataclasses import replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, fold, op
from polymagic.schedule.footprints.box import outer_names, whole
from polymagic.schedule.images import image, within
from polymagic.schedule.nodes import Node, is_level
from polymagic.schedule.tree import Loop, Private, Sequence, Tree, chain, loops, sequence, with_children
from polymagic.scop import boxes
from polymagic.scop.model import IN, OUT, Dependence, Reduction, Statement
from polymagic.scop.native import Native
from polymagic.scop.reductions import recognise, shared_by

# More than any step can name, and so little that a product of two cannot wrap.
_MANY = 1 << 30


def is_parallel(loop: Loop) -> bool:
    return loop.directives.parallel


def is_spread(loop: Loop) -> bool:
    return bool(loop.directives.spread)


def spread_loops(node: Node) -> list[Loop]:
    """The loops from a node on that `spread` has named."""
    return list(itertools.takewhile(is_spread, chain(node.tree)))


def cut(node: Node, is_wide: Callable[[Loop], bool]) -> tuple[Tree, list[Node]]:
    """Cut a subtree into *parts*: its outermost wide loops, and the longest runs of code between them.

    The tree that comes with them has the loops around the parts, and no `Private` around any.
    """
    found: list[Node] = []

    def has_wide(node: Node) -> bool:
        return any(map(is_wide, loops(node.tree)))

    def visit(node: Node) -> Tree:
        if (isinstance(node.tree, Loop) and is_wide(node.tree)) or not has_wide(node):
            found.append(node)
            return node.tree
        if isinstance(node.tree, Private):
            return visit(node.children[0])
        if not isinstance(node.tree, Sequence):
            return with_children(node.tree, map(visit, node.children))
        parts: list[Node] = []
        for is_apart, group in itertools.groupby(node.children, has_wide):
            run = list(group)
            parts += run if is_apart else [node.holding(sequence(each.tree for each in run))]
        return Sequence(tuple(map(visit, parts)))

    return visit(node), found


def totals(node: Node) -> dict[ir.Storage, Reduction]:
    """The reductions at a node that may take any order, including those into private storage."""

    def recognised(statement: Statement) -> Statement:
        if not any(access.write and access.storage in node.scop.private for access in statement.accesses):
            return statement
        recognise(twin := replace(statement, reductions={}))
        twin.reductions |= statement.reductions
        return twin

    return shared_by(map(recognised, node.statements), node.scop.fast_math)


def ordering(node: Node) -> list[Dependence]:
    """The dependences that keep a team from sharing the loop at a node."""
    carried = [d for d in node.dependences if not is_level(d, node.loop.member)]
    free = totals(node) if carried else {}
    return [d for d in carried if d.storage not in free]


def longest(node: Node, fixed: int, native: Native) -> ir.Expr:
    """The most iterations that the loop at a node has in one run, and at least one.

    `native` knows the counters of the first `fixed` loops around it, and the others take all their values.
    """
    deepest = max(node.statements, key=lambda s: len(s.loops))
    domains = within(whole([deepest]), node.outer[:fixed], outer_names(fixed))
    around = node.outer[fixed:]
    points = image(domains, [*around, node.loop.member])
    runs = isl.Map.from_range(points).move_dims(IN, 0, OUT, 0, len(around))
    gaps = boxes.relaxed(runs.reverse().apply_range(runs).deltas())
    return op("max", boxes.side(gaps, 0, native).stop, 1)


def volume(node: Node, fixed: int, native: Native) -> ir.Expr:
    """A bound on any statement's instances in one run of a subtree, or `_MANY` if that is less."""
    inner = [volume(child, fixed, native) for child in node.children if loops(child.tree)]
    most = fold("max", dict.fromkeys(inner or [ONE]))
    if not isinstance(node.tree, Loop):
        return most
    length = op("min", longest(node, fixed, native), _MANY)
    return op("min", op("mul", length, most), _MANY) if inner else length
