"""Chooses a kernel's tile, the lengths of its strips, and what goes to shared memory."""

from __future__ import annotations

import math
from collections.abc import Iterator
from collections.abc import Sequence as Seq
from dataclasses import dataclass

from polymagic.ir.traverse import assigned, mentioned
from polymagic.machine.gpu import BLOCK, VECTOR_BYTES, WARP
from polymagic.machine.operations import count
from polymagic.schedule.capabilities import is_indivisible
from polymagic.schedule.footprints.buffers import (
    Buffer,
    Staging,
    Usage,
    boxes_for,
    direct_sectors,
    laid_out,
    stageable,
    usage_of,
)
from polymagic.schedule.footprints.references import Group
from polymagic.schedule.footprints.space import Untileable
from polymagic.schedule.footprints.stages import Outline, Stage
from polymagic.schedule.tiling import Share, Tiling
from polymagic.schedule.tree import Member
from polymagic.scop.model import Scop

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
# The most operations in a product's iteration for which its thread needs no more than 128 registers.
_LEAN_OPERATIONS = 3


@dataclass
class Weighed:
    """A staging with its modelled `traffic`, in sectors for each iteration, and its factor of `saving`.

    It is `complete` if it has every group that gains.
    """

    staging: Staging
    complete: bool = True
    saving: float = 1
    traffic: float = 0

    @property
    def conflicts(self) -> int:
        return sum(sum(buffer.cost[:2]) for buffer in self.staging.buffers)


def _weighed(staging: Staging, stage: Stage, usage: Usage, complete: bool) -> Weighed:
    direct = {group: direct_sectors(group, usage) for group in stage.groups}
    sectors = max(1, sum((direct | {buffer.group: buffer.sectors for buffer in staging.buffers}).values()))
    return Weighed(
        staging, complete, sum(direct.values()) / sectors, sectors / math.prod(usage.sizes.values())
    )


@dataclass
class Choice:
    """A tiling, what each stage keeps in shared memory, and `why` the tile has this shape.

    It `is_product` if operands are used again along two loops. So many blocks can `occupy` a multiprocessor.
    """

    tiling: Tiling
    stagings: dict[Stage, Weighed]
    why: str = ""
    is_product: bool = False
    occupy: int = 1

    @property
    def is_complete(self) -> bool:
        return all(each.complete for each in self.stagings.values())


