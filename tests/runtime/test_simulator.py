"""Kernels with planted faults, written in the loop IR and sent down the same path as any other."""

import dataclasses

import numpy as np
import pytest

import polymagic
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, const, dense, op
from polymagic.ir.types import F64, I32, I64
from polymagic.lower import gpu
from polymagic.runtime.calls.call import Run
from polymagic.runtime.calls.device_call import DeviceCall
from polymagic.runtime.sim import Simulator
from tests.runtime.planted import BLOCK, PLACE, THREAD, counting, kernel, load, run, run_llvm, shuffle, store

A, TILE = dense("A", F64, [const(64)]), dense("tile", F64, [const(32)])
N, BINS = dense("N", I64, [const(64)]), dense("bins", I64, [const(4)])
X = ir.Var("x", F64)


def launch(*body, block=(32, 1, 1), blocks=2, array=A):
    """On an array of 0 to 63."""
    run({array: (data := counting(array))}, kernel(*body, blocks=blocks, block=block, shared=(TILE, BINS)))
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
        ([store(TILE, op("add", THREAD, 1), load(A, PLACE)), ir.Barrier(), MIRROR], "stray .* byte 256 of `tile`"),
    ],
    ids=["two writes", "read and write", "two blocks", "no barrier", "no second barrier", "divergence", "past", "before", "past shared"],
)  # fmt: skip
def test_a_planted_fault_is_caught(body, words):
    with pytest.raises(polymagic.DeviceError, match=words):
        launch(*body)


@pytest.mark.parametrize("threads", [32, 64])
def test_shuffles_sum_each_warp(threads):
    steps = [ir.Assign(X, op("add", X, shuffle(X, mask))) for mask in (16, 8, 4, 2, 1)]
    body = ir.Assign(X, load(A, PLACE)), *steps, store(A, PLACE, X)
    sums = [sum(range(32))] * 32 + [sum(range(32, 64))] * 32
    assert launch(*body, block=(threads, 1, 1), blocks=64 // threads).tolist() == sums


def test_a_lane_that_the_block_lacks_offers_garbage():
    data = launch(store(N, THREAD, shuffle(load(N, THREAD), 4)), block=(36, 1, 1), blocks=1, array=N)
    assert data[:32].tolist() == [k ^ 4 for k in range(32)] and np.isnan(data[32:36].view(float)).all()


def test_lanes_that_loop_for_different_times_meet_at_a_shuffle():
    step = ir.Assign(X, op("add", X, const(1.0, F64)))
    loop = ir.For(ir.Var("k", I64), ZERO, op("mul", THREAD, 3000), (step,))
    data = launch(ir.Assign(X, const(0.0, F64)), loop, store(A, PLACE, shuffle(X, 1)))
    assert data.tolist() == [3000 * (k ^ 1) for k in range(32)] * 2


def only(thread, *body):
    return ir.If(op("eq", THREAD, thread), body)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([FILL, ir.Assign(X, shuffle(load(A, PLACE), 1)), store(A, PLACE, op("add", X, load(TILE, op("xor", THREAD, 1))))], "race on byte 8 of `tile`"),
        ([ir.Assign(X, shuffle(load(A, ZERO), 1)), only(0, store(A, ZERO, X))], r"race on byte 0 of `A`, between thread \(0, .* and thread \(1, "),
        ([ir.Assign(X, shuffle(load(A, ZERO), 1)), only(31, store(A, ZERO, X))], r"race on byte 0 of `A`, between thread \(31, .* and thread \(0, "),
        ([ir.If(op("lt", THREAD, 9), (store(A, PLACE, shuffle(load(A, PLACE), 1)),))], r"divergent shuffle: thread \(9, 0, 0\)"),
    ],
    ids=["write then read", "the first reader writes", "the last reader writes", "divergence"],
)  # fmt: skip
def test_a_shuffle_hides_no_fault(body, words):
    with pytest.raises(polymagic.DeviceError, match=words):
        launch(*body, blocks=1)


def test_a_warp_that_misses_a_barrier_is_caught():
    with pytest.raises(polymagic.DeviceError, match=r"divergent barrier: thread \(32, 0, 0\)"):
        launch(ir.If(op("lt", THREAD, 32), (FILL, ir.Barrier(), MIRROR)), block=(64, 1, 1), blocks=1)


