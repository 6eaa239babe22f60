"""Short rows, edges, loops that end on data and costly terms: each gets its vectors, and keeps its bits and errors."""

import math

import numpy as np
import pytest

import polymagic
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import may_fail, statements, walk
from tests.differential import shapes
from tests.oracle import arguments, assert_like_gcc, bits

PROJECT = """void f(int n, int d, float P[n][d], float M[d], float Q[n]) {
  for (int i = 0; i < n; i++) for (int k = 0; k < d; k++) Q[i] += M[k] * P[i][k];
}"""
FLAT = """void f(int n, int d, float *P) {
  for (int i = 0; i < n; i++) for (int k = 1; k < d; k++) P[i * d + k] += P[i * d];
}"""


def projection(n, d):
    return f"{n}, {d}, f4({n}, {d}), f4({d}), f4({n})"


def mapped(source, text):
    """The statements that a call runs on the CPU, without those for a failed guard."""
    pipeline, given = polymagic.compile(source, function="f").bind(arguments(text), {})
    body = pipeline.for_cpu(given).mapped("cpu").function.body
    return [
        each for stmt in statements(body) if isinstance(stmt, ir.Disjoint) for each in statements(stmt.body)
    ]


@pytest.mark.parametrize("seed", range(14))
def test_random_kernels_agree_with_gcc(seed):
    shapes.check(seed)


def test_each_call_runs_a_version_for_its_own_sizes():
    # The arrays have one shape throughout, so only the argument tells the versions apart.
    assert_like_gcc(FLAT, *(f"500, {d}, f4(20000)" for d in (3, 3, 4, 3, 40, 40, 3)), targets=["cpu"])


def test_only_a_long_call_gets_a_version_and_only_a_few_do():
    program = polymagic.compile(PROJECT, target="cpu")

    def version(n, d):
        pipeline, given = program.bind(arguments(projection(n, d)), {})
        return [value for _, value in pipeline.for_cpu(given).fixed]

    assert [version(8, 3), version(5000, 100)] == [[], []]
    assert [version(5000, d) for d in (*range(1, 8), 2)] == [[1], [2], [3], [4], [5], [6], [], [2]]


def test_the_steps_of_a_version_are_for_it_alone():
    program = polymagic.compile(PROJECT, target="cpu")
    three, many = arguments(projection(5000, 3)), arguments(projection(5000, 100))
    steps = program.code("steps", *three)
    assert steps.startswith("specialize(d=3)") and "unroll(k)" in steps
    given = program.using(schedule=steps)
    for args in (three, many, ()):
        assert given.code("schedule", *args) == program.code("schedule", *args)
    assert "specialize" not in program.using(schedule="tile(k=2)").code("steps", *three)
    with pytest.raises(polymagic.ScheduleError, match="names no size"):
        program.using(schedule="specialize(dd=3)")(*three)
    with pytest.raises(polymagic.ScheduleError, match="too many iterations to unroll in full"):
        program.using(schedule="unroll(k)")(*three)


@pytest.mark.parametrize(
    "element",
    [
        "A[i - 1 < 0 ? 0 : i - 1]",
        "A[(i + n - 2) % n]",
        "A[i + 2 >= n ? 2 * n - 4 - i : i + 2]",
        "(i ? A[i - 1] : 9)",
    ],
)
def test_the_interior_has_no_choices_and_no_checks(element):
    source = f"void f(int n, float A[n], float B[n]) {{ for (int i = 0; i < n; i++) B[i] = {element} * 2; }}"
    (interior,) = (
        s
        for s in mapped(source, "99, f4(99), f4(99)")
        if isinstance(s, ir.For) and s.source and s.unroll != 1
    )
    assert not any(
        getattr(n, "name", "") in ("select", "rem") or getattr(n, "checked", 0) for n in walk(interior)
    )
    assert_like_gcc(source, *(f"{n}, f4({n}), f4({n})" for n in (0, 4, 99)), targets=["cpu"])


