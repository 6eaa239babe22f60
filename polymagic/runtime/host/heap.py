"""The blocks of memory that a call has allocated for views to point into (see heap.ll)."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from typing import Any

from polymagic.codegen.abi import Slot
from polymagic.runtime.host import library

_HEAP = int(Slot.HEAP)
_WORDS = ctypes.cast(8, ctypes.POINTER(ctypes.c_int64))  # the word at `a` is item `a // 8 - 1`


# A block's address and size, and the object that its memory lasts as long as.
Block = tuple[int, int, object]


@functools.cache
def _take() -> Any:
    return ctypes.PYFUNCTYPE(ctypes.py_object)(library.address("take"))


def extents(state: Any) -> Iterator[tuple[int, int]]:
    """The address and the size of each block in the heap of a call's state."""
    start = state[_HEAP]
    while start:
        yield start, _WORDS[start // 8 - 3]
        start = _WORDS[start // 8 - 2]


def taken(state: Any) -> list[Block]:
    """Empty the heap into objects that own its blocks."""
    blocks, take = [], _take()
    while start := state[_HEAP]:
        blocks.append((start, _WORDS[start // 8 - 3], take(state)))
    return blocks
