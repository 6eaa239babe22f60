"""Subscripts, slices and element-wise statements, with NumPy's rules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from polymagic.frontends.common import views
from polymagic.frontends.common.views import Axis
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import mixed
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import as_index, forced, stored
from polymagic.frontends.python.values import (
    NONE,
    Dtype,
    Fixed,
    Lazy,
    Number,
    Scalar,
    Value,
    View,
    describe,
    settled,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    all_of,
    any_of,
    ceil_div,
    const,
    dense,
    op,
    overlap,
    select,
    usually,
)
from polymagic.ir.traverse import mentioned
from polymagic.ir.types import I64

Arrayish = View | Lazy
_CLIPPED = "a slice is empty, is cut short or counts from the end"
_FAR = 1 << 31
_BROADCAST = "an array of length 1 is broadcast"


@dataclass(frozen=True)
class Slice:
    start: Value
    stop: Value
    step: Value


def _usually(cond: ir.Expr, usual: ir.Expr, otherwise: ir.Expr | int, amiss: str = _CLIPPED) -> ir.Expr:
    return select(usually(cond, amiss), usual, otherwise)


def _margins(part: Slice) -> tuple[int, int] | None:
    """How much a slice such as `1:-1` leaves out at each end, if both are small constants.

    Spelt from these, the lengths of `2:`, `1:-1` and `:-2` are one expression, and need no broadcasting.
    """
    ends = [ZERO if end == NONE else as_index(end, "a slice's end") for end in (part.start, part.stop)]
    match ends:
        case [ir.Const(int(start)), ir.Const(int(stop))] if 0 <= start < _FAR and -_FAR < stop <= 0:
            return (start, -stop) if stop or part.stop == NONE else None
    return None


def _slice(b: Builder, part: Slice, size: ir.Expr) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
    """The first subscript, the step and the length of a slice of one dimension."""
    step = ONE if part.step == NONE else as_index(part.step, "a slice's step")
    backwards = isinstance(step, ir.Const) and step.value < 0
    if not backwards:
        step = b.saved(
            b.require(op("lt", 0, step), step, ValueError, "a slice's step must be positive, or a constant")
        )
    low, high = (const(-1), op("sub", size, 1)) if backwards else (ZERO, size)

    def end(given: Value, default: ir.Expr) -> ir.Expr:
        if given == NONE:
            return default
        at = b.saved(as_index(given, "a slice's end"))
        from_front = _usually(op("le", at, high), at, high)
        if isinstance(given, Scalar) and given.nonnegative:
            return b.saved(from_front)
        from_back = _usually(op("le", low, op("add", size, at)), op("add", size, at), low)
        return b.saved(_usually(op("le", 0, at), from_front, from_back))

    first: ir.Expr
    if not backwards and (margins := _margins(part)):
        first, distance = const(margins[0]), op("sub", size, sum(margins))
    else:
        first = end(part.start, high if backwards else low)
        last = end(part.stop, low if backwards else high)
        distance = op("sub", first, last) if backwards else op("sub", last, first)
    if (first, distance, step) == (ZERO, size, ONE):
        return ZERO, ONE, size
    length = ceil_div(distance, op("abs", step) if backwards else step)
    return first, step, b.saved(_usually(op("le", 0, distance), length, 0))


def subscript(b: Builder, view: View, keys: Sequence[Value | Slice]) -> View:
    """Apply subscripts and slices to a view. The result is a view, even of one element."""
    keys = [key if isinstance(key, Slice) else by_value(b, key) for key in keys]
    used = sum(key not in (NONE, Fixed(...)) for key in keys)
    if used > len(view.shape):
        raise Refusal(f"too many subscripts for {describe(view)}")
    rest: list[Value | Slice] = [Slice(NONE, NONE, NONE)] * (len(view.shape) - used)
    split = keys.index(Fixed(...)) if Fixed(...) in keys else len(keys)
    shape: list[ir.Expr] = []
    taken: list[Axis] = []
    for key in (*keys[:split], *rest, *keys[split + 1 :]):
        if key == NONE:
            shape.append(ONE)
            continue
        size = view.shape[len(taken)]
        if isinstance(key, Slice):
            first, step, length = _slice(b, key, size)
            taken.append(Axis(first, len(shape), step))
            shape.append(length)
            continue
        at = b.saved(as_index(key), "index")
        if not (isinstance(key, Scalar) and (key.nonnegative or key.dtype.type.kind == "u")):
            at = _usually(op("le", 0, at), at, op("add", at, size), "a subscript is negative")
        if not view.spans(len(taken)):
            at = views.within(at, size, f"{view.array.name}[...]", b.span)
        taken.append(Axis(at))
    axes = views.composed(view.axes, taken)
    return View(view.array, axes, tuple(shape), view.dtype, not shape and Fixed(...) not in keys)


def transposed(view: View) -> View:
    axes = views.composed(view.axes, views.permutation(range(len(view.shape))[::-1]))
    return replace(view, axes=axes, shape=view.shape[::-1])


def _places(view: View, index: Sequence[ir.Expr]) -> list[tuple[ir.Expr, ...]]:
    """The subscripts of each part of an element."""
    place = views.subscripts(view.axes, index)
    return [(*place, ZERO), (*place, ONE)] if view.dtype.is_complex else [place]


def load(b: Builder, view: View, index: Sequence[ir.Expr] = ()) -> Scalar:
    return Scalar(tuple(ir.Load(view.array, place, b.span) for place in _places(view, index)), view.dtype)


def by_value(b: Builder, value: Value) -> Value:
    """The number in an array of no dimensions, and any other value as it is."""
    return load(b, value) if isinstance(value, View) and not value.shape else value


def read_early(b: Builder, value: Value) -> Value:
    """Read an array of no dimensions where Python would keep it: the same, if nothing writes to it."""
    if isinstance(value, View) and not value.shape:
        b.read_early.setdefault(value.array, b.span)
    return by_value(b, value)


def converted(b: Builder, how: Callable[..., Scalar], number: Number, dtype: Dtype) -> Scalar:
    result = mixed.apply(b, lambda b, x: how(b, x, dtype), number)
    assert isinstance(result, Scalar)
    return result


def _store(b: Builder, view: View, index: Sequence[ir.Expr], value: Scalar) -> None:
    value = b.kept(value) if view.dtype.is_complex else value
    b.code += [
        ir.Store(view.array, place, part, b.span)
        for place, part in zip(_places(view, index), value.parts, strict=True)
    ]


def _stretched(
    b: Builder, source: Arrayish, shape: Sequence[ir.Expr]
) -> Callable[[Sequence[ir.Expr]], Number]:
    """Check that an array broadcasts to a shape, and give its element at each index of that."""
    extra = len(source.shape) - len(shape)
    matches = []
    for own, wanted in zip(source.shape, [ONE] * extra + list(shape[max(0, -extra) :]), strict=True):
        matches.append(
            TRUE if own == wanted else FALSE if own == ONE else usually(op("eq", own, wanted), _BROADCAST)
        )
        b.check(any_of([matches[-1], op("eq", own, 1)]), ValueError, "the shapes do not broadcast together")

    def element(index: Sequence[ir.Expr]) -> Number:
        aligned = [ZERO] * extra + list(index[max(0, -extra) :])
        own = [select(match, i, 0) for match, i in zip(matches, aligned, strict=True)]
        return source.element(own) if isinstance(source, Lazy) else load(b, source, own)

    return element


def _sources(value: Value) -> tuple[View, ...]:
    return (value,) if isinstance(value, View) else value.sources if isinstance(value, Lazy) else ()


def elementwise(b: Builder, function: mixed.Function, *given: Value) -> Number | Lazy:
    """Apply a function of a builder and scalars, to numbers at once and to arrays lazily."""
    operands: list[Number | Arrayish] = []
    for operand in (by_value(b, each) for each in given):
        if not isinstance(operand, Number | View | Lazy):
            raise Refusal(f"a number or an array is needed here, not {describe(operand)}")
        operands.append(operand)
    shapes = [operand.shape[::-1] for operand in operands if isinstance(operand, View | Lazy)]
    if not shapes:
        return mixed.apply(b, function, *(x for x in operands if isinstance(x, Number)))

    def wider(x: ir.Expr, y: ir.Expr) -> ir.Expr:
        if x in (y, ONE):
            return y
        if y == ONE:
            return x
        # In a long sum `x` stands for all the earlier terms, so it is named as seldom as can be.
        return b.saved(_usually(op("eq", x, y), y, select(op("eq", y, 1), x, y), _BROADCAST))

    rank = max(map(len, shapes))
    shape = tuple(functools.reduce(wider, [s[d] for s in shapes if d < len(s)]) for d in range(rank))[::-1]
    parts = [b.kept(x) if isinstance(x, Number) else _stretched(b, x, shape) for x in operands]

    def element(index: Sequence[ir.Expr]) -> Number:
        return mixed.apply(
            b, function, *(part if isinstance(part, Number) else part(index) for part in parts)
        )

    with b.apart():
        dtype, *rivals = dict.fromkeys(each.strong for each in mixed.types_of(element([ZERO] * rank)))
    sources = tuple(view for operand in operands for view in _sources(operand))
    return Lazy(shape, dtype, element, sources, tuple(rivals))


def new_array(b: Builder, name: str, shape: Sequence[ir.Expr], dtype: Dtype) -> View:
    """Declare an array that is full of zeros."""
    extents = [b.saved(extent, f"{name}_size") for extent in shape] or [ONE]
    array = dense(name, dtype.type, [*extents, const(2)] if dtype.is_complex else extents, wraps=True)
    b.fresh.add(array)
    b.code.append(ir.Declare(array, b.span))
    return View.whole(array, dtype.strong, is_cell=not shape)


def evaluated(b: Builder, value: Arrayish, name: str) -> View:
    result = new_array(b, name, value.shape, settled(value))
    assign(b, result, value)
    return result


def _fill(
    b: Builder,
    target: View,
    element: Callable[[Sequence[ir.Expr]], Scalar],
    hidden: bool = False,
    index: tuple[ir.Expr, ...] = (),
) -> None:
    if len(index) == len(target.shape):
        return _store(b, target, index, element(index))
    with b.loop(ir.SourceLoop(f"axis{len(index)}", b.span, hidden), target.shape[len(index)]) as counter:
        _fill(b, target, element, hidden, (*index, counter))


def assign(b: Builder, target: View, value: Value) -> None:
    """Emit the assignment of a value to a view, with broadcasting.

    NumPy reads all of the right side before it writes, so that goes through a copy if they may overlap.
    """
    if isinstance(value, tuple) and target.shape:
        b.check(op("eq", target.shape[0], len(value)), ValueError, "the shapes do not broadcast together")
        for k, item in enumerate(value):
            assign(b, subscript(b, target, [Scalar((const(k),), Dtype(I64), nonnegative=True)]), item)
        return None
    if isinstance(number := by_value(b, value), Number):
        own = converted(b, stored if number is value else forced, number, target.dtype)
        own = b.kept(own) if target.shape else own
        return _fill(b, target, lambda index: own)
    if not (isinstance(value, View | Lazy) and target.shape):
        raise Refusal(
            f"{describe(value)} cannot be stored in {'an array' if target.shape else 'one element'}"
        )
    source = _stretched(b, value, target.shape)

    def element(index: Sequence[ir.Expr]) -> Scalar:
        return converted(b, forced, source(index), target.dtype)

    safe = all_of(dict.fromkeys(_apart(b, target, other) for other in _sources(value)))
    with b.apart() as direct:
        _fill(b, target, element)
    with b.apart() as buffered:
        # As large as the whole array if need be, so that its size is the same in each iteration of a loop.
        bounds = {a.along: n for a, n in zip(target.axes, target.array.shape, strict=False)}
        sizes = [
            n if mentioned(n) <= mentioned(target.array.shape) else bounds.get(d, ONE)
            for d, n in enumerate(target.shape)
        ]
        copy = replace(new_array(b, "copy", sizes, target.dtype), shape=target.shape)
        _fill(b, copy, element, hidden=safe != FALSE)
        _fill(b, target, lambda index: load(b, copy, index), hidden=True)
    if isinstance(safe, ir.Const):
        b.code += direct if safe.value else buffered
    else:
        b.code.append(ir.If(safe, tuple(direct), tuple(buffered)))
    return None


def _apart(b: Builder, target: View, source: View) -> ir.Expr:
    """Whether writing one element of the target leaves alone what the others will read."""
    if source.array is not target.array:
        pair = {source.array, target.array}
        if pair & b.fresh and not pair & b.roaming:
            return TRUE
        return op("apart", op("not", overlap(target.array, source.array)))
    if target.array.layout == "tangled":
        return FALSE
    if source == target:
        return TRUE
    tests = []
    for axes in zip(target.axes, source.axes, strict=False):
        lengths = [
            ONE if a.along is None else view.shape[a.along]
            for a, view in zip(axes, (target, source), strict=True)
        ]
        if any(axis.along is None for axis in axes) and all(axis.step == ONE for axis in axes):
            (p, q), (m, n) = (axis.start for axis in axes), lengths
            tests += [op("le", op("add", p, m), q), op("le", op("add", q, n), p)]
    return usually(any_of(tests), "a slice overlaps the one that it is assigned to")
