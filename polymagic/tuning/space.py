"""The schedules that tuning chooses among: the automatic schedule's own steps, each of them a knob."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polymagic.compiled.function import MACHINES
from polymagic.compiled.pipeline import Machine, Pipeline
from polymagic.compiled.versions import specializing
from polymagic.runtime.arguments.signature import Arguments
from polymagic.schedule.steps import SECTION, Step, text

Point = tuple[int, ...]

# The steps that a schedule can do without.
_OPTIONAL = frozenset((
    "unroll", "balance", "grain", "vectorize", "unroll_jam", "ahead", "time_tile", "transpose",
    "per_thread", "adjacent", "stage", "double_buffer", "copiers",
))  # fmt: skip
# Registers limit the numbers of these steps, so they move in short strides. Others are scaled.
_IN_REGISTERS = frozenset(("unroll_jam", "per_thread"))
_COUNTS, _FACTORS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32), (1 / 2, 2, 1 / 4, 4, 1 / 16)
_NEAREST_COUNTS = 4
# A tile this long only bounds a task. Half of it would seldom cut the loop, so tiles for a cache are tried.
_WHOLE, _CACHE_TILES = 4096, (256, 64, 1024, 16)
# For `vectorize` with no number, which leaves the width to LLVM.
_LANES = 16, 32


@dataclass(frozen=True)
class Space:
    """A schedule has one setting of each knob, in order. The first setting of each is the default.

    The `alternatives` are further schedules, each complete in itself.
    """

    knobs: Mapping[str, Sequence[str]]
    alternatives: Sequence[str] = ()

    @property
    def size(self) -> int:
        return math.prod(map(len, self.knobs.values())) + len(self.alternatives)

    @property
    def default(self) -> Point:
        return (0,) * len(self.knobs)

    def points(self) -> Iterator[Point]:
        return itertools.product(*(range(len(settings)) for settings in self.knobs.values()))

    def neighbours(self, point: Point) -> Iterator[Point]:
        """The points that differ from this one in one knob."""
        for k, settings in enumerate(self.knobs.values()):
            others = (other for other in range(len(settings)) if other != point[k])
            yield from ((*point[:k], other, *point[k + 1 :]) for other in others)

    def text(self, point: Point) -> str:
        chosen = (settings[k] for settings, k in zip(self.knobs.values(), point, strict=True))
        return "; ".join(filter(None, chosen)).replace(":; ", ": ")


def space(general: Pipeline, target: str, arguments: Arguments | None = None) -> Space:
    """The steps that `code("steps")` prints, with other settings, and the source's own order beside them."""
    kind = MACHINES[target]
    pipeline = general.for_cpu(arguments) if kind == "cpu" else general
    schedules, headings = pipeline.mapped(kind).schedules, specializing(pipeline.fixed)
    knobs = {step.verb: [str(step)] for step in headings}
    for number, region in enumerate(pipeline.script(kind).given, 1):
        if region in schedules:
            headings.append(heading := Step(SECTION, ((str(number), kind),)))
            knobs[f"nest {number}"] = [str(heading)]
            for k, step in enumerate(schedules[region].steps, 1):
                knobs[f"{step.verb} {number}.{k}"] = list(dict.fromkeys(_settings(step)))
    # With no steps, a GPU's nest would run on the host.
    as_written = text(headings) if kind == "cpu" and len(knobs) > len(headings) else ""
    return Space(knobs, list(filter(None, [_parallel_as_written(general, kind), as_written])))


def _parallel_as_written(pipeline: Pipeline, kind: Machine) -> str:
    """A step that keeps the source's order, and shares out the outermost parallel loop of each statement."""
    script, verdicts, names = pipeline.script(kind), pipeline.verdicts(), []
    for statement in (each for region in script.given for each in region.scop.statements):
        loops = (loop.source for loop in statement.loops if loop.source in script.labels)
        free = [each for each in loops if each and not each.processor and verdicts[each].parallel]
        names += [script.labels[each] for each in free[:1]]
    return f"parallel({', '.join(dict.fromkeys(names))})" if names else ""


def _settings(step: Step) -> Iterator[str]:
    """A step as it is, and then its variants, of which the smallest changes come first."""
    yield str(step)
    if step.verb in _OPTIONAL:
        yield ""
    if step.verb in _OPTIONAL and step.form.takes == "storage" and len(step.arguments) > 1:
        for fewer in itertools.combinations(step.arguments, len(step.arguments) - 1):
            yield str(replace(step, arguments=fewer))
    if step.form.values and isinstance(step.form.values[0], int) and not _is_in_full(step):
        own = [number for _, number in step.arguments]
        for others in itertools.zip_longest(*(_near(step, number) for number in own)):
            changes = [{k: number} for k, number in enumerate(others) if number]
            for change in (*changes, {k: number for each in changes for k, number in each.items()}):
                numbers = (change.get(k, number) for k, number in enumerate(own))
                yield str(replace(step, arguments=tuple(zip(step.names, numbers, strict=True))))


def _is_in_full(step: Step) -> bool:
    return step.verb == "unroll" and all(number is None for _, number in step.arguments)


def _near(step: Step, number: object) -> list[int]:
    """What a step might have in place of one of its numbers, the nearest first."""
    if not isinstance(number, int):
        return list(_LANES)
    if step.verb in _IN_REGISTERS:
        others = (each for each in _COUNTS if each != number)
        found = sorted(others, key=lambda each: abs(math.log(each / number)))[:_NEAREST_COUNTS]
    elif step.verb == "tile" and number >= _WHOLE:
        found = list(_CACHE_TILES)
    else:
        found = [int(number * factor) for factor in _FACTORS]
    return [each for each in found if each in step.form.values]
