"""What Cython does to arguments. In the stand-in, an annotation is the parameter's C type in CuPy."""

import functools
import inspect
import operator
from typing import NewType

intptr_t, ptrdiff_t, size_t = NewType("intptr_t", int), NewType("ptrdiff_t", int), NewType("size_t", int)

_SIGNED = range(-(2**63), 2**63)
_RANGES = {int: range(-(2**31), 2**31), intptr_t: _SIGNED, ptrdiff_t: _SIGNED, size_t: range(2**64)}


def convert(kind, value, name="value"):
    if kind is intptr_t and not isinstance(value, int):  # not even one of NumPy's
        raise TypeError("an integer is required")
    if kind in _RANGES:
        if (number := int(operator.index(value))) not in _RANGES[kind]:
            raise OverflowError(f"can't convert {number} to {kind.__name__}")
        return number
    # None passes for any object, and no subclass passes for a built-in type.
    if value is None or (type(value) is kind if kind.__module__ == "builtins" else isinstance(value, kind)):
        return value
    raise TypeError(
        f"Argument '{name}' has incorrect type (expected {kind.__name__}, got {type(value).__name__})"
    )


def typed(function):
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args, **kwargs):
        bound = signature.bind(*args, **kwargs)
        for name, kind in function.__annotations__.items():
            if name in bound.arguments:
                bound.arguments[name] = convert(kind, bound.arguments[name], name)
        return function(*bound.args, **bound.kwargs)

    return checked
