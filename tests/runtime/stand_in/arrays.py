"""CuPy's arrays. Copies and assignments are work on the current stream. Arithmetic waits for that stream,
and is NumPy's."""

import mmap
import operator
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tests.runtime.stand_in import runtime
from tests.runtime.stand_in.c_types import convert, typed
from tests.runtime.stand_in.card import LEGACY, Card
from tests.runtime.stand_in.errors import modelled
from tests.runtime.stand_in.memory import MemoryPointer, alloc
from tests.runtime.stand_in.streams import get_current_stream, ptr_of

CUDA_MEMORY = 2


class _Window(NamedTuple):
    """`view` is an array's layout over a mirror of its memory, which lies `shift` bytes below that."""

    view: np.ndarray
    shift: int

    def read(self):
        low, high = byte_bounds(self.view)
        if self.view.size:
            Card.installed.sim.copy_out(low, low + self.shift, high - low)
        return self.view

    def write(self, values):
        self.read()[...] = values
        low, high = byte_bounds(self.view)
        if self.view.size:
            Card.installed.sim.copy_in(low + self.shift, low, high - low)


class Flags:
    def __init__(self, c_contiguous, f_contiguous, owndata):
        self.c_contiguous, self.f_contiguous, self.owndata = c_contiguous, f_contiguous, owndata


class Capsule:
    """What `__dlpack__` gives, to be used once."""

    def __init__(self, array):
        self.array = array


def _layout(name):
    return property(lambda self: getattr(self._window.view, name))