def test_an_edge_that_is_mirrored_too_far_raises():
    source = """void f(int n, int r, float *A, float *B) {
      for (int i = 0; i < n; i++) for (int k = -r; k <= r; k++) { int j = i + k; B[i] += A[j < 0 ? -j : j >= n ? 2 * n - 1 - j + (i & 0x70000) : j]; }
    }"""
    with pytest.raises(IndexError, match="index 5 is out of bounds for `A`"):
        polymagic.compile(source, target="cpu")(*arguments("4, 5, f4(4), f4(4)"))


def test_a_small_array_of_each_iteration_is_kept_in_registers():
    source = """void f(int n, int m, double S[n][3]) {
      for (int e = 0; e < n; e++) for (int t = 0; t < m; t++) {
        double v[3];
        for (int c = 0; c < 3; c++) v[c] = S[e][2 - c] - S[e][c];
        for (int c = 0; c < 3; c++) S[e][c] += v[c] * v[2 - c] / 9;
      }
    }"""
    lanes = [stmt for stmt in mapped(source, "99, 5, f8(99, 3)") if isinstance(stmt, ir.Lanes)]
    steps = tuple(stmt for stmt in statements(tuple(lanes)) if isinstance(stmt, ir.For))
    assert steps and not any(isinstance(node, ir.Load | ir.Store) for node in walk(steps))
    assert_like_gcc(source, "99, 5, f8(99, 3)", targets=["cpu"])


def test_a_brief_loop_under_a_condition_gets_no_region_of_its_own():
    source = """void f(int n, double x[n][2], double F[n][2]) {
      for (int i = 0; i < n; i++) for (int j = i + 1; j < n; j++)
        if (x[i][0] < x[j][1]) for (int c = 0; c < 2; c++) { F[i][c] += x[j][c]; F[j][c] -= x[i][c]; }
    }"""
    program = polymagic.compile(source, target="cpu")
    assert "wavefront(i_tile, j_tile)" in program.code("steps")
    assert "inside a condition" in program.plan().loops[2].reason
    assert_like_gcc(source, "400, f8(400, 2), f8(400, 2)", targets=["cpu"])


def test_a_loop_between_bounds_from_data_is_checked_once():
    source = """void f(int n, int *at, int *x, int *y) {
      for (int i = 0; i < n; i++) for (int k = at[i]; k < at[i + 1]; k++) y[i] += x[k];
    }"""
    loops = [
        s for s in mapped(source, "1, i4(2), i4(9), i4(1)") if isinstance(s, ir.For) and s.var.name == "k"
    ]
    assert not all(may_fail(loop.body) for loop in loops)
    assert_like_gcc(source, "30, i4(31, hi=200), i4(200), i4(30)", targets=["cpu"])
    x, y = np.ones(9, "i4"), np.zeros(1, "i4")
    with pytest.raises(IndexError, match="index 9 is out of bounds for `x`"):
        polymagic.compile(source, target="cpu")(1, np.array([2, 12], "i4"), x, y)


def test_a_row_that_only_reads_ahead_is_left_to_run_along_memory():
    source = """void f(int n, int m, double V[n][m]) {
      for (int o = 0; o < n; o++) for (int t = m - 1; t > 0; t--) for (int k = 0; k < t; k++)
        V[o][k] = 0.4 * (V[o][k] + V[o][k + 1]) * V[o][k] - 0.1 * k * t;
    }"""
    steps = polymagic.compile(source, target="cpu").code("steps")
    assert "parallel(o_tile)" in steps and "vectorize(o" not in steps and "unroll" not in steps
    assert_like_gcc(source, "37, 45, f8(37, 45)", targets=["cpu"])


def test_a_window_around_a_counter_is_unrolled():
    source = """void f(int n, float A[n], float B[n]) {
      for (int x = 2; x < n - 2; x++) for (int b = x - 2; b <= x + 2; b++) B[x] += A[b] * b;
    }"""
    assert "unroll(b)" in polymagic.compile(source, target="cpu").code("steps")
    assert_like_gcc(source, "99, f4(99), f4(99)")


def newton(x, steps):
    for i in range(len(x)):
        root, k = x[i], 0
        while root > 1e-3 and abs(root * root - x[i]) > 1e-9:
            root = (root + float(x[i]) / float(root)) / 2
            k += 1
        steps[i] = k


