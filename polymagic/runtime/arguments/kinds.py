"""Sorts the values of a call into the kinds that code is specialised on."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from polymagic.frontends.entry import Inputs, Kind, Kinds, Same, code_of, is_array
from polymagic.frontends.records import LIST, LONGEST_TUPLE, parts
from polymagic.ir.types import BOOL, F64, I64, Type
from polymagic.runtime.arguments.arrays import view


def classify(inputs: Inputs) -> tuple[Kinds, dict[str, Any]]:
    """The kind of each of a call's values, and the value of each parameter that they flatten into."""
    flat: dict[str, Any] = {}
    return tuple(
        _kind(name, value, name in inputs.strict, inputs.strided, flat)
        for name, value in inputs.values.items()
    ), flat


@functools.cache
def _element(dtype: np.dtype[Any]) -> tuple[Type, bool] | None:
    if not dtype.isnative or (dtype.kind not in "biu" and dtype.char not in "efdFD"):
        return None
    if dtype.kind == "c":
        return Type("f", 4 * dtype.itemsize), True
    return Type(dtype.kind, 1 if dtype.kind == "b" else 8 * dtype.itemsize), False  # type: ignore[arg-type]


def _kind(name: str, value: Any, strict: bool, strided: bool, flat: dict[str, Any]) -> Kind:
    found = view(name, value) if is_array(value) else None
    if found or (isinstance(value, np.generic) and not isinstance(value, str)):
        dtype = found.array.dtype if found else value.dtype
        if (element := _element(dtype)) is None:
            raise TypeError(
                f"`{name}` has dtype {dtype}, which is not supported; convert it with {name}.astype(...)"
            )
        if found and strided and not found.array.ndim:
            cell = replace(found, array=found.array[None])
            flat[name] = cell.as_reals() if element[1] else cell
            return Kind(name, element[0], is_complex=element[1], is_cell=True)
        if found and (array := found.array).ndim:
            flat[name] = found.as_reals() if element[1] else found
            if not strided:
                return Kind(name, element[0], array.ndim, element[1])
            single = tuple(d for d, length in enumerate(array.shape) if length == 1 and array.ndim > 1)
            if found.is_dense or not found.is_aligned:
                return Kind(name, element[0], array.ndim, element[1], single=single, sample=array.shape)
            adjacent = tuple(d for d, stride in enumerate(array.strides) if stride == element[0].size)
            layout: Any = "tangled" if found.overlaps_itself() else "strided"
            return Kind(
                name, element[0], array.ndim, element[1], False, layout, single, adjacent, sample=array.shape
            )
        kind, value = Kind(name, element[0], is_complex=element[1]), (found.array if found else value).item()
    elif isinstance(value, int | float | complex):
        type = BOOL if isinstance(value, bool) else I64 if isinstance(value, int) else F64
        kind = Kind(name, type, is_complex=isinstance(value, complex), native=True)
    elif record := parts(value, strict):
        form, fields = record
        items = (
            _kind(f"{name}.{field}", each, strict and not isinstance(each, list), strided, flat)
            for field, each in zip(form.names, fields, strict=True)
        )
        return Kind(name, items=tuple(items), form=form)
    elif isinstance(value, tuple if strict else tuple | list) and len(value) <= LONGEST_TUPLE:
        items = (_kind(f"{name}[{k}]", item, strict, strided, flat) for k, item in enumerate(value))
        return Kind(name, items=tuple(items), form=LIST if isinstance(value, list) else None)
    elif strict and not (value is None or isinstance(value, str | np.dtype) or callable(value)):
        what = f"a number or an array, not {value.__class__.__name__}"
        raise TypeError(f"`{name}` must be {what}; make an array with np.array({name})")
    else:
        return Kind(name, fixed=Same(value, code_of(value)))
    if strided and kind.type in (I64, BOOL):
        kind = replace(kind, sample=(int(value),))
    flat |= {f"{name}.real": value.real, f"{name}.imag": value.imag} if kind.is_complex else {name: value}
    return kind
