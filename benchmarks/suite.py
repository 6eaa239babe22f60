"""The kernels, their sizes, and seeded arguments on which no NaN, infinity or denormal arises."""

import re
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[Any]
Argument = int | float | np.float32 | Array
Size = Literal["small", "large"]
Maker = Callable[[Generator, tuple[int, ...]], Array]

_ELEMENT_TYPES = {"double": np.float64, "float": np.float32, "int": np.int32, "uint8_t": np.uint8}
_SCALARS = {"alpha": 1.25, "beta": 0.75, "c": 0.5, "r": 0.15}  # c and r keep the explicit schemes stable

# Unrelated to the suite, so that running it loads the libraries without caching anything that is measured.
WARM_UP = "void warm_up(int n, double x[n]) { for (int i = 0; i < n; i++) x[i] += 1; }"


def uniform(rng: Generator, shape: tuple[int, ...]) -> Array:
    return rng.uniform(-1, 1, shape)


def _zeros(rng: Generator, shape: tuple[int, ...]) -> Array:
    return np.zeros(shape)


def dominant(rng: Generator, shape: tuple[int, ...]) -> Array:
    matrix = uniform(rng, shape)
    np.fill_diagonal(matrix, matrix.diagonal() + shape[0] + 1)
    return matrix


def _positive_definite(rng: Generator, shape: tuple[int, ...]) -> Array:
    matrix = dominant(rng, shape)
    return np.tril(matrix) + np.tril(matrix, -1).T


def _autocorrelation(rng: Generator, shape: tuple[int, ...]) -> Array:
    """Convex and decreasing, so positive definite; a geometric decay would reach the denormals."""
    return rng.uniform(0.5, 0.9) / np.arange(2, shape[0] + 2)


def _distances(rng: Generator, shape: tuple[int, ...]) -> Array:
    matrix = rng.integers(1, 10_000, shape)
    np.fill_diagonal(matrix, 0)
    return matrix


def _bases(rng: Generator, shape: tuple[int, ...]) -> Array:
    return rng.integers(0, 4, shape)


@dataclass(frozen=True)
class Kernel:
    """`small` and `large` hold the values of the function's `int` parameters, in order.

    Arrays take their types and shapes from the C declaration. They are uniform in [-1, 1), outputs too (so
    that a missing store shows), unless `makers` names them.
    """

    name: str
    small: tuple[int, ...]
    large: tuple[int, ...]
    makers: Mapping[str, Maker] | None = None
    folder: str = "kernels"
    inexact: bool = False  # calls a library function whose last places may differ from a peer's

    @property
    def path(self) -> Path:
        return Path(__file__).parent / self.folder / f"{self.name}.c"

    @property
    def source(self) -> str:
        return self.path.read_text()

    @property
    def function(self) -> str:
        return self._signature()[0]

    def arguments(self, size: Size) -> list[Argument]:
        """The same positional arguments on every call, in new arrays."""
        rng = np.random.default_rng(zlib.crc32(self.name.encode()))
        sizes = iter(self.small if size == "small" else self.large)
        extents: dict[str, int] = {}
        arguments: list[Argument] = []
        for parameter in self._signature()[1]:
            element, name, *dimensions = re.findall(r"\w+", parameter.replace("restrict", ""))
            if dimensions:
                make = (self.makers or {}).get(name, uniform)
                array = make(rng, tuple(extents.get(each) or int(each) for each in dimensions))
                arguments.append(array.astype(_ELEMENT_TYPES[element], copy=False))
            elif element == "int":
                extents[name] = next(sizes)
                arguments.append(extents[name])
            else:
                arguments.append(np.float32(_SCALARS[name]) if element == "float" else _SCALARS[name])
        return arguments

    def _signature(self) -> tuple[str, list[str]]:
        [(function, parameters)] = re.findall(r"^void (\w+)\(([^)]*)\)", self.source, re.MULTILINE)
        return function, parameters.split(",")


# Large sizes: about 1,000 for the cubic kernels, and over 32 MB of data for the quadratic ones and the
# stencils. durbin is the exception: its data is linear in n, so no size that ends in time outgrows a cache.
KERNELS = (
    Kernel("2mm", (37, 23, 45, 29), (900, 1000, 950, 1050)),
    Kernel("3mm", (37, 23, 45, 21, 29), (800, 900, 850, 950, 1000)),
    Kernel("adi", (3, 37, 45), (8, 1300, 1400)),
    Kernel("atax", (67, 45), (4200, 4600)),
    Kernel("bicg", (67, 45), (4200, 4600)),
    Kernel("cholesky", (53,), (1500,), {"A": _positive_definite}),
    Kernel("correlation", (53, 37), (1100, 900)),
    Kernel("covariance", (53, 37), (1100, 900)),
    Kernel("deriche", (45, 67), (2160, 3840), inexact=True),
    Kernel("doitgen", (21, 23, 35), (170, 180, 190)),
    Kernel("durbin", (67,), (10_000,), {"r": _autocorrelation}),
    Kernel("fdtd-2d", (5, 37, 45), (60, 1500, 1700)),
    Kernel("floyd-warshall", (45,), (1200,), {"D": _distances}),
    Kernel("gemm", (37, 45, 29), (1000, 1100, 1200)),
    Kernel("gemver", (67, 45), (4200, 4600)),
    Kernel("gesummv", (67, 45), (3000, 3400)),
    Kernel("gramschmidt", (53, 37), (900, 650)),
    Kernel("heat-3d", (3, 21, 23, 35), (30, 150, 160, 170)),
    Kernel("jacobi-1d", (7, 69), (50, 4_000_000)),
    Kernel("jacobi-2d", (5, 37, 45), (50, 1900, 2100)),
    Kernel("lu", (53,), (1500,), {"A": dominant}),
    Kernel("ludcmp", (53,), (1300,), {"A": dominant}),
    Kernel("mvt", (67, 45), (4200, 4600)),
    Kernel("nussinov", (61,), (1800,), {"base": _bases, "S": _zeros}),
    Kernel("seidel-2d", (5, 37, 45), (15, 2300, 2500)),
    Kernel("symm", (37, 45), (1000, 1100)),
    Kernel("syr2k", (45, 37), (1200, 1000)),
    Kernel("syrk", (45, 37), (1200, 1000)),
    Kernel("trisolv", (67,), (6000,), {"L": dominant}),
    Kernel("trmm", (37, 45), (1000, 1200)),
)
