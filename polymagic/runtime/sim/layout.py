"""The words of the simulator's state, which its Python, its native checks and the kernels share."""

from __future__ import annotations

import enum

# SINK comes last, since it is eight words long.
Word = enum.IntEnum(
    "Word",
    """THREAD_X THREAD_Y THREAD_Z BLOCK_X BLOCK_Y BLOCK_Z GRID_X GRID_Y GRID_Z SIZE_X SIZE_Y SIZE_Z
    STAMP BLOCK_STAMP LAUNCH_STAMP TABLE ALLOCATIONS BARRIER WORKED WORKING LOADS STORES
    FAULT FAULT_ADDRESS FAULT_STAMP FAULT_OTHER SINK""",
    start=0,
)
WORDS = len(Word) + 8
OFFSET_BITS = 40
THREADS_PER_EPOCH = 1024


class Fault(enum.IntEnum):
    RACE = 1
    UNWRITTEN = 2
    STRAY = 3
    DIVERGENT = 4
    INTERRUPTED = 5
