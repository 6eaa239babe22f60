"""Oclgrind runs the kernels with every access, barrier and race checked, in a process of its own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = """
from benchmarks.gpu import card, checks
from benchmarks.suite import KERNELS
device = card.find("opencl", None)
assert "Oclgrind" in device.device.name and not device.device.is_gpu
for kernel in (kernel for kernel in KERNELS if kernel.name in {!r}):
    checks.against_serial(device, device.compile(kernel.source), kernel)
"""
TRANSPOSE = """
import numpy, polymagic
from polymagic.runtime.device.opencl import Hardware
build = Hardware.build
Hardware.build = lambda self, source: build(self, source.replace("barrier(", "(void)(", {}))
source = "void f(int n, float A[n][n], float B[n][n]) {{ for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) B[i][j] = A[j][i]; }}"
polymagic.compile(source, target="opencl")(*numpy.ones((2, 64, 64), "f4"))
"""


def report(script):
    """What Oclgrind finds. Its simulator has only 32 KB of local memory, so the plan is fitted to that."""
    if not shutil.which("oclgrind"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Oclgrind is not installed")
    command = [
        "oclgrind",
        "--data-races",
        "--uniform-writes",
        "--max-errors",
        "3",
        sys.executable,
        "-c",
        script,
    ]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return re.sub(r"\d+ warnings? generated\.\n", "", done.stderr)


@pytest.mark.parametrize(
    "names", ["gemm atax syr2k", "jacobi-2d seidel-2d deriche", "doitgen cholesky covariance"]
)
def test_tiles_halos_and_wavefronts_have_no_race(names):
    assert report(KERNELS.format(names.split())) == ""


def test_reductions_and_polls_have_no_race():
    script = """if 1:
        from tests.oracle import assert_like_gcc
        from benchmarks.gpu.checks import HEAD, LONG
        source = "long f(int n, int k[n], int h[9]) { long t = 0; for (int i = 0; i < n; i++) { t += k[i]; h[k[i]]++; } return t; }"
        assert_like_gcc(source, "3000, i4(3000, hi=9), i4(9)", targets=["opencl"])
        assert_like_gcc(f"{HEAD} {{ {LONG['barriers']} }}", "260, 2, i4(2, 2), i4(2, 2)", targets=["opencl"])
    """
    assert report(script) == ""


def test_a_missing_barrier_is_reported():
    assert report(TRANSPOSE.format(0)) == ""
    assert "data race at local memory" in report(TRANSPOSE.format(1))
