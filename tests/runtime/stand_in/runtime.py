"""`cupy.cuda.runtime`, and `cupy.cuda.Device`."""

from contextlib import contextmanager

from tests.runtime.stand_in import errors
from tests.runtime.stand_in.c_types import convert, intptr_t, size_t, typed
from tests.runtime.stand_in.card import LEGACY, PER_THREAD, Card, EventHandle
from tests.runtime.stand_in.errors import CUDARuntimeError, modelled, require
from tests.runtime.stand_in.heap import is_on_device

API = """
    cudaDevAttrKernelExecTimeout cudaDevAttrMultiProcessorCount deviceGetAttribute deviceSynchronize
    driverGetVersion eventQuery eventRecord eventSynchronize getDevice getDeviceCount getDeviceProperties
    memGetInfo memcpyAsync memcpyDefault memcpyDeviceToDevice memcpyDeviceToHost memcpyHostToDevice setDevice
    streamLegacy streamPerThread streamQuery streamSynchronize
""".split()

cudaDevAttrMultiProcessorCount, cudaDevAttrKernelExecTimeout = 16, 17
memcpyHostToDevice, memcpyDeviceToHost, memcpyDeviceToDevice, memcpyDefault = 1, 2, 3, 4
streamLegacy, streamPerThread = LEGACY, PER_THREAD

_PROCESSORS = 132


def _require_gpu(device):
    getDevice()
    require(0 <= device < Card.installed.gpus, errors.INVALID_DEVICE)


def driverGetVersion():
    return 13000


def getDeviceCount():
    """A forked child gets the count that its parent found."""
    Card.installed.initialize()
    return Card.installed.gpus


def getDevice():
    return Card.installed.device()


@typed
def setDevice(device: int):
    """Since CUDA 12 this makes a context."""
    _require_gpu(device)
    Card.installed.local.device = device
    Card.installed.contexts.add(device)


@typed
def getDeviceProperties(device: int):
    _require_gpu(device)
    return {"name": b"stand-in", "major": 9, "minor": 0, "totalGlobalMem": Card.installed.capacity}


@typed
def deviceGetAttribute(attrib: int, device: int):
    _require_gpu(device)
    modelled(attrib in (cudaDevAttrMultiProcessorCount, cudaDevAttrKernelExecTimeout))
    return _PROCESSORS if attrib == cudaDevAttrMultiProcessorCount else int(Card.installed.watchdog)


def memGetInfo():
    card = Card.installed
    return max(0, card.capacity - card.heap.total_bytes(card.context())), card.capacity


def queue_of(stream):
    Card.installed.context()
    return Card.installed.queue(stream)


@typed
def memcpyAsync(dst: intptr_t, src: intptr_t, size: size_t, kind: int, stream: intptr_t):
    """With pageable memory it may block or not, so it gives the worst of both: a copy to the host waits
    for all before it, yet no copy has read or written anything when this returns."""
    queue, sim = queue_of(stream), Card.installed.sim
    direction = is_on_device(dst) * memcpyHostToDevice + is_on_device(src) * memcpyDeviceToHost
    if not size:
        return
    require(dst and src and kind in (memcpyDefault, direction), errors.INVALID_VALUE)
    modelled(direction)

    def copy():
        if direction == memcpyDeviceToDevice:
            between = sim.read(src, size)
            sim.copy_in(dst, between.ctypes.data, size)
        else:
            (sim.copy_in if direction == memcpyHostToDevice else sim.copy_out)(dst, src, size)

    if direction == memcpyDeviceToHost:
        streamSynchronize(stream)
    queue.enqueue(copy)


def _stream_end(stream):
    (queue := queue_of(stream)).outside_capture()
    return queue.end()


def _event_end(event):
    Card.installed.context()
    return Card.installed.find(event, EventHandle).points


def _query(end, handle):
    """CuPy does not check these statuses, but returns them."""
    card = Card.installed
    try:
        card.advance(points := end(handle))
    except CUDARuntimeError as error:
        return error.status
    return card.lost or (0 if all(point.is_passed for point in points) else errors.NOT_READY)


@typed
def streamQuery(stream: intptr_t):
    return _query(_stream_end, stream)


@typed
def eventQuery(event: intptr_t):
    return _query(_event_end, event)


@typed
def streamSynchronize(stream: intptr_t):
    Card.installed.wait(_stream_end(stream))


@typed
def eventSynchronize(event: intptr_t):
    Card.installed.wait(_event_end(event))


def deviceSynchronize():
    card = Card.installed
    gpu = card.context()
    card.wait([point for queue in card.streams if queue.gpu == gpu for point in queue.end()])


@typed
def eventRecord(event: intptr_t, stream: intptr_t):
    card, queue, times = Card.installed, queue_of(stream), []
    handle = card.find(event, EventHandle)
    require(handle.gpu == queue.gpu, errors.INVALID_HANDLE)
    handle.points, handle.times = [queue.enqueue(lambda: times.append(card.clock))], times


@contextmanager
def visiting(device):
    """How CuPy works on an object's own GPU, which makes a context on the current one too."""
    previous = getDevice()
    try:
        setDevice(device)
        yield
    finally:
        setDevice(previous)


class Device:
    def __init__(self, device=None):
        self.id = getDevice() if device is None else convert(int, int(device))

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and self.id == other.id

    def __enter__(self):
        Card.installed.local.devices.append(previous := getDevice())
        if previous != self.id:
            setDevice(self.id)
        return self

    def __exit__(self, *args):
        setDevice(Card.installed.local.devices.pop())

    def use(self):
        setDevice(self.id)
        return self

    def synchronize(self):
        with visiting(self.id):
            deviceSynchronize()

    @property
    def compute_capability(self):
        if self.id not in (known := Card.installed.capabilities):
            with visiting(self.id):
                known[self.id] = "90"
        return known[self.id]

    @property
    def attributes(self):
        names = (name for name in API if name.startswith("cudaDevAttr"))
        return {n.removeprefix("cudaDevAttr"): deviceGetAttribute(globals()[n], self.id) for n in names}
