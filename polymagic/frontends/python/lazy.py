"""Array expressions that are computed where they are used: broadcasting, functions, temporaries."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import mixed
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import forced
from polymagic.frontends.python.elements import by_value, converted, fill, load, new_array
from polymagic.frontends.python.temporaries import Origin, Use
from polymagic.frontends.python.values import (
    COSTLY,
    Arrayish,
    Index,
    Lazy,
    Number,
    Scalar,
    Selection,
    Value,
    View,
    describe,
    settled,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, LIBRARY_MATH, ONE, TRUE, ZERO, any_of, op, select, usually
from polymagic.ir.traverse import mentioned, must_be_evaluated, walk

_BROADCAST = "an array of length 1 is broadcast"
# In operations for an element: what is computed again for each place that it is broadcast to, and the most
# that a formula may have.
_TRIVIAL, _LARGEST_FORMULA = 2, 300


def as_array(value: Value) -> Arrayish:
    if not isinstance(value, View | Lazy):
        raise Refusal(f"an array is needed here, not {describe(value)}")
    return value


def loaded(b: Builder, array: Arrayish) -> Lazy:
    """An array as an expression that reads its elements."""
    if isinstance(array, Lazy):
        return array
    return Lazy(array.shape, array.dtype, functools.partial(load, b, array), (array,))


def inlined(b: Builder, array: Arrayish) -> Lazy:
    """An array as an expression, which for a whole temporary is its formula."""
    if isinstance(array, View) and array == View.whole(array.array, array.dtype):
        return b.arrays.formula(array.array) or loaded(b, array)
    return loaded(b, array)


def reused(b: Builder, array: Arrayish) -> Lazy:
    """An array as an expression that is cheap enough to compute many times for each element."""
    if (found := inlined(b, array)).weight <= _TRIVIAL and not found.raises:
        return found
    return loaded(b, array if isinstance(array, View) else evaluated(b, array, "t"))


def rearranged(source: Lazy, shape: Sequence[ir.Expr], place: Callable[[Index], Index]) -> Lazy:
    """The array whose element at an index is that of the source at `place(index)`."""
    return Lazy(
        tuple(shape),
        settled(source),
        lambda index: source.element(place(index)),
        (),
        elsewhere=source.reads,
        weight=source.weight,
        raises=source.raises,
    )


def broadcast_shape(b: Builder, shapes: Sequence[Sequence[ir.Expr]]) -> tuple[ir.Expr, ...]:
    def wider(x: ir.Expr, y: ir.Expr) -> ir.Expr:
        if x in (y, ONE):
            return y
        if y == ONE:
            return x
        # In a long sum `x` stands for all the earlier terms, so it is named as seldom as can be.
        if (is_equal := b.sizes.settled(usually(op("eq", x, y), _BROADCAST))) == TRUE:
            return y
        return b.saved(select(is_equal, y, select(b.sizes.decided(op("eq", y, 1)), x, y)))

    places = range(-max(map(len, shapes)), 0)
    return tuple(functools.reduce(wider, [s[d] for s in shapes if -d <= len(s)]) for d in places)


def _paired(own: Sequence[ir.Expr], shape: Sequence[ir.Expr]) -> list[tuple[ir.Expr, ir.Expr]]:
    """Each extent of an array, with that of the shape to which it is broadcast."""
    return list(zip(own[::-1], (*shape[::-1], *[ONE] * len(own)), strict=False))[::-1]


def check_broadcast(
    b: Builder, own: Sequence[ir.Expr], shape: Sequence[ir.Expr], error: type[Exception] = ValueError
) -> list[ir.Expr]:
    """Check that one shape broadcasts to another, and give the test that each extent is equal."""
    matches = []
    for extent, wanted in _paired(own, shape):
        is_equal = TRUE if extent == wanted else FALSE if extent == ONE else op("eq", extent, wanted)
        match = usually(is_equal, _BROADCAST)
        fits = any_of([match, op("eq", extent, 1)])
        matches.append(b.sizes.settled(match) if b.sizes.decided(fits) == TRUE else match)
        b.check(fits, error, "the shapes do not broadcast together")
    return matches


def stretched(b: Builder, array: Arrayish, shape: Sequence[ir.Expr]) -> Lazy:
    """Check that an array broadcasts to a shape, and give it that shape."""
    if array.shape == tuple(shape):
        return inlined(b, array)
    extra, matches = len(array.shape) - len(shape), check_broadcast(b, array.shape, shape)
    is_repeated = any(own == ONE != wanted for wanted, own in _paired(shape, array.shape))
    source = reused(b, array) if is_repeated else inlined(b, array)

    def element(index: Index) -> Number:
        aligned = [ZERO] * extra + list(index[max(0, -extra) :])
        return source.element([select(match, i, 0) for match, i in zip(matches, aligned, strict=True)])

    return replace(source, shape=tuple(shape), element=element, selection=None)


def elementwise(b: Builder, function: mixed.Function, *given: Value) -> Number | Lazy:
    """Apply a function of a builder and scalars, to numbers at once and to arrays lazily."""
    operands: list[Number | Arrayish] = []
    for operand in (by_value(b, each) for each in given):
        if not isinstance(operand, Number | View | Lazy):
            raise Refusal(f"a number or an array is needed here, not {describe(operand)}")
        operands.append(operand)
    if not (arrays := [x for x in operands if isinstance(x, View | Lazy)]):
        return mixed.apply(b, function, *(x for x in operands if isinstance(x, Number)))
    operands = [b.kept(x) if isinstance(x, Number) else x for x in operands]
    first, *others = (inlined(b, each).selection for each in arrays)
    if first and all(other and other.key == first.key for other in others):
        return _of_selections(b, function, operands, first)
    shape = broadcast_shape(b, [each.shape for each in arrays])
    return _applied(b, function, [x if isinstance(x, Number) else stretched(b, x, shape) for x in operands])


def _of_selections(
    b: Builder, function: mixed.Function, operands: Sequence[Number | Arrayish], first: Selection
) -> Lazy:
    """Elements that one mask has chosen have one length, and can be computed before they are chosen."""
    parts = [x if isinstance(x, Number) else inlined(b, x) for x in operands]
    whole = _applied(
        b, function, [x.selection.values if isinstance(x, Lazy) and x.selection else x for x in parts]
    )
    return replace(
        _applied(b, function, parts), selection=None if whole.raises else replace(first, values=whole)
    )


def _applied(b: Builder, function: mixed.Function, operands: Sequence[Number | Lazy]) -> Lazy:
    """For arrays of one shape."""
    arrays = [x for x in operands if isinstance(x, Lazy)]

    def element(index: Index) -> Number:
        return mixed.apply(b, function, *(x.element(index) if isinstance(x, Lazy) else x for x in operands))

    def sample(array: Lazy) -> Number:
        return array.element([ZERO] * len(array.shape)) if array.rivals else Scalar.any(array.dtype)

    with b.apart() as code:
        result = mixed.apply(b, function, *(sample(x) if isinstance(x, Lazy) else x for x in operands))
    dtype, *rivals = dict.fromkeys(each.strong for each in mixed.types_of(result))
    nodes = list(walk((*code, *mixed.parts_of(result))))
    names = [n.name for n in nodes if isinstance(n, ir.Op) and n.type.is_float]
    is_costly = (
        any(isinstance(n, ir.While) for n in nodes)
        or any(name in LIBRARY_MATH for name in names)
        or names.count("div") + names.count("sqrt") > 1  # as for complex numbers
    )
    return Lazy(
        arrays[0].shape,
        dtype,
        element,
        tuple(dict.fromkeys(view for each in arrays for view in each.sources)),
        tuple(rivals),
        elsewhere=tuple(dict.fromkeys(view for each in arrays for view in each.elsewhere)),
        weight=sum(each.weight for each in arrays) + (COSTLY if is_costly else 1),
        raises=any(each.raises for each in arrays)
        or any(isinstance(n, ir.Check) or must_be_evaluated(n) for n in nodes),
    )


def evaluated(b: Builder, value: Arrayish, name: str, has_formula: bool = True) -> View:
    """A new array with a value's elements. Unless they can raise, it is filled only if it is loaded from."""
    source = inlined(b, value)
    with b.apart() as declaration:
        result = new_array(b, name, source.shape, settled(source), zeroed=False)
    b.code += declaration[:-1]

    def write() -> None:
        b.code.append(declaration[-1])
        fill(b, result, lambda index: converted(b, forced, source.element(index), result.dtype))

    take_after(b, result, source)
    b.arrays.origins[result.array] = origin = Origin(name, b.span, source.weight >= COSTLY)
    if source.raises:
        reason = "computing it can raise an error"
    elif not has_formula:
        reason = "it is a product of matrices, or a copy that must be made"
    elif source.weight > _LARGEST_FORMULA or (origin.is_costly and origin in b.arrays.repeated):
        reason = "it is too costly to compute again for each use"
    else:
        reason = ""
    b.arrays.reasons[result.array] = reason
    if source.raises:
        write()
        return result
    b.defer([result.array], write)
    if not reason:
        element = _once(b, result.array, source.element)
        b.arrays.define(result.array, replace(source, shape=result.shape, element=element))
    return result


