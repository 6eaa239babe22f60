"""The CuPy layer against the stand-in for CuPy.

This checks our side of the calls. Only `python -m benchmarks --gpu` on a real card checks the other.
"""

import _thread
import sys
import threading
import warnings

import numpy as np
import pytest

import polymagic
from polymagic.runtime.device import cuda, rates
from tests.runtime import stand_in

MEASURE = rates.measure
AXPY = "void f(int n, float a, float x[n], float y[n]) { for (int i = 0; i < n; i++) y[i] += a * x[i]; }"


def test_host_arrays_go_there_and_back(cupy):
    program, y = polymagic.compile(AXPY, target="cuda"), np.ones(300, "f4")
    program(2, np.ones(300, "f4"), y)
    assert (y == 3).all() and program.last_run.target == "cuda" and len(program.last_run.transfers) == 3


@pytest.mark.parametrize(("target", "copies"), [("cuda", 0), ("cpu", 3)])
def test_arrays_on_the_gpu_change_in_place(cupy, target, copies):
    program = polymagic.compile(AXPY, target=target)
    x, y = cupy.asarray(np.ones(300, "f4")), cupy.asarray(np.ones(300, "f4"))
    program(2, x, y)
    assert (y.get() == 3).all() and len(program.last_run.transfers) == copies


def test_auto_uses_the_gpu_only_where_it_pays(cupy):
    source = "void f(int n, int m, float x[n]) { for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) x[i] = x[i] * 0.5f + 1; }"
    program = polymagic.compile(source, threads=1)
    for n, m, target in ((10, 10, "cpu"), (20_000, 1000, "cuda")):
        program(m, x := np.zeros(n, "f4"))
        assert program.last_run.target == target and x.min() > 1.99


@pytest.mark.parametrize(
    ("status", "driver", "words"),
    [(35, 0, "no NVIDIA driver"), (35, 12000, "too old.*pip install"), (100, 13000, "no usable NVIDIA GPU")],
)
def test_a_missing_driver_or_gpu_is_named(cupy, status, driver, words):
    def fail():
        raise cupy.cuda.runtime.CUDARuntimeError(status)

    cupy.cuda.runtime.getDeviceCount, cupy.cuda.runtime.driverGetVersion = fail, lambda: driver
    with pytest.raises(polymagic.DeviceError, match=words):
        polymagic.compile(AXPY, target="cuda")(1, np.ones(3, "f4"), np.ones(3, "f4"))


def test_missing_cupy_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(polymagic.DeviceError, match=r'CuPy is not installed.*pip install "\.\[cuda13\]"'):
        polymagic.compile(AXPY, target="cuda")(1, np.ones(3, "f4"), np.ones(3, "f4"))


def full_checks(program):
    seen = []
    program.before_new_call = lambda args, kwargs: seen.append(1)
    return seen


@pytest.mark.parametrize("target", ["cuda", "cpu"])
@pytest.mark.parametrize("wrap", [lambda array: array, stand_in.Foreign], ids=["CuPy", "DLPack"])
def test_a_repeated_call_takes_any_scalars_and_addresses_without_the_full_checks(cupy, target, wrap):
    program = polymagic.compile(AXPY, target=target)
    seen, want = full_checks(program), np.arange(900, dtype="f4")
    memory = cupy.asarray(want)
    with warnings.catch_warnings(action="ignore", category=polymagic.FallbackWarning):
        for a, x, y in [(2, 0, 300), (3, 300, 0), (4, 1, 600), (1, 0, 7), (1, 5, 5), (2, 0, 300)]:
            program(float(a), wrap(memory[x : x + 300]), wrap(memory[y : y + 300]))
            for i in range(300):
                want[y + i] += a * want[x + i]
            assert (memory.get() == want).all()
    assert len(seen) == 1


def test_a_repeated_call_follows_the_current_gpu(cupy, monkeypatch):
    cupy = stand_in.install(monkeypatch, gpus=2)
    program, x = polymagic.compile(AXPY, target="cuda"), cupy.asarray(np.ones(9, "f4"))
    for _ in range(2):
        program(1.0, x, np.ones(9, "f4"))
    cupy.cuda.Device(1).use()
    with pytest.raises(ValueError, match="`x` is on GPU 0, but the current GPU is 1"):
        program(1.0, x, np.ones(9, "f4"))


def test_auto_chooses_again_only_for_integers_that_change_the_work(cupy):
    source = "void f(int n, int m, int k, int x[n]) { for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) x[i] = x[i] / 2 + k; }"
    program, x = polymagic.compile(source, threads=1), np.zeros(20_000, "i4")
    seen = full_checks(program)
    for m, k, target, checks in [
        (1000, 1, "cuda", 1),
        (1000, 2, "cuda", 1),
        (1, 2, "cpu", 2),
        (1000, 3, "cuda", 2),
    ]:
        program(m, k, x)
        assert (program.last_run.target, len(seen)) == (target, checks)
    assert (x == 5).all()


def test_a_repeated_call_returns_new_arrays_and_its_arguments_on_the_gpu(cupy):
    program, x = polymagic.compile("def f(x):\n  return x, x + 1", target="cuda"), cupy.asarray(np.ones(9))
    results = [program(x) for _ in range(3)]
    assert all(same is x and (new == 2).all() for same, new in results)
    assert len({new.ctypes.data for _, new in results}) == 3


def test_an_endless_loop_of_the_host_program_takes_an_interrupt_and_a_time_limit(cupy):
    source = (
        "void f(long n, double *A) { for (int i = 0; i < 9; i++) A[i] += 1; while (A[0] > 0) A[1] += n; }"
    )
    program = polymagic.compile(source, target="cuda")
    program(1, np.full(9, -5.0))
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        program(1, np.ones(9))
    pipeline, arguments = program.bind((1, np.ones(9)), {})
    with pytest.raises(TimeoutError):
        program.prepare(pipeline, arguments)(arguments, 0.1)


def test_rates_can_be_measured_through_cupy(cupy, monkeypatch):
    monkeypatch.setattr(rates, "_MOST_ELEMENTS", 1 << 12)
    monkeypatch.setattr(rates, "_BLOCKS_EACH", 1)
    assert all(value > 0 for value in vars(MEASURE(cuda.Cuda())).values()) and not cupy.card.pending
