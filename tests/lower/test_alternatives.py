"""The kernels that follow a call's sizes, and the steps that save traffic. Results are compared with gcc's."""

import math
import shutil

import numpy as np
import pytest

import polymagic
from polymagic import ptxas
from tests.differential import rows
from tests.oracle import arguments, assert_like_gcc, bits, by_gcc

PEAKS = """void f(int n, int m, int A[n][m], float out[n][m]) {
  for (int i = 0; i < n; i++) {
    int peak = 1;
    for (int j = 0; j < m; j++) peak = A[i][j] > peak ? A[i][j] : peak;
    for (int j = 0; j < m; j++) out[i][j] = (float)A[i][j] / peak;
  }
}"""
SUMS = """void f(int n, int m, T A[n][m], T *total) {
  for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) total[%s] += A[i][j];
}"""
PRODUCT = """void f(int n, int p, float A[n][p], float B[p][n], float C[n][n]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < p; k++) C[i][j] += A[i][k] * B[k][j];
}"""
SWEEPS = """void f(int steps, int n, float A[n], float B[n]) {
  for (int t = 0; t < steps; t++) {
    for (int i = 1; i < n - 1; i++) B[i] = (A[i - 1] + A[i + 1]) / 2;
    for (int i = 1; i < n - 1; i++) A[i] = (B[i - 1] + B[i + 1]) / 2 + t;
  }
}"""
IN_PLACE = """void f(int n, double L[n][n], double B[n][n]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = %s; k < n; k++) B[i][j] += L[k][i] * B[k][j];
}"""


def simulated(source, *calls):
    return assert_like_gcc(source, *calls, targets=["sim"])


def names(run):
    return [launch.kernel for launch in run.launches]


def blocks(run):
    return max(math.prod(launch.grid) for launch in run.launches)


def test_a_row_gets_a_thread_a_block_or_several_blocks_by_its_length():
    sizes = (40, 100), (40, 1024), (2, 32768)
    short, long, few = simulated(
        PEAKS, *(f"{n}, {m}, i4({n}, {m}, hi=10**6), f4({n}, {m})" for n, m in sizes)
    )
    assert (short.counters.working_threads, long.counters.working_threads) == (40, 40 * 128)
    assert len(long.launches) == 1 and blocks(few) == 32
    assert (
        long.counters.load_sectors == 2 * 40 * 1024 / 8 and few.counters.load_sectors < 2.05 * 2 * 32768 / 8
    )
    plan = polymagic.compile(PEAKS).plan(*arguments("40, 1024, i4(40, 1024), f4(40, 1024)"))
    assert [kernel.name for kernel in plan.kernels] == names(long)
    assert [loop.gpu for loop in plan.loops] == [("block x",), ("thread x",), ("thread x",)]


def test_the_teams_of_columns_lie_side_by_side():
    (run,) = simulated((SUMS % "j").replace("T ", "int "), "2000, 40, i4(2000, 40), i4(40)")
    assert blocks(run) == 30 and run.counters.arrays["A"].load_sectors == 2000 * 40 / 8


def test_a_sum_of_floats_is_spread_only_with_fast_math_and_then_alike_in_every_run():
    source, call = (SUMS % "i").replace("T ", "double "), "3, 10000, f8(3, 10000), f8(3)"
    (strict,) = simulated(source, call)
    assert strict.counters.working_threads == 3
    with pytest.raises(polymagic.ScheduleError, match=r"`spread\(j=32\)` is illegal.*`total`"):
        polymagic.compile(source, schedule="spread(j=32)").plan()
    fast, results = polymagic.compile(source, target="sim", fast_math=True), []
    for function in (by_gcc(source), fast, fast):
        function(*(args := arguments(call)))
        results.append(args[3].tolist())
    assert results[1] == results[2] == pytest.approx(results[0], rel=1e-12) and blocks(fast.last_run) == 12


def test_a_team_shares_its_rows_private_array():
    source = """void f(int n, int p, double A[n][p], double C[p][p]) {
      for (int i = 0; i < n; i++) {
        double row[p];
        for (int k = 0; k < p; k++) { row[k] = 0; for (int l = 0; l < p; l++) row[k] += A[i][l] * C[l][k]; }
        for (int k = 0; k < p; k++) A[i][k] = row[k];
      }
    }"""
    (run,) = simulated(source, "5, 130, f8(5, 130), f8(130, 130)")
    assert run.counters.working_threads == 5 * 128


def test_a_tile_shrinks_where_few_blocks_would_each_take_long():
    sizes = (130, 8), (64, 512), (400, 512)
    program = polymagic.compile(PRODUCT)
    calls = [f"{n}, {p}, f4({n}, {p}), f4({p}, {n}), f4({n}, {n})" for n, p in (*sizes, (1024, 512))]
    grids = [kernel.grid for call in calls for kernel in program.plan(*arguments(call)).kernels]
    assert grids == [(2, 2, 1), (2, 2, 1), (7, 7, 1), (8, 8, 1)]
    (run,) = simulated(PRODUCT, "37, 515, f4(37, 515), f4(515, 37), f4(37, 37)")
    assert names(run) == ["kernel0_quarter"]


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas is not installed")
@pytest.mark.parametrize("fast_math", [False, True])
def test_two_blocks_of_the_float_product_fit_a_multiprocessor(fast_math):
    program = polymagic.compile(PRODUCT, fast_math=fast_math)
    steps = [line for line in program.code("steps", arch="sm_90").splitlines() if "shrink" not in line]
    (usage,) = ptxas.report(program.using(schedule="\n".join(steps)).code("ptx", arch="sm_90")).values()
    assert usage.registers <= 65536 / 512 and not usage.spill_bytes


