"""Loop distribution: statements part ways wherever that gains something and no cycle holds them."""

from __future__ import annotations

from collections.abc import Iterable
from collections.abc import Sequence as Seq

from polymagic.machine.operations import count
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.auto.reductions import free_reductions, hides_reductions
from polymagic.schedule.brief import copies, is_unrolled
from polymagic.schedule.capabilities import has_inner_loops
from polymagic.schedule.nodes import Node, is_level
from polymagic.schedule.steps import Step
from polymagic.schedule.tree import Loop, Private, subtrees
from polymagic.scop.model import Dependence, Statement
from polymagic.scop.reductions import shared_by


def _components(
    statements: Seq[Statement], dependences: Iterable[Dependence], glue: Iterable[Seq[Statement]]
) -> list[list[Statement]]:
    """The strongly connected components, in an order that respects the dependences and else the given one."""
    position = {s: k for k, s in enumerate(statements)}
    reach = [1 << k for k in range(len(statements))]
    for d in dependences:
        reach[position[d.source]] |= 1 << position[d.sink]
    for group in glue:
        for s in group:
            reach[position[s]] |= sum(1 << position[other] for other in group)
    for k in range(len(reach)):
        reach = [bits | reach[k] if bits >> k & 1 else bits for bits in reach]
    groups: dict[int, list[Statement]] = {}
    for s, bits in zip(statements, reach, strict=True):
        groups.setdefault(bits, []).append(s)
    ordered = []
    while groups:
        ready = next(
            bits for bits in groups if not any(other != bits and other | bits == other for other in groups)
        )
        ordered.append(groups.pop(ready))
    return ordered


def pieces(node: Node, deep: bool = False, width: int | None = None) -> list[Node]:
    """The copies into which a loop is best distributed. Neighbours stay together where neither loses by it.

    What counts is the parallel loops among the first `width` of each band, and if it is `deep` their number
    too.
    """

    def gain(piece: Node) -> tuple[int, int]:
        members = piece.band.members[:width]
        return sum(map(piece.is_parallel, members)), len(members) if deep else 0

    glue = (each.statements for each in subtrees(node.tree) if isinstance(each, Private))
    found: list[Node] = []
    for piece in (node.only(set(part)) for part in _components(node.statements, node.dependences, glue)):
        if found:
            both = node.only({*found[-1].statements, *piece.statements})
            together, apart = gain(both), (gain(found[-1]), gain(piece))
            # Sequential loops stay apart, since one of them may have parallel loops inside.
            if together[0] and all(
                new >= old for each in apart for new, old in zip(together, each, strict=True)
            ):
                found[-1] = both
                continue
        found.append(piece)
    return found


def separate(composer: Composer, found: Seq[Node]) -> Seq[Node]:
    """Add the steps that distribute a loop into these pieces."""
    for piece in found[:-1]:
        scope = tuple(s.name for s in piece.statements)
        composer.take(
            Step(
                "distribute", ((piece.loop.label, None),), scope, "apart, they may have longer or freer bands"
            )
        )
    return found


def _is_one_pass(node: Node, found: Seq[Node]) -> bool:
    """Whether a loop that stands alone has a sequential part, beside which the rest costs little."""
    if node.outer or has_inner_loops(node.loop.child):
        return False
    work = {True: 0, False: 0}
    for piece in found:
        totals = shared_by(piece.statements, node.scop.fast_math)
        is_free = all(d.storage in totals or is_level(d, piece.loop.member) for d in piece.dependences)
        work[is_free] += sum(copies(s) * count(s.body).instructions for s in piece.statements)
    return work[True] <= 2 * work[False]


def distribute(composer: Composer, node: Node, deep: bool, frees_reductions: bool = False) -> None:
    """Distribute all the loops at and below a node, from the outside in."""
    if is_unrolled(node.tree):
        return
    if not isinstance(node.tree, Loop):
        for child in node.children:
            distribute(composer, child, deep, frees_reductions and not isinstance(node.tree, Private))
        return
    found = pieces(node, deep)
    if deep and _is_one_pass(node, found):
        return
    for piece in separate(composer, found):
        inside, goes_on = piece.band.inside, False
        if frees_reductions and any(s.reductions for s in piece.statements):
            # Whether a reduction is worth freeing depends on the parallelism that there is without it.
            distribute(trial := Composer(composer.schedule), inside, deep)
            if width := free_reductions(composer, piece, strict := trial.locate(piece)):
                inside = piece.below(width)
            goes_on = not width and hides_reductions(strict)
        distribute(composer, inside, deep, goes_on)
