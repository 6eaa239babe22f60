"""Chooses the tiles of a band with no parallel loop. Those on one diagonal are independent."""

from __future__ import annotations

from collections.abc import Sequence as Seq
from dataclasses import replace

from polymagic.schedule.auto.cpu import lanes, traits
from polymagic.schedule.auto.cpu.loops import REGISTER_ROWS, Loops, moves_of
from polymagic.schedule.auto.distribution import pieces, separate
from polymagic.schedule.capabilities import has_inner_loops, has_scratch, jam_obstacle
from polymagic.schedule.nodes import Band, Node
from polymagic.schedule.tree import Loop, Member, chain, nested
from polymagic.scop.model import Statement

# With no reuse, a tile's rows must be long enough for the processor to fetch ahead.
_ROW_BYTES = 2560
# Cycles of a chain from which diagonals pay, and from which long ones do.
_CHAIN, _LONG_CHAIN = 9, 24


def wavefront(loops: Loops, band: Band) -> None:
    composer, own, moves = loops.composer, band.statements, moves_of(band)
    across = max(reversed(band.members), key=lambda member: moves[member].score)
    *outer, down = (member for member in band.members if member is not across)
    order, is_heavy = [*outer, down, across], traits.has_loops(band.inside.tree)
    width = 256 if outer else _ROW_BYTES // max(4, traits.element_size(own))
    sizes = {member: 16 if is_heavy else width if member is across else 32 for member in band.members}
    points = band.node.holding(nested([Loop(member, band.inside.tree) for member in order], band.inside.tree))
    works_ahead = not is_heavy and lanes.has_work_ahead(points.below(band.width - 1), across)
    cycles = 0 if is_heavy or works_ahead else traits.latency(_in_chains(points, band.width))
    if cycles >= _CHAIN:
        sizes[down] = 16 if cycles >= _LONG_CHAIN else 4

    composer.add("tile", own[0], sizes, "no loop is parallel as it stands")
    tiles = [loop.member for loop in chain(composer.locate(band.node).tree)[: band.width]]
    composer.add("wavefront", own[0], tiles, "the tiles on one diagonal are independent")
    composer.direct("parallel", own[0], tiles[1:])
    if cycles >= _CHAIN or (is_heavy and _can_overlap(band)):
        composer.permute(own[0], band.members, [*outer, across, down])
        why = "along a row each iteration waits for the last, and those on a diagonal overlap"
        composer.add("wavefront", own[0], [across, down], why)
        if is_heavy:
            composer.direct("unroll_jam", own[0], {down: REGISTER_ROWS})
    else:
        composer.permute(own[0], band.members, order, "the inner loop should walk along memory")
        _distribute(loops, points, band.width)


def _distribute(loops: Loops, node: Node, depth: int) -> None:
    """Distribute the loops within a tile, so that some statements' loops become parallel."""
    for piece in separate(loops.composer, pieces(node, width=1)):
        if depth > 1:
            _distribute(loops, piece.below(1), depth - 1)
        elif has_inner_loops(piece.loop.child):
            loops.choose(piece.below(1))
        elif piece.is_parallel(piece.loop.member):
            loops.leave_to_llvm(piece, piece.loop.member)
        else:
            loops.chain(piece, piece.loop.member)


def _in_chains(node: Node, depth: int) -> Seq[Statement]:
    """The statements that wait for themselves between iterations of the innermost of these loops."""
    flows = replace(node, dependences=tuple(d for d in node.dependences if d.kind == "flow")).below(depth - 1)
    member: Member = flows.loop.member
    return [s for piece in pieces(flows, width=1) if not piece.is_parallel(member) for s in piece.statements]


def _can_overlap(band: Band) -> bool:
    """Whether its inner loops are chains of floats, which gain if a diagonal's iterations interleave."""
    scop, own = band.node.scop, band.statements
    if (
        scop.fast_math
        or not traits.latency(traits.deepest(own))
        or any(b.free for b in traits.bands(band.inside))
    ):
        return False
    return not (has_scratch(scop, own) or jam_obstacle(scop, own, band.members, vector=False))