def test_many_short_steps_take_few_launches():
    sizes = (1100, 50), (3, 50), (32, 20000)
    many, few, large = simulated(SWEEPS, *(f"{steps}, {n}, f4({n}), f4({n})" for steps, n in sizes))
    assert [len(run.launches) for run in (many, few, large)] == [2, 6, 64]
    assert many.counters.working_threads == 48
    unequal = polymagic.compile(SWEEPS.replace("i < n - 1; i++) A", "i < n - 2; i++) A"))
    assert [kernel.name for kernel in unequal.plan(*arguments("99, 50, f4(50), f4(50)")).kernels] == names(
        many
    )[:1]


def test_the_steps_of_a_nest_with_fixed_sizes_can_be_given_back():
    source = SWEEPS.replace("t < steps", "t < 40").replace("n - 1", "99")
    program = polymagic.compile(source, target="sim")
    again = program.using(schedule=program.code("steps"))
    assert [kernel.name for kernel in again.plan().kernels] == ["kernel0_steps"]


def test_a_persistent_block_raises_a_failed_check():
    source = SWEEPS.replace("+ t;", "+ 5 / (t - 70);")
    with pytest.raises(ZeroDivisionError):
        polymagic.compile(source, target="sim")(*arguments("100, 50, f4(50), f4(50)"))


def test_a_product_in_place_reads_a_snapshot_only_if_it_sees_no_new_value():
    call = "64, f8(64, 64) / 8, f8(64, 64)"
    (run,) = simulated(IN_PLACE % "i + 1", call)
    assert len(run.launches) == 2 and run.counters.load_sectors < 5 * 64 * 64 / 4
    assert "snapshot" not in polymagic.compile(IN_PLACE % "0").code("steps", arch="sm_90")
    with pytest.raises(polymagic.ScheduleError, match="may read a value of `B` that the nest has written"):
        polymagic.compile(IN_PLACE % "0", schedule="snapshot(B)").plan()


def test_only_the_elements_that_change_are_stored():
    source = """void f(int n, float *x, float *y) { for (int i = 0; i < n; i++) y[i] = x[i] <= y[i] ? x[i] : y[i]; }"""
    (run,) = simulated(
        source, "4096, np.where(np.arange(4096) < 8, -0.0, 1).astype('f'), np.zeros(4096, 'f')"
    )
    assert run.counters.store_sectors <= 4


def test_a_pivot_that_is_also_updated_is_read_before_it_changes():
    source = """void f(int n, int D[n][n]) {
      for (int k = 0; k < n; k++) for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) D[i][j] += D[i][k] ^ D[k][j];
    }"""
    (run,) = simulated(source, "31, i4(31, 31)")
    assert run.counters.loads < 2.6 * 31**3


@pytest.mark.parametrize(
    ("source", "steps", "words"),
    [
        (SWEEPS, "spread(i=32)", "inside the loops of a grid"),
        (SWEEPS, "persist(i=32)", "to be sequential"),
        (PEAKS, "persist(j=32)", "outside the loops of any grid"),
        (PEAKS, "spread(j=64); teams(i=32)", "at most 1,024 threads"),
        (PEAKS, "snapshot(out)", "read and not written"),
        ((SUMS % "4 * i + j % 4").replace("T ", "int "), "nest 1 on gpu: parallel(i); spread(j=32)", "own copy of `total`"),
    ],
)  # fmt: skip
def test_a_step_that_does_not_fit_is_refused(source, steps, words):
    with pytest.raises(polymagic.ScheduleError, match=words):
        polymagic.compile(source, schedule=steps).plan()


def test_an_output_is_not_uploaded_and_an_error_leaves_it_as_it_was():
    source = "void f(int n, int A[n][n], int B[n][n]) { for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) B[j][i] = 99 / A[i][j]; }"
    (run,) = simulated(source, "70, i4(70, 70, lo=1), i4(70, 70)")
    assert [(each.array, each.to) for each in run.transfers] == [("A", "device"), ("B", "host")]
    assert run.launches[0].shared_bytes
    A, B = np.ones((70, 70), "i4"), np.full((70, 70), 5, "i4")
    A[40, 40] = 0
    with pytest.raises(ZeroDivisionError):
        polymagic.compile(source, target="sim")(70, A, B)
    assert bits(B) == bits(np.full((70, 70), 5, "i4"))


@pytest.mark.parametrize("seed", range(6))
def test_random_rows_and_steps_agree_with_gcc_and_have_no_race(seed):
    rows.check(seed)
