"""Functions of one or two numbers of one type that take several operations of the IR."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.operators import (
    finite,
)
from polymagic.frontends.python.values import (
    PY_BOOL,
    PY_INT,
    Scalar,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import any_of, cast, const, op, select


def real_only(x: Scalar) -> Scalar:
    if x.dtype.is_complex:
        raise Refusal("this function does not take complex numbers here", "Use .real, .imag or abs().")
    return x


def absolute(b: Builder, x: Scalar) -> Scalar:
    dtype = PY_INT if x.dtype == PY_BOOL else replace(x.dtype, is_complex=False)
    if x.dtype.is_complex:
        x = b.kept(x)
        size = op("hypot", *x.parts)
        return Scalar((finite(b, size, *x.parts) if dtype.weak else size,), dtype, nonnegative=True)
    value = cast(x.expr, dtype.type)
    if dtype == PY_INT:
        value = b.saved(value)
        value = op("max", value, op("checked_sub", 0, value, span=b.span))
    elif dtype.level:
        value = op("abs", value)
    return Scalar((value,), dtype, nonnegative=dtype.weak or dtype.level == 2)


def magnitude(b: Builder, x: Scalar) -> Scalar:
    """The ufunc `absolute`. Of a complex number it is the larger part times a root, which vectorises."""
    if not x.dtype.is_complex:
        return absolute(b, x)
    p, q = (b.saved(op("abs", part)) for part in x.parts)
    large, small = (b.saved(select(op("lt", p, q), *pair)) for pair in ((q, p), (p, q)))
    ratio = b.saved(select(op("eq", large, 0), small, op("div", small, large)))
    size, infinity = op("mul", op("sqrt", op("fma", ratio, ratio, 1)), large), const(math.inf, p.type)
    is_endless = op("or", op("eq", p, infinity), op("eq", q, infinity))
    return Scalar((select(is_endless, infinity, size),), replace(x.dtype, is_complex=False), nonnegative=True)


def nan_wins(name: str) -> Callable[[Builder, Scalar, Scalar], Scalar]:
    def function(b: Builder, x: Scalar, y: Scalar) -> Scalar:
        p, q = b.saved(real_only(x).expr), b.saved(y.expr)
        first = any_of([op("lt", *((p, q) if name == "min" else (q, p))), op("ne", p, p)])
        return Scalar((op(name, p, q) if x.dtype.level == 1 else select(first, p, q),), x.dtype)

    return function


def sign(b: Builder, x: Scalar) -> Scalar:
    value = b.saved(real_only(x).expr)
    rest = select(op("eq", value, 0), const(0, value.type), value)
    return Scalar(
        (select(op("lt", 0, value), 1, select(op("lt", value, 0), const(-1, value.type), rest)),), x.dtype
    )


def truncated_remainder(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    divisor = b.saved(y.expr)
    return Scalar((op("rem", x.expr, select(op("eq", divisor, 0), 1, divisor)),), x.dtype)


def gcd(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    unsigned = replace(x.dtype.type, kind="u")
    first, second, rest = (ir.Var(name, unsigned) for name in ("gcd", "divisor", "rest"))
    b.code += [
        ir.Assign(var, cast(absolute(b, own).expr, unsigned)) for var, own in ((first, x), (second, y))
    ]
    body = (
        ir.Assign(rest, op("rem", first, op("max", second, 1))),
        ir.Assign(first, second),
        ir.Assign(second, rest),
    )
    b.code.append(ir.While(op("ne", second, 0), body, ir.SourceLoop("gcd", b.span, hidden=True)))
    return Scalar((cast(first, x.dtype.type),), x.dtype)


def lcm(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    x, y, unsigned = b.kept(x), b.kept(y), replace(x.dtype.type, kind="u")
    p, q, divisor = (cast(each.expr, unsigned) for each in (absolute(b, x), absolute(b, y), gcd(b, x, y)))
    return Scalar((cast(op("mul", op("div", p, op("max", divisor, 1)), q), x.dtype.type),), x.dtype)


def reciprocal(b: Builder, x: Scalar) -> Scalar:
    if real_only(x).dtype.level < 2:
        raise Refusal("np.reciprocal of integers is not supported", "Use 1 / x.")
    return Scalar((op("div", 1, x.expr),), x.dtype)


def heaviside(b: Builder, x: Scalar, at_zero: Scalar) -> Scalar:
    value = b.saved(x.expr)
    rest = select(op("eq", value, 0), b.saved(at_zero.expr), value)
    return Scalar((select(op("lt", value, 0), 0, select(op("lt", 0, value), 1, rest)),), x.dtype)


def logaddexp(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    p, q = b.saved(x.expr), b.saved(y.expr)
    gap = select(op("eq", p, q), const(0, p.type), op("neg", op("abs", op("sub", p, q))))
    return Scalar((op("add", op("max", p, q), op("log1p", op("exp", gap))),), x.dtype)
