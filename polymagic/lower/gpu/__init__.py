"""The GPU mapping: a host program that launches kernels and says what data each side needs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from polymagic.errors import ScheduleError
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import statements
from polymagic.lower.gpu.directed import Directed
from polymagic.lower.gpu.drafts import Drafter
from polymagic.lower.gpu.grid import Limits
from polymagic.lower.gpu.kernels import Kernels, Placement
from polymagic.lower.gpu.transfers import device_needs, with_host_needs
from polymagic.lower.gpu.trips import Trips
from polymagic.lower.host import Mapped, Storage, map_regions
from polymagic.schedule.generate import generate
from polymagic.schedule.script import Script, labels
from polymagic.schedule.steps import Step
from polymagic.schedule.tree import Tree
from polymagic.scop.budget import GaveUp
from polymagic.scop.conflicts import examine
from polymagic.scop.regions import Model, Region


@dataclass
class GpuMapped(Mapped):
    placements: list[Placement] = field(default_factory=list)


def map_gpu(model: Model, limits: Limits, script: Script) -> GpuMapped:
    placements: list[Placement] = []

    def mapper(region: Region, tree: Tree, plain: bool) -> ir.Block:
        scop, storage = region.scop, Storage(region.scop)
        kernels = Kernels(region, Drafter(scop, storage, limits, script.staging), plain, len(placements))
        code = generate(kernels.host(tree, ()), storage.bodies, scop.parameters.native())
        code = storage.around((*device_needs(scop, storage.cells, code, kernels.eager), *code), kernels.eager)
        placements.extend(kernels.placements)
        return code

    def direct(region: Region, note: Callable[[str], None]) -> ir.Block | None:
        if not region.loop.source.processor:
            return None
        try:
            kernel = Directed(region, Trips(model.function), limits)
        except GaveUp as reason:
            note(f"their mapping was passed over, because {reason}")
            return None
        if why := _doubt(model, region, kernel.kept):
            note(f"they run in their original order, because {why}")
            ran = f"the loops at line {region.loop.source.span.line} ran in their original order"
            return (ir.Fallback((region.loop,), (), (), lambda _: f"{ran}, because {why}"),)
        for loop in statements((region.loop,)):
            if isinstance(loop, ir.While) and (source := loop.source).processor and loop not in kernel.kept:
                why = "its axis is taken, it reduces, or it is not perfectly nested"
                note(f"loop {source.name} runs in order, not on {source.processor}, because {why}")
        code, placement = kernel.launch(f"kernel{len(placements)}")
        placements.append(placement)
        return code

    mappers = [functools.partial(mapper, plain=each) for each in dict.fromkeys((script.plain, True))]
    mapped = map_regions(model, lambda scop, note: script.schedules(scop, False, note), mappers, direct)
    function = replace(mapped.function, body=with_host_needs(mapped.function.body))
    _check_granted(script, function, placements)
    return GpuMapped(function, mapped.schedules, mapped.notes, placements)


def _doubt(model: Model, region: Region, loops: Iterable[ir.While]) -> str:
    """Why the source's mapping of these loops may not run, and the step that would let it."""
    unclaimed = (loop for loop in loops if loop.source not in model.requests.claimed)
    findings = {loop.source: examine(loop, region, model.function) for loop in unclaimed}
    if not (doubted := [loop for loop, finding in findings.items() if not finding.proved]):
        return ""
    first = next((loop for loop in doubted if findings[loop].conflict), doubted[0])
    conflict, names = findings[first].conflict, labels(model.function)
    what = f"conflict: {conflict}" if conflict else "are not proved to be independent"
    step = Step("assume_parallel", tuple(dict.fromkeys(names[loop] for loop in doubted)))
    return (
        f"the iterations of loop {first.name} {what}; "
        f"if they are independent for your data, the schedule `{step}` accepts the mapping"
    )


def staged(launch: ir.Launch) -> tuple[str, ...]:
    """What it keeps in shared memory, by the source's names."""
    return tuple(dict.fromkeys(array.name.removesuffix("_tile") for array in launch.shared))


def _check_granted(script: Script, function: ir.Function, placements: list[Placement]) -> None:
    on_grid = {row.source for each in placements for axis in each.axes for row in axis}
    for step, name, sources in script.placed:
        if step.verb != "per_thread" and on_grid.isdisjoint(sources):
            raise ScheduleError(
                f"`{step}` cannot be applied: loop {name} is not on the grid, which takes only the outermost "
                "parallel loops. Move it outwards with `interchange`."
            )
    launches = (stmt for stmt in statements(function.body) if isinstance(stmt, ir.Launch))
    shared = {name for launch in launches for name in staged(launch)}
    for name in (name for name, wanted in script.staging.items() if wanted and name not in shared):
        raise ScheduleError(
            f"`stage({name})` cannot be applied: no block uses a box of `{name}` that has linear subscripts, "
            "is not held in registers, and fits in shared memory"
        )
