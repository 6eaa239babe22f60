"""Which parts of an array are stale on the host, and which on the device."""

from __future__ import annotations

import bisect
from typing import Literal

Side = Literal["host", "device"]
OTHER: dict[Side, Side] = {"host": "device", "device": "host"}


class Freshness:
    """Which parts of an array are up to date on the host, and which on the device.

    The array starts out on its `home` side, or with None the same on both.

    What is stale on a side is kept as the sorted ends of its half-open runs.
    """

    __slots__ = "_stale", "home", "size"

    def __init__(self, size: int, home: Side | None) -> None:
        self.size, self.home = size, home
        self._stale: dict[Side, list[int]] = {"host": [], "device": []}
        if home and size:
            self._stale[OTHER[home]] = [0, size]

    def need(self, side: Side, start: int, stop: int, reads: bool, writes: bool) -> list[tuple[int, int]]:
        """The runs to copy to `side` before it uses this part."""
        start, stop = start if start > 0 else 0, stop if stop < self.size else self.size
        if start >= stop:
            return []
        runs = []
        if ends := self._stale[side]:
            if len(ends) == 2 and start <= ends[0] and ends[1] <= stop:  # as nearly always, so kept quick
                runs.append((ends[0], ends[1]))
                ends.clear()
            else:
                runs = _within(ends, start, stop)
                _set(ends, start, stop, False)
        if writes:
            _set(self._stale[OTHER[side]], start, stop, True)
        return runs if reads else []

    def go_home(self) -> list[tuple[int, int]]:
        return self.need(self.home, 0, self.size, True, False) if self.home and self._stale[self.home] else []


def _set(ends: list[int], start: int, stop: int, member: bool) -> None:
    left, right = bisect.bisect_left(ends, start), bisect.bisect_right(ends, stop)
    ends[left:right] = (start, stop)[left % 2 == member : 1 + (right % 2 != member)]


def _within(ends: list[int], start: int, stop: int) -> list[tuple[int, int]]:
    left, right = bisect.bisect_right(ends, start), bisect.bisect_left(ends, stop)
    inside = ends[left:right]
    if left % 2:
        inside.insert(0, start)
    if right % 2:
        inside.append(stop)
    return list(zip(inside[::2], inside[1::2], strict=True))
