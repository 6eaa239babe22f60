"""NumPy's reductions as loops.

Their order is spelt out here and follows only the shape, so every target gives the same bits.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import columns, folds, lazy, parameters
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import forced, stored
from polymagic.frontends.python.elements import for_each, new_array
from polymagic.frontends.python.folds import Fold, State
from polymagic.frontends.python.operators import binary
from polymagic.frontends.python.values import (
    COSTLY,
    FALSE_VALUE,
    NONE,
    Dtype,
    Index,
    Lazy,
    Scalar,
    Value,
    View,
    settled,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import (
    FALSE,
    ONE,
    ZERO,
    all_of,
    cast,
    ceil_div,
    const,
    evaluate,
    op,
    product,
    select,
    usually,
)
from polymagic.ir.types import BOOL, F64, I64

# A long reduction has partial results of this many terms. Along one axis, so many neighbours start one each.
_TERMS, _LANES, _MOST_IN_ORDER = 256, 32, 2048
# The most partial results that one thread merges, and the most rows that are each cut into such.
_MOST_MERGED, _FEW_ROWS = 256, 1024
Terms = Callable[[Index], State]
# Emits the reduction in order of the terms over a shape.
Merge = Callable[[Sequence[ir.Expr], Terms], None]


def accumulated(
    b: Builder, name: str, start: State, loops: Callable[[Callable[[State], None], State], None]
) -> State:
    """Emit variables that `loops` updates. It gets a function that sets them all at once, and them."""
    state = [ir.Var(name, each.type) for each in start]
    b.code += map(ir.Assign, state, start)

    def update(new: State) -> None:
        values = [b.saved(each, name) for each in new] if len(new) > 1 else new
        b.code += [ir.Assign(var, value, b.span) for var, value in zip(state, values, strict=True)]

    loops(update, state)
    return state


def _in_order(b: Builder, fold: Fold, shape: Sequence[ir.Expr], terms: Terms) -> State:
    def loops(update: Callable[[State], None], state: State) -> None:
        for_each(b, shape, lambda index: update(fold.merged(b, state, terms(index))), fold.name, hidden=True)

    return accumulated(b, fold.name, fold.start(), loops)


def _strided(
    b: Builder, fold: Fold, ends: tuple[ir.Expr, ir.Expr], step: int, term: Callable[[ir.Expr], State]
) -> State:
    def loops(update: Callable[[State], None], state: State) -> None:
        with b.loop(ir.SourceLoop(fold.name, b.span, hidden=True), ends[1], ends[0], const(step)) as counter:
            update(fold.merged(b, state, term(counter)))

    return accumulated(b, fold.name, fold.start(), loops)


def _partial(
    b: Builder, fold: Fold, rows: Sequence[ir.Expr], shape: Sequence[ir.Expr], terms: Terms, lanes: int
) -> tuple[ir.Expr, Terms]:
    """Emit partial results, each of a few terms and independent of the others. Give their number and them.

    Each of some `rows` has its own, and its index comes first in that of a term or of a partial result.
    """
    length, *rest = shape
    sides = [b.saved(ceil_div(length, _TERMS * lanes), "blocks"), *rest]
    sides += [const(lanes)] if lanes > 1 else []
    count = b.saved(product(sides), "parts")
    parts = [
        new_array(b, f"{fold.name}_parts", [*rows, count], Dtype(each.type), zeroed=False).array
        for each in fold.start()
    ]

    def part(whole: Index) -> None:
        row, index = whole[: len(rows)], whole[len(rows) :]
        first = op("mul", index[0], _TERMS * lanes)
        ends = (
            op("add", first, index[1]) if lanes > 1 else first,
            op("min", op("add", first, _TERMS * lanes), length),
        )
        state = _strided(b, fold, ends, lanes, lambda k: terms([*row, k, *(index[1:] if rest else ())]))
        place = (*row, position(index, sides))
        b.code += [ir.Store(array, place, value, b.span) for array, value in zip(parts, state, strict=True)]

    for_each(b, [*rows, *sides], part, f"{fold.name}_part")
    return count, lambda index: [ir.Load(array, tuple(index), b.span) for array in parts]


def _in_parts(
    b: Builder,
    fold: Fold,
    rows: Sequence[ir.Expr],
    shape: Sequence[ir.Expr],
    terms: Terms,
    lanes: int,
    merge: Merge,
) -> None:
    """Emit partial results and `merge` them in order, after a second such stage if they are many."""
    count, parts = _partial(b, fold, rows, shape, terms, lanes)

    def twice() -> None:
        fewer, seconds = _partial(b, fold, rows, [count], parts, _LANES)
        merge([fewer], seconds)

    _either(b, op("le", count, _MOST_MERGED), lambda: merge([count], parts), twice)


def _either(b: Builder, test: ir.Expr, first: Callable[[], None], second: Callable[[], None]) -> None:
    """Emit some code for the sizes that pass a test and other code for the rest, or only what is needed."""
    if isinstance(test := b.sizes.decided(test), ir.Const):
        return first() if test.value else second()
    sides = []
    for write in (first, second):
        with b.apart() as code:
            write()
        sides.append(tuple(code))
    b.code.append(ir.If(test, *sides))


def position(index: Index, shape: Sequence[ir.Expr]) -> ir.Expr:
    """The number of an element, in C order."""
    pairs = zip(index[1:], shape[1:], strict=True)
    return functools.reduce(lambda at, pair: op("add", op("mul", at, pair[1]), pair[0]), pairs, index[0])


def _is_few(terms: ir.Expr) -> ir.Expr:
    return op("le", terms, _MOST_IN_ORDER)


def is_long(b: Builder, source: Lazy) -> bool:
    """Whether a reduction of a whole array should be parallel itself, rather than the loops around it."""
    return not evaluate(_is_few(product(source.shape)), {}) and not any(map(b.is_varying, source.reads))


def whole(b: Builder, fold: Fold, source: Lazy) -> Scalar:
    """Reduce all of an array. Elements that a mask has chosen are taken where they stand."""
    chosen = None if isinstance(fold, folds.Place) else source.selection
    source = chosen.values if chosen else source
    long = [d for d, extent in enumerate(source.shape) if extent != ONE]

    def terms(at: Index) -> State:
        index = [at[long.index(d)] if d in long else ZERO for d in range(len(source.shape))]
        found = fold.term(b, source.number(index), position(index or [ZERO], source.shape or [ONE]))
        if not chosen:
            return found
        counts, pairs = b.saved(chosen.mask.number(index).expr), zip(found, fold.start(), strict=True)
        return [x if x == nothing else select(counts, b.saved(x), nothing) for x, nothing in pairs]

    shape = [source.shape[d] for d in long]
    if not (is_long(b, source) and fold.has_parts):
        return fold.result(_in_order(b, fold, shape, terms))
    state = [ir.Var(fold.name, each.type) for each in fold.start()]

    def merge(shape: Sequence[ir.Expr], terms: Terms) -> None:
        found = _in_order(b, fold, shape, terms)
        b.code += map(ir.Assign, state, found)

    size = product(source.shape)
    _either(
        b,
        _is_few(size) if b.sizes.follows_from_arguments(size) else FALSE,
        lambda: merge(shape, terms),
        lambda: _in_parts(b, fold, (), shape, terms, 1 if shape[1:] else _LANES, merge),
    )
    return fold.result(state)


def _has_few_long_rows(b: Builder, source: Lazy, rows: Sequence[ir.Expr], length: ir.Expr) -> ir.Expr:
    """Whether the results of a reduction along one axis are too few to be all of its parallelism."""
    if not (is_long(b, source) and b.sizes.follows_from_arguments(product(source.shape))):
        return FALSE
    return b.sizes.decided(all_of([op("lt", _MOST_IN_ORDER, length), op("le", product(rows), _FEW_ROWS)]))


def _stored(
    b: Builder,
    fold: Fold,
    rows: Sequence[ir.Expr],
    length: ir.Expr,
    terms: Terms,
    lanes: int,
    in_parts: ir.Expr,
) -> list[View]:
    """Reduce some rows at once, `in_parts` if that holds, into an array for each number of the state."""
    results = [new_array(b, fold.name, rows, Dtype(each.type), zeroed=False) for each in fold.start()]

    def merge(shape: Sequence[ir.Expr], terms: Terms) -> None:
        def one(row: Index) -> None:
            state = _in_order(b, fold, shape, lambda index: terms([*row, *index]))
            b.code += [ir.Store(r.array, tuple(row), x, b.span) for r, x in zip(results, state, strict=True)]

        for_each(b, rows, one)

    _either(
        b,
        in_parts,
        lambda: _in_parts(b, fold, rows, [length], terms, lanes, merge),
        lambda: merge([length], terms),
    )
    return results


def reduced(
    b: Builder,
    fold: Fold,
    source: Lazy,
    axes: Sequence[int],
    keepdims: bool,
    finish: Callable[[Scalar], Scalar],
) -> Scalar | Lazy:
    """Reduce an array along some axes, and `finish` each result."""
    kept = [d for d in range(len(source.shape)) if d not in axes]
    dimensions = range(len(source.shape)) if keepdims else kept
    shape = tuple(ONE if d in axes else source.shape[d] for d in dimensions)
    if all(source.shape[d] == ONE for d in kept):
        total = b.kept(finish(whole(b, fold, source)), fold.name)
        return Lazy(shape, total.dtype, lambda _: total, ()) if shape else total
    along = [source.shape[d] for d in axes]

    def terms(index: Index) -> State:
        """For an index along the kept axes, and then along the others."""
        at, inner = dict(zip((*kept, *axes), index, strict=True)), index[len(kept) :]
        return fold.term(
            b, source.number([at[d] for d in sorted(at)]), position(inner or [ZERO], along or [ONE])
        )

    def row(index: Index) -> Index:
        return [each for d, each in zip(dimensions, index, strict=True) if d in kept]

    def step(state: State, index: Index, inner: Index) -> State:
        return fold.merged(b, state, terms([*row(index), *inner]))

    def result(state: State) -> Scalar:
        return finish(fold.result(state))

    def element(index: Index) -> Scalar:
        return result(_in_order(b, fold, along, lambda inner: terms([*row(index), *inner])))

    with b.apart():
        dtype = result(fold.start()).dtype
    rows = [source.shape[d] for d in kept]
    in_parts = _has_few_long_rows(b, source, rows, along[0]) if fold.has_parts and len(axes) == 1 else FALSE
    if in_parts == FALSE:
        weight = source.weight + COSTLY
        return columns.reduced(b, fold.name, source, (shape, along), fold.start(), step, result) or Lazy(
            shape, dtype, element, (), elsewhere=source.reads, weight=weight, raises=source.raises
        )
    results = _stored(b, fold, rows, along[0], terms, _LANES if axes[0] > kept[-1] else 1, in_parts)

    def loaded(index: Index) -> Scalar:
        return result([ir.Load(each.array, tuple(row(index)), b.span) for each in results])

    return Lazy(shape, dtype, loaded, (), elsewhere=tuple(results), weight=len(results))


def _operand(b: Builder, a: Value, axis: Value) -> tuple[Lazy, list[int]]:
    source = lazy.inlined(b, parameters.array(b, a))
    rank = len(source.shape)
    settled(source)
    return source, list(range(rank)) if axis == NONE else sorted(parameters.axes(b, axis, rank))


def _result_type(function: Callable[..., Any], source: Lazy, dtype: Value) -> Dtype:
    given = None if dtype == NONE else parameters.dtype(dtype, source.dtype).numpy
    if given and source.dtype.is_complex and given.kind != "c":
        raise Refusal(f"{source.dtype} cannot become {given}", "Take its .real, its .imag or its abs().")
    return Dtype.of(function(np.zeros(1, source.dtype.numpy), dtype=given).dtype)


def _sum(
    b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = FALSE_VALUE
) -> Value:
    source, axes = _operand(b, a, axis)
    result = _result_type(np.sum, source, dtype)
    fold = folds.total("sum", result)
    return reduced(b, fold, source, axes, parameters.flag(keepdims), lambda x: forced(b, x, result))


def _prod(
    b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = FALSE_VALUE
) -> Value:
    source, axes = _operand(b, a, axis)
    fold = folds.Product("prod", _result_type(np.prod, source, dtype), "mul", 1)
    return reduced(b, fold, source, axes, parameters.flag(keepdims), lambda x: x)


def _mean(
    b: Builder, a: Value, axis: Value = NONE, dtype: Value = NONE, *, keepdims: Value = FALSE_VALUE
) -> Value:
    source, axes = _operand(b, a, axis)
    result = _result_type(np.mean, source, dtype)
    count = Scalar((b.saved(cast(product(source.shape[d] for d in axes), F64), "count"),), Dtype(F64))

    def finish(x: Scalar) -> Scalar:
        parts = (binary(b, "truediv", Scalar((p,), Dtype(p.type)), count).expr for p in x.parts)
        return forced(b, Scalar(tuple(parts), replace(x.dtype, type=F64)), result)

    return reduced(b, folds.total("mean", result), source, axes, parameters.flag(keepdims), finish)


def _extreme(kind: type[folds.Extreme], name: str) -> Callable[..., Value]:
    def function(
        b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE_VALUE, initial: Value = NONE
    ) -> Value:
        if kind is folds.Place and (isinstance(axis, tuple) or initial != NONE):
            raise Refusal(f"`{name}` takes only one axis, and no `initial`")
        source, axes = _operand(b, a, axis)
        fold = kind(name, source.dtype, is_greatest=name.endswith("max"))
        if isinstance(initial, Scalar):
            first = b.kept(stored(b, initial, source.dtype)).parts
            return reduced(
                b,
                fold,
                source,
                axes,
                parameters.flag(keepdims),
                lambda x: fold.result(fold.merged(b, first, x.parts)),
            )
        if initial != NONE:
            raise Refusal("`initial` must be a number of one type")
        has_terms = all_of(usually(op("lt", 0, source.shape[d]), "an array is empty") for d in axes)
        b.check(has_terms, ValueError, f"`{name}` of no elements has no value")
        return reduced(b, fold, source, axes, parameters.flag(keepdims), lambda x: x)

    return function


def _of_truths(name: str, dtype: Dtype, operator: str, identity: int) -> Callable[..., Value]:
    def function(b: Builder, a: Value, axis: Value = NONE, *, keepdims: Value = FALSE_VALUE) -> Value:
        truths = lazy.elementwise(b, lambda b, x: Scalar((x.truth,), Dtype(BOOL)), parameters.array(b, a))
        source, axes = _operand(b, truths, axis)
        fold = folds.Plain(name, dtype, operator, identity)
        return reduced(b, fold, source, axes, parameters.flag(keepdims), lambda x: x)

    return function


METHODS: dict[str, Callable[..., Value]] = {
    "sum": _sum, "prod": _prod, "mean": _mean,
    "min": _extreme(folds.Extreme, "min"), "max": _extreme(folds.Extreme, "max"),
    "argmin": _extreme(folds.Place, "argmin"), "argmax": _extreme(folds.Place, "argmax"),
    "any": _of_truths("any", Dtype(BOOL), "or", 0), "all": _of_truths("all", Dtype(BOOL), "and", 1),
}  # fmt: skip
FUNCTIONS: dict[Any, Callable[..., Value]] = {getattr(np, name): each for name, each in METHODS.items()} | {
    np.amin: METHODS["min"],
    np.amax: METHODS["max"],
    np.count_nonzero: _of_truths("count", Dtype(I64), "add", 0),
}
