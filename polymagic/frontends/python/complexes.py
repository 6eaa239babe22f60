"""Elementary functions of complex numbers, with C's results at zeros and infinities."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.values import Scalar
from polymagic.ir import nodes as ir
from polymagic.ir.operations import all_of, any_of, cast, const, op, select
from polymagic.ir.types import F64, I64

Parts = tuple[ir.Expr, ir.Expr]
_INFINITY = const(math.inf, F64)
# NumPy multiplies out a whole power below this.
_SMALL_POWER = 100
_mul = functools.partial(op, "mul")


def _in_doubles(
    function: Callable[[Builder, ir.Expr, ir.Expr], Parts],
) -> Callable[[Builder, Scalar], Scalar]:
    def wrapped(b: Builder, z: Scalar) -> Scalar:
        x, y = (b.saved(cast(part, F64)) for part in z.parts)
        return Scalar(tuple(cast(part, z.dtype.type) for part in function(b, x, y)), z.dtype)

    return wrapped


def _exp(b: Builder, x: ir.Expr, y: ir.Expr) -> Parts:
    size = b.saved(op("exp", x))
    is_lost = b.saved(all_of([op("eq", op("abs", x), _INFINITY), op("ne", op("sub", y, y), 0)]))
    real = select(is_lost, size, _mul(size, op("cos", y)))
    side = select(op("eq", y, y), y, 1)  # the sign of a NaN differs between targets
    imaginary = select(is_lost, op("copysign", op("sub", size, size), side), _mul(size, op("sin", y)))
    return real, select(op("eq", y, 0), y, imaginary)


def _log(b: Builder, x: ir.Expr, y: ir.Expr) -> Parts:
    """Near the unit circle it goes by `log1p`, which keeps the digits of a small real part."""
    size = b.saved(op("hypot", x, y))
    large, small = (b.saved(op(end, op("abs", x), op("abs", y))) for end in ("max", "min"))
    excess = op("fma", small, small, _mul(op("sub", large, 1), op("add", large, 1)))
    is_near = all_of([op("lt", const(0.71, F64), size), op("lt", size, const(1.73, F64))])
    return select(is_near, op("div", op("log1p", excess), 2), op("log", size)), op("atan2", y, x)


def _sqrt(b: Builder, z: Scalar) -> Scalar:
    """Each step is rounded to the number's own type, as in NumPy."""
    x, y = b.kept(z).parts
    infinity = const(math.inf, x.type)
    # An even power of two keeps the sum from overflowing, and from losing digits as a denormal.
    is_large = op("lt", 1, op("max", op("abs", x), op("abs", y)))
    root = b.saved(select(is_large, const(0.5, x.type), const(2.0**30, x.type)))
    p, q = (b.saved(_mul(part, _mul(root, root))) for part in (x, y))
    half_sum = op("div", op("add", op("abs", p), op("hypot", p, q)), 2)
    large = b.saved(op("div", op("sqrt", half_sum), root))
    small = b.saved(select(op("eq", x, 0), large, op("div", op("abs", y), _mul(large, 2))))
    is_left, is_endless = b.saved(op("lt", x, 0)), b.saved(op("eq", op("abs", y), infinity))
    real, imaginary = select(is_left, small, large), op("copysign", select(is_left, large, small), y)
    return Scalar((select(is_endless, infinity, real), select(is_endless, y, imaginary)), z.dtype)


def _scaled(small: ir.Expr, large: ir.Expr) -> ir.Expr:
    """A product that is zero if its `small` factor is, even beside an infinity."""
    return _mul(small, select(op("eq", small, 0), op("copysign", 1, large), large))


def _sinh(b: Builder, x: ir.Expr, y: ir.Expr) -> Parts:
    return _scaled(b.saved(op("sinh", x)), b.saved(op("cos", y))), _scaled(
        b.saved(op("sin", y)), b.saved(op("cosh", x))
    )


def _cosh(b: Builder, x: ir.Expr, y: ir.Expr) -> Parts:
    odd = b.saved(op("sinh", x))
    imaginary = select(op("eq", odd, 0), _scaled(odd, turned := b.saved(op("sin", y))), _scaled(turned, odd))
    return _mul(op("cosh", x), op("cos", y)), imaginary


def _sin(b: Builder, x: ir.Expr, y: ir.Expr) -> Parts:
    real, imaginary = _sinh(b, op("neg", y), x)
    return imaginary, op("neg", real)


