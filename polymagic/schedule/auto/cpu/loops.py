"""Chooses how one core runs a band: the order of its loops, and which of them are jammed or vectorised."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import stored
from polymagic.machine.processor import Processor
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.auto.cpu import lanes, traits
from polymagic.schedule.auto.locality import Walk, walks
from polymagic.schedule.brief import is_unrolled
from polymagic.schedule.capabilities import has_inner_loops, has_scratch, jam_obstacle
from polymagic.schedule.nodes import Band, Node
from polymagic.schedule.tree import Loop, Member, loops
from polymagic.scop.if_conversion import if_converted

# The rows of a register tile, the streams of memory that a core follows at once, and the copies of a chain.
REGISTER_ROWS, STREAMS, _CHAIN_UNROLL = 4, 8, 4
_AHEAD = 8
# Integers seldom wait for one another, and copies of so many instructions would not fit in the registers.
_LONG_INTEGER_CODE = 200


@dataclass
class Arrangement:
    """An `order` of a band's members, outermost first, with those that run in `jams` and `why` they do."""

    order: list[Member]
    jams: dict[Member, ir.Jam] = field(default_factory=dict)
    why: str = ""


def moves_of(band: Band) -> dict[Member, Walk]:
    return dict(zip(band.members, walks(band.statements, band.node.outer, band.members), strict=True))


