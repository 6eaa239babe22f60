"""One region of a plan, with what all views ask of it: its kernels, its order and its sample sizes."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import walk
from polymagic.lower.gpu.placement import Placement
from polymagic.schedule.tree import as_written
from polymagic.schedule.value import Schedule
from polymagic.scop.budget import GaveUp
from polymagic.scop.model import Statement, loop_names, tuple_of
from polymagic.scop.regions import Region
from polymagic.views.model.directed import DirectedKernel, is_modelled
from polymagic.views.model.order import paths
from polymagic.views.model.points import Point, bounds
from polymagic.views.model.sample import Sample, Sizes
from polymagic.views.model.threads import Kernel

# For a size that no thread axis grows with, such as a number of time steps.
_SMALL = 16
MOST_LAUNCHES = 400


def line_of(statement: Statement) -> int | None:
    return statement.span.line if statement.span else None


def lines_of(statement: Statement) -> set[int]:
    return {span.line for node in walk(statement.body) if (span := getattr(node, "span", None))}


def title_of(statement: Statement) -> str:
    lines = sorted(lines_of(statement))
    where = f"lines {lines[0]} to {lines[-1]}" if len(lines) > 1 else "".join(f"line {k}" for k in lines)
    return f"{statement.name}, {where}" if where else statement.name


def leaders(statements: Sequence[Statement]) -> list[Statement]:
    """The statements whose loops give a picture its axes. Each other has some of a leader's loops."""
    found: list[Statement] = []
    for statement in sorted(statements, key=lambda s: -len(s.loops)):
        if statement.loops and not any(set(loop_names(statement)) <= set(loop_names(s)) for s in found):
            found.append(statement)
    return found


def unmapped(placement: Placement) -> str | None:
    """Why a placement does not say which thread has an iteration, if it does not."""
    if placement.directed and not is_modelled(placement):
        return f"{placement.kernel} follows the source's own mapping, whose loops only a run can count"
    if placement.most_blocks is None and placement.is_alternative:
        return "at these sizes several blocks share each row, and a later kernel merges their totals"
    if placement.most_blocks is None and not placement.directed:
        return f"the threads of {placement.kernel} take iterations in turn, each with a copy of the totals"
    return None


class RegionPlan:
    """One region's schedule and kernels, and the sizes at which to draw them.

    `given` has the sizes of a real call, which are used where they are small.
    """

    def __init__(
        self,
        region: Region,
        schedule: Schedule | None,
        placements: Sequence[Placement],
        given: Mapping[str, int],
    ) -> None:
        self.region, self.scop, self.placements, self._given = region, region.scop, placements, given
        schedule = schedule or Schedule(self.scop, as_written(self.scop, {}))
        self.sizes = Sizes(self.scop)
        self.paths = paths(schedule, {loop for each in placements for loop in each.directed})
        self.kernels = [
            DirectedKernel(each) if each.directed else Kernel(each, each.axes)
            for each in placements
            if not unmapped(each)
        ]
        self._usual = [kernel for kernel in self.kernels if not kernel.placement.is_alternative]
        self.kernel_of = {s: kernel for kernel in self._usual for s in kernel.spots}
        stored = (access.storage for access in self.scop.accesses())
        self.arrays = list(dict.fromkeys(each for each in stored if isinstance(each, ir.Array)))

    @functools.cached_property
    def usual_sizes(self) -> dict[str, int]:
        """The default sample sizes: two blocks and part of a third along each axis, if that has instances."""

        def count(values: dict[str, int]) -> int:
            sample = Sample(self.sizes, values)
            return sum(not sample.fix(s.domain).is_empty() for s in leaders(self.scop.statements))

        wanted, best = len(leaders(self.scop.statements)), (0, dict[str, int]())
        for values in self._candidates():
            if (found := count(values)) == wanted:
                return values
            best = max(best, (found, values), key=lambda pair: pair[0])
        if not best[0]:
            raise GaveUp("no small size has any iterations")
        return best[1]

    def _candidates(self) -> Iterator[dict[str, int]]:
        names = list(self.sizes.limits)
        sizes = dict.fromkeys(names, _SMALL) | self._for_blocks()
        yield {name: min(size, self._given.get(name, size)) for name, size in sizes.items()}
        yield sizes
        for size, spread in ((48, 8), (96, -8), (4096, 0), (0, 0), (1, 0)):
            yield {name: size + k * spread for k, name in enumerate(names)}
        yield {**sizes, **self._given}

    def _for_blocks(self) -> dict[str, int]:
        """Choose each size so that the thread axes that grow with it have a few blocks.

        A size is for the axes whose loops get longer when it grows. The deepest kernel has its way.
        """
        wanted: dict[str, int] = {}
        base = dict.fromkeys(self.sizes.limits, _SMALL)
        samples = {name: Sample(self.sizes, base | {name: 4 * _SMALL}) for name in ("", *self.sizes.used)}
        for kernel in sorted(self._usual, key=lambda k: (max(len(s.loops) for s in k.spots), len(k.axes))):
            spans, own = kernel.spans(), dict[str, int]()
            main = max(kernel.spots, key=lambda s: len(s.loops))
            values = tuple_of(main.domain, [member.of[main] for member in spans]).range()
            lengths = {
                name: [0] * len(spans) if points.is_empty() else [len(side) for side in bounds(points)]
                for name, points in ((name, sample.fix(values)) for name, sample in samples.items())
            }
            for d, span in enumerate(spans.values()):
                for name in self.sizes.used:
                    if (growth := lengths[name][d] - lengths[""][d]) > 0:
                        size = span * max(1, round(3 * _SMALL / growth))
                        own[name] = max(own.get(name, _SMALL), -(-size * 19 // 64) * 8)
            wanted |= own
        return wanted

    def launches(self, sample: Sample) -> tuple[list[tuple[Kernel, Point]], bool]:
        """The first launches in their order, and whether those are all."""
        found = [(kernel, *kernel.launches(sample, MOST_LAUNCHES)) for kernel in self.kernels]
        timed = []
        for number, (kernel, points, _) in enumerate(found):
            # A host loop stands where the first kernel inside it does.
            places = [
                next(k for k, other in enumerate(self.kernels) if member in other.outer)
                for member in kernel.outer
            ]
            for point in points:
                time = [each for pair in zip(places, point, strict=True) for each in pair]
                timed.append(([*time, number], kernel, point))
        timed.sort(key=lambda each: each[0])
        whole = len(timed) <= MOST_LAUNCHES and all(whole for *_, whole in found)
        return [(kernel, point) for _, kernel, point in timed[:MOST_LAUNCHES]], whole
