"""Kernels that are written in the loop IR and sent down the same path as any other, or written in LLVM IR."""

import numpy as np

from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE, ZERO, const, op, product
from polymagic.ir.types import I64
from polymagic.runtime.arguments.arrays import View
from polymagic.runtime.arguments.signature import Arguments
from polymagic.runtime.calls.call import Run
from polymagic.runtime.calls.device_call import DeviceCall
from polymagic.runtime.device.kernel_code import KernelCode
from polymagic.runtime.host.executable import HostCode, compile_host
from polymagic.runtime.sim import Simulator

THREAD, BLOCK = ir.Op("thread.x", (), I64), ir.Op("block.x", (), I64)
PLACE = op("add", op("mul", BLOCK, 32), THREAD)


def load(array, index):
    return ir.Load(array, (index,), checked=False)


def store(array, index, value, atomic=None):
    return ir.Store(array, (index,), value, checked=False, atomic=atomic)


def shuffle(value, mask):
    return ir.Op("shuffle", (value, const(mask)), value.type)


def kernel(*body, blocks=1, block=(32, 1, 1), shared=(), name="planted"):
    return ir.Launch(name, (const(blocks), const(1), const(1)), block, body, shared)


def counting(array):
    """0, 1, 2 and so on, on a boundary of 16 bytes."""
    return np.arange(product(array.shape).value, dtype=array.type.dtype)


def run(data, *host):
    """Runs a host program, with all of `data` on the device."""
    needs = [ir.Need(array, "device", ZERO, product(array.shape), TRUE, True) for array in data]
    body = (*needs, *host)
    function = ir.Function("f", tuple(map(ir.Parameter, data)), (), (), body, ())
    code = HostCode(function, compile_host(function, False), False)
    call = DeviceCall(Run("sim"), code, 1, Simulator(), KernelCode(body, False))
    call(Arguments({}, {array: View(array.name, data[array]) for array in data}, set(data)))
    return call.run


def run_llvm(body, threads=32):
    """Runs one block, whose `%t` is the thread. It has 4 KB of zeros at `%A`, and 4 KB in `@k.tile.1`."""
    device = Simulator()
    module = device.load(f"""
        @k.tile.1 = internal addrspace(3) global [1024 x float] undef, align 16
        define ptx_kernel void @k(ptr addrspace(1) %state, ptr addrspace(1) %A) {{
        entry:
          %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
          {body}
          ret void
        }}""")
    args = [np.uint64(device.allocate(name, 4096, 4, zeroed=True)) for name in ("state", "A")]
    device.launch(module, "k", (1, 1, 1), (threads, 1, 1), args)
    return device.counters()
