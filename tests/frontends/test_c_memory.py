"""Structs, the heap, `goto` and output: whole programs against gcc, and what Python passes and gets."""

import collections
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import polymagic
from tests.oracle import assert_prints_like_gcc, is_parallel

HEADERS = "".join(
    f"#include <{h}.h>\n"
    for h in "complex math stdarg stddef stdint stdio stdlib string sys/time time".split()
)
_, *PARTS = re.split(
    r"^// test: (\w+)", Path(__file__).with_name("whole_programs.c").read_text(), flags=re.MULTILINE
)
PROGRAMS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))


def compiled(source, target="serial"):
    return polymagic.compile(HEADERS + source, function="f", target=target)


@pytest.mark.parametrize("name", PROGRAMS)
def test_prints_what_gcc_prints(name):
    flags, source = PROGRAMS[name].split("\n", 1)
    run = assert_prints_like_gcc(HEADERS + source, ("cpu", "sim"))
    assert is_parallel(run) or "parallel" not in flags


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_an_array_of_structs_is_a_structured_array(target):
    source = """
    typedef struct { char kind; struct { float x, y; } at[2]; union { int i; float f; } u; double complex z; } body;
    void f(int n, body out[n], const body *in, const double *scale) {
      for (int i = 0; i < n; i++) {
        out[i].at[1].y = in[i].at[0].x * (scale ? *scale : 1) + in[i].kind;
        out[i].u.f = 1;
        out[i].z = I * in[i].z;
      }
    }"""
    program = compiled(source, target)
    with pytest.raises(TypeError, match="laid out differently") as caught:
        program(np.zeros(3), np.zeros(3), None)
    bodies = np.zeros(50, eval(str(caught.value).split("needs ")[1]))
    bodies["kind"], bodies["at"]["x"], bodies["z"] = 2, np.arange(50)[:, None], 1 + 2j
    program(out := np.zeros_like(bodies), bodies, np.array([3.0]))
    assert target == "cpu" or is_parallel(program.last_run)
    assert out["at"]["y"].tolist() == [[0, 3 * i + 2] for i in range(50)] and not out["kind"].any()
    assert (out["u"]["f"] == 1).all() and (out["z"] == -2 + 1j).all()
    with warnings.catch_warnings(action="ignore", category=polymagic.FallbackWarning):
        program(bodies, bodies, None)
    assert bodies["at"]["y"][7, 1] == 9 and bodies["z"][7] == -2 + 1j


def test_one_struct_is_a_dict_or_a_named_tuple():
    source = """
    typedef struct { int n; float *data; double **rows; long calls; } image;
    typedef struct { double low, high[2]; } range;
    range f(image *m, range r, float complex z) {
      for (int i = 0; i < m->n; i++) m->data[i] = m->rows[i][1] + r.high[1];
      m->calls++, r.low = cimagf(z);
      return r;
    }"""
    program, Range = compiled(source, "sim"), collections.namedtuple("Range", "low high")
    image = {"n": 40, "data": np.zeros(40, "f4"), "rows": [np.arange(2.0)] * 40, "calls": 0}
    assert program(image, Range(0, (1, 2)), 3j) == {"low": 3, "high": [1, 2]}
    assert (image["data"] == 3).all() and image["calls"] == 1 and is_parallel(program.last_run)


def test_a_pointer_is_returned_as_an_array():
    program = compiled(
        "int *f(int n) { if (n < 0) return NULL; int *a = malloc(n * sizeof *a); for (int i = 0; i < n; i++) a[i] = i; return a; }",
        "sim",
    )
    assert program(40).tolist() == list(range(40)) and program(-1) is None


def test_rows_may_be_swapped_and_returned():
    source = """
    typedef struct { int n; double **rows, *none; } matrix;
    matrix *f(int n, double **A) {
      double *kept = A[0];
      A[0] = A[n - 1], A[n - 1] = kept, A[0][1] = -1;
      matrix *m = calloc(1, sizeof *m);
      m->rows = malloc((m->n = n) * sizeof(double *));
      for (int i = 0; i < n; i++) m->rows[i] = calloc(2, sizeof(double));
      for (int i = 0; i < n; i++) m->rows[i][1] = A[i][0];
      return m;
    }"""
    made = compiled(source, "sim")(3, A := np.arange(6.0).reshape(3, 2))
    assert A.tolist() == [[4, -1], [2, 3], [0, 1]]
    assert (made["n"], made["rows"].tolist(), made["none"]) == (3, [[0, 4], [0, 2], [0, 0]], None)


