"""The operations of the IR: what they mean, and constructors that fold constants.

| Names | Meaning |
| --- | --- |
| add, sub, mul, neg, abs | integers wrap |
| div, rem | integers truncate, `MIN / -1` wraps, and a zero divisor is an error |
| floordiv, floormod | integers, by a positive divisor |
| shl, shr | the count is masked to the width |
| and, or, xor, not | bit by bit, on integers or bool |
| lt, le, eq, ne | only `ne` holds for a NaN |
| min, max | a NaN loses to a number, and of two equal values the second wins |
| cast | see `Type.convert` |
| bitcast | between an integer and a float of the same size |
| select | evaluates its condition and then only the side that is chosen |
| `CHECKED` | add, sub and mul on I64, for which an overflow is an error |
| require | its second operand, but its `failure` is raised unless the first holds |
| within | its first operand, a subscript of a slice, which must lie below the second |
| usually | its operand, which the model may assume to hold |
| apart | its operand, a test that two arrays do not overlap |
| `EXACT_MATH` | as in C |
| `LIBRARY_MATH` | as in C, to the last place: `codegen/elementary/` defines their bits |
| thread.x, block.x, grid.x (also y, z), threads | where the code is running |
| size.x (also y, z, bytes) | a block's sides and its dynamic shared memory; see `kernels` |
| any | whether its operand holds in any lane of a vector |
| shuffle | its operand in the lane whose number is this one's xor a constant; a whole block runs it |
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from polymagic.errors import FallbackWarning, Span
from polymagic.ir.nodes import Address, Array, Assign, Const, Expr, Op, Stmt, Var
from polymagic.ir.types import BOOL, F64, I64, Number, Type

COMPARISONS = ("lt", "le", "eq", "ne")
CHECKED = {"checked_add": "add", "checked_sub": "sub", "checked_mul": "mul"}
EXACT_MATH = ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma")
LIBRARY_MATH = (
    "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logb", "cbrt", "pow", "hypot",
    "sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
    "erf", "erfc", "tgamma", "lgamma", "round", "fmod", "remainder", "fdim", "nextafter", "ldexp",
)  # fmt: skip

TRUE: Expr = Const(1, BOOL)
FALSE: Expr = Const(0, BOOL)
ZERO: Expr = Const(0, I64)
ONE: Expr = Const(1, I64)


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


_ON_ANY: dict[str, Callable[..., Number]] = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "neg": operator.neg, "abs": abs,
    "lt": operator.lt, "le": operator.le, "eq": operator.eq, "ne": operator.ne,
    **dict.fromkeys(("cast", "usually", "apart"), lambda a: a),
}  # fmt: skip
_ON_FLOATS: dict[str, Callable[..., Number]] = _ON_ANY | {
    "div": lambda a, b: a / b if b else a * math.copysign(math.inf, b),
    "sqrt": lambda a: math.sqrt(a) if a >= 0 else math.nan,
}
_ON_INTEGERS: dict[str, Callable[..., Number]] = _ON_ANY | {
    "div": _quotient, "rem": lambda a, b: a - b * _quotient(a, b),
    "floordiv": operator.floordiv, "floormod": operator.mod, "min": min, "max": max,
    "and": operator.and_, "or": operator.or_, "xor": operator.xor,
    "shl": operator.lshift, "shr": operator.rshift,
}  # fmt: skip


def _compute(name: str, result: Type, operand: Type, values: Sequence[Number]) -> Number | None:
    """The value of an operation, or None if it is an error or only the target knows it."""
    if name in CHECKED:
        whole = _ON_ANY[CHECKED[name]](*values)
        return whole if result.convert(whole) == whole else None
    if name in ("require", "within"):
        holds = values[0] if name == "require" else 0 <= values[0] < values[1]
        return values[name == "require"] if holds else None
    if name == "bitcast":
        number = np.array(values[0], operand.dtype).view(result.dtype).item()
        return None if number != number else number  # a NaN's payload would be lost
    if name == "not":
        return result.convert(not values[0] if result == BOOL else ~int(values[0]))
    if name in ("shl", "shr"):
        values = [values[0], values[1] % result.bits]
    function = (_ON_FLOATS if operand.is_float else _ON_INTEGERS).get(name)
    try:
        return None if function is None else result.convert(function(*values))
    except ZeroDivisionError:
        return None


def evaluate(expr: Expr, known: Mapping[Var, Number]) -> Number | None:
    """The value of an expression, or None if it depends on memory or on an unknown variable."""
    match expr:
        case Const():
            return expr.value
        case Var():
            return known.get(expr)
        case Op("select", (cond, then, orelse)):
            chosen = evaluate(cond, known)
            return None if chosen is None else evaluate(then if chosen else orelse, known)
        case Op(name, args) if args:
            values = [value for arg in args if (value := evaluate(arg, known)) is not None]
            return _compute(name, expr.type, args[0].type, values) if len(values) == len(args) else None
    return None


def const(value: Number, type: Type = I64) -> Const:
    return Const(type.convert(value), type)


def op(name: str, *operands: Expr | int, type: Type | None = None, span: Span | None = None) -> Expr:
    """An operation, simplified. A plain number takes the type of the other operands."""
    common = I64
    for operand in operands[name == "select" :]:
        if not isinstance(operand, int):
            common = operand.type
            break
    args = tuple([const(a, common) if isinstance(a, int) else a for a in operands])
    return simplified(Op(name, args, type or (BOOL if name in COMPARISONS else common), span))


def within_range(number: Expr, type: Type) -> Expr:
    """Test with one comparison that a float fits a signed type. It fails at the type's very edge."""
    return op("lt", op("abs", number), const(type.highest, number.type))


