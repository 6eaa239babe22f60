"""Types and conversions of scalars, as CPython with NumPy 2 has them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import numpy as np

from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.values import PY_INT, WEAK, Dtype, Scalar, Value, describe
from polymagic.frontends.writer import Refusal
from polymagic.loops import ir
from polymagic.loops.operations import all_of, any_of, cast, const, op, select, within_range
from polymagic.loops.types import BOOL, F64, I64, U64, Type


def common(*dtypes: Dtype) -> Dtype:
    """NumPy's promotion, under which a Python scalar takes the other side's type if it can."""
    if all(dtype.weak for dtype in dtypes):
        return WEAK[max(dtype.level for dtype in dtypes)]
    return Dtype.of(np.result_type(*((False, 0, 0.0, 0j)[d.level] if d.weak else d.numpy for d in dtypes)))


def agreed(rule: Callable[..., Dtype], *operands: Scalar) -> Dtype:
    """The type of a result, which must be the same whichever type a joined variable really has."""
    result = rule(*(operand.dtype for operand in operands))
    for dtypes in itertools.product(*([x.dtype, *x.also] for x in operands)):
        if (other := rule(*dtypes)) != result:
            raise Refusal(
                f"this would be {result} or {other}, since a variable in it may have either of two types",
                f"Give the variable one type wherever it is assigned, as in {result.strong}(...).",
            )
    return result


def truth(x: Scalar) -> ir.Expr:
    return x.expr if x.dtype.type == BOOL else any_of(op("ne", part, 0) for part in x.parts)


def fitted(b: Builder, value: ir.Expr, type: Type) -> ir.Expr:
    """An integer as another type, which must hold it."""
    if type.holds(value.type):
        return cast(value, type)
    value = b.saved(value)
    tests = [op("le", type.lowest, value)] * (value.type.lowest < type.lowest)
    tests += [op("le", value, type.highest)] * (type.highest < value.type.highest)
    return cast(
        b.require(all_of(tests), value, OverflowError, f"an integer is out of bounds for {type}"), type
    )


def truncated(b: Builder, value: ir.Expr, type: Type = I64) -> ir.Expr:
    """A float as `int()` converts it, for a type that must hold the result."""
    value = b.saved(cast(value, F64))
    number = b.require(op("eq", value, value), value, ValueError, "cannot convert float NaN to integer")
    low = const(min(type.lowest - 1.0, math.nextafter(type.lowest, -math.inf)), F64)
    inside = all_of([op("lt", low, number), op("lt", value, const(type.highest + 1, F64))])
    checked = b.require(inside, value, OverflowError, f"a float is out of bounds for {type}")
    if type.kind == "i":
        checked = select(within_range(value, type), value, checked)
    return cast(checked, type)


def promoted(b: Builder, x: Scalar, dtype: Dtype) -> Scalar:
    """An operand as the type of its operation."""
    type = dtype.type
    if x.dtype.weak and x.dtype.level == 1 and type.is_integer:
        parts = [fitted(b, x.expr, type)]
    else:
        # A Python integer goes through a double on its way to a float32.
        parts = [
            cast(cast(part, F64) if x.dtype == PY_INT and type.is_float else part, type) for part in x.parts
        ]
    parts += [const(0, type)] * (dtype.is_complex and len(parts) == 1)
    wraps = type.is_integer and not x.dtype.weak and not type.holds(x.dtype.type)
    return Scalar(tuple(parts), dtype, nonnegative=x.nonnegative and not (dtype.is_complex or wraps))


def forced(b: Builder, x: Scalar, dtype: Dtype) -> Scalar:
    """As `np.int32(x)` and `astype` convert: a NumPy number wraps, and a Python one must fit."""
    if dtype.type == BOOL:
        return Scalar((truth(x),), dtype)
    if x.dtype.is_complex and not dtype.is_complex:
        raise Refusal(f"{x.dtype} cannot become {dtype}", "Take its .real, its .imag or its abs().")
    if not (x.dtype.level == 2 and dtype.level == 1):
        return promoted(b, x, dtype)
    if x.dtype.weak:
        return Scalar((truncated(b, x.expr, dtype.type),), dtype)
    # Out of range NumPy leaves this to the machine, where a small type wraps.
    return Scalar((cast(cast(x.expr, I64) if dtype.type.bits < 64 else x.expr, dtype.type),), dtype)


def stored(b: Builder, x: Scalar, dtype: Dtype) -> Scalar:
    """As `A[i] = x` converts, which for a signed integer type is by way of a Python `int`."""
    if dtype.type.kind != "i" or x.dtype.level not in (1, 2):
        return forced(b, x, dtype)
    return Scalar(((fitted if x.dtype.level == 1 else truncated)(b, x.expr, dtype.type),), dtype)


def as_index(x: Value, what: str = "a subscript") -> ir.Expr:
    if not (isinstance(x, Scalar) and x.dtype.level == 1):
        raise Refusal(
            f"{what} must be an integer, not {describe(x)}", "Use int(), or a loop over the elements."
        )
    # An np.uint64 past 2**63 must not pass for a negative subscript.
    return cast(op("min", x.expr, I64.highest) if x.dtype.type == U64 else x.expr, I64)
