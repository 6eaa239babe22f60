"""The functions of Python, math, cmath and NumPy that a kernel may call on numbers."""

from __future__ import annotations

import cmath
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import arithmetic, complexes, mixed
from polymagic.frontends.python.arithmetic import real_only
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import (
    common,
    fitted,
    forced,
    in_single_precision,
    promoted,
    truncated,
)
from polymagic.frontends.python.operators import (
    binary,
    compare,
    defined,
    finite,
    is_finite,
    power_by_a_number,
    unary,
)
from polymagic.frontends.python.values import (
    PY_BOOL,
    PY_COMPLEX,
    PY_FLOAT,
    PY_INT,
    Dtype,
    Mixed,
    Number,
    Scalar,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, all_of, any_of, cast, const, op, select
from polymagic.ir.types import BOOL, F16, F64, I64

Function = Callable[..., Scalar]
_PLAIN = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh".split()
_PLAIN += "asin acos atan atan2 asinh acosh atanh hypot copysign nextafter".split()
# Where `math` raises: for an infinity made of finite numbers, and for a NaN unless the function is total.
_OVERFLOWS = "exp exp2 expm1 sinh cosh pow tgamma lgamma".split()
_POLES = "log log2 log10 log1p atanh".split()
_TOTAL = "cbrt exp exp2 expm1 sinh cosh tanh atan atan2 asinh hypot erf erfc abs copysign nextafter".split()


def strong(x: Scalar) -> Scalar:
    """Give a number NumPy's type, as NumPy does when it first makes an array of it."""
    return replace(x, dtype=x.dtype.strong)


def extreme(name: str, b: Builder, *values: Number) -> Number:
    """Python's `min` or `max`: the first value stays unless a later one beats it."""

    def better(best: Number, other: Number) -> Number:
        best, other = (x if isinstance(x, Mixed) and _is_plain(x) else b.kept(x) for x in (best, other))
        sides = (other, best) if name == "min" else (best, other)
        beats = mixed.truth_of(b, mixed.apply(b, lambda b, x, y: compare(b, "lt", x, y), *sides))
        result = mixed.choose(b, beats, other, best)
        if name == "min" or not (best if isinstance(best, Scalar) else best.main).nonnegative:
            return result
        if isinstance(result, Scalar):
            return replace(result, nonnegative=True)
        return replace(result, main=replace(result.main, nonnegative=True))

    return functools.reduce(better, values)


def _is_plain(x: Mixed) -> bool:
    return isinstance(x.main.expr, ir.Var) and all(isinstance(flag, ir.Var) for flag, _ in x.others)


def _integer(rounding: str, b: Builder, x: Scalar) -> Scalar:
    if rounding in ("floor", "ceil") and not x.dtype.weak and x.dtype.type.bits == 64:
        x = _float(b, x)  # NumPy's integers have no __floor__, so Python makes floats of them
    if real_only(x).dtype.level < 2:
        unsigned = x.dtype.type.kind != "i"
        return Scalar((fitted(b, x.expr, I64),), PY_INT, nonnegative=x.nonnegative or unsigned)
    whole = x.expr if rounding == "trunc" else op(rounding, x.expr)
    return Scalar((truncated(b, whole),), PY_INT, nonnegative=x.nonnegative)


def _by_method(method: str, rounding: str) -> Function:
    """A function that rounds by a special method, which only some of NumPy's types have."""

    def function(b: Builder, x: Scalar) -> Scalar:
        if not (x.dtype.weak or hasattr(real_only(x).dtype.numpy.type, method)):
            raise Refusal(f"{x.dtype} has no `{method}`", "Use int().")
        return _integer(rounding, b, x)

    return function


def _float(b: Builder, x: Scalar) -> Scalar:
    return Scalar((cast(real_only(x).expr, F64),), PY_FLOAT, nonnegative=x.nonnegative)


def _complex(b: Builder, x: Scalar, y: Scalar | None = None) -> Scalar:
    if y is None:
        return promoted(b, x, PY_COMPLEX)
    return Scalar((_float(b, x).expr, _float(b, y).expr), PY_COMPLEX)


def conjugate(b: Builder, x: Scalar) -> Scalar:
    return replace(x, parts=(x.expr, *(op("neg", part) for part in x.parts[1:])))


def component(k: int, b: Builder, x: Scalar) -> Scalar:
    """The real part of a number for `k` = 0, or the imaginary part for 1."""
    dtype = PY_INT if x.dtype == PY_BOOL else replace(x.dtype, is_complex=False)
    return Scalar((cast((*x.parts, ZERO)[k], dtype.type),), dtype)


def _is_at_pole(x: ir.Expr, exponent: ir.Expr | None = None) -> ir.Expr:
    """A test that a power, or without an exponent the gamma function, is at a pole."""
    if exponent is None:
        return all_of([op("le", x, 0), op("eq", op("floor", x), x), is_finite(x)])
    return all_of([op("eq", x, 0), op("lt", exponent, 0), is_finite(exponent)])


def _math(name: str, count: int) -> Function:
    def function(b: Builder, *values: Scalar) -> Scalar:
        if len(values) != count:
            raise Refusal(f"this function takes {count} argument{'s' if count > 1 else ''} here")
        args = [b.saved(_float(b, value).expr) for value in values]
        result = op(name, *args)
        if name == "sqrt" and not values[0].nonnegative:
            result = b.require(op("not", op("lt", args[0], 0)), result, ValueError, "math domain error")
        elif name != "sqrt" and name not in _TOTAL:
            result = defined(b, result, *args)
        if name in ("pow", "tgamma", "lgamma"):
            b.check(op("not", _is_at_pole(*args)), ValueError, "math domain error")
        if name in _OVERFLOWS or name in _POLES:
            result = finite(b, result, *args, pole=name in _POLES)
        return Scalar((result,), PY_FLOAT, nonnegative=name in ("sqrt", "exp", "abs", "hypot"))

    return function


def _log(b: Builder, x: Scalar, base: Scalar | None = None) -> Scalar:
    result = b.kept(_math("log", 1)(b, x))
    return result if base is None else binary(b, "truediv", result, _math("log", 1)(b, base))


def _test(name: str, weak: bool) -> Function:
    def function(b: Builder, x: Scalar) -> Scalar:
        parts = b.kept(real_only(x) if weak else x).parts if x.dtype.level > 1 else ()
        if name == "isfinite":
            return Scalar((all_of(map(is_finite, parts)),), Dtype(BOOL, weak=weak))
        tests = (
            op("ne", p, p) if name == "isnan" else op("eq", op("abs", p), const(math.inf, p.type))
            for p in parts
        )
        return Scalar((any_of(tests),), Dtype(BOOL, weak=weak))

    return function


def for_ufuncs(dtype: Dtype) -> Any:
    """A type as `resolve_dtypes` takes it."""
    return (np.dtype(bool), int, float, complex)[dtype.level] if dtype.weak else dtype.numpy


def _ufunc(ufunc: np.ufunc, compute: Function) -> Function:
    """Wrap a function so that it converts its operands as a NumPy ufunc would. The result is never weak."""

    def rule(*dtypes: Dtype) -> Dtype:
        try:
            return Dtype.of(ufunc.resolve_dtypes((*map(for_ufuncs, dtypes), None))[0])
        except TypeError:
            raise Refusal(f"np.{ufunc.__name__} does not take {' and '.join(map(str, dtypes))}") from None

    def function(b: Builder, *values: Scalar) -> Scalar:
        if len(values) != ufunc.nin:
            raise Refusal(f"np.{ufunc.__name__} takes {ufunc.nin} arguments")
        dtype = rule(*(value.dtype for value in values))
        if ufunc is np.nextafter and dtype.type == F16:
            raise Refusal("np.nextafter does not take np.float16 here")
        if dtype.type == F16 and ufunc in (np.minimum, np.maximum, np.fmin, np.fmax):
            values = values[::-1]  # of two zeros, these give the first
        return in_single_precision(b, compute, values, dtype)

    return function


def _floating(name: str) -> Function:
    def function(b: Builder, *values: Scalar) -> Scalar:
        if name in complexes.FUNCTIONS and values[0].dtype.is_complex:
            return complexes.FUNCTIONS[name](b, values[0])
        if values[0].dtype.level < 2:
            if name == "fmod":
                return arithmetic.truncated_remainder(b, *values)
            # floor and the like keep an integer as it is
            return arithmetic.nan_wins(name)(b, *values) if name in ("min", "max") else values[0]
        return Scalar(
            (op(name, *(real_only(v).expr for v in values)),),
            values[0].dtype,
            nonnegative=name in ("sqrt", "exp"),
        )

    return function


def _comparison(name: str, order: int) -> Function:
    def function(b: Builder, x: Scalar, y: Scalar) -> Scalar:
        sides = strong(x) if y.dtype.weak else x, y
        return strong(compare(b, name, *sides[::order]))

    return function


def _where(b: Builder, cond: Scalar, x: Scalar, y: Scalar) -> Scalar:
    dtype = common(x.dtype, y.dtype).strong
    x, y = (b.kept(promoted(b, strong(side), dtype)) for side in (x, y))  # even a Python integer wraps
    test = b.saved(cond.truth) if dtype.is_complex else cond.truth
    return Scalar(tuple(select(test, p, q) for p, q in zip(x.parts, y.parts, strict=True)), dtype)


def clip(b: Builder, x: Scalar, limits: Mapping[str, Scalar]) -> Scalar:
    """Take the "max" of a number and one limit, the "min" with another, or both."""
    dtype = common(x.dtype.strong, *(limit.dtype for limit in limits.values())).strong
    x = b.kept(promoted(b, x, dtype))
    for name, limit in limits.items():
        if limit.dtype == PY_INT and dtype.level == 1:  # a limit beyond the type's range is no limit
            ends = dtype.type.lowest, min(dtype.type.highest, I64.highest)
            limit = replace(limit, parts=(op(name, limit.expr, ends[name == "min"]),))
        # Of two zeros the second wins, and with one limit NumPy calls `maximum` or `minimum`.
        sides = promoted(b, limit, dtype), x
        x = arithmetic.nan_wins(name)(b, *(sides if len(limits) == 2 or dtype.type == F16 else sides[::-1]))
    return x


def _scaled(above: float, below: float) -> Function:
    """A function that multiplies by `above / below`, worked out in the operand's own precision."""

    def function(b: Builder, x: Scalar) -> Scalar:
        factor = op("div", const(above, x.dtype.type), const(below, x.dtype.type))
        return Scalar((op("mul", x.expr, factor),), x.dtype)

    return function


def _logical(name: str) -> Function:
    return lambda b, *values: Scalar((op(name, *(value.truth for value in values)),), Dtype(BOOL))


def converter(dtype: Dtype) -> Function:
    return lambda b, x: forced(b, x, dtype)


def operator(name: str) -> Function:
    return lambda b, x, y: binary(b, name, x, y)


_PAIRS = ("hypot", "copysign", "nextafter", "atan2", "fmod", "pow", "remainder")
_MATH_NAMES = {"fabs": "abs", "gamma": "tgamma"} | {n: n for n in (*_PLAIN, *_PAIRS, "erf", "erfc", "lgamma")}
_NUMPY_NAMES = {"fabs": "abs", "fmin": "min", "fmax": "max"} | {
    n: n for n in (*_PLAIN, "floor", "ceil", "trunc", "rint", "fmod")
}
_NUMPY_OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv",
    "mod": "mod", "power": "pow", "float_power": "pow", "bitwise_and": "and", "bitwise_or": "or",
    "bitwise_xor": "xor", "left_shift": "shl", "right_shift": "shr",
}  # fmt: skip
_COMPARISONS = {
    np.less: ("lt", 1), np.less_equal: ("le", 1), np.greater: ("lt", -1), np.greater_equal: ("le", -1),
    np.equal: ("eq", 1), np.not_equal: ("ne", 1),
}  # fmt: skip

