"""What the names in a pasted Numba kernel mean here, with or without Numba installed."""

from __future__ import annotations

import types
from typing import Any

import numpy as np

_TYPES = "int8 int16 int32 int64 intp uint8 uint16 uint32 uint64 uintp float32 float64 complex64 complex128"
_NAMES = {"prange": range, "boolean": np.bool_} | {name: getattr(np, name) for name in _TYPES.split()}


def stand_in(name: str) -> Any:
    """For the module `numba` or a name in it; None if a kernel's body has no use for that."""
    return types.SimpleNamespace(**_NAMES) if name == "numba" else _NAMES.get(name)


def plain(thing: Any) -> Any:
    """`range` for Numba's `prange`, NumPy's type for one of Numba's, and anything else as it is."""
    if str(getattr(thing, "__module__", "")).partition(".")[0] != "numba":
        return thing
    name = getattr(thing, "__name__", None) or str(thing)
    return _NAMES.get("boolean" if name == "bool" else name, thing)
