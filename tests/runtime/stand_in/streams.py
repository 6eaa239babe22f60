"""CuPy's streams, events and graphs, which hold only CUDA's handles."""

import threading
import weakref

from tests.runtime.stand_in import errors, runtime
from tests.runtime.stand_in.c_types import typed
from tests.runtime.stand_in.card import LEGACY, PER_THREAD, Card, EventHandle, StreamHandle
from tests.runtime.stand_in.errors import Misuse, require
from tests.runtime.stand_in.queues import Queue


@typed
def get_current_stream(device_id: int = -1):
    card = Card.installed
    default = Stream.ptds if card.per_thread else Stream.null
    return card.local.streams.get(card.device() if device_id == -1 else device_id, default)


def ptr_of(stream=None):
    if stream is not None:
        return stream.ptr
    return get_current_stream().ptr or PER_THREAD * Card.installed.per_thread


def get_elapsed_time(start_event, end_event):
    card = Card.installed
    card.context()
    start, end = (card.find(event.ptr, EventHandle) for event in (start_event, end_event))
    are_usable = all(event.points and event.is_timed for event in (start, end))
    require(are_usable and start.gpu == end.gpu, errors.INVALID_HANDLE)
    require(start.times and end.times, errors.NOT_READY)
    return float(end.times[0] - start.times[0])


class Event:
    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.ptr, card = 0, Card.installed
        if interprocess and not disable_timing:
            raise ValueError("Timing must be disabled for interprocess events")
        self._handle = EventHandle(card.context(), not disable_timing)
        self.ptr = card.register(self._handle)

    @property
    def done(self):
        return runtime.eventQuery(self.ptr) == 0

    def record(self, stream=None):
        runtime.eventRecord(self.ptr, ptr_of(stream))

    def synchronize(self):
        runtime.eventSynchronize(self.ptr)


class Graph:
    def __init__(self, *args, **kwargs):
        raise NotImplementedError("a graph can only be made by a capture")

    def launch(self, stream=None):
        queue, alive = runtime.queue_of(ptr_of(stream)), weakref.ref(self)
        require(queue.gpu == self._gpu, errors.INVALID_VALUE)
        for kernel in self._kernels:
            queue.enqueue(*kernel)
        queue.enqueue(lambda: require(alive(), "a graph was destroyed while it ran", Misuse))


class Stream:
    def __init__(self, null=False, non_blocking=False, ptds=False, priority=None):
        if null or ptds:
            self.ptr, self.device_id = 0 if null else PER_THREAD, -1
            return
        card = Card.installed
        self._handle = StreamHandle(Queue(card, gpu := card.context(), blocking=not non_blocking))
        self.ptr, self.device_id = card.register(self._handle), gpu

    def __eq__(self, other):
        return isinstance(other, Stream) and self.ptr == other.ptr

    def __hash__(self):
        return self.ptr

    def __enter__(self):
        entry = runtime.getDevice(), self
        self.use()
        Card.installed.local.entered.append(entry)
        return self

    def __exit__(self, *args):
        """It goes back to the stream of the `with` around it, and so undoes any `use`."""
        local = Card.installed.local
        gpu, _ = local.entered.pop()
        if outer := [stream for its_gpu, stream in local.entered if its_gpu == gpu]:
            local.streams[gpu] = outer[-1]
        else:
            local.streams.pop(gpu, None)

    def use(self):
        if self.device_id not in (-1, gpu := runtime.getDevice()):
            raise RuntimeError(
                f"The device that the stream is created on ({self.device_id})"
                f" does not match with the current device ({gpu})"
            )
        Card.installed.local.streams[gpu] = self
        return self

    @property
    def pending(self):
        """For tests only."""
        return Card.installed.queue(self.ptr).pending

    @property
    def done(self):
        return runtime.streamQuery(self.ptr) == 0

    def synchronize(self):
        runtime.streamSynchronize(self.ptr)

    def record(self, event=None):
        runtime.eventRecord((event := event or Event()).ptr, self.ptr)
        return event

    def wait_event(self, event):
        runtime.queue_of(self.ptr).enqueue(lambda: None, after=event._handle.points)

    def begin_capture(self, mode=None):
        if self.ptr in (0, LEGACY):
            raise RuntimeError("cannot capture on the default (legacy) stream")
        queue = runtime.queue_of(self.ptr)
        require(not queue.blocking, "any thread's use of the legacy stream would spoil this capture", Misuse)
        require(queue.captured is None, errors.ILLEGAL_STATE)
        queue.captured, queue.capturer, queue.is_spoilt = [], threading.get_ident(), False

    def end_capture(self):
        card = Card.installed
        queue, graph = card.queue(self.ptr), Graph.__new__(Graph)
        graph._gpu, graph._kernels, queue.captured = queue.gpu, queue.captured, None
        card.context()
        require(graph._kernels is not None, errors.ILLEGAL_STATE)
        require(not queue.is_spoilt, errors.CAPTURE_INVALIDATED)
        card.captures += 1
        card.graphs.add(graph)
        return graph


Stream.null, Stream.ptds = Stream(null=True), Stream(ptds=True)
