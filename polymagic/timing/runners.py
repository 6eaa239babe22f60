"""One contender on one set of arguments. Each of its calls gets fresh copies, and only the call is timed."""

from __future__ import annotations

import copy
import hashlib
import io
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from polymagic.compiled.function import CompiledFunction
from polymagic.compiled.in_place import InPlaceFunction
from polymagic.compiled.launching import MappedPipeline
from polymagic.compiled.variables import undoing
from polymagic.errors import FallbackWarning
from polymagic.frontends.entry import BARE, is_array
from polymagic.options import DEVICE_TARGETS
from polymagic.roofline import H100, roofline_of
from polymagic.runtime.arguments.arrays import View, view
from polymagic.runtime.arguments.copies import copied
from polymagic.runtime.arguments.signature import Arguments
from polymagic.runtime.device import cuda
from polymagic.timing import checks
from polymagic.timing.checks import Outcome
from polymagic.timing.profile import Profile
from polymagic.timing.results import Result

Contender = Callable[..., Any]


@dataclass(frozen=True)
class CallArguments:
    """The arguments of a call, as the user gave them."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @staticmethod
    def of(made: Any) -> CallArguments:
        """Take what `make_args` returns: a tuple or a list, a dict by name, or a lone argument."""
        if isinstance(made, Mapping):
            return CallArguments((), made)
        return CallArguments(made if isinstance(made, tuple | list) else (made,), {})

    def by_key(self) -> dict[Any, Any]:
        return {**dict(enumerate(self.args)), **self.kwargs}


@dataclass(frozen=True)
class Sample:
    seconds: float
    gpu_seconds: float | None
    outcome: Callable[[], Outcome]


class Runner:
    """Times any callable, which may write to all its arguments. It fills in its `result`."""

    exact = False

    def __init__(self, function: Contender, given: CallArguments, result: Result) -> None:
        self._function, self._given, self.result = function, given, result

    def prepare(self) -> None:
        """Do what is needed once, before the first call."""

    def finish(self, first: float, limit: float) -> None:
        """Do what is needed once, after the last call. The `first` took so many seconds."""

    def call(self, limit: float) -> Sample:
        values = self._given.by_key()
        arrays = {
            k: View(str(k), v) for k, v in values.items() if type(v) is np.ndarray and v.dtype != object
        }
        fresh: dict[Any, Any] = copy.deepcopy({k: v for k, v in values.items() if k not in arrays})
        fresh |= {k: v.array for k, v in copied(Arguments({}, arrays, arrays.keys())).arrays.items()}
        args = [fresh[k] for k in range(len(self._given.args))]
        kwargs = {name: fresh[name] for name in self._given.kwargs}
        events = None
        if any(map(_is_on_gpu, fresh.values())):
            stream = cuda.cupy().cuda.get_current_stream()
            stream.synchronize()
            events = stream.record()
        start = time.perf_counter()
        returned = self._function(*args, **kwargs)
        gpu_seconds = None
        if events or any(map(_is_on_gpu, returned if isinstance(returned, tuple) else [returned])):
            api = cuda.cupy().cuda
            (end := api.get_current_stream().record()).synchronize()
            gpu_seconds = events and float(api.get_elapsed_time(events, end)) / 1000
        seconds = time.perf_counter() - start
        return Sample(seconds, gpu_seconds, lambda: Outcome(returned, fresh))

    def sample(self, limit: float) -> Sample:
        """Make a call, and record its time in the result."""
        found = self.call(limit)
        if self.result.target != "sim":
            self.result.samples.append(max(found.seconds, 1e-9))
            self.result.gpu_samples += [found.gpu_seconds] if found.gpu_seconds else []
        return found

    def check(self, found: Sample, expected: Outcome, tolerance: float | None) -> None:
        given, tolerance = self._given.by_key(), 0 if self.exact else tolerance
        self.result.check, wrong = checks.verdict(found.outcome(), expected, given, tolerance)
        if wrong:
            self.result.status, self.result.note = "wrong", wrong

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Turn an exception into the result's status, so that the other contenders can go on."""
        try:
            yield
        except (Exception, SystemExit) as error:
            stopped = isinstance(error, TimeoutError)
            self.result.status = "stopped" if stopped else "failed"
            self.result.note = str(error) if stopped else f"{type(error).__name__}: {error}"


def _is_on_gpu(value: Any) -> bool:
    return is_array(value) and not isinstance(value, np.ndarray) and view("", value).on_device


