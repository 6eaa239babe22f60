"""Sizes here are past one tile and leave ragged edges, which the quick random nests seldom do."""

import numpy as np
import pytest

import polymagic
from benchmarks import trials
from benchmarks.suite import KERNELS
from polymagic.ir.traverse import walk
from tests.differential import ordered
from tests.oracle import arguments, assert_like_gcc


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_tiles_and_threads_keep_the_serial_bits(kernel):
    program = polymagic.compile(kernel.source, target="cpu", threads=3)
    factor = 3 if len(kernel.small) > 3 or kernel.name == "doitgen" else 7
    larger = type(kernel)(**vars(kernel) | {"small": tuple(n * factor - 2 for n in kernel.small)})
    arguments = larger.arguments("small")
    got, want = trials.run(program, arguments), trials.run(program.using(target="serial"), arguments)
    assert trials.difference(kernel, got, want) is None


@pytest.mark.parametrize(
    ("type", "dtype", "step"),
    [
        ("float", "f4", "s += A[i][k] * B[k][j]"),
        ("short", "i2", "if (A[i][k] + B[j][k] < s) s = A[i][k] + B[j][k]"),
        ("double", "f8", "if (k > i && k <= j + 50) s -= A[k][i] / B[k][j]"),
        ("unsigned char", "u1", "s ^= (A[i][k] & B[k][n - 1 - j]) + j"),
    ],
)
def test_register_tiles_of_any_product(type, dtype, step):
    source = f"""void f(int n, {type} A[n][n], {type} B[n][n], {type} C[n][n]) {{
      for (int i = 0; i < n; i++) for (int j = 0; j < n - i / 2; j++) {{
        {type} s = 99;
        for (int k = 0; k < n; k++) {step};
        C[i][j] = s;
      }}
    }}"""
    assert_like_gcc(source, *(f"{n}" + f", {dtype}({n}, {n})" * 3 for n in (3, 141)), targets=["cpu"])


def test_only_fast_math_fuses_or_reorders():
    source = (
        "float f(int n, float *x) { float s = 0; for (int i = 0; i < n; i++) s += x[i] * x[i]; return s; }"
    )
    strict, fast = (polymagic.compile(source, target="cpu", fast_math=flag) for flag in (False, True))
    assert "reassoc" not in strict.code("llvm") and "fma." not in strict.code("ptx")
    assert "reassoc contract" in fast.code("llvm") and "fma.rn.f32" in fast.code("ptx")
    assert "nnan" not in fast.code("llvm") and "ninf" not in fast.code("llvm")


SHAPES = {
    "panels": (
        "for (int i = 0; i < n; i++) for (int j = 0; j <= i; j++) for (int k = 0; k < n; k++) B[i][j] += A[i][k] * A[j][k];",
        "j_corner",
    ),
    "tiles in time": (
        """for (int t = 0; t < 9; t++) {
          for (int i = 1; i < n - 1; i++) for (int j = 1; j < n; j++) B[i][j] = (A[i - 1][j] + A[i + 1][j - 1]) / 2;
          for (int i = 1; i < n - 1; i++) for (int j = 1; j < n; j++) A[i][j] = (B[i + 1][j] + B[i - 1][j]) / 2;
        }""",
        "phase",
    ),
    "a pivot": (
        """for (int k = 0; k < n; k++) for (int i = 0; i < n; i++) for (int j = 0; j < n; j++)
          A[i][j] = A[i][k] - A[k][j] < A[i][j] ? A[i][k] - A[k][j] : A[i][j];""",
        "i_phase",
    ),
    "a transposed copy": (
        """for (int i = n - 1; i >= 0; i--) for (int j = i + 1; j < n; j++) {
          double s = 0; for (int k = i; k < j; k++) s += A[i][k] - A[k + 1][j]; A[i][j] = s / n;
        }""",
        "A_columns",
    ),
    "a ragged jam": (
        "for (int i = 0; i < n; i++) { double s = 0; for (int j = i / 2; j <= i; j++) s += A[i][j]; B[0][i] = s; }",
        "low",
    ),
    "masked lanes": (
        """for (int i = 0; i < n; i++) {
          double s = 0; for (int j = 0; j < n; j++) if (j != i) s += 1 / (A[0][i] - A[0][j]); B[0][i] = s;
        }""",
        "taken",
    ),
    "chains on a diagonal": (
        """for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) {
          double s = 0; for (int k = 0; k < i; k++) s += A[k][j]; for (int k = 0; k < j; k++) s -= A[i][k]; A[i][j] = s / n + 1;
        }""",
        "high",
    ),
    "the place of a minimum": (
        """for (int i = 0; i < n; i++) {
          double best = 9; for (int j = 0; j < n; j++) if (A[j][i] < best) { best = A[j][i]; B[0][i] = j; }
        }""",
        "taken",
    ),
    "diagonals": (
        "for (int i = 1; i < n; i++) for (int j = 1; j < n; j++) A[i][j] = (A[i - 1][j] + A[i][j - 1]) / 3;",
        "wave",
    ),
    "a conditional total": (
        "for (int i = 1; i < n; i++) for (int k = 0; k < n; k++) if (A[i][k] + B[0][i - 1] < B[0][i]) B[0][i] = A[i][k];",
        "sum",
    ),
    "a distance": (
        "for (int d = 1; d < n; d++) for (int i = d; i < n; i++) A[0][i] -= A[0][i - d] / 8;",
        "distance",
    ),
}


