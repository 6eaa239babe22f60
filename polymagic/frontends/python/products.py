"""Products of arrays as loops. Each is a contraction, as `np.einsum` writes it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import dots, folds, lazy, library, parameters, reductions
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import common, forced
from polymagic.frontends.python.values import (
    COSTLY,
    Arrayish,
    Fixed,
    Index,
    Lazy,
    Scalar,
    Value,
    View,
    literal,
    settled,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE

Labels = Sequence[Hashable]
Factor = tuple[Arrayish, Labels]
_MISMATCH = "the shapes of this product do not match"
_TWO = literal(2)


def contraction(b: Builder, factors: Sequence[Factor], result: Labels, broadcasts: Labels = ()) -> Value:
    """Multiply arrays whose axes have labels, and sum over those that the `result` lacks.

    Axes with one label must be as long, unless it is among those that NumPy `broadcasts`.
    """
    lengths: dict[Hashable, list[ir.Expr]] = {}
    for array, labels in factors:
        for label, extent in zip(labels, array.shape, strict=True):
            lengths.setdefault(label, []).append(extent)
    sizes = {}
    for label, (first, *others) in lengths.items():
        (sizes[label],) = (
            lazy.broadcast_shape(b, [[n] for n in lengths[label]]) if label in broadcasts else [first]
        )
        if label not in broadcasts:
            b.check_equal([first] * len(others), others, ValueError, _MISMATCH)
    summed = [label for label in sizes if label not in result]
    long = {label for label, size in sizes.items() if size != ONE}
    is_repeated = [not long <= set(labels) for _, labels in factors]
    is_matrices = bool(summed) and len(factors) > 1 and all(is_repeated)
    sources = []
    for (array, labels), repeats in zip(factors, is_repeated, strict=True):
        if is_matrices:
            array = lazy.loaded(b, array if isinstance(array, View) else lazy.evaluated(b, array, "factor"))
        array = lazy.reused(b, array) if repeats else array
        sources.append(
            lazy.stretched(
                b,
                array,
                [sizes[k] if k in broadcasts else n for k, n in zip(labels, array.shape, strict=True)],
            )
        )
    dtype = common(*map(settled, sources))

    def numbers(index: Index) -> list[Scalar]:
        at = dict(zip((*result, *summed), index, strict=True))
        return [
            forced(b, source.number([at[label] for label in labels]), dtype)
            for source, (_, labels) in zip(sources, factors, strict=True)
        ]

    shape, along = tuple(sizes[label] for label in result), [sizes[label] for label in summed]
    terms = Lazy(
        (*shape, *along),
        dtype,
        lambda index: dots.multiplied(b, numbers(index)),
        (),
        elsewhere=tuple(view for each in sources for view in each.reads),
        weight=1 + sum(each.weight for each in sources),
        raises=any(each.raises for each in sources),
    )
    if not summed:
        return terms if shape else terms.element(())
    if len(factors) == 1 or (long.isdisjoint(result) and reductions.is_long(b, terms)):
        axes, fold = range(len(shape), len(terms.shape)), folds.total("dot", dtype)
        return reductions.reduced(b, fold, terms, axes, False, lambda x: forced(b, x, dtype))

    dot = dots.Dot(b, dtype, along, numbers, is_matrices)
    if not shape:
        return b.kept(dot.at(()), "dot")
    found = replace(terms, shape=shape, element=dot.at, weight=terms.weight + COSTLY)
    if not is_matrices:
        return dot.down_columns(terms, shape) or found
    if dot.is_large_and_symmetric(found):
        return dots.mirrored(b, found)
    # In a nest of its own, a product of matrices gets the best tiles.
    return lazy.evaluated(b, found, b.wanted_name, has_formula=False)


def matmul(b: Builder, x1: Value, x2: Value, /) -> Value:
    left, right = parameters.array(b, x1), parameters.array(b, x2)
    if not (left.shape and right.shape):
        raise Refusal("`@` takes arrays of at least one dimension", "Use * for a number.")
    rows, columns = ["i"][: len(left.shape) - 1], ["j"][: len(right.shape) - 1]
    stacks = [range(2 - len(each.shape), 0) for each in (left, right)]
    batch = max(stacks, key=len)
    factors = [(left, [*stacks[0], *rows, "k"]), (right, [*stacks[1], "k", *columns])]
    return contraction(b, factors, [*batch, *rows, *columns], batch)


def _paired(
    b: Builder, left: Arrayish, right: Arrayish, first: Sequence[int], second: Sequence[int]
) -> Value:
    """Sum over some pairs of axes, and keep the others in order."""
    if len(first) != len(second):
        raise Refusal(_MISMATCH)
    rank = len(left.shape)
    others = [first[second.index(d)] if d in second else rank + d for d in range(len(right.shape))]
    kept = [label for label in (*range(rank), *others) if label not in first]
    return contraction(b, [(left, range(rank)), (right, others)], kept)


def _along_one_axis(choose: Callable[[int], int]) -> Callable[..., Value]:
    """A product over the last axis of the first array, and the one that `choose` takes of the second's."""

    def function(builder: Builder, a: Value, b: Value) -> Value:
        left, right = parameters.array(builder, a), parameters.array(builder, b)
        if not (left.shape and right.shape):
            return lazy.elementwise(builder, library.operator("mul"), left, right)
        return _paired(builder, left, right, [len(left.shape) - 1], [choose(len(right.shape))])

    return function


