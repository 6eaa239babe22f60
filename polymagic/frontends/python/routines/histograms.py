"""Counting elements in bins."""

from __future__ import annotations

from typing import Any

import numpy as np

from polymagic.frontends.python.routines.primitives import flag, flat, refuse, require, surely, whole
from polymagic.frontends.python.routines.registry import implements
from polymagic.frontends.python.routines.searching import bisect


@implements(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    require(np.ndim(x) == 1, ValueError, "`bincount` takes an array of one dimension")
    require(minlength >= 0, ValueError, "`minlength` is negative")
    x = flat(x)
    if not np.can_cast(x.dtype, np.int64):
        refuse("`bincount` takes integers that fit np.int64")
    low, high = np.int64(0), np.int64(-1)
    for i in range(len(x)):
        low, high = np.minimum(low, x[i]), np.maximum(high, x[i])
    require(low >= 0, ValueError, "`bincount` takes no negative elements")
    is_whole = weights is None or surely(len(x) == 0)
    if not (is_whole or surely(len(x) > 0)):
        refuse("`bincount` with weights gives integers if there are none, and there may be none here")
    counts = np.zeros(max(int(high) + 1, whole(minlength)), np.int64 if is_whole else np.float64)
    if weights is not None:
        require(np.shape(weights) == x.shape, ValueError, "the weights do not have the shape of the array")
        weights = flat(weights)
    for i in range(len(x)):
        counts[np.int64(x[i])] += 1 if weights is None else np.float64(weights[i])
    return counts


def _spaced(first: Any, last: Any, count: Any, dtype: Any) -> Any:
    """Edges between two numbers, which are moved apart if they are equal."""
    require(np.isfinite(first) and np.isfinite(last), ValueError, "the range of a histogram is not finite")
    require(first <= last, ValueError, "the range of a histogram ends before it starts")
    below, above = (0.5, -0.5) if first == last else (0.0, 0.0)
    return np.linspace(first - below, last - above, count + 1, dtype=dtype)


def _even_edges(a: Any, count: Any, ends: Any) -> Any:
    require(count > 0, ValueError, "`bins` must be positive")
    if ends is not None:
        first, last = ends
        edges = _spaced(first, last, count, np.result_type(first, last, a, 0.0))
    else:
        dtype = np.result_type(a, 0.0)
        first, last = dtype.type(0), dtype.type(1)
        if len(a):
            first, last = dtype.type(a.min()), dtype.type(a.max())
        edges = np.where(len(a) > 0, _spaced(first, last, count, dtype), _spaced(0, 1, count, dtype))
    require(not np.any(edges[:-1] >= edges[1:]), ValueError, "there are too many bins for this range")
    return edges


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None) -> Any:
    a = flat(a)
    if a.dtype.kind in ("b", "c"):
        refuse("a histogram takes integers or floats here")
    if np.ndim(bins) == 0:
        return _even_edges(a, whole(bins), range)
    edges = np.asarray(bins)
    if edges.ndim > 1:
        refuse("`bins` must be a number or a vector")
    require(not np.any(edges[:-1] > edges[1:]), ValueError, "`bins` must rise monotonically")
    return edges


def _bin(x: Any, edges: Any, guess: Any) -> Any:
    """A number's bin, or -1. If there is a `guess`, the edges only correct that, as in NumPy."""
    count = len(edges) - 1
    if not (x >= edges[0] and x <= edges[count]):
        return -1
    if guess is None:
        return min(int(bisect(x, (edges, True))), count) - 1
    k = min(max(guess, 0), count - 1)
    return k - int(x < edges[k]) + int((x >= edges[k + 1]) & (k < count - 1))


def _counted(a: Any, edges: Any, is_even: Any, weights: Any) -> Any:
    count = max(len(edges) - 1, 0)
    totals = np.zeros(count, np.int64 if weights is None else np.result_type(weights, np.int64))
    if is_even:
        # Counted in bins, a number that is further than the margin from a whole one is clear of the edges.
        first, last, margin = np.float64(edges[0]), np.float64(count), np.float64(0)
        scale = count / (np.float64(edges[count]) - first)
        for j in range(count + 1):
            margin = np.maximum(margin, abs((edges[j] - first) * scale - j))
    for i in range(len(a) if count else 0):
        x = np.result_type(a, edges).type(a[i])
        if is_even:
            place = (x - first) * scale
            if 0 < place < last and abs(place - np.rint(place)) > margin:
                k = int(np.int64(place))
            else:
                k = _bin(x, edges, int(np.int64(place)))
        else:
            k = _bin(x, edges, None)
        if k >= 0:
            totals[k] += 1 if weights is None else weights[i]
    return totals if weights is None else np.asarray(totals, weights.dtype)


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    if weights is not None:
        require(np.shape(weights) == np.shape(a), ValueError, "the weights do not have the array's shape")
        weights = flat(weights)
    a = flat(a)
    edges = np.histogram_bin_edges(a, bins, range)
    totals = _counted(a, edges, np.ndim(bins) == 0, weights)
    return totals / np.diff(edges).astype(np.float64) / totals.sum() if flag(density) else totals, edges
