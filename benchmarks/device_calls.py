"""polymagic's own time in a call on a GPU, with a CuPy that does nothing. No figure here is a GPU's."""

import itertools
import sys
import timeit
from collections.abc import Callable
from statistics import median
from types import SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np

import polymagic
from polymagic.machine.gpu import Rates
from polymagic.runtime.device import rates

from .suite import KERNELS

_AXPY = "void axpy(int n, float a, float x[n], float y[n]) { for (int i = 0; i < n; i++) y[i] += a * x[i]; }"
_COUNT = "int count(int n, float x[n]) { int c = 0; for (int i = 0; i < n; i++) c += x[i] > 0; return c; }"
_PYTHON = "def axpy(a, x, y):\n    for i in range(len(x)):\n        y[i] += a * x[i]"
_ADDRESSES = itertools.count(1 << 50, 1 << 32)


def _nothing(*args: object, **options: object) -> int:
    return 0


class _Array:
    """The shape of an array on a GPU, with no memory."""

    __dlpack__ = None

    def __init__(self, like: Any) -> None:
        for name in ("dtype", "shape", "strides", "ndim", "size", "itemsize", "nbytes", "flags"):
            setattr(self, name, getattr(like, name))
        self.data, self.device = SimpleNamespace(ptr=next(_ADDRESSES), device_id=0), SimpleNamespace(id=0)

    def __dlpack_device__(self) -> tuple[int, int]:
        return 2, 0


def _idle_cupy() -> Any:
    event = SimpleNamespace(ptr=1, synchronize=_nothing)
    stream = SimpleNamespace(ptr=0, synchronize=_nothing, record=lambda: event)
    memory = SimpleNamespace(ptr=next(_ADDRESSES), memset_async=_nothing)
    names = "getDevice driverGetVersion memcpyAsync streamQuery eventQuery".split()
    runtime = SimpleNamespace(
        **dict.fromkeys(names, _nothing),
        **dict.fromkeys(
            ("memcpyDefault", "cudaDevAttrMultiProcessorCount", "cudaDevAttrKernelExecTimeout"), 0
        ),
        getDeviceCount=lambda: 1,
        deviceGetAttribute=lambda attribute, device: 1,
        getDeviceProperties=lambda device: {"name": b"no GPU"},
        memGetInfo=lambda: (1 << 40, 1 << 40),
    )
    cuda = SimpleNamespace(
        runtime=runtime,
        Device=lambda: SimpleNamespace(id=0, compute_capability="90"),
        Module=lambda: SimpleNamespace(load=_nothing, get_function=lambda name: _nothing),
        get_current_stream=lambda: stream,
        get_elapsed_time=_nothing,
        alloc=lambda size: memory,
    )
    pool = SimpleNamespace(free_bytes=_nothing)
    return SimpleNamespace(cuda=cuda, ndarray=_Array, get_default_memory_pool=lambda: pool)


def _cases() -> dict[str, tuple[polymagic.Program, Callable[[], list[Any]]]]:
    (gemm,) = (kernel for kernel in KERNELS if kernel.name == "gemm")
    vectors, matrices = [np.ones(1 << 20, "f4") for _ in range(2)], gemm.arguments("large")
    x, y = map(_Array, vectors)
    resident = [_Array(each) if isinstance(each, np.ndarray) else each for each in matrices]
    axpy, product = polymagic.compile(_AXPY, target="cuda"), polymagic.compile(gemm.source, threads=1)
    steps = itertools.count()
    return {
        "saxpy on cuda, CuPy's arrays": (axpy, lambda: [2.0, x, y]),
        "the same in Python": (polymagic.compile(_PYTHON, target="cuda"), lambda: [2.0, x, y]),
        "the same with a new scalar": (axpy, lambda: [float(next(steps)), x, y]),
        "the same with the arrays swapped": (axpy, lambda: [2.0, x, y] if next(steps) % 2 else [2.0, y, x]),
        "saxpy on cuda, NumPy's arrays": (axpy, lambda: [2.0, *vectors]),
        "gemm on auto, CuPy's arrays": (product, lambda: resident),
        "gemm on auto, NumPy's arrays": (product, lambda: matrices),
        "a count on cuda, in two kernels": (polymagic.compile(_COUNT, target="cuda"), lambda: [x]),
    }


def seconds() -> dict[str, float]:
    """For each kind of repeated call. It needs a process of its own, which it leaves with a false CuPy."""
    sys.modules["cupy"], found = _idle_cupy(), {}
    with mock.patch.object(rates, "measure", lambda device: Rates()):
        for name, (program, arguments) in _cases().items():

            def call(program: polymagic.Program = program, arguments: Any = arguments) -> None:
                program(*arguments())

            call()
            assert program.last_run and program.last_run.launches
            found[name] = median(timeit.repeat(call, number=100, repeat=25)) / 100
    return found