def _tensordot(builder: Builder, a: Value, b: Value, axes: Value = _TWO) -> Value:
    left, right = parameters.array(builder, a), parameters.array(builder, b)
    if isinstance(axes, tuple) and len(axes) == 2:
        pairs = (
            parameters.axes(builder, own, len(each.shape))
            for own, each in zip(axes, (left, right), strict=True)
        )
        found = _paired(builder, left, right, *pairs)
    elif 0 <= (count := parameters.constant(axes, "`axes`")) <= min(len(left.shape), len(right.shape)):
        found = _paired(builder, left, right, range(len(left.shape) - count, len(left.shape)), range(count))
    else:
        raise Refusal(_MISMATCH)
    return parameters.array(builder, found)


def _einsum(b: Builder, subscripts: Value, *operands: Value, optimize: Value | None = None) -> Value:
    if not (isinstance(subscripts, Fixed) and isinstance(text := subscripts.value, str)):
        raise Refusal("`einsum` needs its subscripts as constant text")
    arrays = [parameters.array(b, each) for each in operands]
    try:
        np.einsum(text, *(np.zeros([1] * len(each.shape)) for each in arrays))
    except ValueError as error:
        raise Refusal(str(error)) from None
    inputs, arrow, output = text.replace(" ", "").partition("->")

    def labels(word: str, rank: int) -> list[Hashable]:
        before, _, after = word.partition("...")
        return [*before, *range(len(before) + len(after) - rank, 0), *after]

    factors = [
        (each, labels(word, len(each.shape))) for each, word in zip(arrays, inputs.split(","), strict=True)
    ]
    uses = Counter(label for _, own in factors for label in own)
    if not arrow:
        output = "..." + "".join(sorted(k for k, count in uses.items() if isinstance(k, str) and count == 1))
    result = labels(output, len(output.replace("...", "")) + sum(isinstance(k, int) for k in uses))
    if len(arrays) == 1 and len(result) == len(uses):
        raise Refusal("this `einsum` gives a view", "Use np.transpose or np.diagonal.")
    for array, own in factors:
        firsts = [array.shape[own.index(label)] for label in own]
        b.check_equal(firsts, array.shape, ValueError, _MISMATCH)
    return contraction(b, factors, result, list(uses))


_dot = _along_one_axis(lambda rank: max(0, rank - 2))
METHODS: dict[str, Callable[..., Value]] = {"dot": _dot}
FUNCTIONS: dict[Any, Callable[..., Value]] = {
    np.matmul: matmul, np.dot: _dot, np.inner: _along_one_axis(lambda rank: rank - 1),
    np.tensordot: _tensordot, np.einsum: _einsum,
}  # fmt: skip
