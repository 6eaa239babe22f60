"""Measures a device's rates for the offload model, once, with one small kernel."""

from __future__ import annotations

import dataclasses
import json
import math
import time
from collections.abc import Callable

import numpy as np

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import kernel_arguments
from polymagic.ir.operations import ONE, ZERO, cast, const, dense, fold, op
from polymagic.ir.types import F32, F64, I64, Type
from polymagic.lower.gpu.grid import place
from polymagic.machine.gpu import BLOCK, Rates
from polymagic.runtime import cache
from polymagic.runtime.device.interface import Device
from polymagic.runtime.device.kernel_code import KernelCode
from polymagic.runtime.device.requirements import Requirement

# A trial grows until it takes so many seconds, which makes its fixed cost a small part.
_LONG_ENOUGH = 0.01
# 256 MB outgrow any cache of a GPU.
_MOST_ELEMENTS, _MOST_COPIED, _MOST_STEPS, _MOST_LAUNCHES = 1 << 26, 1 << 23, 1 << 20, 256
_CHAINS, _BLOCKS_EACH = 4, 8
# What the model counts for one step of a chain: a product, a sum and an assignment.
_OPERATIONS = 3 * _CHAINS
# polymagic's own work in a repeated call, in seconds.
_OWN_TIME = 3e-5

_COUNT, _STEPS = ir.Var("count", I64), {F32: ir.Var("singles", I64), F64: ir.Var("doubles", I64)}
_DATA = dense("data", F32, [_COUNT])
_known: dict[tuple[str, str], Rates] = {}


def rates_of(device: Device) -> Rates:
    """A device's rates: known to this process, from the cache on disk, or measured now."""
    if (key := (device.name, device.driver)) not in _known:
        content = cache.kept(
            ("rates", *key), lambda: json.dumps(dataclasses.asdict(measure(device))).encode()
        )
        _known[key] = Rates(**json.loads(content))
    return _known[key]


def _probe(types: list[Type]) -> KernelCode:
    """Build a kernel that loads each element, does some arithmetic in each type, and stores it."""
    i, value = ir.Var("i", I64), ir.Var("value", F32)
    body: list[ir.Stmt] = [ir.Assign(value, ir.Load(_DATA, (i,), checked=False))]
    for type in types:
        chains = [ir.Var("chain", type) for _ in range(_CHAINS)]
        starts = (ir.Assign(x, op("add", cast(value, type), k)) for k, x in enumerate(chains))
        step = tuple(ir.Assign(x, op("add", op("mul", x, const(0.5, type)), 1)) for x in chains)
        loop = ir.For(ir.Var("step", I64), ZERO, _STEPS[type], step, bounded=True)
        end = ir.Assign(value, cast(fold("add", chains), F32))
        body.append(ir.If(op("lt", 0, _STEPS[type]), (*starts, loop, end)))
    body.append(ir.Store(_DATA, (i,), op("add", value, 1), checked=False))
    first = ir.Assign(i, op("add", op("mul", place("block.x"), BLOCK), place("thread.x")))
    code = first, ir.If(op("lt", i, _COUNT), tuple(body))
    return KernelCode((ir.Launch("probe", (ONE, ONE, ONE), (BLOCK, 1, 1), code),), fast_math=False)


def _seconds(work: Callable[[int], object], amount: int) -> float:
    start = time.perf_counter()
    work(amount)
    return time.perf_counter() - start


def _rate(work: Callable[[int], object], amount: int, most: int) -> float:
    """Measure the amount of some `work` that is done in a second."""
    while _seconds(work, amount) < _LONG_ENOUGH and amount < most:
        amount = min(4 * amount, most)
    return amount / min(_seconds(work, amount) for _ in range(2))


def measure(device: Device) -> Rates:
    with device.reporting():
        device.open()
        try:
            return _measure(device)
        finally:
            device.close()


def _measure(device: Device) -> Rates:
    types = [F32] if Requirement.DOUBLES in device.lacks else [F32, F64]
    (launch,), state = (kernels := _probe(types)).launches, device.new_state()
    module = device.module(kernels, launch, ())
    filled = device.multiprocessors * _BLOCKS_EACH * BLOCK
    most = max(filled, int(min(_MOST_ELEMENTS, device.free_bytes() / 16)))
    data, host = device.allocate("data", 4 * most, 4, zeroed=True), np.ones(min(most, _MOST_COPIED), "f4")

    def run(count: int, type: Type = F32, steps: int = 0, launches: int = 1) -> None:
        values: dict[ir.Storage, np.generic] = {var: np.int64(0) for var in _STEPS.values()}
        values |= {_STEPS[type]: np.int64(steps), _COUNT: np.int64(count), _DATA: np.uint64(data)}
        args = np.uint64(state), *(values[each] for each in kernel_arguments(launch))
        for _ in range(launches):
            device.launch(module, launch.name, (math.ceil(count / BLOCK), 1, 1), launch.block, args)
        device.wait(device.mark())

    def there_and_back(count: int) -> None:
        device.copy_in(data, host.ctypes.data, 4 * count)
        device.copy_out(host.ctypes.data, data, 4 * count)

    def operations(threads: int, type: Type) -> float:
        return _OPERATIONS * threads * _rate(lambda steps: run(threads, type, steps), 4, _MOST_STEPS)

    def small_call(_: int) -> None:
        device.release(device.allocate("small", 4, 4, zeroed=False))
        run(1)

    run(filled)  # a driver may compile only now
    by_type = [operations(filled, type) for type in types]
    return Rates(
        operations=by_type[0],
        double_operations=by_type[-1],
        integer_operations=by_type[0],
        thread_operations=operations(1, F32),
        bandwidth=8 * _rate(run, filled, most),
        copy_bandwidth=8 * _rate(there_and_back, min(1 << 14, host.size), host.size),
        launch_seconds=1 / _rate(lambda launches: run(1, launches=launches), 4, _MOST_LAUNCHES),
        copy_seconds=min(_seconds(there_and_back, 1) for _ in range(5)) / 2,
        call_seconds=_OWN_TIME + min(_seconds(small_call, 1) for _ in range(5)),
        multiprocessors=device.multiprocessors,
    )
