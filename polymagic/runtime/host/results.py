"""The Python objects that a call returns."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.ir import nodes as ir
from polymagic.runtime.arguments.arrays import View, address_of, array_at
from polymagic.runtime.host.heap import Block
from polymagic.runtime.slots import picker

Values = Sequence[Any]
Views = Callable[[Sequence[Any]], Iterable[tuple[int, View]]]


@dataclass(slots=True)
class Memory:
    """The memory in which a returned array may lie: the call's heap, or an argument.

    `fetch` brings a block of the heap to the host.

    `views(arrays)` has each argument by its address in the code. That is slow, so it is asked only for a
    result that is not simply one of the `arrays`, which are arguments that the code used in place.
    """

    heap: Sequence[Block]
    arrays: Sequence[NDArray[Any]]
    views: Views
    fetch: Callable[[int, int], None]

    def array(
        self, address: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Any:
        for start, size, owner in self.heap:
            if start <= address < start + size and 0 not in shape:
                self.fetch(start, size)
                return array_at(address, shape, strides, dtype, True, owner)
        for given in self.arrays:
            if address_of(given) == address and (given.shape, given.strides, given.dtype) == (
                shape,
                strides,
                dtype,
            ):
                return given
        views = list(self.views(self.arrays))
        for start, view in views:
            given = view.array[..., 0] if view.is_complex else view.array
            same = all(n < 2 or a == b for n, a, b in zip(shape, strides, given.strides, strict=False))
            if (start, given.shape, view.is_complex) == (address, shape, dtype.kind == "c") and same:
                return view.original
        if 0 in shape:
            return np.empty(shape, dtype)
        for start, view in views:
            if view.first - view.address <= address - start < view.last - view.address:
                if view.on_device or view.is_copy:
                    raise TypeError(
                        f"a part of `{view.name}` cannot be returned, since it is on a GPU or unaligned"
                    )
                return array_at(address, shape, strides, dtype, view.writable, view.array)
        raise AssertionError("a result points into no array")


Reader = Callable[[Values, Memory], Any]


def reader(outcome: ir.Outcome, places: Mapping[ir.Var, int]) -> Reader:
    """Make the function that builds a call's result from the values of `results`, at these `places`."""
    if isinstance(outcome, ir.MaybeResult):
        inner, flag = reader(outcome.outcome, places), places[outcome.flag]
        return lambda values, memory: inner(values, memory) if values[flag] else None
    if isinstance(outcome, ir.EitherResult):
        flag, first, second = (
            places[outcome.flag],
            reader(outcome.if_set, places),
            reader(outcome.otherwise, places),
        )
        return lambda values, memory: (first if values[flag] else second)(values, memory)
    if isinstance(outcome, ir.NumberResult):
        part, last, type = places[outcome.parts[0]], places[outcome.parts[-1]], outcome.parts[0].type
        if len(outcome.parts) == 2:
            whole = complex if outcome.native else np.dtype(f"c{2 * type.size}").type
            return lambda values, _: whole(complex(values[part], values[last]))
        scalar = np.dtype(type.dtype).type
        return (lambda values, _: values[part]) if outcome.native else lambda values, _: scalar(values[part])
    if isinstance(outcome, ir.ArrayResult):
        address, size = places[outcome.address], outcome.type.size
        dtype = np.dtype(f"c{2 * size}" if outcome.is_complex else outcome.type.dtype)
        shape, steps = (picker([places[var] for var in each]) for each in (outcome.shape, outcome.strides))
        return lambda values, memory: memory.array(
            values[address], shape(values), tuple([step * size for step in steps(values)]), dtype
        )
    if isinstance(outcome, ir.NamedResults):
        entries = [(name, reader(each, places), _flags(each, places)) for name, each in outcome.entries]
        return lambda values, memory: {
            name: read(values, memory) for name, read, flags in entries if all(values[k] for k in flags)
        }
    if isinstance(outcome, ir.FixedResult):
        return lambda values, memory: outcome.value
    if isinstance(outcome, ir.SequenceResult):
        items, make = reader(outcome.items, places), getattr(outcome.kind, "_make", outcome.kind)
        return lambda values, memory: make(items(values, memory))
    readers = [reader(each, places) for each in outcome]
    return lambda values, memory: tuple([read(values, memory) for read in readers])


def _flags(outcome: ir.Outcome, places: Mapping[ir.Var, int]) -> list[int]:
    """The places of the flags that must all be set for a result to exist."""
    if isinstance(outcome, ir.MaybeResult):
        return [places[outcome.flag], *_flags(outcome.outcome, places)]
    return []
