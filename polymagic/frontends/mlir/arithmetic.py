"""The arith and math dialects. Integers are held as signed, and each operation says how it reads them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from polymagic.errors import Span
from polymagic.frontends.writer import Refusal
from polymagic.ir import nodes as ir
from polymagic.ir.operations import (
    EXACT_MATH,
    FALSE,
    LIBRARY_MATH,
    all_of,
    any_of,
    cast,
    const,
    op,
    select,
)
from polymagic.ir.types import BOOL, F64, U64, Type

_DIRECT = {
    "addf": "add", "subf": "sub", "mulf": "mul", "divf": "div", "remf": "fmod", "negf": "neg", "absf": "abs",
    "minnumf": "min", "maxnumf": "max", "andi": "and", "ori": "or", "xori": "xor", "select": "select",
    "powf": "pow", "roundeven": "rint", **{name: name for name in (*EXACT_MATH, *LIBRARY_MATH)},
}  # fmt: skip
_SIGNED = {
    "addi": "add", "subi": "sub", "muli": "mul", "divsi": "div", "remsi": "rem", "minsi": "min",
    "maxsi": "max", "shli": "shl", "shrsi": "shr", "absi": "abs",
}  # fmt: skip
_UNSIGNED = {"divui": "div", "remui": "rem", "minui": "min", "maxui": "max", "shrui": "shr"}
_INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge".split()
_FLOAT_PREDICATES = "false eq gt ge lt le ne ord".split()
# The operation and the starting value for each kind of reduction of `affine.parallel`.
_REDUCTIONS: dict[str, tuple[str, Callable[[Type], float]]] = {
    "addf": ("addf", lambda _: 0), "addi": ("addi", lambda _: 0), "mulf": ("mulf", lambda _: 1),
    "muli": ("muli", lambda _: 1), "andi": ("andi", lambda _: -1), "ori": ("ori", lambda _: 0),
    "xori": ("xori", lambda _: 0), "maxu": ("maxui", lambda _: 0), "minu": ("minui", lambda _: -1),
    "maxs": ("maxsi", lambda type: type.lowest), "mins": ("minsi", lambda type: type.highest),
    "maximumf": ("maximumf", lambda _: -math.inf), "minimumf": ("minimumf", lambda _: math.inf),
    "maxnumf": ("maxnumf", lambda _: math.nan), "minnumf": ("minnumf", lambda _: math.nan),
}  # fmt: skip


def signed(value: ir.Expr) -> ir.Expr:
    if value.type == BOOL:
        return op("neg", cast(value, Type("i", 8)))
    return cast(value, Type("i", value.type.bits))


def unsigned(value: ir.Expr) -> ir.Expr:
    return cast(value, Type("u", max(8, value.type.bits)))


def _truncated(value: ir.Expr, type: Type) -> ir.Expr:
    return op("ne", op("and", value, 1), 0) if type == BOOL else cast(value, type)


def compute(name: str, args: Sequence[ir.Expr], type: Type, span: Span) -> ir.Expr | None:
    """The result of an operation, named without its dialect, or None if there is no such operation."""
    a, b = args[0], args[-1]
    if name in _DIRECT:
        return op(_DIRECT[name], *args, span=span)
    if name in _SIGNED:
        return _truncated(op(_SIGNED[name], *map(signed, args), span=span), type)
    if name in _UNSIGNED:
        return _truncated(op(_UNSIGNED[name], *map(unsigned, args), span=span), type)
    match name:
        case "extf" | "truncf" | "sitofp":
            return cast(a if a.type.is_float else signed(a), type)
        case "uitofp":
            return cast(unsigned(a), type)
        case "extsi" | "trunci" | "index_cast":
            return _truncated(signed(a), type)
        case "extui" | "index_castui":
            return _truncated(unsigned(a), type)
        case "fptosi" | "fptoui":
            return _truncated(cast(a, Type("i" if name == "fptosi" else "u", max(8, type.bits))), type)
        case "floordivsi" | "ceildivsi" | "ceildivui":
            read = unsigned if name == "ceildivui" else signed
            return _truncated(_rounded_quotient(read(a), read(b), name != "floordivsi", span), type)
        case "minimumf" | "maximumf":
            return _extreme(name[:3], a, b)
        case "clampf":
            return _extreme("max", _extreme("min", a, args[2]), args[1])
        case "rsqrt":
            return op("div", 1, op("sqrt", a))
        case "fpowi":
            return cast(op("pow", cast(a, F64), cast(signed(b), F64)), type)
        case "isnan":
            return op("ne", a, a)
        case "isinf" | "isfinite":
            return op("eq" if name == "isinf" else "lt", op("abs", a), const(math.inf, a.type))
        case "bitcast":
            return a if a.type == type else op("bitcast", a, type=type)
    return None


def count_bits(name: str, value: ir.Expr, saved: Callable[[ir.Expr], ir.Expr]) -> ir.Expr:
    """`ctpop`, and `ctlz` and `cttz` in terms of it."""
    bits, x = value.type.bits, cast(unsigned(value), U64)
    if name == "cttz":
        x = saved(op("and", op("and", op("not", x), op("sub", x, 1)), (1 << bits) - 1))
    for shift in (1, 2, 4, 8, 16, 32) if name == "ctlz" else ():
        x = saved(op("or", x, op("shr", x, shift)))
    for shift, mask in ((1, 0x55), (2, 0x33), (4, 0x0F)):
        low, high = (op("and", part, mask * (U64.highest // 255)) for part in (x, op("shr", x, shift)))
        x = saved(op("add", low, high))
    ones = op("shr", op("mul", x, U64.highest // 255), 56)
    return _truncated(op("sub", bits, ones) if name == "ctlz" else ones, value.type)


def extended(name: str, a: ir.Expr, b: ir.Expr, saved: Callable[[ir.Expr], ir.Expr]) -> list[ir.Expr]:
    """The low part of a sum or a product, and then its carry or its high part."""
    if name == "addui_extended":
        low = saved(_truncated(op("add", unsigned(a), unsigned(b)), a.type))
        return [low, op("lt", unsigned(low), unsigned(a))]
    x, y = (cast((signed if name == "mulsi_extended" else unsigned)(each), U64) for each in (a, b))
    high = op("shr", op("mul", x, y), a.type.bits)
    if a.type.bits == 64:
        (x0, x1), (y0, y1) = ((op("and", each, 0xFFFFFFFF), op("shr", each, 32)) for each in (x, y))
        first = saved(op("add", op("mul", x1, y0), op("shr", op("mul", x0, y0), 32)))
        second = saved(op("add", op("mul", x0, y1), op("and", first, 0xFFFFFFFF)))
        high = op("add", op("mul", x1, y1), op("add", op("shr", first, 32), op("shr", second, 32)))
        for own, other in ((a, y), (b, x)) if name == "mulsi_extended" else ():
            high = op("sub", high, select(op("lt", own, 0), other, 0))
    return [_truncated(part, a.type) for part in (op("mul", x, y), high)]


def power(base: ir.Expr, exponent: ir.Expr, saved: Callable[[ir.Expr], ir.Expr], span: Span) -> ir.Expr:
    """`math.ipowi`, by squaring. A negative exponent gives the powers of the truncated reciprocal."""
    x, n = signed(base), signed(exponent)
    x, n = saved(select(op("lt", n, 0), op("div", 1, x, span=span), x)), saved(unsigned(op("abs", n)))
    result: ir.Expr = const(1, x.type)
    for bit in range(int(n.value).bit_length() if isinstance(n, ir.Const) else n.type.bits):
        x = saved(op("mul", x, x)) if bit else x
        result = saved(op("mul", result, select(op("ne", op("and", n, 1 << bit), 0), x, 1)))
    return _truncated(result, base.type)


def _rounded_quotient(a: ir.Expr, b: ir.Expr, up: bool, span: Span) -> ir.Expr:
    if not up and isinstance(b, ir.Const) and b.value > 0:
        return op("floordiv", a, b)
    quotient, rest = op("div", a, b, span=span), op("rem", a, b, span=span)
    positive = op("le", 0, op("xor", rest, b))
    moves = all_of([op("ne", rest, 0), positive if up else op("not", positive)])
    return op("add" if up else "sub", quotient, cast(moves, a.type))


def _extreme(name: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    """A NaN wins, and -0 is less than +0."""
    negative = op("lt", op("copysign", 1, a), 0)
    tie = select(negative, a, b) if name == "min" else select(negative, b, a)
    return select(_unordered(a, b), op("add", a, b), select(op("eq", a, b), tie, op(name, a, b)))


def _unordered(a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return any_of([op("ne", a, a), op("ne", b, b)])


def _ordered(name: str, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    return op({"gt": "lt", "ge": "le"}[name], b, a) if name in ("gt", "ge") else op(name, a, b)


def compare(predicate: int, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    if not a.type.is_float:
        name = _INTEGER_PREDICATES[predicate]
        read = unsigned if name[0] == "u" else signed
        return _ordered(name[-2:], read(a), read(b))
    if predicate >= len(_FLOAT_PREDICATES):
        # ueq ... une, uno and true are the negations of one ... oeq, ord and false.
        return op("not", compare({14: 7, 15: 0}.get(predicate, 14 - predicate), a, b))
    match name := _FLOAT_PREDICATES[predicate]:
        case "false":
            return FALSE
        case "ord":
            return op("not", _unordered(a, b))
        case "ne":
            return any_of([op("lt", a, b), op("lt", b, a)])
    return _ordered(name, a, b)


def reduction(kind: str, type: Type) -> tuple[str, ir.Expr]:
    if kind not in _REDUCTIONS:
        raise Refusal(f"the reduction `{kind}` is not supported")
    name, start = _REDUCTIONS[kind]
    return name, const(start(type), type)
