"""Calls of anything but the user's own functions: iterators, new arrays, methods, and the library."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polymagic.frontends.common.views import Axis
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import (
    arrays,
    classes,
    lazy,
    library,
    mixed,
    numba_names,
    parameters,
    products,
    records,
    reductions,
    selection,
    shapes,
    ufuncs,
)
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import as_index, forced
from polymagic.frontends.python.elements import by_value, converted, load, new_array, read_early
from polymagic.frontends.python.refusals import NotConstant
from polymagic.frontends.python.values import (
    NONE,
    PY_INT,
    Dtype,
    Fixed,
    Iteration,
    Lazy,
    Method,
    Number,
    Record,
    Scalar,
    Value,
    View,
    are_alike,
    describe,
    integer,
    literal,
    refilled,
    settled,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, TRUE, ZERO, const, fold, op, select, usually
from polymagic.ir.types import F64

_LOOP_INSTEAD = "Write it as a loop, or compute it before the call and pass it in."
_RANDOM_INSTEAD = "Draw with `random`, `normal`, `integers` or their kind, or draw before and pass it in."
_HINTS = {
    "print": "Store the values in an array, and print that afterwards.",
    "append": "Fill an array from np.zeros, and count how much of it is used.",
    "round": "Scale the number, and use round() with one argument.",
}


def pick(b: Builder, items: Sequence[Value], index: ir.Expr) -> Value:
    """One item of a tuple, by a steady index that is in bounds."""
    if isinstance(index, ir.Const):
        return items[int(index.value)]
    if items and isinstance(first := items[0], tuple) and all(are_alike(first, item) for item in items):
        return refilled(first, (pick(b, column, index) for column in zip(*items, strict=True)), *items)
    scalars = [item for item in (read_early(b, each) for each in items) if isinstance(item, Number)]
    if len(scalars) < len(items) or not items:
        raise NotConstant("only a tuple or a list of numbers can be indexed by a variable")
    result = scalars[-1]
    for k in reversed(range(len(scalars) - 1)):
        result = b.kept(mixed.choose(b, op("eq", index, k), scalars[k], result))
    return result


def _can_pick(items: Sequence[Value]) -> bool:
    if items and isinstance(items[0], tuple) and all(are_alike(items[0], item) for item in items):
        return all(map(_can_pick, zip(*items, strict=True)))
    return bool(items) and all(isinstance(item, Number) for item in items)


def _present(b: Builder, item: Value) -> Value:
    """An item as it is before a loop starts."""
    if isinstance(item, tuple):
        return refilled(item, [_present(b, each) for each in item])
    if isinstance(item, Lazy):
        return lazy.evaluated(b, item, "item")
    return b.kept(item) if isinstance(item, Number) else item


def iteration(b: Builder, value: Value) -> Iteration:
    if isinstance(value, Iteration):
        return value
    if isinstance(value, tuple):
        items = tuple(_present(b, item) for item in value)
        return Iteration(
            const(len(items)), functools.partial(pick, b, items), is_unrolled=not _can_pick(items)
        )
    if isinstance(value, Record):
        return records.iteration(b, value)
    if not (isinstance(value, View | Lazy) and value.shape):
        raise Refusal(f"{describe(value)} cannot be looped over", "Loop over a range or an array.")
    view = value if isinstance(value, View) else lazy.evaluated(b, value, "items")

    def item(k: ir.Expr) -> Value:
        row = arrays.subscript(b, view, [Scalar((k,), PY_INT, nonnegative=True)])
        return row if row.shape else load(b, row)

    return Iteration(view.shape[0], item)


def _progression(
    b: Builder, start: ir.Expr, step: ir.Expr, count: ir.Expr, nonnegative: bool = False
) -> Iteration:
    return Iteration(
        count,
        lambda k: Scalar((op("add", start, op("mul", step, k)),), PY_INT, nonnegative=nonnegative),
        (start, step),
    )


def _range(b: Builder, first: Value, second: Value | None = None, third: Value | None = None) -> Iteration:
    given = [value for value in (first, second, third) if value is not None]
    numbers = [b.saved(as_index(by_value(b, value), "an argument of range")) for value in given]
    start, stop, step = (ZERO, numbers[0], ONE) if len(numbers) == 1 else (*numbers, ONE)[:3]
    step = b.saved(b.require(op("ne", step, 0), step, ValueError, "the step of a range must not be zero"))
    up, down = (op("checked_sub", x, y, span=b.span) for x, y in ((stop, start), (start, stop)))
    forwards = usually(op("lt", 0, step), "a step is negative")
    count = select(forwards, _steps(up, step), _steps(down, op("neg", step)))
    from_zero_up = len(given) == 1 or (isinstance(first, Scalar) and first.nonnegative)
    return _progression(b, start, step, b.saved(count, "count"), from_zero_up and forwards == TRUE)


def _steps(distance: ir.Expr, step: ir.Expr) -> ir.Expr:
    """How many positive steps start within a distance; perhaps negative, if there are none."""
    if step == ONE:
        return distance
    return op("add", op("floordiv", op("sub", op("max", distance, 0), 1), step), 1)


def _reversed(b: Builder, items: Value) -> Value:
    inner = iteration(b, items)
    last = op("sub", inner.count, 1)
    if inner.progression is None:
        return Iteration(
            inner.count, lambda k: inner.item(op("sub", last, k)), once=True, is_unrolled=inner.is_unrolled
        )
    start, step = inner.progression
    first = b.saved(op("add", start, op("mul", step, last)))
    return replace(_progression(b, first, op("neg", step), inner.count), once=True)


def _enumerate(b: Builder, iterable: Value, start: Value | None = None) -> Value:
    inner, first = (
        iteration(b, iterable),
        ZERO if start is None else b.saved(as_index(by_value(b, start), "a start")),
    )
    return Iteration(
        inner.count,
        lambda k: (
            Scalar((op("checked_add", k, first, span=b.span),), PY_INT, nonnegative=first == ZERO),
            inner.item(k),
        ),
        once=True,
        is_unrolled=inner.is_unrolled,
    )


def _zip(b: Builder, first: Value, *others: Value, strict: Value | None = None) -> Value:
    parts = [iteration(b, each) for each in (first, *others)]
    for part in parts[1:] if isinstance(strict, Scalar) and strict.constant else ():
        b.check(
            op("eq", op("max", part.count, 0), op("max", parts[0].count, 0)),
            ValueError,
            "zip's lengths differ",
        )
    return Iteration(
        b.saved(fold("min", dict.fromkeys(p.count for p in parts))),
        lambda k: tuple(p.item(k) for p in parts),
        once=True,
        is_unrolled=any(part.is_unrolled for part in parts),
    )


def _len(b: Builder, value: Value) -> Value:
    if isinstance(value, View | Lazy) and value.shape:
        return Scalar((value.shape[0],), PY_INT, nonnegative=True)
    if isinstance(value, Iteration) and value.once:
        raise Refusal("an iterator has no length")
    return integer(op("max", iteration(b, value).count, 0))


def _extreme(name: str, b: Builder, first: Value, *others: Value) -> Value:
    values = first if isinstance(first, tuple) and not others else (first, *others)
    numbers = [x for x in (read_early(b, value) for value in values) if isinstance(x, Number)]
    if not numbers or len(numbers) < len(values) or not (others or isinstance(first, tuple)):
        raise Refusal(f"`{name}` only takes numbers here", _LOOP_INSTEAD)
    return library.extreme(name, b, *numbers)


def _divmod(b: Builder, x: Value, y: Value) -> Value:
    x, y = (b.kept(v) if isinstance(v, Number) else v for v in (x, y))
    return tuple(lazy.elementwise(b, library.operator(name), x, y) for name in ("floordiv", "mod"))


def _full(b: Builder, shape: Value, fill_value: Value, dtype: Value = NONE) -> View:
    sizes = parameters.shape(b, shape)
    if not isinstance(number := by_value(b, fill_value), Number):
        raise Refusal("a new array needs a number to fill it with")
    view = new_array(b, b.wanted_name, sizes, parameters.wanted(dtype, [number]))
    value = converted(b, forced, number, view.dtype)
    if any(part != const(0, part.type) for part in value.parts):
        arrays.assign(b, view, value)
    return view


def _filled(number: float) -> Callable[..., Value]:
    return lambda b, shape, dtype=NONE: _full(b, shape, literal(number), dtype)


def _full_like(b: Builder, a: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    like = parameters.array(b, a)
    view = _full(
        b, tuple(map(integer, like.shape)), fill_value, Fixed(parameters.wanted(dtype, [like]).numpy)
    )
    lazy.take_after(b, view, lazy.loaded(b, like))
    return view


def _filled_like(number: float) -> Callable[..., Value]:
    return lambda b, a, dtype=NONE: _full_like(b, a, literal(number), dtype)


def _copy(b: Builder, a: Value) -> View:
    return lazy.evaluated(b, parameters.array(b, a), b.wanted_name)


def _copy_in_c_order(b: Builder, a: Value) -> Value:
    if isinstance(a, Number):
        return a
    b.arrays.unordered.discard((result := _copy(b, a)).array)
    return result


def _asarray(b: Builder, a: Value, dtype: Value = NONE) -> Value:
    is_kept = isinstance(a, View | Lazy) and parameters.dtype(dtype, settled(a)) == a.dtype
    return a if is_kept else parameters.new_from(b, a, dtype)


def _limits(lookup: Callable[[Any], object], b: Builder, dtype: Value) -> Value:
    try:
        return Fixed(lookup(parameters.dtype(dtype, Dtype(F64)).numpy))
    except ValueError as error:
        raise Refusal(str(error)) from None


def _astype(b: Builder, a: Value, dtype: Value) -> Value:
    if isinstance(a, View) and not a.shape:
        return parameters.new_from(b, a, dtype)
    return lazy.elementwise(b, library.converter(parameters.dtype(dtype, Dtype(F64))), a)


def component(is_imaginary: bool, b: Builder, val: Value) -> Value:
    """The real or the imaginary part of a value. Of an array this is a view."""
    if isinstance(val, View) and val.dtype.is_complex:
        axes = (*val.axes, Axis(const(is_imaginary)))
        return replace(val, axes=axes, dtype=replace(val.dtype, is_complex=False))
    if isinstance(val, View) and not is_imaginary:
        return val
    return lazy.elementwise(b, functools.partial(library.component, is_imaginary), val)


def _conjugate(b: Builder, z: Value) -> Value:
    """The method `conjugate`, which unlike the function gives a real array itself."""
    is_real_array = isinstance(z, View) and not z.dtype.is_complex
    return z if is_real_array else lazy.elementwise(b, library.conjugate, z)


def power(b: Builder, base: Value, exp: Value, is_ufunc: bool = False) -> Value:
    if not is_ufunc and isinstance(base, View | Lazy) and base.dtype.level == 0 and exp == literal(2):
        return lazy.elementwise(b, library.ELEMENTWISE[np.square], base)
    if (is_ufunc or isinstance(base, View | Lazy)) and isinstance(by_value(b, exp), Number):
        return lazy.elementwise(b, library.POWER_BY_A_NUMBER, base, exp)
    return lazy.elementwise(
        b, library.ELEMENTWISE[np.power] if is_ufunc else library.operator("pow"), base, exp
    )


def _fill(b: Builder, a: Value, value: Value) -> Value:
    if not isinstance(a, View):
        raise Refusal(f"{describe(a)} cannot be filled")
    arrays.assign(b, a, value)
    return NONE


_FUNCTIONS: dict[Any, Callable[..., Value]] = {
    range: _range, reversed: _reversed, enumerate: _enumerate, zip: _zip, len: _len, divmod: _divmod,
    isinstance: classes.is_instance,
    min: functools.partial(_extreme, "min"), max: functools.partial(_extreme, "max"),
    **reductions.FUNCTIONS, **products.FUNCTIONS, **shapes.FUNCTIONS, np.nonzero: selection.nonzero,
    np.ndarray: _filled(0.0), np.zeros: _filled(0.0), np.empty: _filled(0.0), np.ones: _filled(1.0),
    np.full: _full, np.copy: _copy,
    np.zeros_like: _filled_like(0), np.empty_like: _filled_like(0), np.ones_like: _filled_like(1),
    np.full_like: _full_like, np.array: parameters.new_from, np.asarray: _asarray,
    np.asanyarray: _asarray,
    np.finfo: functools.partial(_limits, np.finfo), np.iinfo: functools.partial(_limits, np.iinfo),
    np.real: functools.partial(component, False), np.imag: functools.partial(component, True), pow: power,
    np.power: lambda b, x1, x2, /: power(b, x1, x2, is_ufunc=True),
}  # fmt: skip
METHODS: dict[str, Callable[..., Value]] = {
    "copy": _copy_in_c_order,
    "astype": _astype,
    "fill": _fill,
    "conjugate": _conjugate,
    "nonzero": selection.nonzero,
    **reductions.METHODS,
    **products.METHODS,
    **shapes.METHODS,
}
METHODS["conj"] = METHODS["conjugate"]


def unsupported(name: str) -> Refusal:
    last = name.rpartition(".")[2]
    hint = _RANDOM_INSTEAD if "random" in name else _LOOP_INSTEAD
    return Refusal(f"`{name}` is not supported", _HINTS.get(last, hint))


def _parsed(kind: type, text: object) -> Scalar:
    """The number that a constant text stands for, as in `float("inf")`."""
    try:
        return literal(kind(text))
    except (TypeError, ValueError, OverflowError) as error:
        raise Refusal(str(error)) from None


def _check_arguments(
    function: Callable[..., Value], name: str, args: Sequence[object], kwargs: Mapping[str, Value]
) -> None:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:
        raise Refusal(f"`{name}` does not take these arguments here", _HINTS.get(name, "")) from None


def checked(
    b: Builder, function: Callable[..., Value], name: str, args: Sequence[Value], kwargs: Mapping[str, Value]
) -> Value:
    """Call the function that translates `name`, or refuse arguments that it does not take."""
    _check_arguments(function, name, (b, *args), kwargs)
    return function(b, *args, **kwargs)


def call(b: Builder, callee: Value, name: str, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    """Translate a call of a built-in or library function. `name` is the callee as the source spells it."""
    thing = numba_names.plain(callee.value) if isinstance(callee, Fixed) else None
    thing = thing if isinstance(thing, Hashable) else None
    if thing is abs and len(args) == 1 and isinstance(args[0], View | Lazy):
        thing = np.abs
    if ufuncs.has_options(thing, args, kwargs):
        return ufuncs.with_options(b, thing, args, kwargs, functools.partial(call, b, callee, name))
    on_numbers = (
        None if thing in _FUNCTIONS else library.ON_SCALARS.get(thing) or library.ELEMENTWISE.get(thing)
    )
    if isinstance(thing, type) and issubclass(thing, np.generic):
        if len(args) == 1 and not kwargs and isinstance(args[0], View) and args[0].shape:
            return _asarray(b, args[0], Fixed(thing))
        on_numbers = library.converter(parameters.dtype(Fixed(thing), Dtype(F64)))
    if on_numbers and isinstance(thing, type) and len(args) == 1 and isinstance(args[0], Fixed):
        return _parsed(thing, args[0].value)
    function: Callable[..., Value] | None = on_numbers or _FUNCTIONS.get(thing) or ufuncs.method(thing)
    if isinstance(callee, Method):
        function, args = METHODS[callee.name], [callee.owner, *args]
    if function is None:
        raise unsupported(name)
    if on_numbers is None:
        return checked(b, function, name, args, kwargs)
    _check_arguments(function, name, (b, *args), kwargs)
    if kwargs or (thing in library.ON_SCALARS and not all(isinstance(by_value(b, x), Number) for x in args)):
        raise Refusal(f"`{name}` only takes numbers here, by position", "NumPy's functions also take arrays.")
    return lazy.elementwise(b, on_numbers, *(args if thing is abs else parameters.operands(b, args)))
