"""What can be done with a named tuple, a record or a pandas Series.

A Series is read by position only where pandas reads it so. Its arithmetic aligns labels, and its reductions
skip NaN, so those are refused.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import arrays
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import as_index, fitted
from polymagic.frontends.python.elements import load
from polymagic.frontends.python.values import (
    PY_INT,
    WEAK,
    Fields,
    Fixed,
    Iteration,
    Method,
    Record,
    Scalar,
    Value,
    View,
    describe,
    known,
    literal,
)
from polymagic.frontends.records import Form, named_tuple
from polymagic.ir import nodes as ir
from polymagic.ir.operations import all_of, cast, op

_BY_POSITION = "iloc", "iat"
# These see no more of a Series than its values, and give no Series.
_OF_VALUES = np.asarray, np.array, np.zeros_like, np.ones_like, np.empty_like, np.full_like


def _values(value: Value) -> View | None:
    """The array in a Series."""
    if not (isinstance(value, Record) and value.form.role in ("series", "labelled series")):
        return None
    found = value.fields["values"]
    return found if isinstance(found, View) else None


def attribute(owner: Record | Fields, name: str) -> Value | None:
    if isinstance(owner, Fields):
        return owner[owner.form.names.index(name)] if name in owner.form.names else None
    if owner.form.role == "record":
        return owner.fields.get(name)
    if not (view := _values(owner)):
        return None
    if name in (*_BY_POSITION, "loc", "at", "to_numpy"):
        return Method(owner, name)
    length = Scalar(view.shape, PY_INT, nonnegative=True)
    found: dict[str, Value] = {"values": view, "size": length, "shape": (length,), "ndim": literal(1)}
    return Fixed(view.dtype.numpy) if name == "dtype" else found.get(name)


def is_read_only(owner: Value, name: str) -> bool:
    """Whether assigning to an object's attribute may do anything else than store it."""
    if not isinstance(owner, Record):
        return isinstance(owner, Fields)
    setter = owner.form.kind.__setattr__
    return owner.form.role != "record" or name not in owner.fields or inspect.isfunction(setter)


def subscript(b: Builder, owner: Record | Method, keys: Sequence[Value | arrays.Slice]) -> Value:
    series, accessor = (owner.owner, owner.name) if isinstance(owner, Method) else (owner, "loc")
    if not (isinstance(series, Record) and (view := _values(series))) or accessor == "to_numpy":
        raise Refusal(f"{describe(owner)} cannot be subscripted", "Use a NumPy array.")
    if len(keys) != 1 or not isinstance(key := keys[0], Scalar):
        raise Refusal("a Series only takes one integer as a subscript here", "Subscript its .to_numpy().")
    if accessor not in _BY_POSITION:
        if series.form.role != "series":
            raise Refusal("this Series is subscripted by its labels", "Use .iloc[...] for a position.")
        index = as_index(key)
        b.check(all_of([op("le", 0, index), op("lt", index, view.shape[0])]), KeyError, "no such label")
        key = replace(key, nonnegative=True)
    return load(b, arrays.subscript(b, view, [key]))


def iteration(b: Builder, series: Record) -> Iteration:
    """A loop over a Series gets Python's own numbers."""
    if not (view := _values(series)):
        raise Refusal(f"{describe(series)} cannot be looped over", "Loop over a range or an array.")
    dtype = WEAK[view.dtype.level]

    def item(k: ir.Expr) -> Value:
        parts = load(b, view, [k]).parts
        convert = functools.partial(fitted, b) if dtype == PY_INT else cast
        return Scalar(tuple(convert(part, dtype.type) for part in parts), dtype)

    return Iteration(view.shape[0], item)


def as_arrays(function: Value, args: Sequence[Value]) -> Sequence[Value]:
    """The arguments of a call, with a Series as its values if the function takes it so."""
    is_blind = isinstance(function, Fixed) and any(function.value is each for each in _OF_VALUES)
    return [view, *args[1:]] if is_blind and args and (view := _values(args[0])) else args


def _construct(form: Form, b: Builder, /, *args: Value, **kwargs: Value) -> Value:
    try:
        given = inspect.signature(form.kind).bind(*args, **kwargs).arguments
    except TypeError as error:
        raise Refusal(f"in this call of `{form.kind.__name__}`: {error}") from None
    defaults = form.kind._field_defaults  # type: ignore[attr-defined]
    if not all(
        isinstance(defaults[name], int | float | complex | str | None) for name in {*form.names} - {*given}
    ):
        raise Refusal(f"a default of `{form.kind.__name__}` is not a number", "Give each field.")
    return Fields.of(form, (given[name] if name in given else known(defaults[name]) for name in form.names))


def function(callee: Value) -> Callable[..., Value] | None:
    """What translates a call of a class of named tuples, or of a method of a Series."""
    if isinstance(callee, Method) and (view := _values(callee.owner)):
        if callee.name != "to_numpy":
            raise Refusal(f"`{callee.name}` cannot be called")
        return lambda b: view
    if not (isinstance(callee, Fixed) and (form := named_tuple(callee.value))):
        return None
    maker = next(each for each in form.kind.__mro__ if "__new__" in vars(each))
    is_usual = "_fields" in vars(maker) and form.kind.__init__ is tuple.__init__  # type: ignore[misc]
    return functools.partial(_construct, form) if is_usual else None