def take_after(b: Builder, result: View, source: Lazy) -> None:
    """A new array varies if what it is made from does, and NumPy lays it out as that is."""
    if any(map(b.is_varying, source.reads)):
        b.varying.add(result.array)
    if (source.raises and b.arrays.has_inner_indices) or not all(
        is_ordered(b, view) for view in source.reads
    ):
        b.arrays.unordered.add(result.array)


def is_ordered(b: Builder, view: View) -> bool:
    """Whether NumPy is sure to lay out in C order what it computes from a view."""
    order = [axis.along for axis in view.axes if axis.along is not None]
    is_plain = view.array.layout == "dense" and view.array not in b.arrays.unordered
    return len(order) < 2 or (is_plain and order == sorted(order))


def _once(b: Builder, array: ir.Array, element: Callable[[Index], Number]) -> Callable[[Index], Number]:
    """Compute an element only once in a block of code, however often an expression names it."""
    latest: list[tuple[object, Index, Number]] = []

    def remembered(index: Index) -> Number:
        if not (latest and latest[0][0] is b.code and latest[0][1] == tuple(index)):
            latest[:] = [(b.code, tuple(index), b.kept(element(index), array.name))]
            b.arrays.uses.append(Use(array, b.span.line, mentioned(tuple(index))))
        return latest[0][2]

    return remembered
