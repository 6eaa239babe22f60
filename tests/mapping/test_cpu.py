"""Sizes here are past one tile and leave ragged edges, which the quick random nests seldom do."""

import pytest

import polymagic
from benchmarks import trials
from benchmarks.suite import KERNELS
from tests.oracle import assert_like_gcc


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_tiles_and_threads_keep_the_serial_bits(kernel):
    program = polymagic.compile(kernel.source, target="cpu", threads=3)
    factor = 3 if len(kernel.small) > 3 or kernel.name == "doitgen" else 7
    larger = type(kernel)(**vars(kernel) | {"small": tuple(n * factor - 2 for n in kernel.small)})
    arguments = larger.arguments("small")
    got, want = trials.run(program, arguments), trials.run(program.using(target="serial"), arguments)
    assert trials.difference(kernel, got, want) is None


@pytest.mark.parametrize(
    ("type", "dtype", "step"),
    [
        ("float", "f4", "s += A[i][k] * B[k][j]"),
        ("short", "i2", "if (A[i][k] + B[j][k] < s) s = A[i][k] + B[j][k]"),
        ("double", "f8", "if (k > i && k <= j + 50) s -= A[k][i] / B[k][j]"),
        ("unsigned char", "u1", "s ^= (A[i][k] & B[k][n - 1 - j]) + j"),
    ],
)
def test_register_tiles_of_any_product(type, dtype, step):
    source = f"""void f(int n, {type} A[n][n], {type} B[n][n], {type} C[n][n]) {{
      for (int i = 0; i < n; i++) for (int j = 0; j < n - i / 2; j++) {{
        {type} s = 99;
        for (int k = 0; k < n; k++) {step};
        C[i][j] = s;
      }}
    }}"""
    assert_like_gcc(source, *(f"{n}" + f", {dtype}({n}, {n})" * 3 for n in (3, 141)), targets=["cpu"])


def test_only_fast_math_fuses_or_reorders():
    source = (
        "float f(int n, float *x) { float s = 0; for (int i = 0; i < n; i++) s += x[i] * x[i]; return s; }"
    )
    strict, fast = (polymagic.compile(source, target="cpu", fast_math=flag) for flag in (False, True))
    assert "reassoc" not in strict.code("llvm") and "fma." not in strict.code("ptx")
    assert "reassoc contract" in fast.code("llvm") and "fma.rn.f32" in fast.code("ptx")
    assert "nnan" not in fast.code("llvm") and "ninf" not in fast.code("llvm")
