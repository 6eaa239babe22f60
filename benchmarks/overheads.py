"""What the runtime costs beside the loops: a call, a cached cell, a redefined cell, and too many threads."""

import gc
import multiprocessing
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import numpy as np

import polymagic
from polymagic.runtime.host.team import usable_cores

from . import device_calls, trials
from .python.suite import KERNELS as PYTHON_KERNELS
from .report import Table, milliseconds, processor
from .suite import KERNELS

REDEFINITIONS = 500
_KERNELS: dict[str, Any] = {kernel.name: kernel for kernel in (*KERNELS, *PYTHON_KERNELS)}
_AXPY = (
    "void axpy(int n, double a, double x[n], double y[n]) { for (int i = 0; i < n; i++) y[i] += a * x[i]; }"
)
_PYTHON = """import math
OFFSET = 1.0
def axpy(a, x, y):
    for i in range(len(x)):
        y[i] = a * math.sqrt(x[i]) + OFFSET
def total(x):
    t = 0.0
    for i in range(len(x)):
        t += x[i]
    return t
def doubled(x):
    return 2 * x
"""
T = TypeVar("T")


def report() -> None:
    print(f"CPU: {processor()}.")
    calls()
    calls_on_a_gpu()
    cells()
    memory()
    threads()


def calls() -> None:
    x, y, tiny = np.ones(8), np.ones(8), np.ones((4, 4))
    c, three = polymagic.compile(_AXPY), polymagic.compile(_KERNELS["3mm"].source)
    serial, matrices = c.using(target="serial"), [tiny.copy() for _ in range(7)]
    axpy, total, doubled = (
        polymagic.compile(_PYTHON, function=name) for name in ("axpy", "total", "doubled")
    )
    lengths = (np.ones(n) for n in range(9, 10**6))
    cases: dict[str, Callable[[], object]] = {
        "C, by position": lambda: c(8, 2.0, x, y),
        "C, by keyword": lambda: c(a=2.0, x=x, y=y),
        "C, serial": lambda: serial(8, 2.0, x, y),
        "C, 7 arrays": lambda: three(*matrices),
        "Python, by position": lambda: axpy(2.0, x, y),
        "Python, by keyword": lambda: axpy(a=2.0, x=x, y=y),
        "Python, returns a number": lambda: total(x),
        "Python, returns a new array": lambda: doubled(x),
        "a shape not seen before": lambda: total(next(lengths)),
    }
    table = Table(["call on tiny arrays", "microseconds"], 27)
    for name, call in cases.items():
        call()
        table.row([name, f"{median(timeit.repeat(call, number=100, repeat=25)) * 1e4:.1f}"])


def calls_on_a_gpu() -> None:
    table = Table(["own time in a call on a GPU", "microseconds"], 32)
    for name, seconds in _in_a_new_process(device_calls.seconds).items():
        table.row([name, f"{seconds * 1e6:.0f}"])


def _in_a_new_process(function: Callable[..., T], *args: object) -> T:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def _shell() -> Any:
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell("%load_ext polymagic").raise_error()
    return shell


def _cell_seconds(name: str, flags: str) -> float:
    from IPython.utils.capture import capture_output

    shell, kernel = _shell(), _KERNELS[name]
    arguments, start = kernel.arguments("small"), time.perf_counter()
    with capture_output():
        shell.run_cell(f"%%polyacc {flags} --name program\n{kernel.source}").raise_error()
        shell.user_ns["program"](*arguments)
    return time.perf_counter() - start


def cells() -> None:
    """Each figure is from the first cell of a process, which also loads libclang and LLVM's targets."""
    table = Table(["cell to first result, ms", "new", "cached"], 27)
    for name, flags in (
        ("gemm", "--quiet"),
        ("heat-3d", "--quiet"),
        ("edit_distance", "--quiet"),
        ("gemm", ""),
        ("edit_distance", ""),
    ):
        seconds = [_in_a_new_process(_cell_seconds, name, flags) for _ in range(2)]
        table.row([f"{name} {flags}", *map(milliseconds, seconds)])


def _resident_megabytes() -> float:
    gc.collect()
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) / 1024


def _growth(edited: bool) -> float:
    shell, x, before = _shell(), np.ones(8), 0.0
    for number in range(-20, REDEFINITIONS):
        before = before if number else _resident_megabytes()
        source = _AXPY.replace("a * x[i]", f"a * x[i] + {number * edited}")
        shell.run_cell_magic("polyacc", "--quiet", source)
        shell.user_ns["axpy"](0.0, x, x.copy())
    return _resident_megabytes() - before


def memory() -> None:
    table = Table([f"{REDEFINITIONS} runs of a cell", "growth in MB"], 27)
    for name, edited in (("unchanged", False), ("edited each time", True)):
        table.row([name, f"{_in_a_new_process(_growth, edited):.1f}"])


def threads() -> None:
    counts = [usable_cores() * factor for factor in (1, 4, 8)]
    table = Table(["wavefront, ms", *(f"{count} threads" for count in counts), "worst ratio"], 27)
    for name in ("seidel-2d", "edit_distance", "nussinov"):
        program, arguments = polymagic.compile(_KERNELS[name].source), _KERNELS[name].arguments("large")
        variants = [program.using(target="cpu", threads=count) for count in counts]
        rounds = [[trials.run(each, arguments, trials.PAUSE).seconds for each in variants] for _ in range(5)]
        seconds = [median(column) for column in zip(*rounds, strict=True)]
        table.row([name, *map(milliseconds, seconds), f"{max(seconds[1:]) / seconds[0]:.2f}"])
