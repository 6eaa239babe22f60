"""The sums in a product of arrays. However their loops are laid out, each has its terms in one order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from polymagic.frontends.python import columns, lazy, reductions
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import forced
from polymagic.frontends.python.elements import for_each, load, new_array, store
from polymagic.frontends.python.folds import State
from polymagic.frontends.python.operators import binary
from polymagic.frontends.python.values import Dtype, Index, Lazy, Scalar, View
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ceil_div, const, op
from polymagic.ir.types import F16, F32, F64, I64

# In single precision, a product of matrices adds up this many terms at a time, as BLAS does.
_TERMS = 1024
# From so many rows, half of a symmetric product is worth a pass to mirror it.
_MANY_ROWS = 128


def multiplied(b: Builder, numbers: Sequence[Scalar]) -> Scalar:
    return functools.reduce(functools.partial(binary, b, "mul"), numbers)


@dataclass(frozen=True)
class Dot:
    """Sums of some `dtype`, over axes of the lengths `along`, perhaps in a product `of_matrices`.

    `factors` gives those of a term, from the index of its sum followed by its index along these axes.
    """

    b: Builder
    dtype: Dtype
    along: Sequence[ir.Expr]
    factors: Callable[[Index], list[Scalar]]
    of_matrices: bool

    @property
    def _wide(self) -> Dtype:
        """The type in which the terms are added."""
        is_narrow = self.dtype.type == F16 or (self.dtype.type == F32 and not self.of_matrices)
        return replace(self.dtype, type=F64) if is_narrow else self.dtype

    @property
    def _zero(self) -> State:
        return [const(0, self._wide.type)] * (1 + self.dtype.is_complex)

    def _step(self, state: State, index: Index, inner: Index) -> State:
        """A sum with one more product, which is fused with its addition."""
        b, dtype = self.b, self._wide
        *others, last = (forced(b, each, dtype) for each in self.factors([*index, *inner]))
        x = multiplied(b, others)
        if dtype.level < 2:
            return binary(b, "add", Scalar(tuple(state), dtype), binary(b, "mul", x, last)).parts
        if not dtype.is_complex:
            return [op("fma", x.expr, last.expr, state[0])]
        (p, q), (r, s) = b.kept(x).parts, b.kept(last).parts
        return [
            op("fma", op("neg", q), s, op("fma", p, r, state[0])),
            op("fma", q, r, op("fma", p, s, state[1])),
        ]

    def _chain(self, name: str, along: Index, step: Callable[[State, Index], State]) -> State:
        def loops(update: Callable[[State], None], state: State) -> None:
            for_each(self.b, along, lambda inner: update(step(state, inner)), name, hidden=True)

        return reductions.accumulated(self.b, "dot", self._zero, loops)

    def _with_block(self, index: Index, state: State, block: Index) -> State:
        first = op("mul", block[-1], _TERMS)
        count = op("min", op("sub", self.along[-1], first), _TERMS)
        part = self._chain(
            "dot", [count], lambda own, k: self._step(own, index, [*block[:-1], op("add", first, k[0])])
        )
        return [op("add", x, y) for x, y in zip(state, part, strict=True)]

    def _finished(self, state: State) -> Scalar:
        return forced(self.b, Scalar(tuple(state), self._wide), self.dtype)

    def at(self, index: Index) -> Scalar:
        """Emit the loops for one sum."""
        if self.of_matrices and self.dtype.type == F32:
            blocks = [*self.along[:-1], ceil_div(self.along[-1], _TERMS)]
            return self._finished(self._chain("block", blocks, functools.partial(self._with_block, index)))
        return self._finished(self._chain("dot", self.along, lambda own, k: self._step(own, index, k)))

    def down_columns(self, terms: Lazy, shape: Index) -> Lazy | None:
        """Emit the loops for all the sums, if they are best taken a strip of rows at a time."""
        axes = shape, self.along
        return columns.reduced(self.b, "dot", terms, axes, self._zero, self._step, self._finished)

    def is_large_and_symmetric(self, sums: Lazy) -> bool:
        """Whether they are a matrix times its own transpose."""
        b = self.b
        if len(sums.shape) != 2 or sums.shape[0] != sums.shape[1] or self.dtype.is_complex:
            return False
        i, j, *inner = (ir.Var("any", I64) for _ in range(2 + len(self.along)))
        with b.apart():
            own, other = self.factors([i, j, *inner]), self.factors([j, i, *inner])
        return len(own) == 2 and own == other[::-1] and b.surely(op("le", _MANY_ROWS, sums.shape[0]))


def mirrored(b: Builder, symmetric: Lazy) -> View:
    """A new array, of which only the lower triangle is computed."""
    result = new_array(b, b.wanted_name, symmetric.shape, symmetric.dtype, zeroed=False)
    lazy.take_after(b, result, symmetric)
    rows, across = (ir.SourceLoop(f"axis{d}", b.span) for d in range(2))
    with b.loop(rows, result.shape[0]) as i, b.loop(across, op("add", i, 1)) as j:
        store(b, result, [i, j], symmetric.number([i, j]))
    rows, across = (ir.SourceLoop(f"axis{d}", b.span, hidden=True) for d in range(2))
    with b.loop(rows, result.shape[0]) as i, b.loop(across, result.shape[0], op("add", i, 1)) as j:
        store(b, result, [i, j], load(b, result, [j, i]))
    return result
