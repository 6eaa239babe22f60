"""MLIR's arith and math dialects as operations of the IR."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from polymagic.errors import Span
from polymagic.frontends.common import signless
from polymagic.frontends.common.signless import signed, unsigned, wrapped
from polymagic.frontends.common.writer import Refusal
from polymagic.ir import nodes as ir
from polymagic.ir.operations import EXACT_MATH, LIBRARY_MATH, all_of, cast, const, op, select
from polymagic.ir.types import F64, U64, Type

_DIRECT = {
    "addf": "add", "subf": "sub", "mulf": "mul", "divf": "div", "remf": "fmod", "negf": "neg", "absf": "abs",
    "minnumf": "min", "maxnumf": "max", "andi": "and", "ori": "or", "xori": "xor", "select": "select",
    "powf": "pow", "roundeven": "rint", **{name: name for name in (*EXACT_MATH, *LIBRARY_MATH)},
}  # fmt: skip
_ON_INTEGERS = {
    "addi": "add", "subi": "sub", "muli": "mul", "divsi": "div", "remsi": "rem", "minsi": "min",
    "maxsi": "max", "shli": "shl", "shrsi": "shr", "absi": "abs",
    "divui": "div", "remui": "rem", "minui": "min", "maxui": "max", "shrui": "shr",
}  # fmt: skip
_CASTS = "extf truncf sitofp uitofp fptosi fptoui extsi extui trunci index_cast index_castui".split()
_INTEGER_PREDICATES = "eq ne slt sle sgt sge ult ule ugt uge".split()
_FLOAT_PREDICATES = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true".split()
# The operation and the starting value for each kind of reduction of `affine.parallel`.
_REDUCTIONS: dict[str, tuple[str, Callable[[Type], float]]] = {
    "addf": ("addf", lambda _: 0), "addi": ("addi", lambda _: 0), "mulf": ("mulf", lambda _: 1),
    "muli": ("muli", lambda _: 1), "andi": ("andi", lambda _: -1), "ori": ("ori", lambda _: 0),
    "xori": ("xori", lambda _: 0), "maxu": ("maxui", lambda _: 0), "minu": ("minui", lambda _: -1),
    "maxs": ("maxsi", lambda type: type.lowest), "mins": ("minsi", lambda type: type.highest),
    "maximumf": ("maximumf", lambda _: -math.inf), "minimumf": ("minimumf", lambda _: math.inf),
    "maxnumf": ("maxnumf", lambda _: math.nan), "minnumf": ("minnumf", lambda _: math.nan),
}  # fmt: skip


def compute(name: str, args: Sequence[ir.Expr], type: Type, span: Span) -> ir.Expr | None:
    """The result of an operation, named without its dialect, or None if there is no such operation."""
    a, b, bits = args[0], args[-1], args[0].type.bits
    if name in _DIRECT:
        return op(_DIRECT[name], *args, span=span)
    if name in _ON_INTEGERS:
        # A reduction of `affine.parallel` may be of a type that has a sign, such as `ui32`.
        return cast(signless.apply(_ON_INTEGERS[name], args, bits, name.endswith("ui"), span), type)
    if name in _CASTS:
        return signless.converted(a, bits, type, type.bits, as_unsigned="ui" in name)
    match name:
        case "floordivsi" | "ceildivsi" | "ceildivui":
            a, b = (signless.read(each, bits, name == "ceildivui") for each in args)
            return wrapped(_rounded_quotient(a, b, name != "floordivsi", span), bits)
        case "minimumf" | "maximumf":
            return signless.extreme(name[:3], a, b)
        case "clampf":
            return signless.extreme("max", signless.extreme("min", a, args[2]), args[1])
        case "rsqrt":
            return op("div", 1, op("sqrt", a))
        case "fpowi":
            return cast(op("pow", cast(a, F64), cast(signed(b), F64)), type)
        case "isnan":
            return op("ne", a, a)
        case "isinf" | "isfinite":
            return op("eq" if name == "isinf" else "lt", op("abs", a), const(math.inf, a.type))
        case "bitcast":
            return signless.reinterpreted(a, type)
    return None


def extended(name: str, a: ir.Expr, b: ir.Expr, saved: Callable[[ir.Expr], ir.Expr]) -> list[ir.Expr]:
    """The low part of an extended sum or product, and then its carry or its high part."""
    bits = a.type.bits
    if name == "addui_extended":
        low = saved(signless.apply("add", (a, b), bits, as_unsigned=True))
        return [low, signless.compare("ult", low, a, bits)]
    x, y = (cast(signless.read(each, bits, name == "mului_extended"), U64) for each in (a, b))
    high = op("shr", op("mul", x, y), bits)
    if bits == 64:
        high = signless.high_product(x, y, saved)
        for own, other in ((a, y), (b, x)) if name == "mulsi_extended" else ():
            high = op("sub", high, select(op("lt", own, 0), other, 0))
    return [wrapped(part, bits) for part in (op("mul", x, y), high)]


def power(base: ir.Expr, exponent: ir.Expr, saved: Callable[[ir.Expr], ir.Expr], span: Span) -> ir.Expr:
    """`math.ipowi`, by squaring. A negative exponent gives the powers of the truncated reciprocal."""
    x, n = signed(base), signed(exponent)
    x, n = (
        saved(select(op("lt", n, 0), op("div", 1, x, span=span), x)),
        saved(unsigned(op("abs", n), n.type.bits)),
    )
    result: ir.Expr = const(1, x.type)
    for bit in range(int(n.value).bit_length() if isinstance(n, ir.Const) else n.type.bits):
        x = saved(op("mul", x, x)) if bit else x
        result = saved(op("mul", result, select(op("ne", op("and", n, 1 << bit), 0), x, 1)))
    return wrapped(result, base.type.bits)


def _rounded_quotient(a: ir.Expr, b: ir.Expr, up: bool, span: Span) -> ir.Expr:
    if not up and isinstance(b, ir.Const) and b.value > 0:
        return op("floordiv", a, b)
    quotient, rest = op("div", a, b, span=span), op("rem", a, b, span=span)
    positive = op("le", 0, op("xor", rest, b))
    moves = all_of([op("ne", rest, 0), positive if up else op("not", positive)])
    return op("add" if up else "sub", quotient, cast(moves, a.type))


def compare(predicate: int, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    names = _FLOAT_PREDICATES if a.type.is_float else _INTEGER_PREDICATES
    return signless.compare(names[predicate], a, b, a.type.bits)


def reduction(kind: str, type: Type) -> tuple[str, ir.Expr]:
    if kind not in _REDUCTIONS:
        raise Refusal(f"the reduction `{kind}` is not supported")
    name, start = _REDUCTIONS[kind]
    return name, const(start(type), type)
