"""Conversions of halves by their bits, as IR. LLVM's own would call a library on some processors."""

from __future__ import annotations

import functools

import numpy as np

from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, const, op, select
from polymagic.ir.types import F32, I32, Type

BITS = Type("u", 16)
_SIGN, _INFINITY, _NAN, _SMALLEST_NORMAL = 0x8000, 0x7C00, 0x7E00, 0x400


@functools.cache
def widening() -> tuple[ir.Var, ir.Expr]:
    """A variable for a half's bits, and the `float` that they stand for."""
    word = cast(half := ir.Var("half", BITS), I32)
    size = op("and", word, _SIGN - 1)
    bias = select(op("lt", size, _INFINITY), const(112 << 23, I32), 224 << 23)
    tiny = op("bitcast", op("mul", cast(size, F32), const(2.0**-24, F32)), type=I32)
    unsigned = select(op("lt", size, _SMALLEST_NORMAL), tiny, op("add", op("shl", size, 13), bias))
    return half, op("bitcast", op("or", unsigned, op("shl", op("and", word, _SIGN), 16)), type=F32)


@functools.cache
def rounding(type: Type) -> tuple[ir.Var, ir.Expr]:
    """A variable of a wider float type, and the bits of the half that is nearest to it."""
    number, whole, info = ir.Var("number", type), Type("u", type.bits), np.finfo(type.dtype)
    size, spare = op("abs", number), info.nmant - 10
    word = op("bitcast", size, type=whole)
    even = op("add", op("and", op("shr", word, spare), 1), (1 << spare - 1) - 1)
    normal = op("shr", op("sub", op("add", word, even), info.maxexp - 16 << info.nmant), spare)
    # In this sum the last place is worth 2**-24, so the processor does the rounding.
    tiny = op("bitcast", op("add", size, const(2.0 ** (info.nmant - 24), type)), type=whole)
    found = select(op("lt", size, const(2.0**-14, type)), tiny, op("min", normal, _INFINITY))
    sign = op("and", op("shr", op("bitcast", number, type=whole), type.bits - 16), _SIGN)
    return number, cast(op("or", select(op("ne", number, number), _NAN, found), sign), BITS)
