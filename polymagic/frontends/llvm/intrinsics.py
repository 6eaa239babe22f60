"""LLVM's intrinsics, and the functions of the C library, as operations of the IR."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from polymagic.frontends.c import library
from polymagic.frontends.llvm.arithmetic import convert, reinterpreted, signed, unsigned, wrapped
from polymagic.frontends.llvm.syntax import IrType
from polymagic.frontends.writer import Refusal
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, all_of, any_of, cast, const, fold, op, select
from polymagic.ir.types import I64, U64, Type

_RENAMED = {
    "minnum": "fmin",
    "maxnum": "fmax",
    "minimumnum": "fmin",
    "maximumnum": "fmax",
    "roundeven": "rint",
}


def call(name: str, args: Sequence[ir.Expr], given: IrType, type: IrType) -> ir.Expr:
    """An intrinsic, or a function of the C library, from a first argument of the `given` type."""
    words = name.split(".")
    stem = ".".join(words[1 : 2 + ("sat" in words or "fpclass" in words)]) if words[0] == "llvm" else name
    a, b = (*args, FALSE, FALSE)[:2]
    match stem if words[0] == "llvm" else "":
        case "smin" | "smax":
            return wrapped(op(stem[1:], signed(a), signed(b)), type)
        case "umin" | "umax":
            return wrapped(op(stem[1:], unsigned(a, type), unsigned(b, type)), type)
        case "abs":
            return wrapped(op("abs", signed(a)), type)
        case "expect":
            return a
        case "fmuladd":
            return op("add", op("mul", a, b), args[2])
        case "powi":
            return op("pow", a, cast(b, a.type))
        case "minimum" | "maximum":
            first = op("lt", *((a, b) if stem == "minimum" else (b, a)))
            tie = op("and", op("eq", a, b), op("eq", op("copysign", 1, a), -1 if stem == "minimum" else 1))
            return select(op("or", op("or", first, tie), op("ne", a, a)), a, b)
        case "usub.sat":
            return wrapped(
                op("sub", op("max", unsigned(a, type), unsigned(b, type)), unsigned(b, type)), type
            )
        case "uadd.sat":
            room = unsigned(op("not", a), type)
            return wrapped(op("add", unsigned(a, type), op("min", unsigned(b, type), room)), type)
        case "fptosi.sat" | "fptoui.sat" if type.number == type.scalar.bits > 1:
            return convert(stem[:6], set(), a, type, type)
        case "fshl" | "fshr" if type.number == type.scalar.bits > 1:
            high, low, count = (unsigned(x, type) for x in args)
            count = op("and", count, type.number - 1)
            left = count if stem == "fshl" else op("sub", type.number, count)
            both = op("or", op("shl", high, left), op("shr", low, op("sub", type.number, left)))
            return wrapped(select(op("eq", count, 0), high if stem == "fshl" else low, both), type)
        case "sadd.sat" | "ssub.sat":
            return _saturated(stem[1:4], signed(a), signed(b), type)
        case "scmp" | "ucmp":
            a, b = (signed(x) if stem == "scmp" else unsigned(x, given) for x in (a, b))
            return op("sub", cast(op("lt", b, a), type.scalar), cast(op("lt", a, b), type.scalar))
        case "bswap" | "bitreverse":
            width, a = 8 if stem == "bswap" else 1, cast(unsigned(a, type), U64)
            parts = (op("and", op("shr", a, k), (1 << width) - 1) for k in range(0, type.number, width))
            moved = (op("shl", part, type.number - k * width) for k, part in enumerate(parts, 1))
            return wrapped(fold("or", moved), type)
        case "ctpop":
            stem, args = "popcount", [cast(unsigned(a, type), U64)]
        case "cttz":
            below = op("and", op("not", a), op("sub", a, 1))
            stem, args = "popcount", [cast(unsigned(below, type), U64)]
        case "ctlz":
            a = cast(unsigned(a, type), U64)
            reached = (cast(op("le", const(1 << k, U64), a), I64) for k in range(type.number))
            return cast(op("sub", type.number, fold("add", reached)), type.scalar)
        case "is.fpclass" if isinstance(b, ir.Const):
            return _in_class(a, int(b.value))
    compute = library.function(_RENAMED.get(stem, stem))
    if compute and (result := compute(args)):
        return cast(result, type.scalar)
    if words[0] == "llvm":
        raise Refusal(f"the intrinsic `{name}` is not supported")
    raise Refusal(
        f"`{name}` has no body in this cell", "Define it here, or use a function of the C math library."
    )


def _saturated(name: str, a: ir.Expr, b: ir.Expr, type: IrType) -> ir.Expr:
    """`b` is held between the least and the most that `a` can take without overflowing."""
    a, b, high = cast(a, I64), cast(b, I64), (1 << type.number - 1) - 1
    if name == "add":
        least, most = op("sub", ~high, op("min", a, 0)), op("sub", high, op("max", a, 0))
    else:
        least, most = op("sub", op("max", a, -1), high), op("sub", op("min", a, -1), ~high)
    return wrapped(op(name, a, op("max", least, op("min", b, most))), type)


def _in_class(value: ir.Expr, mask: int) -> ir.Expr:
    """Each bit of the mask stands for a range of the number's own bits, less its sign."""
    bits, info = reinterpreted(value, Type("i", value.type.bits)), np.finfo(value.type.dtype)
    size, normal = op("and", bits, bits.type.highest), 1 << info.nmant
    infinite = bits.type.highest + 1 - normal
    quiet = infinite + normal // 2
    kinds = [(0, 0), (1, normal - 1), (normal, infinite - 1), (infinite, infinite)]
    classes = [
        (TRUE, (infinite + 1, quiet - 1)),
        (TRUE, (quiet, bits.type.highest)),
        *((op("lt", bits, 0), kind) for kind in reversed(kinds)),
        *((op("le", 0, bits), kind) for kind in kinds),
    ]
    return any_of(
        all_of([sign, op("le", low, size), op("le", size, high)])
        for k, (sign, (low, high)) in enumerate(classes)
        if mask >> k & 1
    )
