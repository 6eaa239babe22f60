"""Emits the code of one translation of Python, and knows which variables keep their values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import overload

from polymagic.errors import Span
from polymagic.frontends.common.writer import Writer
from polymagic.frontends.python.sizes import Sizes
from polymagic.frontends.python.temporaries import Deferred, Temporaries
from polymagic.frontends.python.values import Mixed, Number, Scalar, View
from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE, all_of, op, require, usually
from polymagic.ir.traverse import assigned, may_fail, mentioned, walk

_LARGEST_STEADY = 40

TEMPORARY = ir.Coined("t")


class Builder(Writer):
    """The part of the Python translator that emits assignments and checks.

    `span` is that of the node being translated. `steady` variables keep their value while in use.
    If `stores_wrap`, as in Numba, storing an integer that does not fit is no error.
    """

    stores_wrap = False

    def __init__(self) -> None:
        super().__init__()
        self.sizes = Sizes()
        self.span = Span(1)
        self.steady: set[ir.Var] = set()
        self.arrays = Temporaries()
        # The steady variables and the new arrays that follow the counter of one of the user's loops.
        self.varying: set[ir.Storage] = set()
        # The flags and the other types of mixed numbers, which are dropped if nothing reads them.
        self.spare: set[ir.Var] = set()
        # Arrays of no dimensions that were read where Python would have kept the array, and the places.
        self.read_early: dict[ir.Array, Span] = {}
        # The loads whose subscripts the user wrote.
        self.subscripted: set[ir.Expr] = set()
        # What the statement being translated assigns, to name a new array after.
        self.wanted_name: str = TEMPORARY

    def is_steady(self, expr: ir.Expr) -> bool:
        if isinstance(expr, ir.Var):
            return expr in self.steady
        largest = 1 if expr.type.is_float else _LARGEST_STEADY
        nodes = list(islice(walk(expr), largest + 1))
        return (
            len(nodes) <= largest
            and all(isinstance(n, ir.Const | ir.Op) or n in self.steady for n in nodes)
            and not may_fail(expr)
        )

    def saved(self, expr: ir.Expr, name: str = TEMPORARY) -> ir.Expr:
        """The present value of an expression, to be used later or more than once."""
        if self.is_steady(expr := self.sizes.settled(expr)):
            return expr
        self.steady.add(var := ir.Var(name, expr.type))
        self.sizes.define(var, expr)
        if self.arrays.loop and self._varies(expr):
            self.varying.add(var)
        self.code.append(ir.Assign(var, expr, self.span))
        return var

    def _varies(self, *exprs: ir.Expr) -> bool:
        return any(each not in self.steady or each in self.varying for each in mentioned(exprs))

    def is_varying(self, view: View) -> bool:
        """Whether each iteration of a loop around here has its own part of an array, or its own array."""
        starts = (axis.start for axis in view.axes)
        return view.array in self.varying or not self.varying.isdisjoint(mentioned((*starts, *view.shape)))

    def defer(self, sets: Sequence[ir.Storage], write: Callable[[], object]) -> None:
        """Leave a gap here for the code that sets some storage, in case anything reads that."""
        self.code.append(ir.Scope(gap := ir.Label("gap"), ()))
        self.arrays.deferred.append(Deferred(gap, tuple(sets), write, self.span))

    @overload
    def kept(self, number: Scalar, name: str = TEMPORARY) -> Scalar: ...
    @overload
    def kept(self, number: Number, name: str = TEMPORARY) -> Number: ...
    def kept(self, number: Number, name: str = TEMPORARY) -> Number:
        if isinstance(number, Scalar):
            return replace(number, parts=tuple(self.saved(part, name) for part in number.parts))
        main = self.kept(number.main, name)
        with self.apart() as code:
            others = tuple((self.saved(flag, name), self.kept(own, name)) for flag, own in number.others)
        self.spare |= assigned(tuple(code))
        self.code += code
        return Mixed(main, others)

    def require(self, cond: ir.Expr, value: ir.Expr, error: type[Exception], message: str) -> ir.Expr:
        return require(cond, value, error, message, self.span)

    def check(self, cond: ir.Expr, error: type[Exception], message: str) -> None:
        # One that fails stays a test, so that the code after it is never modelled as if it had passed.
        if self.sizes.decided(cond) != TRUE:
            self.code.append(ir.Check(cond, error, message, self.span))

    def surely(self, cond: ir.Expr) -> bool:
        """Whether a condition follows from the sizes of the arguments."""
        self.sizes.enlist(cond)
        return self.sizes.decided(cond) == TRUE

    def check_equal(
        self, first: Sequence[ir.Expr], second: Sequence[ir.Expr], error: type[Exception], message: str
    ) -> None:
        pairs = ((x, y) for x, y in zip(first, second, strict=True) if x != y)
        self.check(all_of(usually(op("eq", x, y), message) for x, y in pairs), error, message)
