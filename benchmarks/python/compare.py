"""Python kernels on the `cpu` target, beside Numba, NumPy and the same loops in C."""

import importlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import geometric_mean, median

import numpy as np

import polymagic

from .. import trials
from ..report import Table, milliseconds, processor, speed_up
from ..trials import Contender
from .suite import WARM_UP, PythonKernel, define

Compilers = dict[str, Callable[[str], Contender]]

_OURS, _TWIN = "polymagic", "C twin"
# The threads of NumPy's BLAS spin for about 0.1 s after a product.
_PAUSE = 0.2


@dataclass
class Measurement:
    first_result: dict[str, float] = field(default_factory=dict)
    best: dict[str, float] = field(default_factory=dict)
    fallback: str | None = None

    def ratio(self, above: str, below: str) -> float | None:
        return self.best[above] / self.best[below] if {above, below} <= self.best.keys() else None


def measure(kernel: PythonKernel, compilers: Compilers, rounds: int) -> Measurement:
    """Time one kernel, and raise if any contender's result is wrong in any round."""
    result = Measurement()
    contenders: dict[str, Contender] = {}
    for name, compiler in compilers.items():
        source, small = kernel.source, kernel.arguments("small")
        start = time.perf_counter()
        contenders[name] = compiler(source)
        contenders[name](*small)
        result.first_result[name] = time.perf_counter() - start
    if kernel.numpy:
        contenders["NumPy"] = kernel.numpy
    if kernel.twin:
        contenders[_TWIN] = _by_polymagic(kernel.twin)
        contenders[_TWIN](*kernel.arguments("small"))

    program = contenders[_OURS]
    assert isinstance(program, polymagic.Program)
    arguments = kernel.arguments("large")
    expected = trials.run(program.using(target="serial"), arguments)
    # Interleaved, so that a slow spell of the machine falls on every contender alike.
    for _ in range(rounds):
        for name, contender in contenders.items():
            trial = trials.run(contender, arguments, _PAUSE)
            result.best[name] = min(trial.seconds, result.best.get(name, trial.seconds))
            standard = replace(kernel, inexact=True) if name == "NumPy" else kernel
            if wrong := trials.difference(standard, trial, expected):
                raise AssertionError(f"{name} and the serial target disagree: {wrong}")
    assert program.last_run is not None
    result.fallback = program.last_run.fallback
    return result


def compare(kernels: Sequence[PythonKernel], rounds: int) -> bool:
    """Print the comparison, and return whether every kernel gave the right result."""
    print(f"CPU: {processor()}. Best of {rounds}, in milliseconds; above 1x, polymagic is the faster.\n")
    compilers = {_OURS: _by_polymagic, **_numba()}
    print(f"- NumPy {np.__version__}, where there is a natural version.")
    print("- Python/C is polymagic's time for the Python kernel over its time for the same loops in C.")
    print(
        "- Results are checked against the serial target: bit for bit, but for NumPy and library functions."
    )
    for compiler in compilers.values():
        compiler(WARM_UP)(np.zeros(8))

    rivals = [name for name in (*compilers, "NumPy") if name != _OURS]
    contenders = [*rivals, _OURS, _TWIN]
    ratios = {f"vs {rival}": (rival, _OURS) for rival in rivals} | {"Python/C": (_OURS, _TWIN)}
    table = Table(["kernel", *contenders, *ratios])
    results: dict[str, Measurement] = {}
    notes = []
    for kernel in kernels:
        try:
            result = results[kernel.name] = measure(kernel, compilers, rounds)
        except Exception as error:
            # One kernel's failure must not hide the others' figures.
            notes.append(f"FAILED {kernel.name}: {type(error).__name__}: {error}")
            table.row([kernel.name, "FAILED"])
            continue
        if result.fallback:
            notes.append(f"{kernel.name} ran in its original order: {result.fallback}")
        times = [milliseconds(result.best[name]) if name in result.best else "" for name in contenders]
        table.row([kernel.name, *times, *(_mean_ratio([result], *pair) for pair in ratios.values())])

    if results:
        means = [_mean_ratio(list(results.values()), *pair) for pair in ratios.values()]
        table.row(["geometric mean", *[""] * len(contenders), *means])
        print("\nCell to first result (compiling, and one call at the small size):\n")
        for name in compilers:
            seconds = {kernel: each.first_result[name] for kernel, each in results.items()}
            slowest = max(seconds, key=seconds.__getitem__)
            middle, most = median(seconds.values()), seconds[slowest]
            print(f"- {name}: median {middle:.2f} s, maximum {most:.2f} s ({slowest})")
    for note in notes:
        print(f"\n{note}")
    return len(results) == len(kernels)


def _mean_ratio(results: Sequence[Measurement], above: str, below: str) -> str:
    ratios = [ratio for result in results if (ratio := result.ratio(above, below))]
    return speed_up(geometric_mean(ratios)) if ratios else ""


def _by_polymagic(source: str) -> Contender:
    return polymagic.compile(source, target="cpu")


def _numba() -> Compilers:
    try:
        numba = importlib.import_module("numba")  # optional, and without type stubs
    except ImportError as error:
        print(f"- Numba is left out: {error}")
        return {}
    print(
        f"- Numba {numba.__version__}: `njit(parallel=True)` wherever there is a `prange`, and no fastmath."
    )

    def decorate(function: Contender) -> object:
        return numba.njit(parallel="prange" in function.__code__.co_names)(function)

    return {"Numba": lambda source: define(source, numba.prange, decorate)}
