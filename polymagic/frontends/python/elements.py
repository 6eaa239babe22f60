"""New arrays, and the loads and stores of a view's elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from polymagic.frontends.common import views
from polymagic.frontends.python import mixed
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.values import Dtype, Index, Number, Scalar, Value, View
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, const, dense


def new_array(b: Builder, name: str, shape: Sequence[ir.Expr], dtype: Dtype, zeroed: bool = True) -> View:
    for extent in shape:
        b.sizes.enlist(extent)
    extents = [b.saved(extent, f"{name}_size") for extent in shape] or [ONE]
    array = dense(name, dtype.type, [*extents, const(2)] if dtype.is_complex else extents, wraps=True)
    b.arrays.fresh.add(array)
    b.code.append(ir.Declare(array, b.span, zeroed))
    return View.whole(array, dtype.strong, is_cell=not shape)


def _places(view: View, index: Index) -> list[tuple[ir.Expr, ...]]:
    """The subscripts of each part of an element."""
    place = views.subscripts(view.axes, index)
    return [(*place, ZERO), (*place, ONE)] if view.dtype.is_complex else [place]


def load(b: Builder, view: View, index: Index = ()) -> Scalar:
    return Scalar(tuple(ir.Load(view.array, place, b.span) for place in _places(view, index)), view.dtype)


def store(b: Builder, view: View, index: Index, value: Scalar) -> None:
    value = b.kept(value) if view.dtype.is_complex else value
    b.code += [
        ir.Store(view.array, place, part, b.span)
        for place, part in zip(_places(view, index), value.parts, strict=True)
    ]


def by_value(b: Builder, value: Value) -> Value:
    """The number in an array of no dimensions, and any other value as it is."""
    if not isinstance(value, View) or value.shape:
        return value
    formula = b.arrays.formula(value.array)
    return (
        formula.element(())
        if formula and (formula.shape, formula.dtype) == ((), value.dtype)
        else load(b, value)
    )


def read_early(b: Builder, value: Value) -> Value:
    """Read an array of no dimensions where Python would keep it: the same, if nothing writes to it."""
    if isinstance(value, View) and not value.shape:
        b.read_early.setdefault(value.array, b.span)
    return by_value(b, value)


def converted(b: Builder, how: Callable[..., Scalar], number: Number, dtype: Dtype) -> Scalar:
    result = mixed.apply(b, lambda b, x: how(b, x, dtype), number)
    assert isinstance(result, Scalar)
    return result


def for_each(
    b: Builder,
    shape: Sequence[ir.Expr],
    body: Callable[[Index], object],
    name: str = "axis",
    hidden: bool = False,
    index: tuple[ir.Expr, ...] = (),
) -> None:
    """Emit loops over a shape, in C order, around what `body` emits for an index."""
    if len(index) == len(shape):
        body(index)
    elif hidden and shape[len(index)] == ONE:
        for_each(b, shape, body, name, hidden, (*index, ZERO))
    else:
        with b.loop(ir.SourceLoop(f"{name}{len(index)}", b.span, hidden), shape[len(index)]) as counter:
            for_each(b, shape, body, name, hidden, (*index, counter))


def fill(b: Builder, target: View, element: Callable[[Index], Scalar], hidden: bool = False) -> None:
    for_each(b, target.shape, lambda index: store(b, target, index, element(index)), hidden=hidden)