class ndarray:
    dtype, shape, strides, ndim = map(_layout, ("dtype", "shape", "strides", "ndim"))
    size, itemsize, nbytes = map(_layout, ("size", "itemsize", "nbytes"))

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        modelled(memptr is not None or strides is None)
        if memptr is None:
            if np.dtype(dtype).kind not in "biufc":
                raise ValueError(f"Unsupported dtype {np.dtype(dtype)}")
            memptr = alloc(np.broadcast_to(np.empty((), dtype), shape).nbytes)
        memory = convert(MemoryPointer, memptr, "memptr").mem
        # Mapped, so that it costs nothing until it is used, and tracemalloc does not count it.
        if memory._mirror is None:
            memory._mirror = mmap.mmap(-1, max(1, memory.size), mmap.MAP_PRIVATE)
        view = np.ndarray(shape, dtype, memory._mirror, memptr.ptr - memory.ptr, strides, order)
        self.data, self._window, self._owns = memptr, _Window(view, memptr.ptr - view.ctypes.data), True

    def _viewed(self, view):
        modelled(not view.flags.owndata and np.may_share_memory(view, self._window.view) == bool(view.size))
        made, offset = ndarray.__new__(ndarray), view.ctypes.data - self._window.view.ctypes.data
        made.data = self.data + offset * bool(view.size)
        made._window, made._owns = self._window._replace(view=view), False
        return made

    @property
    def device(self):
        return self.data.device

    @property
    def flags(self):
        flags = self._window.view.flags
        return Flags(flags.c_contiguous, flags.f_contiguous, self._owns)

    @property
    def T(self):
        return self._viewed(self._window.view.T)

    @property
    def real(self):
        return self._viewed(self._window.view.real) if self.dtype.kind == "c" else self

    def view(self, dtype=None, type=None):
        modelled(type is None)
        return self._viewed(self._window.view.view(self.dtype if dtype is None else dtype))

    def reshape(self, *shape, order="C", copy=None):
        modelled(order == "C" and copy is None)
        whole = self if self.flags.c_contiguous else self.copy()
        return whole._viewed(whole._window.view.reshape(*shape))

    def __len__(self):
        return len(self._window.view)

    def __bool__(self):
        return bool(self.get())

    def __getitem__(self, slices):
        slices = slices if isinstance(slices, tuple) else (slices,)
        modelled(all(s is None or s is ... or isinstance(s, int | np.integer | slice) for s in slices))
        return self._viewed(self._window.view[slices if ... in slices else (*slices, ...)])

    def __setitem__(self, slices, value):
        _require_here(self, value)
        if isinstance(value, ndarray):
            np.broadcast_to(value._window.view, (target := self[slices]).shape)
            target._assign(value._window.read)
        elif np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        else:
            self[slices]._assign(np.array(value).copy)

    def _assign(self, values):
        window = self._window
        runtime.queue_of(ptr_of()).enqueue(lambda: window.write(values()))
        return self

    def copy(self, order="C"):
        modelled(order in ("C", "F"))
        return ndarray(self.shape, self.dtype, order=order)._assign(self._window.read)

    def __deepcopy__(self, memo):
        with self.device:
            return self.copy()

    def get(self, stream=None, order="C", out=None, blocking=True):
        modelled(out is None and blocking)
        stream = stream or get_current_stream()
        with runtime.visiting(self.data.device_id):
            stream.synchronize()
            Card.installed.heap.tidy()
            return self._window.read().copy(order)

    def mean(self, axis=None, dtype=None, out=None, keepdims=False):
        return _apply(np.mean, self, axis=axis, dtype=dtype, out=out, keepdims=keepdims)

    def std(self, axis=None, dtype=None, out=None, ddof=0, keepdims=False):
        return _apply(np.std, self, axis=axis, dtype=dtype, out=out, ddof=ddof, keepdims=keepdims)

    def __array__(self, dtype=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        modelled(method == "__call__")
        return _apply(ufunc, *inputs, out=kwargs.pop("out", [None])[0], **kwargs)

    def __dlpack_device__(self):
        return CUDA_MEMORY, self.data.device_id

    @typed
    def __dlpack__(self, *, stream=None, max_version: tuple = None, dl_device=None, copy=None):  # noqa: RUF013
        modelled(dl_device is None and not copy)
        current = get_current_stream()
        if stream != -1 and (stream or LEGACY) != (current.ptr or LEGACY):
            runtime.queue_of(stream or LEGACY).enqueue(lambda: None, after=current.record()._handle.points)
        return Capsule(self)


def _add_operator(name):
    function = getattr(operator, name)
    setattr(ndarray, f"__{name}__", lambda self, other: _apply(function, self, other))
    setattr(ndarray, f"__r{name}__", lambda self, other: _apply(function, other, self))
    if name != "matmul":
        setattr(ndarray, f"__i{name}__", lambda self, other: _apply(function, self, other, out=self))


for _name in ("add", "sub", "mul", "truediv", "matmul"):
    _add_operator(_name)
ndarray.__eq__ = lambda self, other: _apply(operator.eq, self, other)
ndarray.__ne__ = lambda self, other: _apply(operator.ne, self, other)
ndarray.__hash__ = None


def _require_here(*values):
    """These GPUs cannot reach each other's memory."""
    for value in values:
        if isinstance(value, ndarray) and value.data.device_id != runtime.getDevice():
            raise ValueError(
                f"The device where the array resides ({value.data.device_id}) is different from the current"
                f" device ({runtime.getDevice()}). Peer access is unavailable between these devices."
            )


def _apply(function, *inputs, out=None, **options):
    if any(isinstance(value, np.ndarray) for value in inputs):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    _require_here(*inputs, out)
    result = asarray(function(*(v.get() if isinstance(v, ndarray) else v for v in inputs), **options))
    if out is None:
        return result
    out[...] = result
    return out


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    modelled(order in (None, "C") and copy is None and not blocking)
    if isinstance(a, ndarray):
        modelled(dtype is None and order is None)
        return a if a.data.device_id == runtime.getDevice() else a.copy()
    values = np.array(a, dtype)
    is_fortran = order is None and values.flags.fnc
    return ndarray(values.shape, values.dtype, order="F" if is_fortran else "C")._assign(lambda: values)


def shares_memory(a, b, max_work=None):
    """CuPy lists and sorts the address of every element on the GPU, and waits for the answer."""
    Card.installed.shares_memory_calls += 1
    if max_work not in (None, "MAY_SHARE_EXACT", "MAY_SHARE_BOUNDS"):
        raise NotImplementedError("Not supported for integer `max_work`.")
    if max_work == "MAY_SHARE_BOUNDS":
        return np.may_share_memory(a._window.view, b._window.view)
    get_current_stream().synchronize()
    return np.shares_memory(a._window.view, b._window.view)


def matmul(x1, x2, /, out=None, **kwargs):
    return _apply(np.matmul, x1, x2, out=out, **kwargs)


def minimum(x1, x2, /, out=None, *, casting="same_kind", dtype=None):
    return _apply(np.minimum, x1, x2, out=out, casting=casting, dtype=dtype)


def tril(m, k=0):
    return _apply(np.tril, m, k=k)


def triu(m, k=0):
    return _apply(np.triu, m, k=k)


def cholesky(a):
    return _apply(np.linalg.cholesky, a)
