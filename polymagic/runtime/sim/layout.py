"""The words of the simulator's state, which its Python, its native code and the kernels share."""

from __future__ import annotations

import dataclasses
import enum

import numpy as np

from polymagic.runtime.device.counters import Accesses, Work

WARP = 32
MOST_THREADS = 1024
OFFSET_BITS = 40
# A stamp is an epoch, followed by two threads' numbers.
EPOCH = MOST_THREADS**2
# Garbage, as on a real device, so that a use of what was never written shows in the result.
GARBAGE = 0xA5
# What a shuffle takes from a lane with no part in it: a NaN, alone or in a double, so that no sum hides it.
NO_OFFER = 0x7FFFA5A5
# The widest access that one instruction of a GPU makes, and that one instruction of LLVM may.
WIDEST_PIECE, WIDEST_ACCESS = 16, 128

WORK = [field.name for field in dataclasses.fields(Work)]
ACCESSES = [field.name for field in dataclasses.fields(Accesses)]

_SINGLE = """THREAD_X THREAD_Y THREAD_Z BLOCK_X BLOCK_Y BLOCK_Z GRID_X GRID_Y GRID_Z SIZE_X SIZE_Y SIZE_Z
    THREAD LANE BLOCK STAMP STEP_STAMP WARP_STAMP PHASE_STAMP BLOCK_STAMP LAUNCH_STAMP
    TABLE ALLOCATIONS EXEMPT WAIT WORKED SITES SITE_COUNT OCCURRENCES LOG DEPTH FULL GROUP LAUNCH_GROUP
    FAULT FAULT_ADDRESS FAULT_THREAD FAULT_OTHER FAULT_DETAIL FAULT_STAMP BALLOT
    BARRIER WAITER WAITER_JOINS LEAVER LEAVER_JOINS
    TRACE TRACED TRACE_ROOM VISITS FUEL WATCH_START WATCH_STOP WATCH_FROM WATCH_UNTIL"""
_LENGTHS = dict.fromkeys([*_SINGLE.split(), *map(str.upper, WORK)], 1) | {
    "SINK": WIDEST_ACCESS // 8,
    "WAITS": WARP,
    "JOINS": WARP,
    "MASKS": WARP,
    "OFFERED": WARP,
    "RECEIVED": WARP,
    "FRAMES": MOST_THREADS,
    "HAS_WORKED": MOST_THREADS,
}
WORDS = sum(_LENGTHS.values())
# Where each part of the state starts.
WORD = {name: sum(list(_LENGTHS.values())[:k]) for k, name in enumerate(_LENGTHS)}

# The table has a row for each allocation, which ends with its counters for the running launch.
_COLUMNS = "MEMORY BYTES SHADOW SHIFT UPDATERS UPDATED MARKS"
COLUMN = {name: k for k, name in enumerate([*_COLUMNS.split(), *map(str.upper, ACCESSES)])}


# A site is one instruction that accesses memory or branches. Shared memory serves so many lanes `TOGETHER`.
# Its `COST` is in sectors or in passes, and `TURNS` counts the sets of lanes that were served.
SITE = {name: k for k, name in enumerate("EVENT TOGETHER REQUESTS LANES COST TURNS".split())}
# What a trace keeps of an access.
RECORD = np.dtype([(name, np.int64) for name in ("site", "thread", "address", "phase", "block")])


class Event(enum.IntEnum):
    """What an instrumented instruction does. The accesses are in the order of their counters."""

    LOAD = 0
    STORE = 1
    ATOMIC = 2
    BRANCH = 3


class Wait(enum.IntEnum):
    """Why a thread stopped. A barrier has a number above these, and a collective one below.

    That of a warp's sync is odd, and any two of those match.
    """

    PAUSED = -1
    ENDED = 0


class Fault(enum.IntEnum):
    RACE = 1
    UNWRITTEN = 2
    STRAY = 3
    DIVERGENT_BARRIER = 4
    DIVERGENT_SHUFFLE = 5
    INTERRUPTED = 6
    EXHAUSTED = 7


CONSTANTS = {
    **WORD,
    **COLUMN,
    **{member.name: member.value for member in (*Event, *Wait, *Fault)},
    **{f"SITE_{name}": k for name, k in SITE.items()},
    "SITE_WORDS": len(SITE),
    "MOST_THREADS": MOST_THREADS,
    "ROW": len(COLUMN),
    "EPOCH": EPOCH,
    "NO_OFFER": NO_OFFER,
    "OFFSET_BITS": OFFSET_BITS,
    "OFFSET_MASK": (1 << OFFSET_BITS) - 1,
    "WIDEST_ACCESS": WIDEST_ACCESS,
}