class Chooser:
    """Weighs the tiles that a kernel could have, within a `budget` of shared memory.

    `members` may be tiled, and are on x, y and z in turn. The outline's others have a block each.
    """

    def __init__(self, outline: Outline, members: Seq[Member], scop: Scop, budget: int) -> None:
        self._outline, self._members, self._budget, self._main = outline, members, budget, outline.main
        self._counters = [outline.space.counter(member) for member in members]
        self._written = {g: outline.is_written(g) for stage in outline.stages for g in stage.groups}
        code, main = outline.code(), self._main
        held = [*outline.accumulators, *(group for group in main.steady if group.writes and main.members)]
        own = [var.type for var in assigned(code) if var in scop.private] + [
            group.array.type for group in held
        ]
        most = min(
            _OWN_WORDS // max(1, sum(-(-type.size // 4) for type in own)),
            _OPERATIONS // (1 + max(count(outline.bodies[s]).arithmetic for s in main.tree.statements)),
            4 * _OPERATIONS // (1 + count(code).arithmetic),
        )
        # The most iterations for a thread.
        self._most = 1 if is_indivisible(scop, list(outline.paths)) else max(1, most)

    def choose(self) -> Choice:
        """Choose the tile for loops whose iterations are independent."""
        groups = self._main.groups
        asked = any(self._outline.promotion(group.references) for group in groups)
        if not self._main.strips or self._is_folded():
            choices = [
                self.fitted(tiling, "neighbours overlap, or lie across memory")
                for tiling in self._neighbour_tiles()
            ]
            choice = min(choices, key=lambda c: (not c.is_complete, round(c.stagings[self._main].traffic, 2)))
            return choice if choice.stagings[self._main].saving >= _WHOLE_GAIN or asked else self._unstaged()
        x, y = self._counters[0], next(iter(self._counters[1:]), None)
        if y and all(any(g.follows(a) and not g.follows(b) for g in groups) for a, b in ((x, y), (y, x))):
            choice = self._first_complete(self._register_tiles(), "operands are used again along both loops")
            choice.is_product, choice.occupy = True, 2 if self._is_lean(choice) else 1
        elif any(g.follows(x) and (not y or g.follows(y)) for g in groups):
            why = "nothing is read twice, so many loads must be under way for few iterations"
            choice = self.fitted(self._tiling([Share(WARP)], copiers=3 * WARP), why)
        else:
            shares = [Share(WARP), Share(BLOCK // WARP)] if y else [Share(BLOCK // 2)]
            choice = self.fitted(self._tiling(shares), "all the threads read the same elements")
        if not (asked or any(each.staging.buffers for each in choice.stagings.values())):
            raise Untileable("no array gains from shared memory")
        return choice

    def wavefront(self, sizes: Seq[int] | None) -> Choice:
        """A thread for each iteration of all loops but the outline's first. `sizes` are the user's tile."""
        rank = len(self._outline.members)
        tilings = []
        for depth, *sides in (
            [sizes] if sizes else [[side] * rank for side in ((64, 32) if rank == 2 else (16, 8))]
        ):
            shares = dict(zip(self._members, map(Share, reversed(sides)), strict=True))
            tilings.append(Tiling(shares, max(0, BLOCK - sides[0]) if rank == 2 else 0, depth=depth))
        return self._first_complete(tilings, "the largest tile whose elements fit in shared memory")

    def fitted(self, tiling: Tiling, why: str = "") -> Choice:
        """This tiling, with the best strips and buffers for it."""
        stages = self._outline.stages
        takers = [stage for stage in stages if stageable(self._outline, stage)]
        whole = self._budget if self._main.strips or not self._outline.independent else _FLAT_BYTES
        share = min(whole, self._budget) // max(1, len(takers))
        return Choice(tiling, {s: self._staging(s, tiling, share if s in takers else 0) for s in stages}, why)

    def _first_complete(self, tilings: Seq[Tiling], why: str) -> Choice:
        for tiling in tilings:
            if (choice := self.fitted(tiling, why)).is_complete:
                break
        return choice

    def _is_lean(self, choice: Choice) -> bool:
        """Whether a product's thread has as many results as it may, and holds little else.

        That takes two operands, a simple update, and one inner loop with the same range in every tile.
        """
        outline, main = self._outline, self._main
        operations = sum(count(outline.bodies[s]).arithmetic for s in main.tree.statements)
        inner = [member for stage in outline.stages for member in stage.members]
        if len(choice.tiling.points) < _OWN_WORDS or operations > _LEAN_OPERATIONS or len(inner) > 1:
            return False
        side, _, _ = outline.range(inner[0], main.tree.statements, (), outline.space.box(choice.tiling.sizes))
        is_steady = mentioned((side.first, side.stop)).isdisjoint(map(outline.space.origin, self._members))
        return is_steady and len(choice.stagings[main].staging.buffers) == len(main.groups) == 2

    def _tiling(self, shares: Seq[Share], copiers: int = 0) -> Tiling:
        return Tiling(dict(zip(self._members, shares, strict=False)), copiers)

    def _is_folded(self) -> bool:
        """Whether some subscript adds a loop of the tile to another, as a convolution's does."""
        forms = (d.form for group in self._main.groups for d in group.dimensions)
        return any(len(form) > 1 and any(var in self._counters for var, _ in form) for form in forms)

    def _neighbour_tiles(self) -> list[Tiling]:
        """A warp along x, and for each thread a few iterations, which on y and z are neighbours."""
        if len(self._members) == 1:
            return [self._tiling([Share(BLOCK, n)]) for n in (8, 4, 2, 1) if n <= self._most]
        shapes = [(2, 4, 1), (4, 2, 1), (1, 4, 1), (1, 2, 1), (1, 1, 1)]
        if len(self._members) > 2:
            shapes += [(2, 1, 4), (1, 1, 8), (1, 2, 4), (1, 1, 4)]
        return [
            self._tiling([Share(WARP, x), Share(BLOCK // WARP, y, y), Share(1, z, z)][: 3 if z > 1 else 2])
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
        if main.members or len(self._outline.stages) > 1 or self._most < 4:
            raise Untileable("shared memory would save little traffic")
        moving = [group for group in main.steady if group.follows(x)]
        served = {reference for group in main.steady for reference in group.references}
        found = [
            r for each in self._outline.references.values() for r in each if r.regular and r.follows([x])
        ]
        width = self._width(moving)
        packed = served.issuperset(found) and all(g.runs_along(x, width, set()) for g in moving) and width > 1
        along = 4 if len(self._members) == 1 or not packed else width
        across = min(8, self._most) // along
        shares = [
            Share(BLOCK if len(self._members) == 1 else WARP, along, width if packed else 1),
            Share(BLOCK // WARP, across, across),
        ]
        return Choice(
            self._tiling(shares), {}, "nothing is used again, so each thread keeps several loads under way"
        )

    def _lengths(self, stage: Stage, tiling: Tiling) -> Iterator[dict[Member, int]]:
        each = len(tiling.points) * math.prod(stage.short.values())
        tiles = {member: self._outline.directives[member].tile for member in stage.strips}
        asked = {member: size for member, size in tiles.items() if 0 < size <= _STRIPS[0]}
        for length in (
            ([n for n in _STRIPS if n * each <= _STRIP_POINTS] or _STRIPS[-1:]) if stage.strips else (0,)
        ):
            sizes = dict.fromkeys(stage.strips, length)
            if len(stage.strips) > 1:
                sizes = (
                    dict.fromkeys(sizes, min(length, 16))
                    if self._is_folded()
                    else {**sizes, stage.strips[0]: 1}
                )
            yield sizes | asked | stage.short

    def _staging(self, stage: Stage, tiling: Tiling, budget: int) -> Weighed:
        """The longest strips at which all groups that gain fit, or the next if that avoids conflicts."""
        lengths = list(self._lengths(stage, tiling))
        if not budget:
            return Weighed(Staging(lengths[0]))
        fitting = filter(None, (self._stage_all(stage, tiling, sizes, budget) for sizes in lengths))
        if (first := next(fitting, None)) is None:
            return self._stage_some(stage, tiling, lengths[-1], budget)
        second = next(fitting, None) if first.conflicts else None
        return second if second and not second.conflicts else first

    def _stage_all(
        self, stage: Stage, tiling: Tiling, sizes: dict[Member, int], budget: int
    ) -> Weighed | None:
        usage = usage_of(self._outline, stage, tiling, sizes)
        wanted = self._wanted(stage, usage, tiling)
        double = bool(stage.strips) and not any(boxes[0].exact for boxes in wanted)
        if not Staging(sizes, [boxes[0] for boxes in wanted], double).fits(budget, _COPY_WORDS):
            return None
        staging = Staging(sizes, [laid_out(boxes) for boxes in wanted], double)
        return _weighed(staging, stage, usage, complete=True) if staging.fits(budget, _COPY_WORDS) else None

    def _stage_some(self, stage: Stage, tiling: Tiling, sizes: dict[Member, int], budget: int) -> Weighed:
        usage, staging = usage_of(self._outline, stage, tiling, sizes), Staging(sizes)
        wanted = self._wanted(stage, usage, tiling)
        for boxes in sorted(
            wanted, key=lambda boxes: boxes[0].sectors / direct_sectors(boxes[0].group, usage)
        ):
            if (larger := Staging(sizes, [*staging.buffers, laid_out(boxes)])).fits(budget, _COPY_WORDS):
                staging = larger
        return _weighed(staging, stage, usage, complete=False)

    def _wanted(self, stage: Stage, usage: Usage, tiling: Tiling) -> list[list[Buffer]]:
        """The possible boxes of each group that gains from one."""
        # Copiers hide the latency of whatever they copy, and a wavefront's steps wait for every load.
        gain, found = 1 if tiling.copiers or not self._outline.independent else _GAIN, []
        for group in stageable(self._outline, stage):
            boxes, asked = (
                boxes_for(group, usage, self._written[group]),
                self._outline.promotion(group.references),
            )
            if boxes[0].bytes > _HOPELESS * self._budget or asked == "unstage":
                continue
            if asked == "stage" or direct_sectors(group, usage) >= gain * boxes[0].sectors:
                found.append(boxes)
        return found
