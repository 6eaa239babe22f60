"""What C expressions stand for while they are translated.

No pointer reaches the IR: it is an array, known here, and an integer offset into it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, op, product


@dataclass(frozen=True)
class Pointer:
    """Points `offset` elements into `array`, at a row of the given `shape` or at one element.

    `index` keeps the subscripts apart, for as long as the array is used in its declared shape.
    """

    array: ir.Array
    offset: ir.Expr = ZERO
    shape: tuple[ir.Expr, ...] = ()
    index: tuple[ir.Expr, ...] | None = None

    def advanced(self, count: ir.Expr) -> Pointer:
        index = self.index and (*self.index[:-1], op("add", self.index[-1], count))
        offset = op("add", self.offset, op("mul", count, product(self.shape)))
        return Pointer(self.array, offset, self.shape, index)

    def flat(self) -> Pointer:
        return replace(self, index=None)

    def target(self) -> Element | Row:
        if not self.shape:
            return Element(self.array, self.index or (self.offset,))
        return Row(
            Pointer(self.array, self.offset, self.shape[1:], self.index and (*self.index, ZERO)),
            self.shape[0],
        )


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