def mapped_names(program):
    nodes = list(walk(program.inspect((), {})[0].mapped("cpu").function.body))
    return {getattr(node, part).name for node in nodes for part in ("var", "array") if hasattr(node, part)}


@pytest.mark.parametrize("shape", SHAPES)
def test_each_transformation_applies_and_keeps_the_bits(shape):
    body, mark = SHAPES[shape]
    source = f"void f(int n, double A[n][n], double B[n][n]) {{ {body} }}"
    assert mark in mapped_names(polymagic.compile(source))
    assert_like_gcc(source, *(f"{n}, f8({n}, {n}), f8({n}, {n})" for n in (0, 2, 203)), targets=["cpu"])


def test_a_narrow_band_gets_no_transposed_copy_of_the_whole_matrix():
    body = SHAPES["a transposed copy"][0].replace("j < n;", "j < n && j < i + w;")
    assert "A_columns" not in mapped_names(
        polymagic.compile(f"void f(int n, int w, double A[n][n]) {{ {body} }}")
    )


def test_a_load_that_its_condition_keeps_in_bounds_stays_behind_it():
    source = (
        "void f(int n, int *a, int *b) { for (int i = 0; i < n; i++) b[i] = b[i] > 99 ? a[i + 1] : a[i]; }"
    )
    program = polymagic.compile(source, target="cpu")
    program(40, a := np.arange(40, dtype="i4"), b := np.zeros(40, "i4"))
    assert (a == b).all()


@pytest.mark.parametrize("seed", range(16))
def test_random_nests_with_a_sequential_loop(seed):
    ordered.check(seed)


def test_sums_that_must_keep_their_order_share_one_pass():
    source = "double f(int n, double *x) { double a = 0, b = 0; for (int i = 0; i < n; i++) { a += x[i]; b += x[i] * x[i]; } return b - a; }"
    assert polymagic.compile(source, target="cpu").code("schedule").count("for i") == 1
    assert_like_gcc(source, "99, f8(99)")


@pytest.mark.parametrize(
    "element", ["X[row[i] * 8 + j]", "X[(unsigned char)(row[i] * 8 + j)]", "(j < 9 ? X[row[i] * 8 + j] : 0)"]
)
def test_a_subscript_that_is_checked_once_still_raises_or_wraps(element):
    source = f"void f(int n, int m, int *row, float *X, float Y[n][m]) {{ for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) Y[i][j] = {element}; }}"
    assert_like_gcc(
        source, "50, 40, i4(50, hi=32), f4(300), f4(50, 40)", "2, 0, i4(2), f4(1), f4(2, 0)", targets=["cpu"]
    )
    for row in (31, -1):
        with pytest.raises(IndexError, match="line 1: index"):
            polymagic.compile(source, target="cpu")(
                *arguments(f"1, 40, np.array([{row}], 'i4'), f4(250), f4(1, 40)")
            )


def test_iterations_with_a_scratch_array_each_are_not_jammed():
    """The schedule puts the `j` loop around them too, so they are deeper in it than in the source."""
    source = """void f(int n, int m, int p, int A[n][m], int B[p]) {
      for (int t = 0; t < n; t++) {
        for (int j = 0; j < m; j++) for (int i = t; i < n; i++) A[i][j] += t + j;
        for (int k = 0; k < p; k++) {
          int row[n];
          for (int i = 0; i < n; i++) row[i] = (k + t) * A[i][0];
          B[k] += row[n - 1 - t] - row[t];
        }
      }
    }"""
    assert_like_gcc(source, "6, 70, 37, i4(6, 70), i4(37)", targets=["cpu"])


