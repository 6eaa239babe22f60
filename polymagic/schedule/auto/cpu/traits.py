"""What the choice of steps for a CPU asks about some statements: their cost, chains and inner loops."""

from __future__ import annotations

from collections.abc import Iterator
from collections.abc import Sequence as Seq

from polymagic.ir import nodes as ir
from polymagic.ir.lockstep import can_interleave, needs_no_masks
from polymagic.ir.traverse import contains, mentioned
from polymagic.machine.operations import count
from polymagic.machine.processor import Processor
from polymagic.schedule.brief import copies, is_unrolled
from polymagic.schedule.capabilities import code_of, has_long_loops
from polymagic.schedule.footprints.box import instances
from polymagic.schedule.nodes import Band, Node, is_level
from polymagic.schedule.tree import Loop, Member, Tree, weight
from polymagic.scop.model import SET, Statement, tuple_of
from polymagic.scop.reductions import shared_by

# Statements with fewer instructions than this are light: more of their iterations go together.
_LIGHT = 31


def is_light(statements: Seq[Statement]) -> bool:
    return instructions(statements) < _LIGHT


def instructions(statements: Seq[Statement]) -> int:
    """Those of one pass through the statements, with their brief loops unrolled."""
    return sum(copies(s) * count(s.body).instructions for s in statements)


def is_small(node: Node, processor: Processor) -> bool:
    """Whether all that a node does, whatever the parameters, is too little to share among cores."""
    if contains(code_of(node.statements), ir.For, ir.While):
        return False
    work = weight(node.tree, lambda s: count(s.body).instructions, lambda loop: loop.length)
    return work <= processor.task_work


def latency(statements: Seq[Statement]) -> int:
    return count(code_of(statements)).latency


def task_length(statements: Seq[Statement], processor: Processor) -> int:
    """The iterations that are worth handing to another core: more, if they run as vectors."""
    code = code_of(statements)
    speed = 4 if can_interleave(code) and needs_no_masks(code) else 1
    return processor.task_work * speed // (1 + instructions(statements)) + 1


def element_size(statements: Seq[Statement]) -> int:
    return max((a.storage.type.size for s in statements for a in s.accesses), default=8)


def deepest(statements: Seq[Statement]) -> list[Statement]:
    """Those in the most loops that are not brief."""
    depths = [sum(length > ir.BRIEF for length in s.lengths) for s in statements]
    return [s for s, depth in zip(statements, depths, strict=True) if depth == max(depths)]


def has_loops(tree: Tree) -> bool:
    """Whether it has loops that will not be unrolled."""
    return has_long_loops(tree) or contains(code_of(tree.statements), ir.For, ir.While)


def bands(node: Node) -> Iterator[Band]:
    """All the bands at and below a node, but for those that are unrolled."""
    if is_unrolled(node.tree):
        return
    if isinstance(node.tree, Loop):
        yield node.band
    for child in [node.band.inside] if isinstance(node.tree, Loop) else node.children:
        yield from bands(child)


def moving_ends(band: Band, member: Member) -> int:
    """The most ends of any loop inside a band that move with one of its members.

    A thin loop is a window, whose ends move only at the edges.
    """
    most = 0
    for inner in bands(band.inside):
        if all(
            each.length(inner.statements) <= ir.THIN < member.length(inner.statements)
            for each in inner.members
        ):
            continue
        for s in inner.statements:
            points = tuple_of(
                s.domain, [each.of[s] for each in (member, *inner.members, *band.node.outer)]
            ).range()
            for piece in points.remove_divs().remove_redundancies().get_basic_sets():
                moving = [c for c in piece.get_constraints() if c.involves_dims(SET, 0, 1)]
                ends = (2 if c.is_equality() else 1 for c in moving if c.involves_dims(SET, 1, inner.width))
                most = max(most, sum(ends))
    return most


def reduces_freely(statements: Seq[Statement], fast_math: bool) -> bool:
    """Whether the innermost loops only update totals in any order, which LLVM can do with vectors."""
    return all(shared_by([s], fast_math) for s in deepest(statements))


def outweighs_gathers(statements: Seq[Statement], member: Member) -> bool:
    """Whether the innermost loops have enough arithmetic for each vector that must be built lane by lane."""
    gathers = 0
    for s in deepest(statements):
        across = member.counters(s)
        places = [mentioned(index) for _, index in {(a.storage, a.index) for a in s.accesses}]
        long = [counter for counter, length in zip(s.counters, s.lengths, strict=True) if length > ir.BRIEF]
        gathers += copies(s) * sum(
            each.issuperset(long[-1:]) and not across.isdisjoint(each) for each in places
        )
    return sum(copies(s) * count(s.body).floats for s in deepest(statements)) >= max(1, 3 * gathers)


def only_reads_ahead(band: Band) -> bool:
    """Whether a band's last loop is innermost, and is in order only since it reads what it will overwrite.

    A vector loads before it stores, so LLVM can vectorise such a loop though threads cannot share it.
    """
    node = band.node.below(band.width - 1)
    carried = [d for d in node.dependences if not is_level(d, band.members[-1])]
    is_regular = all(a.exact for s in band.statements for a in s.accesses)
    return (
        is_regular
        and is_unrolled(band.inside.tree)
        and all(d.kind == "reuse" and d.source is d.sink and isinstance(d.storage, ir.Array) for d in carried)
    )


def has_distances_to_test(node: Node) -> bool:
    """Whether a loop's iterations conflict only at distances that parameters and outer loops decide."""
    member, domains = node.loop.member, instances(node)
    for d in node.dependences:
        source, sink = (tuple_of(domains[s], [member.of[s]]) for s in (d.source, d.sink))
        gaps = d.relation.apply_domain(source).apply_range(sink).deltas()
        is_fixed = gaps.dim_min_val(0).eq(most := gaps.dim_max_val(0))
        if not gaps.is_singleton() or (is_fixed and not most.is_zero()):
            return False
    return True
