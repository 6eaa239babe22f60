"""Arguments that are more than one array of numbers: structs, lists of rows, and None for a null pointer."""

from __future__ import annotations

import bisect
import itertools
import operator
import re
from collections.abc import Callable, Iterator, Mapping, MutableMapping, Set
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.frontends.entry import is_array
from polymagic.ir import nodes as ir
from polymagic.runtime.arguments.arrays import View, array_at, view


class Unpacker:
    """Finds the array for each parameter of one call.

    What is not an array yet is packed into one, and `copy_back` has the functions that undo that.
    """

    def __init__(self) -> None:
        self.copy_back: list[Callable[[], None]] = []
        self._packed: dict[tuple[int, Any], NDArray[Any]] = {}
        self._rows: dict[ir.Array, list[View]] = {}

    def array(self, parameter: ir.Parameter, value: Any, is_written: bool) -> Any:
        """The array for a parameter, given its argument. That of a null pointer is None."""
        array, part = parameter.storage, parameter.part or ir.Part(parameter.storage.name)
        assert isinstance(array, ir.Array)
        name = part.argument
        for field in part.route:
            value, name = None if value is None else _field(name, value, field), f"{name}.{field}"
        if value is None and parameter.nullable:
            return None
        if parameter.rows and isinstance(value, list | tuple) and value and all(map(_has_rows, value)):
            return self._stacked(array, name, value, is_written)
        if part.record is None:
            return value
        if is_array(value) and not (part.by_value and value.size != 1):
            return _member(array, part, view(name, value))
        if (key := (id(value), part.record)) not in self._packed:
            self._packed[key] = np.zeros(1, part.record)
            _pack(name, self._packed[key], value)
        packed = self._packed[key]
        if is_written:
            if not isinstance(value, MutableMapping | np.void):
                raise ValueError(f"`{array.name}` is written, so pass `{name}` as an array or a dict")
            self.copy_back.append(lambda: _unpack(packed, value))
        return _member(array, part, view(name, packed))

    def check_rows(self, arrays: Mapping[ir.Array, View], written: Set[ir.Array]) -> None:
        """Refuse a list of rows that overlaps another argument, if the copy would hide a write."""
        for array, rows in self._rows.items():
            for other, found in arrays.items():
                if found.address == arrays[array].address or written.isdisjoint((array, other)):
                    continue
                theirs = self._rows.get(other, [found])
                # Rows are in the order of their addresses, so few of the others can reach one.
                reach = list(itertools.accumulate((each.last for each in theirs), max))
                for row in rows:
                    end = bisect.bisect_left(theirs, row.last, key=operator.attrgetter("first"))
                    if any(map(row.overlaps, theirs[bisect.bisect_right(reach, row.first) : end])):
                        raise ValueError(
                            f"a row of `{array.name}` overlaps `{other.name}`; pass a copy of one"
                        )

    def _stacked(self, array: ir.Array, name: str, rows: Any, is_written: bool) -> NDArray[Any]:
        views = self._rows[array] = sorted(
            (view(name, row) for row in _rows(rows)), key=lambda each: each.first
        )
        if len({(each.array.shape, each.array.dtype) for each in views}) > 1:
            raise ValueError(f"the rows of `{name}` must all have one length and one dtype")
        if is_written and any(map(View.overlaps, views, views[1:])):
            raise ValueError(f"`{name}` is written, and has rows that share memory; pass copies")
        if (key := (id(rows), None)) not in self._packed:
            self._packed[key] = np.array(rows)
            self._packed[key].flags.writeable = all(each.writable for each in views)
        stacked = self._packed[key]

        def copy_back() -> None:
            for row, new in zip(_rows(rows), stacked.reshape(len(views), *views[0].array.shape), strict=True):
                row[...] = new

        self.copy_back += [copy_back] if is_written else []
        return stacked


def _has_rows(value: Any) -> bool:
    return isinstance(value, np.ndarray) or (isinstance(value, list | tuple) and all(map(_has_rows, value)))


def _rows(value: Any) -> Iterator[NDArray[Any]]:
    for each in value:
        yield from [each] if isinstance(each, np.ndarray) else _rows(each)


def _field(name: str, value: Any, field: str) -> Any:
    is_mapping = isinstance(value, Mapping)
    if field not in (value if is_mapping else getattr(value, "_fields", ())):
        raise TypeError(f"`{name}` must be a dict or a named tuple with the field `{field}`")
    return value[field] if is_mapping else getattr(value, field)


