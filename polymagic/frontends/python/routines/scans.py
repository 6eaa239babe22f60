"""Running totals and differences along an axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from polymagic.frontends.python.routines.joining import resized
from polymagic.frontends.python.routines.primitives import (
    axis_of,
    between,
    broadcast,
    chosen,
    constant,
    flat,
    into,
    is_sequence,
    refuse,
    require,
    unfilled,
)
from polymagic.frontends.python.routines.registry import implements


def _scan(ufunc: Any, totals: Any, axis: Any) -> None:
    """Accumulate in place, in NumPy's own order."""
    if axis > 0:
        for i in range(len(totals)):
            _scan(ufunc, totals[i], axis - 1)
    else:
        for i in range(1, len(totals)):
            totals[i] = ufunc(totals[i - 1], totals[i])


def _accumulated(ufunc: Any, widens: Any, a: Any, axis: Any, dtype: Any) -> Any:
    if dtype is None and widens and a.dtype.kind in ("b", "i", "u"):
        dtype = np.uint64 if a.dtype.kind == "u" else np.int64
    totals = unfilled(a.shape, a.dtype if dtype is None else dtype, a)
    totals[...] = a
    _scan(ufunc, totals, axis_of(axis, a.ndim))
    return totals


def _accumulate(ufunc: Any, widens: bool) -> Any:
    def accumulate(array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
        return into(out, _accumulated(ufunc, widens, np.asarray(array), axis, dtype))

    return accumulate


for _ufunc in (np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.bitwise_xor):
    implements(_ufunc.accumulate)(_accumulate(_ufunc, _ufunc in (np.add, np.multiply)))


@implements(np.cumsum, method=True)
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return np.add.accumulate(flat(a) if axis is None else a, axis or 0, dtype, out)


@implements(np.cumprod, method=True)
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    return np.multiply.accumulate(flat(a) if axis is None else a, axis or 0, dtype, out)


def _end(a: Any, axis: Any, given: Any) -> Any:
    if given is None:
        return ()
    return (given if np.ndim(given) else broadcast(given, resized(a.shape, axis, 1)),)


@implements(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = None, append: Any = None) -> Any:
    require(constant(n) >= 0, ValueError, "the order of `diff` is negative")
    if n <= 0:
        return a
    require(np.ndim(a) > 0, ValueError, "`diff` needs at least one dimension")
    a = np.atleast_1d(a)
    axis = axis_of(axis, a.ndim)
    if prepend is not None or append is not None:
        a = np.concatenate((*_end(a, axis, prepend), a, *_end(a, axis, append)), axis)
    later, earlier = between(a, axis, 1, None), between(a, axis, None, -1)
    return np.diff(later != earlier if a.dtype.kind == "b" else later - earlier, n - 1, axis)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = np.asarray(y)
    axis = axis_of(axis, y.ndim)
    if x is not None and np.ndim(x) == 1:
        return np.trapezoid(np.moveaxis(y, axis, -1), None, np.diff(x))
    widths = dx if x is None else np.diff(x, axis=axis)
    return (widths * (between(y, axis, 1, None) + between(y, axis, None, -1)) / 2.0).sum(axis)


def _slopes(f: Any, step: Any, axis: Any) -> Any:
    if np.ndim(step):
        refuse("`gradient` takes numbers for its spacings here")
    require(f.shape[axis] > 1, ValueError, "a gradient needs at least two elements along each axis")
    slopes = unfilled(f.shape, f.dtype, f)
    between(slopes, axis, 1, -1)[...] = (between(f, axis, 2, None) - between(f, axis, None, -2)) / (
        2.0 * step
    )
    first, last = np.moveaxis(slopes, axis, 0), f.shape[axis] - 1
    first[0] = (chosen(f, axis, 1) - chosen(f, axis, 0)) / step
    first[last] = (chosen(f, axis, last) - chosen(f, axis, last - 1)) / step
    return slopes


@implements(np.gradient)
def gradient(f: Any, first: Any = 1.0, second: Any = None, third: Any = None, /, *, axis: Any = None) -> Any:
    f = np.asarray(f)
    given = 1 + (second is not None) + (third is not None)
    if not 0 < f.ndim <= 3 or f.dtype.kind == "b" or is_sequence(axis):
        refuse("`gradient` takes numbers in up to three dimensions here, and one axis or all")
    require(
        given in (1, f.ndim if axis is None else 1), TypeError, "`gradient` needs a spacing for each axis"
    )
    f = np.asarray(f, np.result_type(f, 0.0))
    if axis is None and f.ndim > 1:
        steps = (first, second, third) if given > 1 else (first, first, first)
        return (*[_slopes(f, steps[d], d) for d in range(f.ndim)],)
    return _slopes(f, first, axis_of(axis or 0, f.ndim))
