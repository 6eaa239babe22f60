"""Arithmetic on integers that have a width but no sign, as in LLVM and MLIR, with their tests of floats.

Such an integer is held in a signed type, and each operation says how it reads it. `i1` is held as a bool,
and an odd width in 64 bits with its sign extended, so a function that needs the true width takes `bits`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, cast, named, op, select
from polymagic.ir.types import BOOL, U64, Type

# An unordered comparison of floats is the negation of an ordered one.
_NEGATIONS = {
    "uno": "ord", "ueq": "one", "une": "oeq", "ult": "oge", "ule": "ogt", "ugt": "ole", "uge": "olt",
}  # fmt: skip


def holder(bits: int) -> Type:
    """The type that holds an integer of this width."""
    return BOOL if bits == 1 else Type("i", bits if bits in (8, 16, 32) else 64)


def signed(value: ir.Expr) -> ir.Expr:
    """Read an integer as signed. An `i1` that is set is -1."""
    if value.type == BOOL:
        return op("neg", cast(value, Type("i", 8)))
    return cast(value, Type("i", value.type.bits))


def unsigned(value: ir.Expr, bits: int) -> ir.Expr:
    """Read an integer as unsigned."""
    whole = cast(value, Type("u", max(8, value.type.bits)))
    return whole if bits == value.type.bits else op("and", whole, (1 << bits) - 1)


def read(value: ir.Expr, bits: int, as_unsigned: bool) -> ir.Expr:
    return unsigned(value, bits) if as_unsigned else signed(value)


def wrapped(value: ir.Expr, bits: int) -> ir.Expr:
    """Cut any integer down to a width, in the type that holds that."""
    if bits == 1:
        return value if value.type == BOOL else op("ne", op("and", value, 1), 0)
    value = cast(value, holder(bits))
    spare = value.type.bits - bits
    return op("shr", op("shl", value, spare), spare) if spare else value


def apply(
    name: str, args: Sequence[ir.Expr], bits: int, as_unsigned: bool = False, span: Span | None = None
) -> ir.Expr:
    """Apply an operation of the IR, such as `div`, to integers that are read as signed or as unsigned."""
    return wrapped(op(name, *(read(arg, bits, as_unsigned) for arg in args), span=span), bits)


def converted(value: ir.Expr, bits: int, type: Type, new_bits: int, as_unsigned: bool) -> ir.Expr:
    """Extend, truncate or round a number to a type. Whichever side is an integer may be `as_unsigned`."""
    if not value.type.is_float:
        value = read(value, bits, as_unsigned)
        return cast(value, type) if type.is_float or bits < new_bits else wrapped(value, new_bits)
    if type.is_float:
        return cast(value, type)
    return wrapped(cast(value, Type("u" if as_unsigned else "i", max(8, type.bits))), new_bits)


def reinterpreted(value: ir.Expr, type: Type) -> ir.Expr:
    """The same bits as another type of the same size."""
    return cast(value, type) if value.type.is_float == type.is_float else op("bitcast", value, type=type)


def compare(predicate: str, a: ir.Expr, b: ir.Expr, bits: int) -> ir.Expr:
    """Compare integers or floats by one of LLVM's predicates, such as `slt` or `oge`."""
    if not a.type.is_float:
        a, b = (read(each, bits, predicate[0] == "u") for each in (a, b))
    elif predicate in _NEGATIONS:
        return op("not", compare(_NEGATIONS[predicate], a, b, bits))
    match predicate:
        case "true" | "false":
            return TRUE if predicate == "true" else FALSE
        case "ord":
            return op("and", op("eq", a, a), op("eq", b, b))
        case "one":
            return op("or", op("lt", a, b), op("lt", b, a))
    name = predicate[-2:]
    return op({"gt": "lt", "ge": "le"}[name], b, a) if name[0] == "g" else op(name, a, b)


def extreme(name: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """The `min` or `max` of floats as IEEE 754-2019 has it: a NaN wins, and -0 is less than +0."""
    beyond, sign = (op("lt", a, b), -1) if name == "min" else (op("lt", b, a), 1)
    tie = op("and", op("eq", a, b), op("eq", op("copysign", 1, a), sign))
    return select(op("or", op("or", beyond, tie), op("ne", a, a)), a, b)


def high_product(x: ir.Expr, y: ir.Expr, saved: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    """The upper word of the whole product of two U64."""
    (x0, x1), (y0, y1) = ((op("and", each, 0xFFFFFFFF), op("shr", each, 32)) for each in (x, y))
    first = saved(op("add", op("mul", x1, y0), op("shr", op("mul", x0, y0), 32)))
    second = saved(op("add", op("mul", x0, y1), op("and", first, 0xFFFFFFFF)))
    return op("add", op("mul", x1, y1), op("add", op("shr", first, 32), op("shr", second, 32)))


def count_ones(x: ir.Expr) -> ir.Expr:
    """The number of bits that are set in a value of an unsigned type."""
    ones = (1 << x.type.bits) - 1
    x = op("sub", x, op("and", op("shr", x, 1), ones // 3))
    x = op("add", op("and", x, ones // 5), op("and", op("shr", x, 2), ones // 5))
    x = op("and", op("add", x, op("shr", x, 4)), ones // 17)
    return op("shr", op("mul", x, ones // 255), x.type.bits - 8)


def count_bits(name: str, value: ir.Expr, bits: int, code: list[ir.Stmt]) -> ir.Expr:
    """Compute `ctpop`, `ctlz` or `cttz`. What the result uses several times is assigned in `code`."""
    x = cast(unsigned(value, bits), U64)
    if name == "cttz":
        x = op("and", op("and", op("not", x), op("sub", x, 1)), (1 << bits) - 1)
    x = named("bits", x, code)
    if name != "ctlz":
        return wrapped(count_ones(x), bits)
    for shift in (1, 2, 4, 8, 16, 32):
        x = named("bits", op("or", x, op("shr", x, shift)), code)
    return wrapped(op("sub", bits, count_ones(x)), bits)
