"""The CUDA C is short and plain, and making it so does not change what it computes."""

import re
import shutil

import numpy as np
import pytest

import polymagic
from tests.differential import exported
from tests.report.on_mock import on_the_mock
from tests.timing.programs import MATMUL

needs_gxx = pytest.mark.skipif(not shutil.which("g++"), reason="g++ is not installed")
# Tiles that start below zero, rows of a flat array, counters as data, and names that the printer also has.
AWKWARD = """void f(int n, int tx, long *thread, float *i1, float A_reg[n][n], float A[n][n], int *bins) {
  for (int i = -9; i < n - 9; i++)
    for (int j = -5; j < n - 7; j++) {
      thread[(i + 9) * n + j + 5] = 6364136223846793005 * i + j / 4 + j % 3;
      A_reg[i + 9][j + 5] = A[j + 5][i + 9] + A[j + 7][i + 9] + i1[tx + j];
    }
  for (int i = 0; i < n * n; i++) bins[thread[i] & 7] += 1;
}"""


def test_the_default_product_is_short_plain_and_explained():
    text = polymagic.compile(MATMUL.replace("double", "float")).code("cuda")
    lines = text.splitlines()
    assert len(lines) < 120 and max(map(len, lines)) <= 110
    assert not re.search(r"&& false|\|\| true|0 <= |template|wrap_|floor|\w_\d", text)
    assert re.search(r"__shared__ float A_tile\[\d+\]\[\d+\]", text) and "#pragma unroll\n" in text
    phases = iter(re.findall(r"// (\w+)", text))
    assert all(verb in phases for verb in ["Fetch", "Write", "Wait", "Fetch", "Compute", "Store"])


@needs_gxx
def test_awkward_bounds_and_names_keep_their_meaning(tmp_path):
    n, rng = 70, np.random.default_rng(0)
    floats = [rng.random(shape, "f4") for shape in (2 * n, (n, n), (n, n))]
    program = polymagic.compile(AWKWARD)
    program.export(path := tmp_path / "f.cu", n, 5, np.zeros(n * n, "i8"), *floats, np.zeros(8, "i4"))
    ran = on_the_mock(path)
    assert ran.stdout.startswith("the bits of the sequential source") and "_tile[" in path.read_text(), ran


@needs_gxx
@pytest.mark.parametrize("seed", [2, 3])
def test_random_nests_keep_their_bits(seed):
    exported.check(seed)
