"""The arrays that a caller passes: NumPy's, or anything with DLPack, on the host or on the GPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from polymagic.loops.types import Type
from polymagic.runtime import cuda

# DLPack's numbers for CUDA memory and for managed memory.
_ON_GPU = (2, 13)
_OVERLAP_EFFORT = 100_000


@dataclass(frozen=True)
class View:
    """`array` is NumPy's, or CuPy's if it is `on_device`. It shares memory with what the caller passed."""

    name: str
    array: Any
    on_device: bool = False
    writable: bool = True

    @property
    def address(self) -> int:
        return int(self.array.data.ptr if self.on_device else self.array.__array_interface__["data"][0])

    @property
    def is_dense(self) -> bool:
        """Whether native code can use it in place."""
        return bool(self.array.flags.c_contiguous and self.address % self.array.itemsize == 0)

    def overlaps(self, other: View) -> bool:
        if self.on_device != other.on_device:
            return False
        if self.on_device:
            return bool(cuda.cupy().shares_memory(self.array, other.array))
        try:
            return bool(np.shares_memory(self.array, other.array, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def overlaps_itself(self) -> bool:
        """Whether two of its indices may be one element, as in a broadcast array."""
        reach = self.array.itemsize
        for stride, length in sorted(zip(map(abs, self.array.strides), self.array.shape, strict=True)):
            if length > 1 and stride < reach:
                return bool(self.array.size)
            reach += stride * (length - 1)
        return False


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray) or hasattr(value, "__dlpack__")


def view(name: str, value: Any) -> View:
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(
            f"`{name}` is a masked array, whose mask would be ignored; pass {name}.filled() or {name}.data"
        )
    if isinstance(value, np.ndarray):
        return View(name, value.view(np.ndarray), writable=value.flags.writeable)
    if not is_array(value):
        raise TypeError(
            f"`{name}` must be an array, not {type(value).__name__}; make one with np.array({name})"
        )
    try:
        if value.__dlpack_device__()[0] in _ON_GPU:
            # CuPy has no read-only arrays, and those of JAX must never change.
            return View(
                name, cuda.cupy().from_dlpack(value), True, not type(value).__module__.startswith("jax")
            )
        return view(name, np.from_dlpack(value))
    except BufferError as error:
        raise TypeError(f"`{name}` cannot be shared through DLPack: {error}") from error


def element_type(name: str, dtype: np.dtype[Any]) -> Type:
    if not dtype.isnative or dtype.kind not in "biuf" or (dtype.kind == "f" and dtype.itemsize not in (4, 8)):
        raise TypeError(
            f"`{name}` has dtype {dtype}, which is not supported; convert it with {name}.astype(...)"
        )
    return Type(dtype.kind, 1 if dtype.kind == "b" else 8 * dtype.itemsize)  # type: ignore[arg-type]