@dataclass
class Loops:
    """Adds the steps for the loops within one thread."""

    composer: Composer
    processor: Processor

    def choose(self, node: Node) -> None:
        if is_unrolled(node.tree):
            return
        if not isinstance(node.tree, Loop):
            for child in node.children:
                self.choose(child)
            return
        band = node.band
        self.carry_out(band, arrangement := self.arrangement(band))
        last = arrangement.order[-1]
        is_chain = not (last in band.free or has_inner_loops(band.inside.tree) or node.scop.fast_math)
        if is_chain and not (last is band.members[-1] and traits.only_reads_ahead(band)):
            self.chain(node, last)

    def carry_out(self, band: Band, arrangement: Arrangement, goes_inside: bool = True) -> None:
        """Add an arrangement's steps, and those for the loops inside unless it jams them."""
        first, last = band.statements[0], arrangement.order[-1]
        why = (
            "the loops that run together go outside"
            if arrangement.jams
            else "the inner loop should walk along memory"
        )
        self.composer.permute(first, band.members, arrangement.order, why)
        for member, jam in arrangement.jams.items():
            if jam.count > 1:
                self.composer.direct(
                    "vectorize" if jam.vector else "unroll_jam", first, {member: jam.count}, arrangement.why
                )
        if arrangement.jams:
            return
        if has_inner_loops(band.inside.tree):
            if goes_inside:
                self.choose(band.inside)
        elif last in band.free:
            self.leave_to_llvm(band.node, last)
        elif band.width == 1 and traits.has_distances_to_test(band.node):
            self.composer.direct(
                "vectorize", first, [last], "in strips as long as the distance of its conflicts"
            )

    def chain(self, node: Node, member: Member) -> None:
        """Add the step for an innermost loop in which each iteration waits for the last."""
        own = node.statements
        if (length := member.length(own)) > ir.THIN and lanes.has_work_ahead(node, member):
            why = "most of its arithmetic does not wait for earlier iterations"
            self.composer.direct("ahead", own[0], {member: _AHEAD}, why)
        elif length > ir.BRIEF and traits.is_light(own):
            self.composer.direct(
                "unroll", own[0], {member: _CHAIN_UNROLL}, "each iteration waits for the last"
            )

    def leave_to_llvm(self, node: Node, member: Member) -> None:
        """Leave an innermost parallel loop to LLVM's vectoriser."""
        if count := lanes.for_checks(node, member, self.processor):
            why = "its checks can test a vector at a time"
            self.composer.direct("vectorize", node.statements[0], {member: count}, why)
        elif not has_scratch(node.scop, node.statements):
            self.composer.direct("vectorize", node.statements[0], [member], "it is innermost and parallel")

    def arrangement(self, band: Band) -> Arrangement:
        if any(loop.directives.vectorize for loop in loops(band.inside.tree)):
            return Arrangement(band.members)
        moves = moves_of(band)
        order = sorted(band.members, key=lambda member: (moves[member].score, moves[member].stores))
        free, is_heavy = (
            [member for member in order if member in band.free],
            traits.has_loops(band.inside.tree),
        )
        if free and (count := lanes.with_masks(band, free[-1], self.processor)):
            return Arrangement(
                free, {free[-1]: ir.Jam(count, True)}, "masks keep apart the lanes that go different ways"
            )
        if free and not moves[free[-1]].far and (count := lanes.for_a_window(band, free[-1], self.processor)):
            return Arrangement(
                free, {free[-1]: ir.Jam(count, True)}, "the long sums of many neighbours overlap"
            )
        is_row = bool(free) and moves[free[-1]].score > 0 and free[-1].length(band.statements) <= ir.THIN
        if free and (is_heavy or (band.sequential and not is_row)) and not _has_inner_vectors(band):
            if why := jam_obstacle(band.node.scop, band.statements, band.members, vector=False):
                self.composer.decline("unroll_jam", band.node, why)
            elif jammed := self._jammed(band, free, moves):
                jammed.order += band.sequential
                return jammed
        if not free or is_heavy:
            return Arrangement(band.members)
        if moves[free[-1]].score >= moves[order[-1]].score:
            return Arrangement([*(member for member in order if member is not free[-1]), free[-1]])
        return Arrangement(order)

    def _jammed(self, band: Band, free: list[Member], moves: Mapping[Member, Walk]) -> Arrangement | None:
        """Run neighbouring iterations of the last parallel loops together through the loops inside."""
        scop, statements, (*others, last) = band.node.scop, band.statements, free
        width, most = self.processor.vector_bytes // traits.element_size(statements), last.length(statements)
        ends, freely = traits.moving_ends(band, last), traits.reduces_freely(statements, scop.fast_math)
        inner = tuple(
            stmt for each in traits.bands(band.inside) for s in each.statements for stmt in if_converted(s)
        )
        can_mask = ends == 1 and not freely and not stored(inner)
        vector = lanes.pay(scop, statements, last) and (not ends or can_mask)
        sharing = [member for member in others if moves[member].still]
        if vector and sharing and moves[last].still and not ends:
            others.remove(second := max(sharing, key=lambda member: moves[member].still))
            jams = {second: ir.Jam(REGISTER_ROWS, False), last: ir.Jam(int(min(most, 2 * width)), True)}
            return Arrangement(
                [*others, second, last], jams, "a register tile, since both loops share operands"
            )
        if vector and (moves[last].score > 0 or traits.outweighs_gathers(statements, last)):
            jam = ir.Jam(int(min(most, (4 if traits.is_light(statements) else 2) * width)), True)
            return Arrangement(
                free, {last: jam}, "the loops inside are sequential, so neighbours become lanes"
            )
        if (moves[last].score > 0 and not traits.has_loops(band.inside.tree)) or freely:
            return None
        busiest = traits.deepest(statements)
        if not traits.latency(busiest) and traits.instructions(busiest) > _LONG_INTEGER_CODE:
            return None
        streams = STREAMS if moves[last].far <= 1 else STREAMS // 2
        jam = ir.Jam(math.ceil(min(streams, most / 2)), False)
        return Arrangement(free, {last: jam}, "the chains of its iterations then overlap")


def _has_inner_vectors(band: Band) -> bool:
    """Whether the deepest statements have a parallel and contiguous loop further in."""
    outer = (*band.node.outer, *band.members)
    return all(
        any(
            move.score > 0
            and (member in inner.free or (member is inner.members[-1] and traits.only_reads_ahead(inner)))
            for inner in traits.bands(band.inside)
            if s in inner.statements
            for member, move in zip(inner.members, walks([s], outer, inner.members), strict=True)
        )
        for s in traits.deepest(band.statements)
    )
