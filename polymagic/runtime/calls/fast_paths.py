"""Repeats a call without checking its arguments again, where they have the same form as before.

Every check, and the choice of code, depends only on the values' types and layouts and on a few integers.
So a fast path never raises an error about an argument: it declines, and the full checks run.

A fast path is a Python function written for one form, since a general loop takes three times as long:

    def match(args, kwargs):
        if len(args) != 2 or len(kwargs) != 0: return None
        v0 = args[0]
        if not (type(v0) is c0): return None
        v1 = args[1]
        if not (type(v1) is c1 and v1.dtype == c2 and v1.shape == c3 and ...): return None
        ...
        pack(slots := Slots(), 0, v0, addresses[id(v1) >> 3], c6)
        return slots, (v1,)
"""

from __future__ import annotations

import functools
import numbers
import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

import numpy as np

from polymagic.errors import DeviceError
from polymagic.frontends.entry import Watch, is_array, is_data
from polymagic.frontends.records import LONGEST_TUPLE, parts
from polymagic.frontends.streams import Stream
from polymagic.ir import nodes as ir
from polymagic.ir.text import PREFIX, Printer
from polymagic.ir.traverse import mentioned
from polymagic.ir.types import BOOL, F32
from polymagic.runtime.arguments.arrays import ADDRESSES, View, view
from polymagic.runtime.arguments.signature import Arguments, Signature
from polymagic.runtime.calls.call import Call
from polymagic.runtime.calls.device_call import CallPool, DeviceCall

_REALS = frozenset([bool, int, float, *(np.dtype(code).type for code in "?bBhHiIlLqQefd")])
_COMPLEX = frozenset([complex, np.complex64, np.complex128])
_MOST_SHAPES, _MOST_FOR_EACH = 256, 8

Args = Sequence[Any]
Kwargs = Mapping[str, Any]
Found = tuple["FastPath", Any, tuple[Any, ...]]


class NoFastPath(Exception):
    """Raised when calls of some form need the full checks every time."""


@functools.lru_cache(maxsize=256)
def _compiled(text: str) -> CodeType:
    """Compile the text of a fast path.

    Shapes are constants outside the text, so new ones cost no compilation.
    """
    return compile(text, "<polymagic fast path>", "exec")


def _through_dlpack(value: Any) -> Any:
    """A foreign array as CuPy's or NumPy's, or None if it cannot be shared.

    This also makes the current stream wait for whatever is writing the array.
    """
    try:
        return view("", value).array
    except (TypeError, DeviceError):
        return None