def test_blocks_counted_in_size_t_keep_their_plan():
    program = polymagic.compile("""#include <stddef.h>
    void f(size_t n, size_t b, double *a) {
      for (size_t i = 0; i < n; i += b) for (size_t j = i; j < i + b; j++) a[j] += j;
    }""")
    program(1024, 32, a := np.zeros(1024))
    assert program.last_run.fallback is None and (a == np.arange(1024)).all()


@pytest.mark.parametrize(
    ("type", "dtype", "last"),
    [
        ("float", "f4", "out[y + u][x + v] = s"),
        ("double", "f8", "out[y + u][x + v] += s < 0 ? 0 : s"),
        ("short", "i2", "out[y + u][x + v] ^= s + v"),
    ],
)
def test_the_rows_of_blocks_too_large_to_unroll_are_vectors(type, dtype, last):
    source = f"""void f(int n, {type} in[n][n], {type} M[8][8], {type} out[n][n]) {{
      for (int y = 0; y + 8 <= n; y += 8) for (int x = 0; x + 8 <= n; x += 8) {{
        {type} t[8][8] = {{0}};
        for (int u = 0; u < 8; u++) for (int j = 0; j < 8; j++) for (int k = 0; k < 8; k++)
          t[u][j] += M[u][k] * in[y + k][x + j];
        for (int u = 0; u < 8; u++) for (int v = 0; v < 8; v++) {{
          {type} s = 0;
          for (int k = 0; k < 8; k++) s += t[u][k] * M[v][k];
          {last};
        }}
      }}
    }}"""
    assert_like_gcc(source, f"203, {dtype}(203, 203), {dtype}(8, 8), {dtype}(203, 203)", targets=["cpu"])
    steps = polymagic.compile(source).code("steps", arch="cpu")
    assert "vectorize(v=8)" in steps and "no better schedule" not in steps


@pytest.mark.parametrize(
    ("value", "has_lanes"),
    [
        ("(p[e[i][1]][d] - p[e[i][0]][d]) * (p[e[i][1]][d] + s)", False),
        ("p[e[i][0]][d] / (1 + s * s) / (2 + s)", True),
    ],
)
def test_gathers_get_lanes_only_beside_enough_arithmetic(value, has_lanes):
    program = polymagic.compile(f"""void f(int n, int m, int e[n][2], float p[m][3], float out[n]) {{
      for (int i = 0; i < n; i++) {{
        float s = 0;
        for (int d = 0; d < 3; d++) s += {value};
        out[i] = s;
      }}
    }}""")
    assert ("vectorize(i=" in program.code("steps", arch="cpu")) == has_lanes


@pytest.mark.parametrize("shifts", ["i4(9, hi=40)", "i4(9, hi=9000)"], ids=["small", "past the row"])
@pytest.mark.parametrize(
    "statement",
    [
        "A[k + 1][i] = i < by[k] ? A[k][i] : A[k][i - by[k]] + 1",
        "if (i + by[k] < n) sum[i] += A[k][i + by[k]]",
    ],
)
def test_rows_that_data_shifts_are_vectors_along_the_row(statement, shifts):
    source = f"""void f(int m, int n, int by[m], float A[m + 1][n], float sum[n]) {{
      for (int k = 0; k < m; k++) for (int i = 0; i < n; i++) {statement};
    }}"""
    assert_like_gcc(source, f"9, 5003, {shifts}, f4(10, 5003), f4(5003)", targets=["cpu"])
    assert "vectorize(i)" in polymagic.compile(source).code("steps", arch="cpu")


@pytest.mark.parametrize(("type", "dtype"), [("unsigned char", "u1"), ("short", "i2"), ("float", "f4")])
@pytest.mark.parametrize("test", ["1", "top[i][3] > 1"])
def test_stores_to_some_fields_of_each_element_leave_the_others(type, dtype, test):
    source = f"""void f(int n, {type} top[n][4], {type} under[n][4]) {{
      for (int i = 0; i < n; i++) if ({test}) for (int c = 0; c < 3; c++) under[i][c] += top[i][c] * top[i][3];
    }}"""
    calls = (f"{n}, {dtype}({n}, 4), {dtype}({n}, 4)" for n in (5, 64, 70_001))
    assert_like_gcc(source, *calls, targets=["cpu"])
