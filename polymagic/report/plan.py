"""What a program would do with some arguments, and why, worked out without running it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from polymagic.codegen.llvm.kernels import shared_bytes
from polymagic.compiled.in_place import Split
from polymagic.compiled.offload import device_for, gpus, offload
from polymagic.compiled.pipeline import Pipeline
from polymagic.compiled.routines import Interpreted
from polymagic.compiled.versions import specializing
from polymagic.errors import DeviceError, ScheduleError, Violation
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.traverse import statements
from polymagic.lower.gpu import staged
from polymagic.lower.gpu.placement import Placement, in_use
from polymagic.options import Options
from polymagic.report.listings import steps_text
from polymagic.runtime.arguments.signature import Arguments
from polymagic.runtime.calls.coherence import Transfer
from polymagic.schedule.catalogue import Target
from polymagic.schedule.script import labels
from polymagic.schedule.steps import SECTION, Step, parse
from polymagic.scop.verdicts import regions_of_call

Verdict = Literal["parallel", "partly parallel", "wavefront", "reduction", "sequential"]


@dataclass(frozen=True)
class LoopPlan:
    """One source loop. `gpu` says where the GPU mapping puts it, such as "thread x" or "host".

    A loop is "partly parallel" if some of its statements are, once they are run apart from the others.
    Its `label` is its name in a schedule, and its `example` the pair of iterations that its reason names.
    """

    name: str
    line: int
    verdict: Verdict
    reason: str
    gpu: tuple[str, ...]
    label: str
    example: Violation | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        phrases = {"wavefront": "runs as a wavefront", "reduction": "is a reduction"}
        what = phrases.get(self.verdict, f"is {self.verdict}")
        return f"loop {self.name} (line {self.line}) {what}: {self.reason}"


@dataclass(frozen=True)
class KernelPlan:
    """`grid` is the largest of those looked at, where it changes from one launch to the next.

    Each thread has so many `points` of the parallel loops, and the `staged` arrays are in shared memory.
    """

    name: str
    params: tuple[str, ...]
    grid: tuple[int, ...]
    block: tuple[int, int, int]
    shared_bytes: int
    points: int = 1
    staged: tuple[str, ...] = ()

    def __str__(self) -> str:
        grid, block = (" x ".join(map(str, sides)) for sides in (self.grid, self.block))
        points = f", each with {self.points} iterations" if self.points > 1 else ""
        names = ", ".join(self.staged)
        shared = f"; {names} in {self.shared_bytes:,} bytes of shared memory" if names else ""
        return f"{self.name}({', '.join(self.params)}): {grid} blocks of {block} threads{points}{shared}"


@dataclass(frozen=True)
class Decision:
    """A step that the nest at some `line` has on a `target`, "gpu" or "cpu", or that was not `taken`.

    One that was not has no numbers, and its text says which loop it was considered for.
    """

    line: int
    target: Target
    step: str
    taken: bool
    why: str

    def __str__(self) -> str:
        what = self.step if self.taken else f"no {self.step}"
        return f"line {self.line} on {self.target}: {what}: {self.why}"


@dataclass(frozen=True, repr=False)
class Plan:
    """`offload` is what `auto` does with the attached `gpu`, or if there is none with a typical one.

    `interpreted` has the lines that run in Python, which the `notes` give in words. `temporaries` says which
    named array expressions are fused away.
    """

    offload: bool
    reason: str
    loops: tuple[LoopPlan, ...]
    kernels: tuple[KernelPlan, ...]
    transfers: tuple[Transfer, ...]
    notes: tuple[str, ...]
    gpu: str | None = None
    _decide: Callable[[], Iterable[Decision]] = field(default=tuple, compare=False)
    interpreted: tuple[Interpreted, ...] = ()
    temporaries: tuple[ir.Temporary, ...] = ()

    @functools.cached_property
    def decisions(self) -> tuple[Decision, ...]:
        """Why each step was or was not taken. Only when this is asked for is the CPU's schedule made."""
        return tuple(self._decide())

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the decisions, and not the pipeline that they come from."""
        return vars(self) | {"decisions": self.decisions, "_decide": tuple}

    @property
    def decision(self) -> str:
        verdict = "is offloaded" if self.offload else "stays on the CPU"
        return f"with {self.gpu or 'a GPU'} attached it {verdict}: {self.reason}"

    def __repr__(self) -> str:
        return "\n".join(
            map(str, [*self.loops, *self.temporaries, *self.notes, *self.kernels, self.decision])
        )


def _roles(loop: ir.SourceLoop, placement: Placement) -> list[str]:
    """What a kernel makes of a loop: its counter is on the host, on a thread axis, or within a thread."""
    if loop in placement.directed:
        return [placement.directed[loop].replace(".", " ")]
    own = [(s, each.depth) for s in placement.statements for each in s.loops if each.source is loop]
    places = [("wave" if row.source is None else "host", row) for row in placement.outer]
    places += placement.places()
    # A skewed row also follows loops that it is not named after, and a fused one is named after the first.
    roles = [
        role
        for role, row in places
        if any(
            s in row.of
            and row.follows(s, depth)
            and (row.source in (loop, None) or all(row.source is not e.source for e in s.loops))
            for s, depth in own
        )
    ]
    return ["in a thread"] if own and not roles else roles


def _is_skewed(loop: ir.SourceLoop, placement: Placement) -> bool:
    """Whether a kernel is launched for each value of a sum of this loop and others, some on threads."""
    for statement in placement.statements:
        for row in (each for each in placement.outer if statement in each.of):
            summed = [each.source for each in statement.loops if row.follows(statement, each.depth)]
            roles = (role for each in summed if each for role in _roles(each, placement))
            if loop in summed and len(summed) > 1 and any(role.startswith("thread") for role in roles):
                return True
    return False


def _where(pipeline: Pipeline, options: Options) -> list[str]:
    """The device of the target "opencl", which need not be the one that `auto` considers."""
    if options.target != "opencl":
        return []
    try:
        return [f"the target opencl runs it on {device_for(pipeline, options).label}"]
    except DeviceError as error:
        return [f"the target opencl cannot run it: {error}"]


def _decisions(general: Pipeline, arguments: Arguments | None) -> Iterator[Decision]:
    targets: tuple[Target, ...] = "gpu", "cpu"
    for target in targets:
        pipeline = general.for_cpu(arguments) if target == "cpu" else general
        for step, region in zip(
            specializing(pipeline.fixed), pipeline.model().regions.values(), strict=False
        ):
            yield Decision(region.loop.source.span.line, target, str(step), True, step.why)
        for region, schedule in pipeline.mapped(target).schedules.items():
            line, asked = region.loop.source.span.line, pipeline.script(target).given[region].steps
            # Of several steps that are chosen together, the first has the reason.
            inherited = "the steps around it need it"
            for step in schedule.steps:
                why = "the schedule asks for it" if step in asked else step.why or inherited
                yield Decision(line, target, str(step), True, why)
                if step.why or step in asked:
                    inherited = f"it goes with {step}"
            yield from (Decision(line, target, step, False, why) for step, why in schedule.declined)


def _addresses_gpu(step: Step) -> bool:
    """Whether a step means something only to a GPU. A CPU takes `per_thread` for a register tile."""
    target = step.arguments[0][1] if step.verb == SECTION else step.form.target
    return target == "gpu" and step.verb != "per_thread"


def gpu_refusal(pipeline: Pipeline, options: Options) -> ScheduleError | None:
    """The error that a GPU has with a schedule that is meant for a CPU.

    It is meant so on the CPU's targets, and on `auto` if no GPU is attached and no step addresses one. On
    `auto`, a schedule that would break a dependence on a GPU is still a mistake.
    """
    is_auto = options.target == "auto" and not any(map(_addresses_gpu, pipeline.steps))
    try:
        if pipeline.steps and (options.target in ("cpu", "serial") or (is_auto and not gpus(options))):
            pipeline.gpu()
    except ScheduleError as error:
        return None if is_auto and error.violation else error
    return None


def confined_to_cpu(pipeline: Pipeline, options: Options) -> tuple[Pipeline, tuple[str, ...]]:
    """A pipeline whose GPU plan can be made although its schedule is for a CPU, and a note if it is another.

    Steps that suit only a CPU are put in its sections, which leaves the GPU its automatic schedule.
    """
    if not (error := gpu_refusal(pipeline, options)):
        return pipeline, ()
    note = f"the schedule is for the CPU alone, and the kernels are automatic: on a GPU, {error}"
    return pipeline.under(parse(steps_text(pipeline, ["cpu"]))), (note,)


def make_plan(pipeline: Pipeline, arguments: Arguments | None, options: Options) -> Plan:
    pipeline, notes = confined_to_cpu(pipeline, options)
    mapped, choice = pipeline.gpu(), offload(pipeline, arguments, options)
    found = choice.estimate
    loops, names = [], labels(pipeline.function)
    known = arguments.scalars if arguments else {}
    running = {s for region in regions_of_call(pipeline.model(), known) for s in region.scop.statements}
    placements = [
        each for each in mapped.placements if each.directed or not running.isdisjoint(each.statements)
    ]
    views = arguments.arrays.items() if arguments else ()
    in_place = {array: view.address for array, view in views if view.is_dense or array.layout != "dense"}
    used = in_use(mapped.placements, found.grids)
    unused = {each.kernel for each in mapped.placements if each not in used}
    for loop, verdict in pipeline.verdicts(known, in_place).items():
        # A verdict rests on the usual kernels, and the loop's place on those that these sizes launch.
        launched = {each: _roles(loop, each) for each in placements if not verdict.falls_back}
        roles = [role for each, own in launched.items() if not each.is_alternative for role in own]
        actual = tuple(dict.fromkeys(role for each, own in launched.items() if each in used for role in own))
        word: Verdict = (
            "partly parallel" if any(role.startswith("thread") for role in roles) else "sequential"
        )
        is_wave = "wave" in roles or any(
            _is_skewed(loop, each) for each in launched if not each.is_alternative
        )
        word = "parallel" if verdict.parallel else "wavefront" if is_wave else word
        word, why = "reduction" if verdict.reduces else word, verdict.reason
        if not verdict.parallel and any(loop in each.directed for each in launched):
            claimed = loop in pipeline.model().requests.claimed
            ground = "you claim with assume_parallel" if claimed else "it is proved"
            word, why = "parallel", f"the source maps it to the GPU, and {ground} that it has no conflict"
        loops.append(LoopPlan(loop.name, loop.span.line, word, why, actual, names[loop], verdict.example))
    tilings = {each.kernel: each.tiling for each in mapped.placements}
    kernels = [
        KernelPlan(
            launch.name,
            tuple(
                dict.fromkeys(
                    storage.name for storage in kernel_arguments(launch) if storage not in launch.switches
                )
            ),
            found.grids.get(launch.name, (0, 0, 0)),
            launch.block,
            shared_bytes(launch),
            len(tiling.points) if (tiling := tilings.get(launch.name)) else 1,
            staged(launch),
        )
        for launch in statements(mapped.function.body)
        if isinstance(launch, ir.Launch) and launch.name.removesuffix("_totals") not in unused
    ]
    transfers = tuple(Transfer(*key, size) for key, size in found.moved.items())
    return Plan(
        choice.pays,
        choice.reason,
        tuple(dict.fromkeys(loops)),
        tuple(kernels),
        transfers,
        (*notes, *pipeline.function.remarks, *mapped.notes, *_where(pipeline, options)),
        choice.gpu.name if choice.gpu else None,
        functools.partial(_decisions, pipeline, arguments),
        temporaries=pipeline.function.temporaries,
    )


def joined_plan(split: Split, options: Options) -> Plan:
    """The plan of a call that runs in place: those of its pieces, with the lines between them.

    It is offloaded if any piece is, and has the reason of the largest such piece.
    """
    plans = [make_plan(each.pipeline, each.arguments, options) for each in split.pieces]
    piece, main = max(zip(split.pieces, plans, strict=True), key=lambda p: (p[1].offload, p[0].nanoseconds))
    return Plan(
        main.offload,
        f"for {piece.title}, {main.reason}" if plans[1:] else main.reason,
        tuple(dict.fromkeys(loop for plan in plans for loop in plan.loops)),
        tuple(kernel for plan in plans for kernel in plan.kernels),
        tuple(transfer for plan in plans for transfer in plan.transfers),
        tuple(dict.fromkeys([*split.notes, *(note for plan in plans for note in plan.notes)])),
        main.gpu,
        lambda: (decision for plan in plans for decision in plan.decisions),
        split.lines,
        tuple(dict.fromkeys(each for plan in plans for each in plan.temporaries)),
    )
