"""The GPUs' memory, as CuPy's pool hands it out."""

import threading
from collections import deque
from typing import NamedTuple

import numpy as np

from polymagic.runtime import sim
from polymagic.runtime.sim.layout import OFFSET_BITS
from tests.runtime.stand_in.errors import OutOfMemoryError
from tests.runtime.stand_in.queues import Point, Queue

_ROUNDING = 512


def is_on_device(address):
    """The simulator's addresses are far above the ones that a process gets."""
    return bool(address >> 48)


class Simulator(sim.Simulator):
    def renew(self, address, size):
        """Put unwritten memory of another size at an address."""
        made = sim._Allocation("allocated", size, 1, sim.SECTOR_BYTES)
        self._table[address >> OFFSET_BITS] = made.row()
        self._allocations[address >> OFFSET_BITS] = made

    def read(self, address, size):
        self.copy_out((values := np.empty(size, "u1")).ctypes.data, address, size)
        return values


class Block(NamedTuple):
    """It belongs to the `queue` that was current when it was allocated. Work up to `busy` may use it."""

    address: int
    size: int
    queue: Queue
    busy: tuple[Point, ...] = ()

    @property
    def is_idle(self):
        return all(point.is_passed for point in self.busy)


class Heap:
    """A block is free when it is dropped, and at once serves a request of its size on its own stream.
    Blocks are never split. The simulator sees each change in that stream's order, with the exact size."""

    def __init__(self, card):
        self._card, self._lock = card, threading.RLock()
        self._blocks, self._free, self._changes, self._dropped = {}, {}, [], deque()

    def gpu_of(self, address):
        block = self._blocks.get(address >> OFFSET_BITS << OFFSET_BITS)
        return block and block.queue.gpu

    def free_bytes(self, gpu):
        self.tidy()
        return sum(block.size for block in list(self._free.values()) if block.queue.gpu == gpu)

    def total_bytes(self, gpu):
        return sum(block.size for block in list(self._blocks.values()) if block.queue.gpu == gpu)

    def free_all(self, gpu):
        with self._lock:
            self.tidy()
            for address in [address for address, block in self._free.items() if block.queue.gpu == gpu]:
                del self._free[address], self._blocks[address]

    def allocate(self, size, queue):
        rounded = -(-size // _ROUNDING) * _ROUNDING
        with self._lock:
            self.tidy()
            if fitting := [b.address for b in self._free.values() if self._serves(b, rounded, queue)]:
                self._changes.append((self._free.pop(address := min(fitting)), size))
                self.tidy()
            else:
                address = self._malloc(size, rounded, queue.gpu)
            self._blocks[address] = Block(address, rounded, queue)
        return address

    def _serves(self, block, size, queue):
        can_move = block.queue.gpu == queue.gpu and block.is_idle and not self._card.pool_for_each_stream
        return block.size == size and (block.queue is queue or can_move)

    def _malloc(self, size, rounded, gpu):
        card = self._card
        card.context()
        if self.total_bytes(gpu) + rounded > card.capacity:
            self.free_all(gpu)
        if self.total_bytes(gpu) + rounded > card.capacity or rounded > card.largest_block:
            raise OutOfMemoryError(rounded, self.total_bytes(gpu))
        with card.simulating:
            return card.sim.allocate("allocated", size, 1, False)

    def drop(self, address):
        """The collector may call this anywhere, so it takes no lock."""
        block = self._blocks[address]
        self._dropped.append(block._replace(busy=tuple(block.queue.end())))

    def tidy(self):
        """Let the simulator catch up with the streams."""
        with self._lock:
            while self._dropped:
                block = self._dropped.popleft()
                self._free[block.address] = block
                self._changes.append((block, 0))
            waiting = {}
            for block, size in self._changes:
                if block.is_idle and block.address not in waiting:
                    self._card.sim.renew(block.address, size)
                else:
                    waiting.setdefault(block.address, []).append((block, size))
            self._changes = [change for changes in waiting.values() for change in changes]
