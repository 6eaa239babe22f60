"""Splits a band at a pivot, where only the iteration at that point keeps the others in order."""

from __future__ import annotations

from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.brief import is_unrolled
from polymagic.schedule.nodes import Node, is_level, within
from polymagic.schedule.transformations import phases
from polymagic.schedule.tree import Loop, Sequence


def split(composer: Composer, node: Node) -> None:
    """Split bands into phases before, at and after the counter around them, if that makes them parallel."""
    if isinstance(node.tree, Sequence):
        for child in node.children:
            split(composer, child)
    if not isinstance(node.tree, Loop) or is_unrolled(node.tree) or node.band.free:
        return
    members, first = node.band.members, node.statements[0]
    for pivot in node.outer[-1:]:
        left = within(node.dependences, [phases(member, pivot) for member in members])
        if all(is_level(d, member) for d in left for member in members):
            why = "only the iterations at the pivot order the others"
            return composer.add("split", first, dict.fromkeys(members, pivot.labels[first][0]), why)
    split(composer, node.band.inside)