def usually(cond: Expr, otherwise: str) -> Expr:
    """Mark a condition that the model may assume. `otherwise` says what is amiss if it does so in vain."""
    return simplified(Op("usually", (cond,), BOOL, None, (FallbackWarning, otherwise)))


def require(cond: Expr, value: Expr, error: type[Exception], message: str, span: Span | None) -> Expr:
    return simplified(Op("require", (cond, value), value.type, span, (error, message)))


def simplified(made: Op) -> Expr:
    if all(isinstance(a, Const) for a in made.args) and (number := evaluate(made, {})) is not None:
        return Const(number, made.type)
    # A pattern of a class takes several times as long to fail as one of a name.
    match made.name, made.args:
        case "require", (Const(1), result):
            return result
        case "select", (cond, Const(0, Type("b")), Const(1)):
            return op("not", cond)
        case "lt" | "le" | "eq" | "ne" as name, (Var() as a, b) if a is b and not a.type.is_float:
            return const(name in ("le", "eq"), BOOL)
        case "select", (Const(chosen), then, orelse):
            return then if chosen else orelse
        case "select", (cond, then, orelse) if (then, orelse) == (TRUE, FALSE):
            return cond
        case "cast", (value,) if value.type == made.type:
            return value
        case "cast", (Op("cast", (value,), middle),) if _passes_through(value.type, middle, made.type):
            return cast(value, made.type)
        case "not", (Op("not", (value,)),):
            return value
        case "not", (Op("eq" | "ne" as name, args),):
            return Op("ne" if name == "eq" else "eq", args, BOOL)
        case "not", (Op("lt" | "le" as name, (a, b)),) if not a.type.is_float:
            return Op("le" if name == "lt" else "lt", (b, a), BOOL)
        case "lt" | "le" as name, (Op("cast", (a,), Type("f", 64)), Const(float(limit))) if (
            a.type.is_integer and 0 <= limit < min(a.type.highest, 2**53)
        ):
            return op(name, a, math.ceil(limit) if name == "lt" else math.floor(limit))  # as in `i < 1e6`
    if made.type.is_integer:
        match made.name, made.args:
            case ("add" | "sub" | "checked_add" | "checked_sub", (a, Const(0))) | ("add", (Const(0), a)):
                return a
            case "mul", (Const(0) as zero, Var() | Op("cast", (Var(),))):
                return zero
            case ("mul" | "div" | "floordiv", (a, Const(1))) | ("mul", (Const(1), a)):
                return a
            case "add" | "sub" as last, (Op("add" | "sub" as first, (a, Const() as b)), Const() as c):
                signs = {"add": 1, "sub": -1}
                total = int(signs[first] * b.value + signs[last] * c.value)
                return op("sub", a, -total) if total < 0 else op("add", a, total)
    return made


def _passes_through(source: Type, middle: Type, result: Type) -> bool:
    """Whether a cast by way of `middle` is the same as a direct one."""
    if source.is_float or not middle.is_integer:
        return False
    return middle.holds(source) or (result.is_integer and result.bits <= middle.bits)


def cast(value: Expr, type: Type) -> Expr:
    if value.type == type and not isinstance(value, Const):
        return value
    return simplified(Op("cast", (value,), type))


def select(cond: Expr, then: Expr | int, orelse: Expr | int) -> Expr:
    return op("select", cond, then, orelse)


def differ(first: Expr, second: Expr) -> Expr:
    """Whether two values have different bits, as 0.0 and -0.0 do."""
    if first.type.is_float:
        first, second = (op("bitcast", each, type=Type("u", each.type.bits)) for each in (first, second))
    return op("ne", first, second)


