"""Loops that are parallel though their subscripts are not affine, or only once they are written another way.

The first call of each suits the guard. The others may not, and must then keep the source's order.
"""

import pytest

import polymagic
from tests import numpy_oracle
from tests.oracle import arguments, assert_like_gcc, bits, is_parallel

HEAD = "#include <math.h>\nlong f(int n, int m, int s, int t, double *A, double *B, int *K) {"
ARRAYS = "f8(4000), f8(4000), np.sort(i4(4000, hi=3000))"
TARGETS = "cpu", "sim"

# The body, its parallel loops, and `n, m, s, t` for each call. Those after a bar must fall back.
GUARDED = {
    "two strides": ("for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) A[2000 + i * s + j * t] += B[i] + j;", "ij", "9 8 30 3; 9 8 2 18; 9 8 -8 1; 1 8 0 1; 0 0 0 0 | 9 8 21 3; 9 8 2 16; 9 8 30 0"),
    "channels": ("for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) { double *p = A + i * s + j * t; p[0] = p[1] + p[2]; p[2] = i; }", "ij", "9 8 24 3 | 9 8 23 3; 9 8 24 2"),
    "a signed step": ("for (int i = 0; i < n; i++) A[s > 0 ? i * s : m + i * t] += i;", "i", "99 0 3 0; 99 900 0 -2 | 99 9 0 0"),
    "digits": ("for (int i = 0; i < n; i++) { int r = i / m, c = i - r * m; A[c * s + r] += B[i]; }", "i", "99 10 10 0; 100 10 10 0 | 101 10 10 0"),
    "three digits": ("for (int i = t < 0 ? t : 0; i < n; i++) A[1000 + (i % m * s + i / m % s) * (n / (m * s)) + i / (m * s)] += B[i + 99];", "i", "120 4 5 0 | 121 4 5 0; 120 4 5 -30"),
    "a ring": ("for (int i = 0; i < n; i++) A[((i + s) % n + n) % n] += B[i];", "i", "99 0 250 0; 99 0 -7 0"),
    "a ring with a head": ("for (int i = 0; i < n; i++) A[(s + i) % m] = B[i];", "i", "99 99 250 0 | 100 99 250 0"),
    "a ring by a test": ("for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) { int k = j + t; if (k >= m) k -= m; A[i * s + k] += B[j]; }", "ij", "9 20 40 7 | 9 20 3 7"),
    "a ring by a mask": ("for (int i = 0; i < n; i++) A[(i + s) & (n - 1)] += B[i];", "i", "128 0 50 0 | 100 0 50 0"),
    "a torus": ("for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) A[99 + (i + s + n) % n * m + (j + t + m) % m] = B[i * m + j];", "ij", "9 12 -1 5 | 9 12 20 -15"),
    "a checkerboard": ("for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) if ((i + j) % 2 == s) A[i * n + j] = A[(i + 1) % n * n + j] + A[(i + n - 1) % n * n + j] + A[i * n + (j + 1) % n] + A[i * n + (j + n - 1) % n];", "ij", "12 0 1 0 | 11 0 1 0"),
    "two colours on a ring": ("for (int c = 0; c < 2; c++) for (int i = c; i < n; i += 2) A[i] = A[(i + 1) % n] - A[(i + n - 1) % n];", "i", "100 0 0 0 | 99 0 0 0"),
    "an upper triangle": ("for (int i = 0; i < n; i++) for (int j = i; j < n; j++) A[i * n - i * (i + 1) / 2 + j] += B[i] * j;", "ij", "30 0 0 0; 0 0 0 0"),
    "a triangle under a test": ("for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) if (j <= i) A[i * (i + 1) / 2 + j] += B[i];", "ij", "30 0 0 0"),
    "an upper triangle by columns": ("for (int i = 0; i < n; i++) for (int j = i; j < n; j++) A[i + j * (j + 1) / 2] += B[i] * j;", "i", "30 0 0 0; 1 0 0 0; 0 0 0 0"),
    "a lower triangle by columns": ("for (int i = 0; i < n; i++) for (int j = 0; j <= i; j++) A[i + j * (2 * n - j - 1) / 2] += B[i] * j;", "i", "30 0 0 0; 1 0 0 0"),
    "a running counter": ("long k = s; for (int i = t; i < n; i++) for (int j = t; j <= i; j++, k += 2) { A[k] = i; A[k + 1] += j; } return k;", "ij", "30 0 5 2; 1 0 5 2"),
    "a walking pointer": ("for (int i = 0; i < n; i++) for (int j = 0; j < i; j++) *A++ = B[i] - B[j];", "ij", "30 0 0 0"),
    "even shares": ("for (int p = 0; p < m; p++) { int lo = p * n / m, hi = (p + 1) * n / m; for (int i = lo; i < hi; i++) A[i] += p; }", "p", "999 7 0 0; 3 7 0 0; 0 7 0 0"),
    "shares and a rest": ("int q = n / m; for (int p = 0; p < m; p++) { int end = p == m - 1 ? n : (p + 1) * q; for (int i = p * q; i < end; i++) A[i] += p; }", "p", "999 7 0 0; 3 7 0 0"),
    "shares in turn": ("for (int p = 0; p < m; p++) for (int i = p; i < n; i += m) A[i] += p;", "p", "999 7 0 0; 3 7 0 0"),
    "rows from a table": ("K[7] += s; for (int p = 0; p < n; p++) for (int i = K[p]; i < K[p + 1]; i++) A[i] += p;", "p", "900 0 0 0 | 900 0 50 0"),
    "blocks": ("for (int p = 0; p < n; p += s) for (int q = 0; q < m; q += s) for (int i = p; i < p + s && i < n; i++) for (int j = q; j < q + s && j < m; j++) A[j * n + i] += B[i * m + j];", "pq", "30 21 8 0; 3 21 8 0"),
    "a window": ("double a = 0, b = B[n]; for (int i = 0; i < n; i++) { double c = B[i]; A[i] = a + b * c; a = b; b = c; } return 99 * (a - b);", "i", "99 0 0 0; 1 0 0 0; 0 0 0 0"),
    "a polygon": ("for (int i = 0, j = n - 1; i < n; j = i++) A[i] = B[i] - B[j];", "j", "99 0 0 0; 0 0 0 0"),
    "a delay in each row": ("for (int i = 0; i < n; i++) { double last = i; for (int j = m - 1; j >= 0; j--) { A[i * m + j] = last; last = 2 * B[j]; } }", "ij", "9 12 0 0"),
    "a pointer by a flag": ("for (int i = 0; i < n; i++) { double *to = s ? A : B, *from = s ? B : A; to[i] = from[i + 1]; }", "i", "99 0 1 0; 99 0 0 0"),
    "a pointer by the data": ("for (int i = 0; i < n; i++) { double *p; if (K[i] % 2) p = A; else p = B; p[i] += 1; }", "i", "99 0 0 0"),
    "a branch by a flag": ("for (int i = 1; i < n; i++) { double x = B[i] * 2; if (s == 1) A[i] = A[i - 1] + x; else A[i] = x; }", "i", "99 0 0 0; 99 0 1 0"),
}  # fmt: skip


