"""The simulator's counters, against figures that are worked out from each planted kernel."""

import tracemalloc

import pytest

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, const, dense, op
from polymagic.ir.types import F32, F64, I32, I64
from polymagic.runtime.device.counters import Accesses
from tests.runtime.planted import BLOCK, PLACE, THREAD, counting, kernel, load, run, run_llvm, shuffle, store

A, B = dense("A", F32, [const(4096)]), dense("B", F32, [const(4096)])
N = dense("N", I32, [const(64)])
K, X = ir.Var("k", I64), ir.Var("x", F32)


def counted(*body, arrays=(A, B), **shape):
    return run({array: counting(array) for array in arrays}, kernel(*body, **shape)).counters


def summing(trips, index):
    """B[PLACE] is a sum of A[index] over k. The block's number hides the trips from LLVM."""
    loop = ir.For(K, ZERO, op("add", BLOCK, trips), (ir.Assign(X, op("add", X, load(A, index))),))
    return ir.Assign(X, const(0.0, F32)), loop, store(B, PLACE, X)


# A sector has 8 floats.
@pytest.mark.parametrize(
    ("index", "sectors"),
    [(THREAD, 4), (op("add", THREAD, 1), 5), (op("mul", THREAD, 2), 8), (op("mul", THREAD, 9), 32), (ZERO, 1), (op("mul", op("rem", THREAD, 3), 64), 3)],
    ids=["contiguous", "shifted", "every other", "scattered", "broadcast", "interleaved"],
)  # fmt: skip
def test_a_warps_load_counts_each_sector_once(index, sectors):
    counters = counted(store(B, THREAD, load(A, index)))
    assert (counters.loads, counters.stores) == (32, 32)
    assert (counters.load_sectors, counters.store_sectors) == (sectors, 4)


def test_warps_are_cut_from_a_block_row_by_row():
    row = ir.Op("thread.y", (), I64)
    copy = store(B, op("add", op("mul", row, 16), THREAD), load(A, op("add", op("mul", THREAD, 64), row)))
    counters = counted(copy, block=(16, 5, 1))
    # Two whole warps and a half. Each reads 16 rows of A, and writes a contiguous run.
    assert (counters.load_sectors, counters.store_sectors) == (3 * 16, 4 + 4 + 2)


def test_distinct_sectors_count_once_in_a_launch():
    update = store(B, PLACE, op("add", load(B, PLACE), load(A, THREAD)))
    arrays = counted(update, blocks=3).arrays
    assert arrays["A"] == Accesses(loads=96, load_sectors=12, distinct_sectors=4, distinct_load_sectors=4)
    assert arrays["B"] == Accesses(
        loads=96, stores=96, load_sectors=12, store_sectors=12,
        distinct_sectors=12, distinct_load_sectors=12, distinct_store_sectors=12,
    )  # fmt: skip


@pytest.mark.parametrize("trips", [7, 100_003])
def test_lanes_stay_in_step_through_a_loop(trips):
    counters = counted(*summing(trips, op("add", op("mul", op("and", K, 127), 32), THREAD)))
    assert (counters.loads, counters.load_sectors) == (32 * trips, 4 * trips)
    assert (counters.float_operations, counters.divergent_branches) == (32 * trips, 0)
    assert counters.distinct_load_sectors == 4 * min(trips, 128)


