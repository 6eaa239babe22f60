"""Subscripts of `np.mgrid` and `np.ogrid`, and of `np.r_` and `np.c_`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import arrays, lazy, parameters
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import common, truncated
from polymagic.frontends.python.values import (
    NONE,
    Dtype,
    Fixed,
    Index,
    Lazy,
    Scalar,
    Value,
    View,
    literal,
    settled,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, cast, const, op, select
from polymagic.ir.types import F64, I64


@dataclass(frozen=True)
class _Axis:
    count: ir.Expr
    start: ir.Expr
    step: ir.Expr

    def at(self, index: ir.Expr, dtype: Dtype) -> ir.Expr:
        start, step = cast(self.start, dtype.type), cast(self.step, dtype.type)
        return op("add", op("mul", cast(index, dtype.type), step), start)


def is_grid(value: Value) -> bool:
    return isinstance(value, Fixed) and any(
        value.value is each for each in (np.mgrid, np.ogrid, np.r_, np.c_)
    )


def _ends(key: Value | arrays.Slice) -> list[Scalar]:
    if not isinstance(key, arrays.Slice):
        raise Refusal("a grid only takes slices")
    ends = [
        literal(0) if key.start == NONE else key.start,
        key.stop,
        literal(1) if key.step == NONE else key.step,
    ]
    found = [end for end in ends if isinstance(end, Scalar) and end.dtype.type in (I64, F64)]
    if len(found) < len(ends) or any(end.dtype.is_complex for end in found[:2]):
        raise Refusal("a slice of a grid needs numbers of 64 bits", "Use int() or float() of each.")
    return found


def _axis(b: Builder, start: Scalar, stop: Scalar, step: Scalar) -> _Axis:
    if start.dtype.level == stop.dtype.level == 1:
        length = op("checked_sub", stop.expr, start.expr, span=b.span)
    else:
        length = op("sub", cast(stop.expr, F64), cast(start.expr, F64))
    if step.dtype.is_complex:  # which gives the number of points, and includes the stop
        size = op("hypot", *step.parts)
        count = b.saved(truncated(b, size), "size")
        spacing = op("div", cast(length, F64), cast(op("sub", count, 1), F64))
        return _Axis(count, start.expr, b.saved(select(op("eq", count, 1), size, spacing), "step"))
    if step.expr == ONE and length.type == I64:
        return _Axis(b.saved(length, "size"), start.expr, ONE)
    b.check(op("ne", step.expr, const(0, step.expr.type)), ZeroDivisionError, "the step of a grid is zero")
    steps = op("ceil", op("div", cast(length, F64), cast(step.expr, F64)))
    return _Axis(b.saved(truncated(b, steps), "size"), start.expr, step.expr)


def _joined(
    b: Builder, keys: Sequence[Value | arrays.Slice], as_columns: bool, call: Callable[..., Value]
) -> Value:
    """Translate `np.r_[keys]` or `np.c_[keys]`."""
    given = [key for key in keys if isinstance(key, Scalar | View | Lazy | tuple)]
    if not keys or len(given) < len(keys):
        raise Refusal("only numbers and arrays can be joined here", "Use np.concatenate and np.arange.")
    items = [each if isinstance(each, Scalar) else parameters.array(b, each) for each in given]
    dtype = Fixed(common(*(x.dtype if isinstance(x, Scalar) else settled(x) for x in items)).numpy)
    parts = [
        x if isinstance(x, View | Lazy) and x.shape else parameters.new_from(b, (x,), dtype) for x in items
    ]
    if as_columns and any(len(part.shape) > 2 for part in parts):
        raise Refusal("`np.c_` takes vectors and matrices here", "Use np.concatenate.")
    return call(np.column_stack if as_columns else np.concatenate, tuple(parts))


def subscript(
    b: Builder, grid: Value, keys: Sequence[Value | arrays.Slice], is_tuple: bool, call: Callable[..., Value]
) -> Value:
    """Translate `grid[keys]`. `call` translates a call of one of NumPy's functions."""
    if grid in (Fixed(np.r_), Fixed(np.c_)):
        return _joined(b, keys, grid == Fixed(np.c_), call)
    ends = [_ends(key) for key in keys]
    if not ends:
        raise Refusal("a grid needs a slice")
    if not (is_tuple or ends[0][2].dtype.is_complex):
        return call(np.arange, *ends[0])
    dtype = Dtype(I64 if all(end.dtype.level == 1 for each in ends for end in each) else F64)
    axes = [_axis(b, *each) for each in ends]

    def along(d: int) -> Lazy:
        count = b.saved(op("max", axes[d].count, 0), "size")
        shape = tuple(count if k == d else ONE for k in range(len(axes)))
        return Lazy(shape, dtype, lambda index: Scalar((axes[d].at(index[d], dtype),), dtype), (), weight=2)

    def element(index: Index) -> Scalar:
        value, *others = (axis.at(at, dtype) for axis, at in zip(axes, index[1:], strict=True))
        for d, other in enumerate(others, 1):
            value = select(op("eq", index[0], d), other, value)
        return Scalar((value,), dtype)

    if not is_tuple:
        return along(0)
    if grid == Fixed(np.ogrid):
        return tuple(lazy.evaluated(b, along(d), b.wanted_name) for d in range(len(axes)))
    for axis in axes:
        b.check(op("le", 0, axis.count), ValueError, "negative dimensions are not allowed")
    return Lazy((const(len(axes)), *(axis.count for axis in axes)), dtype, element, (), weight=3 * len(axes))
