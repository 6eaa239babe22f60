"""Variances, norms and their kind."""

from __future__ import annotations

from typing import Any

import numpy as np

from polymagic.frontends.python.routines.registry import implements


def _squared(x: Any) -> Any:
    if x.dtype.kind == "c":
        return x.real * x.real + x.imag * x.imag
    return x * x


@implements(np.var, method=True)
def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = np.asarray(a)
    squares = np.sum(_squared(a - np.mean(a, axis, keepdims=True)), axis, keepdims=keepdims)
    return (squares / np.float64(max(a.size // max(squares.size, 1) - ddof, 0))).astype(squares.dtype)


@implements(np.std, method=True)
def std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(np.var(a, axis, ddof=ddof, keepdims=keepdims))
