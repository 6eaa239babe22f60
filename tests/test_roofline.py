"""The roofline of planted kernels on a card with round figures, and the method that runs a program for one."""

import dataclasses
import shutil

import numpy as np
import pytest

import polymagic
from polymagic import ptxas
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, const, dense, op
from polymagic.ir.types import F32, I64
from polymagic.roofline import H100, make_roofline, occupancy
from tests.runtime.planted import PLACE, THREAD, counting, kernel, load, run, store

needs_ptxas = pytest.mark.skipif(
    not shutil.which("ptxas"), reason="ptxas, from the CUDA toolkit, is not installed"
)

A, B, TILE = (dense(name, F32, [const(1024)]) for name in ("A", "B", "tile"))
# A cycle takes a second, in which memory delivers one sector.
SLOW = dataclasses.replace(H100, bandwidth=32, launch_seconds=1, clock=1, multiprocessors=2, float_lanes=32)
SQUARE = store(B, PLACE, op("mul", load(A, PLACE), load(A, PLACE)))


@pytest.fixture
def without_ptxas(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))


def modelled(*host, **changes):
    done = run({A: counting(A), B: counting(B)}, *host)
    return make_roofline(done, str, dataclasses.replace(SLOW, **changes))


def test_a_stream_is_bound_by_memory(without_ptxas):
    total = modelled(kernel(SQUARE, blocks=8)).total
    assert (total.operations, total.traffic, total.requested, total.intensity) == (256, 2048, 2048, 1 / 8)
    assert (total.bound, total.seconds) == ("memory", 64)


def test_what_the_cache_serves_again_takes_time_too(without_ptxas):
    total = modelled(kernel(store(B, PLACE, load(A, op("mul", THREAD, 8))), blocks=8), bandwidth=1e9).total
    # Each warp reads the same 32 sectors and writes 4. Two multiprocessors take 4 sectors each in a cycle.
    assert (total.traffic, total.requested) == (32 * (32 + 32), 32 * 8 * 36)
    assert total.ceilings["memory"] == 8 * 36 / 8


@pytest.mark.parametrize(("blocks", "threads", "seconds"), [(8, 32, 40), (1, 32, 10), (1, 1, 10)])
def test_arithmetic_has_only_the_lanes_that_the_grid_fills(without_ptxas, blocks, threads, seconds):
    x = ir.Var("x", F32)
    body = ir.Assign(x, load(A, PLACE)), *[ir.Assign(x, op("mul", x, x))] * 10, store(B, PLACE, x)
    total = modelled(kernel(*body, blocks=blocks, block=(threads, 1, 1)), bandwidth=1e9).total
    assert (total.bound, total.seconds) == ("arithmetic", seconds)


def test_bank_conflicts_can_bind(without_ptxas):
    fill = store(TILE, op("mul", THREAD, 32), load(A, THREAD))
    mirror = store(B, THREAD, load(TILE, op("mul", op("sub", 31, THREAD), 32)))
    total = modelled(kernel(fill, ir.Barrier(), mirror, shared=(TILE,))).total
    assert (total.bound, total.seconds) == ("shared memory", 64)


def test_each_launch_takes_its_own_longest_ceiling(without_ptxas):
    small = ir.For(ir.Var("k", I64), ZERO, const(5), (kernel(SQUARE, name="small"),))
    found = modelled(kernel(SQUARE, blocks=8, name="large"), small, launch_seconds=20)
    seen = {name: (each.launches, each.bound, each.seconds) for name, each in found.kernels.items()}
    assert seen == {"large": (1, "memory", 64), "small": (5, "launches", 100)}
    assert (found.total.launches, found.total.bound, found.total.seconds) == (6, "launches", 164)
    assert found.total.ceilings["memory"] == 64 + 5 * 8


@pytest.mark.parametrize(
    ("threads", "registers", "shared_bytes", "warps"),
    [(256, 32, 0, 64), (256, 33, 0, 48), (256, 128, 0, 16), (32, 16, 0, 32), (256, None, 45 << 10, 32), (96, 48, 0, 39)],
)  # fmt: skip
def test_occupancy(threads, registers, shared_bytes, warps):
    assert occupancy(threads, registers, shared_bytes, H100) == warps / 64


COUNTED = """
int calls;
void f(int n, float *x, float *y) {
  calls++;
  for (int i = 0; i < n; i++) y[i] += 2 * x[i];
}"""


def test_a_programs_roofline_changes_nothing_and_says_that_it_is_a_model(without_ptxas):
    program = polymagic.compile(COUNTED, target="cpu")
    found = program.roofline(4096, np.ones(4096, "f"), y=(y := np.ones(4096, "f")))
    assert (y == 1).all() and not program.globals["calls"].any() and program.last_run is None
    assert (found.total.operations, found.total.traffic) == (2 * 4096, 3 * 4 * 4096)
    assert "H100" in repr(found) and all("a model, not a m" in repr(x).lower() for x in (found, found.total))
    assert found.total.registers is None and "ptxas, from the CUDA toolkit, is not on" in repr(found)


def test_loops_that_ran_on_the_cpu_are_said_to_be_left_out():
    data = np.ones(65, "f")
    found = polymagic.compile(COUNTED).roofline(64, data[:-1], data[1:])
    assert (data == 1).all() and not found.kernels and found.total.seconds == 0
    assert "ran on the CPU" in repr(found) and "launched no kernel" in repr(found)


@needs_ptxas
def test_a_programs_roofline_has_its_registers_and_takes_any_card():
    program, args = polymagic.compile(COUNTED), (4096, np.ones(4096, "f"), np.ones(4096, "f"))
    found = program.roofline(*args, card=dataclasses.replace(H100, name="mine", bandwidth=4096))
    assert 0 < found.total.registers <= 255 and found.total.spill_bytes == 0 and not found.notes
    assert found.total.seconds == 12 and "mine" in repr(found)


def crowded(name, limit):
    """A kernel that holds 64 words at once."""
    loads = "".join(f"ld.volatile.global.u32 %r{k}, [%at+{4 * k}];" for k in range(64))
    stores = "".join(f"st.volatile.global.u32 [%at+{4 * k}], %r{63 - k};" for k in range(64))
    return f""".visible .entry {name}(.param .u64 p) .maxnreg {limit} {{
        .reg .u32 %r<64>; .reg .u64 %at; ld.param.u64 %at, [p]; {loads} {stores} ret; }}\n"""


@needs_ptxas
def test_ptxas_reports_each_kernels_registers_and_spills():
    head = ".version 8.0\n.target sm_90\n.address_size 64\n"
    found = ptxas.report(head + crowded("roomy", 128) + crowded("tight", 32))
    assert found.keys() == {"roomy", "tight"}
    assert found["roomy"].registers >= 64 and found["roomy"].spill_bytes == 0
    assert found["tight"].registers <= 32 and found["tight"].spill_bytes >= 2 * 4 * 32


@needs_ptxas
def test_text_that_ptxas_refuses_is_an_error():
    with pytest.raises(polymagic.DeviceError, match="ptxas failed"):
        ptxas.report("nonsense")
