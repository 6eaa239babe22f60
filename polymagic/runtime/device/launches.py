"""A call's launches, sent to the device in batches. A batch that comes again is replayed as a graph."""

from __future__ import annotations

import math
import operator
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from polymagic.codegen.llvm.kernels import shared_bytes
from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.types import U64
from polymagic.runtime.device.interface import Device, Dim3, KernelCall
from polymagic.runtime.device.kernel_code import KernelCode
from polymagic.runtime.slots import from_slot, slot_mask

# A multiple of most numbers of launches in a time step, so that each batch of such a loop is the same.
BATCH = 120
# A batch ends early at this many threads. With IN_FLIGHT, that bounds the work that an interrupt waits for.
BATCH_THREADS = 1 << 30
IN_FLIGHT = 2
SMALLEST_GRAPH = 8
REMEMBERED = 512
_MOST_RESOLVED = 256

# A kernel, then its grid and its arguments as the device gets them.
_Key = tuple[ir.Launch, tuple[int, ...]]


@dataclass(frozen=True)
class Launched:
    kernel: str
    grid: Dim3
    block: Dim3
    shared_bytes: int


@dataclass
class _Batch:
    """A batch of launches, with the `graph` that the device captured once it came a second time."""

    graph: Any = None
    records: Sequence[Launched] = ()


class _History:
    """The latest batches of one program, from all its calls and threads.

    Batches without a graph take a place too. So in a cycle too long to fit, each is forgotten before it
    comes again, and none is captured only to be thrown away.
    """

    def __init__(self) -> None:
        self._batches: OrderedDict[Hashable, _Batch] = OrderedDict()
        self._lock = threading.Lock()

    def meet(self, key: Hashable) -> _Batch | None:
        """Remember a batch, and return what was known of it, or None if it is new.

        The answer is None if it is new.
        """
        with self._lock:
            known = self._batches.pop(key, None)
            self._batches[key] = known or _Batch()
            if len(self._batches) > REMEMBERED:
                self._batches.popitem(last=False)
            return known


class _Layout(NamedTuple):
    """How to read a launch's slots: their `masks`, the places of `arrays`, and the parameters' `dtypes`."""

    masks: list[int]
    arrays: list[int]
    dtypes: list[str]
    threads: int
    shared_bytes: int


def _layout(launch: ir.Launch) -> _Layout:
    arguments = kernel_arguments(launch)
    types = [U64 if isinstance(storage, ir.Array) else storage.type for storage in arguments]
    return _Layout(
        [-1, -1, -1, *map(slot_mask, types)],
        [k for k, storage in enumerate(arguments, 3) if isinstance(storage, ir.Array)],
        [type.dtype for type in (U64, *types)],
        math.prod(launch.block),
        shared_bytes(launch),
    )


_LAYOUTS: WeakKeyDictionary[KernelCode, dict[ir.Launch, _Layout]] = WeakKeyDictionary()
_HISTORIES: WeakKeyDictionary[KernelCode, _History] = WeakKeyDictionary()


class Launcher:
    """Sends launches to a device in batches.

    It holds them back until a batch is full or `flush` is called, which must be before anything else touches
    their memory. It serves one call after another.

    `launched` lists all that went to the device in this call, and `replayed` of them went as part of a graph.
    """

    def __init__(self, device: Device, kernels: KernelCode, device_address: Callable[[int], int]) -> None:
        self._device, self._kernels, self._device_address = device, kernels, device_address
        self._history = _HISTORIES.setdefault(kernels, _History())
        self._layouts = _LAYOUTS.get(kernels) or _LAYOUTS.setdefault(
            kernels, {e: _layout(e) for e in kernels.launches}
        )
        self._resolved: dict[_Key, tuple[KernelCall, Launched]] = {}
        self._state = 0
        self.launched: list[Launched] = []
        self.replayed = 0

    def begin(self, state: int) -> None:
        """Start a call, whose kernels all get the device address `state` as their first argument."""
        if state != self._state:
            self._state, self._resolved = state, {}
        self._keys: list[_Key] = []
        # The mark after each batch that may be running, and its graph, which has to outlive it.
        self._in_flight: list[tuple[Any, Any]] = []
        self._start: Any = None
        self.launched, self.replayed, self._threads = [], 0, 0

    def add(self, launch: ir.Launch, slots: Any) -> None:
        """Queue a launch, whose `slots` have the grid and then the arguments.

        For a replayed launch, this is all the host's work.
        """
        masks, arrays, _, threads, _ = self._layouts[launch]
        words = list(map(operator.and_, slots[: len(masks)], masks))
        x, y, z = words[:3]
        if x <= 0 or y <= 0 or z <= 0:
            return
        for k in arrays:
            words[k] = self._device_address(words[k])
        self._keys.append((launch, tuple(words)))
        self._threads += x * y * z * threads
        if len(self._keys) == BATCH or self._threads >= BATCH_THREADS:
            self._device.check_time()
            self.flush()

    def flush(self) -> None:
        if not (keys := self._keys):
            return
        device, batch = self._device, None
        self._keys, self._threads = [], 0
        if len(keys) >= SMALLEST_GRAPH and device.has_graphs:
            # The key holds every address, so a graph is right for any call that finds it. It also holds the
            # call's own state, so no two threads use one graph of a GPU at once, which CUDA forbids.
            batch = self._history.meet((device.identity, self._state, tuple(keys)))
        if batch is None or batch.graph is None:
            # This compiles and loads whatever the batch needs, which must not happen during a capture.
            resolved = [self._resolved.get(key) or self._resolve(key) for key in keys]
            if batch:
                batch.records = [record for _, record in resolved]
                batch.graph = device.capture([call for call, _ in resolved])
        if not self._in_flight:
            self._start = device.mark()
        elif len(self._in_flight) == IN_FLIGHT:
            device.wait(self._in_flight[0][0])
            del self._in_flight[0]
        if batch:
            self.launched += batch.records
            self.replayed += len(keys)
            device.replay(batch.graph)
        else:
            for call, record in resolved:
                device.launch(*call)
                self.launched.append(record)
        self._in_flight.append((device.mark(), batch and batch.graph))

    def wait(self) -> None:
        """Wait for all the launches that have gone to the device."""
        self._device.wait(self._in_flight[-1][0])

    def finish(self) -> float | None:
        """End a call after `wait`, and return the device's time from the first launch to the last's end."""
        in_flight, self._in_flight = self._in_flight, []
        return self._device.seconds(self._start, in_flight[-1][0]) if in_flight else None

    def _resolve(self, key: _Key) -> tuple[KernelCall, Launched]:
        launch, (x, y, z, *words) = key
        layout = self._layouts[launch]
        args = tuple(map(from_slot, (self._state, *words), layout.dtypes))
        switches = tuple(map(bool, words[len(words) - len(launch.switches) :]))
        module, grid = self._device.module(self._kernels, launch, switches), (x, y, z)
        call = KernelCall(module, launch.name, grid, launch.block, args)
        if len(self._resolved) >= _MOST_RESOLVED:
            self._resolved.clear()
        self._resolved[key] = both = (
            call,
            Launched(launch.name, grid, launch.block, layout.shared_bytes),
        )
        return both
