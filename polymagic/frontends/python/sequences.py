"""Operations on tuples and lists of fixed length, and products of iterations."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import arrays, calls, lazy, lists, parameters
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import as_index
from polymagic.frontends.python.refusals import NotConstant
from polymagic.frontends.python.values import (
    NONE,
    PY_INT,
    Fixed,
    Items,
    Iteration,
    Lazy,
    Method,
    Scalar,
    Value,
    View,
    describe,
)
from polymagic.frontends.records import LONGEST_TUPLE
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, ONE, ZERO, all_of, const, op, select

_TOO_LONG = (
    f"a list or a tuple must have a fixed length of up to {LONGEST_TUPLE}",
    "Use an array from np.zeros.",
)


def items_of(b: Builder, value: Value) -> list[Value]:
    """The items of anything that can be looped over, if their number is known."""
    items = calls.iteration(b, value)
    if not (isinstance(items.count, ir.Const) and items.count.value <= LONGEST_TUPLE):
        raise Refusal(*_TOO_LONG)
    return [items.item(const(k)) for k in range(int(items.count.value))]


def position(b: Builder, key: Value, length: int) -> ir.Expr:
    """Check a subscript of a tuple or a list, and count it from the front."""
    index = b.saved(as_index(key), "index")
    inside = all_of([op("le", -length, index), op("lt", index, length)])
    if inside == FALSE or not length:
        raise Refusal(f"this is past the end of {length} items")
    b.check(inside, IndexError, "a subscript of a tuple or a list is out of bounds")
    return b.saved(select(op("lt", index, 0), op("add", index, length), index))


def _as(like: Value, items: Sequence[Value]) -> Value:
    return Items(items) if isinstance(like, Items) else tuple(items)


def item(b: Builder, items: tuple[Value, ...], key: Value | arrays.Slice) -> Value:
    if not isinstance(key, arrays.Slice):
        return calls.pick(b, items, position(b, key, len(items)))
    ends = (key.start, key.stop, key.step)
    start, stop, step = (
        None if end == NONE else parameters.constant(end, "this slice's end") for end in ends
    )
    if step == 0:
        raise Refusal("a slice's step cannot be zero")
    return _as(items, items[start:stop:step])


def joined(left: Value, right: Value) -> Value:
    if not (isinstance(left, tuple) and isinstance(right, tuple)) or isinstance(left, Items) != isinstance(
        right, Items
    ):
        raise Refusal(f"{describe(left)} and {describe(right)} cannot be added", "Use np.array(...).")
    return _as(left, [*left, *right])


def repeated(left: Value, right: Value) -> Value:
    items, times = (left, right) if isinstance(left, tuple) else (right, left)
    assert isinstance(items, tuple)
    if not (isinstance(times, Scalar) and times.dtype == PY_INT and isinstance(times.constant, int)):
        raise NotConstant(*_TOO_LONG)
    if len(items) * times.constant > LONGEST_TUPLE:
        raise Refusal(*_TOO_LONG)
    return _as(items, [lists.held(each, lists.ELSEWHERE) for each in items] * times.constant)


def _product_of(b: Builder, factors: Sequence[Iteration]) -> Iteration:
    counts = [b.saved(op("max", each.count, 0), "count") for each in factors]

    def item(k: ir.Expr) -> Value:
        found = []
        for factor, count in zip(factors[::-1], counts[::-1], strict=True):
            found.append(factor.item(b.saved(op("floormod", k, op("max", count, 1)))))
            k = op("floordiv", k, op("max", count, 1))
        return tuple(found[::-1])

    total = functools.reduce(lambda x, y: op("checked_mul", x, y, span=b.span), counts or [ONE])
    is_unrolled = any(each.is_unrolled for each in factors)
    return Iteration(total, item, once=True, factors=tuple(factors), is_unrolled=is_unrolled)


def _product(b: Builder, *iterables: Value, repeat: Value | None = None) -> Value:
    """`itertools.product`, which reads all of its arguments first."""

    def factor(value: Value) -> Iteration:
        if isinstance(value, View | Lazy) and len(value.shape) == 1:
            value = lazy.evaluated(b, value, "items")
        if isinstance(value, Iteration) and not value.progression:
            value = tuple(items_of(b, value))
        if not isinstance(value, tuple | View | Iteration):
            raise Refusal(f"{describe(value)} cannot be a factor of a product", "Use a range.")
        return calls.iteration(b, value)

    times = 1 if repeat is None else parameters.constant(repeat, "`repeat`")
    if not 0 <= times <= LONGEST_TUPLE:
        raise Refusal(*_TOO_LONG)
    return _product_of(b, [factor(each) for each in iterables] * times)


def _ndindex(b: Builder, *shape: Value) -> Value:
    sizes = parameters.shape(b, shape[0] if len(shape) == 1 else shape)
    b.check(all_of(op("le", 0, size) for size in sizes), ValueError, "negative dimensions are not allowed")
    counter = functools.partial(Iteration, item=lambda k: Scalar((k,), PY_INT, True), progression=(ZERO, ONE))
    return _product_of(b, [counter(size) for size in sizes])


_FUNCTIONS: dict[Any, Callable[..., Value]] = {
    tuple: lambda b, items=(), /: tuple(items_of(b, items)),
    list: lambda b, items=(), /: Items(items_of(b, items)),
    itertools.product: _product,
    np.ndindex: _ndindex,
}


def function(callee: Value) -> Callable[..., Value] | None:
    """What translates a call of something, if that is one of the functions here."""
    if isinstance(callee, Method) and isinstance(items := callee.owner, Items):
        return lambda b: Items(items)
    return (
        _FUNCTIONS.get(callee.value)
        if isinstance(callee, Fixed) and isinstance(callee.value, Hashable)
        else None
    )
