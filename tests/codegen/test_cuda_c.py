"""The CUDA C compiles with nvcc, and gives the sequential bits when a C++ compiler runs it as one thread."""

import re
import shutil
import subprocess

import pytest

import polymagic
from tests.frontends.test_c import PROGRAMS
from tests.oracle import arguments, bits, by_gcc, shared_library, to_c

AS_ONE_THREAD = """
#include <math.h>
#include <string.h>
#define __device__
#define __global__
#define __fmul_rn(a, b) ((a) * (b))
#define __dmul_rn(a, b) ((a) * (b))
static struct { unsigned x, y, z; } threadIdx, blockIdx, gridDim = {1, 1, 1};
"""
needs_nvcc = pytest.mark.skipif(
    not shutil.which("nvcc"), reason="nvcc, from the CUDA toolkit, is not installed"
)


def nvcc(text, tmp_path):
    (tmp_path / "k.cu").write_text(text)
    done = subprocess.run(
        ["nvcc", "-arch=sm_90", "-ptx", "k.cu"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return (tmp_path / "k.ptx").read_text()


@needs_nvcc
def test_nvcc_compiles_every_test_program(tmp_path):
    parts = []
    for name, text in PROGRAMS.items():
        code = polymagic.compile(text.split("\n", 1)[1], function="f").code("cuda")
        parts.append(f"namespace {name} {{\n{code.replace('void kernel', f'void {name}')}}}")
    assert nvcc("\n".join(parts), tmp_path).count(".entry") > len(PROGRAMS)


@needs_nvcc
def test_nvcc_compiles_a_convolution_of_any_width(tmp_path):
    source = """void f(int n, int r, float A[n + r][n + r], float W[r][r], float C[n][n]) {
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++)
        for (int a = 0; a < r; a++) for (int b = 0; b < r; b++) C[i][j] += A[i + a][j + b] * W[a][b];
    }"""
    assert ".shared" in nvcc(polymagic.compile(source).code("cuda"), tmp_path)


@needs_nvcc
def test_nvcc_fuses_only_under_fast_math(tmp_path):
    source = "void f(int n, float *new, double *NULL_) { for (int and = 0; and < n; and++) NULL_[and] += NULL_[and] * (new[and] * new[and] - 1); }"
    strict, fast = (
        nvcc(polymagic.compile(source, fast_math=flag).code("cuda"), tmp_path) for flag in (False, True)
    )
    assert "fma." not in strict and "fma." in fast


@pytest.mark.parametrize(
    "name",
    [
        "compound_assignments_convert_both_ways",
        "helpers_with_early_returns_and_out_parameters",
        "switch_with_fallthrough_and_default_first",
        "exact_library_functions",
        "forces_between_all_pairs",
        "nearest_centre",
    ],
)
def test_it_keeps_the_bits(name):
    source = PROGRAMS[name].split("\n", 1)[1]
    program, call = (
        polymagic.compile(source, function="f", schedule="plain"),
        re.search(r"// call: (.*)", source)[1],
    )
    names = re.findall(r"\w+", program.title)[1:]
    got, want = arguments(call), arguments(call)
    by_gcc(source)(*want)
    # With blocks of one thread, the loops that stride by the grid cover everything.
    code = re.sub(r"(gridDim\.[xyz]) \* \d+", r"\1", program.code("cuda"))
    values = dict(zip(names, got, strict=True)) | {
        f"{n}_size": a.size for n, a in zip(names, got, strict=True) if hasattr(a, "size")
    }
    library, failed = shared_library(AS_ONE_THREAD + code, "g++", "-xc++"), arguments("i4(1, hi=1)")[0]
    for kernel in program.plan().kernels:
        library[kernel.name](*(to_c(values[param]) for param in kernel.params), to_c(failed))
    assert list(map(bits, got)) == list(map(bits, want)) and not failed[0]


def test_every_stage_has_text():
    program = polymagic.compile(
        "void f(int n, double *A) { for (int i = 1; i < n; i++) A[i] = exp(A[i - 1]); }"
    )
    expected = {
        "model": "{ S0[i] -> A[i] }  # write", "dependences": "flow of A", "schedule": "for i", "host": "kernel0<<<",
        "cuda": "__global__", "llvm": "ptx_kernel", "ptx": ".entry kernel0", "asm": ".globl",
    }  # fmt: skip
    assert [stage for stage, words in expected.items() if words not in program.code(stage)] == []
    assert ".extern" not in program.code("ptx") and ".target sm_90" in program.code("ptx", arch="sm_99")
    with pytest.raises(ValueError, match="sm_90"):
        program.code("ptx", arch="hopper")
