"""Variances, averages, medians and their kind."""

from __future__ import annotations

from typing import Any

import numpy as np

from polymagic.frontends.python.routines.joining import resized
from polymagic.frontends.python.routines.primitives import (
    axis_of,
    diagonal_of,
    either,
    flag,
    into,
    is_sequence,
    refuse,
    require,
    squeezed,
    unfilled,
    whole,
)
from polymagic.frontends.python.routines.registry import implements


def squared(x: Any) -> Any:
    """The square of each element's absolute value."""
    if x.dtype.kind == "c":
        return x.real * x.real + x.imag * x.imag
    return x * x


@implements(np.var, method=True)
def var(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if dtype is not None and np.result_type(dtype).kind != "f":
        refuse("a variance takes a dtype of floats here")
    squares = np.sum(squared(a - np.mean(a, axis, dtype, keepdims=True)), axis, dtype, keepdims=keepdims)
    freedom = np.float64(max(a.size // max(squares.size, 1) - ddof, 0))
    return into(out, (squares / freedom).astype(squares.dtype))


@implements(np.std, method=True)
def std(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0, keepdims: Any = False
) -> Any:
    return into(out, np.sqrt(np.var(a, axis, dtype, None, ddof, keepdims)))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def _lined_up(vector: Any, count: Any) -> Any:
    return vector if count == 0 else _lined_up(vector[..., None], count - 1)


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    if weights is None:
        return np.mean(a, axis, keepdims=keepdims)
    a, weights = np.asarray(a), np.asarray(weights)
    if weights.ndim == a.ndim and not is_sequence(axis):
        require(weights.shape == a.shape, TypeError if axis is None else ValueError, "the shapes differ")
    elif weights.ndim == 1 and axis is not None and not is_sequence(axis):
        d = axis_of(axis, a.ndim)
        require(len(weights) == a.shape[d], ValueError, "the weights do not have the length of the axis")
        weights = _lined_up(weights, a.ndim - 1 - d)
    else:
        refuse("`average` takes weights of the array's shape or along an axis here, and at most one axis")
    dtype = (
        np.result_type(a, weights) if a.dtype.kind in ("f", "c") else np.result_type(a, weights, np.float64)
    )
    total = (
        weights.sum(axis, dtype, keepdims=keepdims) if weights.ndim == a.ndim else weights.sum(None, dtype)
    )
    require(not np.any(total == 0), ZeroDivisionError, "the weights sum to zero")
    return np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total


def _without_nan(a: Any, instead: Any) -> Any:
    return np.where(np.isnan(a), a.dtype.type(instead), a) if a.dtype.kind in ("f", "c") else a


@implements(np.nansum)
def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return np.sum(_without_nan(np.asarray(a), 0), axis, dtype, keepdims=keepdims)


@implements(np.nanmean)
def nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    if a.dtype.kind not in ("f", "c"):
        return np.mean(a, axis, keepdims=keepdims)
    count = np.count_nonzero(a == a, axis, keepdims=keepdims)
    return (np.nansum(a, axis, keepdims=keepdims) / count).astype(a.dtype)


def _skipping_nan(extreme: Any, worst: float) -> Any:
    def function(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        a = np.asarray(a)
        found = extreme(_without_nan(a, worst), axis, keepdims=keepdims)
        if a.dtype.kind != "f":
            return found
        return either(np.any(a == a, axis, keepdims=keepdims), found, a.dtype.type(np.nan))

    return function


implements(np.nanmax)(_skipping_nan(np.max, -np.inf))
implements(np.nanmin)(_skipping_nan(np.min, np.inf))

_INFINITY, _LARGEST = np.float64(np.inf), np.finfo(np.float64).max


def _least_above(a: Any, limit: Any) -> Any:
    return np.where(a > limit, a, _INFINITY).min()


def _smallest(a: Any, k: Any) -> Any:
    """What sorting would put at place `k`, as a double, or NaN if any element is.

    It bisects between elements, so it needs no storage, and each of its about log2(n) steps is a reduction.
    """
    low, high = np.float64(a.min()), np.float64(a.max())
    while low < high:
        middle = np.maximum(low, -_LARGEST) / 2 + np.minimum(high, _LARGEST) / 2
        middle = middle if low <= middle and middle < high else low
        if np.count_nonzero(a <= middle) > k:
            high = np.where(a <= middle, a, -_INFINITY).max()
        else:
            low = _least_above(a, middle)
    return low


def _median(a: Any, dtype: Any) -> Any:
    if a.size == 0:
        return dtype.type(np.nan)
    lower = _smallest(a, (a.size - 1) // 2)
    if a.size % 2 or lower != lower:
        return dtype.type(lower + 0)
    upper = lower if np.count_nonzero(a <= lower) > a.size // 2 else _least_above(a, lower)
    return (dtype.type(lower + 0) + dtype.type(upper)) / 2


def _fill_medians(medians: Any, rows: Any) -> None:
    for i in range(len(rows)):
        if rows.ndim == 2:
            medians[i] = _median(rows[i], medians.dtype)
        else:
            _fill_medians(medians[i], rows[i])


@implements(np.median)
def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    dtype = np.result_type(a, 0.0)
    if a.ndim == 0 or dtype.kind == "c" or (flag(keepdims) and axis is None):
        refuse("`median` takes an array of real numbers here, and `keepdims` only with an axis")
    if axis is None:
        return _median(a, dtype)
    axis = axis_of(axis, a.ndim)
    if a.ndim == 1:
        return np.full(1, _median(a, dtype)) if keepdims else _median(a, dtype)
    rows = np.moveaxis(a, axis, -1)
    medians = unfilled(resized(a.shape, axis, 1) if keepdims else rows.shape[:-1], dtype, a)
    _fill_medians(np.squeeze(medians, axis) if keepdims else medians, rows)
    return medians


def _variables(m: Any, rowvar: Any) -> Any:
    """One row for each variable."""
    m = np.asarray(m)
    if m.ndim > 2:
        refuse("a covariance takes at most two dimensions")
    return np.atleast_2d(m) if flag(rowvar) or m.ndim < 2 else m.T


@implements(np.cov)
def cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
    X = _variables(m, rowvar)
    if y is not None:
        if np.ndim(y) > 1 and not rowvar:
            refuse("`cov` takes a second matrix only with `rowvar` here")
        X = np.concatenate((X, _variables(y, rowvar)))
    freedom = max(X.shape[1] - (int(not bias) if ddof is None else whole(ddof)), 0)
    centred = X - X.mean(1, np.result_type(X, np.float64), keepdims=True)
    return squeezed((centred @ centred.T.conj()) * (1 / np.float64(freedom)))


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True) -> Any:
    c = np.cov(x, y, rowvar)
    if c.ndim == 0:
        return c / c
    deviations = np.sqrt(diagonal_of(c, 0))
    return np.clip(c / deviations[:, None] / deviations, -1, 1)
