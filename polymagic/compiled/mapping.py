"""Maps a function to a machine: each nest gets its first schedule that is legal and can be afforded."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from polymagic.errors import ScheduleError
from polymagic.ir import nodes as ir
from polymagic.ir import verifier
from polymagic.ir.traverse import size, statements
from polymagic.lower import cpu, gpu
from polymagic.lower.gpu import directed
from polymagic.lower.gpu.placement import LoweredKernels, Placement
from polymagic.lower.gpu.transfers import with_host_needs
from polymagic.lower.regions import Lowered, in_one_thread, with_regions
from polymagic.machine.gpu import Limits
from polymagic.machine.processor import Processor
from polymagic.schedule import auto, legality
from polymagic.schedule.script import Script
from polymagic.schedule.steps import Step
from polymagic.schedule.tree import as_written, promoted
from polymagic.schedule.value import Schedule, reference_names
from polymagic.scop.budget import EXHAUSTED, GaveUp, afford, allowance, budget, charge, remaining
from polymagic.scop.regions import Model, Region

_BUDGET, _ALLOWANCE = 1_400_000, 5_000_000
# What the passes cost for each node of the nest, and they and LLVM for each node that comes out.
# A kernel is mostly copies of one statement, which cost less, but each is compiled on its own.
_NODE_IN, _NODE_OUT, _KERNEL_NODE, _LAUNCH = 100, 250, 50, 100_000
_NEEDS = {
    "stage": "no block uses a box of `{}` that has linear subscripts, is not held in registers, and fits in "
    "shared memory",
    "pack": "`{}` is no operand of parallel loops that have `vectorize`, `unroll_jam` and `panel`",
    "transpose": "`{}` is not a matrix with linear subscripts, in a nest with no vectors",
}


@dataclass
class Mapped:
    """A function for one machine, with the schedule that each nest got and the kernels' `placements`."""

    function: ir.Function
    schedules: dict[Region, Schedule] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    placements: list[Placement] = field(default_factory=list)


def mapped(model: Model, script: Script, machine: Processor | Limits | None) -> Mapped:
    """Schedule and lower a function for a machine, or with none in the source's order on one core."""
    mapper = _Mapper(model, script, machine)
    with allowance(_ALLOWANCE):
        function = with_regions(model, mapper.code_for)
    if isinstance(machine, Limits):
        function = replace(function, body=with_host_needs(function.body))
    if machine:
        mapper.check_granted()
    return replace(mapper.result, function=verifier.after("lowering", function))


