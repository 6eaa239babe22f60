"""Reductions down the columns of a large array.

One total at a time would use a small part of each row that it passes. With the totals in an array of their
own, the loops can take a strip of rows at a time, and each total still gets its terms in the same order.
"""

from __future__ import annotations

from collections.abc import Callable

from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.elements import for_each, load, new_array, store
from polymagic.frontends.python.folds import State
from polymagic.frontends.python.values import Dtype, Index, Lazy, Scalar
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, all_of, const, op, product
from polymagic.ir.traverse import mentioned, walk
from polymagic.ir.types import I64

# Fewer terms than this stay in the caches, and fewer rows or columns are soon passed either way.
_FEWEST_TERMS, _SHORTEST_SIDE = 1 << 18, 64

# The new state of the total at an index, from its old state and the term at an index of the reduced axes.
Step = Callable[[State, Index, Index], State]


def _goes_down_columns(b: Builder, shape: Index, along: Index, start: State, step: Step) -> bool:
    """Whether each matrix that a step reads is adjacent in memory from one total to the next."""
    index, inner = ([ir.Var("any", I64) for _ in each] for each in (shape, along))
    b.steady.update(index, inner)
    with b.apart() as code:
        found = step(start, index, inner)
    last, answers = [var for var, extent in zip(index, shape, strict=True) if extent != ONE][-1:], set[bool]()
    for read in (node for node in walk((*code, *found)) if isinstance(node, ir.Load)):
        if (used := mentioned(read.index)).issuperset(last) and not used.isdisjoint(inner):
            pairs = zip(read.index, read.array.strides, strict=False)
            answers.add(mentioned(tuple(at for at, by in pairs if by in (ONE, const(2)))).issuperset(last))
    return answers == {True}


def reduced(
    b: Builder,
    name: str,
    terms: Lazy,
    axes: tuple[Index, Index],
    start: State,
    step: Step,
    finish: Callable[[State], Scalar],
) -> Lazy | None:
    """Emit a reduction of some `terms` if it is of this kind, and give its results.

    `axes` has the lengths of those that it keeps, and of those that it reduces.
    """
    shape, along = axes
    if terms.raises or any(map(b.is_varying, terms.reads)) or all(extent == ONE for extent in shape):
        return None
    sides = next(extent for extent in reversed(shape) if extent != ONE), product(along)
    tests = [op("le", _FEWEST_TERMS, product(sides)), *(op("le", _SHORTEST_SIDE, side) for side in sides)]
    if not (_goes_down_columns(b, shape, along, start, step) and b.surely(all_of(tests))):
        return None
    totals = [new_array(b, ir.Coined(name), shape, Dtype(each.type), zeroed=False) for each in start]

    def at(index: Index) -> State:
        return [load(b, view, index).expr for view in totals]

    def put(index: Index, state: State) -> None:
        values = [b.saved(each, name) for each in state] if len(state) > 1 else state
        for view, value in zip(totals, values, strict=True):
            store(b, view, index, Scalar((value,), view.dtype))

    def column(index: Index) -> None:
        for_each(b, along, lambda inner: put(index, step(at(index), index, inner)), name, hidden=True)

    for_each(b, shape, lambda index: put(index, start), hidden=True)
    for_each(b, shape, column)
    with b.apart():
        dtype = finish(start).dtype
    return Lazy(tuple(shape), dtype, lambda index: finish(at(index)), tuple(totals), weight=len(totals))
