"""LLVM's intrinsics, and the functions of the C library, as operations of the IR."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from polymagic.frontends.c import library
from polymagic.frontends.common import signless
from polymagic.frontends.common.signless import reinterpreted, signed, unsigned, wrapped
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.llvm.syntax import IrType
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, all_of, any_of, cast, fold, named, op, select
from polymagic.ir.types import I64, U64, Type

_RENAMED = {
    "minnum": "fmin",
    "maxnum": "fmax",
    "minimumnum": "fmin",
    "maximumnum": "fmax",
    "roundeven": "rint",
}


def call(name: str, args: Sequence[ir.Expr], given: IrType, type: IrType, code: list[ir.Stmt]) -> ir.Expr:
    """Compute an intrinsic or a function of the C library. Its first argument has the `given` type."""
    words = name.split(".")
    stem = ".".join(words[1 : 2 + ("sat" in words or "fpclass" in words)]) if words[0] == "llvm" else name
    a, b = (*args, FALSE, FALSE)[:2]
    bits = type.number
    match stem if words[0] == "llvm" else "":
        case "smin" | "smax" | "umin" | "umax":
            return signless.apply(stem[1:], (a, b), bits, as_unsigned=stem[0] == "u")
        case "abs":
            return signless.apply("abs", (a,), bits)
        case "expect":
            return a
        case "fmuladd":
            return op("add", op("mul", a, b), args[2])
        case "powi":
            return _whole_power(a, b, code)
        case "minimum" | "maximum":
            return signless.extreme(stem[:3], a, b)
        case "usub.sat":
            return wrapped(
                op("sub", op("max", unsigned(a, bits), unsigned(b, bits)), unsigned(b, bits)), bits
            )
        case "uadd.sat":
            room = unsigned(op("not", a), bits)
            return wrapped(op("add", unsigned(a, bits), op("min", unsigned(b, bits), room)), bits)
        case "fptosi.sat" | "fptoui.sat" if bits == type.scalar.bits > 1:
            return signless.converted(a, 0, type.scalar, bits, as_unsigned=stem == "fptoui.sat")
        case "fshl" | "fshr" if bits == type.scalar.bits > 1:
            high, low, count = (unsigned(x, bits) for x in args)
            count = op("and", count, bits - 1)
            left = count if stem == "fshl" else op("sub", bits, count)
            both = op("or", op("shl", high, left), op("shr", low, op("sub", bits, left)))
            return wrapped(select(op("eq", count, 0), high if stem == "fshl" else low, both), bits)
        case "sadd.sat" | "ssub.sat":
            return _saturated(stem[1:4], signed(a), signed(b), bits)
        case "scmp" | "ucmp":
            a, b = (signless.read(x, given.number, stem == "ucmp") for x in (a, b))
            return op("sub", cast(op("lt", b, a), type.scalar), cast(op("lt", a, b), type.scalar))
        case "bswap" | "bitreverse":
            width, a = 8 if stem == "bswap" else 1, cast(unsigned(a, bits), U64)
            parts = (op("and", op("shr", a, k), (1 << width) - 1) for k in range(0, bits, width))
            moved = (op("shl", part, bits - k * width) for k, part in enumerate(parts, 1))
            return wrapped(fold("or", moved), bits)
        case "ctpop" | "ctlz" | "cttz":
            return signless.count_bits(stem, a, bits, code)
        case "is.fpclass" if isinstance(b, ir.Const):
            return _in_class(a, int(b.value))
    compute = library.function(_RENAMED.get(stem, stem))
    if compute and (result := compute(args)):
        return cast(result, type.scalar)
    raise unknown(name)


def unknown(name: str) -> Refusal:
    if name.startswith("llvm."):
        return Refusal(f"the intrinsic `{name}` is not supported")
    hint = "Define it here, or use a function of the C math library."
    return Refusal(f"`{name}` has no body in this cell", hint)


def with_overflow(
    kind: str, a: ir.Expr, b: ir.Expr, bits: int, code: list[ir.Stmt]
) -> tuple[ir.Expr, ir.Expr]:
    """The wrapped result of an operation such as `sadd` or `umul`, and whether it overflowed."""
    as_unsigned, name = kind[0] == "u", kind[1:]
    result = named(name, signless.apply(name, (a, b), bits), code)
    x, y, z = (signless.read(each, bits, as_unsigned) for each in (a, b, result))
    if name == "mul":
        wrong = op("ne", op("div", z, select(op("eq", x, 0), 1, x)), y)
        if not as_unsigned:  # the one quotient that itself wraps
            wrong = op("or", wrong, op("and", op("eq", x, -1), op("eq", y, -(1 << bits - 1))))
        return result, op("and", op("ne", x, 0), wrong)
    if as_unsigned:
        return result, op("lt", z, x) if name == "add" else op("lt", x, y)
    return result, op("ne", op("lt", z, x), op("lt", y, 0) if name == "add" else op("lt", 0, y))


def _whole_power(base: ir.Expr, exponent: ir.Expr, code: list[ir.Stmt]) -> ir.Expr:
    """`llvm.powi` by repeated squaring, which rounds as LLVM's own code and its run-time library do."""
    count, result = op("abs", cast(exponent, I64)), op("cast", 1, type=base.type)
    for bit in range(int(count.value).bit_length() if isinstance(count, ir.Const) else exponent.type.bits):
        base = named("square", op("mul", base, base), code) if bit else base
        is_set = op("ne", op("and", count, 1 << bit), 0)
        result = named("power", select(is_set, op("mul", result, base), result), code)
    return select(op("lt", exponent, 0), op("div", 1, result), result)


def _saturated(name: str, a: ir.Expr, b: ir.Expr, bits: int) -> ir.Expr:
    """Add or subtract with saturation, by clamping `b` to what `a` can take without overflowing."""
    a, b, high = cast(a, I64), cast(b, I64), (1 << bits - 1) - 1
    if name == "add":
        least, most = op("sub", ~high, op("min", a, 0)), op("sub", high, op("max", a, 0))
    else:
        least, most = op("sub", op("max", a, -1), high), op("sub", op("min", a, -1), ~high)
    return wrapped(op(name, a, op("max", least, op("min", b, most))), bits)


def _in_class(value: ir.Expr, mask: int) -> ir.Expr:
    """A test that a float is in one of the classes of `llvm.is.fpclass`.

    Each bit of the mask stands for a range of the number's own bits, less its sign.
    """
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
