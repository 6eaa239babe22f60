"""Subscripts and slices as views, and assignment to a view, with NumPy's rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from polymagic.frontends.common import views
from polymagic.frontends.common.views import Axis
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import lazy, mixed
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import as_index, forced, stored
from polymagic.frontends.python.elements import by_value, converted, fill, load, new_array
from polymagic.frontends.python.values import (
    NONE,
    Dtype,
    Fixed,
    Lazy,
    Number,
    Scalar,
    Value,
    View,
    describe,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    all_of,
    any_of,
    ceil_div,
    const,
    op,
    overlap,
    select,
    usually,
)
from polymagic.ir.structure import when
from polymagic.ir.traverse import mentioned
from polymagic.ir.types import I64

ELLIPSIS = Fixed(...)
_CLIPPED = "a slice is empty, is cut short or counts from the end"
_FAR = 1 << 31


@dataclass(frozen=True)
class Slice:
    start: Value
    stop: Value
    step: Value


Key = Value | Slice


def _usually(cond: ir.Expr, usual: ir.Expr, otherwise: ir.Expr | int, amiss: str = _CLIPPED) -> ir.Expr:
    return select(usually(cond, amiss), usual, otherwise)


def _margins(part: Slice) -> tuple[int, int] | None:
    """How much a slice such as `1:-1` leaves out at each end, if both are small constants.

    Spelt from these, the lengths of `2:`, `1:-1` and `:-2` are one expression, and need no broadcasting.
    """
    ends = [ZERO if end == NONE else as_index(end, "a slice's end") for end in (part.start, part.stop)]
    match ends:
        case [ir.Const(int(start)), ir.Const(int(stop))] if 0 <= start < _FAR and -_FAR < stop <= 0:
            return (start, -stop) if stop or part.stop == NONE else None
    return None


def _slice(b: Builder, part: Slice, size: ir.Expr) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
    """The first subscript, the step and the length of a slice of one dimension."""
    step = ONE if part.step == NONE else as_index(part.step, "a slice's step")
    backwards = isinstance(step, ir.Const) and step.value < 0
    if not backwards:
        step = b.saved(
            b.require(op("lt", 0, step), step, ValueError, "a slice's step must be positive, or a constant")
        )
    low, high = (const(-1), op("sub", size, 1)) if backwards else (ZERO, size)

    def end(given: Value, default: ir.Expr) -> ir.Expr:
        if given == NONE:
            return default
        b.sizes.enlist(at := as_index(given, "a slice's end"))
        at = b.saved(at)
        from_front = _usually(op("le", at, high), at, high)
        if isinstance(given, Scalar) and given.nonnegative:
            return b.saved(from_front)
        from_back = _usually(op("le", low, op("add", size, at)), op("add", size, at), low)
        return b.saved(_usually(op("le", 0, at), from_front, from_back))

    first: ir.Expr
    if not backwards and (margins := _margins(part)):
        first, distance = const(margins[0]), op("sub", size, sum(margins))
    else:
        first = end(part.start, high if backwards else low)
        last = end(part.stop, low if backwards else high)
        distance = op("sub", first, last) if backwards else op("sub", last, first)
    if (first, distance, step) == (ZERO, size, ONE):
        return ZERO, ONE, size
    length = ceil_div(distance, op("abs", step) if backwards else step)
    return first, step, b.saved(_usually(op("le", 0, distance), length, 0))


def subscript(b: Builder, view: View, keys: Sequence[Key]) -> View:
    """Apply subscripts and slices to a view. The result is a view, even of one element."""
    keys = [key if isinstance(key, Slice) else by_value(b, key) for key in keys]
    used = sum(key not in (NONE, Fixed(...)) for key in keys)
    if used > len(view.shape):
        raise Refusal(f"too many subscripts for {describe(view)}")
    rest: list[Value | Slice] = [Slice(NONE, NONE, NONE)] * (len(view.shape) - used)
    split = keys.index(Fixed(...)) if Fixed(...) in keys else len(keys)
    shape: list[ir.Expr] = []
    taken: list[Axis] = []
    for key in (*keys[:split], *rest, *keys[split + 1 :]):
        if key == NONE:
            shape.append(ONE)
            continue
        size = view.shape[len(taken)]
        if isinstance(key, Slice):
            first, step, length = _slice(b, key, size)
            taken.append(Axis(first, len(shape), step))
            shape.append(length)
            continue
        at = b.saved(as_index(key), "index")
        if not (isinstance(key, Scalar) and (key.nonnegative or key.dtype.type.kind == "u")):
            at = _usually(op("le", 0, at), at, op("add", at, size), "a subscript is negative")
        if not view.spans(len(taken)):
            at = views.within(at, size, f"{view.array.name}[...]", b.span)
        taken.append(Axis(b.sizes.settled(at)))
    axes = views.composed(view.axes, taken)
    return View(view.array, axes, tuple(shape), view.dtype, not shape and Fixed(...) not in keys)


def assign(b: Builder, target: View, value: Value) -> None:
    """Emit the assignment of a value to a view, with broadcasting.

    NumPy reads all of the right side before it writes, so that goes through a copy if they may overlap.
    """
    if isinstance(value, tuple) and target.shape:
        b.check(op("eq", target.shape[0], len(value)), ValueError, "the shapes do not broadcast together")
        for k, item in enumerate(value):
            assign(b, subscript(b, target, [Scalar((const(k),), Dtype(I64), nonnegative=True)]), item)
        return None
    if isinstance(number := by_value(b, value), Number):
        own = converted(b, stored if number is value else forced, number, target.dtype)
        own = b.kept(own) if target.shape else own
        fill(b, target, lambda index: own)
        return b.arrays.record_write(target.array)
    if not (isinstance(value, View | Lazy) and target.shape):
        raise Refusal(
            f"{describe(value)} cannot be stored in {'an array' if target.shape else 'one element'}"
        )
    source = lazy.stretched(b, value, target.shape)

    def element(index: Sequence[ir.Expr]) -> Scalar:
        return converted(b, forced, source.element(index), target.dtype)

    others = [
        *(view for view in source.sources if view != target or target.array.layout == "tangled"),
        *source.elsewhere,
    ]
    safe = b.sizes.settled(all_of(dict.fromkeys(_apart(b, target, other) for other in others)))
    b.arrays.record_write(target.array)
    if safe == TRUE:
        return fill(b, target, element)
    with b.apart() as direct:
        fill(b, target, element)
    uses = len(b.arrays.uses)
    with b.apart() as buffered:
        # As large as the whole array if need be, so that its size is the same in each iteration of a loop.
        bounds = {a.along: n for a, n in zip(target.axes, target.array.shape, strict=False)}
        sizes = [
            n if mentioned(n) <= mentioned(target.array.shape) else bounds.get(d, ONE)
            for d, n in enumerate(target.shape)
        ]
        copy = replace(new_array(b, "copy", sizes, target.dtype, zeroed=False), shape=target.shape)
        fill(b, copy, element, hidden=safe != FALSE)
        fill(b, target, lambda index: load(b, copy, index), hidden=True)
    if safe != FALSE:  # only one of the two runs
        del b.arrays.uses[uses:]
    b.code += when(safe, tuple(direct), tuple(buffered))
    return None


def _apart(b: Builder, target: View, source: View) -> ir.Expr:
    """Whether writing one element of the target leaves alone what the others will read."""
    if not b.arrays.may_share(source.array, target.array):
        return TRUE
    if source.array is not target.array:
        return op("apart", op("not", overlap(target.array, source.array)))
    if target.array.layout == "tangled":
        return FALSE
    tests = []
    for axes in zip(target.axes, source.axes, strict=False):
        lengths = [
            ONE if a.along is None else view.shape[a.along]
            for a, view in zip(axes, (target, source), strict=True)
        ]
        if any(axis.along is None for axis in axes) and all(axis.step == ONE for axis in axes):
            (p, q), (m, n) = (axis.start for axis in axes), lengths
            tests += [op("le", op("add", p, m), q), op("le", op("add", q, n), p)]
    return usually(any_of(tests), "a slice overlaps the one that it is assigned to")


def check_in_place(result: Value, dtype: Dtype) -> None:
    """Refuse a result that NumPy would not write to an array of some type, by `+=` or by `out`."""
    assert isinstance(result, Number | Lazy)
    for own in (result.dtype, *result.rivals) if isinstance(result, Lazy) else mixed.types_of(result):
        if not np.can_cast(own.numpy, dtype.numpy, "same_kind"):
            raise Refusal(f"NumPy does not update an array of {dtype} in place with {own}")


def update(b: Builder, target: View, result: Value) -> None:
    """Write the result of an operation to an array. Unlike an assignment it is not cut down to fit."""
    check_in_place(result, target.dtype)
    if isinstance(result, Lazy) and len(result.shape) > len(target.shape):
        raise Refusal("the result has more dimensions than the array that it is written to")
    assign(b, target, converted(b, forced, result, target.dtype) if isinstance(result, Number) else result)
