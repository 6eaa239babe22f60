"""Matches a call's arguments to a function's parameters, and refuses bad ones before anything runs."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polymagic.frontends.entry import by_name, is_array
from polymagic.frontends.streams import Stream
from polymagic.ir import nodes as ir
from polymagic.ir.operations import evaluate
from polymagic.ir.polynomial import Poly, exact
from polymagic.ir.text import text
from polymagic.ir.traverse import arrays_of, mentioned, statements
from polymagic.ir.types import Number
from polymagic.runtime.arguments.arrays import View, view
from polymagic.runtime.arguments.structs import Unpacker, in_words


@dataclass
class Arguments:
    """The value of each of a function's inputs, and the arrays that it may write.

    A run on arguments that `are_copies` leaves the random generators as it found them, and prints nothing.
    Any other ends with `copy_back`, for the arguments that were packed into arrays.
    """

    scalars: dict[ir.Var, Number]
    arrays: dict[ir.Array, View]
    written: Set[ir.Array]
    are_copies: bool = False
    copy_back: Sequence[Callable[[], None]] = ()

    @property
    def streams(self) -> list[Stream]:
        return [each.original for each in self.arrays.values() if isinstance(each.original, Stream)]

    @contextmanager
    def dense(self) -> Iterator[Arguments]:
        """Give the arguments with a C-ordered copy of each array that needs one, and copy back afterwards."""
        copies: dict[ir.Array, View] = {}
        shared: dict[object, Any] = {}
        for array, found in self.arrays.items():
            if found.is_dense or array.layout != "dense":
                continue
            if array in self.written and found.overlaps_itself():
                raise ValueError(
                    f"`{array.name}` is written, and has elements that share memory; pass a copy"
                )
            for other, its_view in self.arrays.items():
                is_same = other.layout == "dense" and _elements(its_view) == _elements(found)
                if not is_same and self.written & {array, other} and found.overlaps(its_view):
                    raise ValueError(
                        f"`{array.name}` is not contiguous and overlaps `{other.name}`; pass a copy of one"
                    )
            if (key := _elements(found)) not in shared:
                shared[key] = found.array.copy(order="C")
            copies[array] = replace(found, array=shared[key], is_copy=True)
        with ExitStack() as afterwards:
            for stream in self.streams if self.are_copies else ():
                afterwards.callback(stream.snapshot())
            yield replace(self, arrays=self.arrays | copies)
        for array in copies.keys() & self.written:
            self.arrays[array].array[...] = copies[array].array
        for copy in () if self.are_copies else self.copy_back:
            copy()


def _elements(found: View) -> object:
    """What is equal for two views of the same elements in the same order."""
    return found.address, found.array.shape, found.array.strides, found.array.dtype


class Signature:
    def __init__(self, function: ir.Function) -> None:
        self.function = function
        self.names = list(dict.fromkeys(p.argument for p in function.parameters))
        self.title = f"{function.name}({', '.join(self.names)})"
        self._arrays = [(p.storage, p) for p in function.parameters if isinstance(p.storage, ir.Array)]
        self.sizes = sizes = mentioned(tuple(extent for array, _ in self._arrays for extent in array.shape))
        self._not_sizes = list(
            dict.fromkeys(p.argument for p in function.parameters if p.storage not in sizes)
        )
        self.written = {s.array for s in statements(function.body) if isinstance(s, ir.Store)}
        rebinds = [arrays_of(s) for s in statements(function.body) if isinstance(s, ir.Rebind)]
        for _ in rebinds:
            self.written |= {source for target, source in rebinds if target in self.written}

    def by_name(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Match a call's arguments to the names of the parameters.

        Sizes may be left out, by position as well as by name, where the shapes tell them.
        """
        rest = [name for name in self._not_sizes if name not in kwargs]
        arrays = {p.argument for _, p in self._arrays}
        structs = {p.argument for _, p in self._arrays if p.part}

        def fit(names: Sequence[str]) -> bool:
            # A list is meant as an array, and is refused under that array's name.
            meant = (is_array(value) or isinstance(value, list | tuple | dict | None) for value in args)
            pairs = zip(names, meant, strict=False)
            return all(name in structs or each == (name in arrays) for name, each in pairs)

        short = len(args) <= len(rest) and fit(rest) and (len(args) == len(rest) or not fit(self.names))
        names = rest + [n for n in self.names if n not in rest] if short else self.names
        return by_name(self.title, names, args, kwargs)

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Arguments:
        given = self.by_name(args, kwargs)
        unpacker = Unpacker()
        bound = Arguments({}, {}, self.written, copy_back=unpacker.copy_back)
        for parameter in self.function.parameters:
            name, storage = parameter.argument, parameter.storage
            if name in given and isinstance(storage, ir.Var):
                bound.scalars[storage] = _scalar(storage, given[name], parameter.signless)
            elif name in given and isinstance(storage, ir.Array):
                value = unpacker.array(parameter, given[name], storage in self.written)
                if parameter.given:
                    bound.scalars[parameter.given] = int(value is not None)
                if value is None and parameter.nullable:
                    shape = [evaluate(extent, {}) or 0 for extent in storage.shape]
                    value = np.empty([int(extent) for extent in shape], storage.type.dtype)
                bound.arrays[storage] = self.array(parameter, value)
            elif name in self._not_sizes:
                raise TypeError(f"{self.title} is missing `{name}`")
        unpacker.check_rows(bound.arrays, self.written)
        self._match_shapes(bound)
        return bound

    def array(self, parameter: ir.Parameter, value: Any) -> View:
        array = parameter.storage
        name, found = array.name, view(array.name, value)
        if parameter.signless and parameter.flat and found.array.dtype.names:
            found = in_words(parameter, found)
        dtype = found.array.dtype
        integers = parameter.signless and array.type.is_integer and dtype.kind in "biu" and dtype.isnative
        if (parameter.untyped and not dtype.hasobject) or (integers and dtype.itemsize == array.type.size):
            same = found.array[..., None] if parameter.untyped else found.array
            found = replace(found, array=same.view(array.type.dtype))
        if found.array.dtype != np.dtype(wanted := array.type.dtype):
            raise TypeError(
                f"`{name}` has dtype {found.array.dtype}, not {wanted}; "
                f"convert its values with {name}.astype(np.{wanted})"
                + (f", or keep its bytes with {name}.view(np.{wanted})" if parameter.signless else "")
            )
        if array in self.written and not found.writable:
            raise ValueError(f"`{name}` is read-only, and {self.function.name} writes to it")
        return found

    def _match_shapes(self, bound: Arguments) -> None:
        pending = []
        for array, parameter in self._arrays:
            given = bound.arrays[array].array
            shape = (given.size,) if parameter.flat else given.shape
            if (part := parameter.part) and part.record is not None and not parameter.flat:
                shape = (given.size // math.prod(part.shape), *part.shape)
            if len(shape) != len(array.shape):
                raise ValueError(
                    f"`{array.name}` has shape {shape}, but is declared as {self._declared(array)}"
                )
            pending += [(array, extent, actual) for extent, actual in zip(array.shape, shape, strict=True)]
            if array.layout != "dense":
                steps = zip(array.strides, given.strides, strict=True)
                bound.scalars |= {v: step // given.itemsize for v, step in steps if isinstance(v, ir.Var)}
        for _ in range(2):  # `A[n + m]` may come before `B[n]`
            for _, extent, actual in pending:
                _solve(extent, actual, bound.scalars)
        for parameter in self.function.parameters:
            if isinstance(var := parameter.storage, ir.Var) and var not in bound.scalars:
                raise TypeError(
                    f"{self.title} is missing `{var.name}`, which does not follow from the shapes"
                )
        for array, extent, actual in pending:
            if evaluate(extent, bound.scalars) != actual:
                sizes = [
                    v for v in bound.scalars if v in mentioned(array.shape) and v not in self.function.extents
                ]
                values = ", ".join(f"{var.name} = {bound.scalars[var]}" for var in sizes)
                raise ValueError(
                    f"`{array.name}` has shape {bound.arrays[array].array.shape}, but is declared as "
                    f"{self._declared(array)}{f' with {values}' if values else ''}"
                )

    def _declared(self, array: ir.Array) -> str:
        return array.name + "".join(
            "[]" if e in self.function.extents else f"[{text(e)}]" for e in array.shape
        )


def _scalar(var: ir.Var, value: Any, signless: bool = False) -> Number:
    if isinstance(value, np.generic) or (is_array(value) and getattr(value, "ndim", None) == 0):
        value = value.item()
    if var.type.is_float and isinstance(value, numbers.Real):
        try:
            number = var.type.convert(value if isinstance(value, int) else float(value))
        except OverflowError:
            number = math.inf
        if not math.isinf(number) or value in (math.inf, -math.inf):
            return number
    elif not var.type.is_float and isinstance(value, numbers.Integral):
        highest = (1 << var.type.bits) - 1 if signless else var.type.highest
        if var.type.lowest <= (number := operator.index(value)) <= highest:
            return var.type.convert(number)
    else:
        wanted = "a real number" if var.type.is_float else "an integer"
        raise TypeError(f"`{var.name}` must be {wanted}, not {type(value).__name__}")
    raise OverflowError(f"`{var.name}` does not fit its type, {var.type}")


def _solve(extent: ir.Expr, actual: int, scalars: dict[ir.Var, Number]) -> None:
    """Set the one unknown variable of an extent, if that is linear in it."""
    unknown = [var for var in mentioned(extent) if isinstance(var, ir.Var) and var not in scalars]
    if len(unknown) != 1 or not (var := unknown[0]).type.is_integer:
        return
    if extent is var:
        scalars[var] = actual
        return
    parts = exact(extent, []).collect(lambda atom: var in mentioned(atom))
    (monomial,) = Poly.of(var).terms
    if parts.keys() - {()} == {monomial}:
        factor, rest = (evaluate(parts.get(m, Poly()).expr(), scalars) for m in (monomial, ()))
        if factor and rest is not None:
            scalars[var] = _scalar(var, int((actual - rest) // factor))