def test_a_lane_that_has_finished_raises_nothing():
    x = np.random.default_rng(0).uniform(0, 9, 301) * (np.arange(301) % 3 > 0)
    program, got, want = polymagic.polyacc(newton, target="cpu"), np.zeros(301, int), np.zeros(301, int)
    assert "masks keep apart" in program.code("steps", x, got)
    program(x, got), newton(x, want)
    assert (got == want).all()


def test_a_gather_names_the_first_subscript_that_is_out_of_bounds():
    source = """void f(int n, float *at, float *T, float *y) {
      for (int i = 0; i < n; i++) { int k = at[i]; float t = at[i] - k; y[i] = T[k] * t * t / (1 + t); }
    }"""
    program, (at, table, y) = polymagic.compile(source, target="cpu"), np.ones((3, 64), "f4")
    assert "masks keep apart" in program.code("steps")
    for wrong, message in ((70, "70"), (-3, "-3"), (np.inf, "2147483647")):
        at[[21, 23]] = wrong, 99
        with pytest.raises(IndexError, match=f"index {message} is out of bounds for `T`"):
            program(64, at, table, y)


@pytest.mark.parametrize("kind", ["signed char", "unsigned char", "int", "unsigned", "long", "unsigned long"])
def test_a_conversion_saturates_in_scalars_and_in_vectors(kind):
    dtype = np.dtype(("u" if "unsigned" in kind else "i") + {"r": "1", "g": "8"}.get(kind[-1], "4"))
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    near = [end + step for end in (low, 0, high) for step in (-1.5, -1, -0.5, 0, 0.5, 1, 1.5)]
    x = np.array([*near, math.inf, -math.inf, math.nan, 1e300, -1e300] * 2, float)
    want = [0 if math.isnan(each) else int(max(low, min(high, each))) for each in x.tolist()]
    source = f"void f(int n, double *x, {kind} *y) {{ for (int i = 0; i < n; i++) y[i] = x[i]; }}"
    for schedule in (None, "vectorize(i=4)"):
        polymagic.compile(source, target="cpu", schedule=schedule)(len(x), x, y := np.ones(len(x), dtype))
        assert y.tolist() == want


def running_roots(x, sums):
    total = 0.0
    for i in range(len(x)):
        total += math.sqrt(x[i]) / 3
        sums[i] = total


def test_work_ahead_raises_in_its_turn():
    x, program = np.random.default_rng(0).uniform(0, 9, 300), polymagic.polyacc(running_roots, target="cpu")
    assert "ahead(i=8)" in program.code("steps", x, x.copy())
    x[205] = -1
    got, want = np.zeros((2, 300))
    for function, sums in ((program, got), (running_roots, want)):
        with pytest.raises(ValueError, match="math domain error"):
            function(x, sums)
    assert bits(got.copy()) == bits(want.copy())


def test_a_long_unrolled_sum_of_integers_is_not_jammed_too():
    source = """void f(int n, int m, unsigned char A[n + 8][m + 8], int least[n]) {
      for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) {
        int s = 0;
        for (int y = 0; y < 8; y++) for (int x = 0; x < 8; x++) s += A[i + y][j + x] ^ A[i + y][x];
        if (s < least[i]) least[i] = s;
      }
    }"""
    assert "unroll_jam" not in polymagic.compile(source, target="cpu").code("steps")
    assert_like_gcc(source, "20, 30, u1(28, 38), np.full(20, 99999, 'i4')", targets=["cpu"])


def test_a_divisor_that_differs_between_lanes():
    source = """void f(int n, int k, int w[n], float u[n]) {
      for (int i = 0; i < n; i++) {
        float t = u[i];
        for (int count = 0; count < 40 && t < 6; count++) t = t * t + 1;
        u[i] = k / w[i] + t;
      }
    }"""
    program, w = polymagic.compile(source, target="cpu"), np.arange(1, 21, dtype="i4")
    program(20, 100, w, u := np.ones(20, "f4"))
    assert (u == 100 // w + 26).all()
    with pytest.raises(ZeroDivisionError):
        program(20, 100, w - 9, u)
