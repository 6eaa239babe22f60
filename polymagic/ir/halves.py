"""Half precision in terms of other types, since not every target has it.

A half is held as its 16 bits. An operation on halves is done in a wider float and rounded once more, which
for sums, products, quotients and roots gives the correctly rounded result.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from polymagic.ir.types import F16, F32, F64, Number, Type

# These only pass a value's bits on.
_MOVES = ("select", "bitcast", "shuffle", "require")


def bits(value: Number) -> int:
    return int.from_bytes(struct.pack("<e", value), "little")


def wider(name: str, operands: Sequence[Type], result: Type) -> Type | None:
    """The float in which an operation is done, or None if it needs no other."""
    if name in _MOVES or F16 not in (*operands, result):
        return None
    return F64 if name == "fma" or F64 in operands else F32
