"""The loops that one core runs: their order, their tiles, and which of them are jammed."""

from __future__ import annotations

from collections.abc import Mapping
from collections.abc import Sequence as Seq
from dataclasses import dataclass, replace

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import contains, stored
from polymagic.lower.cpu.jam import can_interleave, can_vectorize
from polymagic.lower.cpu.processor import Processor
from polymagic.lower.cpu.traits import (
    element_size,
    has_loops,
    in_chains,
    latency,
    moving_ends,
    operations,
    outweighs_gathers,
    reduces_freely,
    task_length,
    transposes,
)
from polymagic.lower.locality import Walk, walks
from polymagic.schedule.distribution import regroup
from polymagic.schedule.parallelism import is_parallel, wave
from polymagic.schedule.tree import (
    Band,
    OneThread,
    Row,
    Sequence,
    Tree,
    bands,
    members,
    remaining,
    sequence,
)
from polymagic.scop.model import Scop, Statement

_LONGEST_BLOCK = 1 << 16
# A tile of a product: rows, bytes in a row, and steps of the sum. Its three parts fit in a 512 KB cache.
_TILE_ROWS, _TILE_BYTES, _TILE_STEPS = 64, 1024, 128
_REGISTER_ROWS = 4
_TRANSPOSE_TILE, _WAVE_BYTES = 256, 2560
_STREAMS = 8
_SCATTER_UNROLL, _CHAIN_UNROLL = 8, 4
# Cycles of a chain from which diagonals pay, and from which long ones do.
_CHAIN, _LONG_CHAIN = 9, 24


@dataclass(frozen=True)
class Shape:
    """The size of a task along one row: a `multiple`, of at `most` this much. With `shares`, it
    shrinks to give each thread that many blocks, but not below `least` iterations with inner rows."""

    most: int
    multiple: int = 1
    shares: int = 0
    least: int = 1