# These take numbers only.
ON_SCALARS: dict[Any, Function] = {
    **{getattr(math, own): _math(name, 1 + (name in _PAIRS)) for own, name in _MATH_NAMES.items()},
    **{getattr(math, name): functools.partial(_integer, name) for name in ("floor", "ceil")},
    math.trunc: _by_method("__trunc__", "trunc"),
    **{getattr(math, name): _test(name, weak=True) for name in ("isnan", "isinf", "isfinite")},
    math.log: _log,
    math.degrees: lambda b, x: _scaled(180, math.pi)(b, _float(b, x)),
    math.radians: lambda b, x: _scaled(math.pi, 180)(b, _float(b, x)),
    cmath.exp: lambda b, z: complexes.exp(b, _complex(b, z)),
    cmath.phase: lambda b, z: Scalar((op("atan2", *_complex(b, z).parts[::-1]),), PY_FLOAT),
    int: functools.partial(_integer, "trunc"),
    round: _by_method("__round__", "rint"),
    float: _float,
    complex: _complex,
    bool: lambda b, x: Scalar((x.truth,), PY_BOOL),
}
_UFUNCS: dict[np.ufunc, Function] = {
    **{getattr(np, own): _floating(name) for own, name in _NUMPY_NAMES.items()},
    **{getattr(np, own): operator(name) for own, name in _NUMPY_OPERATORS.items()},
    np.abs: arithmetic.magnitude,
    np.minimum: arithmetic.nan_wins("min"),
    np.maximum: arithmetic.nan_wins("max"),
    np.sign: arithmetic.sign,
    np.conj: conjugate,
    np.negative: lambda b, x: unary(b, "neg", x),
    np.square: lambda b, x: binary(b, "mul", x := b.kept(x), x),
    np.positive: lambda b, x: x,
    np.invert: lambda b, x: unary(b, "invert", x),
    np.signbit: lambda b, x: Scalar((op("lt", op("copysign", 1, x.expr), 0),), Dtype(BOOL)),
    np.reciprocal: arithmetic.reciprocal,
    np.heaviside: arithmetic.heaviside,
    np.logaddexp: arithmetic.logaddexp,
    np.gcd: arithmetic.gcd,
    np.lcm: arithmetic.lcm,
    **dict.fromkeys((np.deg2rad, np.radians), _scaled(math.pi, 180)),
    **dict.fromkeys((np.rad2deg, np.degrees), _scaled(180, math.pi)),
}
POWER_BY_A_NUMBER = _ufunc(np.power, power_by_a_number)
# These also take arrays, element by element.
ELEMENTWISE: dict[Any, Function] = {
    **{ufunc: _ufunc(ufunc, compute) for ufunc, compute in _UFUNCS.items()},
    **{getattr(np, name): _test(name, weak=False) for name in ("isnan", "isinf", "isfinite")},
    **{getattr(np, f"logical_{name}"): _logical(name) for name in ("and", "or", "xor", "not")},
    **{ufunc: _comparison(*how) for ufunc, how in _COMPARISONS.items()},
    abs: arithmetic.absolute,
    np.where: _where,
}
