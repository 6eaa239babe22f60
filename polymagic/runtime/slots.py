"""Numbers as generated code passes them: each in the low bytes of a 64-bit slot."""

from __future__ import annotations

import functools
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from polymagic.ir.types import Type


def layout(types: Iterable[Type]) -> struct.Struct:
    """The packing of slots of these types, one after another. Packing refuses a number that does not fit."""
    letters = {"b": "?", "i": "bh i   q", "u": "BH I   Q", "f": " e f   d"}
    return struct.Struct("<" + "".join(f"{letters[t.kind][t.size - 1]}{8 - t.size}x" for t in types))


def picker(places: Sequence[int]) -> Callable[[Any], tuple[Any, ...]]:
    """Make a function that gives the items at these places, always as a tuple."""
    if len(places) > 1:
        return operator.itemgetter(*places)
    return (lambda items: (items[places[0]],)) if places else lambda items: ()


@functools.lru_cache(maxsize=1024)
def from_slot(word: int, dtype: str) -> np.generic:
    """A slot's word as a NumPy scalar, cached since most arguments repeat from launch to launch."""
    return np.frombuffer(word.to_bytes(8, "little", signed=True), dtype, 1)[0]  # type: ignore[no-any-return]


def slot_mask(type: Type) -> int:
    """The bits of a slot that hold a value of this type. The others may be anything."""
    return -1 if type.size == 8 else (1 << 8 * type.size) - 1
