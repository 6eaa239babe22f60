"""A group's box in shared memory: what it saves, and a layout for it that avoids bank conflicts."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Set
from collections.abc import Sequence as Seq
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE
from polymagic.machine.gpu import SECTOR_BYTES, VECTOR_BYTES, WARP
from polymagic.schedule.footprints.references import Group
from polymagic.schedule.footprints.stages import Outline, Stage
from polymagic.schedule.tiling import Tiling, vector_width
from polymagic.schedule.tree import Member

_BANKS, _WORD = 32, 4
_MOST_ROUNDS, _PASS_ROUNDS = 9, 6
Lanes = NDArray[np.int64]


@dataclass(frozen=True)
class Usage:
    """How a block goes over the iterations of one stage, by the loops' counters: the `sizes` of its tile and
    strips, how many `steps` along each a thread takes, and where the `lanes` of a warp start.

    A thread has `runs` of adjacent iterations that it would read at once. Counters that are `fixed`
    change from one run of the stage to the next, and those that are `round` start at multiples of 4.
    """

    threads: int
    warps: int
    sizes: Mapping[ir.Var, int]
    steps: Mapping[ir.Var, int]
    lanes: Mapping[ir.Var, Lanes]
    runs: Mapping[ir.Var, int]
    fixed: Set[ir.Var]
    round: Set[ir.Var]

    def coordinates(self, group: Group) -> list[Lanes]:
        start = np.zeros_like(next(iter(self.lanes.values())))
        return [sum((k * self.lanes.get(var, start) for var, k in d.form), start) for d in group.dimensions]


def usage_of(outline: Outline, stage: Stage, tiling: Tiling, sizes: Mapping[Member, int]) -> Usage:
    """How a block goes over a stage, for these `sizes` of the stage's own loops."""
    counter, shares, lanes = outline.space.counter, tiling.shares, tiling.lanes()
    tile, steps = tiling.sizes, {member: share.points for member, share in shares.items()} | dict(sizes)
    if not outline.independent:
        first = outline.members[0]
        tile[first] = steps[first] = tiling.depth
        lanes[first] = -np.sum(list(lanes.values()), axis=0)
    starts = tile | {member: sizes[member] for member in stage.strips[-1:]}
    return Usage(
        threads=tiling.threads,
        warps=-(-math.prod(share.threads for share in shares.values()) // WARP),
        sizes={counter(member): size for member, size in (tile | dict(sizes)).items()},
        steps={counter(member): count for member, count in steps.items()},
        lanes={counter(member): each for member, each in lanes.items()},
        runs={
            counter(member): share.run for member, share in shares.items() if share.run > 1 and stage.strips
        },
        fixed={counter(member) for member in stage.above if member not in outline.members},
        round={counter(member) for member, size in starts.items() if size % 4 == 0},
    )


def stageable(outline: Outline, stage: Stage) -> list[Group]:
    """The groups that could go to shared memory.

    A stage with no loops, among others, is not worth barriers.
    """
    is_worth = stage.members or len(outline.stages) == 1
    return [group for group in stage.groups if is_worth and group.array.type.kind != "b"]


def direct_sectors(group: Group, usage: Usage) -> int:
    """The sectors that a block moves in one strip if each thread goes to global memory itself."""
    repeats = usage.warps * math.prod(count for var, count in usage.steps.items() if group.follows(var))
    places = usage.coordinates(group)
    kinds = {
        (at, access.write) for reference, at in group.references.items() for access in reference.accesses
    }
    return repeats * sum(_sectors(group, [c + k for c, k in zip(places, at, strict=True)]) for at, _ in kinds)


def _sectors(group: Group, coordinates: Seq[Lanes]) -> int:
    addresses = sum(c * stride for c, stride in zip(coordinates, group.typical_strides, strict=True))
    return len(np.unique(addresses // SECTOR_BYTES))


def _conflicts(cells: Lanes, size: int, width: int) -> int:
    """The extra passes of one access, of `width` elements of `size` bytes for each lane."""
    words = cells[:, None] * size // _WORD + np.arange(max(1, size * width // _WORD))
    together = WARP // words.shape[1]
    parts = (np.unique(words[k : k + together]) for k in range(0, len(words), together))
    return sum(int(np.bincount(part % _BANKS).max()) - 1 for part in parts)


@dataclass(frozen=True, eq=False)
class Buffer:
    """A group's box in shared memory, with the cells from `lows` on.

    A copy moves `width` adjacent cells at once where the arrays
    are `aligned`. If the kernel writes any of the elements, the copy is `exact`: it takes only those
    that the tile uses, and never ahead of time."""

    group: Group
    usage: Usage
    exact: bool
    lows: tuple[int, ...]
    extents: tuple[int, ...]
    width: int = 1
    aligned: ir.Expr = TRUE
    padding: int = 0

    @functools.cached_property
    def inner(self) -> int:
        """The dimension that is contiguous in shared memory: that of the lanes, or of a thread's runs."""
        dimensions = range(len(self.extents) - 1, -1, -1)
        moving = (var for var, lanes in self.usage.lanes.items() if lanes.any() or var in self.usage.runs)
        followed = (d for var in moving for d in dimensions if self.group.dimensions[d].follows(var))
        return next(followed, next((d for d in dimensions if self.extents[d] > 1), 0))

    @functools.cached_property
    def run(self) -> int:
        """How many adjacent cells a thread reads at once."""
        match self.group.dimensions[self.inner].form:
            case ((var, 1),) if not self.group.writes:
                return vector_width(self.usage.runs.get(var, 1), self.group.array.type.size)
        return 1

    @functools.cached_property
    def pitches(self) -> tuple[int, ...]:
        pitches, pitch = {self.inner: 1}, self.extents[self.inner] + self.padding
        for d in reversed(range(len(self.extents))):
            if d != self.inner:
                pitches[d], pitch = pitch if self.extents[d] > 1 else 0, pitch * self.extents[d]
        return tuple(pitches[d] for d in range(len(self.extents)))

    @property
    def cells(self) -> int:
        count = (
            math.prod(self.extents) // self.extents[self.inner] * (self.extents[self.inner] + self.padding)
        )
        return -(-count // 4) * 4

    @property
    def bytes(self) -> int:
        return self.cells * self.group.array.type.size

    @property
    def in_passes(self) -> bool:
        """Whether it is copied in a loop, as a large exact copy is, since that tests each cell."""
        return self.exact and math.prod(self.extents) > _MOST_ROUNDS * self.usage.threads

    def rounds(self, width: int) -> int:
        """The loads that each thread has under way at once."""
        return _PASS_ROUNDS if self.in_passes else -(-math.prod(self.extents) // (width * self.usage.threads))

    @property
    def words(self) -> int:
        """The registers through which each thread copies it."""
        return self.rounds(self.width) * self.width * -(-self.group.array.type.size // _WORD)

    @functools.cached_property
    def sectors(self) -> int:
        cells = np.indices(self.extents).reshape(len(self.extents), -1)
        once = _sectors(self.group, [c + low for c, low in zip(cells, self.lows, strict=True)])
        return 2 * once if self.group.writes else once

    def stores_packed(self, width: int) -> bool:
        return self.pitches[-1] == 1 and all(pitch % width == 0 for pitch in self.pitches[:-1])

    def _cell(self, coordinates: Seq[Lanes]) -> Lanes:
        return np.dot(self.pitches, np.array(coordinates))  # type: ignore[no-any-return]

    def _copy_conflicts(self, width: int) -> int:
        first = np.arange(min(WARP, math.prod(self.extents) // width)) * width
        cells, size = self._cell(np.unravel_index(first, self.extents)), self.group.array.type.size
        return (
            _conflicts(cells, size, width)
            if self.stores_packed(width)
            else _conflicts(cells, size, 1) * width
        )

    @functools.cached_property
    def cost(self) -> tuple[int, ...]:
        reads = _conflicts(
            self._cell(self.usage.coordinates(self.group)), self.group.array.type.size, self.run
        )
        return reads, self._copy_conflicts(self.width), -self.width, self._copy_conflicts(1), self.padding


def boxes_for(group: Group, usage: Usage, exact: bool) -> list[Buffer]:
    """A group's box, and then the same widened to whole vectors if it can be copied in those."""
    lows, extents = zip(*group.spans(usage.sizes), strict=True)

    def widened(multiple: int, excess: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        lead = (lows[-1] + excess) % multiple
        return (*lows[:-1], lows[-1] - lead), (*extents[:-1], -(-(extents[-1] + lead) // multiple) * multiple)

    if exact:  # The cells that this adds are never copied, but no warp then splits a sector.
        return [
            Buffer(
                group,
                usage,
                exact,
                *widened(SECTOR_BYTES // group.array.type.size if extents[-1] > WARP else 1, 0),
            )
        ]
    found = [Buffer(group, usage, exact, lows, extents)]
    width = min(4, VECTOR_BYTES // group.array.type.size)
    starts = all(var in usage.round for var, _ in group.dimensions[-1].form)
    if starts and extents[-1] >= width and (aligned := group.alignment(width, usage.fixed)):
        found.append(Buffer(group, usage, exact, *widened(width, aligned[0]), width, aligned[1]))
    return found


def laid_out(boxes: Seq[Buffer]) -> Buffer:
    """The box and the padding with the fewest conflicts. Runs must stay aligned."""
    padded = (
        Buffer(b.group, b.usage, b.exact, b.lows, b.extents, b.width, b.aligned, padding)
        for b in boxes
        for padding in range(9 if math.prod(b.extents) > b.extents[b.inner] else 4)
        if (b.extents[b.inner] + padding) % b.run == 0
    )
    return min(padded, key=lambda buffer: buffer.cost)


@dataclass
class Staging:
    """The `sizes` of a stage's loops, and its buffers. If it is `double`, there are two of each."""

    sizes: dict[Member, int]
    buffers: list[Buffer] = field(default_factory=list)
    double: bool = False

    @property
    def bytes(self) -> int:
        return sum(buffer.bytes for buffer in self.buffers) * (2 if self.double else 1)

    def fits(self, room: int, words: int) -> bool:
        """Whether it needs at most so many bytes of shared memory, and registers for its copies."""
        return self.bytes <= room and sum(buffer.words for buffer in self.buffers) <= words
