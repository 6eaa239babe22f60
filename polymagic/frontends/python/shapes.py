"""Views of an array in another shape or order: `reshape`, `transpose`, and their kind."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polymagic.frontends.common import views
from polymagic.frontends.common.views import Axis
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import arrays, lazy, library, parameters
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.joins import check_rows, layout
from polymagic.frontends.python.temporaries import Doubt
from polymagic.frontends.python.values import NONE, Index, Lazy, Value, View, literal
from polymagic.ir import nodes as ir
from polymagic.ir.operations import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    all_of,
    cast,
    const,
    dense,
    fold,
    op,
    product,
    select,
    usually,
)
from polymagic.ir.types import F64

_ALL = literal(-1)


def as_view(b: Builder, value: Value) -> View:
    found = parameters.array(b, value)
    return found if isinstance(found, View) else lazy.evaluated(b, found, b.wanted_name)


def permuted(view: View, order: Sequence[int]) -> View:
    axes = views.composed(view.axes, views.permutation(order))
    return replace(view, axes=axes, shape=tuple(view.shape[d] for d in order))


def transpose(b: Builder, a: Value, axes: Value = NONE) -> View:
    view = as_view(b, a)
    order = range(len(view.shape))[::-1] if axes == NONE else parameters.axes(b, axes, len(view.shape))
    if len(order) != len(view.shape):
        b.check(FALSE, ValueError, "these axes do not match the array")
        return view
    return permuted(view, order)


def _moveaxis(b: Builder, a: Value, source: Value, destination: Value) -> Value:
    view = as_view(b, a)
    old, new = (parameters.axes(b, each, len(view.shape)) for each in (source, destination))
    if len(old) != len(new):
        b.check(FALSE, ValueError, "`source` and `destination` must have as many axes")
        return view
    order = [d for d in range(len(view.shape)) if d not in old]
    for place, d in sorted(zip(new, old, strict=True)):
        order.insert(place, d)
    return permuted(view, order)


def _swapaxes(b: Builder, a: Value, axis1: Value, axis2: Value) -> Value:
    view = as_view(b, a)
    first, second = (parameters.axis(b, each, len(view.shape)) for each in (axis1, axis2))
    return permuted(view, [{first: second, second: first}.get(d, d) for d in range(len(view.shape))])


def _flip(b: Builder, m: Value, axis: Value = NONE) -> Value:
    view = as_view(b, m)
    dimensions = range(len(view.shape))
    axes = dimensions if axis == NONE else parameters.axes(b, axis, len(view.shape))
    over = [
        Axis(op("sub", view.shape[d], 1), d, const(-1)) if d in axes else Axis(along=d) for d in dimensions
    ]
    return replace(view, axes=views.composed(view.axes, over))


def _roll(b: Builder, a: Value, shift: Value, axis: Value = NONE) -> Value:
    array = parameters.array(b, a)
    if axis == NONE and len(array.shape) != 1:
        return _reshaped(b, as_view(b, _roll(b, flat(b, array), shift)), array.shape)
    shifts = parameters.shape(b, shift)
    given = axis if isinstance(axis, tuple) else (literal(0) if axis == NONE else axis,)
    axes = [parameters.axis(b, each, len(array.shape)) for each in given]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise Refusal("`shift` and `axis` must have as many items")
    moves: dict[int, ir.Expr] = {}
    for k in range(max(len(axes), len(shifts))):
        d = axes[k % len(axes)]
        moves[d] = op("checked_add", shifts[k % len(shifts)], moves.get(d, ZERO), span=b.span)

    def distance(move: ir.Expr, length: ir.Expr) -> ir.Expr:
        """From zero up to the length. A small constant stays one, which keeps the subscripts plain."""
        general = op("floormod", move, op("max", length, 1))
        if not isinstance(move, ir.Const):
            return b.saved(general, "shift")
        is_short = usually(
            op("le", abs(int(move.value)), length), "an array is rolled by more than its length"
        )
        return b.saved(
            select(is_short, move if move.value >= 0 else op("add", length, move), general), "shift"
        )

    distances = {d: distance(move, array.shape[d]) for d, move in moves.items()}

    def place(index: Index) -> Index:
        back = {d: op("sub", index[d], each) for d, each in distances.items()}
        wrapped = {d: select(op("lt", at, 0), op("add", at, array.shape[d]), at) for d, at in back.items()}
        return [wrapped.get(d, at) for d, at in enumerate(index)]

    return lazy.rearranged(lazy.reused(b, array), array.shape, place)


def reshape(b: Builder, a: Value, /, shape: Value) -> View:
    view, sizes = as_view(b, a), parameters.shape(b, shape)
    size, wrong = b.saved(product(view.shape), "size"), "the array cannot be given this shape"
    if len(open_axes := [d for d, n in enumerate(sizes) if isinstance(n, ir.Const) and n.value < 0]) > 1:
        b.check(FALSE, ValueError, "only one size of a shape can be left open")
    for d, given in enumerate(list(sizes)):
        b.sizes.enlist(given)
        if d in open_axes or not (open_axes or b.sizes.decided(op("le", 0, given)) == TRUE):
            others = b.saved(product(sizes[:d] + sizes[d + 1 :]))
            rest = select(op("lt", 0, others), op("floordiv", size, op("max", others, 1)), -1)
            sizes[d] = b.saved(
                select(usually(op("le", 0, given), "a size is left open"), given, rest), "size"
            )
    if _long(sizes) != _long(view.shape):
        # The product in floats cannot wrap.
        is_small = op("lt", fold("mul", [cast(n, F64) for n in (ONE, *sizes)]), const(2.0**62, F64))
        b.check(
            all_of([*(op("le", 0, n) for n in sizes), is_small, op("eq", product(sizes), size)]),
            ValueError,
            wrong,
        )
    return _reshaped(b, view, sizes, is_named=not isinstance(a, Lazy))


def _long(shape: Sequence[ir.Expr]) -> list[ir.Expr]:
    return [extent for extent in shape if extent != ONE]


def _is_contiguous(b: Builder, view: View) -> bool:
    """Whether its elements are sure to follow one another in C order, in NumPy too."""
    axes = list(zip(view.axes, view.array.shape, strict=False))
    while axes and (axes[0][0].along is None or view.shape[axes[0][0].along] == ONE):
        del axes[0]
    rest = all(n == ONE or (axis.along is not None and view.spans(axis.along)) for axis, n in axes[1:])
    return (
        rest
        and all(axis.step == ONE for axis, _ in axes[:1])
        and view.array.layout == "dense"
        and lazy.is_ordered(b, view)
    )


def _reshaped(b: Builder, view: View, shape: Sequence[ir.Expr], is_named: bool = False) -> View:
    """For a shape of the right size. An array that is not `is_named` has no other views to agree with."""
    if _long(shape) == _long(view.shape):
        places = iter(d for d, extent in enumerate(shape) if extent != ONE)
        over = [Axis() if extent == ONE else Axis(along=next(places)) for extent in view.shape]
        return View(view.array, views.composed(view.axes, over), tuple(shape), view.dtype)
    if not shape:
        return arrays.subscript(b, view, [*[literal(0)] * len(view.shape), arrays.ELLIPSIS])
    is_contiguous = _is_contiguous(b, view) or (not is_named and view.is_dense)
    if not is_contiguous and len(_long(view.shape)) > 1:
        result = _reshaped(b, lazy.evaluated(b, view, b.wanted_name, has_formula=False), shape)
        return result if len(_long(shape)) == 1 and _is_shuffled(b, view) else doubted(b, result, view)
    check_rows(b, view)
    first, strides = layout(view)
    extents = [b.saved(extent, "size") for extent in shape]
    array = dense(
        view.array.name,
        view.dtype.type,
        [*extents, const(2)] if view.dtype.is_complex else extents,
        wraps=True,
    )
    if not is_contiguous:
        step = next(
            (b.saved(each, "stride") for each, n in zip(strides, view.shape, strict=True) if n != ONE), ONE
        )
        own = [op("mul", step, product(extents[d + 1 :])) for d in range(len(extents))]
        kind: ir.Layout = "tangled" if view.array.layout == "tangled" else "strided"
        array = replace(array, strides=(*own, *array.strides[len(own) :]), layout=kind)
    b.code.append(ir.Rebind(array, view.array, first))
    b.arrays.roaming.add(array)
    if b.is_varying(view):
        b.varying.add(array)
    return View.whole(array, view.dtype)


def ravel(b: Builder, a: Value) -> View:
    """Unlike `reshape`, it copies an array that is not contiguous."""
    if not isinstance(a, View) or _is_contiguous(b, a):
        return reshape(b, a, _ALL)
    return _flatten(b, a) if _is_shuffled(b, a) else doubted(b, _flatten(b, a), a)


def _ascontiguousarray(b: Builder, a: Value, dtype: Value = NONE) -> View:
    array = parameters.array(b, a)
    if not array.shape:
        raise Refusal("`ascontiguousarray` takes an array of at least one dimension here")
    if (wanted := parameters.dtype(dtype, array.dtype)) != array.dtype:
        array = lazy.as_array(lazy.elementwise(b, library.converter(wanted), array))
    if isinstance(array, View) and _is_contiguous(b, array):
        return array
    copy = lazy.evaluated(b, array, b.wanted_name)
    b.arrays.unordered.discard(copy.array)
    return doubted(b, copy, array) if isinstance(array, View) and not _is_shuffled(b, array) else copy


def flat(b: Builder, a: Value) -> View:
    """An array in one dimension, as a view or a copy, for a reader that cannot tell."""
    view = as_view(b, a)
    if view.is_dense or len(_long(view.shape)) < 2 or _is_contiguous(b, view):
        return _reshaped(b, view, [product(view.shape)])
    return _flatten(b, view)


def doubted(b: Builder, copy: View, source: View) -> View:
    """Record that a copy stands where NumPy may give a view. It is refused if that could be told."""
    b.arrays.doubts[copy.array] = Doubt(source.array, b.arrays.loop, len(b.arrays.writes), b.span)
    return copy


def _is_shuffled(b: Builder, view: View) -> bool:
    """Whether it has the axes of an array in C order in another order, so that NumPy must copy to flatten."""
    if view.array.layout != "dense" or view.array in b.arrays.unordered:
        return False
    axes = (axis.along for axis in view.axes if axis.along is not None)
    order = [d for d in axes if b.surely(op("ne", view.shape[d], 1))]
    return order != sorted(order)


def _flatten(b: Builder, a: Value) -> View:
    copy = lazy.evaluated(b, parameters.array(b, a), b.wanted_name)
    return _reshaped(b, copy, [product(copy.shape)])


def _spread(function: Callable[..., Value], default: Value) -> Callable[..., Value]:
    """The method that takes a tuple or its items, as in `a.reshape(2, 3)`."""
    return lambda b, a, *items: function(b, a, items[0] if len(items) == 1 else items or default)


METHODS: dict[str, Callable[..., Value]] = {
    "reshape": _spread(reshape, NONE), "transpose": _spread(transpose, NONE), "swapaxes": _swapaxes,
    "ravel": ravel, "flatten": _flatten,
}  # fmt: skip
FUNCTIONS: dict[Any, Callable[..., Value]] = {
    np.reshape: reshape, np.ravel: ravel, np.transpose: transpose, np.moveaxis: _moveaxis,
    np.swapaxes: _swapaxes, np.flip: _flip, np.roll: _roll, np.ascontiguousarray: _ascontiguousarray,
}  # fmt: skip
