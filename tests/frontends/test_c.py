import re
from pathlib import Path

import numpy as np
import pytest

import polymagic
from tests.oracle import assert_like_gcc, is_parallel

_, *PARTS = re.split(
    r"^// test: (\w+)", Path(__file__).with_name("programs.c").read_text(), flags=re.MULTILINE
)
PROGRAMS = dict(zip(PARTS[::2], PARTS[1::2], strict=True))
SCALE = "void f(int n, double *A) {\n  for (int i = 0; i < n; i++)\n    A[i] *= 2;\n}\n"


@pytest.mark.parametrize("name", PROGRAMS)
def test_gives_the_bits_of_gcc(name):
    flags, source = PROGRAMS[name].split("\n", 1)
    runs = assert_like_gcc(source, *re.findall(r"^// call: (.*)", source, re.MULTILINE))
    assert is_parallel(runs[0]) or "parallel" not in flags


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("void f(int n) {\n goto in; if (n) { in:; } }", 2, "`goto` into a block"),
        ("struct s { int a : 3; };\nint f(struct s *p) { return p->a; }", 2, "bit-fields"),
        ("void f(double **A) {\n A[0] = 0; }", 2, "can only be swapped"),
        ("#include <stdio.h>\nvoid f(int n) { printf(\"%f\", n); }", 2, "needs a float"),
        ("#include <stdio.h>\nvoid f(int n) { printf(\"%n\", &n); }", 2, "`%n` is not supported"),
        ("#include <stdlib.h>\nstruct s { struct s *next; };\nvoid f(int n) { struct s *head = 0; while (n--) { struct s *new = malloc(sizeof *new); new->next = head; head = new; } }", 3, "moves between objects"),
        ("void f(long double *A) {}", 1, "long double"),
        ("void f(double (*g)(double)) {}", 1, "functions"),
        ("int g(int);\nint h(int n) { return g(n); }\nint g(int n) { return h(n); }\nint f() { return h(1); }", 3, "recursi"),
        ("void f(double *A) { double *p = A;\n { double t[3]; p = t; } p[0] = 1; }", 2, "outlive"),
        ("double *p;\nvoid f() { p[0] = 1; }", 2, "global pointers"),
        ("extern int x;\nint f() { return x; }", 2, "not defined"),
        ("#include <nowhere.h>\nvoid f() {}", 1, "nowhere.h"),
        ('void f() {\n __asm__("nop"); }', 2, "assembly"),
        ("void f() {\n int a[2] = {[0 ... 1] = 2}; }", 2, "ranges"),
        ("void f() { int x = 1;\n x\0 = 2; }", 2, "no place in C"),
        ("void f(int n) {\n", 1, "expected '}'"),
        ("// nothing", 1, "no function"),
        ("void f(int n) {" + "for (int i = 0; i < n; i++)\n" * 25 + ";}", 25, "24 nested"),
        ("void f(int n) {" + "n++;" * 2001 + "}", 1, "2,000 statements"),
        ("#define D(x) (x + x)\nint f(int n) { return " + "D(" * 40 + "n" + ")" * 40 + "; }", 2, "macros expand"),
        ("#define M0 n++;\n" + "".join(f"#define M{k + 1} M{k} M{k}\n" for k in range(40)) + "void f(int n) { M40 }", 42, "macros expand"),
        ("int f(int n) { int T[] = {[99999999] = 1}; return T[n]; }", 1, "10 million"),
        ('#include "/dev/null"\nint f(int n) { return n; }', 1, "plain file"),
        ("int f(int n) { return " + "- " * 50_000 + "n; }", 1, "limit"),
        ("int g0(int x) { return x + 1; }" + "".join(f"int g{k + 1}(int x) {{ return g{k}(g{k}(x)); }}" for k in range(40)) + "int f() { return g40(0); }", 1, "2,000 statements"),
        (" " * (1 << 20) + SCALE, 1, "1 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 24 else "",
)  # fmt: skip
def test_refuses_by_name_at_the_line(source, line, words):
    with pytest.raises(polymagic.SourceError, match=words) as caught:
        polymagic.compile(source, function="f")
    assert caught.value.line == line


