"""What tiles do to the traffic, by the simulator's counters. The results are always compared with gcc's."""

import math
import re

import pytest

import polymagic
from tests.differential import tiled
from tests.oracle import arguments, assert_like_gcc

N = 128
# One N x N array of floats.
SECTORS = N * N // 8
THREE = f"{N}, f4({N}, {N}), f4({N}, {N}), f4({N}, {N})"


def square(body):
    head = "void f(int n, float A[n][n], float B[n][n], float C[n][n])"
    return f"{head} {{ for (int i = 0; i < n; i++) {body} }}"


def simulated(source, *calls):
    return assert_like_gcc(source, *calls, targets=["sim"])[0]


@pytest.mark.parametrize(
    "body",
    [
        "for (int k = 0; k < n; k++) for (int j = 0; j < n; j++) C[i][j] += A[i][k] * B[k][j];",
        "for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) if (A[k][i] + B[j][k] < C[i][j]) C[i][j] = A[k][i] + B[j][k];",
        "for (int j = 0; j <= i; j++) for (int k = j; k <= i; k++) C[i][j] -= A[i][k] * B[k][j];",
    ],
    ids=["product", "min-plus", "triangular"],
)
def test_a_product_reads_each_element_once_for_a_tile(body):
    run = simulated(square(body), THREE, "37, f4(37, 37), f4(37, 37), f4(37, 37)")
    ((launch,), counters) = run.launches, run.counters
    assert counters.load_sectors <= 3 * SECTORS and counters.store_sectors <= 1.3 * SECTORS
    assert math.prod(launch.grid) * math.prod(launch.block) <= N * N / 16
    assert counters.bank_conflicts == 0 and counters.barriers == N / 8


def test_a_convolution_of_any_size_reads_its_input_about_once():
    source = """void f(int n, int w, float A[n + w - 1][n + w - 1], float K[w][w], float C[n][n]) {
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++)
        for (int a = 0; a < w; a++) for (int b = 0; b < w; b++) C[i][j] += K[a][b] * A[i + a][j + b];
    }"""
    run = simulated(
        source,
        f"{N}, 5, f4({N + 4}, {N + 4}), f4(5, 5), f4({N}, {N})",
        "9, 20, f4(28, 28), f4(20, 20), f4(9, 9)",
    )
    assert run.counters.arrays["A"].load_sectors < 2 * SECTORS


@pytest.mark.parametrize(
    ("body", "loads", "stores", "conflicts"),
    [
        ("for (int j = 0; j < n; j++) C[i][j] = A[j][i];", 1, 1, 0),
        ("for (int j = 0; j < i; j++) { float t = A[i][j]; A[i][j] = A[j][i]; A[j][i] = t; }", 1.1, 1.1, 0),
        ("for (int j = 0; j < n; j++) C[0][i] += A[i][j];", 1.01, 0.01, 0),
        # With its halo a tile is 72 wide, so one warp straddles each row's end, in the copies in and out.
        ("for (int j = 1; j < n; j++) A[i][j] += A[i][j - 1];", 1.15, 1.1, 2 * N * N / 64),
        ("for (int j = 1; j < n - 1; j++) if (0 < i && i < n - 1) C[i][j] = A[i - 1][j] + A[i + 1][j] + A[i][j - 1] + A[i][j + 1];", 1.3, 1, 0),
    ],
    ids=["transpose", "in place", "row sums", "recurrence", "stencil"],
)  # fmt: skip
def test_shared_memory_mends_an_access(body, loads, stores, conflicts):
    counters = simulated(square(body), THREE).counters
    assert counters.load_sectors <= loads * SECTORS and counters.store_sectors <= stores * SECTORS
    assert counters.bank_conflicts <= conflicts


def test_vectors_are_used_only_where_the_arrays_are_aligned():
    source = "void f(int n, float *x, float *y) { for (int i = 0; i < n; i++) y[i] += x[i]; }"
    calls = "4096, f4(4096), f4(4096)", "4096, f4(4097)[1:], f4(4096)"
    aligned, askew = (run.counters for run in assert_like_gcc(source, *calls, targets=["sim"]))
    assert (aligned.loads, askew.loads) == (2 * 1024, 2 * 4096)
    assert aligned.load_sectors == 1024 and askew.load_sectors <= 1.25 * 1024


def test_indices_have_32_bits_unless_the_sizes_need_more():
    source = "void f(long n, long m, char *x) { for (long i = m; i < m + n; i++) x[i - m] = i >> 30; }"
    assert not re.search(r"setp\.\w+\.[su]64", polymagic.compile(source).code("ptx"))
    assert_like_gcc(
        source, "3000, 5, i1(3000)", "3000, 2**31 - 100, i1(3000)", "3000, -2**33, i1(3000)", targets=["sim"]
    )


def test_a_wavefront_is_launched_by_tiles():
    source = "void f(int n, int D[n][n]) { for (int i = 1; i < n; i++) for (int j = 1; j < n; j++) D[i][j] ^= D[i - 1][j] + D[i][j - 1]; }"
    run = simulated(source, f"{N}, i4({N}, {N})")
    assert len(run.launches) <= 5 and run.counters.load_sectors < 1.5 * SECTORS


def test_plain_has_one_iteration_for_each_thread_and_no_shared_memory():
    program = polymagic.compile(
        square("for (int j = 0; j < n; j++) C[i][j] = A[j][i];"), target="sim", schedule="plain"
    )
    program(*arguments(THREE))
    assert (
        program.last_run.counters.working_threads == N * N and not program.last_run.launches[0].shared_bytes
    )


CHAIN = """void f(int n, double *x, double *t, double *y) {
  for (int i = 0; i < n; i++) t[i] = 2 * x[i];
  for (int i = 0; i < n - 1; i++) y[i] = t[%s] + x[i];
}"""


@pytest.mark.parametrize(("subscript", "launches"), [("i", 1), ("i + 1", 2), ("n - 1 - i", 2)])
def test_loops_are_fused_where_each_iteration_needs_only_its_own(subscript, launches):
    (run,) = assert_like_gcc(CHAIN % subscript, "3000, f8(3000), f8(3000), f8(3000)")
    assert len(run.launches) == launches and (launches > 1 or not run.counters.arrays["t"].loads)


def test_fused_loops_still_allow_their_arrays_to_overlap():
    (run,) = assert_like_gcc(CHAIN % "i", "99, (a := f8(100))[:99], f8(99), a[1:]")
    assert "overlap" in run.fallback


@pytest.mark.parametrize("seed", [*range(16), 228])
def test_random_nests_agree_with_gcc_and_have_no_race(seed):
    tiled.check(seed)