class _Writer:
    """Writes the Python function of a fast path.

    `leaves` has the variable and first value of each array and number, by the names of `kinds.classify`.
    `addresses` has the expression for the address of each array, by its variable.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[str, Any] = {
            "addresses": ADDRESSES,
            "unfit": (struct.error, OverflowError, TypeError),
        }
        self.leaves: dict[str, tuple[str, Any]] = {}
        self.addresses: dict[str, str] = {}

    def constant(self, value: Any) -> str:
        self.names[name := f"c{len(self.names)}"] = value
        return name

    def require(self, *tests: str) -> None:
        self.lines.append(f"if not ({' and '.join(tests)}): return None")

    def take(self, name: str, source: str, value: Any, is_strict: bool) -> None:
        """Read a value from the `source` expression, and require the form that it has now.

        It is taken apart as `kinds.classify` does it.
        """
        self.lines.append(f"{(v := f'v{len(self.lines)}')} = {source}")
        kind, known = type(value), self.constant
        typed = f"type({v}) is {known(kind)}"
        if kind in (np.ndarray, Stream):
            layout = {"dtype": value.dtype, "shape": value.shape, "strides": value.strides}
            layout["flags.num"] = value.flags.num
            self.require(typed, *(f"{v}.{part} == {known(now)}" for part, now in layout.items()))
            self.addresses[v] = f"addresses[id({v}) >> 3]"
            self.leaves[name] = v, value
        elif kind in _REALS:
            self.require(typed)
            self.leaves[name] = v, value
        elif kind in _COMPLEX:
            self.require(typed)
            for part in ("real", "imag"):
                self.leaves[f"{name}.{part}"] = f"{v}.{part}", getattr(value, part)
        elif kind in (tuple, list) and len(value) <= LONGEST_TUPLE:
            self.require(typed, f"len({v}) == {len(value)}")
            for k, item in enumerate(value):
                self.take(f"{name}[{k}]", f"{v}[{k}]", item, is_strict)
        elif record := parts(value, is_strict):
            form, fields = record
            self.lines.append(f"{v}_parts = {known(parts)}({v}, {is_strict})")
            self.require(f"{v}_parts", f"{v}_parts[0] == {known(form)}")
            for k, (field, each) in enumerate(zip(form.names, fields, strict=True)):
                self.take(
                    f"{name}.{field}", f"{v}_parts[1][{k}]", each, is_strict and not isinstance(each, list)
                )
        elif kind is str:
            self.require(typed, f"{v} == {known(value)}")
        elif is_array(value) and not isinstance(value, np.ndarray) and (found := view(name, value)).on_device:
            self.require(typed)
            self._take_from_gpu(v, found)
            self.leaves[name] = v, value
        elif is_data(value):  # such as a DLPack array on the host, or a subclass
            raise NoFastPath
        else:
            self.require(f"{v} is {known(value)}")

    def _take_from_gpu(self, v: str, found: View) -> None:
        array, known, own = found.array, self.constant, v
        if not found.is_aligned:
            raise NoFastPath
        if array is not found.original:
            self.lines.append(f"{(own := f'{v}_own')} = {known(_through_dlpack)}({v})")
            self.require(f"type({own}) is {known(type(array))}")
        layout = {"dtype": array.dtype, "shape": array.shape, "strides": array.strides}
        layout["data.device_id"] = array.data.device_id
        self.addresses[v] = address = f"{own}.data.ptr"
        tests = (f"{own}.{part} == {known(now)}" for part, now in layout.items())
        self.require(*tests, f"{address} % {found.alignment} == 0")

    def function(self) -> Any:
        text = "\n    ".join(["def match(args, kwargs):", *self.lines])
        exec(_compiled(text), self.names)
        return self.names.pop("match")


class FastPath:
    """A shortcut to the compiled code for calls whose arguments have the form of an earlier call's.

    `match` gives the slots and the arrays of a call that is like the first, and None for any other.

    `names` are those of the positional arguments, and `arguments` is what the full checks made of the call.
    `watches` read all else that it depends on. The target was chosen for the values of the `decisive` inputs.
    `first` is the call that they led to. `strict` is as in `Inputs`.
    """

    match: Callable[[Args, Kwargs], tuple[Any, tuple[Any, ...]] | None]

    def __init__(
        self,
        signature: Signature,
        first: Call,
        call: tuple[Sequence[str], Args, Kwargs],
        watches: Sequence[Watch],
        strict: Collection[str],
        arguments: Arguments,
        decisive: Collection[ir.Storage],
    ) -> None:
        self.code, self.target, self._signature = first.code, first.run.target, signature
        code = self.code
        if any(parameter.part for parameter in signature.function.parameters):
            raise NoFastPath
        (names, args, kwargs), writer = call, _Writer()
        keywords = (f"{name!r} in kwargs" for name in kwargs)
        writer.require(f"len(args) == {len(args)}", f"len(kwargs) == {len(kwargs)}", *keywords)
        for k, value in enumerate(args):
            writer.take(names[k], f"args[{k}]", value, names[k] in strict)
        for name, value in kwargs.items():
            writer.take(name, f"kwargs[{name!r}]", value, name in strict)
        for watch in watches:
            writer.take(watch.name, f"{writer.constant(watch.read)}()", watch.value, watch.name in strict)

        self.pool = CallPool(first, arguments) if isinstance(first, DeviceCall) else None
        if first.device:
            writer.require(f"{writer.constant(first.device.is_current)}()")

        parameters = {p.storage: p for p in signature.function.parameters}
        self._arrays: list[tuple[ir.Parameter, bool]] = []
        self._statics: list[View] = []
        words, arrays = [], []
        for storage in code.inputs:
            leaf = writer.leaves.get(storage.name) if storage in parameters else None
            if isinstance(storage, ir.Var):
                is_size = storage in signature.sizes
                if leaf is None and storage in parameters and not is_size:
                    raise NoFastPath
                words.append(
                    _number(writer, storage, arguments.scalars[storage], leaf, is_size or storage in decisive)
                )
            elif storage not in parameters:
                self._statics.append(arguments.arrays[storage])
                words.append(writer.constant(arguments.arrays[storage].address))
            elif leaf is None or (storage.layout == "dense" and not arguments.arrays[storage].is_dense):
                raise NoFastPath
            else:
                self._arrays.append((parameters[storage], arguments.arrays[storage].is_complex))
                arrays.append(f"{leaf[0]},")
                words.append(writer.addresses[leaf[0]])
        _require_premises(writer, signature.function, arguments)
        writer.names |= {"pack": code.arguments.pack_into, "Slots": code.slots}
        writer.lines += [
            f"try: pack(slots := Slots(), 0, {', '.join(words)})",
            "except unfit: return None",
            f"return slots, ({' '.join(arrays)})",
        ]
        self.match = writer.function()

    def views(self, arrays: Sequence[Any]) -> Iterator[tuple[int, View]]:
        for (parameter, is_complex), array in zip(self._arrays, arrays, strict=True):
            found = view(parameter.storage.name, array)
            yield (
                found.address,
                self._signature.array(parameter, found.as_reals() if is_complex else found),
            )
        yield from ((found.address, found) for found in self._statics)


class _PythonText(Printer):
    """Spells a comparison of sums in Python, given the text of each variable."""

    def __init__(self, variables: Mapping[ir.Storage, str]) -> None:
        self._variables = variables

    def spell(self, expr: ir.Expr) -> tuple[str, int]:
        match expr:
            case ir.Var():
                return f"({self._variables[expr]})", PREFIX + 1
            case ir.Op("floordiv", (value, divisor)):
                return f"(({self.text(value)}) // {self.text(divisor)})", PREFIX + 1
        return super().spell(expr)


def _require_premises(writer: _Writer, function: ir.Function, arguments: Arguments) -> None:
    """Test the premises about integer arguments. Those about shapes alone hold for the same shapes."""
    integers = mentioned(function.premises) & {each.storage for each in function.parameters}
    variables: dict[ir.Storage, str] = {var: str(value) for var, value in arguments.scalars.items()}
    variables |= {var: writer.leaves[var.name][0] for var in integers}
    for premise in (each for each in function.premises if mentioned(each) & integers):
        writer.require(_PythonText(variables).text(premise))


def _number(writer: _Writer, var: ir.Var, checked: Any, leaf: tuple[str, Any] | None, is_fixed: bool) -> str:
    """Write the checks of a scalar argument, and return the expression to pack for it.

    Packing checks a number's range, but not for a bool, and it would round twice for a float32.
    """
    if leaf is None:
        return writer.constant(checked)
    variable, value = leaf
    if is_array(value):
        raise NoFastPath
    is_integer = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    converted = is_integer and var.type in (BOOL, F32)
    if is_fixed or converted:
        writer.require(f"{variable} == {writer.constant(value)}")
    return writer.constant(checked) if converted else variable


class FastPaths:
    """The fast paths of one program. The one that served last is tried first."""

    def __init__(self) -> None:
        self._latest: FastPath | None = None
        self._by_shapes: dict[tuple[object, ...], tuple[FastPath, ...]] = {}

    def find(self, args: Args, kwargs: Kwargs) -> Found | None:
        if (fast_path := self._latest) and (found := fast_path.match(args, kwargs)):
            return fast_path, *found
        for fast_path in self._by_shapes.get(_shapes(args, kwargs), ()):
            if found := fast_path.match(args, kwargs):
                self._latest = fast_path
                return fast_path, *found
        return None

    def clear(self) -> None:
        self._latest, self._by_shapes = None, {}

    def add(self, fast_path: FastPath, args: Args, kwargs: Kwargs) -> None:
        if len(self._by_shapes) >= _MOST_SHAPES:
            self._by_shapes.clear()
        earlier = self._by_shapes.get(shapes := _shapes(args, kwargs), ())
        self._latest, self._by_shapes[shapes] = fast_path, (fast_path, *earlier)[:_MOST_FOR_EACH]


def _shapes(args: Args, kwargs: Kwargs) -> tuple[object, ...]:
    return tuple([tuple(getattr(v, "shape", ())) for v in (*args, *kwargs.values()) if is_array(v)])
