"""Arrays made of copies of others: joined, padded and repeated."""

from __future__ import annotations

from typing import Any

import numpy as np

from polymagic.frontends.python.routines.primitives import (
    axis_of,
    between,
    broadcast,
    constant,
    coordinates,
    dtype_of,
    flat,
    gathered,
    is_sequence,
    part,
    refuse,
    require,
    unfilled,
    whole,
)
from polymagic.frontends.python.routines.registry import implements


def resized(shape: Any, axis: Any, length: Any) -> Any:
    """A shape with another length along one axis."""
    return (*shape[:axis], length, *shape[axis + 1 :])


@implements(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0) -> Any:
    if axis is None:
        return np.concatenate([flat(a) for a in arrays])
    arrays = [np.asarray(a) for a in arrays]
    if len(arrays) == 0 or arrays[0].ndim == 0:
        refuse("`concatenate` needs arrays of at least one dimension")
    shape, axis = arrays[0].shape, axis_of(axis, arrays[0].ndim)
    for a in arrays[1:]:
        if a.ndim != len(shape):
            refuse("the arrays must all have the same number of dimensions")
        require(resized(a.shape, axis, 0) == resized(shape, axis, 0), ValueError, "the shapes do not match")
    length, start = sum([a.shape[axis] for a in arrays]), 0
    joined = unfilled(resized(shape, axis, length), np.result_type(*arrays), arrays)
    for a in arrays:
        part(joined, axis, start, a.shape[axis])[...] = a
        start += a.shape[axis]
    return joined


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0) -> Any:
    return np.concatenate([np.expand_dims(a, axis) for a in arrays], axis)


@implements(np.hstack)
def hstack(tup: Any) -> Any:
    arrays = [np.atleast_1d(a) for a in tup]
    return np.concatenate(arrays, 0 if arrays[0].ndim == 1 else 1)


@implements(np.vstack)
def vstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_2d(a) for a in tup])


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return np.concatenate([np.atleast_3d(a) for a in tup], 2)


def _column(a: Any) -> Any:
    return a if np.ndim(a) > 1 else np.atleast_1d(a)[:, None]


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return np.concatenate([_column(a) for a in tup], 1)


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return np.concatenate((arr, values), axis)


@implements(np.repeat, method=True)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    if axis is None:
        return np.repeat(flat(a), repeats, 0)
    a = np.atleast_1d(a)
    axis = axis_of(axis, a.ndim)
    if np.ndim(repeats) == 0:
        times = whole(repeats)
        require(times >= 0, ValueError, "negative dimensions are not allowed")
        return gathered(a, axis, coordinates(a.shape[axis] * times) // max(times, 1))
    counts = broadcast(repeats, a.shape[axis])
    if not np.can_cast(counts.dtype, np.int64):
        refuse("`repeats` must be integers")
    require(np.all(counts >= 0), ValueError, "`repeats` may not be negative")
    total = 0
    for count in counts:
        total += int(count)
    places, taken = unfilled(total, np.int64), 0
    for i in range(len(counts)):
        for _ in range(int(counts[i])):
            places[taken] = i
            taken += 1
    return gathered(a, axis, places)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    a, reps = np.asarray(A), reps if is_sequence(reps) else (reps,)
    if len(reps) > a.ndim:
        return np.tile(a[None], reps)
    if len(reps) == 0:
        return a.copy()
    axis, times = a.ndim - len(reps), whole(reps[0])
    require(times >= 0, ValueError, "negative dimensions are not allowed")
    return np.tile(gathered(a, axis, coordinates(a.shape[axis] * times) % max(a.shape[axis], 1)), reps[1:])


def _pair(given: Any, axis: Any, rank: Any) -> Any:
    """What an argument of `pad` says for both ends of an axis."""
    if np.ndim(given) == 0:
        return given, given
    if not is_sequence(given) or np.ndim(given) > 2:
        refuse("`pad` takes numbers, tuples or lists for its widths and values here")
    if np.ndim(given) == 1:
        require(len(given) in (1, 2), ValueError, "an axis has two ends to pad")
        return given[0], given[-1]
    require(len(given) in (1, rank), ValueError, "`pad` needs a pair for each axis")
    return _pair(given[min(axis, len(given) - 1)], 0, 1)


def _widths(given: Any, axis: Any, rank: Any) -> Any:
    before, after = _pair(given, axis, rank)
    require(before >= 0 and after >= 0, ValueError, "a width of `pad` is negative")
    return whole(before), whole(after)


def _source(k: Any, length: Any, mode: Any) -> Any:
    """Where along an axis the elements come from that a mode puts at the places `k`."""
    if mode == "edge":
        return np.minimum(np.maximum(k, 0), length - 1)
    if mode == "wrap":
        return k % max(length, 1)
    if mode not in ("reflect", "symmetric"):
        refuse("`pad` takes the modes constant, edge, wrap, reflect and symmetric")
    repeated = int(mode == "symmetric")
    period = max(2 * (length + repeated) - 2, 1)
    k = k % period
    return np.minimum(k, period - repeated - k)


def _extended(a: Any, widths: Any, mode: Any, axis: Any) -> Any:
    if axis == a.ndim:
        return a
    (before, after), length = _widths(widths, axis, a.ndim), a.shape[axis]
    require(length > 0 or before + after == 0, ValueError, "an empty axis cannot be extended")
    places = _source(coordinates(before + length + after, 0, -before), length, mode)
    return _extended(gathered(a, axis, places), widths, mode, axis + 1)


def _frame(padded: Any, a: Any, widths: Any, values: Any, axis: Any) -> None:
    """Fill the ends of each axis if they have `values`, a later axis with the corners. Then the middle."""
    if axis < 0:
        padded[...] = a
        return
    before, after = _widths(widths, axis, a.ndim)
    if values is not None:
        (first, last), own = _pair(values, axis, a.ndim), dtype_of(values).type
        part(padded, axis, 0, before)[...] = own(first)
        part(padded, axis, before + a.shape[axis], after)[...] = own(last)
    _frame(part(padded, axis, before, a.shape[axis]), a, widths, values, axis - 1)


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = None) -> Any:
    a = np.asarray(array)
    if a.ndim == 0:
        refuse("`pad` takes an array of at least one dimension here")
    if mode != "constant":
        require(constant_values is None, ValueError, "`constant_values` is only for the mode constant")
        return _extended(a, pad_width, mode, 0)
    shape = [a.shape[d] + sum(_widths(pad_width, d, a.ndim)) for d in range(a.ndim)]
    padded = unfilled(shape, a.dtype, a)
    if constant_values is None:
        padded[...] = 0
    _frame(padded, a, pad_width, constant_values, a.ndim - 1)
    return padded


@implements(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    axis = axis_of(axis, ary.ndim)
    if is_sequence(indices_or_sections):
        cuts = (0, *indices_or_sections, None)
    else:
        count = max(constant(indices_or_sections), 1)
        require(indices_or_sections > 0, ValueError, "there must be at least one section")
        each, extra = divmod(ary.shape[axis], count)
        cuts = (*[k * each + min(k, extra) for k in range(count)], None)
    return [between(ary, axis, cuts[k], cuts[k + 1]) for k in range(len(cuts) - 1)]


@implements(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if not is_sequence(indices_or_sections):
        is_even = ary.shape[axis] % whole(indices_or_sections) == 0
        require(is_even, ValueError, "the array cannot be split into equal sections")
    return np.array_split(ary, indices_or_sections, axis)