class _Mapper:
    def __init__(self, model: Model, script: Script, machine: Processor | Limits | None) -> None:
        self._model, self._script, self._machine = model, script, machine
        self.result, self._promoted = Mapped(model.function), set[tuple[str, str]]()

    @property
    def _kernels(self) -> int:
        return sum(not each.is_alternative for each in self.result.placements)

    def code_for(self, region: Region) -> ir.Block | None:
        def note(text: str) -> None:
            self.result.notes.append(f"loops at line {region.loop.source.span.line}: {text}")

        if isinstance(self._machine, Limits) and (found := self._as_mapped(region, self._machine, note)):
            return self._kept(region, *found)
        scop, why, is_rich = region.scop, EXHAUSTED, remaining() > _ALLOWANCE / 2
        passed_over: list[tuple[str, str]] = []
        for complete in self._candidates(region, note, is_rich):
            try:
                afford(_NODE_IN * sum(size(s.body) for s in scop.statements))
                with budget(_BUDGET, "generating its loops", scop.price):
                    lowered = self._lowered(region, schedule := complete())
            except (GaveUp, ScheduleError) as reason:
                if isinstance(reason, ScheduleError) and self._script.given[region].steps:
                    raise
                if (why := str(reason)) == EXHAUSTED:
                    break
                note(f"a better schedule was passed over, because {why}")
                passed_over.append(("better schedule", why))
                continue
            if self._machine and not is_rich and region not in self._script.exact:
                note("they get the plainest mapping, because the function has spent half of its budget")
            # A call seldom needs both a kernel and its alternative, so only one of them is compiled.
            spare = sum(each.is_alternative for each in getattr(lowered, "placements", ()))
            launches = sum(isinstance(stmt, ir.Launch) for stmt in statements(lowered.code)) - spare
            charge(_LAUNCH * launches + (_KERNEL_NODE if launches else _NODE_OUT) * size(lowered.code))
            idle = _idle(self._script.given[region].steps, schedule, lowered)
            declined = (*schedule.declined, *passed_over, *idle)
            return self._kept(region, replace(schedule, declined=declined), lowered)
        note(f"they run in their original order, because {why}")
        return None

    def _candidates(
        self, region: Region, note: Callable[[str], None], is_rich: bool
    ) -> Iterator[Callable[[], Schedule]]:
        given = self._script.given[region]
        if self._machine and region in self._script.exact and not given.has("map"):
            yield lambda: given
        elif self._machine and not given.has("map") and remaining() > 0:
            # What is not ambitious makes the least code, which lets more nests run in parallel at all.
            yield from auto.candidates(given, self._machine, note, ambitious=is_rich)
        yield functools.partial(Schedule, region.scop, as_written(region.scop, self._script.labels))

    def _lowered(self, region: Region, schedule: Schedule) -> Lowered:
        if self._machine is None:
            return in_one_thread(region.scop, schedule.tree)
        if schedule.steps:
            legality.check(schedule, self._script.target)
        if isinstance(self._machine, Processor):
            return cpu.lower(schedule, self._machine)
        return gpu.lower(region, schedule, self._machine, self._kernels)

    def _as_mapped(
        self, region: Region, limits: Limits, note: Callable[[str], None]
    ) -> tuple[Schedule, Lowered] | None:
        """The step `map` is about loops that the model need not have, and has budgets of its own."""
        schedule, labels = self._script.given[region], self._script.labels
        if region not in self._script.exact:
            schedule = auto.with_source_mapping(schedule, region.loop, labels)
        for step in (step for step in reversed(schedule.steps) if step.verb == "map"):
            asked = dict(step.arguments)
            places = {loop: str(asked[name]) for loop, name in labels.items() if name in asked}
            name = f"kernel{self._kernels}"
            try:
                return schedule, directed.lower(self._model, region, places, limits, name, note)
            except GaveUp as reason:
                note(f"their mapping was passed over, because {reason}")
                break
        return None

    def _kept(self, region: Region, schedule: Schedule, lowered: Lowered) -> ir.Block:
        self.result.schedules[region] = schedule
        self.result.placements += lowered.placements if isinstance(lowered, LoweredKernels) else ()
        for verb in _NEEDS:
            granted = lowered.promoted.intersection(promoted(schedule.tree, verb))
            self._promoted.update((verb, name) for s, key in granted for name in reference_names(s)[key])
        return lowered.code

    def check_granted(self) -> None:
        """Refuse a step of the user's with a name that had no effect anywhere in the function."""
        axes = (member for each in self.result.placements for axis in each.axes for member in axis)
        on_grid = {name for member in axes for names in member.labels.values() for name in names}
        for step, name in ((each, name) for each in self._script.asked for name in each.names):
            if step.verb in ("block", "bind") and name not in on_grid:
                raise ScheduleError(
                    f"`{step}` cannot be applied: loop {name} is not on the grid, which takes only the "
                    "outermost parallel loops. Move it outwards with `interchange`, and in a section "
                    "name it in `parallel`."
                )
            is_undone = any(later.verb == "unstage" and name in later.names for later in self._script.asked)
            if step.verb in _NEEDS and (step.verb, name) not in self._promoted and not is_undone:
                declined = (pair for each in self.result.schedules.values() for pair in each.declined)
                reasons = [why for what, why in declined if what.startswith(step.verb)]
                cause = _NEEDS[step.verb].format(name) + (f" ({reasons[-1]})" if reasons else "")
                raise ScheduleError(f"`{step.verb}({name})` cannot be applied: {cause}")


def _idle(asked: Iterable[Step], schedule: Schedule, lowered: Lowered) -> Iterator[tuple[str, str]]:
    """The user's steps that came to nothing in one nest, each with the reason."""
    placements = lowered.placements if isinstance(lowered, LoweredKernels) else ()
    stagings = (pair for each in placements if each.tile for pair in each.tile.stagings.items())
    strips = (stage.strips[-1] for stage, staging in stagings if staging.double and staging.buffers)
    doubled = {name for member in strips for names in member.labels.values() for name in names}
    for step in asked:
        if step.verb == "panel" and lowered.promoted.isdisjoint(promoted(schedule.tree, "pack")):
            yield f"effect of {step}", "nothing is packed"
        elif step.verb == "double_buffer" and doubled.isdisjoint(step.names):
            yield f"effect of {step}", "it needs a loop in strips, whose staged arrays fit twice"
        elif step.verb in _NEEDS:
            # `check_granted` refuses it only if no other nest grants the name either.
            for name in step.names:
                own = {(s, k) for s, k in promoted(schedule.tree, step.verb) if name in reference_names(s)[k]}
                if own and own.isdisjoint(lowered.promoted):
                    yield f"effect of {step.verb}({name})", _NEEDS[step.verb].format(name)
