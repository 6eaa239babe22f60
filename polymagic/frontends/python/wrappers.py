"""What decorators make of a function, and which of them are known to change nothing."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator
from typing import Any

from polymagic.frontends.entry import Transparent
from polymagic.frontends.python import numba_names


def unwrapped(value: Any) -> Any:
    """Strip the wrappers that are known to change nothing from a callable.

    `__wrapped__` alone does not say: a wrapper may do anything around it.
    """
    value = value.py_func if numba_names.is_cuda_dispatcher(value) else value
    while isinstance(value, Transparent | staticmethod) or numba_names.is_plain_dispatcher(value):
        if not hasattr(value, "__wrapped__"):
            break
        value = value.__wrapped__
    return value


def is_bound(member: Any) -> bool:
    """Whether a class's function is given the instance as its first argument."""
    while isinstance(member, Transparent):
        member = getattr(member, "__wrapped__", None)
    return isinstance(member, types.FunctionType)


def maker(wrapper: Any) -> list[str]:
    """The names of the functions that a wrapper was defined in, or that of its class."""
    if isinstance(wrapper, types.FunctionType):
        return [name for name in wrapper.__code__.co_qualname.split(".")[:-1] if name != "<locals>"]
    return [type(wrapper).__name__]


def beneath(wrapper: Any) -> Iterator[types.FunctionType]:
    """The functions that a wrapper holds on to, nearest first. If a decorator made it, one was decorated."""
    found = [wrapper]
    for holder in found:
        held = list(getattr(holder, "__dict__", {}).values())
        for cell in (holder.__closure__ or ()) if isinstance(holder, types.FunctionType) else ():
            with contextlib.suppress(ValueError):
                held.append(cell.cell_contents)
        for each in held:
            is_function = isinstance(each, types.FunctionType)
            if (is_function or isinstance(each, Transparent)) and not any(each is other for other in found):
                found.append(each)
                if is_function:
                    yield each
