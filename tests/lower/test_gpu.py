import math

import numpy as np
import pytest

import polymagic
from polymagic.machine.coherence import Freshness
from polymagic.schedule.auto import solver
from tests.oracle import arguments, assert_like_gcc

MATMUL = """void f(int n, double A[n][n], double B[n][n], double C[n][n]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {
    C[i][j] = 0;
    for (int k = 0; k < n; k++) C[i][j] += A[i][k] * B[k][j];
  }
}"""
SEIDEL = """void f(int n, double A[n][n]) {
  for (int i = 1; i < n; i++) for (int j = 0; j < n - 1; j++) A[i][j] += A[i - 1][j + 1] * (j ? A[i][j - 1] : 1);
}"""


def moved(run):
    return {(t.array, t.to): t.bytes for t in run.transfers}


def simulate(source, call):
    program = polymagic.compile(source, target="sim")
    program(*arguments(call))
    return program.last_run


def test_the_loop_that_walks_memory_goes_on_thread_x():
    source = "void f(int n, float A[n][n]) { for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) A[i][j] *= 2; }"
    assert [loop.gpu for loop in polymagic.compile(source).plan().loops] == [("thread x",), ("thread y",)]


def test_inputs_go_in_and_an_output_that_is_overwritten_only_comes_out():
    call = "20, f8(20, 20), f8(20, 20), f8(20, 20)"
    run = simulate(MATMUL, call)
    assert moved(run) == {("A", "device"): 3200, ("B", "device"): 3200, ("C", "host"): 3200}
    plan = polymagic.compile(MATMUL).plan(*arguments(call))
    assert moved(plan) == moved(run)
    assert [(k.grid, k.block) for k in plan.kernels] == [(k.grid, k.block) for k in run.launches]


@pytest.mark.parametrize("condition", ["i % 4 == 0", "i < k"])
def test_an_element_that_only_some_iterations_set_goes_in(condition):
    source = f"""void f(int n, int k, double A[n], double B[n], double c[1]) {{
      for (int i = 0; i < n; i++) {{ if ({condition}) c[0] = A[i]; B[i] = c[0] * 2; }}
      for (int i = 0; i < n; i++) A[i] = B[i] + c[0];
    }}"""
    assert moved(simulate(source, "6, 2, f8(6), f8(6), f8(1)"))["c", "device"] == 8


def test_a_tile_may_fetch_a_temporary_before_it_sets_it():
    source = "import numpy as np\ndef f(z, m):\n    z[np.arange(m)] += 1"
    polymagic.compile(source, target="sim", strict=True)(z := np.full(9, 2j), 4)
    assert z.tolist() == [1 + 2j] * 4 + [2j] * 5


def test_data_stays_on_the_device_and_the_host_fetches_single_elements():
    source = """void f(int n, double *x, double *unused) {
      double t[n];
      while (x[3] < 1000) {
        for (int i = 0; i < n; i++) t[i] = x[i] * x[i] + 2;
        for (int i = 0; i < n; i++) x[i] = t[i];
      }
    }"""
    run = simulate(source, "100, np.ones(5000), f8(9)")
    assert len(run.launches) == 4
    assert moved(run) == {("x", "device"): 800, ("x", "host"): 800 + 3 * 8}


def test_sequential_work_between_kernels_is_one_launch():
    source = """void f(int n, double *A) {
      for (int t = 0; t < 3; t++) {
        for (int i = 0; i < n; i++) A[i] *= 0.5;
        for (int i = 1; i < n; i++) A[i] = A[i - 1] * A[i] + A[n - 1];
      }
    }"""
    (run,) = assert_like_gcc(source, "50, f8(50)")
    assert sorted(math.prod(launch.block) > 1 for launch in run.launches) == [False] * 3 + [True] * 3


def test_a_narrow_strip_gets_a_narrow_grid():
    source = "void f(int n, char A[n][n + 3]) { for (int i = 0; i < n; i++) for (int j = i; j < i + 3; j++) A[i][j] = 1; }"
    ((launch,),) = (run.launches for run in assert_like_gcc(source, "2000, i1(2000, 2003)"))
    assert math.prod(launch.grid) * math.prod(launch.block) < 10_000


def test_the_decision_to_offload_follows_the_sizes():
    program = polymagic.compile(MATMUL)
    small, large = (program.plan(n, *[np.broadcast_to(0.0, (n, n))] * 2, np.empty((n, n))) for n in (8, 2000))
    assert (small.offload, large.offload) == (False, True) and "modelled" in large.reason


def test_a_mostly_sequential_program_stays_on_the_cpu():
    source = """void f(float A[99]) {
      for (int i = 0; i < 99; i++) A[i] += i;
      for (int i = 0; i < 99; i++) for (int j = 0; j < 99; j++) A[7] += j;
    }"""
    plan = polymagic.compile(source).plan()
    assert not plan.offload and "mostly sequential" in plan.reason


def test_isls_scheduler_finds_a_skew_and_the_source_order_stands_in_for_it(monkeypatch):
    (run,) = assert_like_gcc(SEIDEL, "40, f8(40, 40) / 4")
    assert run.counters.working_threads > 10
    monkeypatch.setattr(solver, "_BUDGET", 50)
    (run,) = assert_like_gcc(SEIDEL, "40, f8(40, 40) / 4")
    assert run.counters.working_threads == 1
    assert "ran out of its budget" in polymagic.compile(SEIDEL).plan().notes[0]


@pytest.mark.parametrize("seed", range(3))
def test_what_is_stale_is_copied_and_nothing_else(seed):
    rng, freshness = np.random.default_rng(seed), Freshness(30, "host")
    stale = {"host": np.zeros(30, bool), "device": np.ones(30, bool)}
    for _ in range(300):
        (side, other), (start, stop) = rng.permutation(list(stale)), rng.integers(-3, 34, 2).tolist()
        reads, writes = (rng.random(2) < 0.7).tolist()
        used = [k for k in range(30) if start <= k < stop]
        copied = [k for run in freshness.need(side, start, stop, reads, writes) for k in range(*run)]
        assert copied == [k for k in used if stale[side][k] and reads]
        stale[side][used] = False
        stale[other][used] |= writes
