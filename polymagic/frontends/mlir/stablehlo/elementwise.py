"""StableHLO's operations on each element. Where it leaves a result open, that is XLA's."""

from __future__ import annotations

from collections.abc import Sequence

from polymagic.frontends.common import signless
from polymagic.frontends.common.views import Index
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.mlir import arithmetic
from polymagic.frontends.mlir.control import Control
from polymagic.frontends.mlir.stablehlo.attributes import keyword
from polymagic.frontends.mlir.unit import Node
from polymagic.frontends.mlir.values import Formula, scalar_type
from polymagic.ir import nodes as ir
from polymagic.ir.operations import cast, const, op, select
from polymagic.ir.types import BOOL, Type

_DIRECT = {
    "add": "add", "subtract": "sub", "multiply": "mul", "divide": "div", "remainder": "fmod", "negate": "neg",
    "exponential": "exp", "exponential_minus_one": "expm1", "log_plus_one": "log1p", "power": "pow",
    "sine": "sin", "cosine": "cos", "round_nearest_even": "rint", "round_nearest_afz": "round",
    **{n: n for n in "abs and or xor not select sqrt cbrt log tan tanh atan2 floor ceil".split()},
    **{n: n for n in "asin acos atan sinh cosh asinh acosh atanh erf erfc lgamma".split()},
}  # fmt: skip
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "shr", "shift_right_arithmetic": "shr"}
_COUNTS = {"popcnt": "ctpop", "count_leading_zeros": "ctlz"}
_OTHERS = "maximum minimum clamp compare convert bitcast_convert sign rsqrt logistic square is_finite"
NAMES = {*_DIRECT, *_SHIFTS, *_COUNTS, *_OTHERS.split()}


def formula(b: Control, node: Node, name: str) -> Formula:
    sources, type, span = [b.formula(b.values[each]) for each in node.operands], node.result.type, b.span
    shape, own_name = max((each.shape for each in sources), key=len), b.name
    if name == "bitcast_convert" and sources[0].type.bits != scalar_type(type).bits:
        raise Refusal("a `bitcast_convert` between types of different widths is not supported")
    for source in sources:
        b.same_shape(shape[: len(source.shape)], source.shape, "the operands differ in shape")

    def element(index: Index) -> ir.Expr:
        args = [each.element(index[: len(each.shape)]) for each in sources]
        outer, b.span, b.name = (b.span, b.name), span, own_name
        value = b.saved(_compute(b, node, name, [b.saved(arg) for arg in args], scalar_type(type)))
        b.span, b.name = outer
        return value

    reads = frozenset(array for each in sources for array in each.reads)
    return Formula(shape, scalar_type(type), element, reads, True, 1 + max(each.depth for each in sources))


def combined(name: str, x: ir.Expr, y: ir.Expr) -> ir.Expr:
    """The `add`, `mul`, `max` or `min` of two values of any one type."""
    if x.type == BOOL:
        return op("or" if name in ("add", "max") else "and", x, y)
    return signless.extreme(name, x, y) if x.type.is_float and name in ("max", "min") else op(name, x, y)


def _compute(b: Control, node: Node, name: str, args: Sequence[ir.Expr], type: Type) -> ir.Expr:
    x, y = args[0], args[-1]
    match name:
        case "add" | "multiply" | "maximum" | "minimum":
            return combined(name[:3], x, y)
        case "clamp":
            return combined("min", b.saved(combined("max", args[1], x)), y)
        case "compare":
            return _compared(
                keyword(node, "comparison_direction").lower(), keyword(node, "compare_type"), x, y
            )
        case "convert":
            return op("ne", x, 0) if type == BOOL and x.type != BOOL else cast(x, type)
        case "bitcast_convert":
            return signless.reinterpreted(x, type)
        case "sign":
            return select(op("lt", 0, x), const(1, type), select(op("lt", x, 0), const(-1, type), x))
        case "logistic":
            return op("div", 1, op("add", 1, op("exp", op("neg", x))))
        case "square":
            return op("mul", x, x)
        case "rsqrt" | "is_finite":
            return arithmetic.compute(name.replace("_", ""), args, type, b.span) or x
        case "divide" | "remainder" if type.is_integer:
            result = op(
                name[:3], x, y if isinstance(y, ir.Const) and y.value else select(op("eq", y, 0), 1, y)
            )
            return select(op("eq", y, 0), const(-1, type) if name == "divide" else x, result)
        case "power" if type.is_integer:
            vanishes = op("and", op("lt", y, 0), op("eq", x, 0))
            base, exponent = (
                select(vanishes, 1, x),
                signless.unsigned(y, type.bits) if type.kind == "u" else y,
            )
            wide = [cast(each, Type("i", 64)) if type.kind == "u" else each for each in (base, exponent)]
            return select(vanishes, 0, cast(arithmetic.power(wide[0], wide[1], b.saved, b.span), type))
        case _ if name in _SHIFTS:
            is_signed, count = name.endswith("arithmetic"), signless.unsigned(y, type.bits)
            value = signless.read(x, type.bits, not is_signed)
            beyond = op("shr", value, type.bits - 1) if is_signed else const(0, value.type)
            shifted = op(_SHIFTS[name], value, cast(count, value.type))
            return cast(select(op("lt", count, type.bits), shifted, beyond), type)
        case _ if name in _COUNTS:
            return cast(signless.count_bits(_COUNTS[name], x, type.bits, b.code), type)
    return op(_DIRECT[name], *args)


def _compared(direction: str, kind: str, x: ir.Expr, y: ir.Expr) -> ir.Expr:
    if x.type == BOOL or (kind == "TOTALORDER" and x.type.is_float):
        x, y = _rank(x), _rank(y)
    return op({"gt": "lt", "ge": "le"}[direction], y, x) if direction[0] == "g" else op(direction, x, y)


def _rank(x: ir.Expr) -> ir.Expr:
    """An integer that is in the same order as a flag, or as a float in IEEE's total order."""
    if x.type == BOOL:
        return cast(x, Type("i", 8))
    bits = signless.reinterpreted(x, Type("i", x.type.bits))
    return select(op("lt", bits, 0), op("xor", bits, bits.type.highest), bits)