def in_any_lane(cond: Expr) -> Expr:
    return cond if isinstance(cond, Const) else Op("any", (cond,), BOOL)


def all_of(conds: Iterable[Expr]) -> Expr:
    """The conjunction of some conditions, evaluated from the left and only as far as needed."""
    return functools.reduce(lambda a, b: select(a, b, FALSE), conds, TRUE)


def any_of(conds: Iterable[Expr]) -> Expr:
    return functools.reduce(lambda a, b: select(a, TRUE, b), conds, FALSE)


def fold(name: str, values: Iterable[Expr]) -> Expr:
    return functools.reduce(functools.partial(op, name), values)


def balanced(combine: Callable[[Sequence[Expr]], Expr], values: Sequence[Expr]) -> Expr:
    """Apply a fold such as `all_of` by halves, so that the result is not as deep as the values are many."""
    half = len(values) // 2
    return combine(
        values if half < 2 else [balanced(combine, part) for part in (values[:half], values[half:])]
    )


def pieces_of(end: Expr, kind: str) -> list[Expr]:
    """The values of which the end of a loop is the "min" or the "max"."""
    match end:
        case Op(name, args) if name == kind:
            return [piece for arg in args for piece in pieces_of(arg, kind)]
        case Op("add" | "sub" as name, (inner, Const() as shift)):
            return [op(name, piece, shift) for piece in pieces_of(inner, kind)]
    return [end]


def total(terms: Iterable[Expr]) -> Expr:
    return fold("add", [ZERO, *terms])


def product(factors: Iterable[Expr]) -> Expr:
    return fold("mul", [ONE, *factors])


def ceil_div(value: Expr, divisor: Expr | int) -> Expr:
    return op("floordiv", op("add", value, op("sub", divisor, 1)), divisor)


def named(name: str, value: Expr, code: list[Stmt]) -> Expr:
    """A variable that the code sets to a value, or the value itself if it is as short."""
    if isinstance(value, Const | Var):
        return value
    code.append(Assign(var := Var(name, value.type), value))
    return var


def dense(name: str, type: Type, shape: Sequence[Expr], wraps: bool = False) -> Array:
    """An array laid out in C order."""
    return Array(
        name, type, tuple(shape), tuple(product(shape[d + 1 :]) for d in range(len(shape))), wraps=wraps
    )


def reach(array: Array) -> tuple[Expr, Expr]:
    """The offset of the element that is first in memory, and the one past that of the last."""
    size = product(array.shape)
    if array.layout == "dense":
        return ZERO, size
    steps = [op("mul", op("sub", n, 1), stride) for n, stride in zip(array.shape, array.strides, strict=True)]
    low, high = (total(op(end, step, 0) for step in steps) for end in ("min", "max"))
    return low, select(op("eq", size, 0), low, op("add", high, 1))


def overlap(first: Array, second: Array) -> Expr:
    """Whether the stretches of memory that two arrays lie in have any byte in common."""
    ends = [
        [op("add", Address(a, I64), op("mul", end, a.type.size)) for end in reach(a)] for a in (first, second)
    ]
    return op("lt", op("max", ends[0][0], ends[1][0]), op("min", ends[0][1], ends[1][1]))


def extents(array: Array, index: Sequence[object]) -> tuple[Expr, ...]:
    """The extent that each subscript of an access must stay below."""
    return array.shape if len(index) == len(array.shape) else (product(array.shape),)


def offset(array: Array, index: Sequence[Expr]) -> Expr:
    """How many elements past the array's address these subscripts lead."""
    if len(index) != len(array.shape):
        return index[0]
    return total(op("mul", i, stride) for i, stride in zip(index, array.strides, strict=True))


def can_allocate(array: Array) -> Expr:
    """Whether no extent is negative, and the size in bytes is far from overflowing."""
    size = fold("mul", [cast(extent, F64) for extent in array.shape])
    return all_of([*(op("le", 0, extent) for extent in array.shape), op("lt", size, 1 << 44)])


def out_of_bounds(array: Array, rank: int, axis: int, index: int, size: int, line: int | None) -> IndexError:
    """The error for one of the `rank` subscripts of an access."""
    if array.wraps and index < 0:
        index -= size
    place = f"axis {axis} of `{array.name}`, whose length" if rank > 1 else f"`{array.name}`, whose size"
    return IndexError(
        f"{f'line {line}: ' if line else ''}index {index} is out of bounds for {place} is {size}"
    )


# The number of a CPU's threads in this call.
THREADS = Op("threads", (), I64)
