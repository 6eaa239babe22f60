"""Which thread of which launch runs each iteration, and the other way about, from a kernel's placement."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import islpy as isl
import numpy as np
from numpy.typing import NDArray

from polymagic.codegen.targets import CUDA_LIMITS
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, evaluate
from polymagic.ir.traverse import rewrite
from polymagic.ir.types import I64, Number
from polymagic.lower.gpu.grid import MOST_BLOCKS
from polymagic.lower.gpu.placement import Placement
from polymagic.schedule.images import image, within
from polymagic.schedule.tiling import Share
from polymagic.schedule.tree import Member
from polymagic.scop import boxes
from polymagic.scop.model import Statement, tuple_of
from polymagic.scop.native import LARGEST_PARAMETER, Native
from polymagic.views.model.points import Coordinates, Point, bounds, chosen, mesh, shape_of
from polymagic.views.model.sample import Sample

Numbers = NDArray[np.int64]


class Kernel:
    """A *spot* has a value for each of the `members`: the host's, and then those on z, y and x.

    All instances at one spot run in one thread. `spots` maps each statement's instances to theirs.
    """

    def __init__(self, placement: Placement, axes: tuple[tuple[Member, ...], ...]) -> None:
        self.placement, self.name, self.block = placement, placement.kernel, placement.block
        # A team's lanes are one more loop, within the rows or on an axis beside them.
        self._lane = placement.lanes.member if placement.lanes else None
        if self._lane:
            rows = sum(axes, ())
            axes = ((*rows, self._lane),) if self.block[1] == 1 else (rows, (self._lane,))
        self.outer, self.axes, self.tiling = placement.outer, axes, placement.tiling
        self.tile = placement.tile
        self.spread = [member for axis in reversed(self.axes) for member in axis]
        self.members = [*self.outer, *self.spread]
        # A wavefront's tiles also have an origin along the loop that its launches decide.
        self.is_wavefront = any(member not in self.spread for member in placement.origins)
        self.sizes = dict.fromkeys(self.spread, 1) | (self.tiling.sizes if self.tiling else {})
        self.takes = (1, 1, 1) if self.tiling else self.block
        self.spots = {
            s: tuple_of(s.domain, [member.of[s] for member in self.members]) for s in placement.statements
        }
        self.occupied = functools.reduce(isl.Set.union, (m.range() for m in self.spots.values())).coalesce()

    def spans(self) -> dict[Member, int]:
        """How many iterations a block has, along the loops of which it may have several."""
        spans = {
            axis[-1]: takes * self.sizes[axis[-1]] for axis, takes in zip(self.axes, self.takes, strict=False)
        }
        return spans | (dict(self.placement.origins) if self.is_wavefront else {})

    def loops_on(self, d: int) -> str:
        return ", ".join(member.name for member in self.axes[d] if member is not self._lane)

    @functools.cached_property
    def _box(self) -> tuple[dict[str, ir.Var], dict[Member, boxes.Side]]:
        """The mapping's own, which may be larger than the least around the iterations, and its variables."""
        hosts = [f"h{level}" for level in range(len(self.outer))]
        names = [*self.placement.region.scop.parameters.names.values(), *hosts]
        variables = {name: ir.Var(name, I64) for name in names}
        native = Native({name: (var, LARGEST_PARAMETER) for name, var in variables.items()})
        members = [
            member.tiles(self.sizes[member]) if self.is_wavefront else member for member in self.spread
        ]
        points = image(within({s: s.domain for s in self.spots}, self.outer, hosts), members)
        return variables, {member: boxes.side(points, d, native) for d, member in enumerate(self.spread)}

    def launch(self, sample: Sample, outer: Point) -> Launch:
        variables, sides = self._box
        values = {**sample.params, **{f"h{level}": value for level, value in enumerate(outer)}}
        known: dict[ir.Var, Number] = {var: values[name] for name, var in variables.items()}
        ranges = {}
        for member, side in sides.items():
            first, stop = (int(evaluate(end, known) or 0) for end in (side.first, side.stop))
            size, multiple = self.sizes[member], self.placement.origins.get(member, 1)
            first, stop = (first * size, stop * size) if self.is_wavefront else (first, stop)
            ranges[member] = range(first // multiple * multiple, stop, size)
        if lanes := self.placement.lanes:
            ranges[lanes.member] = range(lanes.count)
        counts = (math.prod(len(ranges[member]) for member in axis) for axis in self.axes)
        blocks = [-(-count // takes) for count, takes in zip(counts, self.takes, strict=False)]
        return Launch(self, sample, outer, blocks, ranges)

    def runs(self, sample: Sample, outer: Point) -> bool:
        """Whether the host launches it at these counters, rather than another kernel of its statements."""
        placement = self.placement
        counters = {
            var: k for var, k in zip(placement.counters, outer, strict=False) if isinstance(var, ir.Var)
        }
        holds = sample.decides(placement.condition, counters)
        return not placement.is_alternative if holds is None else holds

    def shares(self, sample: Sample) -> dict[Member, Share]:
        """Arrays are taken to start at aligned addresses, but the sizes may leave their rows unaligned."""
        shares = dict(self.tiling.shares) if self.tiling else {}
        if self.tiling and self.tiling.packed and not self.is_aligned(sample):
            x = self.axes[0][-1]
            shares[x] = Share(shares[x].threads, shares[x].points)
        return shares

    def is_aligned(self, sample: Sample) -> bool:
        tests = self.tile.alignments if self.tile else []
        at_zero = (rewrite(test, lambda n: ZERO if isinstance(n, ir.Address) else n) for test in tests)
        return all(sample.evaluate(test) != 0 for test in at_zero)

    def launches(self, sample: Sample, most: int) -> tuple[list[Point], bool]:
        """The host's counters at the first launches, and whether those are all."""
        points = sample.fix(self.launched)
        if points.is_empty():
            return [], True
        whole, room, window = bounds(points), 16 * most, list[range]()
        for side in reversed(whole):
            window.insert(0, side[: max(1, room)])
            room //= len(window[0])
        at = mesh(window)
        every = map(tuple, chosen(at, sample.holds(self.launched, at)).tolist())
        found = list(itertools.islice((each for each in every if self.runs(sample, each)), most + 1))
        return found[:most], window == whole and len(found) <= most

    @functools.cached_property
    def launched(self) -> isl.Set:
        """The host's iterations, of which a few may have no instance."""
        return image({s: s.domain for s in self.spots}, self.outer)

    def spot(self, sample: Sample, statement: Statement, at: Coordinates) -> list[Numbers]:
        return [sample.value(member.of[statement], at) for member in self.members]


@dataclass(frozen=True)
class Thread:
    """`number` is its place in its block, with x changing fastest. Where blocks stride, it is looked at once
    its block has gone so many blocks `further` along x, y and z."""

    kernel: Kernel
    outer: Point
    block: Point
    number: int
    further: Point = (0, 0, 0)

    @property
    def index(self) -> Point:
        return tuple(int(k) for k in np.unravel_index(self.number, self.kernel.block[::-1]))[::-1]

    def group(self, scope: str) -> range:
        """The numbers of itself, of its "warp" or of its "block"."""
        threads = math.prod(self.kernel.block)
        size = {"warp": CUDA_LIMITS.warp, "block": threads}.get(scope, 1)
        return range(threads)[self.number // size * size :][:size]


class Launch:
    """`blocks` would cover the iterations, and `grid` is less where the blocks have to stride. `ranges` has
    where each tile, or each iteration, starts along each loop."""

    def __init__(
        self,
        kernel: Kernel,
        sample: Sample,
        outer: Point,
        blocks: Sequence[int],
        ranges: Mapping[Member, range] | None = None,
    ) -> None:
        self.kernel, self.outer, self.sample = kernel, outer, sample
        self.blocks, self.ranges, self.shares = (*blocks, 1, 1, 1)[:3], ranges or {}, kernel.shares(sample)
        most = kernel.placement.most_blocks
        allowed, grid = (most and sample.evaluate(most)) or MOST_BLOCKS, []
        for side, limit in zip(self.blocks, CUDA_LIMITS.grid, strict=True):
            grid.append(max(1, min(side, allowed, limit)))
            allowed //= grid[-1]
        self.grid = tuple(grid)

    def owners(self, spread: Coordinates) -> tuple[list[Any], Any]:
        """The block's x, y and z if none strode, and the thread's number, at values of the `spread` loops."""
        kernel, values = self.kernel, dict(zip(self.kernel.spread, spread, strict=True))
        blocks: list[Any] = [0, 0, 0]
        number: Any = 0
        for d, axis in reversed(list(enumerate(kernel.axes))):
            flat: Any = 0
            for member in axis:
                steps = self.ranges[member]
                step, offset = divmod(values[member] - steps.start, steps.step)
                flat = flat * len(steps) + step
            blocks[d] = flat // kernel.takes[d]
            thread = (
                self.shares[axis[-1]].owner(offset) if axis[-1] in self.shares else flat % kernel.takes[d]
            )
            number = number * kernel.block[d] + thread
        return blocks, number

    def thread(self, spread: Sequence[int]) -> Thread:
        blocks, number = self.owners(spread)
        own = tuple(int(block) % side for block, side in zip(blocks, self.grid, strict=True))
        further = tuple(int(block) - each for block, each in zip(blocks, own, strict=True))
        return Thread(self.kernel, self.outer, own, int(number), further)

    def cover(self, blocks: Sequence[range]) -> Numbers:
        """The spots of a box of blocks before any stride: a row each, without the host's values."""
        kernel = self.kernel
        spans = [kernel.spans()[axis[-1]] for axis in kernel.axes]
        sides = [
            range(side.start * span, side.stop * span) for side, span in zip(blocks, spans, strict=False)
        ]
        values, inside = {}, np.True_
        for axis, place in zip(kernel.axes, mesh(sides[::-1])[::-1], strict=True):
            flat, offset = divmod(place, kernel.sizes[axis[-1]])
            for member in reversed(axis):
                steps = self.ranges[member]
                flat, step = divmod(flat, max(1, len(steps)))
                values[member], offset = steps.start + step * steps.step + offset, np.zeros_like(offset)
            inside = inside & (flat == 0)
        at = [values[member] for member in kernel.spread]
        return chosen(at, np.broadcast_to(inside, shape_of(at)))

    def cover_of(self, thread: Thread, scope: str) -> Numbers:
        found, group = (
            self.cover([range(k + n, k + n + 1) for k, n in zip(thread.block, thread.further, strict=True)]),
            thread.group(scope),
        )
        numbers = np.broadcast_to(self.owners(list(found.T))[1], len(found))
        return found[(group.start <= numbers) & (numbers < group.stop)]

    def working(self, spots: Numbers) -> Numbers:
        """Those that have instances."""
        return spots[
            np.broadcast_to(self.sample.holds(self.kernel.occupied, [*self.outer, *spots.T]), len(spots))
        ]
