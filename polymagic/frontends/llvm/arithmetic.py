"""LLVM's arithmetic as operations of the IR. Integers are held as signed ones."""

from __future__ import annotations

from collections.abc import Set

from polymagic.errors import Span
from polymagic.frontends.llvm.syntax import IrType
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, cast, const, op
from polymagic.ir.types import BOOL, Type

BINARY = {
    "add": "add", "sub": "sub", "mul": "mul", "and": "and", "or": "or", "xor": "xor", "shl": "shl",
    "ashr": "shr", "sdiv": "div", "srem": "rem", "lshr": "shr", "udiv": "div", "urem": "rem",
    "fadd": "add", "fsub": "sub", "fmul": "mul", "fdiv": "div", "frem": "fmod",
}  # fmt: skip
CASTS = ("trunc", "zext", "sext", "fptrunc", "fpext", "fptosi", "fptoui", "sitofp", "uitofp", "bitcast")


def signed(value: ir.Expr) -> ir.Expr:
    """An `i1` that is set is -1."""
    return op("neg", cast(value, Type("i", 8))) if value.type == BOOL else value


def unsigned(value: ir.Expr, type: IrType) -> ir.Expr:
    if value.type == BOOL:
        return cast(value, Type("u", 8))
    value = cast(value, Type("u", value.type.bits))
    return value if type.number == value.type.bits else op("and", value, (1 << type.number) - 1)


def wrapped(value: ir.Expr, type: IrType) -> ir.Expr:
    """An integer cut down to a type."""
    if type.scalar == BOOL:
        return value if value.type == BOOL else op("ne", op("and", value, 1), 0)
    spare = type.scalar.bits - type.number
    value = cast(value, type.scalar)
    return op("shr", op("shl", value, spare), spare) if spare else value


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
    a, b = (unsigned(x, type) if opcode in ("lshr", "udiv", "urem") else signed(x) for x in (a, b))
    return wrapped(op(name, a, b, span=span), type)


def compare(predicate: str, a: ir.Expr, b: ir.Expr, type: IrType) -> ir.Expr:
    if predicate in ("true", "false"):
        return TRUE if predicate == "true" else FALSE
    if a.type.is_float and predicate[0] == "u":
        opposite = {"no": "rd", "eq": "ne", "ne": "eq", "lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}
        return op("not", compare("o" + opposite[predicate[1:]], a, b, type))
    if predicate == "ord":
        return op("and", op("eq", a, a), op("eq", b, b))
    if predicate == "one":
        return op("or", op("lt", a, b), op("lt", b, a))
    if not a.type.is_float:
        a, b = (unsigned(x, type) if predicate[0] == "u" else signed(x) for x in (a, b))
    name = predicate[-2:]
    return op({"gt": "lt", "ge": "le"}[name], b, a) if name[0] == "g" else op(name, a, b)


def reinterpreted(value: ir.Expr, type: Type) -> ir.Expr:
    """The same bits as another type of the same size."""
    return cast(value, type) if value.type.is_float == type.is_float else op("bitcast", value, type=type)


def convert(opcode: str, flags: Set[str], value: ir.Expr, source: IrType, target: IrType) -> ir.Expr:
    if opcode == "bitcast":
        return reinterpreted(value, target.scalar)
    if opcode in ("zext", "uitofp") and ("nneg" not in flags or value.type == BOOL):
        value = unsigned(value, source)
    elif opcode == "fptoui":
        value = cast(value, Type("u", max(8, target.scalar.bits)))
    elif opcode == "fptosi":
        value = cast(value, Type("i", max(8, target.scalar.bits)))
    elif opcode != "trunc":
        value = signed(value)
    return (
        cast(value, target.scalar)
        if opcode in ("zext", "sext") or target.scalar.is_float
        else wrapped(value, target)
    )
