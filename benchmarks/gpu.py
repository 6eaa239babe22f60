"""Check every kernel on a GPU and time it beside `cpu`. Needs neither Jupyter nor a C compiler."""

import importlib
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean

import numpy as np

import polymagic

from . import trials
from .report import Table, milliseconds, processor, speed_up
from .suite import WARM_UP, Kernel, Size

# Seconds, shared evenly among the kernels. Only repeats are given up to keep to it, never a check, so it
# stands well below the eight minutes that the whole run may take.
BUDGET = 240.0


@dataclass(frozen=True)
class Measurement:
    launches: int
    device: float
    cpu: float
    rounds: int


def measure(kernel: Kernel, target: str, size: Size, rounds: int, deadline: float) -> Measurement:
    """Check `target` against `serial` at the small size, then against `cpu` at `size`; raise if wrong."""
    device = polymagic.compile(kernel.source, target=target)
    cpu = device.using(target="cpu")

    def check(actual: trials.Trial, expected: trials.Trial, against: str) -> int:
        if wrong := trials.difference(kernel, actual, expected):
            raise AssertionError(f"wrong result against {against}: {wrong}")
        run = device.last_run
        assert run is not None
        if run.fallback is not None:
            raise AssertionError(f"the original order ran instead of {target}: {run.fallback}")
        return len(run.launches)

    small = kernel.arguments("small")
    expected = trials.run(device.using(target="serial"), small)
    check(trials.run(device, small), expected, "serial at the small size")
    trials.run(cpu, small)  # compiles it, outside the timings

    arguments = kernel.arguments(size)
    on_cpu: list[float] = []
    on_device: list[float] = []
    for _ in range(rounds):
        start = time.monotonic()
        expected = trials.run(cpu, arguments)
        actual = trials.run(device, arguments)
        launches = check(actual, expected, f"cpu at the {size} size")
        on_cpu.append(expected.seconds)
        on_device.append(actual.seconds)
        now = time.monotonic()
        if now + (now - start) > deadline:
            break
    return Measurement(launches, min(on_device), min(on_cpu), len(on_device))


def compare(
    kernels: Sequence[Kernel], rounds: int, target: str = "cuda", size: Size = "large", budget: float = BUDGET
) -> bool:
    """Print the checks and timings, and return whether every kernel was right. `sim` is never timed."""
    start = time.monotonic()
    try:
        polymagic.compile(WARM_UP, target=target)(8, np.zeros(8))
    except Exception as error:
        # polymagic's message says what is missing, and how to install it.
        print(error, file=sys.stderr)
        return False

    timed = target == "cuda"
    if timed:
        print(f"GPU: {_card()}. CPU: {processor()}.")
        print("Whole calls, copies included, in milliseconds; above 1x, the GPU is the faster.")
    else:
        print("Simulator: results are checked, and nothing is timed.")
    table = Table(["kernel", "result", "launches", *(["cuda", "cpu", "vs cpu", "best of"] if timed else [])])
    ratios = []
    failures = []
    for count, kernel in enumerate(kernels, 1):
        try:
            result = measure(kernel, target, size, rounds, start + budget * count / len(kernels))
        except Exception as error:
            # One kernel's failure must not leave the others unchecked.
            failures.append(f"FAILED {kernel.name}: {type(error).__name__}: {error}")
            table.row([kernel.name, "FAILED"])
            continue
        cells = [kernel.name, "close" if kernel.inexact else "exact", str(result.launches)]
        if timed:
            ratios.append(result.cpu / result.device)
            cells += [milliseconds(result.device), milliseconds(result.cpu)]
            cells += [speed_up(ratios[-1]), str(result.rounds)]
        table.row(cells)

    if ratios:
        table.row(["geometric mean", "", "", "", "", speed_up(geometric_mean(ratios))])
    print(f"\n{len(kernels) - len(failures)} of {len(kernels)} kernels are right.")
    for failure in failures:
        print(f"\n{failure}")
    return not failures


def _card() -> str:
    runtime = importlib.import_module("cupy").cuda.runtime  # optional, and without type stubs
    return str(runtime.getDeviceProperties(runtime.getDevice())["name"].decode())
