"""NumPy's random generators as memory that compiled code can draw from."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

# The C interface of a bit generator, `bitgen_t`, is a pointer to its state and four to its functions.
_WORDS = 5


class Stream(np.ndarray):
    """An array over the C interface of a `bit_generator`, which is what NumPy's own C functions take."""

    bit_generator: Any

    def snapshot(self) -> Callable[[], None]:
        """A function that puts the generator back into its present state."""
        return functools.partial(setattr, self.bit_generator, "state", self.bit_generator.state)


def _memory(owner: object, address: int, size: int) -> Any:
    (memory := (ctypes.c_char * size).from_address(address)).owner = owner  # type: ignore[attr-defined]
    return memory


def stream(bit_generator: Any) -> Stream:
    memory = _memory(bit_generator, bit_generator.ctypes.bit_generator.value, 8 * _WORDS)
    (found := Stream(_WORDS, np.uint64, memory)).bit_generator = bit_generator
    return found


def random_module() -> Any:
    """`numpy.random`, or None if nothing has needed it yet."""
    return sys.modules.get("numpy.random")


def global_generator() -> Any:
    """The `RandomState` behind `np.random.rand` and its kind."""
    return np.random.rand.__self__  # type: ignore[attr-defined]


@functools.cache
def _offset_of_spare() -> int | None:
    """Where a `RandomState` keeps its spare normal number: an `int` that says if it has one, then the number.

    No interface tells that, so it is looked for in one that has been given a known number.
    """
    probe, number = np.random.RandomState(0), 0.123456789012345
    state: Any = probe.get_state(legacy=False)
    flags: list[int] = []
    for flag in (0, 1):
        probe.set_state({**state, "has_gauss": flag, "gauss": number})
        content = ctypes.string_at(id(probe), type(probe).__basicsize__)
        if (offset := content.find(struct.pack("d", number)) - 8) < 0:
            return None
        flags += struct.unpack_from("i", content, offset)
    return offset if flags == [0, 1] else None


def parts_of(generator: Any) -> dict[str, Any] | None:
    """The arrays that stand for a `Generator` or a `RandomState`, or None for any other object."""
    if not (module := random_module()):
        return None
    if type(generator) is module.Generator:
        return {"stream": stream(generator.bit_generator)}
    if type(generator) is not module.RandomState or (offset := _offset_of_spare()) is None:
        return None
    memory = _memory(generator, id(generator) + offset, 16)
    spare = {"has_spare": np.ndarray(1, np.int32, memory), "spare": np.ndarray(1, np.float64, memory, 8)}
    return {"stream": stream(generator._bit_generator), **spare}
