"""Times some contenders on the same arguments. They take turns, so that a slow spell falls on all alike."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real

from polymagic.compiled.function import CompiledFunction
from polymagic.errors import DeviceError
from polymagic.options import DEVICE_TARGETS
from polymagic.timing import counts, hardware
from polymagic.timing.checks import Outcome
from polymagic.timing.results import Result, Size
from polymagic.timing.runners import CallArguments, Contender, ProgramRunner, Runner, runner

_FEWEST, _MOST = 5, 200
# Seconds. A pause leaves the cores cold for whoever comes next, so a shorter call is made twice in its turn.
_SHORT = 0.02


@dataclass(frozen=True)
class Method:
    """How to measure. Each field is an option of `benchmark`, and docs/timing.md describes it."""

    budget: float = 1.0
    spread: float = 0.02
    repeats: int | None = None
    warm_up: bool = True
    limit: float = 60.0
    check_limit: float = 2.0
    tolerance: float | None = None
    pause: float = 0.15
    ceilings: bool = True

    def __post_init__(self) -> None:
        for name in ("budget", "spread", "limit", "check_limit", "pause", "tolerance"):
            value = getattr(self, name)
            if not (float(value) >= 0 if isinstance(value, Real) else (name, value) == ("tolerance", None)):
                raise ValueError(f"{name} must be a number that is zero or more, not {value!r}")
        if self.repeats is not None and not (isinstance(self.repeats, Integral) and self.repeats > 0):
            raise ValueError(f"repeats must be a whole number above zero, not {self.repeats!r}")

    def is_enough(self, result: Result, spent: float, paused: float) -> bool:
        """Whether a contender needs no more calls. Its pauses count only once it has a few samples."""
        count = len(result.samples)
        if self.repeats or not count:
            return count >= (self.repeats or 1)
        low, high = result.quartiles
        # The uncertainty of a median is about this.
        steady = count >= _FEWEST and (high - low) / math.sqrt(count) <= self.spread * result.median
        spent += paused if count >= _FEWEST else 0
        return steady or count >= _MOST or spent + result.median > self.budget


def measure(
    results: list[Result],
    reference: CompiledFunction,
    contenders: Mapping[str, Contender],
    given: CallArguments,
    size: Size,
    method: Method,
    tick: Callable[[], object] = lambda: None,
) -> None:
    """Time and check each contender, adding to `results` as it goes so that an interrupt loses nothing.

    `tick` is called after each call.
    """
    machine = hardware.this_machine()
    runners = [runner(each, given, Result(name, size, machine)) for name, each in contenders.items()]
    for each in runners:  # before the reference, which may share their code
        with each.reporting():
            each.prepare()
    judge = runner(reference, given, Result("", size, machine))
    expected: Outcome | None = None
    work = None
    with judge.reporting():
        judge.prepare()
        if isinstance(judge, ProgramRunner) and not judge.is_by_hand:
            work = counts.work(judge.pipeline, judge.arguments)
        expected = judge.call(method.check_limit).outcome() if method.check_limit else None
    spent, first = dict.fromkeys(runners, 0.0), dict[Runner, float]()
    paused = dict.fromkeys(runners, 0.0)

    pausing = method.pause and len(runners) > 1 and not all(isinstance(e, ProgramRunner) for e in runners)

    def turn(each: Runner) -> None:
        start = time.perf_counter()
        with each.reporting():
            if each in first:
                if pausing and min(each.result.samples, default=first[each]) < _SHORT:
                    each.call(method.limit)
                each.sample(method.limit)
            elif each.result.status == "ok":
                found = (each.call if method.warm_up else each.sample)(method.limit)
                first[each], start = found.seconds, time.perf_counter()
                if expected:
                    each.check(found, expected, method.tolerance)
        spent[each] += time.perf_counter() - start
        if pausing and not isinstance(each, ProgramRunner):
            time.sleep(method.pause)  # the threads of OpenMP and of BLAS spin after a call
            paused[each] += method.pause
        tick()

    for each in runners:
        if work:
            each.result.operations, each.result.traffic = work.operations, work.traffic
        turn(each)
        results.append(each.result)
    expected = None  # it may be large
    going = [each for each in runners if each.result.target != "sim"]
    while going := [
        each
        for each in going[1:] + going[:1]  # so that none is always the first
        if each.result.status in ("ok", "fell back")
        and not method.is_enough(each.result, spent[each], paused[each])
    ]:
        for each in going:
            turn(each)

    for each in (each for each in runners if each.result.counts):
        with each.reporting():
            each.finish(first[each], method.limit)
        if method.ceilings and work and work.operations and isinstance(each, ProgramRunner):
            target, device = each.program.options.target, each.program.options.device
            place = (
                (target, 1, device) if target in DEVICE_TARGETS else ("cpu", each.result.threads or 1, None)
            )
            with suppress(MemoryError, DeviceError):  # which is no reason to lose the samples
                each.result.peak_operations = hardware.peak_operations(*place, work.bits)
                each.result.peak_bandwidth = hardware.peak_bandwidth(*place)
