"""Finds the cone within which the dependences of a time loop stay, which is what lets it be tiled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import islpy as isl

from polymagic.schedule.images import image
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Member, parts
from polymagic.scop.affine import number
from polymagic.scop.budget import memoised
from polymagic.scop.model import OUT, Dependence, Statement

_STEEPEST, _NARROWEST = 8, 64


@dataclass(frozen=True)
class Cone:
    """A dependence moves along `space` by at most `slope` for each sweep that it spans.

    An instance is where the element is that it writes. `results` has what the deepest statement writes, and
    `axis` is the dimension of that along which `space` lies. If the two ends of `space` are neighbours,
    `ring` has its first place and its length.
    """

    space: Member
    slope: int
    results: isl.Map
    axis: int
    ring: tuple[isl.PwAff, isl.PwAff] | None = None


def cone_of(node: Node) -> Cone | str:
    """The cone of a loop whose body is a sequence of sweeps, or why it has none."""
    sweeps = tuple(part.statements for part in parts(node.loop.child))
    return _cone(node.loop.member, sweeps, node.dependences)


@memoised
def _cone(
    time: Member, sweeps: Sequence[Sequence[Statement]], dependences: Sequence[Dependence]
) -> Cone | str:
    results = {}
    for s in (s for sweep in sweeps for s in sweep):
        if (found := _result(s)) is None:
            return f"{s.name} does not write one element of an array in each iteration"
        results[s] = found
    deepest = max(results, key=lambda s: len(s.loops))
    main = results[deepest]
    # The first dimension that one sweep goes along, counted from the end.
    gaps = main.reverse().apply_range(time.of[deepest].eq_map(time.of[deepest])).apply_range(main).deltas()
    long = (d for d in range(main.dim(OUT)) if not gaps.dim_max_val(d).lt(number(_NARROWEST)))
    if (axis := next(long, None)) is None or any(
        each.dim(OUT) < main.dim(OUT) - axis for each in results.values()
    ):
        return "its statements do not all sweep along one long dimension"
    place = {s: each.dim_min(each.dim(OUT) - main.dim(OUT) + axis) for s, each in results.items()}
    count = {
        s: time.of[s].scale_val(number(len(sweeps))).add_constant_val(number(k))
        for k, sweep in enumerate(sweeps)
        for s in sweep
    }

    def stays_within(slope: int, laps: Sequence[isl.PwAff]) -> bool:
        """Whether each dependence does, once its sink is moved by one of the `laps`."""
        for d in dependences:
            early, late = (count[s].scale_val(number(slope)) for s in (d.source, d.sink))
            outside = d.relation
            for lap in laps:
                here, there = place[d.source], place[d.sink].add(lap.insert_domain(d.sink.domain.get_space()))
                inside = (
                    early.add(here).le_map(late.add(there)).intersect(early.sub(here).le_map(late.sub(there)))
                )
                outside = outside.subtract(inside)
            if not outside.is_empty():
                return False
        return True

    places = image({s: s.domain for s in place}, [space := Member("x", place)])
    length = places.dim_max(0).sub(places.dim_min(0)).add_constant_val(number(1))
    none = length.sub(length)
    for laps in ([none], [none, length, length.neg()]):
        if stays_within(_STEEPEST, laps):
            slope = next(each for each in range(1, _STEEPEST + 1) if stays_within(each, laps))
            return Cone(space, slope, main, axis, (places.dim_min(0), length) if laps[1:] else None)
    return f"an element depends on one more than {_STEEPEST} places away, or in the same sweep"


def _result(statement: Statement) -> isl.Map | None:
    writes = (
        a for a in statement.accesses if a.write and a.index and a.exact and a.counters == statement.counters
    )
    return next((a.relation for a in writes if statement.domain.is_subset(a.relation.domain())), None)