def test_a_long_loop_takes_bounded_memory():
    counted(*summing(1, K))
    tracemalloc.start()
    counters = counted(*summing(10**7, op("and", K, 4095)), block=(2, 1, 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert counters.load_sectors == 10**7 and peak < 40 << 20


def test_occurrences_restart_at_a_barrier():
    # Half the lanes load in the first round and half in the second, all from one sector.
    half = ir.If(op("eq", op("and", THREAD, 1), K), (store(B, THREAD, load(A, K)),))
    counters = counted(ir.For(K, ZERO, op("add", BLOCK, 2), (half, ir.Barrier())))
    assert (counters.load_sectors, counters.store_sectors, counters.divergent_branches) == (2, 8, 2)


@pytest.mark.parametrize(
    ("type", "stride", "passes", "conflicts"),
    [(F32, 1, 1, 0), (F32, 2, 2, 1), (F32, 32, 32, 31), (F32, 33, 1, 0), (F64, 1, 2, 0), (F64, 2, 4, 2), (F64, 16, 32, 30), (F64, 17, 2, 0)],
)  # fmt: skip
def test_a_stride_in_shared_memory(type, stride, passes, conflicts):
    tile, out = dense("tile", type, [const(33 * 32)]), dense("out", type, [const(32)])
    fill = store(tile, op("mul", THREAD, stride), load(out, THREAD))
    mirror = store(out, THREAD, load(tile, op("mul", op("sub", 31, THREAD), stride)))
    counters = counted(fill, ir.Barrier(), mirror, arrays=[out], shared=(tile,))
    assert counters.arrays["tile"] == Accesses(
        loads=32, stores=32, shared_loads=32, shared_stores=32, shared_passes=2 * passes, bank_conflicts=2 * conflicts
    )  # fmt: skip
    assert (counters.loads, counters.shared_loads, counters.bank_conflicts) == (64, 32, 2 * conflicts)


@pytest.mark.parametrize(("words", "conflicts"), [(1, 0), (3, 2)])
def test_lanes_that_read_the_same_word_share_it(words, conflicts):
    tile = dense("tile", F32, [const(96)])
    fill = [store(tile, op("add", THREAD, start), load(A, THREAD)) for start in (0, 32, 64)]
    read = store(B, THREAD, load(tile, op("mul", op("rem", THREAD, words), 32)))
    assert counted(*fill, ir.Barrier(), read, shared=(tile,)).bank_conflicts == conflicts


@pytest.mark.parametrize(
    ("lanes", "stride", "align", "passes", "conflicts"),
    [(2, 2, 8, 2, 0), (4, 4, 16, 4, 0), (4, 8, 16, 8, 4), (4, 32, 16, 32, 28), (4, 4, 4, 16, 12)],
)
def test_vectors_in_shared_memory(lanes, stride, align, passes, conflicts):
    counters = run_llvm(f"""%at = getelementptr [{stride} x float], ptr addrspace(3) @k.tile.1, i32 %t
        store <{lanes} x float> zeroinitializer, ptr addrspace(3) %at, align {align}""")
    assert (counters.shared_passes, counters.bank_conflicts) == (passes, conflicts)


@pytest.mark.parametrize(
    ("type", "align", "pieces", "sectors"),
    [("<2 x float>", 8, 1, 8), ("<4 x float>", 16, 1, 16), ("<4 x float>", 4, 4, 64), ("<4 x double>", 32, 2, 64)],
)  # fmt: skip
def test_vectors_in_global_memory(type, align, pieces, sectors):
    counters = run_llvm(f"""%at = getelementptr {type}, ptr addrspace(1) %A, i32 %t
        %v = load {type}, ptr addrspace(1) %at, align {align}""")
    assert (counters.loads, counters.load_sectors) == (32 * pieces, sectors)


def test_atomics_are_neither_loads_nor_stores():
    bins, one = dense("bins", I32, [const(32)]), const(1, I32)
    body = store(bins, THREAD, one), ir.Barrier(), store(bins, op("and", THREAD, 3), one, "add"), ir.Barrier()
    counters = counted(
        *body, store(N, THREAD, load(bins, THREAD), "max"), arrays=[N], shared=(bins,), blocks=2
    )
    assert counters.arrays["N"] == Accesses(
        atomics=64, atomic_sectors=8, distinct_sectors=4, distinct_load_sectors=4, distinct_store_sectors=4
    )
    # In each block 8 lanes queue for each bin.
    assert (counters.atomics, counters.shared_atomics, counters.bank_conflicts) == (128, 64, 2 * 7)


def test_a_barrier_counts_for_a_block_and_a_shuffle_for_a_warp():
    place = op("add", op("mul", BLOCK, 64), THREAD)
    body = ir.Assign(X, shuffle(load(A, place), 1)), ir.Barrier(), store(A, place, X), ir.Barrier()
    counters = counted(*body, store(B, place, X), block=(64, 1, 1), blocks=3)
    assert (counters.barriers, counters.shuffles) == (2 * 3, 2 * 3)


@pytest.mark.parametrize(
    ("condition", "warps"),
    [(op("lt", THREAD, 64), 0), (op("lt", THREAD, 40), 1), (op("eq", op("and", THREAD, 1), 0), 3)],
)
def test_a_branch_diverges_in_the_warps_whose_lanes_disagree(condition, warps):
    counters = counted(ir.If(condition, (store(B, THREAD, load(A, THREAD)),)), block=(96, 1, 1))
    assert counters.divergent_branches == warps


def test_a_loop_diverges_each_time_that_some_lanes_leave():
    counters = run_llvm("""%last = lshr i32 %t, 3
        br label %loop
        loop:
        %k = phi i32 [0, %entry], [%next, %loop]
        %next = add i32 %k, 1
        %more = icmp ult i32 %k, %last
        br i1 %more, label %loop, label %done
        done:""")
    # The quarters of the warp make 1, 2, 3 and 4 trips, and the last leaves alone.
    assert (counters.divergent_branches, counters.integer_operations) == (3, 32 + 2 * 8 * (1 + 2 + 3 + 4))


@pytest.mark.parametrize(("second", "divergent"), [("one", 0), ("other", 1)])
def test_a_switch_diverges_by_its_targets(second, divergent):
    counters = run_llvm(f"""%half = lshr i32 %t, 4
        switch i32 %half, label %other [i32 0, label %one  i32 1, label %{second}]
        one: br label %other
        other:""")
    assert counters.divergent_branches == divergent


def test_operations_by_type():
    counters = run_llvm("""%x = sitofp i32 %t to float
        %y = fpext float %x to double
        %product = fmul float %x, %x
        %sum = fadd float %product, %x
        %fused = call float @llvm.fma.f32(float %x, float %x, float %sum)
        %negated = fneg float %fused
        %pair = fsub <2 x float> zeroinitializer, splat (float 1.0)
        %loose.product = fmul contract double %y, %y
        %loose.sum = fadd contract double %loose.product, %y
        %root = call double @llvm.sqrt.f64(double %loose.sum)
        %twice = shl nuw i32 %t, 1
        %least = call i32 @llvm.smin.i32(i32 %twice, i32 5)""", threads=10)  # fmt: skip
    assert (counters.float_operations, counters.float_fmas) == (10 * (1 + 1 + 2 + 2), 10)
    assert (counters.double_operations, counters.double_fmas) == (10 * 3, 10)
    assert counters.integer_operations == 10 * 2


def test_the_kernels_state_is_not_counted():
    counters = run_llvm("""%stop = load volatile i64, ptr addrspace(1) %state
        %swap = cmpxchg ptr addrspace(1) %state, i64 0, i64 1 monotonic monotonic
        store volatile i64 1, ptr addrspace(1) %state""")
    assert (counters.loads, counters.stores, counters.atomics, counters.arrays) == (0, 0, 0, {})


def test_each_launch_has_counters_of_its_own():
    forth = kernel(store(B, PLACE, load(A, PLACE)), blocks=2, name="forth")
    back = kernel(store(A, THREAD, load(B, op("mul", THREAD, 8))), name="back")
    done = run({A: counting(A), B: counting(B)}, ir.For(K, ZERO, const(500), (forth, back)))
    counters = done.counters
    seen = [(c.load_sectors, c.distinct_sectors, c.arrays["A"].stores) for c in counters.launches]
    assert [launch.kernel for launch in done.launches] == ["forth", "back"] * 500
    assert seen == [(8, 16, 0), (32, 36, 32)] * 500
    assert (counters.load_sectors, counters.distinct_sectors) == (500 * 40, 500 * 52)
    assert (counters.arrays["A"].load_sectors, counters.arrays["B"].load_sectors) == (500 * 8, 500 * 32)
    assert counters.launches[-2:] == counters.launches[:2]


def test_kernels_keep_their_shared_arrays_apart():
    def mirror(name, size):
        tile = dense("tile", F32, [const(size)])
        read = store(A, THREAD, load(tile, op("sub", size - 1, THREAD)))
        body = store(tile, THREAD, load(A, THREAD)), ir.Barrier(), read
        return kernel(*body, block=(size, 1, 1), shared=(tile,), name=name)

    counters = run({A: counting(A)}, mirror("small", 32), mirror("large", 64)).counters
    assert [launch.arrays["tile"].loads for launch in counters.launches] == [32, 64]
