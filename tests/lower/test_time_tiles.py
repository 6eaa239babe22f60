"""Tiles in time for buffers that are swapped, and for edges that wrap around."""

import numpy as np
import pytest

import polymagic
from tests.oracle import assert_like_gcc, bits, on_every_thread

RING = """double f(int steps, int n, int m, double *a, double *b) {
  for (int t = 0; t < steps; t++) {
    for (int i = 0; i < n; i++) for (int j = 0; j < m; j++)
      b[i * m + j] = (a[(i + 1) % n * m + j] + a[(i + n - 1) % n * m + j] - a[i * m + j] / 2) / 1.5;
    double *was = a; a = b; b = was;
  }
  return a[0] + 2 * b[0];
}"""


def test_a_ring_of_any_length_with_swapped_buffers():
    assert "time_tile(t" in polymagic.compile(RING, target="cpu").code("steps")
    sizes = [(steps, n, 3000 if n < 20 else 70) for steps in (0, 1, 6, 21) for n in (1, 2, 3, 5, 9, 17, 403)]
    assert_like_gcc(RING, *(f"{s}, {n}, {m}, f8({n * m}), f8({n * m})" for s, n, m in sizes), targets=["cpu"])
    assert_like_gcc(RING, "3, 4, 5, f8(20), f8(20)", "4, 4, 5, f8(20), f8(20)", targets=["sim"])


def leapfrog(older, old, new, steps):
    for _ in range(steps):
        for i in range(1, len(old) - 1):
            new[i] = 1.5 * old[i] - older[i] + (old[i - 1] + old[i + 1]) / 4
        older, old, new = old, new, older
    return old


@pytest.mark.parametrize("steps", [0, 1, 2, 3, 70])
def test_three_buffers_end_where_python_leaves_them(steps):
    program = polymagic.polyacc(leapfrog, target="cpu", threads=3)
    got, want = (list(np.random.default_rng(0).random((3, 4000))) for _ in range(2))
    assert "time_tile(_" in program.code("steps", *got, steps)
    with on_every_thread():
        found, expected = program(*got, steps), leapfrog(*want, steps)
    assert [each is found for each in got] == [each is expected for each in want]
    assert bits(got[0]) == bits(want[0])
