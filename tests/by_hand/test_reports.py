"""What the simulator says of a hand-written kernel's faults and costs."""

import _thread
import threading

import numpy as np
import pytest

import polymagic
from polymagic.runtime.device.counters import Cost

HEAD = "__global__ void k(float *x) {\n  __shared__ float s[2][32]; int t = threadIdx.x, w = t / 32, l = t % 32;\n"


def launch(*lines, grid=1, target="sim"):
    """The lines are from line 3 on."""
    kernel = polymagic.compile(HEAD + "\n".join(lines) + "\n}", target=target)
    kernel[grid, 64](x := np.arange(128, dtype="f"))
    return kernel, x


def thread(x, block=0):
    return f"thread ({x}, 0, 0) of block ({block}, 0, 0)"


FILL = "s[w][l] = x[t];"


@pytest.mark.parametrize(
    ("lines", "grid", "message"),
    [
        ([FILL, "x[t] = s[1 - w][l];"], 1, f"race on `s[1][0]`: {thread(32)} writes it at line 3, and {thread(0)} reads it at line 4, with no barrier"),
        ([FILL, "__syncthreads();", "x[t] = s[1 - w][l];", "s[w][l] = 0;"], 1, f"race on `s[0][0]`: {thread(0)} writes it at line 6, and {thread(32)} reads it at line 5"),
        ([FILL, "__syncwarp();", "x[t] = s[0][l];"], 1, f"race on `s[0][0]`: {thread(0)} writes it at line 3, and {thread(32)} reads it at line 5"),
        (["if (blockIdx.x == 1) s[w][l] = x[t];", "if (blockIdx.x == 2 && t == 9) x[5] = 1;"], 3, f"race on `x[5]`: {thread(5, 1)} reads it at line 3, and {thread(9, 2)} writes it at line 4. Nothing orders two blocks"),
        (["atomicAdd(x, 1);", "if (t == 40) x[1] = x[0];"], 1, f"race on `x[0]`: {thread(0)} atomically updates it at line 3, and {thread(40)} reads it at line 4"),
        (["if (t < 63) s[w][l] = 1;", "__syncthreads();", "x[t] = s[w][l];"], 1, f"`s[1][31]` is read but never written: {thread(63)} reads it at line 5"),
        (["x[t] = s[w][l];", "__syncthreads();", "s[1 - w][l] = 1;"], 1, f"`s[0][0]` is read before it is written: {thread(0)} reads it at line 3, and only later {thread(32)} writes it at line 5"),
        (["while (s[0][0] != 7) {}"], 1, "`s[0][0]` is read but never written"),
        (["if (t < 9) __syncthreads();"], 1, f"divergent barrier: {thread(8)} waits at the barrier at line 3, but {thread(9)} has left the kernel"),
        (["if (t < 9) __syncthreads();", "if (t) return;", "x[0] = 1;"], 1, f"barrier at line 3, but {thread(9)} has left"),
        (["if (t == 5) return;", "for (int k = 0; k <= w; k++) __syncthreads();"], 1, f"{thread(32)} waits at the barrier at line 4, but {thread(0)} has left"),
        (["if (t == 5) return;", FILL, "__syncthreads();", "x[t] = s[0][5];"], 1, "`s[0][5]` is read but never written"),
        (["if (w) __syncthreads();", "else __syncthreads();"], 1, f"divergent barrier: {thread(31)} waits at the barrier at line 4, but {thread(32)} waits at the barrier at line 3"),
        (["if (l < 9) x[t] = __shfl_xor_sync(~0u, l, 1);"], 1, f"divergent warp: {thread(8)} waits at the warp's shuffle at line 3, but {thread(9)} has left"),
    ],
)  # fmt: skip
def test_a_fault_names_its_lines_its_threads_and_its_element(lines, grid, message):
    with pytest.raises(polymagic.DeviceError) as caught:
        launch(*lines, grid=grid)
    assert message in str(caught.value)


def test_a_wild_index_names_its_thread(target):
    with pytest.raises(IndexError) as caught:
        launch(
            "s[w][l] = 1;",
            "__syncthreads();",
            "if (t == 7) x[blockIdx.x * 99] = s[0][0];",
            grid=3,
            target=target,
        )
    assert (
        str(caught.value)
        == f"line 5: index 198 is out of bounds for `x`, whose size is 128, in {thread(7, 2)}"
    )


