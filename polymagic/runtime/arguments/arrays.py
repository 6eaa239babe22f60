"""The arrays that a caller passes: NumPy's, or anything with DLPack, on the host or on the GPU."""

from __future__ import annotations

import ctypes
import functools
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.ma import MaskedArray
from numpy.typing import NDArray

from polymagic.frontends.entry import is_array
from polymagic.runtime.device import cuda

# DLPack's numbers for CUDA memory and for managed memory.
_ON_GPU = (2, 13)
_OVERLAP_EFFORT = 100_000
# NumPy's C ABI has an array's address straight after the object's header. `.ctypes` takes ten times as long.
ADDRESSES = ctypes.cast(object.__basicsize__, ctypes.POINTER(ctypes.c_int64))


def address_of(array: NDArray[Any]) -> int:
    return int(ADDRESSES[id(array) >> 3])


def array_at(
    address: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, writable: bool, owner: object
) -> NDArray[Any]:
    """Make a NumPy array over the memory at an address, which its `owner` keeps alive."""
    data = address, not writable
    interface = {"data": data, "shape": shape, "strides": strides, "typestr": dtype.str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=owner))


@dataclass(frozen=True)
class View:
    """An array argument, on the host or on a GPU.

    `array` is NumPy's, or CuPy's if it is `on_device`. Unless it `is_copy`, it shares memory with the
    `original` that the caller passed. If that `is_complex`, its last dimension has the two parts.
    """

    name: str
    array: Any
    on_device: bool = False
    writable: bool = True
    original: Any = None
    is_complex: bool = False
    is_copy: bool = False

    @functools.cached_property
    def address(self) -> int:
        return int(self.array.data.ptr) if self.on_device else address_of(self.array)

    @property
    def first(self) -> int:
        """The address of the first byte that it covers."""
        return self.address + sum(min(0, stride * (n - 1)) for stride, n in self._steps())

    @property
    def last(self) -> int:
        """The address after the last byte that it covers."""
        reach = sum(max(0, stride * (n - 1)) for stride, n in self._steps()) + self.array.itemsize
        return int(self.address + (reach if self.array.size else 0))

    def _steps(self) -> list[tuple[int, int]]:
        return list(zip(self.array.strides, self.array.shape, strict=True)) if self.array.size else []

    @property
    def alignment(self) -> int:
        return int(self.array.itemsize // (1 + (self.array.dtype.kind == "c")))

    @property
    def is_aligned(self) -> bool:
        return all(value % self.alignment == 0 for value in (self.address, *self.array.strides))

    @property
    def is_dense(self) -> bool:
        return bool(self.array.flags.c_contiguous) and self.is_aligned

    def as_reals(self) -> View:
        pairs = self.array[..., None].view(self.array.real.dtype)
        return replace(self, array=pairs, is_complex=True)

    def overlaps(self, other: View) -> bool:
        if self.on_device != other.on_device or max(self.first, other.first) >= min(self.last, other.last):
            return False
        try:
            return bool(np.shares_memory(self._outline(), other._outline(), max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def _outline(self) -> NDArray[Any]:
        """A NumPy array with the same addresses, for tests of overlap and never to be read.

        CuPy would sort them all on the GPU.
        """
        return array_at(
            self.address, self.array.shape, self.array.strides, self.array.dtype, False, self.array
        )

    def overlaps_itself(self) -> bool:
        """Whether two of its indices may be one element, as in a broadcast array."""
        reach = self.array.itemsize
        for stride, length in sorted(zip(map(abs, self.array.strides), self.array.shape, strict=True)):
            if length > 1 and stride < reach:
                return bool(self.array.size)
            reach += stride * (length - 1)
        return False


def view(name: str, value: Any) -> View:
    if isinstance(value, View):
        return value
    if isinstance(value, np.matrix):
        raise TypeError(f"`{name}` is an np.matrix, whose rows are not an array's; pass np.asarray({name})")
    if isinstance(value, MaskedArray):
        raise TypeError(
            f"`{name}` is a masked array, whose mask would be ignored; pass {name}.filled() or {name}.data"
        )
    if isinstance(value, np.ndarray):
        return View(name, value.view(np.ndarray), writable=value.flags.writeable, original=value)
    if not is_array(value):
        raise TypeError(
            f"`{name}` must be an array, not {type(value).__name__}; make one with np.array({name})"
        )
    try:
        if value.__dlpack_device__()[0] in _ON_GPU:
            with cuda.reporting() as cupy:
                array = value if type(value) is cupy.ndarray else cupy.from_dlpack(value)
            # CuPy has no read-only arrays, and those of JAX must never change.
            return View(name, array, True, not type(value).__module__.startswith("jax"), value)
        return replace(view(name, np.from_dlpack(value)), original=value)
    except BufferError as error:
        raise TypeError(f"`{name}` cannot be shared through DLPack: {error}") from error
