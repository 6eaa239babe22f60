"""Objects that are passed by their parts: named tuples, records, pandas Series and random generators."""

from __future__ import annotations

import collections
import inspect
import sys
import types
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from polymagic.frontends import streams

Role = Literal["list", "named tuple", "record", "series", "labelled series", "generator"]
LONGEST_TUPLE, _MOST_FIELDS, _DEEPEST = 64, 256, 3
_STORED = types.MemberDescriptorType, type(vars(collections.namedtuple("Sample", "field"))["field"])
_SIMPLE = float, complex, str, types.NoneType, np.dtype, type, np.ufunc, types.FunctionType
# What a subclass of `tuple` must leave alone to behave as one.
_OF_TUPLES = [f"__{name}__" for name in "getitem iter len contains add mul eq ne getattribute".split()]


@dataclass(frozen=True)
class Form:
    """What code is specialised on, beside the kinds of an object's parts: its class, and their `names`.

    The labels of a "series" are its positions, and those of a "labelled series" are anything else.
    A record's `others` are the attributes that it has and that are not passed.
    """

    role: Role
    kind: type
    names: tuple[str, ...] = ()
    others: tuple[str, ...] = ()


LIST = Form("list", list)
Parts = tuple[Form, tuple[Any, ...]]


def is_series(value: object) -> bool:
    return type(value) is getattr(sys.modules.get("pandas"), "Series", None)


def named_tuple(kind: object) -> Form | None:
    """The form of a class of named tuples, if it is one whose fields and operators are the usual ones."""
    if not (isinstance(kind, type) and issubclass(kind, tuple) and (names := getattr(kind, "_fields", None))):
        return None
    is_usual = all(getattr(kind, name) is getattr(tuple, name) for name in _OF_TUPLES)
    is_stored = all(isinstance(getattr(kind, name, None), _STORED) for name in names)
    return Form("named tuple", kind, tuple(names)) if is_usual and is_stored else None


def parts(value: Any, is_argument: bool) -> Parts | None:
    """Take an object apart, if it is of a kind that is passed so.

    A global record is left whole, since each attribute that a function names is an input of its own.
    """
    if isinstance(value, tuple):
        return (form, tuple(value)) if (form := named_tuple(type(value))) else None
    if is_series(value):
        return _of_series(value)
    if found := streams.parts_of(value):
        return Form("generator", type(value), tuple(found)), tuple(found.values())
    if not (is_argument and _is_record(value)):
        return None
    stored = _fields(value)
    fields = {name: each for name, each in stored.items() if _is_shallow(each) and _is_passed(each)}
    if len(fields) > _MOST_FIELDS or not (fields or hasattr(value, "__dict__")):
        return None
    others = tuple([name for name in stored if name not in fields]) if len(fields) < len(stored) else ()
    return Form("record", type(value), tuple(fields), others), tuple(fields.values())


def member(kind: type, name: str, missing: object = None) -> Any:
    """What a class or its bases define under a name, as it is stored there."""
    for each in kind.__mro__:
        if name in vars(each):
            return vars(each)[name]
    return missing


def _of_series(series: Any) -> Parts | None:
    if not isinstance(series.dtype, np.dtype):
        return None
    index = series.index
    is_counted = type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)
    role: Role = "series" if is_counted else "labelled series"
    return Form(role, type(series), ("values",)), (series.values,)


def _is_record(value: Any) -> bool:
    """Whether an object is no more than its attributes, which are read in the usual way."""
    kind = type(value)
    if kind is types.SimpleNamespace:
        return True
    is_plain = all(getattr(kind, name) is getattr(object, name) for name in ("__getattribute__", "__new__"))
    if not is_plain or any(hasattr(kind, name) for name in ("__len__", "__dlpack__")):
        return False
    if not callable(value):
        return True
    # What wraps a function, or passes on any arguments, is taken for a function.
    code = getattr(member(kind, "__call__"), "__code__", None)
    is_wrapper = "__wrapped__" in getattr(value, "__dict__", ())
    return code is not None and not (is_wrapper or code.co_flags & inspect.CO_VARARGS)


def _fields(record: Any) -> dict[str, Any]:
    """The attributes that an object stores, apart from any that a property hides."""
    kind = type(record)
    slots = (name for each in kind.__mro__ if "__slots__" in vars(each) for name in vars(each))
    found = {}
    for name in (*getattr(record, "__dict__", ()), *slots):
        declared = getattr(kind, name, None) if isinstance(name, str) else property()
        is_own = name in getattr(record, "__dict__", ()) and not inspect.isdatadescriptor(declared)
        if is_own or (isinstance(declared, _STORED) and hasattr(record, name)):
            found[name] = getattr(record, name)
    return found


def _is_passed(field: Any) -> bool:
    """Whether a field goes with its record. A function that reads any other is refused."""
    if isinstance(field, tuple | list):
        return len(field) <= LONGEST_TUPLE and all(map(_is_passed, field))
    if isinstance(field, np.ndarray | np.generic):
        is_exact = isinstance(field, np.generic) or type(field) is np.ndarray
        return is_exact and field.dtype.isnative and field.dtype.char in "?bBhHiIlLqQfdFD"
    if isinstance(field, int):
        return -(2**63) <= field < 2**63
    return isinstance(field, _SIMPLE) or hasattr(field, "__dlpack__") or parts(field, True) is not None


def _is_shallow(value: Any, depth: int = 0) -> bool:
    """Whether records end within a few levels, as a list that is linked or leads back to itself does not."""
    if isinstance(value, tuple | list):
        inner = value[:LONGEST_TUPLE]
    else:
        inner = tuple(_fields(value).values()) if _is_record(value) else ()
    return not inner or (depth < _DEEPEST and all(_is_shallow(each, depth + 1) for each in inner))