def test_a_sync_orders_a_warp_and_a_guarded_read_is_not_made(target):
    _, x = launch(
        "if (l < 16) s[w][l] = x[t];",
        "if (w) __syncwarp(); else __syncwarp();",
        "x[t] = l < 16 ? s[w][15 - l] : -1;",
        target=target,
    )
    assert x[:64].tolist() == [*range(15, -1, -1), *[-1] * 16, *range(47, 31, -1), *[-1] * 16]


def test_lanes_at_different_syncs_meet_or_are_refused(target):
    side = "{ s[w][l] = t; __syncwarp(); x[t] = s[w][l ^ 1]; }"
    if target == "sim":
        assert launch(f"if (l % 2) {side} else {side}")[1][:64].tolist() == [t ^ 1 for t in range(64)]
        return
    with pytest.raises(polymagic.DeviceError, match=r"line 3: on OpenCL, all the lanes .* that same sync"):
        launch(f"if (l % 2) {side} else {side}", target=target)


def test_a_barrier_does_not_wait_for_threads_that_have_returned(target):
    _, x = launch(
        "if (t < 3 || t > 39) return;",
        FILL,
        "__syncthreads();",
        "x[t] = s[(42 - t) / 32][(42 - t) % 32];",
        "for (int k = 4; k < 60; k += 10) { if (t < k) return; x[64 + t] = __syncthreads_count(t % 2); }",
        target=target,
    )
    assert x[:64].tolist() == [0, 1, 2, *range(39, 2, -1), *range(40, 64)]
    assert x[67:105].tolist() == [67, *[18] * 10, *[13] * 10, *[8] * 10, *[3] * 6, 104]


NUMBA_RETURN = """@cuda.jit
def k(x):
    if cuda.threadIdx.x >= 5:
        return
    own = x[cuda.threadIdx.x]
    cuda.syncthreads()
    x[4 - cuda.threadIdx.x] = own
"""
LLVM_RETURN = """declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
declare void @llvm.nvvm.barrier0()
define ptx_kernel void @k(ptr %x) {
  %t = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %works = icmp ult i32 %t, 5
  br i1 %works, label %work, label %end
work:
  %from = getelementptr float, ptr %x, i32 %t
  %own = load float, ptr %from
  call void @llvm.nvvm.barrier0()
  %mirror = sub i32 4, %t
  %to = getelementptr float, ptr %x, i32 %mirror
  store float %own, ptr %to
  br label %end
end:
  ret void
}"""


@pytest.mark.parametrize("source", [NUMBA_RETURN, LLVM_RETURN], ids=["numba", "llvm"])
def test_the_other_languages_may_return_before_a_barrier(source):
    polymagic.compile(source, target="sim")[1, 64](x := np.arange(6, dtype="f"))
    assert x.tolist() == [4, 3, 2, 1, 0, 5]


def test_a_shuffle_from_a_missing_lane_spoils_a_sum():
    kernel = polymagic.compile(HEAD + "x[t] += __shfl_down_sync(0xff, x[t], 4); }", target="sim")
    kernel[1, 8](x := np.arange(8, dtype="f"))
    assert x[:4].tolist() == [4, 6, 8, 10] and np.isnan(x[4:]).all()


def test_a_kernel_says_that_it_has_no_schedule():
    kernel, x = launch("x[t] = 0;")
    for use in (lambda k: k.tune(x), lambda k: k.code("schedule"), lambda k: k.export("k.cu")):
        with pytest.raises((TypeError, polymagic.ScheduleError), match="`k` is written by hand"):
            use(kernel[1, 64])


def test_each_line_has_its_sectors_and_its_bank_conflicts():
    kernel, _ = launch(
        "s[t % 2][t / 2] = x[2 * t];", "__syncthreads();", "if (w) x[t] = s[0][0];", "else x[t] = s[0][l];"
    )
    assert kernel.last_run.counters.lines == {
        3: Cost(requests=4, accesses=128, sectors=16, passes=4, bank_conflicts=2),
        5: Cost(requests=2, accesses=64, sectors=4, passes=1),
        6: Cost(requests=2, accesses=64, sectors=4, passes=1),
    }
    assert kernel.last_run.counters.references[3, "load", "x"] == Cost(2, 64, 16)


def test_an_endless_kernel_takes_an_interrupt(target):
    kernel = polymagic.compile("__global__ void k(int *x) { while (x[0]) __syncthreads(); }", target=target)[
        2, 32
    ]
    kernel(np.zeros(1, "i"))
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        kernel(np.ones(1, "i"))
