"""Kernels for AMD GPUs compile and link. None is run."""

import re
import shutil
import subprocess

import pytest

import polymagic
from benchmarks.suite import KERNELS

WAVES = {"gfx90a": 64, "gfx942": 64, "gfx1100": 32}
LINKER = shutil.which("ld.lld-22")  # an old one rejects the objects' ABI version
PRIVATE_ARRAY = """void f(int n, int I[n], double A[n][40]) {
  for (int i = 0; i < n; i++) {
    double row[40];
    for (int j = 0; j < 40; j++) row[j] = A[i][j] * j;
    A[i][0] = row[I[i]];
  }
}"""


@pytest.mark.skipif(not LINKER, reason="ld.lld-22 is not installed")
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_objects_link(kernel, tmp_path):
    program, path = polymagic.compile(kernel.source), tmp_path / "kernels.o"
    for arch in WAVES:
        path.write_bytes(program.amd_object(arch=arch))
        command = [LINKER, "-shared", "--no-undefined", path, "-o", path.with_suffix(".so")]
        linked = subprocess.run(command, capture_output=True, text=True, check=False)
        assert linked.returncode == 0, f"{arch}: {linked.stderr}"


@pytest.mark.parametrize("arch", WAVES)
def test_wave_size_and_no_flat_pointer_to_private_memory(arch):
    program = polymagic.compile(PRIVATE_ARRAY)
    assembly = program.code("amdgcn", arch=arch)
    assert re.search(rf"\.wavefront_size: +{WAVES[arch]}\b", assembly)
    assert "addrspace(5)" in program.code("llvm", arch=arch)
    assert "addrspacecast" not in program.code("llvm", arch=arch)
    assert "queue_ptr 1" not in assembly
