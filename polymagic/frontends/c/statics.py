"""The memory of a cell's global and static variables, which its functions share between calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.ir import nodes as ir
from polymagic.ir.operations import const, dense
from polymagic.ir.types import Number, Type


class Statics:
    def __init__(self) -> None:
        self.arrays: dict[object, ir.Array] = {}
        self.memory: dict[ir.Array, NDArray[Any]] = {}

    def add(
        self, key: object, name: str, type: Type, shape: Sequence[int], start: Mapping[int, Number]
    ) -> None:
        """Give a global or static variable its memory and its first values.

        A scalar has an empty shape, and is an array of one element in the IR.
        """
        self.arrays[key] = array = dense(name, type, [const(extent) for extent in shape or [1]])
        self.memory[array] = np.zeros(shape, type.dtype)
        self.memory[array].reshape(-1)[list(start)] = np.array(list(start.values()), type.dtype)
