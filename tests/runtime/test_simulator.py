"""Kernels with planted faults, written in the loop IR and sent down the same path as any other."""

import dataclasses

import numpy as np
import pytest

import polymagic
from polymagic.loops import ir
from polymagic.loops.operations import TRUE, ZERO, const, dense, op
from polymagic.loops.types import F64, I64
from polymagic.mapping import gpu
from polymagic.runtime.arguments import Arguments
from polymagic.runtime.arrays import View
from polymagic.runtime.call import Call, Run
from polymagic.runtime.executable import HostCode, KernelCode
from polymagic.runtime.sim import Simulator

THREAD, BLOCK = ir.Op("thread.x", (), I64), ir.Op("block.x", (), I64)
PLACE = op("add", op("mul", BLOCK, 32), THREAD)
A, TILE = dense("A", F64, [const(64)]), dense("tile", F64, [const(32)])


def load(array, index):
    return ir.Load(array, (index,), checked=False)


def store(array, index, value):
    return ir.Store(array, (index,), value, checked=False)


def launch(*body, block=(32, 1, 1)):
    """Two blocks, on an array of 0 to 63."""
    host = (
        ir.Need(A, "device", ZERO, const(64), TRUE, True),
        ir.Launch("planted", (const(2), const(1), const(1)), block, body, (TILE,)),
    )
    data = np.arange(64.0)
    call = Call(
        Run("sim"),
        HostCode(ir.Function("f", (ir.Parameter(A),), (), (), host, ()), False),
        1,
        Simulator(),
        KernelCode(host, False),
    )
    call(Arguments({}, {A: View("A", data)}, {A}))
    return data


FILL, MIRROR = store(TILE, THREAD, load(A, PLACE)), store(A, PLACE, load(TILE, op("sub", 31, THREAD)))


def test_barriers_in_a_loop_order_a_block():
    rounds = ir.For(
        ir.Var("round", I64), ZERO, op("add", BLOCK, 2), (FILL, ir.Barrier(), MIRROR, ir.Barrier())
    )
    assert launch(rounds).tolist() == [*range(32), *range(63, 31, -1)]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([store(A, op("floordiv", PLACE, 2), const(1.0, F64))], r"race on byte 0 of `A`.*thread \(1, 0, 0\).*thread \(0, 0, 0\)"),
        ([store(A, PLACE, load(A, op("min", op("add", PLACE, 1), 63)))], "race on byte 8 of `A`.*no barrier"),
        ([store(A, THREAD, load(A, PLACE))], r"race .* block \(1, 0, 0\) .* another block"),
        ([FILL, MIRROR], "reads .* never written"),
        ([FILL, ir.Barrier(), MIRROR, store(TILE, THREAD, const(0.0, F64))], "race .* no barrier"),
        ([ir.If(op("lt", THREAD, 9), (FILL, ir.Barrier(), store(A, PLACE, load(TILE, ZERO))))], r"divergent barrier: thread \(9, 0, 0\)"),
        ([store(A, op("add", PLACE, 1), const(1.0, F64))], r"thread \(31, 0, 0\) of block \(1, 0, 0\) .* stray .* byte 512 of `A`"),
        ([store(A, op("sub", PLACE, 1), const(1.0, F64))], "stray .* byte -8 of `A`"),
        ([store(TILE, op("add", THREAD, 1), load(A, PLACE)), ir.Barrier(), MIRROR], "stray .* byte 256"),
    ],
    ids=["two writes", "read and write", "two blocks", "no barrier", "no second barrier", "divergence", "past", "before", "past shared"],
)  # fmt: skip
def test_a_planted_fault_is_caught(body, words):
    with pytest.raises(polymagic.DeviceError, match=words):
        launch(*body)


def test_a_block_past_the_hardwares_limit_is_refused():
    with pytest.raises(polymagic.DeviceError, match="limits"):
        launch(FILL, block=(32, 1, 65))


SCALE = "void f(int n, double *A) { for (int i = 0; i < n; i++) A[i] *= 2; }"


def test_a_missing_copy_in_is_caught(monkeypatch):
    monkeypatch.setattr(gpu, "device_needs", lambda *args: ())
    with pytest.raises(polymagic.DeviceError, match="byte 0 of `A`, which was never written or copied in"):
        polymagic.compile(SCALE, target="sim")(4, np.ones(4))


def test_its_memory_is_its_own_so_a_missing_copy_out_shows(monkeypatch):
    needs = gpu.device_needs
    monkeypatch.setattr(
        gpu, "device_needs", lambda *args: [dataclasses.replace(n, writes=False) for n in needs(*args)]
    )
    program = polymagic.compile(SCALE, target="sim")
    program(4, data := np.ones(4))
    assert data.tolist() == [1] * 4
    assert program.last_run.counters == type(program.last_run.counters)(working_threads=4, loads=4, stores=4)


def test_device_memory_ends_with_the_call():
    program = polymagic.compile(SCALE, target="sim")
    stages, arguments = program.bind((4, np.ones(4)), {})
    call = Call(
        Run("sim"), stages.host_code("gpu", False), 1, device := Simulator(), stages.kernel_code(False)
    )
    call(arguments)
    assert device.counters().stores == 4 and not device._allocations
