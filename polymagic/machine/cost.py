"""Whether a GPU pays: a model of the work, the launches and the copies at the real sizes."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from polymagic.ir import nodes as ir
from polymagic.ir.operations import LIBRARY_MATH, ZERO, evaluate, product
from polymagic.ir.structure import strides_by_grid
from polymagic.ir.traverse import blocks, contains, operands, rewrite, walk
from polymagic.ir.types import F64, Number
from polymagic.machine.coherence import Freshness, Side

# Round figures for one core, and for a whole processor's memory, in operations or bytes a second.
_CORE_RATE, _CORE_BANDWIDTH, _CPU_BANDWIDTH, _CACHE_BYTES = 8e9, 1e10, 6e10, 8 << 20
_UNKNOWN_TRIPS, _UNKNOWN_SIZE = 30, 1024
_SAMPLES = 3


@dataclass(frozen=True)
class Rates:
    """What a GPU does in a second, and its fixed times. The defaults are assumptions, for a data-centre GPU
    on PCIe, which serve where none is attached."""

    operations: float = 4e12
    double_operations: float = 4e12
    thread_operations: float = 2e8
    bandwidth: float = 8e11
    copy_bandwidth: float = 1e10
    launch_seconds: float = 1e-5
    copy_seconds: float = 2e-5
    call_seconds: float = 1e-4
    multiprocessors: int = 100


@dataclass
class Work:
    """The `operations` of all threads, those of one, those on `doubles`, and the accesses to each array."""

    operations: float = 0
    depth: float = 0
    doubles: float = 0
    accesses: defaultdict[ir.Array, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, other: Work, times: float = 1, alone: float = 1) -> None:
        self.operations += times * other.operations
        self.depth += alone * other.depth
        self.doubles += times * other.doubles
        for array, count in other.accesses.items():
            self.accesses[array] += times * count


@dataclass(frozen=True)
class Kernels:
    """So many launches alike. `bytes` is what one touches, which is its traffic if all reuse is caught."""

    count: float
    operations: float
    depth: float
    doubles: float
    bytes: float
    blocks: int


@dataclass
class Estimate:
    """One call: its parallel kernels, its other operations, and its copies. `grids` has the largest
    grid seen for each kernel."""

    kernels: list[Kernels] = field(default_factory=list)
    sequential: float = 0
    launches: float = 0
    copies: float = 0
    grids: dict[str, tuple[int, ...]] = field(default_factory=dict)
    moved: Counter[tuple[str, Side]] = field(default_factory=Counter)


def estimate(
    function: ir.Function,
    sketches: Mapping[str, ir.Block],
    known: Mapping[ir.Var, Number],
    on_device: Collection[ir.Array],
) -> Estimate:
    """Follow the host program, looking at only a few iterations of each loop."""
    follower = _Follower(sketches, dict(known))
    for array in function.inputs:
        if isinstance(array, ir.Array):
            follower.arrays[array] = Freshness(
                follower.size(product(array.shape)), "device" if array in on_device else "host"
            )
    follower.host(function.body, 1, _SAMPLES**4)
    for array in function.inputs:
        if isinstance(array, ir.Array):
            follower.copy(
                array, "device" if array in on_device else "host", follower.arrays[array].go_home(), 1
            )
    return follower.result


def decide(found: Estimate, cores: int, resident_bytes: int, rates: Rates) -> tuple[bool, str]:
    """`resident_bytes` are already on the GPU, and would have to leave it for the CPU."""
    parallel = sum(each.count * each.operations for each in found.kernels)
    if found.sequential > parallel:
        share = found.sequential / (found.sequential + parallel)
        why = f"about {share:.0%} of its operations have no parallel loop around them"
        return False, f"it is mostly sequential: {why}"
    kernels = found.sequential / rates.thread_operations
    cpu = found.sequential / _CORE_RATE + 2 * resident_bytes / rates.copy_bandwidth
    for each in found.kernels:
        arithmetic = max(each.operations / rates.operations, each.doubles / rates.double_operations)
        arithmetic /= min(1, each.blocks / rates.multiprocessors)
        limits = arithmetic, each.depth / rates.thread_operations, each.bytes / rates.bandwidth
        streaming = each.bytes * (each.bytes > _CACHE_BYTES) / min(cores * _CORE_BANDWIDTH, _CPU_BANDWIDTH)
        kernels += each.count * max(limits)
        cpu += each.count * max(each.operations / cores / _CORE_RATE, streaming)
    moved, count = sum(found.moved.values()), round(found.launches)
    launches, copies = (
        rates.call_seconds + found.launches * rates.launch_seconds,
        found.copies * rates.copy_seconds + moved / rates.copy_bandwidth,
    )
    gpu, touched = kernels + launches + copies, sum(each.count * each.bytes for each in found.kernels)
    verdict = f"the parallel work {'pays' if gpu < cpu else 'does not pay'} for launches and copies"
    parts = (
        f"{duration(kernels)} for {parallel + found.sequential:.2g} operations on {_megabytes(touched)}",
        f"{duration(launches)} for {count:,} launch{'es' * (count != 1)}",
        f"{duration(copies)} to copy {_megabytes(moved)}",
    )
    times = (
        f"{duration(gpu)} on a GPU ({', '.join(parts)}), {duration(cpu)} on {cores} core{'s' * (cores != 1)}"
    )
    return gpu < cpu, f"{verdict}: modelled {times}"


def _megabytes(count: float) -> str:
    return f"{count / 1e6:,.0f} MB" if count >= 1e8 else f"{count / 1e6:.3g} MB"


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def _is_spread(loop: ir.For) -> bool:
    return strides_by_grid(loop) or bool(loop.step and loop.source and loop.source.processor)


def _operations(stmt: ir.Stmt) -> int:
    def count(expr: ir.Expr) -> int:
        if not isinstance(expr, ir.Op):
            return isinstance(expr, ir.Load)
        return (20 if expr.name in LIBRARY_MATH else expr.name != "cast") + sum(map(count, expr.args))

    return (
        1 + count(stmt.value) if isinstance(stmt, ir.Assign | ir.Store) else sum(map(count, operands(stmt)))
    )


def _computes_doubles(expr: ir.Expr) -> bool:
    return any(isinstance(node, ir.Op) and node.type == F64 and node.name != "select" for node in walk(expr))


@dataclass
class _Follower:
    sketches: Mapping[str, ir.Block]
    known: dict[ir.Var, Number]
    arrays: dict[ir.Array, Freshness] = field(default_factory=dict)
    result: Estimate = field(default_factory=Estimate)
    _flattened: dict[ir.Launch, ir.Block] = field(default_factory=dict)

    def size(self, expr: ir.Expr, default: int = _UNKNOWN_SIZE) -> int:
        value = evaluate(expr, self.known)
        return default if value is None else int(value)

    def copy(self, array: ir.Array, side: Side, runs: list[tuple[int, int]], weight: float) -> None:
        if runs:
            self.result.copies += weight * len(runs)
            self.result.moved[array.name, side] += round(
                weight * array.type.size * sum(b - a for a, b in runs)
            )

    def _assign(self, stmt: ir.Assign) -> None:
        value = evaluate(stmt.value, self.known)
        if value is None and stmt.var.type.is_integer:
            value = _UNKNOWN_SIZE
        if value is None:
            self.known.pop(stmt.var, None)
        else:
            self.known[stmt.var] = value

    def _samples(self, loop: ir.For | ir.While, room: int) -> tuple[float, list[int | None]]:
        """The loop's trips, and the values of its counter to look at."""
        if isinstance(loop, ir.While):
            return _UNKNOWN_TRIPS, [None]
        start = self.size(loop.start, 0)
        length = max(0, self.size(loop.stop, start + _UNKNOWN_TRIPS) - start)
        count = min(length, _SAMPLES if room > 1 else 1)
        step = 1 if loop.step is None or _is_spread(loop) else self.size(loop.step, 1)
        return length / step, [start + length * (2 * k + 1) // (2 * count) for k in range(count)]

    def _branches(self, stmt: ir.If) -> list[tuple[ir.Block, float]]:
        """Guards are taken to pass, and loops to go on."""
        unlikely = [
            any(isinstance(s, ir.Leave | ir.Fallback) for s in side) for side in (stmt.then, stmt.orelse)
        ]
        holds = evaluate(stmt.cond, self.known) if not any(unlikely) else unlikely[1]
        return (
            [(stmt.then, 0.5), (stmt.orelse, 0.5)]
            if holds is None
            else [(stmt.then if holds else stmt.orelse, 1)]
        )

    def host(self, block: ir.Block, weight: float, room: int) -> None:
        for stmt in block:
            match stmt:
                case ir.Launch():
                    self._launch(stmt, weight)
                case ir.Track(array) | ir.Allocate(array):
                    self.arrays[array] = Freshness(self.size(product(array.shape)), None)
                case ir.Rebind(array, source) if source in self.arrays:
                    self.arrays[array] = self.arrays[source]
                case ir.Need(array, side, start, stop, reads, writes) if array in self.arrays:
                    span = self.size(start, 0), self.size(stop, self.arrays[array].size)
                    self.copy(
                        array,
                        side,
                        self.arrays[array].need(side, *span, bool(self.size(reads, 1)), writes),
                        weight,
                    )
                case ir.Assign():
                    self._assign(stmt)
                case ir.If():
                    for side_taken, share in self._branches(stmt):
                        self.host(side_taken, weight * share, room)
                case ir.For() | ir.While() if contains(stmt.body, ir.Launch):
                    trips, values = self._samples(stmt, room)
                    # The first iteration finds the data where the others do not.
                    shares = [min(trips, 1)] + [max(trips - 1, 0) / max(len(values), 1)] * len(values)
                    for value, share in zip(values[:1] + values, shares, strict=False):
                        if isinstance(stmt, ir.For) and value is not None:
                            self.known[stmt.var] = value
                        self.host(stmt.body, weight * share, room // _SAMPLES)
                case ir.For() | ir.While():
                    self.result.sequential += weight * self._work((stmt,), room).operations
                case ir.Scope(_, body):
                    self.host(body, weight, room)

    def _launch(self, launch: ir.Launch, weight: float) -> None:
        grid = tuple(self.size(side, 1) for side in launch.grid)
        self.result.grids[launch.name] = max(grid, self.result.grids.get(launch.name, grid), key=math.prod)
        if launch not in self._flattened:
            place = ("block.", "thread.")
            self._flattened[launch] = rewrite(
                self.sketches.get(launch.name, launch.body),
                lambda n: ZERO if isinstance(n, ir.Op) and n.name.startswith(place) else n,
            )
        work = self._work(self._flattened[launch], _SAMPLES**3)
        self.result.launches += weight
        if math.prod(grid) * math.prod(launch.block) > 1:
            sizes = (a.type.size * min(n, self.size(product(a.shape))) for a, n in work.accesses.items())
            self.result.kernels.append(
                Kernels(weight, work.operations, work.depth, work.doubles, sum(sizes), math.prod(grid))
            )
        else:
            self.result.sequential += weight * work.operations

    def _work(self, block: ir.Block, room: int) -> Work:
        work = Work()
        for stmt in block:
            parts: list[tuple[ir.Block, float, float, int | None]]
            parts = [(inner, 1.0, 1.0, None) for inner in blocks(stmt)]
            if isinstance(stmt, ir.If):
                parts = [(side, share, share, None) for side, share in self._branches(stmt)]
            elif isinstance(stmt, ir.For | ir.While):
                trips, values = self._samples(stmt, room)
                own = 1 if isinstance(stmt, ir.For) and _is_spread(stmt) else trips
                parts = [(stmt.body, trips / len(values), own / len(values), value) for value in values]
            elif isinstance(stmt, ir.Assign):
                self._assign(stmt)
            if not parts:
                own = _operations(stmt)
                is_double = isinstance(stmt, ir.Assign | ir.Store) and _computes_doubles(stmt.value)
                work.add(Work(own, own, own if is_double else 0))
                for node in walk(stmt):
                    if isinstance(node, ir.Load | ir.Store):
                        work.accesses[node.array] += 1
            for inner, times, alone, value in parts:
                if isinstance(stmt, ir.For) and value is not None:
                    self.known[stmt.var] = value
                work.add(self._work(inner, room // len(parts)), times, alone)
        return work
