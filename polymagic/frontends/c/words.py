"""Arithmetic on sizes in bytes, and on the bits of numbers that are read as another type."""

from __future__ import annotations

from collections.abc import Sequence

from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, const, fold, op
from polymagic.ir.types import BOOL, I64, Type


def as_index(value: ir.Expr) -> ir.Expr:
    """An integer as an I64. The cast goes inside the sums and products of `size_t`, which wrap alike."""
    if isinstance(value, ir.Op) and value.name in ("add", "sub", "mul") and value.type.bits == 64:
        return op(value.name, *map(as_index, value.args))
    return cast(value, I64)


def exact_quotient(value: ir.Expr, divisor: int) -> ir.Expr | None:
    """The quotient of an I64, if its form shows that there is no remainder."""
    match value:
        case _ if divisor == 1:
            return value
        case ir.Const(number) if number % divisor == 0:
            return const(number // divisor)
        case ir.Op("add" | "sub" as name, (a, b)):
            first, second = exact_quotient(a, divisor), exact_quotient(b, divisor)
            return first and second and op(name, first, second)
        case ir.Op("mul", (a, b)):
            if part := exact_quotient(b, divisor):
                return op("mul", a, part)
            return (part := exact_quotient(a, divisor)) and op("mul", part, b)
    return None


def quotient(value: ir.Expr, divisor: int) -> ir.Expr:
    return exact_quotient(value, divisor) or op("floordiv", value, divisor)


def _unsigned(type: Type) -> Type:
    return Type("u", 8 * type.size)


def _bits(value: ir.Expr) -> ir.Expr:
    return op("bitcast" if value.type.is_float else "cast", value, type=_unsigned(value.type))


def from_bits(bits: ir.Expr, type: Type) -> ir.Expr:
    """The number of some type that the low bits of an integer spell."""
    bits = cast(bits, _unsigned(type))
    return op("ne", bits, 0) if type == BOOL else op("bitcast" if type.is_float else "cast", bits, type=type)


def joined(words: Sequence[ir.Expr], type: Type) -> ir.Expr:
    """The number that some narrower ones make when they follow each other in memory."""
    if words[0].type == type:
        return words[0]
    wide = [cast(_bits(each), _unsigned(type)) for each in words]
    shifted = (op("shl", each, 8 * k * words[0].type.size) if k else each for k, each in enumerate(wide))
    return from_bits(fold("or", shifted), type)


def part(value: ir.Expr, position: ir.Expr, type: Type) -> ir.Expr:
    """The narrower number that lies at some position within another."""
    if value.type == type:
        return value
    bits = _bits(value)
    return from_bits(op("shr", bits, cast(op("mul", position, 8 * type.size), bits.type)), type)


def with_part(whole: ir.Expr, position: ir.Expr, value: ir.Expr) -> ir.Expr:
    """A number with a narrower one in place of its part at some position."""
    bits, width = _bits(whole), 8 * value.type.size
    shift = cast(op("mul", position, width), bits.type)
    kept = op("and", bits, op("not", op("shl", const((1 << width) - 1, bits.type), shift)))
    return from_bits(op("or", kept, op("shl", cast(_bits(value), bits.type), shift)), whole.type)
