"""Norms, and the products that are not contractions."""

from __future__ import annotations

from typing import Any

import numpy as np

from polymagic.frontends.python.routines.primitives import (
    flag,
    flat,
    into,
    is_sequence,
    refuse,
    require,
    surely,
    unfilled,
)
from polymagic.frontends.python.routines.registry import implements
from polymagic.frontends.python.routines.statistics import squared


def _vector_norm(x: Any, order: Any, axis: Any, keepdims: Any) -> Any:
    if order == 2:
        return np.sqrt(squared(x).sum(axis, keepdims=keepdims))
    if order == 1:
        return abs(x).sum(axis, keepdims=keepdims)
    if order == np.inf:
        return abs(x).max(axis, keepdims=keepdims, initial=0)
    if order == -np.inf:
        return abs(x).min(axis, keepdims=keepdims)
    own = x.real.dtype.type
    if order == 0:
        return (x != 0).astype(own).sum(axis, keepdims=keepdims)
    return (abs(x) ** own(order)).sum(axis, keepdims=keepdims) ** (1 / own(order))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = np.asarray(x)
    x = np.asarray(x, np.result_type(x, 0.0))
    count = x.ndim if axis is None else len(axis) if is_sequence(axis) else 1
    require(count in (1, 2) or (ord is None and axis is None), ValueError, "a norm takes one axis or two")
    if ord is None or ord == "fro":
        require(ord is None or count == 2, ValueError, "this norm is only for matrices")
        return _vector_norm(x, 2, axis, keepdims)
    if count == 1:
        return _vector_norm(x, ord + 0, axis, keepdims)
    if x.ndim != 2 or axis is not None or flag(keepdims):
        refuse("this norm of matrices is not supported")
    if ord == 1 or ord == np.inf:
        return abs(x).sum(0 if ord == 1 else 1).max(initial=0)
    return refuse("of a matrix's norms, only 1, np.inf and Frobenius's are supported")


@implements(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return into(out, flat(a)[:, None] * flat(b))


@implements(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return np.dot(flat(a).conj(), flat(b))


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if a.ndim == b.ndim == 1:
        return np.outer(a, b).flatten()
    if a.ndim != 2 or b.ndim != 2:
        refuse("`kron` takes two vectors or two matrices here")
    return (a[:, None, :, None] * b[None, :, None, :]).reshape(len(a) * len(b), a.shape[1] * b.shape[1])


@implements(np.cross)
def cross(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    if surely(a.shape[-1] == 2) or surely(b.shape[-1] == 2):
        refuse("`cross` of vectors of length 2 is not supported", "Write a[0] * b[1] - a[1] * b[0].")
    require(a.shape[-1] == 3 and b.shape[-1] == 3, ValueError, "a cross product takes vectors of length 3")
    if a.ndim == b.ndim == 1:
        return np.array([a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]])
    first = a[..., 1] * b[..., 2] - a[..., 2] * b[..., 1]
    product = unfilled((*first.shape, 3), first.dtype)
    product[..., 0] = first
    product[..., 1] = a[..., 2] * b[..., 0] - a[..., 0] * b[..., 2]
    product[..., 2] = a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
    return product


def _slid(a: Any, v: Any, mode: Any, leans_right: Any) -> Any:
    """The part that a mode takes of the full convolution."""
    if a.ndim != 1 or v.ndim != 1 or mode not in ("full", "same", "valid"):
        refuse("a convolution takes two vectors here, and the mode full, same or valid")
    require(len(a) > 0 and len(v) > 0, ValueError, "a convolution takes no empty vector")
    short, long = min(len(a), len(v)), max(len(a), len(v))
    start = 0 if mode == "full" else short - 1 if mode == "valid" else (short - 1 + leans_right) // 2
    count = long + short - 1 if mode == "full" else long - short + 1 if mode == "valid" else long
    dtype = np.result_type(a, v)
    wide = np.result_type(dtype, np.float64) if dtype.kind in ("f", "c") else dtype
    sums = unfilled(count, dtype)
    for i in range(count):
        total = wide.type(0)
        for k in range(max(0, i + start - len(a) + 1), min(len(v), i + start + 1)):
            total += wide.type(a[i + start - k]) * wide.type(v[k])
        sums[i] = total
    return sums


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _slid(np.atleast_1d(a), np.atleast_1d(v), mode, 0)


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = np.asarray(a), np.asarray(v)
    return _slid(a, np.flip(v).conj(), mode, int(len(a) < len(v)))