class ProgramRunner(Runner):
    """Times a `Program`, which can be stopped at a limit.

    What it writes is copied, be it an argument or a global.
    """

    def __init__(self, program: CompiledFunction, given: CallArguments, result: Result) -> None:
        super().__init__(program, given, result)
        self.program = program

    def prepare(self) -> None:
        program, result, start = self.program, self.result, time.perf_counter()
        result.schedule, result.fast_math = program.schedule, program.options.fast_math
        self.pipeline, self.arguments = program.bind(self._given.args, self._given.kwargs)
        call = program.prepare(self.pipeline, self.arguments)
        result.target, result.compile_seconds = call.run.target, time.perf_counter() - start
        result.threads = {"serial": 1, "cpu": program.threads}.get(result.target)
        self.program, kernels = program.using(target=result.target), ""
        if call.device and result.target in DEVICE_TARGETS:
            result.device, self.program = call.device.label, self.program.using(device=call.device.name)
        if call.device and result.target in (*DEVICE_TARGETS, "sim"):
            kernels = call.device.source(self.pipeline.kernel_code().shown())
        result.code_sha256 = hashlib.sha256(call.code.fingerprint + kernels.encode()).hexdigest()
        self.is_by_hand = isinstance(self.pipeline, MappedPipeline)
        self.exact = not (result.fast_math or self.is_by_hand)  # a kernel may add in its own order

    def call(self, limit: float) -> Sample:
        call, copies = self.program.prepare(self.pipeline, self.arguments), copied(self.arguments)
        if self.result.target == "cuda":
            cuda.cupy().cuda.get_current_stream().synchronize()
        start = time.perf_counter()
        returned = call(copies, limit)
        seconds, run, result = time.perf_counter() - start, call.run, self.result
        if run.counters:
            numbers = ((field.name, getattr(run.counters, field.name)) for field in fields(run.counters))
            result.counters = {name: value for name, value in numbers if isinstance(value, int)}
            result.status, result.note = "simulated", f"modelled for an {H100.name} and not measured"
            result.modelled_seconds = roofline_of(run, self.pipeline, H100).total.seconds
        if run.fallback and run.target != "serial" and result.status != "wrong":
            result.status, result.note = "fell back", run.fallback
        return Sample(seconds, run.gpu_seconds, lambda: Outcome(returned, dict(self._arrays(copies))))

    def _arrays(self, copies: Arguments) -> Iterator[tuple[int | str, Any]]:
        """The arrays that a call writes, in the types and shapes that the caller gave them."""
        for array, found in copies.arrays.items():
            if array in copies.written:
                values = checks.on_host(found.array)
                keys = [key for key, value in self._given.by_key().items() if value is found.original]
                if keys and isinstance(given := found.original, np.ndarray):
                    values = np.ascontiguousarray(values).reshape(-1).view(given.dtype).reshape(given.shape)
                yield from ((key, values) for key in keys or [found.name])

    def finish(self, first: float, limit: float) -> None:
        """Profile one more call on a device, and count its kernels' compilation in the result.

        A GPU's kernels are compiled in the first call that launches them.
        """
        result = self.result
        if result.target in DEVICE_TARGETS and result.counts:
            result.compile_seconds = (result.compile_seconds or 0) + max(0, first - result.median)
            call = self.program.prepare(self.pipeline, self.arguments)
            assert call.device
            profile = Profile(call.device)
            call(copied(self.arguments), limit)
            result.phases = profile.phases()


class InPlaceRunner(Runner):
    """Times a `Program` some of which runs in Python, and so cannot be stopped at a limit.

    What it prints is dropped, and the globals that it changes are put back.
    """

    def __init__(self, program: InPlaceFunction, given: CallArguments, result: Result) -> None:
        super().__init__(program := program.using(), given, result)
        self.program = program

    def prepare(self) -> None:
        program, result = self.program, self.result
        result.schedule, result.fast_math = program.schedule, program.options.fast_math
        self.call(0)  # which finds its pieces, and compiles them
        result.threads = {"serial": 1, "cpu": program.threads}.get(result.target or "")

    def call(self, limit: float) -> Sample:
        quiet = warnings.catch_warnings(action="ignore", category=FallbackWarning)
        with undoing(self.program.definition()), redirect_stdout(io.StringIO()), quiet:
            found = super().call(limit)
            outcome = found.outcome()
            if self.program.name == BARE:  # its results are the very variables that are put back
                arrays = {name: v.copy() for name, v in outcome.returned.items() if type(v) is np.ndarray}
                outcome = replace(outcome, returned=outcome.returned | arrays)
        run, result = self.program.last_run, self.result
        assert run
        result.target = run.target
        if run.target == "sim":
            result.status, result.note = "simulated", "not measured"
        elif run.fallback and run.target != "serial" and result.status != "wrong":
            result.status, result.note = "fell back", run.fallback
        return Sample(found.seconds, run.gpu_seconds, lambda: outcome)


def runs_in_place(contender: Contender, given: CallArguments) -> bool:
    """Whether a contender is a program that is not compiled whole. Its runner reports any error."""
    try:
        return isinstance(contender, InPlaceFunction) and contender.runs_in_place(given.args, given.kwargs)
    except Exception:
        return False


def runner(contender: Contender, given: CallArguments, result: Result) -> Runner:
    if isinstance(contender, InPlaceFunction) and runs_in_place(contender, given):
        return InPlaceRunner(contender, given, result)
    if isinstance(contender, CompiledFunction):
        return ProgramRunner(contender, given, result)
    return Runner(contender, given, result)
