"""Chooses a kernel's tile, the lengths of its strips, and what goes to shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from collections.abc import Sequence as Seq
from dataclasses import dataclass, field, replace

import numpy as np

from polymagic.ir import nodes as ir
from polymagic.ir.operations import LIBRARY_MATH
from polymagic.ir.traverse import assigned, contains, operands
from polymagic.lower.gpu.tiles.buffers import Buffer, Usage, boxes_for, direct_sectors, laid_out
from polymagic.lower.gpu.tiles.tiling import VECTOR_BYTES, WARP, Share, Tiling
from polymagic.lower.tiles.references import Group
from polymagic.lower.tiles.space import Untileable
from polymagic.lower.tiles.stages import Outline, Stage
from polymagic.schedule.tree import Row, members
from polymagic.scop.model import Scop

_THREADS = 256
_STRIPS = (64, 32, 16, 8, 4)
# What a thread may hold: the 32-bit words of its iterations' own values, and of a copy under way.
_OWN_WORDS, _COPY_WORDS = 64, 40
# The operations in all of a thread's iterations, and the iterations that it has in one strip.
_OPERATIONS, _STRIP_POINTS = 512, 512
# A group is copied if that divides its traffic by this, and if all copies together do so by the second.
_GAIN, _WHOLE_GAIN = 1.5, 1.3
# A kernel with no strips hides its latency only by having several blocks on each multiprocessor.
_FLAT_BYTES = 32 << 10
# A box of this many times the budget is not even weighed.
_HOPELESS = 8


@dataclass
class Staging:
    """The `sizes` of a stage's rows, and its buffers. If it is `double`, there are two of each."""

    sizes: dict[Row, int]
    buffers: list[Buffer] = field(default_factory=list)
    double: bool = False
    complete: bool = True
    saving: float = 1
    traffic: float = 0

    @property
    def conflicts(self) -> int:
        return sum(sum(buffer.cost[:2]) for buffer in self.buffers)

    def weighed(self, stage: Stage, usage: Usage) -> Staging:
        """With the factor that it is `saving`, and its `traffic` in sectors for each iteration."""
        direct = {group: direct_sectors(group, usage) for group in stage.groups}
        sectors = max(1, sum((direct | {buffer.group: buffer.sectors for buffer in self.buffers}).values()))
        return replace(
            self, saving=sum(direct.values()) / sectors, traffic=sectors / math.prod(usage.sizes.values())
        )


@dataclass
class Choice:
    tiling: Tiling
    stagings: dict[Stage, Staging]

    @property
    def is_complete(self) -> bool:
        return all(staging.complete for staging in self.stagings.values())

    @property
    def copies(self) -> bool:
        return any(staging.buffers for staging in self.stagings.values())


def operations(code: Seq[ir.Node]) -> int:
    """Those on values, which leaves out subscripts."""
    count = 0
    for node in code:
        if isinstance(node, ir.Op):
            count += 20 if node.name in LIBRARY_MATH else node.name != "cast"
        if isinstance(node, ir.If):
            count += operations((*node.then, *node.orelse))
        if not isinstance(node, ir.Load):
            count += operations([node.value] if isinstance(node, ir.Store) else operands(node))
    return count