def verdicts(source, text):
    return {loop.name: loop.verdict for loop in polymagic.compile(source).plan(*arguments(text)).loops}


@pytest.mark.parametrize("name", GUARDED)
def test_it_runs_in_parallel_unless_its_guard_fails(name):
    body, loops, calls = GUARDED[name]
    source, (good, _, bad) = f"{HEAD} {body} return 0; }}", calls.partition("|")
    good, bad = (
        [f"{', '.join(call.split())}, {ARRAYS}" for call in each.split(";") if call] for each in (good, bad)
    )
    assert {loop for loop, verdict in verdicts(source, good[0]).items() if verdict == "parallel"} >= set(
        loops
    )
    runs = assert_like_gcc(source, *good, *bad, targets=["sim"])
    assert is_parallel(runs[0]) or not loops
    assert [bool(run.fallback) for run in runs] == [False] * len(good) + [True] * len(bad)


@pytest.mark.parametrize(
    "body",
    [
        "for (int i = 0; i < n; i++) A[i % m] += B[i];",
        "for (int i = 0; i < n; i++) A[i / m] += B[i];",
        "for (int i = 0; i < n; i++) A[i % m] = B[i];",
        "for (int i = 0; i < n; i++) A[i % m + i / m] += B[i];",
        "for (int i = 0; i < n; i++) A[(i + s) % n] = A[(i + t) % n];",
        "for (int i = 0; i < n; i++) A[2 * i % n] += B[i];",
        "for (int i = 0; i < n; i++) for (int j = 0; j <= i + 1; j++) A[i * (i + 1) / 2 + j] += B[i];",
        "for (int i = 0; i < n; i++) for (int j = i; j < n; j++) A[i + j * (j - 1) / 2] = i;",
        "int at = 0; double best = 0; for (int i = 0; i < n; i++) { best = A[i] > best ? A[i] : best; at = A[i] > best ? i : at; } return at;",
        "for (int i = 0; i < m; i++) for (int j = i * n / m; j <= (i + 1) * n / m; j++) A[j] = A[j] / 2 + i;",
        "for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) A[K[i] + j] += B[j];",
        "int k = 0; for (int i = 0; i < n; i++) for (int j = i + 3; j < n; j++) A[k++] = i; return k;",
        "int k = 0; for (int i = 0; i < n; i++) for (int j = 0; j < i; j++) if (B[j] > 0) A[k++] = i;",
        "double last = 0; for (int i = 0; i < n; i++) { double x = A[i]; A[i] = last; last = x; }",
        "double last = 0; for (int i = 0; i < n; i++) { A[i] = last; if (B[i] > 0) last = B[i]; }",
        "double *p = A; for (int i = 0; i < n; i++) { p[i] += 1; p = K[i] % 2 ? A : B; }",
        "int at = 0, records = 0; double best = 0; for (int i = 0; i < n; i++) if (A[i] > best) { best = A[i]; at = i; records++; } return at + records;",
        "int at = 0; double best = 0; for (int i = 0; i < n; i++) if (A[i] > best) { best = B[i]; at = i; } return at;",
        "int at = 0; double best = 0; for (int i = 0; i < n; i++) { if (A[i] > best) { best = A[i]; at = i; } B[i] = at; }",
        "int at = 0; double best = 0; for (int i = 0; i < n; i++) if (A[i] > best + 0.5) { best = A[i]; at = i; } return at;",
    ],
)  # fmt: skip
def test_what_only_looks_alike_stays_in_order(body):
    source, call = f"{HEAD} {body} return 0; }}", f"60, 7, 3, 2, {ARRAYS}"
    assert verdicts(source, call)["i"] not in ("parallel", "reduction")
    assert_like_gcc(source, call, targets=["sim"])


