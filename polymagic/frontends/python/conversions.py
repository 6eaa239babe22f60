"""Types and conversions of scalars, as CPython with NumPy 2 has them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.values import PY_INT, WEAK, Dtype, Mixed, Scalar, Value, describe
from polymagic.ir import nodes as ir
from polymagic.ir.operations import all_of, cast, const, op, select, within_range
from polymagic.ir.types import BOOL, F16, F32, F64, I32, I64, U64, Type


@functools.cache
def common(*dtypes: Dtype) -> Dtype:
    """NumPy's promotion, under which a Python scalar takes the other side's type if it can."""
    if all(dtype.weak for dtype in dtypes):
        return WEAK[max(dtype.level for dtype in dtypes)]
    return Dtype.of(np.result_type(*((False, 0, 0.0, 0j)[d.level] if d.weak else d.numpy for d in dtypes)))


def fitted(b: Builder, value: ir.Expr, type: Type) -> ir.Expr:
    """Convert an integer to another type, and raise OverflowError unless that holds it."""
    if value.type == type or type.holds(value.type):
        return cast(value, type)
    value = b.saved(value)
    tests = []
    if value.type.lowest < type.lowest:
        tests.append(op("le", type.lowest, value))
    if type.highest < value.type.highest:
        tests.append(op("le", value, type.highest))
    return cast(
        b.require(all_of(tests), value, OverflowError, f"an integer is out of bounds for {type}"), type
    )


def truncated(b: Builder, value: ir.Expr, type: Type = I64) -> ir.Expr:
    """Convert a float as `int()` does, to a type that must hold the result."""
    value = b.saved(cast(value, F64))
    number = b.require(op("eq", value, value), value, ValueError, "cannot convert float NaN to integer")
    low = const(min(type.lowest - 1.0, math.nextafter(type.lowest, -math.inf)), F64)
    inside = all_of([op("lt", low, number), op("lt", value, const(type.highest + 1, F64))])
    checked = b.require(inside, value, OverflowError, f"a float is out of bounds for {type}")
    if type.kind == "i":
        checked = select(within_range(value, type), value, checked)
    return cast(checked, type)


def in_single_precision(
    b: Builder, compute: Callable[..., Scalar], values: Sequence[Scalar], dtype: Dtype
) -> Scalar:
    """Apply a function to numbers of one type. NumPy computes halves as float32, and rounds the result."""
    values = [promoted(b, value, dtype) for value in values]
    if dtype.type != F16:
        return compute(b, *values)
    result = compute(b, *(promoted(b, value, Dtype(F32)) for value in values))
    return promoted(b, result, dtype) if result.dtype == Dtype(F32) else result


def promoted(b: Builder, x: Scalar, dtype: Dtype) -> Scalar:
    """Convert an operand to the type of its operation."""
    type = dtype.type
    if x.dtype.weak and x.dtype.level == 1 and type.is_integer:
        parts = [fitted(b, x.expr, type)]
    else:
        # A Python integer goes through a double on its way to a float32.
        parts = [
            cast(cast(part, F64) if x.dtype == PY_INT and type.is_float else part, type) for part in x.parts
        ]
    if dtype.is_complex and len(parts) == 1:
        parts.append(const(0, type))
    wraps = type.is_integer and not x.dtype.weak and not type.holds(x.dtype.type)
    return Scalar(tuple(parts), dtype, nonnegative=x.nonnegative and not (dtype.is_complex or wraps))


def nearest(x: Scalar, dtype: Dtype) -> Scalar:
    """The number of another type that is nearest to it. If it fits, that is what `promoted` gives."""
    type, source = dtype.type, x.dtype.type
    if x.dtype == dtype:
        return x
    parts = [cast(part, F64) if x.dtype == PY_INT and type.is_float else part for part in x.parts]
    if type.is_integer and source.is_integer:
        parts = [op("max", parts[0], type.lowest)] if source.lowest < type.lowest else parts
        parts = [op("min", parts[0], type.highest)] if source.highest > type.highest else parts
    parts = [*(cast(part, type) for part in parts), const(0, type)][: 1 + dtype.is_complex]
    return Scalar(tuple(parts), dtype, x.nonnegative and not dtype.is_complex)


def forced(b: Builder, x: Scalar, dtype: Dtype) -> Scalar:
    """Convert as `np.int32(x)` and `astype` do: a NumPy number wraps, and a Python one must fit."""
    if dtype.type == BOOL:
        return Scalar((x.truth,), dtype)
    if x.dtype.is_complex and not dtype.is_complex:
        raise Refusal(f"{x.dtype} cannot become {dtype}", "Take its .real, its .imag or its abs().")
    if not (x.dtype.level == 2 and dtype.level == 1):
        return promoted(b, x, dtype)
    if x.dtype.weak:
        return Scalar((truncated(b, x.expr, dtype.type),), dtype)
    return Scalar((_as_numpy_truncates(b.saved(x.expr), dtype.type),), dtype)


@functools.cache
def _beyond(source: Type, type: Type) -> list[int]:
    """What NumPy makes of NaN, infinity and minus infinity, which it leaves to the processor."""
    with np.errstate(invalid="ignore"):
        found = np.tile(np.array([np.nan, np.inf, -np.inf], source.dtype), 64).astype(type.dtype)
    return list(found[:3].tolist())


def _as_numpy_truncates(value: ir.Expr, type: Type) -> ir.Expr:
    """Convert a float to an integer as NumPy does on this processor, in range or not.

    The processor converts to 32 or 64 bits, from which a narrower type wraps.
    """
    value = cast(value, F32) if value.type == F16 else value
    wide = I32 if I32.holds(type) else I64
    within, highest = cast(cast(value, wide), type), max(wide.highest, type.highest)
    if type == U64:
        within = select(op("lt", value, 0), within, cast(value, U64))
    nan, above, below = (const(each, type) for each in _beyond(value.type, type))
    is_above = op("le", const(highest + 1, value.type), value)
    outside = select(op("ne", value, value), nan, below)
    return select(op("le", const(wide.lowest, value.type), value), select(is_above, above, within), outside)


def stored(b: Builder, x: Scalar, dtype: Dtype) -> Scalar:
    """Convert as `A[i] = x` does, which for a signed integer type is by way of a Python `int`."""
    if dtype.type.kind != "i" or x.dtype.level not in (1, 2) or b.stores_wrap:
        return forced(b, x, dtype)
    return Scalar(((fitted if x.dtype.level == 1 else truncated)(b, x.expr, dtype.type),), dtype)


def as_index(x: Value, what: str = "a subscript") -> ir.Expr:
    if isinstance(x, Mixed):
        index = as_index(x.main, what)
        for flag, own in x.others:
            exact = as_index(own, what)
            fits = own.constant is not None and own.constant == nearest(own, x.main.dtype).constant
            index = index if fits or x.main.dtype.type.holds(own.dtype.type) else select(flag, exact, index)
        return index
    if not (isinstance(x, Scalar) and x.dtype.level == 1):
        raise Refusal(
            f"{what} must be an integer, not {describe(x)}", "Use int(), or a loop over the elements."
        )
    # An np.uint64 past 2**63 must not pass for a negative subscript.
    return cast(op("min", x.expr, I64.highest) if x.dtype.type == U64 else x.expr, I64)
