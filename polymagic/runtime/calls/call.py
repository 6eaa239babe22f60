"""One call: runs the native code, serves its requests, and turns its failures into exceptions."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from polymagic.codegen.abi import LISTEN, STOPPED, Slot, Tables
from polymagic.codegen.llvm.backend import COMPILING
from polymagic.ir import nodes as ir
from polymagic.ir.operations import out_of_bounds
from polymagic.runtime.arguments.arrays import address_of
from polymagic.runtime.arguments.signature import Arguments
from polymagic.runtime.calls.coherence import Transfer
from polymagic.runtime.device.counters import Counters
from polymagic.runtime.device.interface import Device
from polymagic.runtime.device.launches import Launched
from polymagic.runtime.host import foreign, heap, process
from polymagic.runtime.host.executable import HostCode
from polymagic.runtime.host.results import Memory, Views
from polymagic.runtime.host.team import Team

_STOP, _HEAP = int(Slot.STOP), int(Slot.HEAP)
_NO_MEMORY = Memory((), (), lambda _: (), lambda *_: None)


@dataclass
class Run:
    """What the last call did. `fallback` says why it, or some of its loops, did not run as planned.

    `replayed` is how many of the `launches` ran from graphs. `device_seconds` is the time by the `device`'s
    own clock from before the first launch to after the last, with whatever it waited for in between.
    `gpu_seconds` is the same, but only if that device is a GPU.
    """

    target: str
    fallback: str | None = None
    launches: list[Launched] = field(default_factory=list)
    transfers: list[Transfer] = field(default_factory=list)
    counters: Counters | None = None
    replayed: int = 0
    gpu_seconds: float | None = None
    device: str | None = None
    device_seconds: float | None = None


def raise_failure(tables: Tables, state: Any) -> None:
    if number := state[Slot.FAILURE]:
        failure = tables.failures[number - 1]
        line = failure.span.line if failure.span else None
        if failure.array:
            raise out_of_bounds(
                failure.array, failure.rank, failure.axis, state[Slot.FIRST], state[Slot.SECOND], line
            )
        raise failure.error(f"line {line}: {failure.message}" if line else failure.message)


class Call:
    """A call on the CPU, with arrays in the host's memory. Its code is compiled already, so running it is
    all that there is to time."""

    device: Device | None = None
    _generators: tuple[object, ...] = ()
    _output: process.Output | None = None
    _is_silent = False

    def __init__(self, run: Run, code: HostCode, threads: int) -> None:
        self.run, self.code, self._threads = run, code, threads

    def __call__(self, arguments: Arguments, limit: float = math.inf) -> Any:
        with arguments.dense() as dense:
            return self.execute(*self._pack(dense), limit)

    def _pack(self, arguments: Arguments) -> tuple[Any, Sequence[Any], Views]:
        arrays, scalars, self._is_silent = arguments.arrays, arguments.scalars, arguments.are_copies
        values = [arrays[s].address if isinstance(s, ir.Array) else scalars[s] for s in self.code.inputs]
        return self.code.pack(values), (), lambda _: [(view.address, view) for view in arrays.values()]

    def execute(self, slots: Any, arrays: Sequence[Any], views: Views, limit: float = math.inf) -> Any:
        """Run the code on arguments that are checked and packed. `arrays` and `views` are as in `Memory`."""
        if not self.code.streams:
            return self._run(slots, arrays, views, limit)
        with self._locked(arrays, views):
            return self._run(slots, arrays, views, limit)

    def _locked(self, arrays: Sequence[Any], views: Views) -> AbstractContextManager[None]:
        """Keep other threads from the generators that the code draws from."""
        if not self.code.streams:
            return nullcontext()
        return foreign.locked(arrays or [view.original for _, view in views(arrays)], len(self.code.streams))

    def _run(self, slots: Any, arrays: Sequence[Any], views: Views, limit: float) -> Any:
        self._began, self._limit = time.monotonic(), limit
        self._team = team = Team.hire(self._threads, self.code.entry, self._serve)
        try:
            team.run(team.state, slots)
            return self._outcome(slots, arrays, views)
        finally:
            team.dismiss()
            if self._output:
                self._output.show()

    def _show_output(self) -> None:
        if self._output:
            self._output.show()

    def _outcome(self, slots: Any, arrays: Sequence[Any], views: Views) -> Any:
        team, code = self._team, self.code
        if team.state[_STOP] & STOPPED or team.error:
            if team.error:
                raise team.error
            raise_failure(code.tables, team.state)
            raise KeyboardInterrupt
        if not code.results:
            return code.read((), _NO_MEMORY)
        blocks = heap.taken(team.state) if team.state[_HEAP] else ()
        return code.read(code.unpack(slots), Memory(blocks, arrays, views, self._fetch))

    def _fetch(self, address: int, size: int) -> None:
        """Bring a block of the heap to the host."""

    def _make_generator(self, call: ir.Foreign, slots: Any) -> int:
        """Give the address of a new generator, which lasts as long as the call."""
        self._generators += (stream := foreign.serve(call, slots),)
        return address_of(stream)

    def _fall_back(self, fallback: ir.Fallback, slots: Any) -> int:
        with COMPILING:
            reason = fallback.explain(slots[: len(fallback.evidence)]) if fallback.explain else None
            self.run.fallback = self.run.fallback or (reason if fallback.body else None)
            return self.code.fallback(fallback) if fallback.body else 1

    def _serve(self, number: int, slots: Any) -> int:
        """Answer a request of the native code's, with anything but 0."""
        if number == LISTEN:
            self._show_output()
            if time.monotonic() > self._began + self._limit:
                raise TimeoutError(f"stopped after {self._limit:.3g} s")
            return 1
        request = self.code.tables.requests[number - 1]
        if isinstance(request, ir.Foreign) and request.function in process.FUNCTIONS:
            self._output = self._output or process.Output(self._is_silent)
            return 1 + process.serve(request, slots, self._output)
        if isinstance(request, ir.Foreign):
            return self._make_generator(request, slots)
        assert isinstance(request, ir.Fallback)
        return self._fall_back(request, slots)
