"""The cost model against closed forms, a simulated cache and the GPU simulator's counters."""

import collections
import itertools
import math
from dataclasses import replace

import numpy as np
import pytest

import polymagic
from polymagic.machine import lowered, traffic
from polymagic.machine.ceilings import CpuDemand, cpu_ceilings
from polymagic.machine.gpu import SECTOR_BYTES, Rates
from polymagic.machine.processor import Processor
from polymagic.machine.trace import Sampling, follow
from polymagic.machine.work import work_of

PRODUCT = """void f(int n, double A[n][n], double B[n][n], double C[n][n]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) C[i][j] += A[i][k] * B[k][j];
}"""
NEST = "void f(int n, double A[n][n], double B[n][n], double C[n][n]) {{ for (int i = 0; i < n; i++) {} }}"
ROWS = "for (int j = 0; j < n; j++) "
CPU = Processor(vector_bytes=32, cores=4)


def arguments(n):
    return n, *(np.ones((n, n)) for _ in range(3))


def lower(source, n, kind="cpu", steps=None):
    program = polymagic.compile(source, schedule=None if steps is None else f"nest 1 on {kind}: {steps}")
    pipeline, bound = program.bind(arguments(n), {})
    return pipeline.mapped(kind).function, bound.scalars


@pytest.mark.parametrize(
    ("kind", "steps"),
    [("serial", None), ("cpu", "tile(i=16, j=16, k=16); parallel(i_tile)"), ("cpu", "vectorize(j=8)"), ("gpu", None)],
)  # fmt: skip
def test_a_schedule_does_not_change_the_count_of_flops(kind, steps):
    function, known = lower(PRODUCT, 128, kind, steps)
    work = work_of(follow(function.body, known, Sampling(3, 81), threads=4))
    assert (work.single_flops, work.double_flops) == (0, pytest.approx(2 * 128**3, rel=1e-4))


def lru_misses(lines, capacity):
    cache, missed = collections.OrderedDict(), 0
    for line in lines:
        missed += line not in cache
        cache[line] = None
        cache.move_to_end(line)
        if len(cache) > capacity // 64:
            cache.popitem(last=False)
    return 64 * missed


@pytest.mark.parametrize(("tile", "capacity"), [(48, 2 << 10), (48, 8 << 10), (48, 32 << 10), (16, 7 << 10)])
def test_misses_are_close_to_those_of_a_simulated_cache(tile, capacity):
    n = 48
    function, known = lower(PRODUCT, n, steps=f"tile(i={tile}, j={tile}, k={tile})")
    corners, inside = (itertools.product(r, repeat=3) for r in (range(0, n, tile), range(tile)))
    points = (np.add(corner, point).tolist() for corner, point in itertools.product(corners, inside))
    lines = (line for i, j, k in points for line in (("C", i, j // 8), ("A", i, k // 8), ("B", k, j // 8)))
    found = traffic.references(follow(function.body, known, Sampling(3, 81), threads=1))
    assert traffic.misses(found, capacity) == pytest.approx(lru_misses(lines, capacity), rel=0.25)


def test_a_stencils_neighbours_are_fetched_once_and_what_fits_is_not_fetched():
    body = "for (int j = 1; j < n - 1; j++) if (i > 1) B[i][j] = A[i][j - 1] + A[i][j + 1] + A[i - 1][j];"
    misses = lowered.cpu_demand(*lower(NEST.format(body), 400, steps=""), CPU).misses
    assert misses == pytest.approx([2 * 8 * 400**2, 2 * 8 * 400**2, 0], rel=0.02)


@pytest.mark.parametrize(("tile", "cores", "hand_offs"), [(16, 4, 1), (120, 2, 1), (48, 2.5, 1), (240, 1, 0)])
def test_the_core_with_the_most_tasks_sets_the_time(tile, cores, hand_offs):
    demand = lowered.cpu_demand(*lower(PRODUCT, 240, steps=f"tile(i={tile}); parallel(i_tile)"), CPU)
    assert demand.cores == pytest.approx(240 / tile / math.ceil(240 / tile / 4), rel=0.01)
    assert demand.cores == pytest.approx(cores, rel=0.1) and demand.hand_offs == hand_offs


def test_even_cuts_of_a_triangle_are_unequal():
    source = NEST.format("for (int j = 0; j < i; j++) B[i][j] = A[i][j];")
    demand = lowered.cpu_demand(*lower(source, 2000, steps="tile(i=1000); parallel(i_tile)"), CPU)
    assert demand.cores == pytest.approx(4 / 3, rel=0.03)  # the lower half has three quarters of it


def test_vectors_and_packing_each_make_a_product_faster():
    steps = "", "vectorize(j=16)", "vectorize(j=16); tile(i=8); parallel(i_tile)", None
    seconds = [lowered.cpu_seconds(*lower(PRODUCT, 512, steps=each), CPU) for each in steps]
    assert seconds == sorted(set(seconds), reverse=True)


def test_cores_share_the_bandwidth_of_memory():
    cpu = replace(CPU, core_bandwidths=(8, 4, 2), bandwidth=5, operations=10, hand_off_seconds=7)
    assert list(cpu_ceilings(CpuDemand(2, 40, (16, 16, 20), 1), cpu).values()) == [2, 1, 2, 5, 7]
    assert cpu_ceilings(CpuDemand(4, 40, (16, 16, 20)), cpu)["memory"] == 4


@pytest.mark.parametrize("steps", ["bind(j=x, i=y); block(i=8, j=32)", "bind(i=x, j=y); block(i=32, j=8)"])
def test_requested_sectors_are_those_that_the_simulator_counts(steps):
    source, steps = NEST.format(ROWS + "C[i][j] = A[i][j] + B[0][j];"), f"parallel(i, j); {steps}"
    program = polymagic.compile(source, target="sim", schedule=f"nest 1 on gpu: {steps}")
    program(*arguments(64))
    counted = program.last_run.counters.load_sectors + program.last_run.counters.store_sectors
    # Nothing takes time but the first cache, which serves 128 bytes in a cycle of a second.
    rates = Rates(bandwidth=math.inf, launch_seconds=0, multiprocessors=1, clock=1)
    seconds = lowered.gpu_seconds(*lower(source, 64, "gpu", steps), rates)
    assert 128 * seconds == pytest.approx(SECTOR_BYTES * counted)