def test_a_list_of_rows_may_not_overlap_another_argument_that_the_copy_would_mislead():
    program = compiled("void f(double **A, double **B, double *x) { A[0][0] = 1; A[1][1] = B[0][0] + x[0]; }")
    rows, others = list(np.zeros((2, 2))), list(np.zeros((2, 2)))
    for arguments in [(rows, others, rows[0]), (rows, rows[::-1], np.zeros(1))]:
        with pytest.raises(ValueError, match="a row of `A` overlaps"):
            program(*arguments)
    program(rows, rows, others[0])
    program(others, rows, rows[0])
    assert (rows[1][1], others[1][1]) == (1, 2)


def test_widths_of_strings_and_complex_functions_at_the_ends_of_their_range():
    source = r"""int main(void) {
      char word[] = "polytope";
      for (int k = -3; k < 12; k += 7) printf("[%*s|%-*s|%.*s|%*.*s|%-9.2s]\n", k, "", k, "ab", k, word, 2 * k, k, word, word);
      double parts[] = {0, -0.0, 5e-324, -1e-310, 1, 710, -1.7e308, INFINITY, -INFINITY};
      for (int i = 0; i < 9; i++)
        for (int j = 0; j < 9; j++) {
          double complex z = CMPLX(parts[i], parts[j]), r = csqrt(z), e = cexp(z);
          printf("%.9g %.9g\n", creal(r), cimag(r));
          if (e == e && j != 2) printf("%.9g %.9g\n", creal(e), cimag(e));
        }
    }"""
    assert_prints_like_gcc(HEADERS + source, ["serial"])


def test_a_complex_root_is_rounded_as_the_c_librarys():
    source = r"""int main(void) {
      double complex z[] = {I, -3 * I, 0.7 * I, -7.5 - 0.3 * I, 0.1 + 2.5 * I};
      for (int i = 0; i < 5; i++)
        printf("%a %a %a %a\n", creal(csqrt(z[i])), cimag(csqrt(z[i])), crealf(csqrtf(z[i])), cimagf(csqrtf(z[i])));
    }"""
    assert_prints_like_gcc(HEADERS + source, ["serial"])


MISTAKES = {
    "after `free`": "free(p); p[0] = 1;",
    "double free": "free(p); free(q);",
    "`q` is used after `free`": "free(p); q[1] = 1;",
    "did not return": "free(p + 1);",
    "into `x` that `malloc`": "free(x);",
    "null pointer": "maybe[0] = 1;",
    "index 4 is out of bounds for `p`": "memset(p, 0, 5 * sizeof *p);",
    "out of bounds for `a`": "(&s.a)[n] = 1;",
    "axis 1 of `t.b`": "t[0].b[2] = 1;",
    "a row of `rows` is used after": "free(rows[1]); rows[1][0] = 1;",
    "its row of `ragged`": "ragged[0][1] = 1;",
    "not aligned": "*(double *)((char *)p + n) = 1;",
    "before `malloc`": "double *late; if (n < 0) late = malloc(8); x[0] = late[0];",
    "status 7": "exit(7);",
}


def test_mistakes_with_memory_are_errors():
    cases = "".join(f"if (which == {k}) {{ {code} }}\n" for k, code in enumerate(MISTAKES.values()))
    program = compiled(f"""void f(int which, int n, double *x) {{
      double *p = malloc(4 * sizeof *p), *q = n ? p : x, *maybe = n ? NULL : x, *rows[2], *ragged[2];
      struct {{ int a, b[2]; }} s, t[2];
      for (int i = 0; i < 2; i++) rows[i] = malloc(8 * n), ragged[i] = calloc(i + 1, 8);
      {cases} }}""")
    for k, words in enumerate(MISTAKES):
        with pytest.raises((ValueError, IndexError, polymagic.ExitError), match=words) as caught:
            program(k, 1, np.zeros(2))
    assert caught.value.status == 7
    program(-1, 1, np.zeros(2))


def test_output_comes_before_an_error_and_not_from_trial_runs(capsys):
    program = compiled('void f(int n, int *a) { printf("before"); a[n] = 0; }')
    with pytest.raises(IndexError):
        program(1, np.zeros(1, "i4"))
    assert capsys.readouterr().out == "before"
    program.benchmark(lambda n: (0, np.zeros(n, "i4")), [1], targets=["serial"])
    assert "before" not in capsys.readouterr().out


def test_all_refusals_are_reported_at_once():
    source = 'int g(int n) { return g(n); }\nvoid f(int n) {\n long double x = 1;\n x++;\n if (mystery(n))\n __asm__("");\n g(n); }'
    with pytest.raises(polymagic.SourceError) as caught:
        polymagic.compile(source, function="f")
    assert re.findall(r"^line (\d)", str(caught.value), re.MULTILINE) == ["3", "5", "6", "1"]
