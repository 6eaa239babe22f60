"""What is explored of a hand-written kernel. It has no model, so the simulator runs it and watches."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from polymagic.compiled.launching import LaunchableFunction
from polymagic.errors import DeviceError
from polymagic.machine.gpu import WARP
from polymagic.runtime.arguments.copies import copied
from polymagic.runtime.calls.call import Run
from polymagic.runtime.calls.device_call import DeviceCall
from polymagic.runtime.device.counters import SECTOR_BYTES, Counters, Reference
from polymagic.runtime.device.interface import Dim3, KernelCall
from polymagic.runtime.sim import Simulator
from polymagic.runtime.sim.origins import Origins, Placed
from polymagic.runtime.sim.tracing import Trace, Watch
from polymagic.scop.budget import GaveUp
from polymagic.views.model.points import Point
from polymagic.views.model.traffic import BANKS, WORD, Request

# The accesses that are worth a wait, the most that are kept of one block, and the most bytes of arrays.
_ACCESSES, _KEPT, _BYTES = 1 << 23, 1 << 20, 1 << 26
_SECONDS = 10
VERBS = {"load": "read", "store": "write", "atomic": "update"}


class _LaterLaunchError(Exception):
    pass


class _Probe(Simulator):
    """Runs a call up to the first launch of one kernel, and keeps what `look` makes of that."""

    def __init__(self, kernel: str, look: Callable[[Simulator, KernelCall], Any]) -> None:
        super().__init__()
        self._kernel, self._look, self.seen = kernel, look, list[Any]()

    def launch(self, module: Any, name: str, grid: Dim3, block: Dim3, args: Sequence[np.generic]) -> None:
        if self.seen:
            raise _LaterLaunchError
        if name != self._kernel:
            return super().launch(module, name, grid, block, args)
        return self.seen.append(self._look(self, KernelCall(module, name, grid, block, args)))


class Survey(NamedTuple):
    """A launch, of which the first `checked` blocks gave these `counters`, or else this `fault`."""

    grid: Dim3
    block: Dim3
    origins: Origins
    arrays: list[Placed]
    affordable: int
    checked: int
    counters: Counters
    fault: str = ""

    @property
    def axes(self) -> int:
        """How many axes the launch uses."""
        return max(d + 1 for d in range(3) if d == 0 or self.grid[d] > 1 or self.block[d] > 1)

    def sites(self, test: Callable[[Reference], bool]) -> NDArray[np.bool_]:
        """Which of the kernel's sites are accesses that pass a test."""
        found = map(self.origins.reference, range(len(self.origins.kernel.sites)))
        return np.array([bool(each and test(each)) for each in found], bool)


