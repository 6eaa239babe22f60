"""New arrays of regular contents: ranges, grids, and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from polymagic.frontends.python.routines.primitives import (
    broadcast,
    coordinates,
    flag,
    flat,
    refuse,
    require,
    whole,
)
from polymagic.frontends.python.routines.registry import implements

_LONGEST = 2.0**62


def _as(a: Any, dtype: Any) -> Any:
    return a if dtype is None else np.asarray(a, dtype)


@implements(np.arange)
def arange(first: Any, /, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if stop is None and step is None and np.issubdtype(np.result_type(first, 0), np.signedinteger):
        return _as(coordinates(max(whole(first), 0)), dtype)
    if stop is None:
        return arange(0, first, step, dtype)
    step = 1 if step is None else step
    own = np.result_type(np.int64, first, stop, step)
    if np.ndim(first) or np.ndim(stop) or np.ndim(step) or own.kind == "c":
        refuse("`arange` takes real numbers here")
    wanted = own if dtype is None else np.result_type(dtype)
    if wanted.kind not in ("i", "u", "f"):
        refuse("`arange` gives integers or floats here")
    if own.kind == "i":
        require(step != 0, ZeroDivisionError, "the step of `arange` is zero")
        count = len(range(first, stop, step))
        if wanted == own:
            return coordinates(count, 0, first, step)
    else:
        steps = float((stop - first) / step)
        require(abs(steps) < _LONGEST, ValueError, "the length of `arange` cannot be computed")
        count = max(int(np.ceil(steps)), int(steps == 0 and stop != first and not np.signbit(steps)))
    # NumPy stores the first two elements, and goes on by their difference.
    start = wanted.type(first if count > 0 else 0 * first)
    second = wanted.type(first + step if count > 1 else 0 * (first + step))
    k = coordinates(count)
    if wanted.kind == "f":
        return np.where(k == 0, start, np.where(k == 1, second, start + k.astype(wanted) * (second - start)))
    return start + k.astype(wanted) * (second - start)


@implements(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, retstep: Any = False, dtype: Any = None
) -> Any:
    if np.ndim(start) or np.ndim(stop):
        refuse("`linspace` takes numbers for its ends here")
    own, count = np.result_type(start, stop, 0.0), whole(num)
    first, last, gaps = own.type(start), own.type(stop), count - int(bool(endpoint))
    step = (last - first) / max(gaps, 1)
    # A step that underflows is taken in two parts.
    divisor, factor = (max(gaps, 1), last - first) if step == 0 else (1, step)
    k = coordinates(count)
    y = np.where(k == (gaps if gaps > 0 else -1), last, k.astype(own) / divisor * factor + first)
    y = _as(np.floor(y) if dtype is not None and np.issubdtype(dtype, np.integer) else y, dtype)
    if flag(retstep):
        return y, step if gaps > 0 else np.nan
    return y


@implements(np.logspace)
def logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0, dtype: Any = None
) -> Any:
    if np.ndim(base):
        refuse("`logspace` takes a number for its base here")
    return _as(np.power(base, np.linspace(start, stop, num, endpoint)), dtype)


def _above(shape: Any) -> Any:
    """How far each element is above the main diagonal of the last two axes."""
    return coordinates(shape, -1) - coordinates(shape, -2)


@implements(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_above((N, N if M is None else M)) == whole(k)).astype(dtype)


@implements(np.identity)
def identity(n: Any, dtype: Any = None) -> Any:
    return np.eye(n, dtype=dtype)


def _square(m: Any) -> Any:
    if m.ndim == 0:
        refuse("a triangle needs an array of at least one dimension")
    return m.shape + m.shape if m.ndim == 1 else m.shape


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(_above(_square(m)) >= whole(k), m, m.dtype.type(0))


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    m = np.asarray(m)
    return np.where(_above(_square(m)) <= whole(k), m, m.dtype.type(0))


@implements(np.meshgrid)
def meshgrid(x: Any, y: Any, z: Any = None, /, *, indexing: Any = "xy", sparse: Any = False) -> Any:
    require(indexing in ("xy", "ij"), ValueError, "`indexing` must be 'xy' or 'ij'")
    if indexing == "xy":
        grids = np.meshgrid(y, x, z, indexing="ij", sparse=sparse)
        return (grids[1], grids[0], *grids[2:])
    x, y = flat(x), flat(y)
    if z is None:
        shape: Any = len(x), len(y)
        return _grid(x[:, None], shape, sparse), _grid(y[None, :], shape, sparse)
    z = flat(z)
    shape = len(x), len(y), len(z)
    return (
        _grid(x[:, None, None], shape, sparse),
        _grid(y[None, :, None], shape, sparse),
        _grid(z[None, None, :], shape, sparse),
    )


def _grid(line: Any, shape: Any, sparse: Any) -> Any:
    return broadcast(line, line.shape if flag(sparse) else shape)


@implements(np.indices)
def indices(dimensions: Any, dtype: Any = None, sparse: Any = False) -> Any:
    axes = range(len(dimensions))
    if flag(sparse):
        return (*[_as(coordinates([dimensions[d] if k == d else 1 for k in axes], d), dtype) for d in axes],)
    return np.stack([_as(coordinates(dimensions, d), dtype) for d in axes])


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: Any = float) -> Any:
    return function(*[_as(coordinates(shape, d), dtype) for d in range(len(shape))])


@implements(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return (_above((max(N, 0), max(N if M is None else M, 0))) <= whole(k)).astype(dtype)


@implements(np.triu_indices)
def triu_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(~np.tri(n, m, k - 1, bool))


@implements(np.tril_indices)
def tril_indices(n: Any, k: Any = 0, m: Any = None) -> Any:
    return np.nonzero(np.tri(n, m, k, bool))
