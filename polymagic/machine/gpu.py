"""A GPU, as far as the choice of steps and the model of costs need to know it."""

from __future__ import annotations

from dataclasses import dataclass

from polymagic.scop.model import Reduction

WARP = 32
# The widest access of one thread, and the unit in which a warp's accesses reach global memory.
VECTOR_BYTES, SECTOR_BYTES = 16, 32
# The usual number of threads in a block.
BLOCK = 256
# The most that a thread's arrays take on its stack. A driver may put those of a whole block on one.
LOCAL_BYTES = 4096
# The shared memory that a block may take for the bins of scattered totals.
BIN_BYTES = 18 << 10
# Each of a multiprocessor's four quarters hands out its own registers, to a warp in multiples of 256.
_QUARTERS, _REGISTER_UNIT = 4, 256
Dim3 = tuple[int, int, int]


@dataclass(frozen=True)
class Limits:
    """The largest launch that a device takes: the sides of its grid and its block, and a block's totals."""

    warp: int
    grid: Dim3
    block: Dim3
    threads: int
    shared_bytes: int


@dataclass(frozen=True)
class Rates:
    """What a GPU does in a second, and its fixed times.

    The defaults are assumptions, for a data-centre GPU on PCIe, which serve where none is attached.
    """

    operations: float = 4e12
    double_operations: float = 4e12
    thread_operations: float = 2e8
    bandwidth: float = 8e11
    copy_bandwidth: float = 1e10
    launch_seconds: float = 1e-5
    copy_seconds: float = 2e-5
    call_seconds: float = 1e-4
    multiprocessors: int = 100
    integer_operations: float = 4e12
    clock: float = 1.5e9


@dataclass(frozen=True)
class Card:
    """A GPU's peak figures, in bytes, seconds and hertz.

    Those from `float_lanes` on are of one multiprocessor.

    A lane runs one instruction in a cycle. Each block takes `reserved_bytes` of shared memory beyond its own.
    """

    name: str
    arch: str
    bandwidth: float
    launch_seconds: float
    clock: float
    multiprocessors: int
    float_lanes: int
    double_lanes: int
    integer_lanes: int
    warps: int
    blocks: int
    registers: int
    shared_bytes: int
    reserved_bytes: int

    @property
    def rates(self) -> Rates:
        """Its peaks as rates. Those of copies and calls stay assumptions."""
        cycles = self.multiprocessors * self.clock
        return Rates(
            operations=self.float_lanes * cycles,
            double_operations=self.double_lanes * cycles,
            integer_operations=self.integer_lanes * cycles,
            thread_operations=self.clock,
            bandwidth=self.bandwidth,
            launch_seconds=self.launch_seconds,
            multiprocessors=self.multiprocessors,
            clock=self.clock,
        )


# Published figures, which make 67 TFLOP/s in float and half that in double. The launch's time is assumed.
H100 = Card(
    name="H100 SXM",
    arch="sm_90",
    bandwidth=3.35e12,
    launch_seconds=2e-6,
    clock=1.98e9,
    multiprocessors=132,
    float_lanes=128,
    double_lanes=64,
    integer_lanes=64,
    warps=64,
    blocks=32,
    registers=65536,
    shared_bytes=228 << 10,
    reserved_bytes=1 << 10,
)


def occupancy(threads: int, registers: int | None, shared_bytes: int, card: Card) -> float:
    """The share of a multiprocessor's warps that blocks of this kind can fill."""
    warps = -(-threads // WARP)
    blocks = min(card.blocks, card.warps // warps)
    if taken := shared_bytes + card.reserved_bytes:
        blocks = min(blocks, card.shared_bytes // taken)
    if registers:
        each = -(-registers * WARP // _REGISTER_UNIT) * _REGISTER_UNIT
        blocks = min(blocks, card.registers // _QUARTERS // each * _QUARTERS // warps)
    return blocks * warps / card.warps


def has_atomic(reduction: Reduction) -> bool:
    """Whether threads can add to a total in one step. Floats may not, since their order would vary."""
    is_usual = reduction.operation in ("add", "min", "max", "and", "or", "xor")
    return is_usual and reduction.type.is_integer and reduction.type.bits >= 32
