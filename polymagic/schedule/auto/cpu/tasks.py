"""Chooses how the cores share a nest: tiles of a parallel band, tiles in time, or a wavefront of tiles."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.machine.processor import Processor
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.auto.cpu import traits
from polymagic.schedule.auto.cpu.loops import STREAMS, Arrangement, Loops, moves_of
from polymagic.schedule.auto.cpu.packing import pack
from polymagic.schedule.auto.cpu.wavefront import wavefront
from polymagic.schedule.auto.locality import walks
from polymagic.schedule.capabilities import has_inner_loops, has_long_loops, has_scratch, jam_obstacle
from polymagic.schedule.nodes import Band, Node
from polymagic.schedule.time_tiling import cone_of
from polymagic.schedule.tree import Loop, Member, Sequence, chain, loops, nested

# The most iterations of a task along one loop, and along one that has loops inside.
LONGEST_TASK, _LONGEST_HEAVY_TASK = 1 << 16, 1 << 12
# A register tile's task: rows, bytes in a row, and steps of the sum. Its three parts fit in a 512 KB cache.
_TILE_ROWS, _TILE_BYTES, _TILE_STEPS = 64, 1024, 128
_TRANSPOSE_TILE, _TIME_STEPS, _SCATTER_UNROLL = 256, 64, 8


@dataclass(frozen=True)
class Chunk:
    """A task's part of one loop: the values of the steps `tile`, `balance` and `grain`."""

    size: int
    balance: int = 0
    grain: int = 1


def share(
    composer: Composer, node: Node, chunks: Mapping[Member, Chunk], strips: Mapping[Member, int], why: str
) -> None:
    """Cut some of a band's loops into tiles, and make those of the `chunks` the outermost and parallel."""
    first = node.statements[0]
    composer.add(
        "tile", first, {m: chunk.size for m, chunk in chunks.items() if chunk.size > 1} | dict(strips), why
    )
    now = [loop.member for loop in chain(composer.locate(node).tree)]
    tiles = {member.tiled: member for member in reversed(now)}
    tasks = {tiles[member] if chunk.size > 1 else member: chunk for member, chunk in chunks.items()}
    outside = [*tasks, *(tiles[member] for member in strips)]
    composer.permute(first, now, [*outside, *(member for member in now if member not in outside)])
    composer.direct("parallel", first, list(tasks), "no iteration depends on another")
    composer.direct("balance", first, {m: chunk.balance for m, chunk in tasks.items() if chunk.balance})
    composer.direct(
        "grain", first, {m: chunk.grain for m, chunk in tasks.items() if chunk.balance and chunk.grain > 1}
    )


def _has_thin_rows(band: Band) -> bool:
    """Whether its parallel loops only cross one short row in each iteration of its sequential ones."""
    own, moves = band.statements, moves_of(band)
    is_thin = math.prod(member.length(own) for member in band.free) <= ir.THIN
    is_flat = bool(band.sequential) and not traits.has_loops(band.inside.tree)
    return is_thin and is_flat and all(moves[member].far == 0 for member in band.free[-1:])