exp, log = _in_doubles(_exp), _in_doubles(_log)
FUNCTIONS = {
    "exp": exp, "log": log, "sqrt": _sqrt,
    "sinh": _in_doubles(_sinh), "cosh": _in_doubles(_cosh),
    "sin": _in_doubles(_sin), "cos": _in_doubles(lambda b, x, y: _cosh(b, op("neg", y), x)),
}  # fmt: skip


def _product(b: Builder, z: Scalar, w: Scalar) -> Scalar:
    """The product in C's `cpow`, which unlike NumPy's own is infinite if a factor is."""

    def multiplied(p: ir.Expr, q: ir.Expr, r: ir.Expr, s: ir.Expr) -> Parts:
        return op("sub", _mul(p, r), _mul(q, s)), op("add", _mul(p, s), _mul(q, r))

    def is_infinite(*parts: ir.Expr) -> ir.Expr:
        return any_of(op("eq", op("abs", part), const(math.inf, part.type)) for part in parts)

    def direction(own: Sequence[ir.Expr]) -> Iterator[ir.Expr]:
        for part in own:
            unit = op("copysign", cast(is_infinite(part), part.type), part)
            yield b.saved(select(any_of([is_infinite(*own), op("ne", part, part)]), unit, part))

    first, second = b.kept(z).parts, b.kept(w).parts
    plain = [b.saved(part) for part in multiplied(*first, *second)]
    terms = (*first, *second, *(_mul(p, r) for p in first for r in second))
    is_lost = b.saved(all_of([*(op("ne", part, part) for part in plain), is_infinite(*terms)]))
    again = (
        _mul(part, const(math.inf, part.type)) for part in multiplied(*direction(first), *direction(second))
    )
    return replace(z, parts=tuple(select(is_lost, *sides) for sides in zip(again, plain, strict=True)))


def power(b: Builder, z: Scalar, w: Scalar, binary: Callable[[str, Scalar, Scalar], Scalar]) -> Scalar:
    """NumPy's power of two complex numbers of one type, given Python's operators."""
    type = z.dtype.type
    result, square = (
        replace(z, parts=(ir.Var(name, type), ir.Var(name, type))) for name in ("power", "square")
    )
    left, one = ir.Var("exponent", I64), replace(z, parts=(const(1, type), const(0, type)))

    def set_to(target: Scalar, value: Callable[[], Scalar]) -> ir.Block:
        with b.apart() as code:
            parts = b.kept(value()).parts
        pairs = zip(target.parts, parts, strict=True)
        return (*code, *(ir.Assign(var, part) for var, part in pairs if isinstance(var, ir.Var)))

    def general() -> Scalar:
        found = exp(b, _product(b, w, log(b, z)))
        at_zero = select(op("lt", 0, w.expr), const(0, type), const(math.nan, type))
        return replace(z, parts=tuple(select(z.truth, part, at_zero) for part in found.parts))

    # For the powers 1 to 3 NumPy does not start from one, which shows in zeros and infinities.
    is_first = any_of(
        [op("eq", w.expr, 1), op("eq", w.expr, 2), all_of([op("eq", w.expr, 3), op("eq", left, 3)])]
    )
    factor = ir.If(
        is_first, set_to(result, lambda: square), set_to(result, lambda: binary("mul", result, square))
    )
    step = (
        ir.If(op("ne", op("and", left, 1), 0), (factor,)),
        ir.Assign(left, op("shr", left, 1)),
        *set_to(square, lambda: binary("mul", square, square)),
    )
    multiplied = (
        ir.Assign(left, cast(op("abs", w.expr), I64)),
        *set_to(square, lambda: z),
        ir.While(op("lt", 0, left), step, ir.SourceLoop("power", b.span, hidden=True)),
        ir.If(op("lt", w.expr, 0), set_to(result, lambda: binary("truediv", one, result))),
    )
    is_whole = [op("eq", w.parts[1], 0), op("eq", op("floor", w.expr), w.expr)]
    is_small = all_of(
        [*is_whole, op("lt", op("abs", w.expr), _SMALL_POWER), any_of([z.truth, op("not", w.truth)])]
    )
    b.code += [*set_to(result, lambda: one), ir.If(is_small, multiplied, set_to(result, general))]
    return result
