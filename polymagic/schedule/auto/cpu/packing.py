"""Chooses packing for a band with reuse along two parallel loops: its microkernel, strips and panels."""

from __future__ import annotations

import functools
import itertools
import math

import islpy as isl

from polymagic.ir.operations import TRUE
from polymagic.machine.processor import Processor
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.blocks import absorbed
from polymagic.schedule.footprints.box import Box
from polymagic.schedule.footprints.operands import Operands, packable_outline
from polymagic.schedule.footprints.space import Untileable
from polymagic.schedule.footprints.stages import SHORT, Outline, Stage
from polymagic.schedule.nodes import Band, Node
from polymagic.schedule.tree import Member, chain

# The side of a task's tile. A larger one packs each operand less often.
PACKED_TILE = 768
# Steps in a strip, and bytes in a panel. More of either is slower, even where the caches have room.
_SHORTEST, _LONGEST, _LARGEST_PANEL = 8, 256, 320 << 10
# Few rows spend their time on packing. Short strips make wide panels, which are read in long streams.
_FOR_FEW_ROWS = 32


def pack(composer: Composer, band: Band, processor: Processor) -> bool:
    """Make a band parallel with packed operands if it can be, and say whether it is."""
    trial, first = Composer(composer.schedule), band.statements[0]
    trial.permute(first, band.members, [*band.free, *band.sequential], "the parallel loops go outside")
    try:
        chosen = Packing(trial.locate(band.node), band.free, processor)
    except Untileable as why:
        composer.decline("pack", band.node, why)
        return False
    others = [member for member in band.free if member not in chosen.shape]
    composer.permute(
        first, band.members, [*others, chosen.y, chosen.x, *band.sequential], "vectors lie along the results"
    )
    sides = {chosen.y: PACKED_TILE, chosen.x: PACKED_TILE}
    if (
        band.sequential
        and len(chosen.strips) == 1
        and not band.inside.children
        and band.width == len(band.free) + 1
    ):
        sides[band.sequential[0]] = chosen.strips.popitem()[1]
    composer.add("tile", first, sides, "the operands of a tile and a strip stay in the caches")
    tasks = [loop.member for loop in chain(composer.locate(band.node).tree)[: len(band.free)]]
    composer.direct("parallel", first, tasks, "no iteration depends on another")
    composer.direct("balance", first, {tasks[-2]: chosen.balance})
    chosen.add_to(composer)
    return True


def pack_as_asked(composer: Composer, node: Node, processor: Processor) -> None:
    """Add whatever the user's `pack` leaves open, for loops that are parallel already."""
    view = absorbed(node)
    try:
        chosen = Packing(view, [loop.member for loop in view.shared], processor)
    except Untileable as why:
        return composer.decline("pack", node, why)
    if not any(loop.directives.balance for loop in node.shared):
        tiles = [loop.member for loop in node.shared if loop.member.tiled and node.is_free(loop.member.tiled)]
        composer.direct("balance", node.statements[0], dict.fromkeys(tiles[:1], chosen.balance))
    chosen.add_to(composer)