class Tasks:
    """Adds all the steps for a nest whose order is ours to change."""

    def __init__(self, composer: Composer, processor: Processor, ambitious: bool) -> None:
        self._composer, self._processor, self._ambitious = composer, processor, ambitious
        self._loops = Loops(composer, processor)

    def choose(self, node: Node) -> None:
        if isinstance(node.tree, Sequence):
            for child in node.children:
                self.choose(child)
        elif not (isinstance(node.tree, Loop) and node.has_parallelism) or (
            not node.shared and traits.is_small(node, self._processor)
        ):
            self._loops.choose(node)
        elif node.shared:
            self._reduction(self._composer.straighten(node).band)
        elif node.band.free and _has_thin_rows(node.band):
            self._loops.choose(node)
        elif node.band.free:
            self._parallel(self._composer.straighten(node))
        elif not node.band.inside.has_parallelism:
            wavefront(self._loops, node.band)
        elif self._ambitious and self._tiles_in_time(node):
            self._loops.choose(node.band.inside)
        else:
            self.choose(node.band.inside)

    def _tiles_in_time(self, node: Node) -> bool:
        if node.band.width > 1 or any(loop.directives.parallel for loop in loops(node.tree)):
            return False
        if isinstance(why := cone_of(node), str):
            self._composer.decline("time_tile", node, why)
            return False
        why = "several steps run while their data is in the cache"
        self._composer.direct("time_tile", node.statements[0], {node.loop.member: _TIME_STEPS}, why)
        return True

    def _reduction(self, band: Band) -> None:
        """Add the steps for a parallel reduction.

        Its loops keep their order, for LLVM to vectorise.
        """
        own, (outer, *inner) = band.statements, band.members
        grain = 1 if traits.has_loops(band.inside.tree) else traits.task_length(own, self._processor)
        chunks = {outer: Chunk(LONGEST_TASK, 4, grain)} | dict.fromkeys(inner, Chunk(LONGEST_TASK))
        share(self._composer, band.node, chunks, {}, "a task for each tile")
        if not all(a.exact for s in own for a in s.accesses if a.write):
            why = "scattered updates cannot be vectors"
            self._composer.direct("unroll", own[0], {band.members[-1]: _SCATTER_UNROLL}, why)
        self._loops.choose(band.inside)

    def _parallel(self, node: Node) -> None:
        band = self._without_brief_loops(node)
        is_whole = band.width == node.band.width
        has_reuse = len(band.free) > 1 and (band.sequential or has_long_loops(band.inside.tree))
        if self._ambitious and has_reuse and pack(self._composer, band, self._processor):
            return
        arrangement = self._loops.arrangement(band)
        chunks, strip, why = self._chunks(band, arrangement)
        self._loops.carry_out(band, arrangement, goes_inside=is_whole)
        # Several sequential loops are not tiled, since all but the outermost are typically short.
        strips = dict.fromkeys(band.sequential, strip) if strip and len(band.sequential) == 1 else {}
        share(self._composer, node, chunks, strips, why)

    def _without_brief_loops(self, node: Node) -> Band:
        """Move brief loops inside the band, where they neither make tasks nor stand in the way of vectors."""
        band, found = node.band, chain(node.tree)[: node.band.width]
        brief = [loop for loop in found if loop.member.length(node.statements) <= ir.BRIEF]
        rest = [loop.member for loop in found if loop not in brief]
        if (
            not (brief and rest)
            or set(rest) - set(band.free)
            or has_long_loops(nested(brief, band.inside.tree))
        ):
            return band
        why = "a loop of a few iterations is unrolled innermost"
        self._composer.permute(
            node.statements[0], band.members, [*rest, *(loop.member for loop in brief)], why
        )
        return Band(self._composer.locate(node), len(rest))

    def _chunks(self, band: Band, arrangement: Arrangement) -> tuple[dict[Member, Chunk], int, str]:
        """A task's shape along the parallel loops, the length of a strip of a sequential one, and why."""
        own, jams, is_heavy = band.statements, arrangement.jams, traits.has_loops(band.inside.tree)
        *others, last = free = [member for member in arrangement.order if member in band.free]
        if len(jams) > 1:
            tile = {others[-1]: Chunk(_TILE_ROWS, 2), last: Chunk(_TILE_BYTES // traits.element_size(own))}
            return (
                dict.fromkeys(others, Chunk(1)) | tile,
                _TILE_STEPS,
                "a tile's operands fit in the second cache",
            )
        if last in jams and jams[last].vector:
            chunk = Chunk(_LONGEST_HEAVY_TASK, 8 if is_heavy else 1, 2 * jams[last].count)
            walked = moves_of(band)
            strip = STREAMS if any(walked[each].near + walked[each].far for each in band.sequential) else 0
            why = "a core follows few streams of memory" if strip else "a task for each tile"
            return dict.fromkeys(others, Chunk(1)) | {last: chunk}, strip, why
        if band.sequential or is_heavy:
            is_vectorised = arrangement.order[-1] is last and not is_heavy
            chunk = Chunk(_LONGEST_HEAVY_TASK, 1 if others or is_vectorised else 16)
            why = "many small tasks even out iterations of different lengths"
            return dict.fromkeys(others, Chunk(_LONGEST_HEAVY_TASK, 16)) | {last: chunk}, 0, why
        chunks = dict.fromkeys(free, Chunk(LONGEST_TASK, 8, traits.task_length(own, self._processor)))
        moves = walks(own, band.node.outer, free)
        if others and moves[-1].far and moves[-2].near and moves[-1].near:
            scop = band.node.scop
            if not (
                has_inner_loops(band.inside.tree)
                or has_scratch(scop, own)
                or jam_obstacle(scop, own, free, True)
            ):
                arrangement.jams = {others[-1]: ir.Jam(STREAMS, False), last: ir.Jam(STREAMS, True)}
                arrangement.why = "a square at a time uses up each line that it loads"
            square = dict.fromkeys(free[-2:], Chunk(_TRANSPOSE_TILE))
            return chunks | square, 0, "it reads along one loop and writes along the other"
        return chunks | ({last: Chunk(LONGEST_TASK)} if others else {}), 0, "a task for each tile"