TIES = "np.round(f8(900) * 2)", "-np.abs(np.round(f8(900)))[::-1] * np.sign(f8(900)) * 0", "np.where(f8(900) > 0, np.nan, f8(900))", "np.full(900, np.nan)"  # fmt: skip


@pytest.mark.parametrize(
    "body",
    [
        "double best = A[0]; for (int i = 1; i < n; i++) if (A[i] > best) { at = i; best = A[i]; } B[0] = best;",
        "double best = 0; for (int i = n - 1; i >= 0; i--) if (K[i] > 9 && A[i] <= best) { best = A[i]; at = K[i]; } B[0] = best;",
        "at = 0; for (int i = 0; i < n; i++) at = A[i] > A[at] ? i : at;",
        "double best = 9; for (int i = 0; i < n; i++) { at = A[i] < best ? i : at; best = A[i] < best ? A[i] : best; } B[0] = best;",
        "double best = 0; for (int i = 0; i < n; i++) { int up = A[i] >= best; best = up ? A[i] : best; at = up ? i : at; } B[0] = best;",
        "at = 0; for (int i = 0; i < n; i++) if (fabs(A[i]) < fabs(A[at])) at = i;",
        "double best = 9; int row = -1; for (int i = 0; i < n / 3; i++) for (int j = 0; j < 3; j++) if (A[i * 3 + j] < best) { best = A[i * 3 + j]; row = i; at = j; } K[0] = row;",
        "double low = 9, high = -9; int top = 0; for (int i = 0; i < n; i++) { double x = A[i] * 2; B[i] = x; if (x < low) { low = x; at = i; } if (x > high) { high = x; top = i; } } K[0] = top;",
    ],
)  # fmt: skip
def test_the_position_of_an_extreme_is_that_of_the_source_among_ties_zeros_and_nans(body):
    source = (
        f"#include <math.h>\nint f(int n, double *A, double *B, int *K) {{ int at = -1; {body} return at; }}"
    )
    calls = [
        f"{n}, {values}, f8(900), i4(900)" for n, values in [*((900, each) for each in TIES), (0, TIES[0])]
    ]
    assert verdicts(source, calls[0])["i"] == "reduction"
    assert all(map(is_parallel, assert_like_gcc(source, *calls, targets=TARGETS)[:-1]))


@pytest.mark.parametrize(
    "body",
    [
        "double best = -9; for (int i = 0; i < n; i++) { double x = A[i] + 1; B[i] = -x; if (x > best) best = x, at = i; }",
        "double last = 0; for (int i = 0; i < n; i++) { double x = A[i]; B[i] = x - last; last = x; }",
    ],
)  # fmt: skip
def test_nothing_is_read_again_from_an_array_that_is_also_the_output(body):
    source = f"int f(int n, double *A, double *B) {{ int at = -1; {body} return at; }}"
    runs = assert_like_gcc(
        source, "900, f8(900), f8(900)", "900, (x := f8(900)), x", targets=["serial", *TARGETS]
    )
    assert is_parallel(runs[0]) and "`A` and `B` overlap" in runs[1].fallback


def test_no_test_is_relied_on_that_the_samples_ran_for_one_iteration_only():
    source = """void f(int w, double A[4][3]) {
      for (int r = 0; r < 4; r++)
        for (int s = 0; s < 3; s += w) for (int k = s; k < s + w && k < 3; k++) A[r][k] += s;
    }"""
    assert is_parallel(*assert_like_gcc(source, "1, f8(4, 3)", targets=["sim"]))


