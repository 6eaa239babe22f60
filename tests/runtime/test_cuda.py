"""The CuPy layer against a stand-in for CuPy, whose memory and kernels are the simulator's.

This checks our side of the calls. Only `python -m benchmarks --gpu` on a real card checks the other.
"""

import contextlib
import ctypes
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import polymagic
from polymagic.codegen import machine
from polymagic.runtime import cuda
from polymagic.runtime.sim import Simulator

AXPY = "void f(int n, float a, float x[n], float y[n]) { for (int i = 0; i < n; i++) y[i] += a * x[i]; }"


class RuntimeFailure(Exception):
    def __init__(self, status):
        self.status = status


class Handle(contextlib.nullcontext):
    id, ptr, compute_capability = 0, 0, "90"

    def synchronize(self):
        pass


class OnGpu:
    def __init__(self, sim, values):
        self.sim, self.host = sim, values
        self.data, self.device = SimpleNamespace(ptr=sim.allocate("given", values.nbytes, 4, False)), Handle()
        sim.copy_in(self.data.ptr, values.ctypes.data, values.nbytes)

    def __getattr__(self, name):
        if name in ("dtype", "shape", "ndim", "size", "nbytes", "itemsize", "flags", "strides", "__dlpack__"):
            return getattr(self.host, name)
        raise AttributeError(name)

    def __dlpack_device__(self):
        return 2, 0

    def get(self):
        return np.frombuffer(self.fetch(), self.dtype)

    def fetch(self):
        self.sim.copy_out(
            ctypes.addressof(memory := ctypes.create_string_buffer(self.nbytes)), self.data.ptr, self.nbytes
        )
        return memory.raw


@pytest.fixture
def cupy(monkeypatch):
    sim, sources, assembly = Simulator(), {}, machine.assembly

    def remember(llvm_ir, target):
        sources[(ptx := assembly(llvm_ir, target)).encode()] = llvm_ir
        return ptx

    class Module:
        def load(self, ptx):
            assert b".target sm_90" in ptx
            self.loaded = sim.load(sources[ptx])

        def get_function(self, name):
            return lambda grid, block, args, shared, stream: sim.launch(self.loaded, name, grid, block, args)

    def alloc(size):
        address, zeros = sim.allocate("allocated", size, 1, False), np.zeros(size, "u1")
        return SimpleNamespace(
            ptr=address, memset_async=lambda *_: sim.copy_in(address, zeros.ctypes.data, size)
        )

    def copy(target, source, size, kind, stream):
        # The simulator's addresses are far above the ones that a process gets.
        (sim.copy_in if target >> 48 else sim.copy_out)(target, source, size)

    runtime = SimpleNamespace(
        getDeviceCount=lambda: 1, driverGetVersion=lambda: 0, CUDARuntimeError=RuntimeFailure,
        memcpyAsync=copy, memcpyDefault=4, memGetInfo=lambda: (1 << 30, 1 << 30),
    )  # fmt: skip
    fake = SimpleNamespace(
        cuda=SimpleNamespace(
            runtime=runtime, Device=Handle, get_current_stream=Handle, Module=Module, alloc=alloc
        ),
        from_dlpack=lambda array: array,
        get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
        asarray=lambda values: OnGpu(sim, values),
    )
    monkeypatch.setitem(sys.modules, "cupy", fake)
    monkeypatch.setattr(machine, "assembly", remember)
    cuda.is_available.cache_clear()
    yield fake
    cuda.is_available.cache_clear()


def test_host_arrays_go_there_and_back(cupy):
    program, y = polymagic.compile(AXPY, target="cuda"), np.ones(300, "f4")
    program(2, np.ones(300, "f4"), y)
    assert (y == 3).all() and program.last_run.target == "cuda" and len(program.last_run.transfers) == 3


@pytest.mark.parametrize(("target", "copies"), [("cuda", 0), ("cpu", 3)])
def test_arrays_on_the_gpu_change_in_place(cupy, target, copies):
    program = polymagic.compile(AXPY, target=target)
    x, y = cupy.asarray(np.ones(300, "f4")), cupy.asarray(np.ones(300, "f4"))
    program(2, x, y)
    assert (y.get() == 3).all() and len(program.last_run.transfers) == copies


def test_auto_uses_the_gpu_only_where_it_pays(cupy):
    source = "void f(int n, int m, float x[n]) { for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) x[i] = x[i] * 0.5f + 1; }"
    program = polymagic.compile(source, threads=1)
    for n, m, target in ((10, 10, "cpu"), (20_000, 1000, "cuda")):
        program(m, x := np.zeros(n, "f4"))
        assert program.last_run.target == target and x.min() > 1.99


@pytest.mark.parametrize(
    ("status", "driver", "words"),
    [(35, 0, "no NVIDIA driver"), (35, 12000, "too old.*pip install"), (100, 13000, "no usable NVIDIA GPU")],
)
def test_a_missing_driver_or_gpu_is_named(cupy, status, driver, words):
    def fail():
        raise RuntimeFailure(status)

    cupy.cuda.runtime.getDeviceCount, cupy.cuda.runtime.driverGetVersion = fail, lambda: driver
    with pytest.raises(polymagic.DeviceError, match=words):
        polymagic.compile(AXPY, target="cuda")(1, np.ones(3, "f4"), np.ones(3, "f4"))


def test_missing_cupy_is_named_with_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(polymagic.DeviceError, match=r'CuPy is not installed.*pip install "\.\[cuda13\]"'):
        polymagic.compile(AXPY, target="cuda")(1, np.ones(3, "f4"), np.ones(3, "f4"))
