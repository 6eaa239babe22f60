"""Views with more, fewer or other axes, and diagonals."""

from __future__ import annotations

from typing import Any

import numpy as np

from polymagic.frontends.python.routines.primitives import (
    axis_of,
    broadcast,
    chosen,
    constant,
    coordinates,
    diagonal_of,
    gathered,
    is_sequence,
    read_only,
    refuse,
    require,
    squeezed,
    whole,
)
from polymagic.frontends.python.routines.registry import implements


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any) -> Any:
    a = np.asarray(a)
    return chosen(a, axis_of(axis, a.ndim + 1), None)


@implements(np.squeeze, method=True)
def squeeze(a: Any, axis: Any = None) -> Any:
    if np.ndim(a) == 0:
        refuse("`squeeze` takes an array of at least one dimension here")
    if axis is None:
        return squeezed(a)
    first = np.moveaxis(a, axis_of(axis, np.ndim(a)), 0)
    require(len(first) == 1, ValueError, "only an axis of length 1 can be squeezed out")
    return first[0, ...]


@implements(np.atleast_1d)
def atleast_1d(a: Any, /) -> Any:
    a = np.asarray(a)
    return a if a.ndim else a[None]


@implements(np.atleast_2d)
def atleast_2d(a: Any, /) -> Any:
    a = np.atleast_1d(a)
    return a if a.ndim > 1 else a[None]


@implements(np.atleast_3d)
def atleast_3d(a: Any, /) -> Any:
    a = np.atleast_2d(a)
    return a if a.ndim > 2 else a[:, :, None]


@implements(np.flipud)
def flipud(m: Any) -> Any:
    require(np.ndim(m) > 0, ValueError, "`flipud` needs at least one dimension")
    return np.flip(m, 0)


@implements(np.fliplr)
def fliplr(m: Any) -> Any:
    require(np.ndim(m) > 1, ValueError, "`fliplr` needs at least two dimensions")
    return np.flip(m, 1)


@implements(np.rot90)
def rot90(m: Any, k: Any = 1) -> Any:
    require(np.ndim(m) > 1, ValueError, "`rot90` needs at least two dimensions")
    if constant(k) & 3 == 0:
        return np.asarray(m)[:]
    return np.rot90(np.swapaxes(np.flip(m, 1), 0, 1), k - 1)


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    array = np.asarray(array)
    return read_only(broadcast(array, shape), array)


def _windows(x: Any, lengths: Any, axes: Any) -> Any:
    if len(axes) == 0:
        return x
    d, length = axes[0], whole(lengths[0])
    require(0 <= length <= x.shape[d], ValueError, "a window does not fit the array")
    shape = x.shape[d] - length + 1, length
    places = coordinates(shape, 0) + coordinates(shape, 1)
    return _windows(gathered(x, d, places), lengths[1:], axes[1:])


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, lengths = np.asarray(x), window_shape if is_sequence(window_shape) else (window_shape,)
    axes = range(x.ndim) if axis is None else axis if is_sequence(axis) else (axis,)
    if len(axes) != len(lengths):
        refuse("a window needs a length for each axis")
    return read_only(_windows(x, lengths, [axis_of(d, x.ndim) for d in axes]), x)


def _diagonal(a: Any, offset: Any, axis1: Any, axis2: Any) -> Any:
    require(a.ndim > 1, ValueError, "a diagonal needs at least two dimensions")
    return diagonal_of(np.moveaxis(np.atleast_2d(a), (axis1, axis2), (-2, -1)), offset)


@implements(np.diagonal, method=True)
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    a = np.asarray(a)
    return read_only(_diagonal(a, offset, axis1, axis2), a)


@implements(np.trace, method=True)
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return _diagonal(np.asarray(a), offset, axis1, axis2).sum(-1, dtype)


@implements(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    v = np.asarray(v)
    require(v.ndim in (1, 2), ValueError, "`diag` takes one dimension or two")
    if v.ndim != 1:
        return np.diagonal(v, k)
    side = len(v) + abs(whole(k))
    square = np.zeros((side, side), v.dtype)
    diagonal_of(square, k)[:] = v
    return square


@implements(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    if a.ndim != 2 or np.ndim(val) > 1:
        refuse("`fill_diagonal` takes a matrix here, and a number or a vector")
    line = diagonal_of(a, 0)
    if np.ndim(val) == 0:
        line[:] = val
    elif len(val):
        line[:] = np.asarray(val)[coordinates(len(line)) % len(val)]
