import warnings

import numpy as np
import pytest

import polymagic
from polymagic.scop import search
from tests.oracle import TARGETS, arguments, assert_like_gcc, is_parallel


def loops(source):
    return [(loop.name, loop.verdict) for loop in polymagic.compile(source).plan().loops]


def test_a_reason_names_a_pair_of_iterations_in_the_users_terms():
    source = "void f(int n, double A[n]) {\n for (int i = n - 2; i >= 0; i -= 2)\n  A[i] = A[i + 2 < n ? i + 2 : i]; }"
    (loop,) = polymagic.compile(source).plan().loops
    assert str(loop) == (
        "loop i (line 2) is sequential: iteration i=4 reads A[6], which iteration i=6 writes (line 3)"
    )


@pytest.mark.parametrize(
    ("body", "verdicts"),
    [
        ("for (int i = 0; i < n; i++) A[2 * i] = A[2 * i + 1];", ["parallel"]),
        ("for (int i = 0; i < n; i++) A[i] = A[i + n];", ["parallel"]),
        ("for (int i = 0; i < n; i++) A[i] = A[i + m];", ["sequential"]),
        ("for (int i = 0; i < n; i++) A[K[i]] = 1;", ["sequential"]),
        ("for (int i = 0; i < n; i++) A[i] = B[K[i]];", ["parallel"]),
        ("for (int i = 0; i < n; i++) if (A[i] > 0) break;", ["sequential"]),
        ("for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) A[i * m + j] += 1;", ["parallel", "parallel"]),
        ("for (int i = 1; i < n; i++) for (int j = 1; j < m; j++) A[i * m + j] = A[i * m + j - 1] + A[i * m + j - m];", ["wavefront", "wavefront"]),
        ("for (int i = 1; i < n; i++) { A[i] = 2 * A[i - 1]; B[i] += 1; }", ["partly parallel"]),
    ],
)  # fmt: skip
def test_verdicts(body, verdicts):
    assert [
        v for _, v in loops(f"void f(int n, int m, double *A, double *B, int *K) {{ {body} }}")
    ] == verdicts


def test_privacy_may_rest_on_an_inner_loop_running():
    source = """void f(int n, int m, double *A, double *B) {
      double x = 5;
      for (int i = 0; i < n; i++) { for (int j = 0; j < m; j++) x = A[j] + i; B[i] = x; }
    }"""
    full, empty = assert_like_gcc(source, "40, 3, f8(3), f8(40)", "40, 0, f8(3), f8(40)")
    assert is_parallel(full) and "sets `x` has no iterations" in empty.fallback


def test_a_private_scalar_is_no_argument_and_a_parameter_in_a_subscript_is():
    source = """void f(int n, int shift, double *A) {
      double t;
      for (int i = 0; i < n; i++) { t = i * 0.5; A[i + shift] = t * t; }
    }"""
    (kernel,) = polymagic.compile(source).plan().kernels
    assert set(kernel.params) == {"n", "shift", "A"}


def test_a_fallback_is_right_and_says_so_once():
    source = "void f(int n, double *to, double *from) { for (int i = 0; i < n; i++) to[i] = from[i] + 1; }"
    assert_like_gcc(source, "99, (a := f8(100))[1:], a[:-1]", "99, (a := f8(100))[:-1], a[1:]")
    program, a = polymagic.compile(source, target="cpu"), np.zeros(9)
    with warnings.catch_warnings(record=True, action="always") as said:
        program(8, a[1:], a)
        program(8, a[1:], a)
    assert [w.category for w in said] == [polymagic.FallbackWarning]
    assert "`to` and `from` overlap" in program.last_run.fallback
    program(4, a[4:], a[:4])
    assert program.last_run.fallback is None


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("body", "call", "words"),
    [
        ("for (int i = 0; i <= n; i++) A[i] = 0;", "9", "index 9 .* `A`, whose size is 9"),
        ("for (int i = 0; i <= n; i++) A[i] = 0;", "2**31 - 1", "index 9 "),
        ("for (long i = 0; i < 1L << 50; i++) A[i] = n;", "9", "index 9 "),
        ("for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) A[i * n + j] = 0;", "4", "index 9 "),
        ("for (int i = 0; i < 3; i++) for (int j = 0; j < n; j++) B[i][j] = 0;", "4", "axis 1 of `B`"),
        ("for (int i = 0; i < n; i++) A[i] = A[K[0] + i - 3];", "4", "index -3 "),
        ("for (int t = 0; t < n; t++) { A[t] = 0; for (int i = 0; i < K[t % 2] + 3; i++) B[0][i]++; }", "10", "index 9 "),
    ],
)  # fmt: skip
def test_a_certain_overrun_raises_before_anything_is_written(target, body, call, words):
    program = polymagic.compile(
        f"void f(int n, double *A, double B[3][3], const int *K) {{ {body} }}", target=target
    )
    args, before = (arguments(f"{call}, f8(9), f8(3, 3), np.zeros(2, 'i4')") for _ in range(2))
    with pytest.raises(IndexError, match=words):
        program(*args)
    assert all(np.array_equal(a, b) for a, b in zip(args, before, strict=True))


@pytest.mark.parametrize("target", TARGETS)
def test_any_other_overrun_is_caught_as_it_happens(target):
    source = "void f(int n, const long *K, double *A) {\n for (int i = 0; i < n; i++)\n  if (i != 1) A[K[i]] = 1; }"
    program, memory = polymagic.compile(source, target=target), np.zeros(12)
    program(2, np.array([0, 99]), memory[4:8])
    for index in (4, -1, 2**62):
        with pytest.raises(IndexError, match=f"line 3: index {index} "):
            program(3, np.array([0, 0, index]), memory[4:8])
    assert not memory[:4].any() and not memory[8:].any()


def test_an_analysis_that_runs_out_of_budget_means_the_original_order(monkeypatch):
    monkeypatch.setattr(search, "_BUDGET", 50)
    source = "void f(int n, double *A) { for (int i = 0; i < n; i++) A[i] += i; }"
    assert_like_gcc(source, "9, f8(9)")
    (loop,) = polymagic.compile(source).plan().loops
    assert loop.verdict == "sequential" and "ran out of its budget" in loop.reason


@pytest.mark.parametrize("first", [1, 2])
def test_flat_rows_are_told_apart_when_the_loop_skips_some(first):
    source = f"""void f(int n, int w, double *C) {{
      for (int i = {first}; i < n; i += 2) for (int j = 0; j < w; j++) C[i * w + j] = C[(i - 1) * w + j] + C[(i + 1) * w + j];
    }}"""
    (run,) = assert_like_gcc(source, "60, 100, f8(6200)")
    assert is_parallel(run)


@pytest.mark.parametrize("width", [6, 7])
def test_blocks_within_declared_dimensions_are_told_apart_unless_they_overlap(width):
    source = """void f(int n, int m, int w, double A[n][n], double C[n * m][n * m + 1]) {
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++)
        for (int k = 0; k < m; k++) for (int l = 0; l < w; l++) C[i * m + k][j * m + l] += A[i][j] / (k + l + 1);
    }"""
    (run,) = assert_like_gcc(source, f"5, 6, {width}, f8(5, 5), f8(30, 31)")
    assert is_parallel(run) == (width == 6)
