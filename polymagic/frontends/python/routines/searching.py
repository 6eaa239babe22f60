"""Finding elements by their values, and taking them by their places."""

from __future__ import annotations

from typing import Any

import numpy as np

from polymagic.frontends.python.routines.loops import mapped
from polymagic.frontends.python.routines.primitives import (
    axis_of,
    chosen,
    coordinates,
    either,
    flag,
    flat,
    into,
    is_sequence,
    refuse,
    require,
    whole,
)
from polymagic.frontends.python.routines.registry import implements


def _precedes(x: Any, y: Any) -> Any:
    """NumPy's order for sorting, in which NaN is last."""
    return (x < y) | ((y != y) & (x == x))


def bisect(key: Any, given: Any) -> Any:
    """How many of a sorted vector's elements precede a key, or if it goes to the `right` do not follow it."""
    a, right = given
    common = np.result_type(a, key).type
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        x = common(a[middle])
        is_before = not _precedes(common(key), x) if right else bool(_precedes(x, common(key)))
        low, high = (middle + 1 if is_before else low), (high if is_before else middle)
    return np.int64(low)


@implements(np.searchsorted, method=True)
def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    require(side in ("left", "right"), ValueError, "`side` must be 'left' or 'right'")
    require(np.ndim(a) == 1, ValueError, "`searchsorted` searches an array of one dimension")
    return mapped(bisect, np.asarray(v), np.int64, (flat(a), side == "right"))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    bins, side = np.asarray(bins), "left" if flag(right) else "right"
    if bins.ndim != 1:
        refuse("`digitize` takes a vector of bins")
    rises = not np.any(bins[1:] < bins[:-1])
    require(rises or not np.any(bins[1:] > bins[:-1]), ValueError, "the bins must rise or fall monotonically")
    found = searchsorted(
        bins[np.where(rises, coordinates(len(bins)), coordinates(len(bins), 0, -1, -1))], x, side
    )
    return either(rises, found, len(bins) - found)


def _interpolated(key: Any, given: Any) -> Any:
    xp, fp, left, right = given
    x = np.float64(key)
    if x != x and len(xp) > 1:
        return x
    if x < xp[0] or x > xp[-1]:
        return left if x < xp[0] else right
    j = max(int(bisect(x, (xp, True))) - 1, 0)
    if j == len(xp) - 1 or xp[j] == x:
        return fp[j]
    slope = (fp[j + 1] - fp[j]) / (xp[j + 1] - xp[j])
    y = slope * (x - xp[j]) + fp[j]
    if y != y:
        y = slope * (x - xp[j + 1]) + fp[j + 1]
    return fp[j] if y != y and fp[j] == fp[j + 1] else y


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    require(np.ndim(xp) == 1 and np.ndim(fp) == 1, ValueError, "`xp` and `fp` must have one dimension")
    xp, fp = np.asarray(flat(xp), np.float64), np.asarray(flat(fp), np.float64)
    require(len(xp) > 0, ValueError, "there are no points to interpolate")
    require(len(xp) == len(fp), ValueError, "`xp` and `fp` differ in length")
    left, right = np.float64(fp[0] if left is None else left), np.float64(fp[-1] if right is None else right)
    return mapped(_interpolated, np.asarray(x), np.float64, (xp, fp, left, right))


@implements(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return np.nonzero(flat(a))[0]


@implements(np.argwhere)
def argwhere(a: Any) -> Any:
    return np.stack(np.nonzero(a)).T


@implements(np.take, method=True)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    a, places = flat(a) if axis is None else np.asarray(a), np.asarray(indices)
    axis = axis_of(axis or 0, a.ndim)
    if mode not in ("raise", "wrap", "clip") or places.dtype.kind not in ("i", "u"):
        refuse("`take` takes integers here, and the mode raise, wrap or clip")
    if mode != "raise":
        last = a.shape[axis] - 1
        places = places.astype(np.int64)
        places = np.clip(places, 0, last) if mode == "clip" else places % (last + 1)
    taken = chosen(a, axis, places)
    return into(out, taken.copy() if np.ndim(taken) else taken)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    if axis is None:
        return np.take_along_axis(flat(arr), indices, 0)
    require(indices.dtype.kind in ("i", "u"), IndexError, "`indices` must be integers")
    require(arr.ndim == indices.ndim, ValueError, "`indices` and `arr` must have as many dimensions")
    grids, axis = np.indices(arr.shape, sparse=True), axis_of(axis, arr.ndim)
    keys = (*grids[:axis], indices, *grids[axis + 1 :])
    return arr[keys]


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> Any:
    places = np.asarray(indices)
    if places.dtype.kind not in ("i", "u") or not is_sequence(shape):
        refuse("`unravel_index` takes integers here, and a tuple for the shape")
    return _unravelled(places.astype(np.int64), shape)


def _unravelled(places: Any, shape: Any) -> Any:
    length = whole(shape[-1])
    require(length > 0 or np.size(places) == 0, ValueError, "an index is out of bounds for this shape")
    if len(shape) > 1:
        return (*_unravelled(places // length, shape[:-1]), places % length)
    require(np.all((places >= 0) & (places < length)), ValueError, "an index is out of bounds for this shape")
    return (places + 0,)


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if len(condlist) != len(choicelist):
        refuse("`select` takes one mask for each choice")
    result = np.asarray(default, np.result_type(*choicelist, default))
    for mask, choice in zip(condlist[::-1], choicelist[::-1]):  # noqa: B905
        require(np.result_type(mask).kind == "b", TypeError, "a condition of `select` is not boolean")
        result = np.where(mask, np.asarray(choice, result.dtype), result)
    return result
