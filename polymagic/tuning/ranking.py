"""What the cost model expects of a schedule, before it is compiled or timed."""

from __future__ import annotations

import math
from dataclasses import replace

from polymagic.codegen import targets
from polymagic.codegen.llvm.backend import COMPILING
from polymagic.compiled.function import MACHINES, CompiledFunction
from polymagic.compiled.mapping import mapped
from polymagic.compiled.pipeline import Pipeline
from polymagic.ir import nodes as ir
from polymagic.machine.gpu import Rates
from polymagic.machine.lowered import cpu_seconds, gpu_seconds
from polymagic.schedule.script import Script, requests
from polymagic.schedule.steps import parse
from polymagic.timing.runners import CallArguments


class Ranking:
    """Models schedules of a program at the sizes of one call, against the program's own.

    A GPU is taken to be a typical one, since only ratios matter and the device may be on another machine.
    """

    def __init__(self, default: CompiledFunction, given: CallArguments) -> None:
        self._general, self._arguments = default.bind(given.args, given.kwargs)
        self._known, self._kind = self._arguments.scalars, MACHINES[default.options.target]
        self._pipeline = self._version(self._general)
        self._cpu = replace(targets.processor(), cores=default.threads)
        self._default = self._seconds(self._pipeline.mapped(self._kind).function)

    def share(self, schedule: str) -> float:
        """A schedule's modelled time over the default's, which is infinite if it cannot be lowered."""
        try:
            with COMPILING:
                function = self._lowered(schedule)
        except Exception:  # its trial will say why
            return math.inf
        return self._seconds(function) / self._default if self._default else 1.0

    def _lowered(self, schedule: str) -> ir.Function:
        """Most schedules can use the default's polyhedral model, which saves building it again."""
        pipeline, steps = self._pipeline, parse(schedule)
        own = self._version(self._general.under(steps))
        is_alike = own.fixed == pipeline.fixed and requests(own.function, steps) == pipeline.model().requests
        if self._kind == "serial" or not is_alike:
            return own.mapped(self._kind).function
        machine = self._cpu if self._kind == "cpu" else pipeline.limits
        return mapped(pipeline.model(), Script(pipeline.model(), steps, self._kind), machine).function

    def _version(self, general: Pipeline) -> Pipeline:
        return general.for_cpu(self._arguments) if self._kind == "cpu" else general

    def _seconds(self, function: ir.Function) -> float:
        if self._kind == "gpu":
            return gpu_seconds(function, self._known, Rates())
        return cpu_seconds(function, self._known, self._cpu)
