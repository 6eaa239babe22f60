"""Batches of launches and their graphs, on the simulator and on the stand-in for CuPy."""

import _thread
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import polymagic
from polymagic.runtime.device import launches
from polymagic.runtime.device.cuda import Cuda
from polymagic.runtime.device.launches import BATCH, IN_FLIGHT

SWEEPS = """
void f(long steps, int n, float c, float a[n], float b[n]) {
  for (long t = 0; t < steps; t++) {
    for (int i = 1; i < n - 1; i++) b[i] = a[i - 1] * c - a[i + 1] * c + a[i];
    for (int i = 1; i < n - 1; i++) a[i] = b[i + 1] * c - b[i - 1] * c + b[i];
  }
}"""
COUNTED = SWEEPS.replace("+ a[i];", "+ a[i] + t;")


@pytest.fixture(autouse=True)
def a_launch_for_each_step(monkeypatch):
    monkeypatch.setattr("polymagic.schedule.auto.gpu.persist", lambda *_: None)


@pytest.fixture(params=["sim", "cuda"])
def target(request, cupy):
    return request.param


def data(n=40):
    return list(np.random.default_rng(n).random((2, n), "f4"))


def agrees(program, *args):
    """Run it and the serial loops on copies, and return what it did."""
    got, want = ([a.copy() if isinstance(a, np.ndarray) else a for a in args] for _ in range(2))
    assert program(*got) == program.using(target="serial")(*want)
    assert all(np.array_equal(x, y) for x, y in zip(got, want, strict=True))
    return program.last_run


def test_a_time_loop_replays_every_full_batch_but_the_first(target):
    run = agrees(polymagic.compile(SWEEPS, target=target), 250, 0.1, *data())
    assert [launch.kernel for launch in run.launches] == ["kernel0", "kernel1"] * 250
    assert run.replayed == 3 * BATCH
    assert (run.gpu_seconds is None) == (target == "sim")


def test_launches_that_all_differ_are_replayed_by_the_next_call(target):
    program = polymagic.compile(COUNTED, target=target)
    first, second = (agrees(program, 70, 0.1, *data()) for _ in range(2))
    assert (first.replayed, second.replayed) == (0, 140) and first.launches == second.launches


def test_another_argument_or_size_is_another_batch(target):
    program = polymagic.compile(SWEEPS, target=target)
    cases = [(0.1, 40), (0.2, 40), (0.2, 41), (0.1, 40)]
    assert [agrees(program, 10, c, *data(n)).replayed for c, n in cases] == [0, 0, 0, 20]


def test_other_arrays_on_the_gpu_are_another_batch(cupy):
    program, want = polymagic.compile(SWEEPS, target="cuda"), data()
    program.using(target="serial")(20, 0.1, *want)
    pairs = [[cupy.asarray(array) for array in data()] for _ in range(2)]
    for replayed in (0, 20):
        for pair in pairs:
            program(10, 0.1, *pair)
            assert program.last_run.replayed == replayed
    assert all(np.array_equal(pair[0].get(), want[0]) for pair in pairs)


def test_one_graph_serves_the_legacy_stream_and_the_callers_own(cupy):
    program = polymagic.compile(SWEEPS, target="cuda")
    assert agrees(program, 180, 0.1, *data()).replayed == 2 * BATCH
    clock = cupy.card.clock
    with cupy.cuda.Stream() as stream:
        assert agrees(program, 180, 0.1, *data()).replayed == 3 * BATCH
    assert cupy.card.captures == 1 and cupy.card.clock > clock
    assert not stream.pending and not cupy.card.legacy.pending


@pytest.mark.parametrize(
    "between",
    [
        "if (a[3] > 1e30f) return;",
        "if (t % 9 == 0 && c > 0) a[t % n] = 0.5f;",
        "float w[n + t % 2]; for (int i = 0; i < n; i++) w[i] = a[i]; for (int i = 0; i < n; i++) a[i] = w[n - 1 - i];",
    ],
)
def test_the_host_and_local_arrays_keep_their_place_among_the_launches(target, between):
    source = SWEEPS.replace("t++) {", "t++) { " + between)
    assert len(agrees(polymagic.compile(source, target=target), 70, 0.1, *data()).launches) >= 140


