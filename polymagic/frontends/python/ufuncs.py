"""What every ufunc of NumPy's has: the parameter `out`, and the methods `at`, `outer` and `reduce`."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import arrays, lazy, library, mixed, parameters, reductions, selection, shapes
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.values import NONE, Number, Scalar, Value, View, describe, literal

_REDUCTIONS = {
    np.add: "sum", np.multiply: "prod", np.minimum: "min", np.maximum: "max",
    np.logical_or: "any", np.logical_and: "all",
}  # fmt: skip
_FIRST = literal(0)


def written(b: Builder, out: Value, result: Value) -> Value:
    (out,) = out if isinstance(out, tuple) and len(out) == 1 else (out,)
    if not isinstance(out, View):
        raise Refusal(f"`out` must be an array, not {describe(out)}")
    arrays.update(b, out, result)
    return out


def _outer(ufunc: np.ufunc, b: Builder, first: Value, second: Value, /) -> Value:
    left, right = shapes.as_view(b, first), parameters.array(b, second)
    column = arrays.subscript(b, left, [arrays.ELLIPSIS, *[NONE] * len(right.shape)])
    return lazy.elementwise(b, library.ELEMENTWISE[ufunc], column, right)


def _at(ufunc: np.ufunc, b: Builder, a: Value, indices: Value, operand: Value, /) -> Value:
    keys = list(indices) if type(indices) is tuple else [indices]
    if not (isinstance(a, View) and selection.is_advanced(keys)):
        raise Refusal("`at` takes an array, and an array of subscripts")

    def combine(old: Scalar, new: Number) -> Number:
        own = mixed.apply(b, lambda b, x: library.strong(x), new)
        return mixed.apply(b, library.ELEMENTWISE[ufunc], old, own)

    selection.subscripted(b, a, keys).indexed().write(operand, combine)
    return NONE


def method(thing: object) -> Callable[..., Value] | None:
    """The translation of a method such as `np.add.at`, if it is one that has any."""
    ufunc, name = getattr(thing, "__self__", None), getattr(thing, "__name__", "")
    if not (isinstance(ufunc, np.ufunc) and ufunc.nin == 2 and ufunc in library.ELEMENTWISE):
        return None
    if name == "reduce" and ufunc in _REDUCTIONS:
        function = reductions.METHODS[_REDUCTIONS[ufunc]]
        return lambda b, array, axis=_FIRST: function(b, array, axis)
    return {"at": functools.partial(_at, ufunc), "outer": functools.partial(_outer, ufunc)}.get(name)
