"""Half precision in each language and on each target, against NumPy and gcc."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

import polymagic

on_each_target = pytest.mark.parametrize("target", ["serial", "cpu", "sim"])
EVERY = np.arange(1 << 16).astype(np.uint16).view(np.float16)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CONVERSIONS = """
def f(h, wide, x, from_double, from_single):
    for i in range(len(h)):
        wide[i] = h[i]
    for i in range(len(x)):
        from_double[i] = x[i]
        from_single[i] = np.float32(x[i])
"""
ARITHMETIC = """
def f(a, b, s, out):
    for i in range(len(a)):
        x, y = a[i], b[i]
        out[0, i] = x * y + s
        out[1, i] = x / y - 0.1
        out[2, i] = np.sqrt(abs(x)) if x < y else -y
        out[3, i] = np.floor(x) + np.float16(i) + np.copysign(x, y)
        out[4, i] = x // y + x % y
        out[5, i] = np.maximum(x, y)
        out[6, i] = np.fmin(x, y)
        out[8, i] = np.clip(x, y, None)
        out[9, i] = np.clip(x, y, 2)
        out[7, i] = np.deg2rad(x) + np.sign(y) + x**2
    return a[7] + b[9]
"""


def same(got, want):
    got, want = np.asarray(got), np.asarray(want)
    bits = [np.where(np.isnan(x), 0, x).view(f"u{x.itemsize}") for x in (got, want)]
    return got.dtype == want.dtype and np.array_equal(got, want, equal_nan=True) and np.array_equal(*bits)


def agrees_with_python(source, make, target):
    exec(source, scope := {"np": np})
    got, want = make(), make()
    program = polymagic.compile(f"import numpy as np\n{source}", lang="python", target=target, strict=True)
    result, expected = program(*got), scope["f"](*want)
    assert program.last_run.target == target
    assert expected is None or same(result, expected)
    for ours, theirs in zip(got, want, strict=True):
        assert [
            k for k, row in enumerate(np.atleast_2d(ours)) if not same(row, np.atleast_2d(theirs)[k])
        ] == []


def conversions():
    """Every half, and the numbers at and beside each tie between two."""
    finite = np.sort(EVERY[np.isfinite(EVERY)].astype(float))
    ties = np.concatenate([(finite[1:] + finite[:-1])[::3] / 2, [65520, 1e5, 1e300, np.inf, np.nan, 1e-300]])
    x = np.concatenate([ties, -ties, ties * (1 + 1e-15), ties * (1 - 1e-15), ties * (1 + 2e-7)])
    return EVERY.copy(), np.zeros(len(EVERY), "f4"), x, np.zeros(len(x), "f2"), np.zeros(len(x), "f2")


def operands():
    special = np.array([0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 6e-8, 65504], "f2")
    pairs = (
        np.random.default_rng(0).choice(EVERY, (2, 2000)),
        np.reshape(np.meshgrid(special, special), (2, -1)),
    )
    a, b = np.concatenate(pairs, axis=1)
    return a, b, np.float16(0.3), np.zeros((10, len(a)), "f2")


@on_each_target
def test_conversions_round_once(target):
    agrees_with_python(CONVERSIONS, conversions, target)


@on_each_target
def test_arithmetic_is_numpys(target):
    agrees_with_python(ARITHMETIC, operands, target)


@on_each_target
def test_sums_and_products_of_arrays_are_accurate(target):
    source = "import numpy as np\ndef f(A):\n return A @ A.T, A.sum(0), np.exp(A).mean(), A.max(1)"
    A = np.random.default_rng(1).random((40, 300)).astype("f2")
    exact = A.astype(float)
    wanted = exact @ exact.T, exact.sum(0), np.exp(A).astype(float).mean(), exact.max(1)
    for got, want in zip(polymagic.compile(source, target=target, strict=True)(A), wanted, strict=True):
        assert got.dtype == np.float16 and np.allclose(got, want, rtol=6e-4)


C = """typedef _Float16 half;
static half twice(half x) { return x * (half)1.7 + 0.5f16; }
static const half table[2] = {0.1, 3};
void f(int n, half *a, half *b, half *out, float *wide) {
  for (int i = 0; i < n; i++) {
    half x = a[i], y = b[i], t = x * y;
    out[4 * i] = x * y + t / table[i % 2];
    out[4 * i + 1] = twice(x + y) - (half)(x / y) * (3 * i);
    out[4 * i + 2] = (x < y ? x * x : -y) + y;
    out[4 * i + 3] = (double)x * 0.1;
    out[4 * i + 3] += i * 7;
    wide[i] = x * y + (x ? 1 : 2) + (x > -9 && x < 9 ? (int)x : 0);
  }
}"""


@on_each_target
def test_c_computes_in_float_and_rounds_where_gcc_does(target, tmp_path):
    command = ["gcc", "-O0", "-ffp-contract=off", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "f.so"]
    if not shutil.which("gcc") or subprocess.run(command, input=C, text=True, check=False).returncode:
        pytest.skip("there is no gcc with _Float16")
    a, b = operands()[:2]
    got, want = ((a, b, np.zeros(4 * len(a), "f2"), np.zeros(len(a), "f4")) for _ in range(2))
    polymagic.compile(C, function="f", target=target)(len(a), *got)
    ctypes.CDLL(tmp_path / "f.so").f(len(a), *(ctypes.c_void_p(each.ctypes.data) for each in want))
    assert [k for k in range(4) if not same(got[2][k::4], want[2][k::4])] == []
    assert same(got[3], want[3])


LLVM = """@table = constant [2 x half] [half 0xH3555, half -2.0]
define void @f(i64 %n, half %s, ptr %a, ptr %b) {
entry:
  %third = load half, ptr @table
  br label %loop
loop:
  %i = phi i64 [ 0, %entry ], [ %next, %loop ]
  %p = getelementptr half, ptr %a, i64 %i
  %q = getelementptr half, ptr %b, i64 %i
  %x = load half, ptr %p
  %y = load half, ptr %q
  %product = fmul half %x, %s
  %sum = fadd half %product, 0xH3555
  %quotient = fdiv half %y, %third
  %less = fcmp olt half %x, %y
  %z = select i1 %less, half %sum, half %quotient
  store half %z, ptr %p
  %next = add i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %loop, label %exit
exit:
  ret void
}"""
MLIR = """func.func @f(%n: index, %s: f16, %a: memref<?xf16>, %b: memref<?xf16>) {
  %third = arith.constant 0.33325 : f16
  affine.for %i = 0 to %n {
    %x = affine.load %a[%i] : memref<?xf16>
    %y = affine.load %b[%i] : memref<?xf16>
    %product = arith.mulf %x, %s : f16
    %sum = arith.addf %product, %third : f16
    %quotient = arith.divf %y, %third : f16
    %less = arith.cmpf olt, %x, %y : f16
    %z = arith.select %less, %sum, %quotient : f16
    affine.store %z, %a[%i] : memref<?xf16>
  }
  return
}"""


@on_each_target
@pytest.mark.parametrize("lang", ["llvm", "mlir"])
def test_ir_rounds_after_each_operation(lang, target):
    if lang == "mlir":
        pytest.importorskip("iree.compiler")
    (a, b, s, _), third = operands(), np.float16(1 / 3)
    want = np.where(a < b, a * s + third, b / third)
    polymagic.compile({"llvm": LLVM, "mlir": MLIR}[lang], lang=lang, target=target)(len(a), 0.3, a, b)
    assert same(a, want)
