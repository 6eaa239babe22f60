"""The modelled time of a function that has been lowered for a machine, by which schedules are ranked.

Resources overlap only in part, so a time is the root of the sum of the squares of its ceilings. Unlike their
greatest, that also tells apart two schedules with the same bottleneck.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import contains, mentioned, statements, walk
from polymagic.machine import traffic
from polymagic.machine.ceilings import CpuDemand, cpu_ceilings, gpu_ceilings
from polymagic.machine.gpu import SECTOR_BYTES, WARP, Rates
from polymagic.machine.offloading import launch_demand
from polymagic.machine.operations import count
from polymagic.machine.processor import Processor
from polymagic.machine.trace import Known, Sampling, Trace, Visit, follow

_ON_CPU, _ON_GPU = Sampling(each=8, nest=128), Sampling(each=3, nest=9)
# The instructions for each trip of a loop, to start one, and to start a task.
_TRIP, _ENTRY, _TASK = 1, 10, 200
# The registers that a loop needs beside those that it carries.
_SPARE_REGISTERS = 3
_BANK_BYTES = 4


def cpu_demand(function: ir.Function, known: Known, processor: Processor) -> CpuDemand:
    trace = follow(function.body, known, _ON_CPU, threads=processor.cores)
    found, issued = traffic.references(trace), _Core(processor).issue(trace, _Vectors(), set())
    return CpuDemand(
        cores=issued.total / issued.longest if issued.longest else 1,
        operations=issued.total,
        misses=[traffic.misses(found, capacity) for capacity in processor.caches],
        hand_offs=issued.hand_offs,
    )


def cpu_seconds(function: ir.Function, known: Known, processor: Processor) -> float:
    return math.hypot(*cpu_ceilings(cpu_demand(function, known, processor), processor).values())


def gpu_seconds(function: ir.Function, known: Known, rates: Rates) -> float:
    """The time of the kernels and their launches, without copies or the host's own work."""
    launches = _launches(follow(function.body, known, _ON_GPU), 1)
    return sum(times * _launch_seconds(launch, rates) for times, launch in launches)


def _launches(trace: Trace, times: float) -> Iterator[tuple[float, Visit]]:
    for visit in trace:
        if isinstance(visit.stmt, ir.Launch):
            yield times, visit
        else:
            for each in visit.passes:
                yield from _launches(each, times * visit.share)


