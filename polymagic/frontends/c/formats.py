"""The format strings of `printf`."""

from __future__ import annotations

import re

from polymagic.ir.types import F64, I32, Type

# The numbers of the streams, as `stdio.h` has them, and of the one that `sprintf` writes to.
STDOUT, STDERR, MEMORY = 1, 2, 4
CONVERSION = re.compile(
    rb"%(?P<layout>[-+ #0]*(?:\*|\d{0,6})(?:\.(?:\*|\d{0,6}))?)(?P<length>hh|h|ll|l|z|j|t|L|)(?P<letter>.?)",
    re.DOTALL,
)
_BITS = {b"hh": 8, b"h": 16, b"": 32}


def argument_type(conversion: re.Match[bytes]) -> Type | None:
    """The type of number that a conversion prints, if it prints one."""
    letter, length = conversion["letter"], conversion["length"]
    if letter and letter in b"diouxX":
        return Type("i" if letter in b"di" else "u", _BITS.get(length, 64))
    if letter and letter in b"aAeEfFgG" and length in (b"", b"l"):
        return F64
    return I32 if letter == b"c" and not length else None
