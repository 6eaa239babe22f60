import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import polymagic
from polymagic.codegen.abi import LISTEN
from polymagic.codegen.llvm.backend import COMPILING
from polymagic.runtime.calls.call import Call
from polymagic.runtime.host import heap
from polymagic.runtime.host.team import usable_cores

SUM = "double f(int n, double x[n]) { double t = 0; for (int i = 0; i < n; i++) t += x[i]; return t; }"


def holds_in_a_fork(test):
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not test()))
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


ENDLESS = """void f(long *A) {
  for (int i = 0; i < 2; i++) while (i && A[2 * i] >= 0) A[2 * i + 1]++;
}"""


def native_threads():
    return {
        each.name: (each / "stat").read_text().rpartition(") ")[2][0]
        for each in Path("/proc/self/task").iterdir()
    }


def test_a_sum_has_the_same_bits_whoever_does_its_tasks():
    program, x = polymagic.compile(SUM, fast_math=True, threads=5), np.random.default_rng(0).random(10**6)
    sums = set()
    for _ in range(20):
        sums.add(program(x))
        for _ in range(3):  # after which the caller starts alone
            program(x[:100_000:1000].copy())
    assert len(sums) == 1


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_a_handler_runs_during_a_call_and_only_its_error_ends_it(threads):
    program, A, seen = polymagic.compile(ENDLESS, target="cpu", threads=threads), np.zeros(4, "i8"), []
    program(A - 1)

    def handler(*_):
        seen.append(program(A - 1 - A))
        if len(seen) == 3:
            raise KeyboardInterrupt
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)

    previous = signal.signal(signal.SIGVTALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        with pytest.raises(KeyboardInterrupt):
            program(A)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert len(seen) == 3


def test_a_call_after_a_long_rest_takes_a_real_interrupt():
    program = polymagic.compile(ENDLESS, target="cpu", threads=4)
    program(np.full(4, -1))
    time.sleep(2.3)  # the ticker goes to sleep
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        program(np.zeros(4, "i8"))


def test_a_call_on_another_thread_keeps_its_time_limit():
    program = polymagic.compile(ENDLESS, target="cpu")
    pipeline, arguments = program.bind([np.zeros(4, "i8")], {})
    with ThreadPoolExecutor(1) as pool:
        assert (
            type(pool.submit(program.prepare(pipeline, arguments), arguments, 0.1).exception())
            is TimeoutError
        )


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="this system does not list threads")
def test_workers_are_kept_and_go_to_sleep():
    program, x = polymagic.compile(SUM, fast_math=True, threads=6), np.ones(10**6)
    assert program(x) == 10**6
    before = native_threads().keys()
    for _ in range(50):
        assert program(x) == 10**6
    while list(native_threads().values()).count("R") > 1:
        time.sleep(0.01)
    assert native_threads().keys() <= before


def test_a_loop_allocates_without_python_and_frees_what_no_view_holds(monkeypatch):
    source = """import numpy as np
def f(x, steps):
    old = x
    for t in range(steps):
        y = np.zeros(len(x) + t % 3)
        y[: len(x) - 1] += x[1:]
        old, x = x, y[: len(x)] + old[0]
        x = x[::-1]
    return x, x[1:], old"""
    exec(source, variables := {})
    program, x, served, left = polymagic.compile(source, target="cpu"), np.arange(9.0), [], []
    serve, taken = Call._serve, heap.taken
    monkeypatch.setattr(Call, "_serve", lambda *args: served.append(args[1]) or serve(*args))
    monkeypatch.setattr(heap, "taken", lambda state: left.extend(heap.extents(state)) or taken(state))
    got, want = program(x, 500), variables["f"](x, 500)
    assert set(served) <= {LISTEN} and 0 < len(left) < 9
    program(x + 1, 500)
    np.testing.assert_equal(got, want)
    assert np.shares_memory(*got[:2])


def test_a_child_can_compile_though_its_parent_was_compiling():
    holding = threading.Event()

    def compiling():
        with COMPILING:
            holding.set()
            threading.Event().wait(0.3)

    threading.Thread(target=compiling).start()
    holding.wait()
    assert holds_in_a_fork(lambda: polymagic.compile(SUM)(np.ones(10**6)) == 10**6)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_a_child_counts_its_own_cores():
    program = polymagic.compile(SUM)
    assert program.threads == usable_cores() <= len(os.sched_getaffinity(0))
    one = {min(os.sched_getaffinity(0))}
    assert holds_in_a_fork(lambda: os.sched_setaffinity(0, one) or program.threads == 1)
