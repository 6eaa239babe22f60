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
Dim3 = tuple[int, int, int]


@dataclass(frozen=True)
class Limits:
    """The largest launch that a device takes: the sides of its grid and its block, and a block's totals."""

    warp: int
    grid: Dim3
    block: Dim3
    threads: int
    shared_bytes: int


def has_atomic(reduction: Reduction) -> bool:
    """Whether threads can add to a total in one step. Floats may not, since their order would vary."""
    is_usual = reduction.operation in ("add", "min", "max", "and", "or", "xor")
    return is_usual and reduction.type.is_integer and reduction.type.bits >= 32
