"""Where Python's numbers meet NumPy's, and at the corners of arrays, a result is CPython's or a refusal."""

import numpy as np
import pytest

import polymagic
from tests.frontends.test_python import assert_like_cpython, compiled
from tests.oracle import is_parallel

BYTES = "np.array([0, 10, 199, 200, 201, 255], 'u1')"
SINGLES = "np.array([-1, -0.0, 0, 0.05, 0.1, 7, np.nan], 'f4')"
CORNERS = "np.array([-np.inf, -4, -0.0, 0, 2.5, np.inf, np.nan])"
HELPER = "def or_zero(x):\n if x > 100:\n  return x\n return 0\n"


@pytest.mark.parametrize(
    ("value", "elements"),
    [
        ("min(x, 200) + 100", BYTES),
        ("or_zero(x) - 1", BYTES),
        ("(x if x > 100 else 1) * 200", BYTES),
        ("(x or 3) - 5", BYTES),
        ("(x and -1) // 2", BYTES),
        ("max(x, 0.1)", SINGLES),
        ("max(x, 0.1) * 3", SINGLES),
        ("-max(x, 0)", SINGLES),
        ("-max(0, x)", CORNERS),
        ("min(max(x, 0), 1) / 3", SINGLES),
    ],
)
def test_an_operation_sees_the_type_that_was_chosen(value, elements):
    source = f"{HELPER}def f(A, out):\n for i, x in enumerate(A):\n  out[i] = {value}"
    assert is_parallel(assert_like_cpython(source, f"{elements}, np.zeros(7)"))


REDUCTIONS = {
    "a sum": ("t = 0", "t += A[i]", "i4(500)"),
    "a narrow sum": ("t = 0", "t += A[i]", "u1(500)"),
    "a sum of some": ("t = 0", "if A[i] > 50: t += A[i]", "i8(500)"),
    "a sum over a triangle": ("t = 0", "for j in range(i): t += A[j]", "i4(90)"),
    "a maximum": ("t = 0", "t = max(t, A[i])", "i2(500)"),
    "a maximum that is never beaten": ("t = 999", "t = max(t, A[i])", "u1(500)"),
    "a maximum from below the type's range": ("t = -1", "if A[i] > t: t = A[i]", "u1(500)"),
    "a minimum from infinity": ("t = math.inf", "t = min(t, A[i])", "i4(500)"),
    "a minimum from a length": ("t = len(A)", "t = min(t, A[i])", "i4(500)"),
}


@pytest.mark.parametrize("name", REDUCTIONS)
def test_a_reduction_from_a_python_number_is_parallel_and_has_its_type(name):
    start, step, call = REDUCTIONS[name]
    source = f"def f(A):\n {start}\n for i in range(len(A)):\n  {step}\n return t"
    assert is_parallel(assert_like_cpython(source, call))
    assert_like_cpython(source, f"{call}[:0]", targets=["cpu"])


@pytest.mark.parametrize("start", ["0", "9.1", "-math.inf"])
def test_a_maximum_of_floats_has_its_type_and_is_parallel_with_fast_math(start):
    source = f"def f(A):\n t = {start}\n for x in A: t = max(t, x)\n return t"
    assert_like_cpython(source, "f4(500)")
    (program := compiled(source, target="sim", fast_math=True))(np.ones(500, "f4"))
    assert is_parallel(program.last_run)


def test_the_mean_of_nothing_divides_by_zero():
    source = "def f(A):\n t = 0\n for x in A: t += x\n return t / len(A)"
    assert_like_cpython(source, "f4(9)")
    with pytest.raises(ZeroDivisionError):
        compiled(source)(np.zeros(0, "f4"))


def test_a_refusal_names_both_types_and_a_cast():
    with pytest.raises(polymagic.SourceError, match=r"float32.*\bint\b|\bint\b.*float32") as caught:
        compiled("def f(A):\n return np.full(3, max(A[0], 0))")(np.ones(2, "f4"))
    assert "np.float32(" in caught.value.hint


@pytest.mark.parametrize(
    ("body", "call"),
    [
        ("A[...] = 3; A += 1; A[()] *= 2", "np.array(1.5)"),
        ("B = A; B += 1; return A * 2", "np.array(7, 'i4')"),
        ("v = A[0, ...]; v += 1; v[...] *= 2", "f8(4)"),
        ("v = A[1, ..., 2]; A[1, 2] = 9; return v + 1", "f8(4, 3)"),
        ("B = np.float64(A); B[0] = 9", "f8(4)"),
        ("B = np.float64(A); B[0] = 9", "f4(4)"),
        ("B = np.real(A); B[0] = 9", "f8(4)"),
        ("B = np.conj(A); B[0] = 9", "f8(4)"),
        ("return A ** 0.5", CORNERS),
        ("A[0] = A[0] ** 0.5; A[2] = A[2] ** 0.5", CORNERS),
        ("return A.astype(np.int64), A.astype(np.int32), A.astype(np.int16), A.astype(np.uint8)", CORNERS),
    ],
)
def test_views_and_corner_values(body, call):
    assert_like_cpython(f"def f(A):\n {body}", call)