def _pack(name: str, target: NDArray[Any], value: Any) -> None:
    """Fill an array of one item from Python's objects, and refuse any value that would not survive."""
    dtype = target.dtype
    if isinstance(value, np.void | np.ndarray) and dtype.names:
        _check_layout(name, value.dtype, dtype)
        target[...] = value
    elif dtype.names is not None and target.ndim > 1:
        if not isinstance(value, list | tuple) or len(value) != target.shape[1]:
            raise TypeError(f"`{name}` must be a list of {target.shape[1]} items")
        for k, item in enumerate(value):
            _pack(f"{name}[{k}]", target[:, k], item)
    elif dtype.names is not None:
        is_union = len({offset for _, offset, *_ in (dtype.fields or {}).values()}) == 1
        for field in dtype.names:
            if not (is_union and dtype.names[1:] and isinstance(value, Mapping) and field not in value):
                _pack(f"{name}.{field}", target[field], _field(name, value, field))
    else:
        given, kinds = np.asarray(value), {"f": "biuf", "c": "biufc"}.get(dtype.kind, "biu")
        if given.dtype.kind not in kinds or given.shape != target.shape[1:]:
            shape = f" in the shape {target.shape[1:]}" if target.ndim > 1 else ""
            raise TypeError(f"`{name}` must be {dtype}{shape}, not {type(value).__name__}")
        target[0] = given.astype(dtype)
        if dtype.kind in "iu" and target[0].tolist() != given.tolist():
            raise OverflowError(f"`{name}` does not fit its type, {dtype}")


def _unpack(packed: NDArray[Any], value: Any) -> None:
    """Put the fields of an array of one item back where `_pack` took them from."""
    names = packed.dtype.names or ()
    for field, own in zip(names, getattr(getattr(value, "dtype", None), "names", names), strict=True):
        new = packed[field]
        if isinstance(value, np.void) or own not in value:
            value[own] = new[0]
        elif isinstance(old := value[own], MutableMapping):
            _unpack(new, old)
        elif isinstance(old, np.ndarray) and old.flags.writeable:
            old[...] = new[0]
        elif new.dtype.names is None:
            if np.asarray(old).astype(new.dtype).tobytes() != new.tobytes():
                value[own] = new[0].tolist()
        else:
            _pack(own, before := np.zeros_like(new), old)
            value[own] = old if np.array_equal(before, new) else new[0]


def _leaves(dtype: np.dtype[Any], start: int = 0) -> Iterator[tuple[int, Any, str]]:
    """The offset, the type and the name of each field that is no struct itself."""
    for name, (field, offset, *_) in (dtype.fields or {}).items():
        if field.base.names is None:
            yield start + offset, (field.base, field.itemsize), name
        else:
            yield start + offset, (field.base.itemsize, field.itemsize), name
            yield from _leaves(field.base, start + offset)


def _check_layout(name: str, given: np.dtype[Any], wanted: np.dtype[Any]) -> None:
    """Refuse a dtype that is not laid out as a struct is. NumPy's own names, such as `f0`, match any."""
    if given == wanted:
        return
    ours, theirs = list(_leaves(wanted)), list(_leaves(given))
    is_named = not any(all(re.fullmatch(r"f\d+", n) for *_, n in each) for each in (ours, theirs))
    key = operator.itemgetter(slice(3 if is_named else 2))
    if not ours or given.itemsize != wanted.itemsize or list(map(key, ours)) != list(map(key, theirs)):
        fitting = f"np.{wanted!r}" if ours else f"np.{wanted}"
        raise TypeError(f"`{name}` has dtype {given}, which is laid out differently; it needs {fitting}")


def _numbers(dtype: np.dtype[Any], start: int = 0) -> Iterator[tuple[int, int, bool]]:
    """The offset and the size of each number in a dtype, and whether it is a float."""
    if dtype.subdtype or dtype.kind == "c":
        part = dtype.base if dtype.subdtype else np.dtype(f"f{dtype.itemsize // 2}")
        for offset in range(0, dtype.itemsize, part.itemsize or 1):
            yield from _numbers(part, start + offset)
    elif dtype.fields is not None:
        for field, offset, *_ in dtype.fields.values():
            yield from _numbers(field, start + offset)
    else:
        yield start, dtype.itemsize, dtype.kind == "f"


def in_words(parameter: ir.Parameter, whole: View) -> View:
    """See an array of structs as the numbers in which IR reads it. IR knows no names and no signs."""
    given, wanted, type = whole.array.dtype, parameter.record, parameter.storage.type
    if wanted is not None and (
        given.itemsize != wanted.itemsize or {*_numbers(given)} != {*_numbers(wanted)}
    ):
        raise TypeError(
            f"`{whole.name}` has dtype {given}, which is laid out differently; it needs np.{wanted!r}, "
            f"or to be passed as {whole.name}.view(np.{type.dtype})"
        )
    if given.hasobject or not given.isnative or given.itemsize % type.size:
        return whole
    return replace(whole, array=whole.array[..., None].view(type.dtype))


def _member(array: ir.Array, part: ir.Part, whole: View) -> View:
    """A view of one member in all the structs of an array."""
    records = whole.array
    _check_layout(whole.name, records.dtype, part.record)
    if records.dtype.kind == "c":
        return replace(whole.as_reals(), name=array.name)
    shape, strides = (*records.shape, *part.shape), (*records.strides, *part.strides)
    dtype = np.dtype(array.type.dtype)
    found = array_at(whole.address + part.offset, shape, strides, dtype, whole.writable, records)
    return replace(whole, name=array.name, array=found)
