"""The threads of a kernel whose loops the source itself puts on blocks and threads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import islpy as isl
import numpy as np

from polymagic.lower.gpu.placement import Placement
from polymagic.schedule.tree import Member
from polymagic.scop.model import IN, OUT, Loop, Scop, Statement, iterations
from polymagic.views.model.points import Coordinates, Point, bounds, chosen, mesh, shape_of
from polymagic.views.model.sample import Sample
from polymagic.views.model.threads import Kernel, Launch, Numbers

# A thread loop that is longer than its block goes round again. This many of its trips are looked at.
_MOST_TRIPS = 1 << 17


def _runs(scop: Scop, loop: Loop) -> isl.Map:
    """From the counters around a loop to the values of its own."""
    return isl.Map.from_range(scop.domains[loop]).move_dims(IN, 0, OUT, 0, loop.depth)


def _trips(placement: Placement, processor: str) -> Member:
    """What is in no loop on this axis is left to its first block or thread."""
    scop, of, names = placement.region.scop, dict[Statement, isl.PwAff](), []
    for s in placement.statements:
        of[s] = isl.PwAff.from_aff(isl.Aff.zero_on_domain(isl.LocalSpace.from_space(s.domain.get_space())))
        for loop in s.loops:
            if loop.source in placement.directed and loop.source and loop.source.processor == processor:
                starts = iterations(s, loop.depth).apply_range(_runs(scop, loop))
                of[s] = s.dimension(loop.depth).sub(starts.lexmin_pw_multi_aff().get_pw_aff(0))
                names.append(loop.source.name)
    return Member(", ".join(dict.fromkeys(names)), of)


def is_modelled(placement: Placement) -> bool:
    """Whether the model has all the loops, and the number of blocks is known before the launch."""
    scop = placement.region.scop
    loops = [loop for loop in scop.domains if loop.source in placement.directed]
    runs = [_runs(scop, loop) for loop in loops if loop.source and "block" in str(loop.source.processor)]
    return {loop.source for loop in loops} == set(placement.directed) and all(
        each.is_equal(isl.Map.from_domain_and_range(each.domain(), each.range())) for each in runs
    )


class DirectedKernel(Kernel):
    """Each axis has two members: the trips of its loop over blocks, and of its loop over threads."""

    def __init__(self, placement: Placement) -> None:
        used = max("xyz".index(str(loop.processor)[-1]) for loop in placement.directed)
        axes = (
            tuple(_trips(placement, f"{what}.{side}") for what in ("block", "thread"))
            for side in "xyz"[: used + 1]
        )
        super().__init__(placement, tuple(axes))

    def spans(self) -> dict[Member, int]:
        return {
            member: span
            for (block, thread), size in zip(self.axes, self.block, strict=False)
            for member, span in ((block, 1), (thread, -(-size // 4)))
        }

    def loops_on(self, d: int) -> str:
        return self.axes[d][0].name

    def launch(self, sample: Sample, outer: Point) -> Launch:
        return DirectedLaunch(self, sample)


class DirectedLaunch(Launch):
    def __init__(self, kernel: Kernel, sample: Sample) -> None:
        points = sample.fix(kernel.occupied)
        self._sides = dict(zip(kernel.spread, bounds(points), strict=True))
        super().__init__(kernel, sample, (), [self._sides[block].stop for block, _ in kernel.axes])

    def owners(self, spread: Coordinates) -> tuple[list[Any], Any]:
        kernel, values = self.kernel, dict(zip(self.kernel.spread, spread, strict=True))
        blocks: list[Any] = [0, 0, 0]
        number: Any = 0
        for d, (block, thread) in reversed(list(enumerate(kernel.axes))):
            blocks[d] = values[block]
            number = number * kernel.block[d] + values[thread] % kernel.block[d]
        return blocks, number

    def cover(self, blocks: Sequence[range]) -> Numbers:
        kernel, sides = self.kernel, dict(self._sides)
        most = int(_MOST_TRIPS ** (1 / len(kernel.axes)))
        for (block, thread), own, size in zip(kernel.axes, blocks, kernel.block, strict=False):
            sides[block], sides[thread] = own, sides[thread][: max(size, most)]
        at = mesh(list(sides.values()))
        return chosen(at, np.ones(shape_of(at), bool))
