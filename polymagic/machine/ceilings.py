"""Turns what some code asks of a machine into ceilings: the seconds that each resource would take alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from polymagic.machine.gpu import Rates
from polymagic.machine.processor import Processor

CEILINGS = ("memory", "arithmetic", "shared memory", "launches")
# A multiprocessor's shared memory serves one pass in a cycle, and its first cache as many bytes.
_PASS_BYTES = 128


@dataclass(frozen=True)
class GpuDemand:
    """What one launch asks of a GPU, with so many `threads` in each of its `blocks`.

    `operations`, `doubles` and `integers` each have a pipe, and one thread runs `depth` of them. `traffic`
    is the bytes that a perfect cache would move, and `requested` those that the warps ask for.
    """

    blocks: int
    threads: int
    operations: float
    doubles: float
    traffic: float
    integers: float = 0
    depth: float = 0
    requested: float = 0
    shared_passes: float = 0


@dataclass(frozen=True)
class CpuDemand:
    """What some code asks of a CPU, of which it keeps so many `cores` busy on average.

    `misses` has the bytes that each cache fetches from the level beyond it.
    """

    cores: float
    operations: float
    misses: Sequence[float]
    hand_offs: float = 0


def gpu_ceilings(demand: GpuDemand, rates: Rates) -> dict[str, float]:
    """The seconds that each of a GPU's resources needs for a launch.

    A small grid has only some of the multiprocessors, and few threads only some of their lanes.
    """
    blocks = max(demand.blocks, 1)
    used = min(blocks, rates.multiprocessors)
    cycles_a_second = used * rates.clock
    of_threads = demand.threads * -(-blocks // rates.multiprocessors) * used * rates.thread_operations
    pipes = (
        (demand.operations, rates.operations),
        (demand.doubles, rates.double_operations),
        (demand.integers, rates.integer_operations),
    )
    arithmetic = max(count / min(rate * used / rates.multiprocessors, of_threads) for count, rate in pipes)
    seconds = (
        max(demand.traffic / rates.bandwidth, demand.requested / _PASS_BYTES / cycles_a_second),
        max(arithmetic, demand.depth / rates.thread_operations),
        demand.shared_passes / cycles_a_second,
        rates.launch_seconds,
    )
    return dict(zip(CEILINGS, seconds, strict=True))


def cpu_ceilings(demand: CpuDemand, processor: Processor) -> dict[str, float]:
    second, last, memory = (demand.cores * each for each in processor.core_bandwidths)
    return {
        "arithmetic": demand.operations / demand.cores / processor.operations,
        "second cache": demand.misses[0] / second,
        "last cache": demand.misses[1] / last,
        "memory": demand.misses[2] / min(memory, processor.bandwidth),
        "hand-offs": demand.hand_offs * processor.hand_off_seconds,
    }
