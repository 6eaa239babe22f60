"""A reason names what the user must change, at the sizes of their call, and its hint works."""

import pytest

import polymagic
from tests.oracle import arguments, is_parallel


def loops(source, call, **options):
    program = polymagic.compile(source, function="f", **options)
    return {loop.name: loop for loop in program.plan(*arguments(call)).loops}


def runs_in_parallel(source, call, **options):
    (program := polymagic.compile(source, function="f", target="sim", **options))(*arguments(call))
    return is_parallel(program.last_run)


PAIRS = """def f(position, force):
    for i in range(len(position)):
        for j in range(len(position)):
            if i != j:
                gap = position[j] - position[i]
                r2 = (gap * gap).sum() + 0.1
                force[i] += gap / r2**1.5
"""


def test_neither_scratch_storage_nor_a_name_of_ours_is_blamed():
    found = loops(PAIRS, "f8(9, 3), f8(9, 3)")
    assert found["j"].reason.startswith("iteration j=2 reads force[0][0], which iteration j=1 writes")
    assert "`t`" not in found["i"].reason + found["j"].reason
    source = """void f(int n, double *x, double *y) {
      for (int i = 1; i < n; i++) {
        double t = x[i];
        for (int j = 0; j < n; j++) y[j] = y[j] * t + 1;
        x[0] = t;
      }
    }"""
    assert "`t`" not in loops(source, "9, f8(9), f8(9)")["i"].reason


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("900, -700", "iteration i=700 reads x[800], which iteration i=0 writes"),
        ("900, 31", "iteration i=31 writes x[831], which iteration i=0 reads"),
        ("9, 31", "these have no conflict, with n = "),
    ],
)
def test_the_pair_of_iterations_is_one_of_the_call(call, words):
    source = "void f(int n, int m, double *x) { for (int i = 0; i < n; i++) x[i + 800] = x[i + 800 + m]; }"
    assert words in loops(source, f"{call}, f8(2000)")["i"].reason


def test_the_verdict_is_for_the_flag_of_the_call():
    source = """void f(int n, int running, double *x) {
      for (int i = 1; i < n; i++) if (running) x[i] += x[i - 1]; else x[i] += 1;
    }"""
    assert [loops(source, f"9, {flag}, f8(9)")["i"].verdict for flag in (0, 1)] == ["parallel", "sequential"]


@pytest.mark.parametrize(
    ("source", "name", "words"),
    [
        ("def f(n, x):\n i = 1\n while i < n:\n  x[i] += x[i - 1]\n  i += 1", "while", "iteration i=2 reads x[1]"),
        ("def f(n, x):\n while x[0] > n:\n  n *= 2", "while", "number of iterations"),
        ("void f(int n, double *x) { int i = 1; while (i < n) { x[i] += x[i - 1]; i++; } }", "while", "iteration i=2 "),
        ("void f(int n, double *x) { while (--n) x[n - 1] = x[n]; }", "while", "iteration n=8 reads x[7]"),
        ("def f(n, x):\n s = 0.0\n for v in x:\n  s = s / 2 + v\n return s", "v", "iteration 1 reads `s`"),
    ],
)  # fmt: skip
def test_only_a_counter_names_an_iteration_and_no_variable_names_a_while(source, name, words):
    assert words in loops(source, "9, f8(9)")[name].reason


@pytest.mark.parametrize(
    ("body", "is_hinted"),
    [
        ("y[0] += x[i + 1];", True),
        ("{ double t = 0; for (int j = 0; j < 3; j++) t = t * 2 + x[j + 1]; y[0] += t; }", True),
        ("y[(int)(x[i] + 2)] += x[i];", True),
        ("{ y[0] += x[i]; x[i + 1] = x[i] / 2; }", False),
        ("{ double t = x[i]; for (int j = 0; j < 3; j++) y[j] += t * j; }", True),
    ],
)
def test_fast_math_is_suggested_only_where_it_frees_the_loop(body, is_hinted):
    source, call = (
        f"void f(int n, double *x, double *y) {{ for (int i = 0; i < n; i++) {body} }}",
        "900, f8(901), f8(9)",
    )
    assert ("--fast-math" in loops(source, call)["i"].reason) == is_hinted
    if is_hinted:
        assert loops(source, call, fast_math=True)["i"].verdict == "reduction"
        assert runs_in_parallel(source, call, fast_math=True)


def test_setting_a_variable_first_is_suggested_only_where_it_frees_the_loop():
    source = """void f(int n, double *x, double *y) {{
      double t = 0;
      for (int i = 1; i < n; i++) {{ {} if (x[i] > 0) t = x[i]; y[i] = t + {}; }}
    }}"""
    call = "900, f8(900), f8(900)"
    assert "if each iteration set `t`" in loops(source.format("", 1), call)["i"].reason
    assert runs_in_parallel(source.format("t = 0;", 1), call)
    assert "if each" not in loops(source.format("", "y[i - 1]"), call)["i"].reason


def test_drawing_random_numbers_first_frees_the_loop():
    source = "def f(x, rng):\n {}\n for i in range(len(x)):\n  x[i] += {}"
    call = "f8(900), np.random.default_rng(0)"
    assert "draw them into an array first" in loops(source.format("pass", "rng.random()"), call)["i"].reason
    assert loops(source.format("drawn = rng.random(len(x))", "drawn[i]"), call)["i"].verdict == "parallel"


@pytest.mark.parametrize(
    ("hint", "before", "after"),
    [
        ("a loop of its own", '{ x[i] *= 2; printf("%g", x[i]); }', 'x[i] *= 2; for (int j = 0; j < 2; j++) printf("%g", x[j]);'),
        ("`assert`", "{ if (x[i] > 9) exit(1); x[i] *= 2; }", "{ assert(x[i] <= 9); x[i] *= 2; }"),
    ],
)  # fmt: skip
def test_following_a_hint_about_effects_frees_the_loop(hint, before, after):
    headers = "".join(f"#include <{name}.h>\n" for name in ("assert", "stdio", "stdlib"))
    head = headers + "void f(int n, double *x) { for (int i = 0; i < n; i++) "
    assert hint in loops(f"{head}{before} }}", "900, f8(900)")["i"].reason
    assert runs_in_parallel(f"{head}{after} }}", "900, f8(900)")
