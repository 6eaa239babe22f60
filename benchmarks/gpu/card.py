"""The device under test: data that stays on it, and the median time of work by its own clock."""

import abc
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import polymagic
from polymagic.program import Program
from polymagic.runtime.calls.call import Run
from polymagic.runtime.device import attached, cuda, opencl
from polymagic.timing.profile import COPY_IN, COPY_OUT, Profile

from ..suite import Argument

# Seconds. A call that takes longer is stopped and fails, so that it cannot use up the whole run.
CALL_LIMIT = 30.0


class Card(abc.ABC):
    """`cupy` is CuPy, if the device is one of CUDA's."""

    cupy: Any = None
    method: str

    def __init__(self, target: str, name: str | None) -> None:
        self.target, self.device = target, attached.device_for(target, name)

    def compile(self, source: str, **options: Any) -> Program:
        return polymagic.compile(source, target=self.target, device=self.name, **options)

    @property
    def name(self) -> str | None:
        """What `device=` takes for it."""
        return self.device.name if self.target == "opencl" else None

    def call(self, program: Program, *arguments: Any) -> tuple[Run, float]:
        """What a call did, and its kernels' seconds. It raises if the loops ran in their original order."""
        pipeline, bound = program.bind(arguments, {})
        prepared = program.prepare(pipeline, bound)
        profile = None if self.cupy or not prepared.device else Profile(prepared.device)
        prepared(bound, CALL_LIMIT)
        if (run := prepared.run).fallback is not None:
            raise AssertionError(f"the original order ran instead of {run.target}: {run.fallback}")
        if run.device_seconds is None:
            raise AssertionError("no kernel ran on the device")
        if profile:
            return run, sum(
                taken for name, taken in profile.phases().items() if name not in (COPY_IN, COPY_OUT)
            )
        return run, run.device_seconds

    @abc.abstractmethod
    def upload(self, array: Any) -> Any:
        """A copy that is as near to the device as an argument can be."""

    @abc.abstractmethod
    def download(self, array: Any) -> Any: ...

    @abc.abstractmethod
    def overwrite(self, target: Any, source: Any) -> None: ...

    @abc.abstractmethod
    def copy_seconds(self, target: Any, source: Any) -> float:
        """The time of a copy of that size within the device."""


class CudaCard(Card):
    method = "Data is on the card. A time is between CUDA events before the first launch and after the last."

    def __init__(self) -> None:
        super().__init__("cuda", None)
        self.cupy = cuda.cupy()

    def upload(self, array: Any) -> Any:
        return self.cupy.asarray(array)

    def download(self, array: Any) -> Any:
        return array.get()

    def _copy(self, target: Any, source: Any) -> None:
        api = self.cupy.cuda
        kind, stream = api.runtime.memcpyDeviceToDevice, api.get_current_stream()
        api.runtime.memcpyAsync(target.data.ptr, source.data.ptr, source.nbytes, kind, stream.ptr)

    def overwrite(self, target: Any, source: Any) -> None:
        self._copy(target, source)
        self.cupy.cuda.get_current_stream().synchronize()

    def copy_seconds(self, target: Any, source: Any) -> float:
        return event_seconds(self._copy, target, source)


class OpenCLCard(Card):
    method = "A time is the sum of the kernels' own, each between two markers, and leaves out the copies."

    def __init__(self, name: str | None) -> None:
        super().__init__("opencl", name)
        self._hardware = opencl.hardware(name)[0]

    def upload(self, array: Any) -> Any:
        return array.copy()

    def download(self, array: Any) -> Any:
        return array.copy()

    def overwrite(self, target: Any, source: Any) -> None:
        target[...] = source

    def copy_seconds(self, target: Any, source: Any) -> float:
        cl, context = self._hardware.cl, self._hardware.context
        queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
        buffers = [cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=each) for each in (target, source)]
        for _ in range(2):  # the first may have to bring the buffers to the device
            (copy := cl.enqueue_copy(queue, *buffers)).wait()
        return float(copy.profile.end - copy.profile.start) / 1e9


def find(target: str | None, name: str | None) -> Card:
    """With no target, the GPU that `auto` would use. `DeviceError` says what is missing."""
    if target is None:
        gpus = attached.gpus(name)
        target, name = (gpus[0].target, gpus[0].name) if gpus else ("opencl" if name else "cuda", name)
    return CudaCard() if target == "cuda" else OpenCLCard(name)


class Resident:
    """Arguments whose arrays are on the card, with a second copy there to start each run from."""

    def __init__(self, card: Card, arguments: Sequence[Argument]) -> None:
        self._card = card
        self.arguments: list[Any] = [card.upload(v) if isinstance(v, np.ndarray) else v for v in arguments]
        self._originals = {k: card.upload(v) for k, v in enumerate(arguments) if isinstance(v, np.ndarray)}

    def reset(self) -> list[Any]:
        for k, original in self._originals.items():
            self._card.overwrite(self.arguments[k], original)
        return self.arguments

    def fetch(self) -> list[Argument]:
        return [self._card.download(v) if k in self._originals else v for k, v in enumerate(self.arguments)]


def event_seconds(work: Callable[..., object], *arguments: Any) -> float:
    api = cuda.cupy().cuda
    start, end = api.Event(), api.Event()
    start.record()
    work(*arguments)
    end.record()
    end.synchronize()
    return float(api.get_elapsed_time(start, end)) / 1000


def in_turns(contenders: Sequence[Callable[[], float]], rounds: int, deadline: float) -> list[list[float]]:
    """Each one's answers, from one round at the least.

    They take turns, so that a change in the card's clock touches all alike. A first round is left out:
    the run that checked a program compiled it, and the one after that captures its graphs.
    """
    samples: list[list[float]] = []
    while len(samples) <= rounds:
        start = time.monotonic()
        samples.append([contender() for contender in contenders])
        now = time.monotonic()
        if len(samples) > 1 and now + (now - start) > deadline:
            break
    return [list(column) for column in zip(*samples[1:], strict=True)]


def require_close(what: str, actual: Any, expected: Any, tolerance: float) -> None:
    """By the norm of the difference, relative to that of `expected`. A NaN never passes."""
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    if not error <= tolerance:
        raise AssertionError(f"wrong result: {what} has a relative error of {error:.1e}")
