"""Loops over arrays of any rank, for routines that work on one element at a time."""

from __future__ import annotations

from typing import Any

from polymagic.frontends.python.routines.primitives import unfilled


def mapped(function: Any, a: Any, dtype: Any, given: Any) -> Any:
    """The array of `function(x, given)` for each element of another, or a number if that has no axes."""
    if a.ndim == 0:
        return function(a[()], given)
    results = unfilled(a.shape, dtype, a)
    _fill(results, function, a, given)
    return results


def _fill(results: Any, function: Any, a: Any, given: Any) -> None:
    for i in range(len(a)):
        if a.ndim == 1:
            results[i] = function(a[i], given)
        else:
            _fill(results[i], function, a[i], given)
