"""What the names in a pasted Numba kernel mean here, with or without Numba installed."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

_TYPES = "int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 uintp float32 float64 complex64 complex128"
_NAMES = {"prange": range, "boolean": np.bool_} | {name: getattr(np, name) for name in _TYPES.split()}

# Options of `jit` under which the function's own result is still a right one. A signature or `locals`
# converts numbers, and `error_model` decides what a division by zero gives.
HARMLESS = frozenset(
    {"nopython", "parallel", "cache", "nogil", "fastmath", "boundscheck", "inline", "forceinline", "debug",
     "forceobj", "looplift"}
)  # fmt: skip
HINT = "Leave out the signature, `locals` and `error_model`, and cast in the function, as in np.float32(x)."


def jit(function: Any = None, /, **options: Any) -> Any:
    """Stands in for Numba's `jit` and `njit`."""
    if not (isinstance(function, types.FunctionType | None) and options.keys() <= HARMLESS):
        raise TypeError(f"Numba is not installed, and this use of `jit` may change the result. {HINT}")
    return function or jit


def stand_in(name: str) -> Any:
    """A substitute for the module `numba` or a name in it, or None if a kernel has no use for that."""
    names = _NAMES | {"jit": jit, "njit": jit}
    return types.SimpleNamespace(**names) if name == "numba" else names.get(name)


def is_plain_dispatcher(thing: Any) -> bool:
    """Whether Numba's `jit` made an object, with only harmless options and no signature.

    A signature turns off compiling for other types.
    """
    if (type(thing).__module__, type(thing).__name__) != ("numba.core.registry", "CPUDispatcher"):
        return False
    return (
        getattr(thing, "_can_compile", False) and not thing.locals and thing.targetoptions.keys() <= HARMLESS
    )


def is_cuda_dispatcher(thing: Any) -> bool:
    """Whether Numba's `cuda.jit` made an object, for a GPU or for its own simulator."""
    return type(thing).__name__ in ("CUDADispatcher", "FakeCUDAKernel") and hasattr(thing, "py_func")


def plain(thing: Any) -> Any:
    """`range` for Numba's `prange`, NumPy's type for one of Numba's, and anything else as it is."""
    if str(getattr(thing, "__module__", "")).partition(".")[0] != "numba":
        return thing
    name = getattr(thing, "__name__", None) or str(thing)
    return _NAMES.get("boolean" if name == "bool" else name, thing)
