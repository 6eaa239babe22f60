"""Finds where threads start in an order that the user has fixed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import replace

from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Loop, Member, Private, chain, loops


def _is_directed(loop: Loop) -> bool:
    return bool(loop.directives.parallel or loop.directives.time_tile)


def permutable(node: Node) -> list[Member]:
    """The loops from a node on that may be nested in any order, up to one that the user has made parallel."""
    found = itertools.takewhile(
        lambda loop: not _is_directed(loop) and node.permits(loop.member), chain(node.tree)
    )
    return [loop.member for loop in found]


def outermost_parallel(composer: Composer, node: Node) -> Iterator[Node]:
    """The outermost loops that are, or could be, parallel. Tiles of which none is become a wavefront."""
    tree = node.tree
    if node.shared:
        yield node
        return
    if isinstance(tree, Loop) and not any(map(_is_directed, loops(tree))):
        tiles = list(itertools.takewhile(lambda member: member.tiled, permutable(node)))
        if node.is_parallel(tree.member):
            yield node
            return
        marked = node.holding(replace(tree, directives=replace(tree.directives, parallel=True)))
        if marked.reductions and marked.is_free(tree.member):
            composer.direct("parallel", node.statements[0], [tree.member], "only totals order it")
            yield composer.locate(node)
            return
        if len(tiles) > 1 and not any(map(node.is_parallel, tiles)):
            composer.add("wavefront", node.statements[0], tiles, "the tiles on one diagonal are independent")
            composer.direct("parallel", node.statements[0], tiles[1:])
            yield composer.locate(node).below(1)
            return
    is_sealed = isinstance(tree, Loop) and (tree.directives.jam or tree.directives.time_tile)
    if not (is_sealed or isinstance(tree, Private)):
        for child in node.children:
            yield from outermost_parallel(composer, child)
