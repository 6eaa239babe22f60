"""A true `assume_parallel` is about the user's arrays, so no temporary may make it race."""

import textwrap

import numpy as np
import pytest

import polymagic
from tests.oracle import by_gcc, is_parallel, on_every_thread

on_each_target = pytest.mark.parametrize("target", ["cpu", "sim"])
HELPER = """def length(row):
    squares = row * row
    return squares[0] + squares[1] + squares[2]
"""
BODIES = {
    "row": "gap = X[i] - X[0]\nout[to[i]] = gap[0] * gap[1] + gap[2]",
    "two rows": "a = X[i] * 2\nb = a + X[0]\nout[to[i]] = a[2] - b[1]",
    "zeros": "t = np.zeros(X.shape[1])\nt[1] = X[i, 0]\nout[to[i]] = t[0] + t[1] + t[2]",
    "partly written": "t = np.zeros(X.shape[1])\nt[to[i] % 3] = X[i, 0]\nout[to[i]] = t[0] + 2 * t[2]",
    "written on one path": "t = np.zeros(X.shape[1])\nif X[i, 0] > 0:\n    t[2] = X[i, 1]\nout[to[i]] = t[2]",
    "matrix": "t = np.zeros((X.shape[1], 40))\nt[1, to[i] % 40] = X[i, 0]\nout[to[i]] = t[1, 3] + t[2, 0]",
    "copy": "t = X[i].copy()\nt[0] += t[2]\nout[to[i]] = t[0]",
    "overlapping slices": "k = to[i]\nX[k, 1:] = X[k, :-1]\nout[k] = X[k, 2]",
    "reversed in place": "t = X[i] + 1\nt[:] = t[::-1]\nout[to[i]] = t[0] - t[2] * 3",
    "helper": "out[to[i]] = length(X[i] - X[0])",
    "inner loop": "for j in range(2):\n    t = X[i] + j\n    out[to[i]] += t[2]",
    "under a condition": "if X[i, 0] > 0:\n    t = X[i] - X[0]\n    out[to[i]] = t[2]",
    "on even rows": "if i % 2 == 0:\n    t = X[i] - X[0]\n    out[to[i]] = t[2]",
    "made before the loop": "big[:, :] = X[i, 0]\nout[to[i]] = big[to[i] % 30, 1]",
}


def data(n):
    rng = np.random.default_rng(0)
    return rng.normal(size=(n, 3)), rng.permutation(n), np.zeros(n)


def assert_same(source, oracle, target, make, loop="i"):
    program = polymagic.compile(
        source, function="f", target=target, threads=3, schedule=f"assume_parallel({loop})"
    )
    got, wanted = (make(300 if target == "sim" else 20_000) for _ in range(2))
    with on_every_thread():
        program(*got)
    oracle(*wanted)
    np.testing.assert_equal(got, wanted)
    return program


@on_each_target
@pytest.mark.parametrize("name", BODIES)
def test_each_iteration_has_its_own_temporaries(name, target):
    before = "    big = np.zeros((30, 30))\n" * ("big" in BODIES[name])
    head = f"import numpy as np\n{HELPER}def f(X, to, out):\n{before}    for i in range(len(X)):\n"
    exec(source := head + textwrap.indent(BODIES[name], " " * 8), names := {})
    program = assert_same(source, names["f"], target, data)
    assert target != "sim" or is_parallel(program.last_run)


@on_each_target
@pytest.mark.parametrize(
    "body",
    [
        "double t[m]; for (int j = 0; j < m; j++) t[j] = X[i][j] - X[0][j]; out[to[i]] = t[0] * t[2];",
        "double t[900] = {0}; t[to[i] % 5] = X[i][0]; out[to[i]] = t[1] + t[m];",
        "double t[m][m]; t[2][1] = X[i][0]; t[0][to[i] % 3] = 1; out[to[i]] = t[2][1];",
    ],
    ids=["variable length", "large", "partly written"],
)
def test_a_local_array_in_c(body, target):
    head = "void f(int n, int m, double X[n][m], long *to, double *out)"
    source = f"{head} {{ for (int i = 0; i < n; i++) {{ {body} }} }}"
    program = assert_same(source, by_gcc(source), target, lambda n: (n, 3, *data(n)))
    assert target != "sim" or is_parallel(program.last_run)


@on_each_target
def test_a_scalar_that_was_given_an_array_still_carries_its_value(target):
    source = """void f(int n, double X[n][3], long *to, double *out) {
      for (int i = 1; i < 3; i++) {
        double s = X[i - 1][0];
        for (int j = 0; j < n; j++) s = s * 0.5 + out[j];
        X[i][0] = s;
      }
    }"""
    assert_same(source, by_gcc(source), target, lambda n: (n, *data(n)[:2], np.arange(n) / 7), loop="j")


@on_each_target
def test_a_claimed_loop_inside_a_sequential_one(target):
    source = """def f(X, to, out):
    for r in range(2):
        for i in range(len(X)):
            gap = X[i] - X[r]
            out[to[i]] += gap[2]
"""
    exec(source, names := {})
    assert_same(source, names["f"], target, data)
