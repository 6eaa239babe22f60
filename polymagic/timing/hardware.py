"""The machine that this process runs on, and the rates that it can reach."""

from __future__ import annotations

import functools
import importlib.metadata
import platform
import re
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from polymagic.compiled.function import CompiledFunction
from polymagic.options import Options
from polymagic.runtime.device import attached
from polymagic.runtime.host.team import usable_cores
from polymagic.timing.results import Machine
from polymagic.version import __version__

# Elements of the arithmetic kernel for each thread of a CPU, and for a GPU; and of each streamed array.
LANES, GPU_LANES, STEPS, STREAMED = 4096, 1 << 20, 3000, 1 << 24
# Each chain feeds the next, which keeps them in one loop. Vectors multiply them further.
_CHAINS = 3
_ARITHMETIC = """#include <math.h>
void arithmetic(int n, int steps, REAL p, REAL q, REAL x[n]) {
  for (int i = 0; i < n; i++) {
    REAL a = x[i], b = a + 1, c = a + 2;
    for (int k = 0; k < steps; k++)
      a = FMA(b, p, a), b = FMA(c, p, b), c = FMA(a, q, c);
    x[i] = a + b + c;
  }
}"""
_STREAM = "void stream(int n, long x[n], long y[n]) { for (int i = 0; i < n; i++) y[i] += x[i]; }"
_LIBRARIES = ("islpy", "llvmlite", "numpy")
_RIVALS = ("cupy", "jax", "numba", "scipy", "torch")


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.*)", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[1] if found else platform.machine()


@functools.cache
def _software() -> dict[str, str]:
    own = {"polymagic": __version__, "python": platform.python_version()}
    return own | {"system": platform.platform()} | {n: importlib.metadata.version(n) for n in _LIBRARIES}


def this_machine() -> Machine:
    gpu = next((each.name for each in attached.gpus()), None)
    rivals = {n: str(v) for n in _RIVALS if (v := getattr(sys.modules.get(n), "__version__", None))}
    return Machine(processor(), usable_cores(), gpu, _software() | rivals)


def _best_seconds(calls: int, program: CompiledFunction, *args: Any) -> float:
    def once() -> float:
        start = time.perf_counter()
        program(*args)
        assert program.last_run
        return program.last_run.device_seconds or time.perf_counter() - start

    return min(once() for _ in range(calls))


@functools.cache
def peak_operations(target: str, threads: int, device: str | None, bits: int) -> float:
    """Measure the floating-point operations a second, in chains of fused multiply-adds."""
    defines = {"REAL": "float", "FMA": "fmaf"} if bits == 32 else {"REAL": "double", "FMA": "fma"}
    program = CompiledFunction.from_source(
        _ARITHMETIC, Options(target, threads=threads, defines=defines, device=device)
    )
    is_gpu = target != "cpu" and attached.device_for(target, device).is_gpu
    x = np.ones(GPU_LANES if is_gpu else LANES * threads, f"f{bits // 8}")
    return 2 * _CHAINS * STEPS * x.size / _best_seconds(30, program, x.size, STEPS, 1e-4, -1e-4, x)


@functools.cache
def peak_bandwidth(target: str, threads: int, device: str | None) -> float:
    """Measure the bytes read and written a second, on arrays that outgrow the caches."""
    x, y = np.ones(STREAMED, np.int64), np.ones(STREAMED, np.int64)
    program = CompiledFunction.from_source(_STREAM, Options(target, threads=threads, device=device))
    return 3 * x.nbytes / _best_seconds(5, program, x, y)
