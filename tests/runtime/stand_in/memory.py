"""CuPy's pointers and its pool."""

import weakref

import numpy as np

from tests.runtime.stand_in import runtime
from tests.runtime.stand_in.c_types import convert, ptrdiff_t, size_t, typed
from tests.runtime.stand_in.card import Card
from tests.runtime.stand_in.errors import modelled
from tests.runtime.stand_in.streams import ptr_of


class BaseMemory:
    """Pending work does not keep it alive."""

    ptr = size = device_id = 0
    _mirror = None


class MemoryPointer:
    @typed
    def __init__(self, mem: BaseMemory, offset: ptrdiff_t):
        assert mem.ptr != 0 or offset == 0
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __int__(self):
        return self.ptr

    def __add__(x, y):
        return MemoryPointer(x.mem, x.ptr - x.mem.ptr + convert(ptrdiff_t, y))

    @property
    def device(self):
        return runtime.Device(self.device_id)

    @typed
    def memset_async(self, value: int, size: size_t, stream=None):
        sim, address, ptr = Card.installed.sim, self.ptr, ptr_of(stream)

        def fill():
            values = np.full(size, value & 255, "u1")
            sim.copy_in(address, values.ctypes.data, size)

        if size:
            runtime.queue_of(ptr).enqueue(fill)


def alloc(size):
    card, memory = Card.installed, BaseMemory()
    memory.size, memory.device_id = convert(size_t, size), card.device()
    if memory.size:
        memory.ptr = card.heap.allocate(memory.size, card.queue(ptr_of()))
        weakref.finalize(memory, card.heap.drop, memory.ptr).atexit = False
    return MemoryPointer(memory, 0)


class MemoryPool:
    """Each is the default pool, and tells of the current GPU."""

    def free_bytes(self):
        return Card.installed.heap.free_bytes(runtime.getDevice())

    def total_bytes(self):
        return Card.installed.heap.total_bytes(runtime.getDevice())

    def used_bytes(self):
        return self.total_bytes() - self.free_bytes()

    def free_all_blocks(self, stream=None):
        modelled(stream is None)
        Card.installed.heap.free_all(runtime.getDevice())


def get_default_memory_pool():
    return MemoryPool()