def _launch_seconds(launch: Visit, rates: Rates) -> float:
    assert isinstance(launch.stmt, ir.Launch)
    (width, height, _), warps = launch.stmt.block, math.ceil(launch.times / WARP) / len(launch.passes)
    across = min(width, WARP)
    sectors = passes = 0.0
    for each in (found for thread in launch.passes for found in traffic.thread_references(launch, thread)):
        y, x, *loops = each.levels
        warp, size = [(x.stride, across), (y.stride, min(height, WARP // across))], each.array.type.size
        requests = warps * each.share * math.prod(loop.trips for loop in loops)
        if each.array in launch.stmt.shared:
            passes += requests * math.ceil(traffic.lines(warp, size, _BANK_BYTES) / WARP)
        else:
            sectors += requests * traffic.lines(warp, size, SECTOR_BYTES)
    demand = replace(launch_demand(launch), requested=SECTOR_BYTES * sectors, shared_passes=passes)
    return math.hypot(*gpu_ceilings(demand, rates).values())


@dataclass
class _Issued:
    """The instructions of all cores, those on the `longest` path through them, and the hand-offs."""

    total: float = 0
    longest: float = 0
    hand_offs: float = 0

    def add(self, other: _Issued, times: float) -> None:
        self.total += times * other.total
        self.longest += times * other.longest
        self.hand_offs += times * other.hand_offs


@dataclass(frozen=True)
class _Vectors:
    """The `lanes` that run together, and the counter that tells them apart."""

    lanes: int = 1
    var: ir.Var | None = None


@dataclass(frozen=True)
class _Pace:
    """How a loop's body runs: in what `vectors`, and with how many accesses for `spills`.

    A trip takes at `least` the time of so many instructions, for the chains that the loop carries.
    """

    vectors: _Vectors
    least: float = 0
    spills: float = 0


class _Core:
    """Counts the instructions that cores issue for a trace. A wait counts as those that it has room for."""

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._paces: dict[ir.Stmt, _Pace] = {}
        self._own: dict[ir.Stmt, float] = {}

    def issue(self, trace: Trace, vectors: _Vectors, loaded: set[ir.Load]) -> _Issued:
        """Count the instructions of a trace.

        What has been `loaded` in this iteration is still in a register.
        """
        issued = _Issued()
        for visit in trace:
            if isinstance(visit.stmt, ir.Tasks):
                issued.add(self._tasks(visit), 1)
            elif isinstance(visit.stmt, ir.Lanes):
                lanes = _Vectors(visit.stmt.count, visit.stmt.var)
                issued.add(self.issue(visit.passes[0], lanes, loaded), 1)
            elif isinstance(visit.stmt, ir.For | ir.While):
                issued.add(self._loop(visit.stmt, visit, vectors), 1)
            else:
                if (own := self._own.get(visit.stmt)) is None:
                    own = self._own[visit.stmt] = self._instructions(visit, vectors, loaded)
                issued.total, issued.longest = issued.total + own, issued.longest + own
                for each in visit.passes:
                    issued.add(self.issue(each, vectors, loaded), visit.share)
        return issued

    def _tasks(self, visit: Visit) -> _Issued:
        """Count the instructions of some tasks.

        The call waits for the core with the most tasks, which may also have the longest one.
        """
        each = [_TASK + self.issue(one, _Vectors(), set()).total for one in visit.passes]
        if not each:
            return _Issued()
        mean, cores = sum(each) / len(each), self._processor.cores
        longest = max(each) + (math.ceil(visit.times / cores) - 1) * mean
        total = mean * visit.times
        return _Issued(total, min(longest, total), 1 if min(visit.times, cores) > 1 else 0)

    def _loop(self, loop: ir.For | ir.While, visit: Visit, vectors: _Vectors) -> _Issued:
        if loop not in self._paces:
            self._paces[loop] = self._pace(loop, vectors)
        issued, pace, share = _Issued(_ENTRY, _ENTRY), self._paces[loop], visit.share
        if pace.vectors != vectors:  # what does not fill a vector runs one by one
            share *= sum(divmod(visit.times, pace.vectors.lanes)) / max(visit.times, 1)
        for each in visit.passes:
            one = self.issue(each, pace.vectors, set())
            extra = max(_TRIP + pace.spills, pace.least - one.total)
            issued.add(_Issued(one.total + extra, one.longest + extra, one.hand_offs), share)
        return issued

    def _pace(self, loop: ir.For | ir.While, vectors: _Vectors) -> _Pace:
        """Predict how a loop's body runs.

        LLVM makes vectors of an innermost loop that is parallel, or has no chain and no branch.
        """
        if contains(loop.body, ir.For, ir.While, ir.Tasks):
            return _Pace(vectors)
        cpu, chains = self._processor, _chains(loop)
        if isinstance(loop, ir.For) and vectors.lanes == 1 and not loop.step:
            is_simple = not chains and not contains(loop.body, ir.If, ir.Lanes)
            if loop.parallel or loop.jam or is_simple:
                sizes = (n.array.type.size for n in walk(loop.body) if isinstance(n, ir.Load | ir.Store))
                return _Pace(_Vectors(cpu.vector_bytes // max(sizes, default=8), loop.var))
        registers = sum(self._vectors(each, vectors) for each in chains) + _SPARE_REGISTERS
        least = max(chains.values(), default=0) * cpu.operations / cpu.clock
        return _Pace(vectors, least, 2 * max(0, registers - cpu.registers))

    def _vectors(self, storage: ir.Storage, vectors: _Vectors) -> int:
        """The registers that hold one value for each lane."""
        return math.ceil(vectors.lanes * storage.type.size / self._processor.vector_bytes)

    def _instructions(self, visit: Visit, vectors: _Vectors, loaded: set[ir.Load]) -> float:
        """Count one statement's own instructions.

        Subscripts are taken to cost nothing, since LLVM reduces them to increments.
        """
        stmt = visit.stmt
        if not isinstance(stmt, ir.Assign | ir.Store):
            return 1 if isinstance(stmt, ir.If | ir.Check) else 0
        width = self._vectors(stmt.var if isinstance(stmt, ir.Assign) else stmt.array, vectors)
        total = width * visit.own.arithmetic
        for node in walk(stmt) if visit.own.accesses else ():
            if isinstance(node, ir.Store) or (isinstance(node, ir.Load) and node not in loaded):
                if vectors.var in mentioned(node.index[:-1]):
                    total += vectors.lanes + width  # a gather or a scatter
                else:
                    total += width if vectors.var in mentioned(node.index) else 1
            if isinstance(node, ir.Load):
                loaded.add(node)
        return total


def _chains(loop: ir.For | ir.While) -> dict[ir.Storage, int]:
    """The cycles for which a trip waits on each float variable or array that it updates."""
    chains: dict[ir.Storage, int] = {}
    for stmt in statements(loop.body):
        if isinstance(stmt, ir.Assign | ir.Store):
            target = stmt.var if isinstance(stmt, ir.Assign) else stmt.array
            if target.type.is_float and target in mentioned(stmt.value) and not _moves_on(stmt, loop):
                chains[target] = chains.get(target, 0) + _chain(stmt.value, target)
    return chains


def _moves_on(stmt: ir.Assign | ir.Store, loop: ir.For | ir.While) -> bool:
    """Whether it updates another element on each trip, and reads no other of that array."""
    if not (isinstance(stmt, ir.Store) and isinstance(loop, ir.For) and loop.var in mentioned(stmt.index)):
        return False
    return all(n.index == stmt.index for n in walk(stmt) if isinstance(n, ir.Load) and n.array is stmt.array)


def _chain(expr: ir.Expr, carried: ir.Storage) -> int:
    """The cycles from the last value of some storage to that of an expression which reads it."""
    if not isinstance(expr, ir.Op):
        return 0
    before = (_chain(arg, carried) for arg in expr.args if carried in mentioned(arg))
    return count(replace(expr, args=())).latency + max(before, default=0)
