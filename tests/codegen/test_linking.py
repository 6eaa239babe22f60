"""Code loads wherever the process has room for it."""

import subprocess
import sys

import pytest

# After the first call, the highest free pages are single ones that lie 3 GB apart.
FRAGMENTED = """
import ctypes, mmap, numpy, polymagic
from ctypes import c_int, c_long, c_size_t, c_void_p

libc = ctypes.CDLL(None)
libc.mmap.restype, libc.mmap.argtypes = c_void_p, [c_void_p, c_size_t, c_int, c_int, c_int, c_long]
libc.munmap.argtypes = [c_void_p, c_size_t]

def reserve(size):
    return libc.mmap(None, size, 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

def scaled(factor):
    source = "void f(int n, double x[n]) { for (int i = 0; i < n; i++) x[i] = x[i] * %s + 0.25; }"
    polymagic.compile(source % factor, target="cpu")(x := numpy.ones(9))
    return x[0]

scaled(1.5)
base = reserve(200 << 30)
if base == c_void_p(-1).value:
    raise SystemExit(77)
while reserve(mmap.PAGESIZE) > base:
    pass
for k in range(1, 60):
    libc.munmap(base + k * (3 << 30), mmap.PAGESIZE)
print(scaled(2.5))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on how Linux places mappings")
def test_code_loads_into_a_fragmented_address_space():
    run = subprocess.run([sys.executable, "-c", FRAGMENTED], capture_output=True, text=True, timeout=120)
    if run.returncode == 77:
        pytest.skip("the address space is limited")
    assert (run.returncode, run.stdout) == (0, "2.75\n"), run.stderr