class Chooser:
    """`rows` may be tiled, and are on x, y and z in turn. The outline's others have a block each.

    `staging` has the arrays that the user wants in shared memory, or not.
    """

    def __init__(
        self, outline: Outline, rows: Seq[Row], scop: Scop, budget: int, staging: Mapping[str, bool]
    ) -> None:
        self._outline, self._rows, self._budget, self._asked = outline, rows, budget, staging
        self._counters = [outline.space.counter(row) for row in rows]
        self._written = {g: outline.is_written(g) for stage in outline.stages for g in stage.groups}
        self._main = max(
            outline.stages, key=lambda stage: (len(stage.above) + len(stage.strips), len(stage.short))
        )
        bodies = tuple(stmt for s in outline.paths for stmt in outline.bodies[s].body)
        scratch = any(
            isinstance(a.storage, ir.Array) and a.storage in scop.private
            for s in outline.paths
            for a in s.accesses
        )
        held = [
            *outline.accumulators,
            *(group for group in self._main.steady if group.writes and self._main.rows),
        ]
        own = [var.type for var in assigned(bodies) if var in scop.private] + [
            group.array.type for group in held
        ]
        self._most = min(
            _OWN_WORDS // max(1, sum(-(-type.size // 4) for type in own)),
            _OPERATIONS // (1 + max(operations(outline.bodies[s].body) for s in members(self._main.tree))),
            4 * _OPERATIONS // (1 + operations(bodies)),
        )
        self._single = scratch or contains(bodies, ir.For, ir.While, ir.Declare, ir.Scope)
        if self._single or not self._most:
            self._most = 1

    def choose(self, shares: Seq[Share] | None) -> Choice:
        """For independent iterations, with the user's `shares` if there are any."""
        groups, folded = self._main.groups, self._is_folded()
        if shares:
            if self._single and any(share.points > 1 for share in shares):
                raise Untileable
            return self._fitted(self._tiling(shares))
        asked = [self._asked[g.array.name] for g in groups if g.array.name in self._asked]
        if not self._main.strips or folded:
            choices = [self._fitted(tiling) for tiling in self._patches()]
            choice = min(choices, key=lambda c: (not c.is_complete, round(c.stagings[self._main].traffic, 2)))
            if choice.stagings[self._main].saving >= _WHOLE_GAIN or asked:
                return choice
            return self._unstaged()
        x, y = self._counters[0], next(iter(self._counters[1:]), None)
        if y and all(any(g.follows(a) and not g.follows(b) for g in groups) for a, b in ((x, y), (y, x))):
            tilings = self._register_tiles()
        elif any(g.follows(x) and (not y or g.follows(y)) for g in groups):
            # Nothing is read twice, so what counts is to keep many loads under way for few iterations.
            tilings = [self._tiling([Share(WARP)], helpers=3 * WARP)]
        else:
            tilings = [self._tiling([Share(WARP), Share(_THREADS // WARP)] if y else [Share(_THREADS // 2)])]
        choice = self._first_complete(tilings)
        if not (choice.copies or asked):
            raise Untileable
        return choice

    def wavefront(self) -> Choice:
        """A thread for each iteration of all rows but the outline's first, which the tile has as many of."""
        sides: tuple[int, ...] = (64, 32) if len(self._rows) == 1 else (16, 8)
        asked = {row.wish.tile for row in self._outline.rows}
        if len(asked) == 1 and (side := asked.pop()) > 1 and side ** len(self._rows) <= _THREADS:
            sides = (side,)
        shares = ([Share(side)] * len(self._rows) for side in sides)
        return self._first_complete(
            [self._tiling(each, helpers=(_THREADS - each[0].threads) * (len(each) == 1)) for each in shares]
        )

    def _first_complete(self, tilings: Seq[Tiling]) -> Choice:
        choices = map(self._fitted, tilings)
        return next((choice for choice in choices if choice.is_complete), None) or self._fitted(tilings[-1])

    def _tiling(self, shares: Seq[Share], helpers: int = 0, packed: bool = False) -> Tiling:
        return Tiling(dict(zip(self._rows, shares, strict=False)), helpers, packed)

    def _is_folded(self) -> bool:
        """Whether some subscript adds a row of the tile to another, as a convolution's does."""
        forms = (d.form for group in self._main.groups for d in group.dimensions)
        return any(len(form) > 1 and any(var in self._counters for var, _ in form) for form in forms)

    def _patches(self) -> list[Tiling]:
        """A warp along x, and for each thread a few iterations, which on y and z are neighbours."""
        if len(self._rows) == 1:
            return [self._tiling([Share(_THREADS, n)]) for n in (8, 4, 2, 1) if n <= self._most]
        shapes = [(2, 4, 1), (4, 2, 1), (1, 4, 1), (1, 2, 1), (1, 1, 1)]
        shapes += [(2, 1, 4), (1, 1, 8), (1, 2, 4), (1, 1, 4)] * (len(self._rows) > 2)
        return [
            self._tiling([Share(WARP, x), Share(_THREADS // WARP, y, y), *[Share(1, z, z)] * (z > 1)])
            for x, y, z in shapes
            if x * y * z <= self._most
        ]

    def _width(self, groups: Seq[Group]) -> int:
        return min(4, VECTOR_BYTES // max((g.array.type.size for g in groups), default=VECTOR_BYTES))

    def _register_tiles(self) -> list[Tiling]:
        width = self._width(self._main.groups)
        sides = [n for n in (8, 4, 2, 1) if n * n <= self._most]
        return [self._tiling([Share(16, n, min(n, width)), Share(16, n, n)]) for n in sides]

    def _unstaged(self) -> Choice:
        """Loads and stores go straight to registers, in vectors if all that move along x can."""
        main, x = self._main, self._counters[0]
        if main.rows or len(self._outline.stages) > 1 or self._most < 4:
            raise Untileable
        moving = [group for group in main.steady if group.follows(x)]
        served = {member for group in main.steady for member in group.members}
        found = [
            r for each in self._outline.references.values() for r in each if r.regular and r.follows([x])
        ]
        width = self._width(moving)
        packed = served.issuperset(found) and all(g.runs_along(x, width, set()) for g in moving) and width > 1
        along = 4 if len(self._rows) == 1 or not packed else width
        shares = [Share(_THREADS if len(self._rows) == 1 else WARP, along, width if packed else 1)]
        across = min(8, self._most) // along
        shares += [Share(_THREADS // WARP, across, across)]
        return Choice(self._tiling(shares, packed=packed), {main: Staging({})})

    def _fitted(self, tiling: Tiling) -> Choice:
        stages = self._outline.stages
        takers = [stage for stage in stages if stage.groups and (stage.rows or len(stages) == 1)]
        budget = (self._budget if self._main.strips or not self._outline.independent else _FLAT_BYTES) // max(
            1, len(takers)
        )
        return Choice(tiling, {s: self._staging(s, tiling, budget * (s in takers)) for s in stages})

    def _lengths(self, stage: Stage, tiling: Tiling) -> Iterator[dict[Row, int]]:
        lengths = [
            n for n in _STRIPS if n * len(tiling.points) * math.prod(stage.short.values()) <= _STRIP_POINTS
        ]
        for length in (lengths or _STRIPS[-1:]) if stage.strips else (0,):
            sizes = dict.fromkeys(stage.strips, length)
            if len(stage.strips) > 1:
                sizes = (
                    dict.fromkeys(stage.strips, min(length, 16))
                    if self._is_folded()
                    else {**sizes, stage.strips[0]: 1}
                )
            yield (
                sizes | {row: row.wish.tile for row in sizes if 0 < row.wish.tile <= _STRIPS[0]} | stage.short
            )

    def _staging(self, stage: Stage, tiling: Tiling, budget: int) -> Staging:
        """The longest strips at which all groups that gain fit, or the next if that avoids conflicts."""
        lengths = list(self._lengths(stage, tiling))
        if not budget:
            return Staging(lengths[0])
        fitting = filter(None, (self._stage_all(stage, tiling, sizes, budget) for sizes in lengths))
        if (first := next(fitting, None)) is None:
            return self._stage_some(stage, tiling, lengths[-1], budget)
        second = next(fitting, None) if first.conflicts else None
        return second if second and not second.conflicts else first

    def _stage_all(self, stage: Stage, tiling: Tiling, sizes: dict[Row, int], budget: int) -> Staging | None:
        usage = self._usage(stage, tiling, sizes)
        wanted = [boxes for group in stage.groups if (boxes := self._wanted(group, usage, tiling))]
        double = bool(stage.strips) and not any(boxes[0].exact for boxes in wanted)
        if not _fits([boxes[0] for boxes in wanted], budget // (1 + double)):
            return None
        buffers = [laid_out(boxes) for boxes in wanted]
        return (
            Staging(sizes, buffers, double).weighed(stage, usage)
            if _fits(buffers, budget // (1 + double))
            else None
        )

    def _stage_some(self, stage: Stage, tiling: Tiling, sizes: dict[Row, int], budget: int) -> Staging:
        usage, staging = self._usage(stage, tiling, sizes), Staging(sizes, complete=False)
        wanted = [boxes for group in stage.groups if (boxes := self._wanted(group, usage, tiling))]
        for boxes in sorted(
            wanted, key=lambda boxes: boxes[0].sectors / direct_sectors(boxes[0].group, usage)
        ):
            if _fits([*staging.buffers, buffer := laid_out(boxes)], budget):
                staging.buffers.append(buffer)
        return staging.weighed(stage, usage)

    def _wanted(self, group: Group, usage: Usage, tiling: Tiling) -> list[Buffer]:
        """Helpers hide the latency of whatever they copy, and a wavefront's steps wait for every load."""
        boxes = boxes_for(group, usage, self._written[group])
        if group.array.type.kind == "b" or boxes[0].bytes > _HOPELESS * self._budget:
            return []
        if group.array.name in self._asked:
            return boxes * self._asked[group.array.name]
        latency = tiling.helpers or not self._outline.independent
        return boxes if direct_sectors(group, usage) >= (1 if latency else _GAIN) * boxes[0].sectors else []

    def _usage(self, stage: Stage, tiling: Tiling, sizes: Mapping[Row, int]) -> Usage:
        counter, shares, lanes = self._outline.space.counter, tiling.shares, tiling.lanes()
        tile, steps = tiling.sizes, {row: share.points for row, share in shares.items()} | dict(sizes)
        if not self._outline.independent:
            first = self._outline.rows[0]
            tile[first] = steps[first] = tile[self._rows[0]]
            lanes[first] = -np.sum(list(lanes.values()), axis=0)
        starts = tile | {row: sizes[row] for row in stage.strips[-1:]}
        return Usage(
            threads=tiling.threads,
            warps=-(-math.prod(share.threads for share in shares.values()) // WARP),
            sizes={counter(row): size for row, size in (tile | dict(sizes)).items()},
            steps={counter(row): count for row, count in steps.items()},
            lanes={counter(row): each for row, each in lanes.items()},
            runs={counter(row): share.run for row, share in shares.items() if share.run > 1 and stage.strips},
            fixed={counter(row) for row in stage.above if row not in self._outline.rows},
            round={counter(row) for row, size in starts.items() if size % 4 == 0},
        )


def _fits(buffers: Seq[Buffer], budget: int) -> bool:
    return sum(b.bytes for b in buffers) <= budget and sum(b.words for b in buffers) <= _COPY_WORDS
