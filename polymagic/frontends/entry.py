"""What a front end hands over, whatever its language, and the limits that all of them keep."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from polymagic.loops import ir
from polymagic.loops.types import Type

LARGEST_SOURCE = 1 << 20
DEEPEST_LOOPS = 24
MOST_STATEMENTS = 2000

# The element type and rank of each argument, by name. A scalar has rank 0.
Kinds = tuple[tuple[str, Type, int], ...]


@dataclass(frozen=True, eq=False)
class Entry:
    """Something in a cell that can be called.

    A function declares its types, and has no `free` names. Bare loops take the variables in `free`,
    of which those in `optional` may be missing, and are translated for the kinds that they get.
    """

    name: str
    translate: Callable[[Kinds], ir.Function]
    free: tuple[str, ...] | None = None
    optional: frozenset[str] = frozenset()
    helper: bool = False


@dataclass(frozen=True, eq=False)
class Cell:
    """`statics` holds the memory of global variables. It grows as entries that use them are translated."""

    text: str
    entries: Mapping[str, Entry]
    statics: dict[ir.Array, NDArray[Any]] = field(default_factory=dict)
