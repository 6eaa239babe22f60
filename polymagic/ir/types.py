"""The scalar types of the loop IR."""

from __future__ import annotations

import math
import struct
from dataclasses import dataclass
from typing import Literal

Number = int | float


@dataclass(frozen=True, slots=True)
class Type:
    """A scalar type, as a kind and a width.

    Kinds are NumPy's: bool, signed, unsigned, floating. Arithmetic in a `proved` type never wraps.
    """

    kind: Literal["b", "i", "u", "f"]
    bits: int
    proved: bool = False

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def size(self) -> int:
        """The number of bytes that a value takes in memory."""
        return (self.bits + 7) // 8

    @property
    def lowest(self) -> int:
        return -(1 << self.bits - 1) if self.kind == "i" else 0

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.bits) - 1

    @property
    def dtype(self) -> str:
        """NumPy's name for the type."""
        return (
            "bool"
            if self.kind == "b"
            else {"i": "int", "u": "uint", "f": "float"}[self.kind] + str(self.bits)
        )

    def holds(self, other: Type) -> bool:
        """Whether this is an integer type that has every value of another."""
        return (
            self.is_integer
            and not other.is_float
            and self.lowest <= other.lowest
            and other.highest <= self.highest
        )

    def convert(self, value: Number) -> Number:
        """What a cast to this type gives: floats round, integers wrap, float to integer saturates."""
        if self.kind == "b":
            return int(value != 0)
        if self.is_float:
            return float(value) if self.bits == 64 else _rounded(value, "<f" if self.bits == 32 else "<e")
        if isinstance(value, float):
            return 0 if math.isnan(value) else int(max(self.lowest, min(self.highest, value)))
        lowest = self.lowest
        return (value - lowest) % (1 << self.bits) + lowest

    def __repr__(self) -> str:
        return self.dtype


def _rounded(value: Number, format: str) -> float:
    if isinstance(value, int) and (spare := abs(value).bit_length() - 53) > 0:
        # Rounding to odd first keeps the trip through a double from rounding twice.
        value = ((value >> spare) | (value % (1 << spare) != 0)) << spare
    try:
        return float(struct.unpack(format, struct.pack(format, float(value)))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


BOOL = Type("b", 1)
I32, I64, U64 = Type("i", 32), Type("i", 64), Type("u", 64)
INDEX = Type("i", 32, proved=True)
F16, F32, F64 = Type("f", 16), Type("f", 32), Type("f", 64)
