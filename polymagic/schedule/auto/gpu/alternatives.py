"""Chooses the alternatives that keep a card busy at some sizes: teams for rows, and one launch for steps."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import contains
from polymagic.machine.gpu import BLOCK, WARP, Limits, Rates
from polymagic.machine.operations import count
from polymagic.schedule import teams
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.auto.locality import walks
from polymagic.schedule.blocks import is_wave_of_tiles
from polymagic.schedule.capabilities import code_of, has_long_loops, has_scratch
from polymagic.schedule.footprints.box import instances
from polymagic.schedule.footprints.space import Untileable
from polymagic.schedule.nodes import Node, is_level
from polymagic.schedule.tree import Loop, Member, chain, loops

# The threads for a row, and the blocks that fill a card several times over.
_TEAM, _BLOCKS = 128, 512
# A shorter row keeps its one thread.
_SHORTEST_ROW = 128
# A loop of fewer steps saves too few launches to pay for compiling another kernel.
_FEWEST_STEPS = 32
# Past this many iterations, the bandwidth of one multiprocessor costs more than a launch.
_MOST_ITERATIONS = 1 << 14


def is_single(node: Node, total: ir.Storage) -> bool:
    """Whether one run of a subtree adds to only one element of a total."""
    uses = [(s, a) for s in node.statements for a in s.accesses if a.storage is total]
    domains = instances(node)
    return len({a.index for _, a in uses}) == 1 and all(
        a.exact and a.relation.intersect_domain(domains[s]).range().is_singleton() for s, a in uses
    )


def _is_shareable(node: Node) -> bool:
    if not isinstance(node.tree, Loop) or node.tree.member.length(node.statements) < WARP // 2:
        return False
    carried = {d.storage for d in node.dependences if not is_level(d, node.tree.member)}
    return not teams.ordering(node) and all(is_single(node, total) for total in carried)


def _wide_parts(node: Node) -> Iterator[Node]:
    """The outermost loops that a team could share. No long loop may be left to its first thread."""
    if _is_shareable(node):
        yield node
    elif contains(code_of(node.statements), ir.For, ir.While) and not loops(node.tree):
        raise Untileable("a loop inside has no linear bounds")
    elif isinstance(node.tree, Loop) and has_long_loops(node.tree) and not has_long_loops(node.tree.child):
        raise Untileable(f"loop {node.tree.label} must keep its order")
    else:
        yield from (part for child in node.children for part in _wide_parts(child))


def spread(composer: Composer, node: Node, x: Member) -> None:
    """Give each iteration of a kernel's grid a team, where its inner loops are long and may take any order.

    If memory runs along the grid's loop on `x`, neighbouring teams share a block.
    """
    inside, first = node.below(len(node.shared)), node.statements[0]
    if node.reductions or not (parts := list(_wide_parts(inside))):
        return
    main = max(parts, key=lambda part: max(len(s.loops) for s in part.statements))

    def shared(part: Node) -> list[Member]:
        run = (part.below(k) for k in range(min(2, len(chain(part.tree)))))
        found = [each.loop.member for each in itertools.takewhile(_is_shareable, run)]
        is_joint = all(
            is_level(d, m) or d.storage in teams.totals(part) for d in part.dependences for m in found
        )
        return found if is_joint else found[:1]

    *_, last = members = shared(main)
    across, *_, along = walks(main.statements, [m for m in main.outer if m is not x], [x, *members])
    is_flat = all(len(part.outer) == len(inside.outer) for part in parts)
    is_flat &= not has_scratch(node.scop, node.statements)
    if (by_columns := across.score > along.score) and not (is_flat and len(node.shared) == 1):
        raise Untileable(f"the threads along loop {main.loop.label} would not walk along memory")
    is_plane = len(members) > 1 and not by_columns
    lengths = {last: max(1, _SHORTEST_ROW * WARP // _TEAM)} if is_plane else {members[0]: _SHORTEST_ROW}
    if any(member.length(main.statements) < least for member, least in lengths.items()):
        return
    why = "its iterations may take any order, so a team shares those of each row"
    for part in parts:
        own = shared(part)[: 1 if by_columns else 2]
        counts = [BLOCK // WARP] if by_columns else [_TEAM // WARP, WARP] if own[1:] else [_TEAM]
        composer.add("spread", part.statements[0], dict(zip(own, counts, strict=True)), why)
        why = ""
    if by_columns:
        composer.add("teams", first, {x: WARP}, "memory runs along this loop")
    composer.add("at_least", main.statements[0], lengths, "a shorter row would leave threads idle")
    if is_flat:
        composer.add(
            "slices", main.statements[0], {members[0]: _BLOCKS}, "a few long rows must fill the card"
        )


def persist(composer: Composer, node: Node, limits: Limits) -> None:
    """Give one block the outermost loops around launches, for the sizes at which launches would cost most."""
    if node.shared or not any(map(teams.is_parallel, loops(node.tree))):
        return
    if not isinstance(node.tree, Loop) or node.tree.member.length(node.statements) < _FEWEST_STEPS:
        for child in node.children:
            persist(composer, child, limits)
        return
    parts, member = teams.cut(node, teams.is_parallel)[1], node.tree.member
    if any(map(is_wave_of_tiles, parts)) or contains(code_of(node.statements), ir.For, ir.While):
        return
    if not all(is_single(part, total) for part in parts for total in part.reductions):
        return
    rates, threads, first = Rates(), min(BLOCK, limits.threads), node.statements[0]
    # What a block does in the time of a launch.
    operations = threads * rates.launch_seconds * rates.thread_operations
    most = int(operations / max(1, *(count(s.body).instructions for s in node.statements)))
    composer.add("persist", first, {member: threads}, "a barrier costs less than a launch")
    composer.add("at_least", first, {member: _FEWEST_STEPS})
    most = min(_MOST_ITERATIONS, 1 << max(1, most).bit_length() - 1)
    composer.add("at_most", first, {member: most}, "larger steps need more than one block")
