"""Which calls are proved small. Only the dry run is run, since many of these would never end."""

import numpy as np
import pytest

import polymagic
from polymagic.ir import nodes as ir
from tests.frontends.test_llvm import rotated


def is_small(source, *args):
    pipeline, arguments = polymagic.compile(source).bind(args, {})
    code = pipeline.host_code("serial")
    return code.is_small(
        code.pack([0 if isinstance(s, ir.Array) else arguments.scalars[s] for s in code.inputs])
    )


def in_c(body, n):
    return is_small(f"void f(long n, long *A) {{ {body} }}", n, np.zeros(4, "i8"))


@pytest.mark.parametrize(
    "body",
    [
        "for (long i = 0; i < n; i++) A[0] += i;",
        "for (long i = 0; i < n; i++) for (long j = 0; j < i; j++) A[0] ^= j;",
        "for (long i = 0; i < n; i++) { if (A[0] > i) break; if (A[1]) continue; A[2]++; }",
        "for (long i = 0; i < n && A[0]; i++) A[1]++;",
        "long i = 0; while (1) { if (i++ >= n) break; A[0]++; }",
        "if (A[0]) A[1] = 0; else for (long i = 0; i < n; i++) A[0]++;",
        "if (A[0]) return; long t[n]; t[0] = 1; A[1] = t[A[2]];",
    ],
)
def test_work_that_follows_from_the_arguments(body):
    assert in_c(body, 10) and not in_c(body, 10**7)


@pytest.mark.parametrize(
    "body",
    [
        "while (A[0]) A[1]++;",
        "for (long i = 0; i < A[0]; i++) A[1]++;",
        "for (long i = 0; i < n; i += A[0]) A[1]++;",
        "for (unsigned char i = 0; i < 300; i++) A[1]++;",
        "for (double x = 0; x < n; x += 1e-30) A[1]++;",
        "long i = 0; while (i < n) { if (A[0]) continue; i++; }",
        "long i = 0; while (i < n) { if (A[0]) i++; }",
        "long m = n; if (A[0]) m = 1L << 60; else m = 1; for (long i = 0; i < m; i++) A[1]++;",
        "long m = 1L << 60; if (A[0]) m = 1; else for (long i = 0; i < m; i++) A[1]++;",
        "long m = 1L << 60; for (long i = 0; i < n; i++) { if (A[0]) break; m = 1; } while (m--) A[1]++;",
        "long m = 1L << 60; for (long i = 0; i < n && A[0]; i++) m = 1; while (m--) A[1]++;",
        "long a = 1, b = 1; for (long i = 0; i < n; i++) { for (long j = 0; j < a; j++) A[1]++; a = b; b = A[0]; }",
        "if (A[0]) return; while (1) { if (A[1]) break; }",
        "while (1) { for (long i = 0; i < n; i++) { if (A[0]) break; if (i == 1) return; } }",
        "long t[A[0]]; t[0] = 1; A[1] = t[A[2]];",
    ],
)
def test_work_that_could_be_endless_is_not_small(body):
    assert not in_c(body, 10)


def test_python_and_llvm_loops():
    swaps = "def f(n, a, b):\n    for t in range(n):\n        b[1:] = a[:-1]\n        a, b = b, a"
    assert is_small(swaps, 10, np.zeros(5), np.zeros(5))
    assert not is_small(swaps, 10, np.zeros(10**6), np.zeros(10**6))
    stores = rotated("store double 1.0, ptr %A")
    assert is_small(stores, 10, np.zeros(1)) and not is_small(stores, 10**7, np.zeros(1))
