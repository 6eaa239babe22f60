"""Which parts of an array are stale on the host, and which on the device."""

from __future__ import annotations

import bisect
from typing import Literal

Side = Literal["host", "device"]
OTHER: dict[Side, Side] = {"host": "device", "device": "host"}


class Intervals:
    """A set of integers, kept as the sorted ends of its half-open runs."""

    def __init__(self) -> None:
        self._ends: list[int] = []

    def set(self, start: int, stop: int, member: bool) -> None:
        if start < stop:
            left, right = bisect.bisect_left(self._ends, start), bisect.bisect_right(self._ends, stop)
            self._ends[left:right] = [start] * (left % 2 != member) + [stop] * (right % 2 != member)

    def within(self, start: int, stop: int) -> list[tuple[int, int]]:
        if start >= stop:
            return []
        left, right = bisect.bisect_right(self._ends, start), bisect.bisect_left(self._ends, stop)
        ends = [start] * (left % 2) + self._ends[left:right] + [stop] * (right % 2)
        return list(zip(ends[::2], ends[1::2], strict=True))


class Freshness:
    """The array starts out on its `home` side, or with None the same on both."""

    def __init__(self, size: int, home: Side | None) -> None:
        self.size, self.home = size, home
        self._stale = {side: Intervals() for side in OTHER}
        if home:
            self._stale[OTHER[home]].set(0, size, True)

    def need(self, side: Side, start: int, stop: int, reads: bool, writes: bool) -> list[tuple[int, int]]:
        """The runs to copy to `side` before it uses this part."""
        start, stop = max(start, 0), min(stop, self.size)
        copies = self._stale[side].within(start, stop) if reads else []
        self._stale[side].set(start, stop, False)
        if writes:
            self._stale[OTHER[side]].set(start, stop, True)
        return copies

    def go_home(self) -> list[tuple[int, int]]:
        return self.need(self.home, 0, self.size, True, False) if self.home else []
