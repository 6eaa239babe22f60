"""An exported file builds with nvcc, and gives the right result on a mock of CUDA. No GPU has run one."""

import shutil
import subprocess

import numpy as np
import pytest

import polymagic
from tests import elementary
from tests.frontends.test_halves import EVERY
from tests.report.on_mock import on_the_mock, run
from tests.timing.programs import MATMUL, matrices

needs_gxx = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
SWAPS = """def smooth(u, steps):
    for t in range(steps):
        v = np.zeros(len(u))
        for i in range(1, len(u) - 1):
            v[i] = (u[i - 1] + u[i + 1]) / 2
        v[0] = v[1]
        u = v
    return u, u[3] * 1j"""
NAMES = """long f(int memory, int blocks[memory], int *pm) {
  long run = 0; int kernel0[memory];
  for (int dim3 = 0; dim3 < memory; dim3++) kernel0[dim3] = blocks[pm[dim3]];
  for (int i = 0; i < memory; i++) run += kernel0[i];
  return run;
}"""
SHIFT = "void f(int n, double *a, double *b) { for (int i = 0; i < n; i++) a[i] += b[i]; }"
HALVES = """void f(int n, _Float16 *a, _Float16 s, double *wide) {
  for (int i = 0; i < n; i++) { wide[i] += a[i]; a[i] = a[i] * s < 9 ? a[i] / s : wide[i]; }
}"""
HEAP = """#include <stdlib.h>
typedef struct { double x; long k; } point;
double f(int n, point *p, double *out) {
  double **rows = malloc(n * sizeof *rows), *u = calloc(n, sizeof *u), *v = malloc(n * sizeof *v);
  for (int i = 0; i < n; i++) rows[i] = calloc(3, sizeof **rows);
  for (int i = 0; i < n; i++) for (int j = 0; j < 3; j++) rows[i][j] = p[i].x * j + p[i].k++;
  for (int t = 0; t < 3; t++) {
    for (int i = 0; i < n; i++) v[i] = u[n - 1 - i] + rows[i][t];
    double *old = u; u = v; v = old;
  }
  for (int i = 0; i < n; i++) out[i] = u[i];
  double last = v[1];
  for (int i = 0; i < n; i++) free(rows[i]);
  free(rows), free(u), free(v);
  return last;
}"""
_line = np.arange(700.0)
CASES = {
    "tiles": (MATMUL, matrices(70)),
    "views and results": (f"import numpy as np\n{SWAPS}", (_line[::-2] ** 2, 3)),
    "a reduction": (NAMES, (np.arange(3000, dtype="i4"), np.arange(3000, dtype="i4") // 2)),
    "halves": (HALVES, (1 << 16, EVERY, 0.3, np.arange(65536.0) / 7)),
    "the heap": (
        HEAP,
        (700, np.array([(k / 3, k) for k in range(700)], "f8,i8"), _line),
    ),
    "overlap": (SHIFT, (699, _line[1:], _line[:-1])),
    "elementary functions": (
        elementary.source("f8"),
        (99, *elementary.random("f8", 99), np.zeros((len(elementary.NAMES), 99))),
    ),
}


@needs_gxx
@pytest.mark.parametrize("name", CASES)
def test_it_gives_the_bits_of_the_source(name, tmp_path):
    source, arguments = CASES[name]
    before = [np.copy(each) for each in arguments]
    polymagic.compile(source).export(path := tmp_path / "f.cu", *arguments)
    assert all(a.tobytes() == np.asarray(b).tobytes() for a, b in zip(before, arguments, strict=True))
    assert "<<<" in path.read_text()
    ran = on_the_mock(path)
    assert ran.returncode == 0 and ran.stdout.startswith("the bits of the sequential source"), ran


@needs_gxx
def test_it_notices_a_wrong_result_a_bad_subscript_and_bad_data(tmp_path):
    source, arguments = CASES["a reduction"]
    polymagic.compile(source).export(path := tmp_path / "f.cu", *arguments)
    good = (data := tmp_path / "f.cu.data").read_bytes()
    data.write_bytes(good[:-1] + b"\1")
    assert "the result: 1 of 1 elements differ\nWRONG" in on_the_mock(path).stdout
    data.write_bytes(good.replace(np.int32([7, 7]).tobytes(), np.int32([7, -7]).tobytes()))
    assert "a check failed" in run(path).stderr
    data.write_bytes(good[:999])
    assert "cut short" in run(path).stderr
    data.write_bytes(b"?" + good[1:])
    assert "another export" in run(path).stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc, from the CUDA toolkit, is not installed")
@pytest.mark.parametrize("name", ["views and results", "halves"])
def test_nvcc_builds_and_links_it(name, tmp_path):
    source, arguments = CASES[name]
    polymagic.compile(source).export(path := tmp_path / "f.cu", *arguments)
    built = subprocess.run(
        ["nvcc", "-std=c++17", "-arch=sm_90", path, "-o", tmp_path / "f"], capture_output=True
    )
    assert built.returncode == 0 and (tmp_path / "f").exists(), built.stderr.decode()


def test_without_arguments_there_is_no_main_and_a_bad_name_is_refused(tmp_path):
    (program := polymagic.compile(SHIFT)).export(path := tmp_path / "f.cu")
    assert "float run(" in path.read_text() and "main(" not in path.read_text()
    with pytest.raises(ValueError, match=r"must end in \.cu"):
        program.export(tmp_path / "notes.txt")
    assert list(tmp_path.iterdir()) == [path]
