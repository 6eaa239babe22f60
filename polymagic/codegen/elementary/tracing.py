"""Writes loop IR by running Python on stand-ins for numbers, so that a formula reads as one."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, const, named, op
from polymagic.ir.types import BOOL, Type


class Trace:
    """The code being written for one float type, and that type's format.

    A significand has `precision` bits, and normal numbers have exponents from `1 - emax` to `emax`.
    """

    def __init__(self, type: Type) -> None:
        self.type, self.word = type, Type("u", type.bits)
        self.precision, self.emax = {32: (24, 127), 64: (53, 1023)}[type.bits]
        self.code: list[ir.Stmt] = []

    def bits(self, number: float) -> int:
        return int.from_bytes(struct.pack("<f" if self.type.bits == 32 else "<d", number), "little")

    def term(self, value: Operand, type: Type | None = None) -> Term:
        return value if isinstance(value, Term) else Term(const(value, type or self.type), self)

    def named(self, value: ir.Expr) -> Term:
        return Term(named("t", value, self.code), self)

    def variable(self, start: Term) -> ir.Var:
        self.code.append(ir.Assign(var := ir.Var("t", start.expr.type), start.expr))
        return var

    def block(self, write: Callable[[], object]) -> ir.Block:
        outer, self.code = self.code, []
        write()
        inner, self.code = self.code, outer
        return tuple(inner)


def _operator(name: str, swapped: bool = False) -> Callable[[Term, Operand], Term]:
    def method(self: Term, other: Operand) -> Term:
        return apply(name, other, self) if swapped else apply(name, self, other)

    return method


@dataclass(frozen=True, eq=False)
class Term:
    """A variable or a constant. Each operator on it appends one assignment to its trace."""

    expr: ir.Expr
    trace: Trace

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __lt__, __gt__ = _operator("lt"), _operator("lt", swapped=True)
    __le__, __ge__ = _operator("le"), _operator("le", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    equals, differs = _operator("eq"), _operator("ne")

    def __neg__(self) -> Term:
        return apply("neg", self)

    def __abs__(self) -> Term:
        return apply("abs", self)

    def __invert__(self) -> Term:
        return apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a term has no value while it is traced")

    def as_bits(self) -> Term:
        return self.trace.named(op("bitcast", self.expr, type=self.trace.word))

    def as_float(self) -> Term:
        return self.trace.named(op("bitcast", self.expr, type=self.trace.type))

    def converted(self) -> Term:
        """The float that is nearest to an integer."""
        return self.trace.named(cast(self.expr, self.trace.type))


Operand = Term | float


def apply(name: str, *operands: Operand) -> Term:
    """Append an operation. A plain number takes the type of the other operands.

    Terms that are the constant zero are left out of sums, so the low half of a pair is free if it has none.
    """
    first = next(each for each in operands if isinstance(each, Term))
    terms = [first.trace.term(each, first.expr.type) for each in operands]
    match name, [isinstance(each.expr, ir.Const) and each.expr.value == 0 for each in terms]:
        case ("add" | "sub", [_, True]) | ("mul" | "div", [True, _]):
            return terms[0]
        case ("add", [True, _]) | ("mul", [_, True]):
            return terms[1]
        case "fma", [True, _, _] | [_, True, _]:
            return terms[2]
        case "fma", [_, _, True]:
            return terms[0] * terms[1]
    return first.trace.named(op(name, *(each.expr for each in terms)))


def fma(a: Operand, b: Operand, c: Operand) -> Term:
    return apply("fma", a, b, c)


def copysign(size: Operand, sign: Term) -> Term:
    return apply("copysign", size, sign)


def where(cond: Term, then: Operand, orelse: Operand) -> Term:
    """Choose between two values that have both been computed. Two plain numbers are floats."""
    trace = cond.trace
    type = next((each.expr.type for each in (then, orelse) if isinstance(each, Term)), None)
    return trace.named(op("select", cond.expr, trace.term(then, type).expr, trace.term(orelse, type).expr))


def at_most(x: Term, limit: float) -> Term:
    """The smaller of the two. A NaN stays, here and in `at_least`."""
    return where(x > limit, limit, x)


def at_least(x: Term, limit: float) -> Term:
    return where(x < limit, limit, x)


def all_replaced(
    values: Sequence[Term], cond: Term, compute: Callable[[], Sequence[Term]], rarely: bool = True
) -> list[Term]:
    """Some values, or others that are only computed where a condition holds.

    A vector computes them if any of its lanes needs them, so the code must be harmless for any numbers.
    """
    trace = cond.trace
    merged = [trace.variable(value) for value in values]

    def write() -> None:
        others = compute()
        trace.code += (ir.Assign(var, other.expr) for var, other in zip(merged, others, strict=True))

    test = ir.Op("not", (ir.Op("usually", ((~cond).expr,), BOOL),), BOOL) if rarely else cond.expr
    branch = ir.If(test, trace.block(write))
    trace.code.append(branch)
    return [Term(var, trace) for var in merged]


def replaced(value: Term, cond: Term, compute: Callable[[], Term], rarely: bool = True) -> Term:
    return all_replaced([value], cond, lambda: [compute()], rarely)[0]


def either(cond: Term, then: Callable[[], Term], orelse: Callable[[], Term]) -> Term:
    """Choose between two costly values, and compute only the one that is needed."""
    first = replaced(cond.trace.term(0.0), cond, then, rarely=False)
    return replaced(first, ~cond, orelse, rarely=False)


def repeated(start: Term, goes_on: Callable[[Term], Term], step: Callable[[Term], Term]) -> Term:
    """Apply a step to a value for as long as a test of it holds."""
    trace = start.trace
    state, more = trace.variable(start), trace.variable(goes_on(start))

    def write() -> None:
        following = step(Term(state, trace))
        test = goes_on(following)
        trace.code += ir.Assign(more, test.expr), ir.Assign(state, following.expr)

    loop = ir.While(more, trace.block(write), ir.SourceLoop("step", Span(1), hidden=True))
    trace.code.append(loop)
    return Term(state, trace)