@pytest.mark.parametrize(
    "mangle",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("  ", "\t"),
        lambda text: text.replace("  ", "\u00a0 "),
        lambda text: "\ufeff" + text,
        lambda text: "\n\n" + text,
        lambda text: text.replace("A[i]", "/* größe, 温度 { */ A[i]"),
    ],
)
def test_text_as_people_save_it(mangle):
    A = np.ones(3)
    polymagic.compile(mangle(SCALE), target="serial")(3, A)
    assert A.tolist() == [2, 2, 2]
    with pytest.raises(polymagic.SourceError) as caught:
        polymagic.compile(mangle(SCALE.replace("2;", "oops;")))
    _, shown, carets, _ = str(caught.value).split("\n")
    assert shown[carets.index("^") : len(carets)] == "oops"


def test_only_the_called_function_must_be_supported():
    source = SCALE + "struct s { int x; };\nint other(struct s v) { return v.x + undeclared; }"
    assert polymagic.compile(source, function="f").name == "f"
    with pytest.raises(ValueError, match="f, other"):
        polymagic.compile(source)


def test_defines_and_local_headers(tmp_path, monkeypatch):
    (tmp_path / "sizes.h").write_text("#define N (BASE + 1)\n")
    monkeypatch.chdir(tmp_path)
    program = polymagic.compile('#include "sizes.h"\nint f(void) { return N; }', defines={"BASE": 4})
    assert (program(), program.using(defines={"BASE": "2 * 3"})()) == (5, 7)


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_globals_and_statics_keep_their_values(target):
    source = """
    double total = 0.5, seen[4];
    int f(void) { static int calls; for (int i = 0; i < 4; i++) seen[i] += i; total *= 2; return ++calls; }"""
    program = polymagic.compile(source, target=target)
    assert [program(), program.using(target="serial")(), program()] == [1, 2, 3]
    assert program.globals["total"] == 4 and program.globals["seen"].tolist() == [0, 3, 6, 9]


def test_bare_loops_take_and_return_variables():
    source = """
    static double square(double x) { return x * x; }
    int count = 0;
    for (i = 0; i < n; i++) { total += square(A[i][1]); count += A[i][1] > 1; }"""
    program, A = polymagic.compile(source), np.arange(6.0).reshape(3, 2)
    assert program(n=3, A=A, total=1.0) == {"i": 3, "total": 36.0, "count": 2}
    assert program(n=2, A=A.astype("i4"), total=np.float32(0))["total"] == 10
    with pytest.raises(polymagic.SourceError, match=r"`total = 0\.0`"):
        program(n=3, A=A, total=0)
    with pytest.raises(polymagic.SourceError, match="line 4: `n` is not defined"):
        program(A=A, total=0.0)


def test_assert_raises():
    program = polymagic.compile("#include <assert.h>\nvoid f(int n) { assert(n > 0); }")
    program(1)
    with pytest.raises(AssertionError, match="line 2"):
        program(0)


def test_bare_loops_may_name_variables_like_library_functions_and_count_in_floats():
    program = polymagic.compile("for (x = 0; x < 1; x += 0.25) floor += log[index[0]] * sqrt(x * x);")
    assert program(x=9.0, floor=0.0, log=np.array([0, 2.0]), index=np.array([1])) == {"x": 1, "floor": 3}


def test_an_assertion_fires_before_the_overrun_that_it_guards():
    source = "#include <assert.h>\nvoid f(int n, int *A) { for (int i = 0; i < n; i++) { assert(i < 4); A[i] = 1; } }"
    with pytest.raises(AssertionError):
        polymagic.compile(source)(5, np.zeros(4, "i4"))
