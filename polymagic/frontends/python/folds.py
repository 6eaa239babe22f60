"""How each of NumPy's reductions combines its terms: a state of a few numbers, and the merging of two."""

from __future__ import annotations

import abc
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import forced
from polymagic.frontends.python.operators import binary, is_finite
from polymagic.frontends.python.values import Dtype, Scalar
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, all_of, any_of, cast, const, op, select
from polymagic.ir.types import BOOL, F16, F64, I64

State = Sequence[ir.Expr]


@dataclass(frozen=True)
class Fold(abc.ABC):
    """A reduction of terms of some `dtype`."""

    name: str
    dtype: Dtype

    @property
    def has_parts(self) -> bool:
        """Whether a long one is cut into partial results. The model frees those of integers by itself."""
        return self.dtype.level > 1

    @abc.abstractmethod
    def start(self) -> State:
        """The state for no terms."""

    def term(self, b: Builder, x: Scalar, position: ir.Expr) -> State:
        """The state for one term."""
        return forced(b, x, self.dtype).parts

    @abc.abstractmethod
    def merged(self, b: Builder, state: State, other: State) -> State: ...

    def result(self, state: State) -> Scalar:
        return Scalar(tuple(state), self.dtype)


@dataclass(frozen=True)
class Plain(Fold):
    """Applies an `operator` of Python's to each term in turn."""

    operator: str
    identity: int

    def start(self) -> State:
        return [const(part, self.dtype.type) for part in (self.identity, 0)[: 1 + self.dtype.is_complex]]

    def merged(self, b: Builder, state: State, other: State) -> State:
        return binary(b, self.operator, self.result(state), self.result(other)).parts


@dataclass(frozen=True)
class FloatSum(Fold):
    """A sum that is at least as accurate as NumPy's pairwise one, and whose result is in double precision.

    Floats are added as doubles. Doubles keep each addition's rounding error, by Knuth's two-sum.
    """

    @property
    def _parts(self) -> int:
        return 1 + self.dtype.is_complex

    def start(self) -> State:
        return [const(0, F64)] * (self._parts * (2 if self.dtype.type == F64 else 1))

    def term(self, b: Builder, x: Scalar, position: ir.Expr) -> State:
        return [*(cast(part, F64) for part in forced(b, x, self.dtype).parts), *self.start()[self._parts :]]

    def merged(self, b: Builder, state: State, other: State) -> State:
        if len(state) == self._parts:
            return [op("add", x, y) for x, y in zip(state, other, strict=True)]
        sums, errors = [], []
        for k in range(self._parts):
            x, y, earlier = state[k], b.saved(other[k]), other[k + self._parts]
            sums.append(both := b.saved(op("add", x, y), self.name))
            taken = b.saved(op("sub", both, x))
            error = op("add", op("sub", x, op("sub", both, taken)), op("sub", y, taken))
            error = error if isinstance(earlier, ir.Const) else op("add", error, earlier)
            errors.append(op("add", state[k + self._parts], error))
        return [*sums, *errors]

    def result(self, state: State) -> Scalar:
        sums, errors = state[: self._parts], state[self._parts :]
        corrected = [select(is_finite(e), op("add", s, e), s) for s, e in zip(sums, errors, strict=False)]
        return Scalar(tuple(corrected or sums), replace(self.dtype, type=F64))


def total(name: str, dtype: Dtype) -> Fold:
    return FloatSum(name, dtype) if dtype.level > 1 else Plain(name, dtype, "add", 0)


@dataclass(frozen=True)
class Extreme(Fold):
    """A maximum if it `is_greatest`, and else a minimum. A NaN beats any number."""

    is_greatest: bool

    def start(self) -> State:
        if self.dtype.is_complex:
            raise Refusal("complex numbers have no order", "Compare their abs() or their .real.")
        type = self.dtype.type
        low, high = (
            (-math.inf, math.inf)
            if type.is_float
            else (0, 1)
            if type == BOOL
            else (type.lowest, type.highest)
        )
        return [const(low if self.is_greatest else high, type)]

    def beats(self, x: ir.Expr, best: ir.Expr) -> ir.Expr:
        x, best = (cast(each, I64) if each.type == BOOL else each for each in (x, best))
        return op("lt", best, x) if self.is_greatest else op("lt", x, best)

    def merged(self, b: Builder, state: State, other: State) -> State:
        (best,), (x,) = state, other
        if self.dtype.level < 2:
            names = ("and", "or") if best.type == BOOL else ("min", "max")
            return [op(names[self.is_greatest], best, x)]
        x = b.saved(x)
        return [select(op("or", self.beats(x, best), op("ne", x, x)), x, best)]


@dataclass(frozen=True)
class Place(Extreme):
    """The position of the first extreme."""

    @property
    def has_parts(self) -> bool:
        return True

    def start(self) -> State:
        return [*super().start(), ZERO]

    def term(self, b: Builder, x: Scalar, position: ir.Expr) -> State:
        return [x.expr, position]

    def merged(self, b: Builder, state: State, other: State) -> State:
        (best, place), (x, position) = state, map(b.saved, other)
        is_earlier = op("lt", position, place)
        tests = [self.beats(x, best), all_of([op("eq", x, best), is_earlier])]
        if x.type.is_float:
            tests.append(all_of([op("ne", x, x), any_of([op("eq", best, best), is_earlier])]))
        wins = b.saved(any_of(tests), "wins")
        return [select(wins, x, best), select(wins, position, place)]

    def result(self, state: State) -> Scalar:
        return Scalar((state[1],), Dtype(I64), nonnegative=True)


@dataclass(frozen=True)
class Product(Plain):
    """A product keeps NumPy's order, since a partial one could overflow where the whole does not."""

    def start(self) -> State:
        if self.dtype.type == F16:  # NumPy rounds at each step or only once, as the layout has it
            raise Refusal("a product of np.float16 is not supported", "Give it `dtype=np.float32`.")
        return super().start()

    @property
    def has_parts(self) -> bool:
        return False
