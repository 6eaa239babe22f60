"""`isinstance`, which is decided while translating."""

from __future__ import annotations

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import mixed
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.values import (
    Fields,
    Fixed,
    Items,
    Lazy,
    Number,
    Record,
    Scalar,
    Value,
    View,
    describe,
    literal,
)


def is_instance(b: Builder, value: Value, wanted: Value, /) -> Value:
    classes = tuple(_classes(wanted))
    if isinstance(value, Fixed):
        return literal(isinstance(value.value, classes))
    if isinstance(value, Record | Fields):
        return literal(issubclass(value.form.kind, classes))
    # An argument's own class is not known, but only what it is taken for.
    for each in classes:
        if not (
            each.__module__ in ("builtins", "numbers") or each is np.ndarray or issubclass(each, np.generic)
        ):
            raise Refusal(f"whether {describe(value)} is of the class {each.__name__} is not known here")
    if isinstance(value, Number):
        return mixed.apply(b, lambda b, x: literal(issubclass(_class_of(x), classes)), value)
    if isinstance(value, View | Lazy):
        return literal(issubclass(np.ndarray, classes))
    if isinstance(value, tuple):
        return literal(issubclass(list if isinstance(value, Items) else tuple, classes))
    raise Refusal(f"the class of {describe(value)} is not known here")


def _classes(wanted: Value) -> list[type]:
    if type(wanted) is tuple:
        return [each for item in wanted for each in _classes(item)]
    if not (isinstance(wanted, Fixed) and isinstance(wanted.value, type)):
        raise Refusal("`isinstance` takes a class or a tuple of classes here")
    return [wanted.value]


def _class_of(x: Scalar) -> type:
    return (bool, int, float, complex)[x.dtype.level] if x.dtype.weak else x.dtype.numpy.type
