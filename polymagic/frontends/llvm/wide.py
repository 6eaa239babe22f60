"""Integers of 65 to 128 bits, as two words. Compilers use them for the formula of a sum, and for hashes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from polymagic.frontends.common import signless
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.llvm.syntax import IrType
from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, const, op, select
from polymagic.ir.types import I64, U64


@dataclass(frozen=True)
class Wide:
    """Two U64 words. The bits of `high` that are past the integer's width may be anything."""

    low: ir.Expr
    high: ir.Expr

    def extended(self, bits: int, as_unsigned: bool) -> Wide:
        """The same number in all 128 bits."""
        top = op("shl", self.high, 128 - bits)
        return Wide(self.low, cast(op("shr", top if as_unsigned else cast(top, I64), 128 - bits), U64))


def is_wide(type: IrType) -> bool:
    return type.kind == "int" and 64 < type.number <= 128


def constant(number: int) -> Wide:
    return Wide(const(number, U64), const(number >> 64, U64))


def convert(opcode: str, value: ir.Expr | Wide, source: IrType, target: IrType) -> ir.Expr | Wide:
    if opcode not in ("zext", "sext", "trunc"):
        raise Refusal(f"`{opcode}` is not supported for integers of more than 64 bits")
    if isinstance(value, Wide):
        if not is_wide(target):
            return cast(signless.wrapped(value.low, target.number), target.scalar)
        return value.extended(source.number, opcode == "zext")
    number = signless.read(value, source.number, opcode == "zext")
    return Wide(
        cast(number, U64), cast(op("shr", cast(number, I64), 63) if opcode == "sext" else const(0), U64)
    )


def binary(opcode: str, a: Wide, b: Wide, bits: int, saved: Callable[[ir.Expr], ir.Expr]) -> Wide:
    match opcode:
        case "and" | "or" | "xor":
            return Wide(op(opcode, a.low, b.low), op(opcode, a.high, b.high))
        case "add" | "sub":
            low = saved(op(opcode, a.low, b.low))
            carry = op("lt", low, a.low) if opcode == "add" else op("lt", a.low, b.low)
            return Wide(low, op(opcode, op(opcode, a.high, b.high), cast(carry, U64)))
        case "mul":
            across = op("add", op("mul", a.low, b.high), op("mul", a.high, b.low))
            return Wide(
                op("mul", a.low, b.low), op("add", signless.high_product(a.low, b.low, saved), across)
            )
        case "shl" | "lshr" | "ashr" if isinstance(b.low, ir.Const):
            return _shifted(opcode, a.extended(bits, opcode == "lshr"), int(b.low.value) % 128)
    raise Refusal(f"this `{opcode}` is not supported for integers of more than 64 bits")


def _shifted(opcode: str, a: Wide, count: int) -> Wide:
    zero = const(0, U64)
    above = cast(op("shr", cast(a.high, I64), 63), U64) if opcode == "ashr" else zero
    words, start = (zero, zero, a.low, a.high, above, above), 128 + (-count if opcode == "shl" else count)

    def word(first: int) -> ir.Expr:
        k, shift = divmod(first, 64)
        return (
            op("or", op("shr", words[k], shift), op("shl", words[k + 1], 64 - shift)) if shift else words[k]
        )

    return Wide(word(start), word(start + 64))


def compare(predicate: str, a: Wide, b: Wide, bits: int) -> ir.Expr:
    a, b = (each.extended(bits, predicate[0] == "u") for each in (a, b))
    below = signless.compare(predicate.replace("s", "u"), a.low, b.low, 64)
    return select(op("eq", a.high, b.high), below, signless.compare(predicate, a.high, b.high, 64))