@dataclass
class Points:
    scop: Scop
    processor: Processor
    bodies: Mapping[Statement, ir.Instance]

    def within_thread(self, tree: Tree, outer: tuple[Row, ...]) -> Tree:
        match tree:
            case Sequence(parts):
                return sequence(self.within_thread(part, outer) for part in parts)
            case OneThread(child):
                return OneThread(self.within_thread(child, outer))
            case Band():
                rows, child = self._ordered(tree, outer)
                loops = [self.finished(row, tree) for row in rows]
                last = loops[-1]
                if not (last.parallel or last.jam or bands(child) or self.scop.fast_math):
                    own = members(tree)
                    if latency(own) and operations(own) < 32 and last.length(own) > ir.BRIEF:
                        loops[-1] = replace(last, unroll=_CHAIN_UNROLL)
                return Band(tuple(loops), child)
        return tree

    def finished(self, row: Row, band: Band, bounded: bool = False) -> Row:
        return replace(row, parallel=row.parallel and not self._has_scratch(band), bounded=bounded)

    def _has_scratch(self, band: Band) -> bool:
        """Iterations that share a thread's private array do touch common memory."""
        scratch = any(
            isinstance(a.storage, ir.Array) and a.storage in self.scop.private
            for s in members(band)
            for a in s.accesses
        )
        return scratch or any(contains(s.body, ir.Declare) for s in members(band))

    def _needs_scratch_each(self, band: Band) -> bool:
        """Jammed iterations cannot each have a private array, though they can share an outer loop's."""
        return any(
            row.follows(s, depth)
            for s in members(band)
            for a in s.accesses
            if isinstance(a.storage, ir.Array) and (owner := self.scop.private.get(a.storage))
            for depth in range(min(owner.depth + 1, len(s.counters)))
            for row in band.rows
        )

    def _ordered(self, band: Band, outer: tuple[Row, ...]) -> tuple[list[Row], Tree]:
        """The band's rows, outermost first, and its child."""
        statements = members(band)
        moves = dict(zip(band.rows, walks(statements, outer, band.rows), strict=True))
        rows = sorted(band.rows, key=lambda row: (moves[row].score, moves[row].stores))
        free = [row for row in rows if row.parallel]
        chained = [row for row in band.rows if not row.parallel]
        gains = free and (chained or has_loops(band.child)) and not self._inner_vectors(band, outer)
        if gains and not self._needs_scratch_each(band) and (jam := self._jammed(free, moves, band, outer)):
            return [*jam, *chained], band.child
        if not free or has_loops(band.child):
            rows = list(band.rows)
        elif moves[free[-1]].score >= moves[rows[-1]].score:
            rows = [*(row for row in rows if row is not free[-1]), free[-1]]
        return rows, self.within_thread(band.child, (*outer, *band.rows))

    def _inner_vectors(self, band: Band, outer: tuple[Row, ...]) -> bool:
        """Whether the deepest statements have a parallel and contiguous loop further in."""
        deepest = max(len(s.loops) for s in members(band))
        return all(
            any(
                row.parallel and move.score > 0
                for inner in bands(band.child)
                if s in members(inner)
                for row, move in zip(inner.rows, walks([s], (*outer, *band.rows), inner.rows), strict=True)
            )
            for s in members(band)
            if len(s.loops) == deepest
        )

    def _jammed(
        self, free: list[Row], moves: dict[Row, Walk], band: Band, outer: Seq[Row]
    ) -> list[Row] | None:
        """Run neighbouring iterations of the last parallel rows together through the loops inside."""
        statements = members(band)
        bodies = tuple(stmt for s in statements for stmt in self.bodies[s].body)
        if not can_interleave(bodies):
            return None
        lanes = self.processor.vector_bytes // element_size(statements)
        *others, last = free
        most = last.length(statements)
        ends, freely = moving_ends(band, last, outer), reduces_freely(statements, self.scop.fast_math)
        inner = tuple(self.bodies[s] for each in bands(band.child) for s in members(each))
        vector = can_vectorize(bodies) and (not ends or (ends == 1 and not freely and not stored(inner)))
        sharing = [row for row in others if moves[row].still]
        if vector and sharing and moves[last].still and not ends:
            second = max(sharing, key=lambda row: moves[row].still)
            others.remove(second)
            tile = [
                replace(second, jam=ir.Jam(_REGISTER_ROWS, False)),
                replace(last, jam=ir.Jam(int(min(most, 2 * lanes)), True)),
            ]
            return [*others, *tile]
        if vector and (moves[last].score > 0 or outweighs_gathers(statements, last)):
            wide = 4 if operations(statements) < 32 else 2
            return [*others, replace(last, jam=ir.Jam(int(min(most, wide * lanes)), True))]
        if (moves[last].score > 0 and not has_loops(band.child)) or freely:
            return None
        return [
            *others,
            replace(last, jam=ir.Jam(_STREAMS if moves[last].far <= 1 else _STREAMS // 2, False)),
        ]

    def tiled(self, band: Band, outer: tuple[Row, ...]) -> tuple[Tree, dict[Row, Shape]]:
        """The loops of one task of a band, and its shape along the parallel rows, outermost first."""
        statements = members(band)
        rows, child = self._ordered(band, outer)
        original = {id(row.of): row for row in band.rows}
        free, chained = [row for row in rows if row.parallel], [row for row in rows if not row.parallel]
        size, work = element_size(statements), task_length(statements)
        shapes = [Shape(_LONGEST_BLOCK, shares=8, least=work) for _ in free]
        step, last = 0, free[-1].jam
        if len(free) > 1 and free[-2].jam and last:
            shapes = [
                *(Shape(1) for _ in free[2:]),
                Shape(_TILE_ROWS, _REGISTER_ROWS, 2, 1),
                Shape(_TILE_BYTES // size),
            ]
            step = _TILE_STEPS
        elif last and last.vector:
            shapes[-1], step = (
                Shape(_LONGEST_BLOCK // 16, last.count, 8 if has_loops(child) else 1, 2 * last.count),
                _STREAMS,
            )
            shapes[:-1] = [Shape(1) for _ in free[1:]]
        elif chained or has_loops(child):
            multiple = last.count if last else 16 if rows[-1].parallel and not has_loops(child) else 1
            shapes = [Shape(_LONGEST_BLOCK // 16, shares=16) for _ in free]
            shapes[-1] = Shape(
                _LONGEST_BLOCK // 16, multiple, 16 if len(free) == 1 and multiple < 16 else 1, multiple
            )
        elif len(free) > 1 and transposes(walks(statements, outer, free)):
            shapes[-2:] = [Shape(_TRANSPOSE_TILE), Shape(_TRANSPOSE_TILE)]
            code = tuple(self.bodies[s] for s in statements)
            if can_interleave(code) and can_vectorize(code) and not (bands(child) or self._has_scratch(band)):
                # A square at a time uses up each line that it loads, whatever the cache then drops.
                down, across = (replace(free[k], jam=ir.Jam(_STREAMS, k == -1)) for k in (-2, -1))
                rows = free = [*free[:-2], down, across]
        else:
            shapes[-1] = Shape(_LONGEST_BLOCK, 64, 8, work) if len(free) == 1 else Shape(_LONGEST_BLOCK)
        # Only the outermost of several sequential rows is tiled: the others are typically short.
        tiles = [replace(chained[0].tiles(step), parallel=False)] if step and len(chained) == 1 else []
        short = [free[-1], *(free[-2:] if free[-2:][0].jam else ()), *chained[: len(tiles)]]
        loops = [self.finished(row, band, bounded=row in short) for row in rows]
        return Band((*tiles, *loops), child), {
            original[id(row.of)]: shape for row, shape in zip(free, shapes, strict=True)
        }

    def reducing(self, band: Band, outer: tuple[Row, ...]) -> tuple[Tree, dict[Row, Shape]]:
        """As `tiled`, for a band with reductions. Its loops keep their order, for LLVM to vectorise."""
        work = 1 if has_loops(band.child) else task_length(members(band))
        shapes = {
            row: Shape(_LONGEST_BLOCK, shares=4 * (row is band.rows[0]), least=work) for row in band.rows
        }
        rows = tuple(replace(row, parallel=False) for row in band.rows)
        if not all(a.exact for s in members(band) for a in s.accesses if a.write):  # no vectors, then
            rows = (*rows[:-1], replace(rows[-1], unroll=_SCATTER_UNROLL))
        return Band(rows, self.within_thread(band.child, (*outer, *rows))), shapes

    def _can_overlap(self, band: Band) -> bool:
        """Whether its inner loops are chains of floats, which gain if a diagonal's iterations interleave."""
        statements = members(band)
        depth, code = max(len(s.loops) for s in statements), tuple(self.bodies[s] for s in statements)
        chained = latency([s for s in statements if len(s.loops) == depth]) > 0 and not self.scop.fast_math
        chained &= not any(is_parallel(inner) for inner in bands(band.child))
        return chained and can_interleave(code) and not self._has_scratch(band)

    def skewed(self, band: Band, outer: tuple[Row, ...]) -> tuple[dict[Row, int], Tree]:
        """The tile sizes for a band with no parallel row, and the loops of one tile."""
        statements = members(band)
        moves = dict(zip(band.rows, walks(statements, outer, band.rows), strict=True))
        last = max(reversed(band.rows), key=lambda row: moves[row].score)
        rows = [*(row for row in band.rows if row is not last), last]
        heavy = has_loops(band.child)
        # With no reuse, a tile's rows must be long enough for the processor to fetch ahead.
        width = 256 if len(rows) > 2 else _WAVE_BYTES // max(4, element_size(statements))
        sizes = {row: 16 if heavy else width if row is last else 32 for row in band.rows}

        if not heavy and len(rows) > 1 and (cycles := latency(in_chains(band, rows))) >= _CHAIN:
            # Along a row each iteration waits for the last. Those on a diagonal overlap.
            *first, down, across = rows
            sizes[down] = 16 if cycles >= _LONG_CHAIN else 4
            loops = (*first, wave([down, across], statements), down)
            return sizes, Band(tuple(replace(row, parallel=False, bounded=True) for row in loops), band.child)

        if heavy and len(rows) > 1 and self._can_overlap(band):
            *first, down, across = rows
            loops = (
                *first,
                wave([down, across], statements),
                replace(down, jam=ir.Jam(_REGISTER_ROWS, False)),
            )
            return sizes, Band(tuple(replace(row, parallel=False, atomic=True) for row in loops), band.child)

        def nested(inner: Band, depth: int) -> Tree:
            (row,) = inner.rows
            left = remaining(inner.dependences, [row])
            below = regroup(rows[depth : depth + 1], inner.child, left, lambda b: nested(b, depth + 1))
            if depth == len(rows):
                below = self.within_thread(below, (*outer, *rows))
            return Band((self.finished(row, inner, bounded=True),), below)

        return sizes, regroup(rows[:1], band.child, band.dependences, lambda b: nested(b, 1))