class ObservedKernel:
    """A call of a hand-written kernel, or of a function that launches some, on copies of its arrays."""

    schedule = ""

    def __init__(self, program: LaunchableFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.title, self.source = program.title, program.source
        self._pipeline, arguments = program.bind(args, kwargs)
        self.kernels = [launch.name for launch in self._pipeline.kernel_code().launches]
        views, self._obstacle = arguments.arrays.values(), ""
        self._bytes = sum(view.last - view.first for view in views)
        if any(view.on_device for view in views):
            self._obstacle = "the simulator cannot reach arrays on a GPU. Pass NumPy's to see one"
        elif self._bytes > _BYTES:
            self._obstacle = f"the arrays take more than {_BYTES >> 20} MB. Pass smaller ones to see one"
        # A pointer has no rows, but the array that was passed for it may.
        self._shapes = {a.name: getattr(view.original, "shape", ()) for a, view in arguments.arrays.items()}
        kept = replace(arguments, arrays={}) if self._obstacle else arguments
        whole = copied(replace(kept, written=kept.arrays.keys()))
        arrays = {array: replace(view, original=None) for array, view in whole.arrays.items()}
        self._arguments = replace(whole, arrays=arrays, written=arguments.written, copy_back=())
        self._surveys: dict[int, Survey] = {}
        self._traces: dict[tuple[int, Point], Trace] = {}

    def _probe(self, kernel: int, look: Callable[[Simulator, KernelCall], Any]) -> tuple[Any, str]:
        """What `look` makes of a launch, and the error of a check that failed in that."""
        if self._obstacle:
            raise GaveUp(self._obstacle)
        probe, pipeline, failure = _Probe(self.kernels[kernel], look), self._pipeline, ""
        call = DeviceCall(Run("sim"), pipeline.host_code("gpu"), 1, probe, pipeline.kernel_code())
        try:
            call(copied(self._arguments), _SECONDS)
        except _LaterLaunchError:
            pass
        except TimeoutError:
            self._obstacle = f"the simulator needs more than {_SECONDS} s for it"
            raise GaveUp(self._obstacle) from None
        except (ArithmeticError, AssertionError, DeviceError, IndexError, ValueError) as error:
            failure = f"{type(error).__name__}: {error}"
        if not probe.seen:
            raise GaveUp(f"the call does not reach this kernel. {failure}".removesuffix(". "))
        return probe.seen[0], failure

    def survey(self, kernel: int) -> Survey:
        """Check and count as many blocks as take a moment, if all are like the first."""

        def look(simulator: Simulator, call: KernelCall) -> Survey:
            rewind, origins, fault = simulator.snapshot(call), call.module.origins(call), ""
            first = simulator.trace(call, rewind, range(1), Watch(room=0))
            affordable = max(1, _ACCESSES // (int(first.visits.sum()) + math.prod(call.block)))
            checked = min(affordable, math.prod(call.grid))
            rewind()
            try:
                simulator.launch_blocks(call, range(checked))
            except DeviceError as error:
                fault = f"DeviceError: {error}"
            arrays = [self._with_rows(each) for each in origins.arrays() if each.shape]
            affordable = min(affordable, 16 * _BYTES // max(1, self._bytes))
            counters = simulator.counters()
            return Survey(call.grid, call.block, origins, arrays, affordable, checked, counters, fault)

        if kernel not in self._surveys:
            found, failure = self._probe(kernel, look)
            self._surveys[kernel] = found._replace(fault=failure or found.fault)
        return self._surveys[kernel]

    def _with_rows(self, array: Placed) -> Placed:
        shape = () if array.is_shared else self._shapes.get(array.name, ())
        if array.strides != (1,) or len(shape) < 2 or math.prod(shape) != array.shape[0]:
            return array
        return array._replace(
            shape=shape, strides=tuple(math.prod(shape[d + 1 :]) for d in range(len(shape)))
        )

    def _traced(self, kernel: int, blocks: Sequence[Point], watch: Watch) -> list[Trace]:
        """Run each of some blocks alone, from the memory that the launch starts with."""

        def look(simulator: Simulator, call: KernelCall) -> list[Trace]:
            rewind = simulator.snapshot(call)
            numbers = (x + call.grid[0] * (y + call.grid[1] * z) for x, y, z in blocks)
            return [simulator.trace(call, rewind, range(k, k + 1), watch) for k in numbers]

        traces: list[Trace] = self._probe(kernel, look)[0]
        return traces

    def visits(self, kernel: int, shown: Sequence[range], addresses: range) -> list[Trace]:
        """A trace of each of some blocks, row by row, with only their accesses to some addresses."""
        blocks = [point[::-1] for point in itertools.product(*shown[::-1])]
        return self._traced(kernel, blocks, Watch(addresses, room=1 << 14))

    def accesses(self, kernel: int, block: Point) -> BlockAccesses:
        if (kernel, block) not in self._traces:
            self._traces = {(kernel, block): self._traced(kernel, [block], Watch(room=_KEPT))[0]}
        return BlockAccesses(self.survey(kernel), self._traces[kernel, block])


class BlockAccesses:
    """The accesses of one block, by the arrays and the lines of the source."""

    def __init__(self, survey: Survey, trace: Trace) -> None:
        self._survey, self.is_whole = survey, trace.is_whole
        self.records = trace.records[survey.sites(lambda each: True)[trace.records["site"]]]
        self._sizes = np.array([site.size for site in survey.origins.kernel.sites], np.int64)

    def users(self, address: int) -> dict[Reference, int]:
        """How many threads touch an address with each reference."""
        offsets, found = address - self.records["address"], dict[Reference, set[int]]()
        own = self.records[(offsets >= 0) & (offsets < self._sizes[self.records["site"]])]
        for site in np.unique(own["site"]):
            if reference := self._survey.origins.reference(site):
                found.setdefault(reference, set()).update(own["thread"][own["site"] == site].tolist())
        return {reference: len(found[reference]) for reference in sorted(found)}

    def elements(self, array: Placed, threads: range, sites: NDArray[np.bool_]) -> NDArray[np.int64]:
        """The subscripts of the elements that some threads touch at some sites, a row for each."""
        site, thread, address = (self.records[name] for name in ("site", "thread", "address"))
        kept = sites[site] & (threads.start <= thread) & (thread < threads.stop)
        address, size = address[kept], self._sizes[site[kept]]
        pieces = [address[size > shift] + shift for shift in range(0, size.max(initial=1), array.itemsize)]
        return array.subscripts(np.unique(np.concatenate(pieces)))

    def requests(self, warp: int, line: int | None) -> list[Request]:
        """A warp's first request for each access of the source, or of one line."""
        records, sites = (
            self.records[self.records["thread"] // WARP == warp],
            self._survey.origins.kernel.sites,
        )
        origins = np.array([site.origin for site in sites], np.int64)[records["site"]]
        found = []
        for origin in np.unique(origins):
            own = records[origins == origin]
            own = own[own["phase"] == own["phase"][0]]
            own = own[np.unique(own["thread"], return_index=True)[1]]
            reference, site = self._survey.origins.reference(own["site"][0]), sites[own["site"][0]]
            assert reference
            if line in (None, reference.line):
                key = f"{reference.array}, line {reference.line}", VERBS[reference.verb]
                addresses = dict(zip((own["thread"] % WARP).tolist(), own["address"].tolist(), strict=True))
                found.append((reference.line, _request(key, addresses, site.size, site.together)))
        return [request for _, request in sorted(found, key=lambda each: each[0])]


def _request(key: tuple[str, str], addresses: Mapping[int, int], size: int, together: int) -> Request:
    """The cost of an access by some lanes. In shared memory, so many of them are served `together`."""
    if not together:
        sectors = list(dict.fromkeys(at // SECTOR_BYTES for at in addresses.values()))
        places = {lane: sectors.index(at // SECTOR_BYTES) for lane, at in addresses.items()}
        return Request(*key, "global", places, len(sectors), len(set(addresses.values())) * size)
    turns = itertools.groupby(addresses, lambda lane: lane // together)
    words = (np.unique([addresses[lane] // WORD for lane in lanes]) for _, lanes in turns)
    conflicts = sum(int(np.bincount(each % BANKS).max()) - 1 for each in words)
    return Request(*key, "shared", {lane: at // WORD % BANKS for lane, at in addresses.items()}, conflicts)
