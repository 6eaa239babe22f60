"""What is explored: a program's pipeline under one schedule. It keeps neither the program nor its arrays."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from polymagic.compiled.pipeline import Stages
from polymagic.options import Options
from polymagic.report.plan import Plan, make_plan
from polymagic.runtime.arguments.signature import Arguments
from polymagic.schedule import steps
from polymagic.scop.model import Statement
from polymagic.scop.regions import Region
from polymagic.tuning.tunable import TunableFunction
from polymagic.views.model.region_plan import Study, leaders, title_of
from polymagic.views.model.timer import Bench


@dataclass(frozen=True, eq=False)
class Subject:
    title: str
    source: str
    options: Options
    stages: Stages
    arguments: Arguments | None
    bench: Bench
    # What has been worked out so far.
    listings: dict[str, list[dict[str, Any]]] = field(default_factory=dict, init=False)
    _studies: dict[Region, Study] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        program: TunableFunction,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        bench: Bench | None = None,
    ) -> Subject:
        """This builds no stage."""
        stages, arguments = program.inspect(args, kwargs)
        bench = bench or Bench()
        if arguments:
            bench.offer(program, args, kwargs)
            # A plan asks only about the arrays that are on a GPU already.
            arguments = replace(arguments, arrays={a: v for a, v in arguments.arrays.items() if v.on_device})
        return cls(program.title, program.source, program.options, stages, arguments, bench)

    @property
    def schedule(self) -> str:
        return steps.text(self.stages.steps)

    def scheduled(self, text: str) -> Subject:
        """Its plan raises `ScheduleError` if that schedule cannot be applied."""
        return replace(self, stages=self.stages.under(steps.parse(text)))

    def modelled_as(self, other: Subject) -> Subject:
        """With the regions of another, such as two nests that are one because it would fuse them."""
        stages = self.stages.under(self.stages.steps)
        stages.built[("model",)] = other.stages.model()
        return replace(self, stages=stages)

    @property
    def outline(self) -> list[list[str]]:
        """Where two schedules give the same, a selection under one means the same under the other."""
        return [
            [title_of(s) for s in region.scop.statements] for region in self.stages.model().regions.values()
        ]

    @functools.cached_property
    def plan(self) -> Plan:
        return make_plan(self.stages, self.arguments, self.options)

    @functools.cached_property
    def nests(self) -> list[tuple[Region, Statement]]:
        """What can be drawn: the leading statements of each region."""
        regions = self.stages.model().regions.values()
        return [(region, s) for region in regions for s in leaders(region.scop.statements)]

    @property
    def main(self) -> int:
        """The nest to show first: the deepest of those with the most loops on a grid."""
        axes = {s: len(each.axes) for each in self.stages.gpu().placements for s in each.statements}
        ranks = [(bool(axes.get(s)), not r.opened, len(s.loops), axes.get(s, 0)) for r, s in self.nests]
        return ranks.index(max(ranks))

    def study(self, region: Region) -> Study:
        if region not in self._studies:
            mapped, scalars = self.stages.gpu(), self.arguments.scalars if self.arguments else {}
            given = {var.name: int(value) for var, value in scalars.items() if not var.type.is_float}
            placements = [each for each in mapped.placements if each.region is region]
            self._studies[region] = Study(region, mapped.schedules.get(region), placements, given)
        return self._studies[region]