@pytest.mark.parametrize(("earlier", "blamed"), [("y1", "`y1`"), ("y[i - 1]", "y[1]")])
def test_a_delayed_value_is_not_read_again_where_the_loop_stays_sequential(earlier, blamed):
    source = f"""void f(int n, double *x, double *y) {{
      double x1 = 0, y1 = 0;
      for (int i = 1; i < n; i++) {{ double now = x[i]; y[i] = y1 = now + x1 + {earlier} / 2; x1 = now; }}
    }}"""
    program = polymagic.compile(source, target="cpu")
    assert program.code("model").count("-> x[") == 1
    assert blamed in program.plan().loops[0].reason


@pytest.mark.parametrize("update", ["if (A[i] >= B[K[i]]) B[K[i]] = A[i];", "B[K[i]] = A[i] < B[K[i]] ? A[i] : B[K[i]];"])  # fmt: skip
def test_a_scattered_extreme_of_floats_keeps_its_order_only_for_negative_zeros(update):
    source = f"void f(int n, double *A, double *B, int *K) {{ for (int i = 0; i < n; i++) {{ {update} }} }}"
    pairs = [
        (f"{TIES[0]} + 0", "f8(9)"),
        (TIES[2], "f8(9)"),
        (TIES[1], "f8(9)"),
        ("np.zeros(900)", "-np.zeros(9)"),
    ]
    runs = assert_like_gcc(source, *(f"900, {a}, {b}, i4(900, hi=9)" for a, b in pairs), targets=TARGETS)
    assert is_parallel(runs[0]) and is_parallel(runs[1]) and "-0.0" in runs[2].fallback


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("for i in np.arange(k, n, k): x[i] += y[i]", "parallel"),
        ("at = np.arange(1, n, 2)\nfor i in at: x[i] += x[i - 1]", "parallel"),
        ("at = np.arange(1, n, 2)\nat[3] = 1\nfor i in at: x[i] += x[i - 1]", "sequential"),
        ("at = k * np.arange(9)\nfor i in at: x[i // 9] += 1", "sequential"),
        ("for i in range(n): x[(i - k) % n] += y[i]", "parallel"),
        ("for i in range(n):\n row, column = divmod(i, k)\n x[column * (n // k) + row] += y[i]", "parallel"),
        ("for i in range(k):\n for j in range(i * n // k, (i + 1) * n // k): x[j] += i", "parallel"),
        ("for i in range(0, n, k):\n for j in range(i, min(i + k, n)): x[j] += i", "parallel"),
        ("for i in range(k): x[i * n // k : (i + 1) * n // k] += i", "parallel"),
        ("for i in range(k):\n for j in range(i, n, k): x[j] += i", "parallel"),
        ("m = n // 20\nfor i in range(m):\n for j in range(i + 1, m):\n  x[k] = y[i] - y[j]\n  k += 1", "parallel"),
        ("last = y[-1]\nfor i in range(n):\n x[i] = y[i] - last\n last = y[i]", "parallel"),
        ("for i in range(n):\n if i: x[i] = y[i] - last\n last = y[i]", "parallel"),
        ("for i in range(n):\n v = x if y[i] > 0 else y\n v[i] += 1", "parallel"),
        ("best = np.inf\nfor i, v in enumerate(y):\n if abs(v) < best: best, k = abs(v), i", "reduction"),
        ("k = -1\nfor i in range(n):\n if y[i] > y[k]: k = i", "reduction"),
        ("for i in range(n):\n c = int(y[i] * 3)\n x[c] = max(x[c], y[i])", "reduction"),
    ],
)  # fmt: skip
def test_the_same_in_python(body, verdict):
    source = (
        "def f(x, y, k):\n n = len(x)\n" + "".join(f" {line}\n" for line in body.splitlines()) + " return k"
    )
    program = numpy_oracle.compiled(source, "sim")
    got, want = (arguments("f8(600), f8(600), 6") for _ in range(2))
    assert {loop.name: loop.verdict for loop in program.plan(*got).loops}["i"] == verdict
    assert program(*got) == numpy_oracle.by_numpy(source)(*want)
    assert list(map(bits, got)) == list(map(bits, want))
    assert program.last_run.fallback is None


@pytest.mark.parametrize(
    "aim", ["p = K[i] % 2 ? A : B; if (i == m) p = 0;", "p = i == m ? 0 : K[i] % 2 ? A : B;"]
)
def test_a_chosen_pointer_that_is_null_is_still_caught(aim):
    source = f"{HEAD} for (int i = 0; i < n; i++) {{ double *p; {aim} p[i] = 1; }} return 0; }}"
    with pytest.raises(ValueError, match="null pointer"):
        polymagic.compile(source, target="cpu")(*arguments(f"60, 7, 3, 2, {ARRAYS}"))
