"""The memory of a cell's global and static variables, which its functions share between calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from polymagic.ir import nodes as ir
from polymagic.ir.operations import const, dense
from polymagic.ir.types import BOOL, Type


class Statics:
    def __init__(self) -> None:
        self.arrays: dict[object, ir.Array] = {}
        self.memory: dict[ir.Array, NDArray[Any]] = {}

    def array(self, key: object, name: str, first_values: Callable[[], NDArray[Any]]) -> ir.Array:
        """The array of a variable, which gets its memory when it is first asked for.

        A scalar has an empty shape, and is an array of one element in the IR.
        """
        if key not in self.arrays:
            memory = first_values()
            kind: Any = memory.dtype.kind
            type = BOOL if kind == "b" else Type(kind, 8 * memory.itemsize)
            self.arrays[key] = array = dense(name, type, [const(extent) for extent in memory.shape or [1]])
            self.memory[array] = memory if memory.flags.writeable else memory.copy()
        return self.arrays[key]
