"""The Python kernels, their sizes and their seeded arguments. Each is a cell in `kernels/`."""

import ast
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator

from ..suite import Argument, Size, dominant, uniform
from ..trials import Contender
from . import vectorised

# Unrelated to the suite, so that running it loads the libraries without caching anything that is measured.
WARM_UP = "def warm_up(x):\n    for i in prange(len(x)):\n        x[i] += 1"
_FOLDER = Path(__file__).parent / "kernels"


def define(source: str, prange: object = range, decorate: Callable[[Any], Any] = lambda f: f) -> Contender:
    """The last function of a cell, for CPython or, with its `prange` and its decorator, for Numba."""
    variables: dict[str, Any] = {"prange": prange}
    for stmt in ast.parse(source).body:
        if not (isinstance(stmt, ast.ImportFrom) and stmt.module == "numba"):
            exec(compile(ast.Module([stmt], []), "<kernel>", "exec"), variables)
        if isinstance(stmt, ast.FunctionDef):
            function: Contender = decorate(variables[stmt.name])
            variables[stmt.name] = function
    return function


@dataclass(frozen=True)
class PythonKernel:
    """`make` gives the arguments from a generator and the numbers in `small` or `large`."""

    name: str
    make: Callable[..., list[Argument]]
    small: tuple[int, ...]
    large: tuple[int, ...]
    inexact: bool = False  # calls a library function whose last places may differ from a peer's

    @property
    def source(self) -> str:
        return (_FOLDER / f"{self.name}.ipy").read_text()

    @property
    def twin(self) -> str | None:
        """The same loops in C, which take the same arguments."""
        path = _FOLDER / f"{self.name}.c"
        return path.read_text() if path.exists() else None

    @property
    def numpy(self) -> Contender | None:
        return getattr(vectorised, self.name, None)

    def arguments(self, size: Size) -> list[Argument]:
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        return self.make(rng, *(self.small if size == "small" else self.large))


def _arrays(rng: Generator, *shapes: tuple[int, ...]) -> list[Argument]:
    return [uniform(rng, shape) for shape in shapes]


def _sparse(rng: Generator, n: int, per_row: int) -> list[Argument]:
    """Rows of uneven length, whose entries lie near the diagonal as a mesh's do."""
    lengths = rng.integers(1, 2 * per_row, n)
    starts = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    columns = (np.arange(n).repeat(lengths) + rng.integers(-2000, 2000, starts[-1])) % n
    return [starts, columns.astype(np.int32), *_arrays(rng, columns.shape, (n,), (n,))]


def _strings(rng: Generator, n: int, m: int) -> list[Argument]:
    return [
        rng.integers(0, 4, n, np.uint8),
        rng.integers(0, 4, m, np.uint8),
        np.ones((n + 1, m + 1), np.int32),
    ]


def _options(rng: Generator, n: int) -> list[Argument]:
    return [0.02, 0.3, rng.uniform(10, 50, n), rng.uniform(10, 50, n), rng.uniform(0.25, 5, n), np.ones(n)]


KERNELS = (
    PythonKernel("black_scholes", _options, (69,), (4_000_000,), inexact=True),
    PythonKernel(
        "convolution",
        lambda rng, n, m, k: _arrays(rng, (n + k - 1, m + k - 1), (k, k), (n, m)),
        (21, 37, 3),
        (1500, 2000, 7),
    ),
    PythonKernel("distances", lambda rng, n, d: _arrays(rng, (n, d), (n, n)), (37, 5), (2500, 40)),
    PythonKernel("edit_distance", _strings, (37, 45), (5000, 6000)),
    PythonKernel(
        "heat", lambda rng, t, n, m: [t, *_arrays(rng, (n, m), (n, m))], (3, 37, 45), (40, 1500, 1700)
    ),
    PythonKernel(
        "histogram",
        lambda rng, n, bins: [-4.0, 4.0, rng.normal(size=n), np.zeros(bins, np.int64)],
        (500, 16),
        (20_000_000, 256),
    ),
    PythonKernel(
        "kmeans",
        lambda rng, n, k, d: [*_arrays(rng, (n, d), (k, d)), np.full(n, -1)],
        (69, 5, 3),
        (400_000, 32, 16),
    ),
    PythonKernel("lu", lambda rng, n: [dominant(rng, (n, n))], (37,), (1100,)),
    PythonKernel(
        "mandelbrot", lambda rng, limit, n, m: [limit, np.full((n, m), -1)], (30, 21, 37), (200, 1000, 1200)
    ),
    PythonKernel(
        "matmul", lambda rng, n, p, m: _arrays(rng, (n, p), (p, m), (n, m)), (21, 13, 37), (900, 950, 1000)
    ),
    PythonKernel(
        "nbody", lambda rng, n: [uniform(rng, (n, 3)), rng.uniform(1, 2, n), np.ones((n, 3))], (37,), (8000,)
    ),
    PythonKernel("spmv", _sparse, (69, 4), (1_500_000, 16)),
)
