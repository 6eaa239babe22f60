"""What is explored: a program's pipeline under one schedule. It keeps neither the program nor its arrays."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from polymagic.compiled.pipeline import Pipeline
from polymagic.options import Options
from polymagic.report.plan import Plan, confined_to_cpu, make_plan
from polymagic.runtime.arguments.signature import Arguments
from polymagic.schedule import steps
from polymagic.scop.model import Statement
from polymagic.scop.regions import Region
from polymagic.tuning.tunable import TunableFunction
from polymagic.views.model.editing import laid_out
from polymagic.views.model.region_plan import RegionPlan, leaders, title_of
from polymagic.views.model.timer import CallTimer


@dataclass(frozen=True, eq=False)
class ExploredProgram:
    title: str
    source: str
    options: Options
    pipeline: Pipeline
    arguments: Arguments | None
    timer: CallTimer
    # The pipeline's steps as the user laid them out, with their comments.
    text: str
    # Of a call that runs in place, the pipeline is the largest piece's, and these tell of the rest.
    notes: tuple[str, ...] = ()
    # What has been worked out so far.
    listings: dict[tuple[str, str], list[dict[str, Any]]] = field(default_factory=dict, init=False)
    _region_plans: dict[Region, RegionPlan] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls,
        program: TunableFunction,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        timer: CallTimer | None = None,
    ) -> ExploredProgram:
        """Take a program and some arguments for exploring, building no stage unless it has a schedule."""
        split = program.split(args, kwargs)
        pipeline, arguments = (
            (split.main.pipeline, split.main.arguments) if split else program.inspect(args, kwargs)
        )
        timer = timer or CallTimer()
        if arguments:
            timer.offer(program, args, kwargs)
            # A plan asks only about the arrays that are on a GPU already.
            arguments = replace(arguments, arrays={a: v for a, v in arguments.arrays.items() if v.on_device})
        pipeline, notes = confined_to_cpu(pipeline, program.options)
        text = program.options.schedule or ""
        if steps.parse(text) != pipeline.steps:
            text = steps.text(pipeline.steps)
        source, notes = (split.main.source, split.notes + notes) if split else (program.source, notes)
        if split and split.pieces[1:]:
            notes += (f"this shows {split.main.title}, the largest of {len(split.pieces)} compiled pieces",)
        return cls(program.title, source, program.options, pipeline, arguments, timer, laid_out(text), notes)

    @property
    def schedule(self) -> str:
        """The steps on one line."""
        return steps.text(self.pipeline.steps)

    def scheduled(self, text: str) -> ExploredProgram:
        """The same program under the schedule of this text.

        `check` tells whether that schedule can be applied.
        """
        parsed = steps.parse(text)
        pipeline = self.pipeline if parsed == self.pipeline.steps else self.pipeline.under(parsed)
        return replace(self, pipeline=pipeline, text=laid_out(text))

    def check(self) -> None:
        """Raise `ScheduleError` if the GPU refuses the schedule, or the CPU refuses steps of its own."""
        self.pipeline.gpu()
        for step in self.pipeline.steps:
            if (step.arguments[0][1] if step.verb == steps.SECTION else step.form.target) == "cpu":
                self.pipeline.for_cpu(self.arguments).mapped("cpu")

    def modelled_as(self, other: ExploredProgram) -> ExploredProgram:
        """The same program with another's regions, such as two nests that its schedule would fuse."""
        pipeline = self.pipeline.under(self.pipeline.steps)
        pipeline.built[("model",)] = other.pipeline.model()
        return replace(self, pipeline=pipeline)

    @property
    def outline(self) -> list[list[str]]:
        """The titles of each region's statements.

        Where two schedules give the same, a selection under one means the same under the other.
        """
        return [
            [title_of(s) for s in region.scop.statements] for region in self.pipeline.model().regions.values()
        ]

    @functools.cached_property
    def plan(self) -> Plan:
        plan = make_plan(self.pipeline, self.arguments, self.options)
        return replace(plan, notes=(*self.notes, *plan.notes))

    @functools.cached_property
    def nests(self) -> list[tuple[Region, Statement]]:
        """The nests that can be drawn, each as a region and one of its leading statements."""
        regions = self.pipeline.model().regions.values()
        return [(region, s) for region in regions for s in leaders(region.scop.statements)]

    @property
    def main(self) -> int:
        """The nest to show first: the deepest of those with the most loops on a grid."""
        usual = (each for each in self.pipeline.gpu().placements if not each.is_alternative)
        axes = {s: len(each.axes) for each in usual for s in each.statements}
        ranks = [(bool(axes.get(s)), not r.opened, len(s.loops), axes.get(s, 0)) for r, s in self.nests]
        return ranks.index(max(ranks))

    def region_plan(self, region: Region) -> RegionPlan:
        if region not in self._region_plans:
            mapped, scalars = self.pipeline.gpu(), self.arguments.scalars if self.arguments else {}
            given = {var.name: int(value) for var, value in scalars.items() if not var.type.is_float}
            placements = [each for each in mapped.placements if each.region is region]
            self._region_plans[region] = RegionPlan(region, mapped.schedules.get(region), placements, given)
        return self._region_plans[region]
