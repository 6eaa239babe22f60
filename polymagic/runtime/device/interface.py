"""The interface that CUDA, OpenCL and the simulator share."""

from __future__ import annotations

import abc
import copy
import math
import os
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from polymagic.codegen.abi import KERNEL_SLOTS
from polymagic.codegen.llvm.backend import COMPILING
from polymagic.codegen.targets import CUDA_LIMITS
from polymagic.ir import nodes as ir
from polymagic.machine.gpu import Limits
from polymagic.runtime.device.counters import Counters
from polymagic.runtime.device.kernel_code import KernelCode, Versions
from polymagic.runtime.device.requirements import Requirement

Dim3 = tuple[int, int, int]
AFTER_FORK = (
    "{} was started before this process was forked, and does not survive that. "
    'Start workers with multiprocessing.get_context("spawn").'
)
# A wait spins for so many seconds. Then it sleeps, for a share of its age but no longer than the longest.
_SPIN, _SLEEP_SHARE, _LONGEST_SLEEP = 1e-3, 0.02, 5e-3


def thread_name(place: Sequence[int]) -> str:
    """What a message calls the thread with this x, y and z, in the block with those that follow."""
    return f"thread {tuple(place[:3])} of block {tuple(place[3:])}"


class KernelCall(NamedTuple):
    """The arguments of `Device.launch`."""

    module: Any
    name: str
    grid: Dim3
    block: Dim3
    args: Sequence[np.generic]


class Device(abc.ABC):
    """A device for one call at a time, which uses it from `open` to `close`.

    Addresses are integers, and operations take effect in order. Compiled kernels serve any device of the
    same `identity`, and measured rates any of the same `name` and `driver`.
    """

    target: str
    identity: str
    name: str
    driver = ""
    is_gpu = False
    has_graphs = True
    # Whether a launch returns only once its kernel has ended, so that it needs a thread of its own.
    blocks = False
    limits: Limits = CUDA_LIMITS
    lacks: Sequence[Requirement] = ()
    multiprocessors = 1
    largest_buffer = math.inf
    # The seconds that its driver may spend compiling a kernel as it first launches it.
    late_compiling = 0.0
    _limit = _deadline = math.inf

    @property
    def label(self) -> str:
        """The device's name for people, who must not take a CPU's time for a GPU's."""
        return self.name if self.is_gpu else f"{self.name} (not a GPU)"

    def another(self) -> Device:
        """A second handle on the same device, for a call at the same time.

        `open` makes all that is a call's own.
        """
        return copy.copy(self)

    def is_current(self) -> bool:
        """Whether the calling thread may use it."""
        return True

    def shortfall(self, kernels: KernelCode) -> str | None:
        """Why it cannot run these kernels, or would change their results."""
        return None

    def free_bytes(self) -> float:
        return math.inf

    def reporting(self) -> AbstractContextManager[object]:
        """Turns the errors of its library into `DeviceError`."""
        return nullcontext()

    def counters(self) -> Counters | None:
        return None

    def open(self, limit: float = math.inf) -> None:
        """Begin a call, in which a wait raises `TimeoutError` after `limit` seconds."""
        self._limit, self._deadline = limit, time.monotonic() + limit

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError(f"stopped after {self._limit:.3g} s")

    def wait_while(self, is_busy: Callable[[], bool]) -> None:
        """Wait by polling, since Python takes no interrupt while a driver waits."""
        start = time.monotonic()
        while is_busy():
            self.check_time()
            if (waited := time.monotonic() - start) < _SPIN:
                os.sched_yield()
            else:
                time.sleep(min(waited * _SLEEP_SHARE, _LONGEST_SLEEP))

    def new_state(self) -> int:
        """Allocate zeroed memory for the kernels' stop flag and their failure (see `abi.Slot`)."""
        return self.allocate("state", 8 * KERNEL_SLOTS, 8, zeroed=True)

    def module(self, kernels: KernelCode, launch: ir.Launch, switches: tuple[bool, ...]) -> Any:
        """Load one version of a kernel, compiling it when it is first needed. The time limit starts anew."""
        if (key := (self.identity, launch, switches)) not in kernels.loaded:
            with COMPILING:
                source = self.source(
                    Versions({launch: switches}, kernels.fast_math, kernels.tables, kernels.passes)
                )
                kernels.loaded[key] = self.load(source)
            self._deadline = time.monotonic() + self.late_compiling + self._limit
        return kernels.loaded[key]

    def capture(self, calls: Sequence[KernelCall]) -> Any:
        """Record these launches as a graph, for any device of the same `identity` to replay.

        Nothing runs yet.
        """
        return tuple(calls)

    def replay(self, graph: Any) -> None:
        for call in graph:
            self.launch(*call)

    def mark(self) -> Any:
        """Record an event after all the work that was asked for so far.

        A device that does everything at once needs none.
        """
        return None

    def wait(self, mark: Any) -> None:
        return None

    def seconds(self, start: Any, end: Any) -> float | None:
        """The time between two marks that it has passed, if it has a clock."""
        return None

    def abort(self, state: int | None) -> None:
        """Stop the kernels that have this state, and then `close`. It is not opened again."""
        self._deadline = math.inf
        if state is not None:
            self.interrupt(state)
        self.close()

    @abc.abstractmethod
    def close(self) -> None:
        """Wait for all that was asked of it, and free all that it allocated."""

    @abc.abstractmethod
    def source(self, versions: Versions) -> str:
        """The text of some kernels, in the language that `load` takes."""

    @abc.abstractmethod
    def load(self, source: str) -> Any: ...

    @abc.abstractmethod
    def allocate(self, name: str, size: int, itemsize: int, zeroed: bool) -> int: ...

    @abc.abstractmethod
    def release(self, address: int) -> None: ...

    @abc.abstractmethod
    def copy_in(self, address: int, host: int, size: int) -> None:
        """Copy bytes to the device. The host's have been read by the time that this returns."""

    @abc.abstractmethod
    def copy_out(self, host: int, address: int, size: int) -> None:
        """Copy bytes to the host. They have arrived by the time that this returns."""

    @abc.abstractmethod
    def launch(self, module: Any, name: str, grid: Dim3, block: Dim3, args: Sequence[np.generic]) -> None: ...

    @abc.abstractmethod
    def interrupt(self, flag: int) -> None:
        """Set the word at this address now, even while a kernel runs."""
