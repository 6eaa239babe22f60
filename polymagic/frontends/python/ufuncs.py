"""What every ufunc has: the parameters `out`, `where` and `dtype`, and `at`, `outer` and `reduce`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import arrays, lazy, library, mixed, parameters, reductions, selection, shapes
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.values import (
    FALSE_VALUE,
    NONE,
    Dtype,
    Number,
    Scalar,
    Value,
    View,
    describe,
    literal,
    settled,
)
from polymagic.ir.types import BOOL

_REDUCTIONS = {
    np.add: "sum", np.multiply: "prod", np.minimum: "min", np.maximum: "max",
    np.logical_or: "any", np.logical_and: "all",
}  # fmt: skip
_FIRST = literal(0)


def _destination(out: Value) -> View:
    (out,) = out if isinstance(out, tuple) and len(out) == 1 else (out,)
    if not isinstance(out, View):
        raise Refusal(f"`out` must be an array, not {describe(out)}")
    return out


def written(b: Builder, out: Value, result: Value, where: Value = NONE) -> Value:
    """Write a ufunc's result to the array `out`, perhaps only `where` a mask is set."""
    target = _destination(out)
    if where != NONE:
        if parameters.array(b, where).dtype.type != BOOL:
            raise Refusal("`where` must be of booleans")
        arrays.check_in_place(result, target.dtype)
        new = lazy.elementwise(b, library.converter(target.dtype), result)
        result = lazy.elementwise(b, library.ELEMENTWISE[np.where], where, new, target)
    arrays.update(b, target, result)
    return target


def written_exactly(b: Builder, out: Value, result: Value) -> Value:
    """For any other function, whose `out` is not broadcast to, and could change how it computes."""
    target, found = _destination(out), parameters.array(b, result)
    if (target.dtype, len(target.shape)) != (settled(found), len(found.shape)):
        raise Refusal(f"`out` must be {describe(found)} here, as the result is")
    b.check_equal(target.shape, found.shape, ValueError, "`out` does not have the shape of the result")
    arrays.assign(b, target, found)
    return target


def has_options(function: object, args: Sequence[Value], kwargs: Mapping[str, Value]) -> bool:
    """Whether a call has arguments that `with_options` takes."""
    if isinstance(function, np.ufunc):
        return len(args) == function.nin + 1 or not kwargs.keys().isdisjoint(("out", "where", "dtype"))
    return "out" in kwargs and (function in reductions.FUNCTIONS or function in (np.dot, np.einsum))


def with_options(
    b: Builder,
    function: object,
    args: Sequence[Value],
    kwargs: Mapping[str, Value],
    plain: Callable[[Sequence[Value], Mapping[str, Value]], Value],
) -> Value:
    """Translate `out`, and a ufunc's `where` and `dtype`, around the `plain` call."""
    others = dict(kwargs)
    if not isinstance(function, np.ufunc):
        out = others.pop("out")
        return plain(args, others) if out == NONE else written_exactly(b, out, plain(args, others))
    out, args = (args[-1], args[:-1]) if len(args) > function.nin else (others.pop("out", NONE), args)
    where, dtype = others.pop("where", NONE), others.pop("dtype", NONE)
    if (
        "out" in others
        or len(args) != function.nin
        or (where != NONE and (out == NONE or function.signature))
    ):
        raise Refusal(f"np.{function.__name__} does not take these arguments here")
    result = plain(args if dtype == NONE else _operands_for(b, function, args, dtype), others)
    if out == NONE:
        return result
    return written_exactly(b, out, result) if function.signature else written(b, out, result, where)


def _operands_for(b: Builder, ufunc: np.ufunc, args: Sequence[Value], dtype: Value) -> list[Value]:
    """Convert the operands for the ufunc's loop whose result has some dtype."""
    operands = [x if isinstance(x, Scalar) else parameters.array(b, x) for x in args]
    signature = (*[None] * ufunc.nin, parameters.dtype(dtype, operands[0].dtype).numpy)
    try:
        given = (*(library.for_ufuncs(x.dtype) for x in operands), None)
        wanted = map(Dtype.of, ufunc.resolve_dtypes(given, signature=signature))
    except (TypeError, ValueError) as error:
        raise Refusal(str(error)) from None
    return [lazy.elementwise(b, library.converter(own), x) for x, own in zip(operands, wanted, strict=False)]


def _outer(ufunc: np.ufunc, b: Builder, first: Value, second: Value, /) -> Value:
    left, right = shapes.as_view(b, first), parameters.array(b, second)
    column = arrays.subscript(b, left, [arrays.ELLIPSIS, *[NONE] * len(right.shape)])
    return lazy.elementwise(b, library.ELEMENTWISE[ufunc], column, right)


def _at(ufunc: np.ufunc, b: Builder, a: Value, indices: Value, operand: Value, /) -> Value:
    keys = list(indices) if type(indices) is tuple else [indices]
    if not (isinstance(a, View) and selection.is_advanced(keys)):
        raise Refusal("`at` takes an array, and an array of subscripts")

    def combine(old: Scalar, new: Number) -> Number:
        own = mixed.apply(b, lambda b, x: library.strong(x), new)
        return mixed.apply(b, library.ELEMENTWISE[ufunc], old, own)

    selection.subscripted(b, a, keys).indexed().write(operand, combine)
    return NONE


def method(thing: object) -> Callable[..., Value] | None:
    """The translation of a method such as `np.add.at`, if it is one that has any."""
    ufunc, name = getattr(thing, "__self__", None), getattr(thing, "__name__", "")
    if not (isinstance(ufunc, np.ufunc) and ufunc.nin == 2 and ufunc in library.ELEMENTWISE):
        return None
    if name == "reduce" and ufunc in _REDUCTIONS:
        function = reductions.METHODS[_REDUCTIONS[ufunc]]
        return lambda b, array, axis=_FIRST, *, keepdims=FALSE_VALUE: function(
            b, array, axis, keepdims=keepdims
        )
    return {"at": functools.partial(_at, ufunc), "outer": functools.partial(_outer, ufunc)}.get(name)