class Packing:
    """The best packing for some parallel loops. Vectors lie along `x`, and rows of them along `y`."""

    def __init__(self, node: Node, members: list[Member], processor: Processor) -> None:
        box = Box.anywhere(node, members)
        self._node, self._outline = node, packable_outline(node, box)
        self.x, self.y, self._operands = _sides(node, box, self._outline)
        main = self._operands.uses[self._operands.main].packed
        size = max(
            [each.array.type.size for each in main] + [var.type.size for var in self._operands.crossing]
        )
        rows, width = _microkernel(
            self._operands.results, sum(e.along is self.x for e in main), processor.registers
        )
        longest = _LONGEST
        if (few := box.sides[self.y].most or SHORT) < SHORT:
            rows, longest = math.ceil(few / math.ceil(few / rows)), _FOR_FEW_ROWS
        asked = {loop.member: loop.directives for loop in chain(node.tree)}
        lanes = asked[self.x].vectorize or width * max(1, processor.vector_bytes // size)
        self.shape = {self.x: lanes, self.y: asked[self.y].unroll_jam or rows}
        # A microkernel's operands along y stay in the first cache, and a panel of those along x in the
        # second.
        lengths = {
            stage: self._outline.directives[stage.strips[-1]].tile
            or max(_SHORTEST, min(longest, processor.first_cache // 2 // self._step_bytes(stage, self.y)))
            for stage in self._operands.uses
        }
        self.strips = {s: n for s, n in lengths.items() if not self._outline.directives[s.strips[-1]].tile}
        strip_bytes = lengths[self._operands.main] * self._step_bytes(self._operands.main, self.x)
        self._panel = max(1, min(processor.second_cache // 2, _LARGEST_PANEL) // strip_bytes) * lanes
        space, live = self._outline.space, self._outline.live
        shadows = functools.reduce(isl.Set.intersect, (space.side(live, member)[1] for member in members))
        # A triangle needs more tasks than a rectangle, to even them out.
        self.balance = 2 if space.holds(live, shadows) == TRUE else 8

    def _step_bytes(self, stage: Stage, side: Member) -> int:
        """What a microkernel reads in one step of a strip, of the operands along one side."""
        own = (each for each in self._operands.uses[stage].packed if each.along is side)
        each_lane = sum(e.array.type.size * math.prod(stage.short.get(m, 1) for m in e.members) for e in own)
        return max(1, self.shape[side] * each_lane)

    def add_to(self, composer: Composer) -> None:
        first, uses = self._node.statements[0], self._operands.uses.values()
        for stage, length in self.strips.items():
            composer.add(
                "tile",
                stage.tree.statements[0],
                {stage.strips[-1]: length},
                "a strip stays in the first cache",
            )
        read = [(r.statement, r.referent) for own in uses for each in own.packed for r in each.references]
        composer.promote(
            "pack",
            read,
            (),
            "they are used again along both parallel loops",
        )
        composer.direct(
            "panel", first, {self.x: self._panel}, "this many are packed at once, for the second cache"
        )
        composer.direct(
            "unroll_jam",
            first,
            {self.y: self.shape[self.y]},
            "the results of a microkernel fill the registers",
        )
        composer.direct("vectorize", first, {self.x: self.shape[self.x]})


def _sides(node: Node, box: Box, outline: Outline) -> tuple[Member, Member, Operands]:
    """Choose the loops for the microkernel's vectors and for its rows.

    Vectors lie along the loop that walks the results most closely, unless the user has said which.
    """
    results = [r for each in outline.references.values() for r in each if r.writes and r.regular]
    asked = {loop.member: loop.directives for loop in chain(node.tree)}

    def rank(member: Member) -> tuple[bool, bool, int]:
        closeness = sum(outline.space.counter(member) in r.parts[-1][2].atoms() for r in results)
        return (
            bool(asked[member].vectorize),
            bool(asked[member].unroll_jam and any(d.vectorize for d in asked.values())),
            closeness,
        )

    long = sorted((member for member in box.members if (box.sides[member].most or SHORT) >= SHORT), key=rank)
    refusals = []
    pairs = list(itertools.permutations(reversed(long), 2))
    if len(long) == 1 and len(box.members) == 2:
        # A few long rows of results, whose other operand would be read down its columns.
        pairs = [(long[0], y) for y in box.members if rank(y) < rank(long[0]) and box.sides[y].most != 1]
    for x, y in pairs:
        try:
            return x, y, Operands(node, outline, x, y)
        except Untileable as why:
            refusals.append(why)
    raise refusals[0] if refusals else Untileable("it needs two long parallel loops")


def _microkernel(results: int, operands: int, registers: int) -> tuple[int, int]:
    """The rows, and the vectors in each, with the most arithmetic for a load. Two registers stay free."""
    fitting = [
        (rows * width / (rows + width), rows, width)
        for width in (1, 2, 4)
        for rows in range(1, 9)
        if (results * rows + operands) * width + 2 <= registers
    ]
    return max(fitting, default=(0, 2, 1))[1:]
