"""Keeps the host's and the device's copy of each array in step, with as few bytes moved as will do.

The host program knows only host addresses. An array that lives on the GPU gets a *twin* for that: a range
of the host's addresses, with no memory behind it until something is copied there.
"""

from __future__ import annotations

import bisect
import math
import mmap
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from polymagic.ir import nodes as ir
from polymagic.machine.coherence import Freshness, Side
from polymagic.runtime.arguments.arrays import address_of
from polymagic.runtime.device.interface import Device
from polymagic.runtime.slots import picker

_ALIGNMENT = 16
# Linux's MAP_NORESERVE, without which it refuses a range that is larger than the host's memory.
_NO_RESERVE = 0x4000
_NOTHING = Freshness(0, None)
_host = operator.attrgetter("host")


@dataclass(slots=True, unsafe_hash=True)
class Transfer:
    array: str
    to: Side
    bytes: int


class Footprint(NamedTuple):
    """The bytes that an argument covers, from `low` up to `high` past the address in its `slot`."""

    slot: int
    name: str
    low: int
    high: int
    itemsize: int
    on_device: bool
    written: bool


@dataclass(slots=True, eq=False)
class _Buffer:
    """A stretch of memory with a copy on the host and one on the device.

    Arrays that overlap share one buffer, so that they overlap in the same way on the other side.

    An argument has a `home`. One whose home is the device is `resident` at that address.
    """

    name: str
    host: int
    size: int
    itemsize: int
    home: Side | None
    freshness: Freshness
    zeroed: bool = False
    resident: int | None = None
    device: int | None = None


