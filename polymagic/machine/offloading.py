"""Whether a GPU pays: a model of the work, the launches and the copies at the real sizes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import contains, walk
from polymagic.machine.ceilings import CpuDemand, GpuDemand, cpu_ceilings, gpu_ceilings
from polymagic.machine.coherence import Freshness, Side
from polymagic.machine.gpu import Rates
from polymagic.machine.processor import Processor
from polymagic.machine.trace import Known, Sampling, Trace, Visit, elements, follow
from polymagic.machine.work import work_of

# A first call waits for the decision.
_QUICKLY = Sampling(each=3, nest=81)


@dataclass
class Estimate:
    """One call: its parallel kernels with the number of launches like each, its other work, and its copies.

    `grids` has the largest grid seen for each kernel.
    """

    kernels: list[tuple[float, GpuDemand]] = field(default_factory=list)
    sequential: float = 0
    launches: float = 0
    copies: float = 0
    grids: dict[str, tuple[int, ...]] = field(default_factory=dict)
    moved: Counter[tuple[str, Side]] = field(default_factory=Counter)


def estimate(
    function: ir.Function, sketches: Mapping[str, ir.Block], known: Known, on_device: Collection[ir.Array]
) -> Estimate:
    """Sum up a host program, with each kernel as its sketch has it."""
    host, arrays = _Host(), (each for each in function.inputs if isinstance(each, ir.Array))
    homes: dict[ir.Array, Side] = {array: "device" if array in on_device else "host" for array in arrays}
    host.arrays = {array: Freshness(elements(array, known), home) for array, home in homes.items()}
    host.run(follow(function.body, known, _QUICKLY, sketches), 1)
    for array, home in homes.items():
        host.copy(array, home, host.arrays[array].go_home(), 1)
    return host.result


def launch_demand(launch: Visit) -> GpuDemand:
    """The operations of a launch, and the bytes that it touches: its traffic if all reuse is caught."""
    assert isinstance(launch.stmt, ir.Launch)
    work, accesses = work_of([launch]), defaultdict[ir.Array, float](float)
    for stmt, runs in work.runs.items():
        for node in walk(stmt):
            if isinstance(node, ir.Load | ir.Store) and node.array not in launch.stmt.shared:
                accesses[node.array] += runs
    return GpuDemand(
        blocks=math.prod(launch.value(side, 1) for side in launch.stmt.grid),
        threads=math.prod(launch.stmt.block),
        operations=work.operations,
        doubles=work.doubles,
        traffic=sum(a.type.size * min(n, elements(a, launch.known)) for a, n in accesses.items()),
        depth=work.depth,
    )


def decide(found: Estimate, cpu: Processor, resident_bytes: int, rates: Rates) -> tuple[bool, str]:
    """Choose the CPU or the GPU for a call.

    `resident_bytes` are already on the GPU, and would have to leave it for the CPU.
    """
    parallel = sum(count * each.operations for count, each in found.kernels)
    if found.sequential > parallel:
        share = found.sequential / (found.sequential + parallel)
        why = f"about {share:.0%} of its operations have no parallel loop around them"
        return False, f"it is mostly sequential: {why}"
    kernels = found.sequential / rates.thread_operations
    on_cpu = found.sequential / cpu.operations + 2 * resident_bytes / rates.copy_bandwidth
    for count, each in found.kernels:
        ceilings = gpu_ceilings(each, rates)
        kernels += count * max(ceilings["memory"], ceilings["arithmetic"])
        streamed = each.traffic if each.traffic > cpu.whole_cache else 0
        on_cpu += count * max(
            cpu_ceilings(CpuDemand(cpu.cores, each.operations, (0, 0, streamed)), cpu).values()
        )
    moved, touched = sum(found.moved.values()), sum(count * each.traffic for count, each in found.kernels)
    launches = rates.call_seconds + found.launches * rates.launch_seconds
    copies = found.copies * rates.copy_seconds + moved / rates.copy_bandwidth
    pays = (on_gpu := kernels + launches + copies) < on_cpu
    parts = (
        f"{_duration(kernels)} for {parallel + found.sequential:.2g} operations on {_megabytes(touched)}",
        f"{_duration(launches)} for the call and {_several(round(found.launches), 'launch', 'launches')}",
        f"{_duration(copies)} to copy {_megabytes(moved)}",
    )
    return pays, (
        f"the parallel work {'pays' if pays else 'does not pay'} for launches and copies: "
        f"modelled {_duration(on_gpu)} on a GPU ({', '.join(parts)}), "
        f"{_duration(on_cpu)} on {_several(cpu.cores, 'core', 'cores')}"
    )


def _several(count: int, one: str, many: str) -> str:
    return f"{count:,} {one if count == 1 else many}"


def _megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB" if count >= 1e8 else f"{count / 1e6:.3g} MB"


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


@dataclass
class _Host:
    """Goes through the trace of a host program in order, keeping track of where each array is fresh."""

    arrays: dict[ir.Array, Freshness] = field(default_factory=dict)
    result: Estimate = field(default_factory=Estimate)
    _demands: dict[int, GpuDemand] = field(default_factory=dict)

    def copy(self, array: ir.Array, side: Side, runs: list[tuple[int, int]], weight: float) -> None:
        if runs:
            size = array.type.size * sum(stop - start for start, stop in runs)
            self.result.copies += weight * len(runs)
            self.result.moved[array.name, side] += round(weight * size)

    def run(self, trace: Trace, weight: float) -> None:
        for visit in trace:
            match visit.stmt:
                case ir.Launch() as launch:
                    self._launch(launch, visit, weight)
                case ir.Track(array) | ir.Allocate(array):
                    self.arrays[array] = Freshness(elements(array, visit.known), None)
                case ir.Rebind(array, source) if source in self.arrays:
                    self.arrays[array] = self.arrays[source]
                case ir.Need(array, side, start, stop, reads, writes) if array in self.arrays:
                    span = visit.value(start, 0), visit.value(stop, self.arrays[array].size)
                    runs = self.arrays[array].need(side, *span, bool(visit.value(reads, 1)), writes)
                    self.copy(array, side, runs, weight)
                case ir.For(body=body) | ir.While(body=body) if not contains(body, ir.Launch):
                    self.result.sequential += weight * work_of([visit]).operations
                case ir.For() | ir.While() if visit.passes:
                    # The first iteration finds the data where the others do not.
                    self.run(visit.passes[0], weight)
                    for each in visit.passes:
                        self.run(each, weight * (visit.times - 1) / len(visit.passes))
                case _:
                    for each in visit.passes:
                        self.run(each, weight * visit.share)

    def _launch(self, launch: ir.Launch, visit: Visit, weight: float) -> None:
        result, grid = self.result, tuple(visit.value(side, 1) for side in launch.grid)
        result.grids[launch.name] = max(grid, result.grids.get(launch.name, grid), key=math.prod)
        result.launches += weight
        if (demand := self._demands.get(id(visit))) is None:
            demand = self._demands[id(visit)] = launch_demand(visit)
        if demand.blocks * demand.threads > 1:
            result.kernels.append((weight, demand))
        else:
            result.sequential += weight * demand.operations
