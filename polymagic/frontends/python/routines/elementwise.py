"""Functions of single elements that are not ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import lazy, library, parameters, selection, ufuncs
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.routines.loops import mapped
from polymagic.frontends.python.routines.primitives import (
    Primitive,
    constant,
    either,
    flag,
    into,
    is_sequence,
    refuse,
    require,
)
from polymagic.frontends.python.routines.registry import implements
from polymagic.frontends.python.values import NONE, Lazy, Number, Scalar, Value


@implements(np.where)
@Primitive
def where(b: Builder, condition: Value, /, *sides: Value) -> Value:
    if len(sides) not in (0, 2):
        raise Refusal("`where` takes a condition, and both sides or neither")
    if not sides:
        return selection.nonzero(b, condition)
    if not isinstance(found := either.translate(b, condition, *sides), Number):
        return found
    number, dtype = b.kept(found), parameters.wanted(NONE, [found])
    return lazy.evaluated(b, Lazy((), dtype, lambda _: number, ()), b.wanted_name)


@implements(np.clip, method=True)
@Primitive
def clip(
    b: Builder,
    a: Value,
    a_min: Value = NONE,
    a_max: Value = NONE,
    out: Value = NONE,
    *,
    min: Value = NONE,
    max: Value = NONE,
) -> Value:
    if NONE not in (a_min, min) or NONE not in (a_max, max):
        raise Refusal("a limit of `clip` is given twice")
    limits = {"max": min if a_min == NONE else a_min, "min": max if a_max == NONE else a_max}
    names = [name for name, limit in limits.items() if limit != NONE]

    def clipped(b: Builder, x: Scalar, *ends: Scalar) -> Scalar:
        return library.clip(b, x, dict(zip(names, ends, strict=True)))

    result = lazy.elementwise(b, clipped, *parameters.operands(b, [a, *(limits[name] for name in names)]))
    return result if out == NONE else ufuncs.written(b, out, result)


def _power_of_ten(count: Any) -> Any:
    return 1.0 if count == 0 else 10.0 * _power_of_ten(count - 1)


def _rounded(a: Any, decimals: Any) -> Any:
    if decimals == 0:
        return np.rint(a)
    if decimals > 0:
        return np.rint(a * _power_of_ten(decimals)) / _power_of_ten(decimals)
    return np.rint(a / _power_of_ten(-decimals)) * _power_of_ten(-decimals)


@implements(np.round, np.around, method=True)
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = np.positive(a), constant(decimals)
    if decimals > 30 or decimals < -30:
        refuse("`round` takes at most 30 decimals here")
    if np.issubdtype(np.result_type(a, 0), np.integer):
        return into(out, a if decimals >= 0 else _rounded(a, decimals).astype(a.dtype))
    return into(out, _rounded(a, decimals))


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    if is_sequence(a) or is_sequence(b):
        return np.isclose(
            np.asarray(a) if is_sequence(a) else a,
            np.asarray(b) if is_sequence(b) else b,
            rtol,
            atol,
            equal_nan,
        )
    y = b if np.iscomplexobj(b) else b * 1.0
    close = (np.less_equal(abs(a - y), atol + rtol * abs(y)) & np.isfinite(y)) | (a == y)
    return close | (np.isnan(a) & np.isnan(y)) if flag(equal_nan) else close


@implements(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return bool(np.all(np.isclose(a, b, rtol, atol, equal_nan)))


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any) -> Any:
    a1, a2 = np.asarray(a1), np.asarray(a2)
    return a1.shape == a2.shape and bool(np.all(a1 == a2))


@implements(np.isposinf)
def isposinf(x: Any) -> Any:
    return np.isinf(x) & ~np.signbit(x * 1.0)


@implements(np.isneginf)
def isneginf(x: Any) -> Any:
    return np.isinf(x) & np.signbit(x * 1.0)


@implements(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = np.positive(x)
    if x.dtype.kind in ("i", "u"):
        return x
    own, limits = x.dtype.type, np.finfo(x.dtype)
    highest, lowest = (
        own(limits.max if posinf is None else posinf),
        own(limits.min if neginf is None else neginf),
    )
    return either(np.isnan(x), own(nan), either(np.isinf(x), either(x > 0, highest, lowest), x))


@implements(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    z = np.asarray(z)
    turn = np.arctan2(z.imag, z.real) if np.iscomplexobj(z) else np.arctan2(0, z)
    return turn * (180 / np.pi) if flag(deg) else turn


@implements(np.sinc)
def sinc(x: Any) -> Any:
    turn = np.pi * np.asarray(x)
    return either(turn == 0, turn.dtype.type(1), np.sin(turn) / turn)


@implements(np.divmod)
def divmod_(x1: Any, x2: Any, /) -> Any:
    return np.floor_divide(x1, x2), np.mod(x1, x2)


@implements(np.modf)
def modf(x: Any, /) -> Any:
    x = np.copysign(x, x)
    return np.copysign(either(np.isinf(x), x.dtype.type(0), x - np.trunc(x)), x), np.trunc(x)


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    p, x = np.asarray(p), np.asarray(x)
    if p.ndim != 1:
        refuse("`polyval` takes a vector of coefficients here")
    return mapped(_horner, x, np.result_type(p, x), p)


def _horner(x: Any, p: Any) -> Any:
    y = np.result_type(p, x).type(0)
    for coefficient in p:
        y = y * x + coefficient
    return y


@implements(np.copyto)
def copyto(dst: Any, src: Any, *, where: Any = None) -> None:
    require(np.can_cast(np.result_type(src, dst), dst.dtype, "same_kind"), TypeError, "`copyto` cannot cast")
    if where is None:
        dst[...] = src
    else:
        np.positive(src, out=dst, where=where)