class Coherence:
    """Tracks which bytes of each array are stale on the host and on the device, and copies them on need.

    It serves one call after another, whose arguments have the same `footprints`.

    `before_changing` runs before device memory is overwritten or freed, and `before_reading` before a copy
    out. `has_written` says that the host or a copy may have changed the caller's own memory, and
    `kernels_write` that a kernel may.
    """

    def __init__(
        self,
        device: Device,
        footprints: Sequence[Footprint],
        before_changing: Callable[[], None],
        before_reading: Callable[[], None],
    ) -> None:
        self._device, self._before_changing, self._before_reading = device, before_changing, before_reading
        self.footprints = [each for each in footprints if each.low < each.high]
        self._addresses_in, self._addresses = picker([each.slot for each in self.footprints]), None
        self._twins: dict[int, tuple[int, Any]] = {}
        self.has_written = self.kernels_write = False

    def begin(self, slots: Any) -> None:
        """Start a call, and put into its slots the host addresses that stand for arrays on the device."""
        if (addresses := self._addresses_in(slots)) != self._addresses:
            self._place(addresses)
        for buffer in self._arguments:
            buffer.device, buffer.freshness = buffer.resident, Freshness(buffer.size, buffer.home)
        for slot, address in self._redirected:
            slots[slot] = address
        self._buffers, self._found = self._arguments.copy(), self._owners.copy()
        self.moved: dict[tuple[str, Side], int] = {}
        self.has_written = self.kernels_write = self._twins_are_used = False

    def _place(self, addresses: tuple[int, ...]) -> None:
        """Make a buffer of each group of arguments that overlap."""
        spans = sorted(
            [
                (each.on_device, at + each.low, at, each)
                for at, each in zip(addresses, self.footprints, strict=True)
            ]
        )
        members: list[tuple[_Buffer, int, Footprint]] = []
        self._arguments, buffer = list[_Buffer](), None
        for on_device, first, address, each in spans:
            home: Side = "device" if on_device else "host"
            if buffer and buffer.home == home and first < buffer.host + buffer.size:
                buffer.size = max(buffer.size, address + each.high - buffer.host)
                buffer.itemsize = math.gcd(buffer.itemsize, each.itemsize)
            else:
                buffer = _Buffer(each.name, first, each.high - each.low, each.itemsize, home, _NOTHING)
                self._arguments.append(buffer)
            members.append((buffer, address, each))
        self._owners, self._redirected = dict[int, _Buffer](), list[tuple[int, int]]()
        for buffer, address, each in members:
            if each.on_device:
                if buffer.resident is None:
                    buffer.resident = buffer.host
                    buffer.host = self._twin(each.slot, buffer.size) + buffer.resident % _ALIGNMENT
                address += buffer.host - buffer.resident
                self._redirected.append((each.slot, address))
            self._owners[address] = buffer
        self._arguments.sort(key=_host)
        self._addresses = addresses  # type: ignore[assignment]

    def _twin(self, slot: int, size: int) -> int:
        if slot not in self._twins or len(self._twins[slot][1]) < size + _ALIGNMENT:
            pages = np.frombuffer(mmap.mmap(-1, size + _ALIGNMENT, mmap.MAP_PRIVATE | _NO_RESERVE), np.uint8)
            self._twins[slot] = address_of(pages), pages
        return self._twins[slot][0]

    def host_address(self, address: int) -> int:
        """The host address that stands for an argument's address on the device."""
        for buffer in self._arguments:
            if buffer.resident is not None and 0 <= address - buffer.resident < buffer.size:
                return buffer.host + address - buffer.resident
        return address

    def _find(self, address: int) -> _Buffer | None:
        position = bisect.bisect_right(self._buffers, address, key=_host) - 1
        if position < 0 or address >= (buffer := self._buffers[position]).host + buffer.size:
            return None
        return buffer

    def track(self, array: ir.Array, address: int, count: int, zeroed: bool) -> None:
        """Start tracking a local array's new memory, and forget the arrays that had any of it before."""
        size, old = count * array.type.size, self._found.get(address)
        if old and not zeroed and (old.name, old.host, old.size) == (array.name, address, size):
            # The same array in the next round of a loop. Releasing its memory would end a batch of launches.
            old.freshness = Freshness(size, None)
            return
        self.forget(address, size)
        if size:
            buffer = _Buffer(array.name, address, size, array.type.size, None, Freshness(size, None), zeroed)
            bisect.insort(self._buffers, buffer, key=_host)
            self._found[address] = buffer

    def forget(self, address: int, size: int) -> None:
        position = bisect.bisect_left(self._buffers, address + size, key=_host)
        while position and (old := self._buffers[position := position - 1]).host + old.size > address:
            del self._buffers[position], self._found[old.host]
            if old.device is not None:
                self._before_changing()
                self._device.release(old.device - old.host % _ALIGNMENT)

    def _allocate(self, buffer: _Buffer) -> int:
        lead = buffer.host % _ALIGNMENT
        start = self._device.allocate(buffer.name, lead + buffer.size, buffer.itemsize, buffer.zeroed)
        buffer.device = start + lead
        return buffer.device

    def device_address(self, address: int) -> int:
        buffer = self._found.get(address) or self._find(address)
        return (buffer.device or self._allocate(buffer)) + address - buffer.host if buffer else 0

    def need(self, side: Side, address: int, start: int, stop: int, reads: bool, writes: bool) -> None:
        """Bring one side up to date for bytes `start` to `stop` of the array at this host address."""
        if start < stop and (buffer := self._found.get(address) or self._find(address)):
            shift = address - buffer.host
            if runs := buffer.freshness.need(side, shift + start, shift + stop, reads, writes):
                self._copy(buffer, side, runs)
            elif reads and side == "device" and buffer.device is None:
                buffer.zeroed = True  # a tile may fetch elements of a new array before it sets them
            if buffer.resident:
                self._twins_are_used |= side == "host"
                self.kernels_write |= writes
            elif writes and side == buffer.home:
                self.has_written = True

    def finish(self) -> list[Transfer]:
        """Copy what has changed back to where the caller keeps it, and return all the call's transfers.

        The answer is all that the call moved.
        """
        for buffer in self._arguments:
            if buffer.home and (runs := buffer.freshness.go_home()):
                self._copy(buffer, buffer.home, runs)
        if self._twins_are_used:  # so that their memory goes back to the system
            self._twins, self._addresses = {}, None
        return [Transfer(name, side, size) for (name, side), size in self.moved.items()]

    def _copy(self, buffer: _Buffer, side: Side, runs: list[tuple[int, int]]) -> None:
        (self._before_changing if side == "device" else self._before_reading)()
        device, host, size = buffer.device or self._allocate(buffer), buffer.host, 0
        if side == buffer.home:
            self.has_written = True
        for start, stop in runs:
            if side == "device":
                self._device.copy_in(device + start, host + start, stop - start)
            else:
                self._device.copy_out(host + start, device + start, stop - start)
            size += stop - start
        self.moved[buffer.name, side] = self.moved.get((buffer.name, side), 0) + size
