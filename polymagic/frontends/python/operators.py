"""Python's operators on scalars. Python's own numbers raise errors where NumPy's wrap or give NaN."""

from __future__ import annotations

import functools
import math
from dataclasses import replace

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import complexes
from polymagic.frontends.python.builder import Builder
from polymagic.frontends.python.conversions import common, in_single_precision, promoted
from polymagic.frontends.python.values import (
    PY_BOOL,
    PY_COMPLEX,
    PY_FLOAT,
    PY_INT,
    Dtype,
    Scalar,
    literal,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, all_of, any_of, cast, const, op, select, usually
from polymagic.ir.types import BOOL, F16, F64, I64, U64, Type

_BITWISE = ("and", "or", "xor", "shl", "shr")
_EXACT_INTEGERS = 1 << 53
# np.float64 is a float, so the methods of Python's complex take it.
_COMPLEX_DECIDES = PY_COMPLEX, Dtype(F64)


def _result_type(name: str, a: Dtype, b: Dtype) -> Dtype:
    dtype = PY_COMPLEX if (a, b) == _COMPLEX_DECIDES else common(a, b)
    if name == "truediv" and dtype.level < 2:
        return PY_FLOAT if dtype.weak else Dtype(F64)
    if dtype.level == 0 and name not in ("and", "or", "xor"):
        if dtype.weak:
            return PY_INT
        if name == "sub":
            raise Refusal("NumPy does not subtract booleans", "Use ^, or int().")
        return dtype if name in ("add", "mul") else Dtype(Type("i", 8))
    if (name in _BITWISE and dtype.level > 1) or (name in ("floordiv", "mod") and dtype.is_complex):
        raise Refusal(f"this operator does not take {a} and {b}")
    return dtype


def binary(b: Builder, name: str, x: Scalar, y: Scalar) -> Scalar:
    dtype = _result_type(name, x.dtype, y.dtype)
    if name == "pow":
        return _power(b, x, y, dtype)
    if dtype.type == F16 and name in ("floordiv", "mod"):
        return in_single_precision(b, lambda b, p, q: binary(b, name, p, q), (x, y), dtype)
    if name == "truediv" and dtype.weak and max(x.dtype.level, y.dtype.level) == 1:
        by_power_of_two = y.constant and int(y.constant).bit_count() == 1
        x, y = x if by_power_of_two else _exactly_float(b, x), _exactly_float(b, y)
    same = x.parts == y.parts
    x, y = promoted(b, x, dtype), promoted(b, y, dtype)
    if dtype.is_complex:
        return Scalar(_on_complex(b, name, b.kept(x), b.kept(y), dtype.weak), dtype)
    if dtype.type == BOOL:
        return Scalar((op({"add": "or", "mul": "and"}.get(name, name), x.expr, y.expr),), dtype)
    result = (_on_floats if dtype.type.is_float else _on_integers)(b, name, x.expr, y.expr, dtype.weak)
    keeps_sign = name in ("add", "mul") and (dtype.weak or dtype.type.is_float)
    return Scalar(
        (result,),
        dtype,
        nonnegative=keeps_sign and ((same and name == "mul") or (x.nonnegative and y.nonnegative)),
    )


def _exactly_float(b: Builder, x: Scalar) -> Scalar:
    """Check that an operand of integer `/` is exact as a float.

    Python divides integers exactly and rounds once, which two floats only match if they are exact.
    """
    if x.constant is not None and float(x.constant) == x.constant:
        return Scalar((const(x.constant, F64),), PY_FLOAT)
    value = b.saved(cast(x.expr, I64))
    small = all_of([op("le", -_EXACT_INTEGERS, value), op("le", value, _EXACT_INTEGERS)])
    return Scalar(
        (b.require(small, value, OverflowError, "`/` needs integers below 2**53; use float()"),), PY_INT
    )


def _nonzero(b: Builder, divisor: ir.Expr) -> ir.Expr:
    return b.require(op("ne", divisor, 0), divisor, ZeroDivisionError, "division by zero")


def _on_floats(b: Builder, name: str, x: ir.Expr, y: ir.Expr, weak: bool) -> ir.Expr:
    if name in ("add", "sub", "mul"):
        return op(name, x, y)
    y = b.saved(_nonzero(b, b.saved(y))) if weak else y
    if name == "truediv":
        return op("div", x, y)
    x, y = b.saved(x), b.saved(y)
    rest = b.saved(op("fmod", x, y))
    across = all_of([op("ne", rest, 0), op("ne", op("lt", y, 0), op("lt", rest, 0))])
    if name == "mod":
        return select(op("ne", rest, 0), select(across, op("add", rest, y), rest), op("copysign", 0, y))
    exact = b.saved(op("div", op("sub", x, rest), y))
    quotient = b.saved(select(across, op("sub", exact, 1), exact))
    whole = b.saved(op("floor", quotient))
    nearest = select(op("lt", const(0.5, x.type), op("sub", quotient, whole)), op("add", whole, 1), whole)
    return select(
        op("eq", y, 0),
        op("div", x, y),
        select(op("ne", quotient, 0), nearest, op("copysign", 0, op("div", x, y))),
    )


def _on_integers(b: Builder, name: str, x: ir.Expr, y: ir.Expr, weak: bool) -> ir.Expr:
    type = x.type
    if name in ("add", "sub", "mul"):
        return op(f"checked_{name}" if weak else name, x, y, span=b.span)
    if name in ("and", "or", "xor"):
        return op(name, x, y)
    x, y = b.saved(x), b.saved(y)
    if name in ("shl", "shr"):
        y = b.saved(b.require(op("le", 0, y), y, ValueError, "negative shift count")) if weak else y
        beyond = op("shr", x, type.bits - 1) if name == "shr" and type.kind == "i" else const(0, type)
        result = select(all_of([op("le", 0, y), op("lt", y, type.bits)]), op(name, x, y), beyond)
        if not (weak and name == "shl"):
            return result
        if isinstance(y, ir.Const) and y.value < 63:
            return op("checked_mul", x, 1 << int(y.value), span=b.span)
        result = b.saved(result)
        whole = select(op("lt", y, 64), op("eq", op("shr", result, y), x), op("eq", x, 0))
        return b.require(whole, result, OverflowError, "an integer left 64 bits")
    if type == U64:
        return select(op("eq", y, 0), 0, op("div" if name == "floordiv" else "rem", x, op("max", y, 1)))
    x, y = cast(x, I64), cast(y, I64)
    floored = op("floordiv" if name == "floordiv" else "floormod", x, y)
    if isinstance(y, ir.Const) and y.value > 0:
        return cast(floored, type)
    # Dividing by at most -2 cannot fail, whatever the divisor is where this is not chosen.
    below = op("min", y, -2)
    rest = op("rem", x, below)
    if name == "mod":
        negative = select(op("eq", y, -1), 0, select(op("lt", 0, rest), op("add", rest, y), rest))
    else:
        opposite = op("checked_sub" if weak else "sub", 0, x, span=b.span)
        negative = select(
            op("eq", y, -1), opposite, op("sub", op("div", x, below), cast(op("lt", 0, rest), I64))
        )
    other = (
        b.require(op("ne", y, 0), negative, ZeroDivisionError, "division by zero")
        if weak
        else select(op("eq", y, 0), 0, negative)
    )
    return cast(select(usually(op("lt", 0, y), "a divisor is not positive"), floored, other), type)


def _on_complex(b: Builder, name: str, x: Scalar, y: Scalar, weak: bool) -> tuple[ir.Expr, ir.Expr]:
    (p, q), (r, s) = x.parts, y.parts
    mul = functools.partial(op, "mul")
    if name == "mul":
        return op("sub", mul(p, r), mul(q, s)), op("add", mul(p, s), mul(q, r))
    if name != "truediv":
        return op(name, p, r), op(name, q, s)
    zero = all_of([op("eq", r, 0), op("eq", s, 0)])
    if weak:
        b.check(op("not", zero), ZeroDivisionError, "complex division by zero")
    # Smith's method. CPython divides by the denominator, and NumPy multiplies by its reciprocal.
    wide = b.saved(op("le", op("abs", s), op("abs", r)))
    large, small = b.saved(select(wide, r, s)), b.saved(select(wide, s, r))
    ratio = b.saved(op("div", small, large))
    denominator = b.saved(op("add", large, mul(small, ratio)))
    real = select(wide, op("add", p, mul(q, ratio)), op("add", mul(p, ratio), q))
    imaginary = select(wide, op("sub", q, mul(p, ratio)), op("sub", mul(q, ratio), p))
    if weak:
        return op("div", real, denominator), op("div", imaginary, denominator)
    scale = b.saved(op("div", 1, denominator))
    first, second = (
        select(zero, op("div", own, op("abs", r)), mul(top, scale))
        for own, top in ((p, real), (q, imaginary))
    )
    return first, second


def _power(b: Builder, x: Scalar, y: Scalar, dtype: Dtype) -> Scalar:
    count = y.constant
    if dtype == PY_INT and count is not None and count < 0:
        dtype = PY_FLOAT
    base = b.kept(promoted(b, x, dtype))
    if count is not None and count == int(count) and (count == 2 or (dtype.level != 2 and 0 <= count < 100)):
        result = promoted(b, literal(1), dtype) if not count or (dtype.is_complex and dtype.weak) else None
        square = base
        for place in range(int(count).bit_length()):
            square = b.kept(binary(b, "mul", square, square)) if place else square
            if int(count) >> place & 1:
                result = square if result is None else b.kept(binary(b, "mul", result, square))
        assert result is not None
        return replace(result, parts=(finite(b, result.expr, base.expr),)) if dtype == PY_FLOAT else result
    if dtype.is_complex and not dtype.weak:
        return complexes.power(b, base, b.kept(promoted(b, y, dtype)), functools.partial(binary, b))
    if dtype.is_complex:
        raise Refusal(
            "Python's complex numbers can only be raised to a small constant whole power", "Use np.power."
        )
    exponent = b.saved(promoted(b, y, dtype).expr)
    if dtype.level == 1:
        return _integer_power(b, base, exponent)
    value = op("pow", base.expr, exponent)
    if dtype.weak:
        pole = all_of([op("eq", base.expr, 0), op("lt", exponent, 0), is_finite(exponent)])
        b.check(op("not", pole), ZeroDivisionError, "0.0 cannot be raised to a negative power")
        value = finite(
            b, defined(b, value, base.expr, exponent, message="this power is complex"), base.expr, exponent
        )
    return Scalar((value,), dtype, nonnegative=base.nonnegative and dtype.weak)  # NumPy's -0.0 ** -1 is -inf


def power_by_a_number(b: Builder, x: Scalar, y: Scalar) -> Scalar:
    """Raise an array's element to a scalar power.

    NumPy takes the root if the power is a half, which differs at -0.0 and -inf.
    """
    dtype = _result_type("pow", x.dtype, y.dtype)
    if dtype.level != 2 or y.constant not in (None, 0.5):
        return binary(b, "pow", x, y)
    x, y = b.kept(promoted(b, x, dtype)), b.kept(promoted(b, y, dtype))
    is_half = op("eq", y.expr, const(0.5, dtype.type))
    return Scalar((select(is_half, op("sqrt", x.expr), op("pow", x.expr, y.expr)),), dtype)


def _integer_power(b: Builder, base: Scalar, exponent: ir.Expr) -> Scalar:
    b.check(op("le", 0, exponent), ValueError, "an integer cannot be raised to a negative power here")
    result, square, left = (ir.Var(name, exponent.type) for name in ("power", "square", "exponent"))
    times = "checked_mul" if base.dtype.weak else "mul"
    body = (
        ir.If(op("ne", op("and", left, 1), 0), (ir.Assign(result, op(times, result, square, span=b.span)),)),
        ir.Assign(left, op("shr", left, 1)),
        ir.If(op("ne", left, 0), (ir.Assign(square, op(times, square, square, span=b.span)),)),
    )
    b.code += [
        ir.Assign(result, const(1, result.type)),
        ir.Assign(square, base.expr),
        ir.Assign(left, exponent),
    ]
    b.code.append(ir.While(op("lt", 0, left), body, ir.SourceLoop("power", b.span, hidden=True)))
    return Scalar((result,), base.dtype)


def is_finite(x: ir.Expr) -> ir.Expr:
    return op("lt", op("abs", x), const(math.inf, x.type))


def defined(b: Builder, value: ir.Expr, *args: ir.Expr, message: str = "math domain error") -> ir.Expr:
    """Check a function's result, and raise as Python does where it makes a NaN of numbers."""
    value = b.saved(value)
    return b.require(
        any_of([op("eq", value, value), *(op("ne", a, a) for a in args)]), value, ValueError, message
    )


def finite(b: Builder, value: ir.Expr, *args: ir.Expr, pole: bool = False) -> ir.Expr:
    """Check a function's result, and raise as Python does where it makes an infinity of finite numbers."""
    value = b.saved(value)
    fine = any_of(
        [op("ne", op("abs", value), const(math.inf, value.type)), *(op("not", is_finite(a)) for a in args)]
    )
    if pole:
        return b.require(fine, value, ValueError, "math domain error")
    return b.require(fine, value, OverflowError, "math range error")


def unary(b: Builder, name: str, x: Scalar) -> Scalar:
    if name == "not":
        return Scalar((op("not", x.truth),), PY_BOOL)
    dtype = PY_INT if x.dtype == PY_BOOL else x.dtype
    if (name == "invert" and dtype.level > 1) or (name != "invert" and dtype.level == 0):
        raise Refusal(f"this operator does not take {dtype}")
    if name == "neg" and x.dtype == Dtype(U64, weak=True) and x.constant is not None:
        return literal(-x.constant)
    x = promoted(b, x, dtype)
    if name == "neg" and dtype == PY_INT:
        return Scalar((op("checked_sub", 0, x.expr, span=b.span),), dtype)
    if name == "pos":
        return x
    return Scalar(tuple(op("neg" if name == "neg" else "not", part) for part in x.parts), dtype)


def compare(b: Builder, name: str, x: Scalar, y: Scalar) -> Scalar:
    """Compare two numbers by lt, le, eq or ne. Integers compare by value, whatever their types."""
    result = Dtype(BOOL, weak=(x.dtype.weak and y.dtype.weak) or (x.dtype, y.dtype) == _COMPLEX_DECIDES)
    levels = x.dtype.level, y.dtype.level
    if max(levels) < 2:
        return Scalar((_compare_integers(b, name, x.expr, y.expr),), result)
    dtype = common(x.dtype, y.dtype)
    if dtype.is_complex and name in ("lt", "le"):
        raise Refusal("complex numbers have no order", "Compare their abs() or their .real.")
    small = any(s.constant is not None and abs(s.constant) < _EXACT_INTEGERS for s in (x, y))
    if result.weak and sorted(levels) == [1, 2] and not small:
        # Python compares these exactly, so a tie of the floats is decided as integers.
        x, y = b.kept(x), b.kept(y)
        p, q = cast(x.expr, F64), cast(y.expr, F64)
        tie = all_of([op("eq", p, q), op("lt", p, const(2.0**63, F64))])
        return Scalar((select(tie, op(name, cast(x.expr, I64), cast(y.expr, I64)), op(name, p, q)),), result)
    tests = [
        op(name, p, q) for p, q in zip(promoted(b, x, dtype).parts, promoted(b, y, dtype).parts, strict=True)
    ]
    return Scalar(((any_of if name == "ne" else all_of)(tests),), result)


def _compare_integers(b: Builder, name: str, x: ir.Expr, y: ir.Expr) -> ir.Expr:
    for narrow, other in ((x, y), (y, x)):
        if narrow.type.is_integer and (
            narrow.type.holds(other.type)
            or (isinstance(other, ir.Const) and narrow.type.convert(other.value) == other.value)
        ):
            return op(name, cast(x, narrow.type), cast(y, narrow.type))
    if U64 not in (x.type, y.type):
        return op(name, cast(x, I64), cast(y, I64))
    x, y = b.saved(x), b.saved(y)
    signed = y if x.type == U64 else x
    if_negative = name == "ne" or (name != "eq" and signed is x)
    return select(op("lt", signed, 0), TRUE if if_negative else FALSE, op(name, cast(x, U64), cast(y, U64)))
