"""Frees the loops that only their reductions keep in order."""

from __future__ import annotations

import itertools

from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.brief import is_unrolled
from polymagic.schedule.nodes import Node, is_level
from polymagic.schedule.tree import Member, chain
from polymagic.scop.model import iterations, tuple_of
from polymagic.scop.reductions import is_crowded, most_images, shared_by

# These are not worth sharing among threads.
_FEW_ITERATIONS = 256


def free_reductions(composer: Composer, node: Node, strict: Node) -> int:
    """Make the first loops at a node parallel, if totals are all that order them, and return their number.

    `strict` is the node as it would be otherwise.
    """
    scop, statements, depth = node.scop, node.statements, len(node.outer)
    totals = {
        storage: reduction
        for storage, reduction in shared_by(statements, scop.fast_math).items()
        if any(d.storage is storage for d in node.dependences) and storage not in scop.private
        if not strict.has_parallelism or is_crowded(storage, statements, depth)
    }

    def is_freed(member: Member) -> bool:
        return bool(totals) and all(d.storage in totals or is_level(d, member) for d in node.dependences)

    freed = list(
        itertools.takewhile(is_freed, (loop.member for loop in chain(node.tree) if not is_unrolled(loop)))
    )
    gained = [member for member in freed if not node.is_parallel(member)]
    counters = (
        tuple_of(s.domain, [m.of[s] for m in gained]).apply_domain(iterations(s, depth)) for s in statements
    )
    if not gained or most_images(counters) <= _FEW_ITERATIONS:
        return 0
    updates = dict.fromkeys(
        (s, (a.storage, a.index)) for s in statements for a in s.accesses if a.storage in totals
    )
    why = " and ".join(reduction.describe(storage) for storage, reduction in totals.items())
    composer.promote("reduce", list(updates), (), why)
    composer.direct("parallel", statements[0], freed, "each thread has its own part of the total")
    return len(freed)


def hides_reductions(node: Node) -> bool:
    """Whether threads would start only inside the band at a node, so that a reduction there could gain."""
    return not node.has_parallelism or (not node.band.free and node.band.inside.has_parallelism)
