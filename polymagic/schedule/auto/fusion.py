"""Fuses neighbouring parallel bands whose iterations touch the same elements, which then move only once."""

from __future__ import annotations

from collections.abc import Iterable
from collections.abc import Sequence as Seq

from polymagic.ir import nodes as ir
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.brief import is_unrolled
from polymagic.schedule.capabilities import has_long_loops
from polymagic.schedule.nodes import Node, among, is_forward, is_level
from polymagic.schedule.steps import Step
from polymagic.schedule.transformations import merged
from polymagic.schedule.tree import Loop, Member, Sequence, chain, loops, nested
from polymagic.scop.model import Dependence, tuple_of


def fuse(composer: Composer, node: Node, only_flat: bool) -> None:
    """Fuse the neighbouring bands that gain by it.

    With `only_flat`, bands that have long loops inside stay apart, and so do those that only save a launch.
    """
    if is_unrolled(node.tree):
        return
    if isinstance(node.tree, Loop) and not node.band.free:
        fuse(composer, node.band.inside, only_flat)
    if not isinstance(node.tree, Sequence):
        return
    last = None
    for part in node.children:
        if is_unrolled(part.tree):
            last = None
            continue
        if last and isinstance(part.tree, Loop) and _gain_by_fusing(last, part, node.dependences, only_flat):
            for each in (last, part):
                composer.permute(
                    each.statements[0], each.band.members, [*each.band.free, *each.band.sequential]
                )
            _join(
                composer,
                last,
                part,
                zip(last.band.free, part.band.free, strict=True),
                "they use the same elements"
                if only_flat or _share(last, part, _merged(last, part))
                else "one launch serves both",
            )
        else:
            fuse(composer, part, only_flat)
        last = composer.locate(part) if isinstance(part.tree, Loop) else None


def rejoin(composer: Composer, node: Node) -> None:
    """Fuse again the innermost loops that were distributed and stayed sequential, to overlap chains."""
    last = None
    for part in node.children:
        if last and _is_chain(part) and last.loop.member.source is part.loop.member.source:
            pair = last.loop.member, part.loop.member
            both = merged(pair[0], last.statements, pair[1], part.statements)
            if all(
                is_forward(d, both) for d in among(node.dependences, (*last.statements, *part.statements))
            ):
                _join(composer, last, part, [pair], "apart, neither is parallel")
                last = composer.locate(part)
                continue
        rejoin(composer, part)
        last = part if _is_chain(part) else None


def _is_chain(node: Node) -> bool:
    return (
        isinstance(node.tree, Loop)
        and not is_unrolled(node.tree)
        and is_unrolled(node.tree.child)
        and not node.band.free
    )


def _join(
    composer: Composer, first: Node, second: Node, pairs: Iterable[tuple[Member, Member]], why: str
) -> None:
    ends = first.statements[0], second.statements[0]
    for pair in pairs:
        names = dict.fromkeys(member.labels[s][0] for member, s in zip(pair, ends, strict=True))
        composer.take(Step("fuse", tuple(names.items()), tuple(s.name for s in ends), why))
        why = ""


def _merged(first: Node, second: Node) -> list[Member]:
    pairs = zip(first.band.free, second.band.free, strict=True)
    return [merged(a, first.statements, b, second.statements) for a, b in pairs]


def _gain_by_fusing(first: Node, second: Node, dependences: Seq[Dependence], only_flat: bool) -> bool:
    if not 0 < len(first.band.free) == len(second.band.free):
        return False
    for node, other in ((first, second), (second, first)):
        inner = [loop for loop in chain(node.tree) if loop.member in node.band.sequential]
        if only_flat and has_long_loops(nested(inner, node.band.inside.tree)):
            return False
        if any(s.touches(total) for total in node.reductions for s in other.statements):
            return False
    before, after = first.statements, second.statements
    members = _merged(first, second)
    between = [d for d in dependences if d.source in before and d.sink in after]
    if not all(is_level(d, member) for d in between for member in members):
        return False
    return _share(first, second, members) or (not only_flat and _are_twins(first, second, members))


def _are_twins(first: Node, second: Node, members: Seq[Member]) -> bool:
    """Whether two bands in a sequential loop are sweeps over the same points, which one launch can make."""
    if not first.outer or any(len(loops(node.tree)) > len(members) for node in (first, second)):
        return False
    points, *others = (
        tuple_of(s.domain, [member.of[s] for member in (*first.outer, *members)]).range()
        for s in (*first.statements, *second.statements)
    )
    return all(points.is_equal(each) for each in others)


def _share(first: Node, second: Node, members: Seq[Member]) -> bool:
    """Whether some access of each touches, in every iteration that both have, what the other does."""
    early, late = (
        [
            (a.storage, a.relation.apply_domain(tuple_of(s.domain, [member.of[s] for member in members])))
            for s in node.statements
            for a in s.accesses
            if isinstance(a.storage, ir.Array) and a.exact
        ]
        for node in (first, second)
    )
    for a, b in ((a, b) for array, a in early for other, b in late if array is other):
        common = a.domain().intersect(b.domain())
        own, its = a.intersect_domain(common), b.intersect_domain(common)
        if common.is_empty() or not common.is_subset(own.intersect(its).domain()):
            continue
        # A row and a column meet in one element, which is nothing beside the rest.
        if not all(len(loops(node.tree)) > len(members) for node in (first, second)):
            return True
        if own.is_subset(its) or its.is_subset(own):
            return True
    return False
