"""What code generation may know of each loop: that its iterations are independent, or too few to poll in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from polymagic.schedule.capabilities import has_inner_loops, has_long_loops, has_scratch
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Leaf, Loop, Member, Tree, children, with_children

# The most iterations between two looks at the stop flag, and what a loop that looks for itself counts as.
_UNPOLLED, _LONG_LOOP = 1 << 21, 512


def with_facts(node: Node, lengths: Mapping[Member, int] | None = None) -> Tree:
    """The tree at a node, with `independent` and `bounded` set. The tiles around it give some `lengths`."""
    loop, lengths = node.tree, dict(lengths or {})
    if not isinstance(loop, Loop):
        return with_children(loop, (with_facts(child, lengths) for child in node.children))
    member = loop.member
    lengths |= {each.tiled: each.size for each in (member, *member.terms) if each.tiled}
    if member.terms and all(term in lengths for term in member.terms):
        lengths[member] = sum(lengths[term] for term in member.terms)
    child = with_facts(node.children[0], lengths)
    independent = loop.directives.vectorize == 0 and node.is_parallel(member)
    bounded = member in lengths and lengths[member] * _unpolled(child, lengths) <= _UNPOLLED
    return replace(
        loop,
        child=child,
        independent=independent and not has_scratch(node.scop, node.statements),
        bounded=bounded,
    )


def _unpolled(tree: Tree, lengths: Mapping[Member, int]) -> int:
    if isinstance(tree, Loop) and tree.bounded:
        terms = tree.member.terms or (tree.member,)
        return sum(lengths.get(term, _LONG_LOOP) for term in terms) * _unpolled(tree.child, lengths)
    if isinstance(tree, Loop | Leaf):
        is_long = has_long_loops(tree) if isinstance(tree, Loop) else has_inner_loops(tree)
        return (
            _LONG_LOOP if is_long else max((_unpolled(child, lengths) for child in children(tree)), default=1)
        )
    return max(_unpolled(child, lengths) for child in children(tree))
