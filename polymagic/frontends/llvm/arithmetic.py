"""LLVM's binary instructions and casts as operations of the IR."""

from __future__ import annotations

from collections.abc import Set

from polymagic.errors import Span
from polymagic.frontends.common import signless
from polymagic.frontends.llvm.syntax import IrType
from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE, cast, const, op
from polymagic.ir.types import BOOL, Type

BINARY = {
    "add": "add", "sub": "sub", "mul": "mul", "and": "and", "or": "or", "xor": "xor", "shl": "shl",
    "ashr": "shr", "sdiv": "div", "srem": "rem", "lshr": "shr", "udiv": "div", "urem": "rem",
    "fadd": "add", "fsub": "sub", "fmul": "mul", "fdiv": "div", "frem": "fmod",
}  # fmt: skip
CASTS = ("trunc", "zext", "sext", "fptrunc", "fpext", "fptosi", "fptoui", "sitofp", "uitofp", "bitcast")


def binary(opcode: str, flags: Set[str], a: ir.Expr, b: ir.Expr, type: IrType, span: Span) -> ir.Expr:
    name = BINARY[opcode]
    if a.type.is_float:
        return op(name, a, b)
    if a.type == BOOL and name in ("and", "or", "xor"):
        return op("not", a) if (name, b) == ("xor", TRUE) else op(name, a, b)
    # What the optimiser makes of a sum, a difference and a narrowing is put back, for the model's sake.
    if name == "or" and "disjoint" in flags:
        name = "add"
    if name == "xor" and b == const(-1, b.type):
        return op("sub", b, a)
    if name == "and" and isinstance(b, ir.Const) and b.value in (0xFFFF, 0xFFFFFFFF):
        return cast(cast(a, Type("u", int(b.value).bit_length())), a.type)
    return signless.apply(name, (a, b), type.number, opcode in ("lshr", "udiv", "urem"), span)


def convert(opcode: str, flags: Set[str], value: ir.Expr, source: IrType, target: IrType) -> ir.Expr:
    if opcode == "bitcast":
        return signless.reinterpreted(value, target.scalar)
    either_way = "nneg" in flags and value.type != BOOL
    as_unsigned = opcode in ("zext", "uitofp", "fptoui") and not either_way
    return signless.converted(value, source.number, target.scalar, target.number, as_unsigned)
