"""Times one tiled product on our simulator, with its checks on, and on Numba's. Neither time is a GPU's."""

import importlib
import os
import time
from typing import Any

import numpy as np

import polymagic

SIZES, TILE = (32, 64), 16
_CLOCKS = {"elapsed": time.perf_counter, "processor time": time.process_time}
os.environ["NUMBA_ENABLE_CUDASIM"] = "1"  # which Numba reads when it is imported
cuda: Any = importlib.import_module("numba.cuda")


def _seconds(kernel: Any, size: int, repeats: int) -> Any:
    """The median of some calls, by each of the clocks."""
    a, b = np.random.default_rng(0).integers(0, 9, (2, size, size)).astype(np.float32)
    launch, c, readings = kernel[(size // TILE,) * 2, (TILE, TILE)], np.zeros_like(a), []
    for _ in range(repeats):
        start = [clock() for clock in _CLOCKS.values()]
        launch(a, b, c)
        readings.append(np.subtract([clock() for clock in _CLOCKS.values()], start))
    assert np.array_equal(c, a @ b)
    return np.median(readings, axis=0)


def main() -> None:
    kernel = polymagic.polyacc(product, target="sim")
    for size in SIZES:
        times = _seconds(kernel, size, 51), _seconds(cuda.jit(product), size, 1)
        for clock, ours, theirs in zip(_CLOCKS, *times, strict=True):
            print(f"{size}, {clock}: ours {ours * 1e3:.1f} ms, Numba's {theirs:.1f} s, {theirs / ours:,.0f}x")


def product(a: Any, b: Any, c: Any) -> None:
    a_tile = cuda.shared.array((TILE, TILE), np.float32)
    b_tile = cuda.shared.array((TILE, TILE), np.float32)
    column, row = cuda.grid(2)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    total = np.float32(0)
    for start in range(0, a.shape[1], TILE):
        a_tile[y, x] = a[row, start + x]
        b_tile[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        cuda.syncthreads()
    c[row, column] = total


if __name__ == "__main__":
    main()
