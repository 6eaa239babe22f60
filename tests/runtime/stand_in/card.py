"""The driver and its GPUs, and all that a test can see or set of them."""

import _thread
import itertools
import math
import os
import threading
import time
import weakref

from polymagic.errors import DeviceError
from tests.runtime.stand_in import errors
from tests.runtime.stand_in.errors import CUDARuntimeError, Misuse, require
from tests.runtime.stand_in.heap import Heap, Simulator
from tests.runtime.stand_in.queues import Queue

LEGACY, PER_THREAD = 1, 2


class _Thread(threading.local):
    """What CUDA and CuPy keep for each thread. Streams and queues are by GPU."""

    def __init__(self):
        self.device, self.devices, self.initialized = 0, [], set()
        self.streams, self.entered, self.queues = {}, [], {}


class Card:
    """To read:

    contexts              the GPUs on which a context was made
    pending               how many pieces of work have yet to run, on all `streams`
    most_pending          the most kernels that ever waited on one stream
    executed, captures    how many kernels ran, and how many graphs were made; `graphs` has those alive
    shares_memory_calls   how often `cupy.shares_memory` was called

    To set, besides `lose` and `hold`:

    after_kernel          called when each kernel has run
    capacity              the bytes of each GPU
    largest_block         an allocation past this fails though memory is free, as when it is fragmented
    watchdog              whether the GPUs limit a kernel's time, as those with a display do
    pool_for_each_stream  as in CuPy, no block serves another stream; otherwise an idle one does
    """

    installed = None

    def __init__(self, gpus, per_thread):
        self.gpus, self.per_thread, self.local = gpus, per_thread, _Thread()
        self.sim, self.simulating, self.sources, self.heap = Simulator(), threading.Lock(), {}, Heap(self)
        self.numbers, self.handles = itertools.count(16), weakref.WeakValueDictionary()
        self.streams, self.graphs, self.contexts = [], weakref.WeakSet(), set()
        self.legacies = [Queue(self, gpu) for gpu in range(gpus)]
        self.legacy = self.legacies[0]
        self.clock = self.captures = self.executed = self.most_pending = self.shares_memory_calls = 0
        self.after_kernel = lambda: None
        self.capacity, self.largest_block = 1 << 30, math.inf
        self.watchdog = self.pool_for_each_stream = False
        self.lost, self.hung, self.capabilities = 0, False, {}
        self._process = self._hold = self._held = None

    @property
    def pending(self):
        return sum(len(queue.pending) for queue in self.streams)

    def lose(self, status):
        """From now on, whatever needs a context fails with this status. Pending work never runs."""
        self.lost = status
        self._drop_all()

    def hold(self, patience=20.0):
        """The next kernel runs until the word at its first argument is set. The answer is an event of
        Python's, for when it has begun. If nothing stops it in `patience` seconds, the card has `hung`."""
        self._hold = threading.Event(), patience
        return self._hold[0]

    def is_held(self, work):
        if self._hold:
            (begun, patience), self._hold = self._hold, None
            self._held = work, time.monotonic() + patience
            begun.set()
        held, deadline = self._held or (None, None)
        if held is not work or self.sim.read(work.flag, 8).any():
            return False
        if time.monotonic() > deadline:
            self.hung = True
            self._drop_all()
            raise Misuse("nothing set the stop flag of a kernel that never ends")
        return True

    def _drop_all(self):
        for queue in self.streams:
            queue.drop()

    def initialize(self):
        """Whether CUDA works in this process, as it does not in a fork of one that had used it."""
        self._process = self._process or os.getpid()
        return self._process == os.getpid()

    def device(self):
        require(self.initialize(), errors.NOT_INITIALIZED)
        return self.local.device

    def context(self, error=CUDARuntimeError):
        """The calling thread's GPU, for a call that needs a context on it."""
        require(self.initialize(), errors.NOT_INITIALIZED, error)
        self.contexts.add(self.local.device)
        require(not self.lost, self.lost, error)
        return self.local.device

    def ensure_context(self):
        """CuPy does this before it calls the driver, once for each thread and GPU."""
        if self.device() not in self.local.initialized:
            self.local.initialized.add(self.context())

    def register(self, resource):
        self.handles[handle := next(self.numbers)] = resource
        return handle

    def find(self, handle, kind):
        if not isinstance(resource := self.handles.get(handle), kind):
            raise Misuse(f"{handle} is not the handle of a live {kind.__name__}")
        return resource

    def queue(self, ptr):
        """What a stream's handle means to the calling thread."""
        gpu, own = self.device(), self.local.queues
        if ptr == PER_THREAD:
            return own.get(gpu) or own.setdefault(gpu, Queue(self, gpu))
        return self.legacies[gpu] if ptr in (0, LEGACY) else self.find(ptr, StreamHandle).queue

    def outside_capture(self):
        if any(q.captured is not None and q.capturer == threading.get_ident() for q in self.streams):
            raise Misuse("a module is loaded during a capture")

    def execute(self, gpu, module, name, grid, block, args):
        if any(self.heap.gpu_of(int(arg)) not in (None, gpu) for arg in args if arg.dtype == "u8"):
            self.lose(errors.ILLEGAL_ADDRESS)
            return
        try:
            with self.simulating:
                self.sim.launch(module, name, grid, block, args)
        except DeviceError:
            self._drop_all()
            raise
        self.executed += 1
        self.after_kernel()

    def advance(self, points):
        """Run one piece of work towards these points. If they are held up, other streams go on."""
        queues = [point.queue for point in points if not point.is_passed]
        return not queues or any(queue.step() for queue in (*queues, *self.streams))

    def wait(self, points):
        """As in any call into C, an interrupt does not end a wait for a kernel, but comes after it."""
        interrupted = False
        try:
            while not all(point.is_passed for point in points):
                try:
                    while not self.advance(points):
                        time.sleep(0.001)
                except KeyboardInterrupt:
                    interrupted = True
        finally:
            if interrupted:
                _thread.interrupt_main()
        self.context()


class StreamHandle:
    """It dies with its stream, whose pending work outlives it."""

    def __init__(self, queue):
        self.queue = queue


class EventHandle:
    def __init__(self, gpu, is_timed):
        self.gpu, self.is_timed = gpu, is_timed
        # Of the latest record: its place, and the clock once that is passed.
        self.points, self.times = [], []
