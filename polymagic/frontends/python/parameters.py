"""Reads the arguments of NumPy's functions: arrays, dtypes, axes, shapes and flags."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import arrays, lazy, mixed, numba_names
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import as_index, common, forced
from polymagic.frontends.python.elements import by_value, converted, new_array
from polymagic.frontends.python.refusals import NotConstant
from polymagic.frontends.python.values import (
    NONE,
    Arrayish,
    Dtype,
    Fixed,
    Lazy,
    Number,
    Scalar,
    Value,
    View,
    describe,
    settled,
    two_types,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, const
from polymagic.ir.types import F64


def dtype(value: Value, default: Dtype) -> Dtype:
    if value == NONE:
        return default.strong
    try:
        return Dtype.of(numba_names.plain(value.value) if isinstance(value, Fixed) else "no dtype")
    except TypeError:
        raise Refusal(f"{describe(value)} is not a dtype") from None


def wanted(given: Value, contents: Sequence[Number | Arrayish]) -> Dtype:
    """The type of a new array, which unless it is given follows from its contents."""
    if given != NONE:
        return dtype(given, Dtype(F64))
    choices = [mixed.types_of(x) if isinstance(x, Number) else [settled(x)] for x in contents]
    result = common(*(first.strong for first, *_ in choices)) if choices else Dtype(F64)
    for k, types in enumerate(choices):
        rest = [first.strong for first, *_ in (*choices[:k], *choices[k + 1 :])]
        if any(common(own.strong, *rest) != result for own in types):
            raise two_types("a number for this array", types)
    return result


def leaves(value: Value) -> list[Number | Arrayish]:
    if isinstance(value, tuple):
        return [leaf for item in value for leaf in leaves(item)]
    return [value if isinstance(value, Number) else lazy.as_array(value)]


def _shape_of(b: Builder, value: Value) -> tuple[ir.Expr, ...]:
    if isinstance(value, Number):
        return ()
    if not isinstance(value, tuple):
        return lazy.as_array(value).shape
    first, *others = [_shape_of(b, item) for item in value] or [()]
    for other in others:
        if len(other) != len(first):
            raise Refusal("these items differ in their numbers of dimensions")
        b.check_equal(first, other, ValueError, "the items of this array differ in shape")
    return const(len(value)), *first


def new_from(b: Builder, items: Value, dtype: Value = NONE) -> View:
    """The function `np.array`."""
    view = new_array(b, b.wanted_name, _shape_of(b, items), wanted(dtype, leaves(items)))
    for leaf in (each for each in leaves(items) if isinstance(each, View | Lazy)):
        lazy.take_after(b, view, lazy.loaded(b, leaf))
    arrays.assign(b, view, converted(b, forced, items, view.dtype) if isinstance(items, Number) else items)
    return view


def array(b: Builder, value: Value) -> Arrayish:
    """Whatever NumPy would take for an array."""
    return value if isinstance(value, View | Lazy) else new_from(b, value)


def operands(b: Builder, values: Sequence[Value]) -> list[Value]:
    """The arguments of a function of elements, for which a tuple or a list is an array."""
    return [new_from(b, value) if isinstance(value, tuple) else value for value in values]


def constant(value: Value, what: str) -> int:
    if not isinstance(number := as_index(value, what), ir.Const):
        raise NotConstant(f"{what} must be a constant", "Write the number itself here.")
    return int(number.value)


def flag(value: Value) -> bool:
    if not (isinstance(value, Scalar) and value.constant is not None):
        raise NotConstant("this option must be a constant", "Write True or False here.")
    return bool(value.constant)


def axis(b: Builder, value: Value, rank: int) -> int:
    """An axis counted from the front. One that is out of bounds raises at run time, and any will do."""
    if not -rank <= (number := constant(value, "an axis")) < rank:
        message = f"axis {number} is out of bounds for array of dimension {rank}"
        if not rank:
            raise Refusal(message)
        b.check(FALSE, np.exceptions.AxisError, message)
    return number % rank


def axes(b: Builder, value: Value, rank: int) -> list[int]:
    found = [axis(b, each, rank) for each in (value if isinstance(value, tuple) else (value,))]
    if len(set(found)) < len(found):
        b.check(FALSE, ValueError, "an axis is given twice")
    return list(dict.fromkeys(found))


def shape(b: Builder, value: Value) -> list[ir.Expr]:
    sizes = value if isinstance(value, tuple) else (value,)
    return [b.saved(as_index(by_value(b, size), "a size"), "size") for size in sizes]
