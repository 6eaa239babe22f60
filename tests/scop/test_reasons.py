"""A reason names what the user must change, at the sizes of their call, and its hint works."""

import re

import pytest

import polymagic
from tests.frontends.test_llvm import rotated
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


def in_c(body):
    headers = "#include <stdlib.h>\n#include <string.h>\n"
    return f"{headers}void f(int n, int s, double *x, double *y) {{ {body} }}"


@pytest.mark.parametrize(
    ("body", "name", "words"),
    [
        ("double *e = x + n; do *x *= 2; while (++x < e);", "do", "no iteration touches what another writes"),
        ("int i = 1; do x[i] += x[i - 1]; while (i++ < n - 1);", "do", "reads x[1], which"),
        ("double *r[n]; for (int i = 0; i < n; i++) r[i] = malloc(8); x[0] = r[0][0];", "i", "it allocates memory for `r`"),
        ("double *r[n]; for (int k = 0; k < n; k++) r[k] = malloc(8); for (int i = 0; i < n; i++) free(r[i]);", "i", "the state of the heap"),
        ("for (int i = 0; i < n; i++) { x[0] = y[1]; double *t = x; x = y; y = t; }", "i", "` moves from one array to another"),
        ("for (int i = 0; i < n; i++) x[i] = rand();", "i", "reads the state of `rand`"),
        ("for (int i = 0; i < n; i++) x[i] = drand48();", "i", "reads the state of `drand48`"),
        ("double last = 0; for (int i = 1; i < n; i++) { y[i] = y[i - 1] + last; last = x[i]; }", "i", "reads y[1]"),
        ("for (int i = 0; i < n; i++) switch (s) { case 0: for (int j = 0; j < 3; j++) x[i] += j; case 1: y[i] = 1; }", "i", "no iteration"),
    ],
)  # fmt: skip
def test_a_reason_is_true_and_names_only_what_the_source_does(body, name, words):
    found = loops(in_c(body), "9, 0, f8(9), f8(9)")
    assert words in found[name].reason
    named = {each for loop in found.values() for each in re.findall(r"`(.*?)`", loop.reason)}
    assert named <= set(re.findall(r"\w+", body))


def test_calling_rand_first_frees_the_loop():
    source, call = in_c("%s for (int i = 0; i < n; i++) x[i] += %s;"), "900, 0, f8(900), f8(900)"
    assert "draw the numbers into an array first" in loops(source % ("", "rand()"), call)["i"].reason
    drawn = "for (int k = 0; k < n; k++) y[k] = rand();", "y[i]"
    assert loops(source % drawn, call)["i"].verdict == "parallel"


def test_a_value_that_llvm_made_of_an_alloca_is_called_by_that():
    body = "%old = load double, ptr %s\n%new = fdiv double 1.0, %old\nstore double %new, ptr %s"
    text = rotated(
        body, before="%s = alloca double", after="%r = load double, ptr %s\nret double %r", type="double"
    )
    assert "reads `s`, which" in polymagic.compile(text).plan().loops[0].reason


@pytest.mark.parametrize(
    ("body", "good", "bad"),
    [
        ("x[i * s] += y[i];", "9, 2, f8(99), f8(9)", "9, 0, f8(99), f8(9)"),
        ("x[i] += y[i];", "9, 0, (a := f8(99))[:9], a[9:]", "9, 0, (a := f8(99))[1:], a"),
        ("for (int j = 0; j < 4; j++) x[i * s + j] += j;", "9, 4, f8(99), None", "9, 3, f8(99), None"),
    ],
)
def test_the_verdict_is_sequential_for_a_call_that_fails_the_guard(body, good, bad):
    program = polymagic.compile(in_c(f"for (int i = 0; i < n; i++) {body}"), target="sim")
    assert program.plan(*arguments(good)).loops[0].verdict == "parallel"
    with pytest.warns(polymagic.FallbackWarning):
        program(*arguments(bad))
    for loop in program.plan(*arguments(bad)).loops:
        assert (loop.verdict, loop.gpu) == ("sequential", ())
        assert loop.reason.endswith(program.last_run.fallback.partition("because")[2])
