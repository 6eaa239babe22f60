"""What C expressions stand for while they are translated.

No pointer reaches the IR: it is an array, known here, and an integer offset into it.
"""

from __future__ import annotations

from dataclasses import dataclass

from polymagic.frontends.common.views import Pointer
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO


@dataclass(frozen=True)
class Element:
    array: ir.Array
    index: tuple[ir.Expr, ...]


@dataclass(frozen=True)
class Row:
    """An expression of array type."""

    first: Pointer
    length: ir.Expr

    @staticmethod
    def of(array: ir.Array) -> Row:
        return Row(Pointer(array, ZERO, array.shape[1:], (ZERO,)), array.shape[0])


@dataclass(frozen=True)
class Fixed:
    """A variable that is never assigned, and so stands for its first value."""

    value: Value


@dataclass(eq=False)
class PointerVariable:
    """A pointer that is assigned.

    While it only ever points into one array, `array` is that array. One that `roams` between arrays
    has a view of its own there, which is rebound.
    """

    key: object
    offset: ir.Var
    shape: tuple[ir.Expr, ...]
    depth: int
    roams: bool
    array: ir.Array | None = None


Value = ir.Expr | Pointer | None
Place = ir.Var | Element | Row | Fixed | PointerVariable


def pointed_at(pointer: Pointer) -> Element | Row:
    """What `*pointer` stands for."""
    array, shape, index = pointer.array, pointer.shape, pointer.index
    if not shape:
        return Element(array, index or (pointer.offset,))
    return Row(Pointer(array, pointer.offset, shape[1:], index and (*index, ZERO)), shape[0])
