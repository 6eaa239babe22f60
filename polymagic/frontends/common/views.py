"""Views of arrays that are worked out while translating, so that only subscripts reach the IR.

A pointer, in LLVM, is an array and an offset. A slice, in Python or MLIR, is an array and an `Axis` for
each of its subscripts. Only a view whose array depends on control flow *roams*: it is an array of the IR,
which `rebind` sets at run time.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, dense, op, product
from polymagic.ir.types import I64, Type

Index = Sequence[ir.Expr]


@dataclass(frozen=True)
class Pointer:
    """A pointer `offset` elements into `array`, at a row of the given `shape` or at one element.

    `index` keeps the subscripts apart, for as long as the array is used in its declared shape.
    """

    array: ir.Array
    offset: ir.Expr = ZERO
    shape: tuple[ir.Expr, ...] = ()
    index: tuple[ir.Expr, ...] | None = None

    def advanced(self, count: ir.Expr) -> Pointer:
        """The pointer so many rows or elements further on."""
        index = self.index and (*self.index[:-1], op("add", self.index[-1], count))
        offset = op("add", self.offset, op("mul", count, product(self.shape)))
        return Pointer(self.array, offset, self.shape, index)

    def flat(self) -> Pointer:
        return Pointer(self.array, self.offset, self.shape)


@dataclass(frozen=True)
class Axis:
    """One subscript of what lies under a view: `start`, plus `step` times the view's subscript `along`."""

    start: ir.Expr = ZERO
    along: int | None = None
    step: ir.Expr = ONE


def subscripts(axes: Sequence[Axis], index: Index) -> tuple[ir.Expr, ...]:
    """The subscripts of what lies under a view, for one element of the view."""
    return tuple(
        axis.start if axis.along is None else op("add", axis.start, op("mul", axis.step, index[axis.along]))
        for axis in axes
    )


def composed(under: Sequence[Axis], over: Sequence[Axis]) -> tuple[Axis, ...]:
    """The axes of a view of a view. `over` has one for each dimension of the view that has `under`."""

    def through(axis: Axis) -> Axis:
        if axis.along is None:
            return axis
        own = over[axis.along]
        start = axis.start if own.start == ZERO else op("add", axis.start, op("mul", axis.step, own.start))
        return Axis(start) if own.along is None else Axis(start, own.along, op("mul", axis.step, own.step))

    return tuple(map(through, under))


def permutation(order: Sequence[int]) -> tuple[Axis, ...]:
    """The axes of a view whose dimension `k` is dimension `order[k]` of what lies under it."""
    return tuple(Axis(along=order.index(d)) for d in range(len(order)))


def within(subscript: ir.Expr, extent: ir.Expr, name: str, span: Span) -> ir.Expr:
    """Check a subscript against the extent of a view, which the array's own bounds would not do."""
    return ir.Op("within", (subscript, extent), I64, span, (IndexError, name))


def roaming(name: str, type: Type) -> ir.Array:
    """A flat view for a pointer that moves from one array to another."""
    return dense(name, type, [ir.Var(f"{name}_size", I64)])


def rebind(view: ir.Array, source: ir.Array) -> list[ir.Stmt]:
    """Point a dense view at the whole of an array, and set those of its extents that are variables."""
    shape = source.shape if len(view.shape) == len(source.shape) else (product(source.shape),)
    pairs = zip(view.shape, shape, strict=True)
    extents = [ir.Assign(own, extent) for own, extent in pairs if isinstance(own, ir.Var)]
    return [ir.Rebind(view, source, ZERO), *extents]
