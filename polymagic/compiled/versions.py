"""Chooses the sizes for which a call on the CPU gets a version of its own, and the steps that go with it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence

from polymagic.errors import ScheduleError
from polymagic.ir import nodes as ir
from polymagic.ir.operations import evaluate
from polymagic.ir.types import Number
from polymagic.schedule.steps import SECTION, Step, suggestion
from polymagic.schedule.tree import spelling

Fixed = tuple[tuple[ir.Var, int], ...]

# A size up to the first is fixed, if some array has as many elements as the second.
_SHORT, _WORTH_A_VERSION = 32, 4096


def chosen_sizes(
    function: ir.Function, sizes: Sequence[ir.Var], scalars: Mapping[ir.Var, Number], steps: tuple[Step, ...]
) -> tuple[Fixed, tuple[Step, ...]]:
    """Those of some `sizes` that a call's code takes for constants, and the steps for that code.

    They are the ones that `specialize` names, if the call has those values. Other steps for a CPU are for any
    sizes. With none, they are the short ones of a call that is long in some other way.
    """
    values = {spelling(var.name): (var, int(scalars[var])) for var in sizes}
    asked = {name: value for step in steps if step.verb == "specialize" for name, value in step.arguments}
    for name in (name for name in asked if name not in values):
        raise ScheduleError(
            f"`specialize` names no size of an inner loop or a row in `{name}`{suggestion(name, values)}"
        )
    if asked and all(values[name][1] == value for name, value in asked.items()):
        return tuple(pair for name, pair in values.items() if name in asked), steps
    general = for_any_sizes(steps)
    loose = itertools.takewhile(lambda step: step.verb != SECTION, general)
    is_scheduled = any(map(_heads_cpu_steps, general)) or any(
        step.verb != "assume_parallel" and (step.form.target != "gpu" or step.verb == "per_thread")
        for step in loose
    )
    shapes = [
        [evaluate(n, scalars) or 0 for n in each.shape]
        for each in function.inputs
        if isinstance(each, ir.Array)
    ]
    is_long = any(math.prod(shape) >= _WORTH_A_VERSION and max(shape) > _SHORT for shape in shapes)
    short = tuple(pair for pair in values.values() if 0 < pair[1] <= _SHORT)
    return short if is_long and not is_scheduled else (), general


def for_any_sizes(steps: tuple[Step, ...]) -> tuple[Step, ...]:
    """A schedule without `specialize`, and then without the CPU's sections, which are for its sizes."""
    if not any(step.verb == "specialize" for step in steps):
        return steps
    kept, is_dropped = [], False
    for step in steps:
        is_dropped = _heads_cpu_steps(step) if step.verb == SECTION else is_dropped
        if not is_dropped and step.verb != "specialize":
            kept.append(step)
    return tuple(kept)


def specializing(fixed: Fixed) -> list[Step]:
    """The step that asks for a version, if it is one."""
    arguments = tuple((spelling(var.name), value) for var, value in fixed)
    return (
        [Step("specialize", arguments, why="the CPU's code and steps are for these sizes")] if fixed else []
    )


def _heads_cpu_steps(step: Step) -> bool:
    return step.verb == SECTION and step.arguments[0][1] == "cpu"