def test_a_pause_in_a_long_loop_hides_no_race():
    k = ir.Var("k", I64)
    add = ir.Assign(X, op("add", X, load(A, op("and", k, 1))))
    loop = ir.For(k, ZERO, op("add", BLOCK, 50_000), (add,))
    with pytest.raises(polymagic.DeviceError, match="race on byte 0 of `A`"):
        launch(ir.Assign(X, const(0.0, F64)), loop, store(A, THREAD, X), blocks=1)


@pytest.mark.parametrize(
    ("name", "function"),
    [("add", np.add), ("min", np.minimum), ("max", np.maximum), ("and", np.bitwise_and), ("or", np.bitwise_or), ("xor", np.bitwise_xor)],
)  # fmt: skip
def test_atomics_do_not_race_with_each_other(name, function):
    cells = dense("cells", I32, [const(8)])
    update = store(cells, op("rem", PLACE, 5), op("cast", op("sub", PLACE, 9), type=I32), name)
    expected = counting(cells)
    function.at(expected, np.arange(64) % 5, np.arange(64, dtype=np.int32) - 9)
    assert launch(update, array=cells).tolist() == expected.tolist()


def add(array, index, value=1):
    return store(array, index, value if isinstance(value, ir.Load) else const(value), "add")


def test_barriers_order_atomics_in_shared_memory():
    clear = ir.If(op("lt", THREAD, 4), (store(BINS, THREAD, ZERO),))
    merge = ir.If(op("lt", THREAD, 4), (add(N, THREAD, load(BINS, THREAD)),))
    data = launch(clear, ir.Barrier(), add(BINS, op("rem", THREAD, 3)), ir.Barrier(), merge, array=N)
    assert data[:4].tolist() == [0 + 22, 1 + 22, 2 + 20, 3]


FIRST_BLOCK = op("eq", BLOCK, 0)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ([add(BINS, ZERO), ir.Barrier(), store(N, PLACE, load(BINS, ZERO))], "reads byte 0 of `bins`, which was never written"),
        ([only(0, store(N, ZERO, ZERO)), add(N, ZERO)], "race .* no barrier"),
        ([add(N, ZERO), only(31, store(N, ZERO, ZERO))], "race .* no barrier"),
        ([add(N, ZERO), only(31, store(N, PLACE, load(N, ZERO)))], "race .* no barrier"),
        ([only(0, store(N, op("add", PLACE, 1), load(N, ZERO))), add(N, ZERO)], "race .* no barrier"),
        ([ir.If(FIRST_BLOCK, (only(0, store(N, ZERO, ZERO)),)), ir.Barrier(), add(N, ZERO)], "race .* another block"),
        ([add(N, ZERO), ir.Barrier(), ir.If(FIRST_BLOCK, (), (store(N, PLACE, load(N, ZERO)),))], "race .* another block"),
    ],
    ids=["unwritten", "store before", "store after", "load after", "load before", "another block's store", "another block's load"],
)  # fmt: skip
def test_an_atomic_needs_order_against_plain_accesses(body, words):
    with pytest.raises(polymagic.DeviceError, match=words):
        launch(*body, array=N)


@pytest.mark.parametrize(("byte", "align"), [(8, 16), (4088, 4)], ids=["misaligned", "its end is outside"])
def test_a_stray_vector_is_caught(byte, align):
    with pytest.raises(polymagic.DeviceError, match="stray"):
        run_llvm(f"""%at = getelementptr i8, ptr addrspace(1) %A, i64 {byte}
            store <4 x float> zeroinitializer, ptr addrspace(1) %at, align {align}""", threads=1)  # fmt: skip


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
    assert program.last_run.counters.store_sectors == 1


def test_device_memory_ends_with_the_call():
    program = polymagic.compile(SCALE, target="sim")
    pipeline, arguments = program.bind((4, np.ones(4)), {})
    call = DeviceCall(Run("sim"), pipeline.host_code("gpu"), 1, device := Simulator(), pipeline.kernel_code())
    call(arguments)
    assert device.counters().store_sectors == 1 and not device._allocations