def test_a_failure_inside_a_graph_is_raised(target):
    source = SWEEPS.replace("float b[n]", "float b[n], int k[n]").replace("+ a[i];", "+ a[k[i]];")
    program, k = polymagic.compile(source, target=target), np.arange(40, dtype="i4")
    agrees(program, 10, 0.1, *data(), k)
    k[7] = 99
    with pytest.raises(IndexError, match=r"99.*`a`"):
        program(10, 0.1, *data(), k)
    assert program.last_run.replayed == 20


def test_a_kernels_failure_comes_before_a_later_one_of_the_host(target):
    source = "int f(int n, int d, int k[n], float a[n], float b[n]) { for (int i = 0; i < n; i++) b[i] = a[k[i]]; return n / d; }"
    with pytest.raises(IndexError, match="`a`"):
        polymagic.compile(source, target=target)(0, np.full(40, 99, "i4"), *data())


def test_graphs_are_bounded_and_go_with_their_program(cupy, monkeypatch):
    monkeypatch.setattr(launches, "REMEMBERED", 1)
    program = polymagic.compile(SWEEPS, target="cuda")
    for c in (0.1, 0.2, 0.3):
        assert agrees(program, 125, c, *data()).replayed == BATCH
    gc.collect()
    assert cupy.card.captures == 3 and len(cupy.card.graphs) <= 1
    assert agrees(program, 120, 0.1, *data()).replayed == BATCH and len(cupy.card.graphs) == 1
    del program
    gc.collect()
    assert not cupy.card.graphs


def test_a_cycle_too_long_to_remember_is_never_captured(cupy, monkeypatch):
    monkeypatch.setattr(launches, "REMEMBERED", 2)
    program = polymagic.compile(COUNTED, target="cuda")
    assert [agrees(program, 180, 0.1, *data()).replayed for _ in range(3)] == [0, 0, 0]
    assert cupy.card.captures == 0


def test_large_grids_end_a_batch_early(cupy, monkeypatch):
    monkeypatch.setattr(launches, "BATCH_THREADS", 1)
    agrees(polymagic.compile(SWEEPS, target="cuda"), 30, 0.1, *data())
    assert cupy.card.most_pending == IN_FLIGHT


def test_concurrent_calls_share_a_programs_graphs():
    program = polymagic.compile(SWEEPS, target="sim")
    with ThreadPoolExecutor(4) as pool:
        runs = list(pool.map(lambda k: agrees(program.using(), 180, 0.1 * (k % 2), *data()), range(8)))
    assert sum(run.replayed for run in runs) == (8 * 3 - 2) * BATCH


@pytest.mark.parametrize("source", [SWEEPS, COUNTED], ids=["replayed", "launched"])
def test_an_interrupt_waits_only_for_the_batches_in_flight(cupy, monkeypatch, source):
    """These kernels have no loop, so none of them polls."""
    card, taken, interrupt = cupy.card, threading.Event(), Cuda.interrupt
    monkeypatch.setattr(Cuda, "interrupt", lambda self, flag: (interrupt(self, flag), taken.set()))

    def press():
        if card.executed == 500:
            _thread.interrupt_main()
            taken.wait(60)

    card.after_kernel, program = press, polymagic.compile(source, target="cuda")
    with pytest.raises(KeyboardInterrupt):
        program(2**35, 0.1, *data())
    assert taken.is_set() and card.most_pending == IN_FLIGHT * BATCH
    assert card.executed == len(program.last_run.launches) <= 500 + IN_FLIGHT * BATCH
    assert bool(program.last_run.replayed) == (source is SWEEPS)
    agrees(program, 130, 0.1, *data())
