"""What routines need and the Python subset cannot say. Each is called without its first parameter."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polymagic.frontends.common import views
from polymagic.frontends.common.views import Axis
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import (
    arrays,
    lazy,
    library,
    mixed,
    parameters,
    selection,
    shapes,
    ufuncs,
    unread,
)
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import as_index
from polymagic.frontends.python.elements import by_value, load, new_array
from polymagic.frontends.python.values import (
    NONE,
    Dtype,
    Fixed,
    Index,
    Lazy,
    Number,
    Scalar,
    Value,
    View,
    integer,
    literal,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, all_of, op, usually
from polymagic.ir.types import F64, I64

_ZERO, _ONE = literal(0), literal(1)


@dataclass(frozen=True)
class Primitive:
    """A routine that is not inlined but run by the translator, on a builder and on `Value`s."""

    translate: Callable[..., Value]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("a primitive can only be called in code that is translated")

    def translated(self, b: Builder, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
        try:
            inspect.signature(self.translate).bind(b, *args, **kwargs)
        except TypeError as error:
            raise Refusal(f"these arguments are not supported here: {error}") from None
        return self.translate(b, *args, **kwargs)


def _constant(value: Value) -> Any:
    assert isinstance(value, Fixed)
    return value.value


@Primitive
def refuse(b: Builder, *cause_and_hint: Value) -> Value:
    """Refuse the call, if this is reached while translating."""
    raise Refusal(*map(_constant, cause_and_hint))


@Primitive
def require(b: Builder, holds: Number, error: Value, message: Value) -> Value:
    """Raise an error at run time unless a condition holds. Unlike `raise`, it lets translation go on."""
    cond, text = mixed.truth_of(b, holds), _constant(message)
    b.check(usually(cond, text) if b.is_steady(cond) else cond, _constant(error), text)
    return NONE


@Primitive
def surely(b: Builder, holds: Number) -> Value:
    """Whether a condition follows from the sizes of the arguments, as a constant."""
    return literal(b.surely(mixed.truth_of(b, holds)))


@Primitive
def either(b: Builder, condition: Value, then: Value, otherwise: Value) -> Value:
    """`np.where`, but for numbers it gives a number."""
    operands = parameters.operands(b, (condition, then, otherwise))
    return lazy.elementwise(b, library.ELEMENTWISE[np.where], *operands)


@Primitive
def whole(b: Builder, number: Value) -> Value:
    """An integer of any type as Python's own."""
    return integer(as_index(by_value(b, number), "this argument"))


@Primitive
def constant(b: Builder, number: Value) -> Value:
    """An integer that must be known while translating."""
    return literal(parameters.constant(number, "this argument"))


@Primitive
def flag(b: Builder, option: Value) -> Value:
    """A truth that must be known while translating."""
    return literal(option != NONE and parameters.flag(option))


@Primitive
def is_sequence(b: Builder, value: Value) -> Value:
    """Whether something is a tuple or a list."""
    return literal(isinstance(value, tuple))


@Primitive
def dtype_of(b: Builder, items: Value) -> Value:
    """The dtype that `np.array` would give, without making the array."""
    return Fixed(parameters.wanted(NONE, parameters.leaves(items)).numpy)


@Primitive
def axis_of(b: Builder, axis: Value, rank: Value) -> Value:
    """An axis counted from the front."""
    return literal(parameters.axis(b, axis, parameters.constant(rank, "a rank")))


@Primitive
def unfilled(b: Builder, shape: Value, dtype: Value, like: Value = ()) -> Value:
    """A new array, all of which the routine will write. NumPy lays it out `like` one or several others."""
    view = new_array(b, b.wanted_name, parameters.shape(b, shape), parameters.dtype(dtype, Dtype(F64)), False)
    for each in like if isinstance(like, tuple) else (like,):
        if isinstance(each, View | Lazy):
            lazy.take_after(b, view, lazy.loaded(b, each))
    return view


def _sizes(b: Builder, shape: Value) -> tuple[ir.Expr, ...]:
    sizes, message = parameters.shape(b, shape), "negative dimensions are not allowed"
    given = zip(shape if isinstance(shape, tuple) else (shape,), sizes, strict=True)
    doubtful = (size for own, size in given if not (isinstance(own, Scalar) and own.nonnegative))
    b.check(all_of(usually(op("le", 0, size), message) for size in doubtful), ValueError, message)
    return tuple(sizes)


@Primitive
def coordinates(
    b: Builder, shape: Value, axis: Value = _ZERO, start: Value = _ZERO, step: Value = _ONE
) -> Value:
    """The array whose elements are `start` plus `step` times their subscripts along an axis."""
    sizes, d = _sizes(b, shape), parameters.constant(axis, "an axis")
    first, stride = parameters.shape(b, (start, step))

    def element(index: Index) -> Scalar:
        return Scalar((op("add", first, op("mul", stride, index[d])),), Dtype(I64))

    return Lazy(sizes, Dtype(I64), element, ())


