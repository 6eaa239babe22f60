"""The benchmark's 30 kernels give the bits of sequential C, and their PTX assembles."""

import functools
import shutil
import subprocess

import numpy as np
import pytest

import polymagic
from benchmarks import trials
from benchmarks.peers import Peer
from benchmarks.suite import KERNELS

BY_NAME = {kernel.name: kernel for kernel in KERNELS}
SEQUENTIAL_C = Peer("gcc -O0", "gcc", ("-O0", "-ffp-contract=off"))


@functools.cache
def compiled(name):
    return polymagic.compile(BY_NAME[name].source)


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc, which gives the expected bits, is not installed")
@pytest.mark.parametrize("name", BY_NAME)
def test_same_bits_as_sequential_c(name):
    kernel = BY_NAME[name]
    arguments = kernel.arguments("small")
    expected = trials.run(SEQUENTIAL_C.build(kernel.source, kernel.function), arguments)
    assert all(np.isfinite(value).all() for value in expected.arguments)
    for target in ("cpu", "sim"):
        program = compiled(name).using(target=target)
        assert trials.difference(kernel, trials.run(program, arguments), expected) is None, target
        assert program.last_run.fallback is None, target


@pytest.mark.parametrize("arch", ["cpu", "sm_90"])
@pytest.mark.parametrize("name", BY_NAME)
def test_the_printed_steps_give_the_same_loops_and_code(name, arch):
    automatic = compiled(name)
    given = automatic.using(schedule=automatic.code("steps", arch=arch))
    for stage in ("schedule", "llvm" if arch == "cpu" else "opencl"):
        assert given.code(stage, arch=arch) == automatic.code(stage, arch=arch)


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas, from the CUDA toolkit, is not installed")
@pytest.mark.parametrize("name", BY_NAME)
def test_ptx_assembles(name, tmp_path):
    for arch in ("sm_75", "sm_90", "sm_120"):
        ptx = tmp_path / f"{arch}.ptx"
        ptx.write_text(compiled(name).using(target="sim").code("ptx", arch=arch))
        command = ["ptxas", f"-arch={arch}", ptx, "-o", ptx.with_suffix(".cubin")]
        assembled = subprocess.run(command, capture_output=True, text=True, check=False)
        assert assembled.returncode == 0, f"{arch}: {assembled.stderr}"


def test_benchmark_notices_one_wrong_bit():
    kernel = BY_NAME["gemm"]
    right, wrong = (trials.Trial(0, kernel.arguments("small")) for _ in range(2))
    assert trials.difference(kernel, wrong, right) is None
    wrong.arguments[-1].view(np.uint64)[2, 3] ^= 1
    assert "first at [2, 3]" in trials.difference(kernel, wrong, right)
