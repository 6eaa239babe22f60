"""Questions about an array. Those about its rank and its dtype are answered while translating."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import mixed, numba_names
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.routines.primitives import Primitive, axis_of, flat, require
from polymagic.frontends.python.routines.registry import implements
from polymagic.frontends.python.values import Fixed, Lazy, Number, Value, View, describe, known, settled


def _examples(value: Value) -> list[Any]:
    """An object of each type that a value may have."""
    if isinstance(value, Number):
        return [(False, 0, 0.0, 0j)[d.level] if d.weak else d.numpy.type(0) for d in mixed.types_of(value)]
    if isinstance(value, View | Lazy):
        return [np.zeros([1] * len(value.shape), settled(value).numpy)]
    if isinstance(value, Fixed):
        return [numba_names.plain(value.value)]
    if isinstance(value, tuple):
        return list(itertools.product(*map(_examples, value)))
    raise Refusal(f"{describe(value)} has no dtype")


def _by_types(function: Callable[..., Any]) -> Primitive:
    """Translate a function whose result follows from the types of its arguments, by calling it."""

    def translate(b: Builder, *args: Value) -> Value:
        try:
            first, *others = (function(*each) for each in itertools.product(*map(_examples, args)))
        except (TypeError, ValueError) as error:
            raise Refusal(str(error)) from None
        if any(other != first for other in others):
            raise Refusal("a number here may have either of two types", "Settle it, as in np.float64(...).")
        return known(first)

    return Primitive(translate)


for _function in (
    np.ndim, np.isscalar, np.iscomplexobj, np.isrealobj, np.result_type, np.promote_types, np.can_cast,
    np.issubdtype,
):  # fmt: skip
    implements(_function)(_by_types(_function))


@implements(np.shape)
def shape(a: Any) -> Any:
    return np.asarray(a).shape


@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    a = np.asarray(a)
    return a.size if axis is None else a.shape[axis_of(axis, a.ndim)]


@implements(np.ndarray.item, method=True)
def item(a: Any) -> Any:
    require(a.size == 1, ValueError, "only an array of one element can become a number")
    x, kind = flat(a)[0] if a.ndim else a, a.dtype.kind
    return bool(x) if kind == "b" else float(x) if kind == "f" else complex(x) if kind == "c" else int(x)
