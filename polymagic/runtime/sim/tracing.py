"""Traces: runs of some blocks that record accesses instead of checking them (see `@trace` in checks.ll)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.runtime.sim.layout import MOST_THREADS, RECORD, WORD

_EVERYTHING = range(1 << 62)


@dataclass(frozen=True)
class Watch:
    """The accesses to record, by their addresses and stamps, and the most of them.

    A trace ends once it has made `fuel` accesses from the first of the `stamps` on.
    """

    addresses: range = _EVERYTHING
    stamps: range = _EVERYTHING
    room: int = 1 << 16
    fuel: int = 1 << 24


@dataclass(frozen=True)
class Trace:
    """The `records` of a run, in the order of the accesses, and its `visits` by site and thread.

    Unless it `is_whole`, it ended early or had no room for more.
    """

    records: NDArray[Any]
    visits: NDArray[np.int64]
    is_whole: bool


class Recorder:
    """Points the words of the simulator's state at a trace's memory, until it is `finished`."""

    def __init__(self, state: NDArray[np.int64], sites: int, watch: Watch) -> None:
        self._state, self._room = state, watch.room
        self._records = np.empty(max(1, watch.room), RECORD)
        self._visits = np.zeros((sites, MOST_THREADS), np.int64)
        words = {
            "TRACE": self._records.ctypes.data, "TRACED": 0, "TRACE_ROOM": watch.room,
            "VISITS": self._visits.ctypes.data, "FUEL": watch.fuel,
            "WATCH_START": watch.addresses.start, "WATCH_STOP": watch.addresses.stop,
            "WATCH_FROM": watch.stamps.start, "WATCH_UNTIL": watch.stamps.stop - 1,
        }  # fmt: skip
        state[[WORD[name] for name in words]] = list(words.values())

    def finished(self) -> Trace:
        state = self._state
        state[WORD["TRACE"]], count = 0, state[WORD["TRACED"]]
        is_whole = not state[WORD["FAULT"]] and count < max(1, self._room)
        return Trace(self._records[:count].copy(), self._visits, bool(is_whole))