@Primitive
def broadcast(b: Builder, a: Value, shape: Value) -> Value:
    """A new array of some shape, to which another is broadcast."""
    array, sizes = parameters.array(b, a), _sizes(b, shape)
    b.check(op("le", len(array.shape), len(sizes)), ValueError, "the shape has too few axes")
    found = replace(lazy.stretched(b, array, sizes), selection=None)
    return found if sizes else parameters.new_from(b, found.element(()))


@Primitive
def gathered(b: Builder, a: Value, axis: Value, places: Value) -> Value:
    """A new array with the elements at some `places` along an axis, which must lie within it.

    The first axis of `places` takes the place of that one, and any others come last.
    """
    source, at = lazy.reused(b, parameters.array(b, a)), lazy.inlined(b, lazy.as_array(places))
    d, rank = parameters.constant(axis, "an axis"), len(source.shape)

    def place(index: Index) -> Index:
        own = ZERO if source.shape[d] == ONE else as_index(at.number([index[d], *index[rank:]]))
        return [*index[:d], b.saved(own, "index"), *index[d + 1 : rank]]

    shape = (*source.shape[:d], at.shape[0], *source.shape[d + 1 :], *at.shape[1:])
    found = lazy.rearranged(source, shape, place)
    return replace(found, elsewhere=(*found.elsewhere, *at.reads), weight=found.weight + at.weight)


def _keys(axis: Value, key: arrays.Key) -> list[arrays.Key]:
    return [*[arrays.Slice(NONE, NONE, NONE)] * parameters.constant(axis, "an axis"), key]


@Primitive
def between(b: Builder, a: Value, axis: Value, start: Value, stop: Value) -> Value:
    """The view `a[:, :, start:stop]`, with as many colons as the axis says."""
    return arrays.subscript(b, shapes.as_view(b, a), _keys(axis, arrays.Slice(start, stop, NONE)))


@Primitive
def part(b: Builder, a: Value, axis: Value, start: Value, length: Value) -> Value:
    """Like `between`, for a stretch that is known to lie within the array."""
    view, d = shapes.as_view(b, a), parameters.constant(axis, "an axis")
    first, count = parameters.shape(b, (start, length))
    over = [Axis(first if each == d else ZERO, each) for each in range(len(view.shape))]
    shape = (*view.shape[:d], count, *view.shape[d + 1 :])
    return replace(view, axes=views.composed(view.axes, over), shape=shape)


@Primitive
def chosen(b: Builder, a: Value, axis: Value, key: Value) -> Value:
    """`a[:, :, key]`, with as many colons as the axis says."""
    view, keys = shapes.as_view(b, a), _keys(axis, key)
    if selection.is_advanced(keys):
        return selection.subscripted(b, view, keys).read()
    found = arrays.subscript(b, view, keys)
    if found.is_element:
        b.subscripted.update((number := load(b, found)).parts)
        return number
    unread.check_row(b, found)
    return found


@Primitive
def flat(b: Builder, a: Value) -> Value:
    """An array's elements in one dimension, only to be read at once."""
    return shapes.flat(b, a)


@Primitive
def squeezed(b: Builder, a: Value) -> Value:
    """The view without the axes of length 1."""
    view = shapes.as_view(b, a)
    is_one = [b.surely(op("eq", n, 1)) for n in view.shape]
    if not all(one or b.surely(op("ne", n, 1)) for n, one in zip(view.shape, is_one, strict=True)):
        raise Refusal("the number of dimensions depends on which lengths are 1", "Name the axis to drop.")
    keys = [_ZERO if one else arrays.Slice(NONE, NONE, NONE) for one in is_one]
    return arrays.subscript(b, view, [*keys, arrays.ELLIPSIS])


@Primitive
def diagonal_of(b: Builder, a: Value, offset: Value) -> Value:
    """The view of a diagonal of the last two axes."""
    view, (k,) = shapes.as_view(b, a), parameters.shape(b, offset)
    *rest, rows, columns = view.shape
    row = b.saved(op("max", op("sub", 0, op("max", k, -I64.highest)), 0))
    column, d = b.saved(op("max", k, 0)), len(rest)
    length = op("min", op("sub", rows, row), op("sub", columns, column))
    over = [*(Axis(along=each) for each in range(d)), Axis(row, d), Axis(column, d)]
    shape = (*rest, b.saved(length if k == ZERO else op("max", length, 0), "length"))
    return replace(view, axes=views.composed(view.axes, over), shape=shape)


@Primitive
def read_only(b: Builder, value: Value, source: Value) -> Value:
    """Stand for one of NumPy's read-only views of a `source`, by a copy of a value."""
    copy = lazy.evaluated(b, lazy.as_array(value), b.wanted_name)
    return shapes.doubted(b, copy, shapes.as_view(b, source))


@Primitive
def into(b: Builder, out: Value, result: Value) -> Value:
    """Give a result, or write it to the argument `out` if there is one."""
    return result if out == NONE else ufuncs.written_exactly(b, out, result)
