"""The IR's operations in LLVM, on scalars or vectors, with none of LLVM's undefined cases."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from polymagic.codegen import elementary
from polymagic.codegen.llvm import calls
from polymagic.codegen.llvm.builder import FunctionBuilder, Value, literal, suffix, type_name
from polymagic.codegen.llvm.halves import BITS, rounding, widening
from polymagic.codegen.targets import Target
from polymagic.ir import halves
from polymagic.ir import nodes as ir
from polymagic.ir.operations import COMPARISONS, EXACT_MATH, LIBRARY_MATH
from polymagic.ir.types import BOOL, F16, I32, Number, Type

_FLOAT_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
# An elementary function of so few operations is emitted in place of a call.
_SHORT = 4


@dataclass
class Arithmetic:
    out: FunctionBuilder
    target: Target
    fast_math: bool

    def constant(self, value: Number, type: Type, lanes: int = 0) -> Value:
        return self.widened(Value(literal(value, type), type), lanes)

    def widened(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        vector = type_name(value.type, lanes)
        first = self.out.get(f"insertelement {vector} poison, {value}, i32 0")
        spread = self.out.get(
            f"shufflevector {vector} {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        )
        return Value(spread, value.type, lanes)

    def _instruction(self, opcode: str, a: Value, b: Value | Number, type: Type | None = None) -> Value:
        b = b if isinstance(b, Value) else self.constant(b, a.type, a.lanes)
        return Value(self.out.get(f"{opcode} {a}, {b.name}"), type or a.type, a.lanes)

    def _intrinsic(self, name: str, *args: Value, extra: str = "") -> Value:
        a = args[0]
        called = self.out.call(
            a.type_name, f"llvm.{name}.{suffix(a.type, a.lanes)}", *args, *filter(None, [extra])
        )
        return Value(called, a.type, a.lanes)

    def compare(self, name: str, a: Value, b: Value | Number) -> Value:
        if a.type.is_float:
            return self._instruction(f"fcmp {_FLOAT_PREDICATES[name]}", a, b, BOOL)
        sign = "" if name in ("eq", "ne") else "s" if a.type.kind == "i" else "u"
        return self._instruction(f"icmp {sign}{name}", a, b, BOOL)

    def choose(self, cond: Value, a: Value, b: Value) -> Value:
        return Value(self.out.get(f"select {cond}, {a}, {b}"), a.type, a.lanes)

    def apply(self, name: str, operands: Sequence[Value], type: Type) -> Value:
        """Emit an operation whose operands have all been evaluated. A divisor must not be zero."""
        lanes = max([operand.lanes for operand in operands])
        args = [self.widened(operand, lanes) for operand in operands] if lanes else list(operands)
        if wide := halves.wider(name, [arg.type for arg in args], type):
            return self._on_halves(name, args, type, wide)
        if name in LIBRARY_MATH:
            return self._elementary(name, args, operands[-1])
        if name == "select":
            return self.choose(*args)
        if name == "cast":
            return self.cast(args[0], type)
        if name == "bitcast":
            return Value(self.out.get(f"bitcast {args[0]} to {type_name(type, lanes)}"), type, lanes)
        if name == "shuffle":
            return self._shuffle(args[0], int(args[1].name))
        if name in COMPARISONS:
            return self.compare(name, *args)
        return self._on_floats(name, args) if type.is_float else self._on_integers(name, args)

    def _on_halves(self, name: str, args: Sequence[Value], type: Type, wide: Type) -> Value:
        args = [self.cast(self._of(*widening(), arg), wide) if arg.type == F16 else arg for arg in args]
        result = self.apply(name, args, wide if type == F16 else type)
        return self._of(*rounding(wide), result)._replace(type=F16) if type == F16 else result

    def _of(self, var: ir.Var, formula: ir.Expr, value: Value) -> Value:
        """Emit a formula for one value of its variable."""
        return self.formula(formula, lambda _: value._replace(type=var.type))

    def formula(self, expr: ir.Expr, value_of: Callable[[ir.Var], Value]) -> Value:
        """Emit an expression that cannot fail and reads no memory, with both sides of each choice."""
        if isinstance(expr, ir.Op):
            args = [self.formula(arg, value_of) for arg in expr.args]
            return args[0] if expr.name == "usually" else self.apply(expr.name, args, expr.type)
        assert isinstance(expr, ir.Const | ir.Var)
        return value_of(expr) if isinstance(expr, ir.Var) else self.constant(expr.value, expr.type)

    def _elementary(self, name: str, args: Sequence[Value], last: Value) -> Value:
        """Emit an elementary function. Its `last` operand is also given as it was before it was widened."""
        type = args[0].type
        powers = elementary.simple_powers(type) if name == "pow" else {}
        simple = (each for exponent, each in powers.items() if last == self.constant(exponent, type))
        routine = next(simple, None) or elementary.routine(name, type)
        if len(routine.body) > _SHORT:
            return calls.call(self.out, self.target, name, args)
        values = dict(zip(routine.parameters, args, strict=False))
        for stmt in routine.body:
            assert isinstance(stmt, ir.Assign)
            values[stmt.var] = self.formula(stmt.value, values.__getitem__)
        return self.formula(routine.result, values.__getitem__)

    def _shuffle(self, value: Value, mask: int) -> Value:
        """Emit an exchange of values between lanes, 32 bits at a time."""
        type, (intrinsic, *arguments) = value.type, self.target.shuffle
        whole = Type("u", max(32, type.bits))
        if type == F16:
            return self._shuffle(value._replace(type=BITS), mask)._replace(type=F16)
        bits = self.apply("bitcast" if type.is_float else "cast", [value], whole)
        result = self.constant(0, whole)
        for shift in range(0, whole.bits, 32):
            part = self.cast(self._instruction("lshr", bits, shift), I32)
            filled = (a.format(value=part, mask=mask, swizzle=mask << 10 | 31) for a in arguments)
            theirs = self.cast(Value(self.out.call("i32", intrinsic, *filled), Type("u", 32)), whole)
            result = self._instruction("or", result, self._instruction("shl", theirs, shift))
        return self.apply("bitcast" if type.is_float else "cast", [result], type)

    def with_overflow(self, name: str, a: Value, b: Value) -> tuple[Value, Value]:
        lanes = max(a.lanes, b.lanes)
        a, b = self.widened(a, lanes), self.widened(b, lanes)
        pair = f"{{{a.type_name}, {type_name(BOOL, lanes)}}}"
        both = self.out.call(pair, f"llvm.s{name}.with.overflow.{suffix(a.type, lanes)}", a, b)
        result, flag = (self.out.get(f"extractvalue {pair} {both}, {k}") for k in range(2))
        return Value(result, a.type, lanes), Value(flag, BOOL, lanes)

    def cast(self, value: Value, type: Type) -> Value:
        source, lanes = value.type, value.lanes
        if F16 in (source, type):
            return self.apply("cast", [value], type)
        if type == BOOL:
            return self.compare("ne", value, 0)
        if source.is_float and not type.is_float:
            sign = "s" if type.kind == "i" else "u"
            name = f"llvm.fpto{sign}i.sat.{suffix(type, lanes)}.{suffix(source, lanes)}"
            return Value(self.out.call(type_name(type, lanes), name, value), type, lanes)
        if type.is_float and not source.is_float:
            opcode = "sitofp" if source.kind == "i" else "uitofp"
        elif source.bits == type.bits:
            return Value(value.name, type, lanes)
        elif type.is_float:
            opcode = "fpext" if type.bits > source.bits else "fptrunc"
        else:
            opcode = "trunc" if type.bits < source.bits else "sext" if source.kind == "i" else "zext"
        return Value(self.out.get(f"{opcode} {value} to {type_name(type, lanes)}"), type, lanes)

    def _on_floats(self, name: str, args: Sequence[Value]) -> Value:
        a, b = args[0], args[-1]
        if name in EXACT_MATH or name == "abs":
            return self._intrinsic("fabs" if name == "abs" else name, *args)
        if name == "neg":
            return Value(self.out.get(f"fneg {a}"), a.type, a.lanes)
        if name in ("min", "max"):
            wins = self.compare("lt", a, b) if name == "min" else self.compare("lt", b, a)
            return self.choose(self._instruction("or", wins, self.compare("ne", b, b)), a, b)
        flags = " contract reassoc" if self.fast_math and name != "div" else ""
        return self._instruction(f"f{name}{flags}", a, b)

    def _on_integers(self, name: str, args: Sequence[Value]) -> Value:
        a, b = args[0], args[-1]
        signed = a.type.kind == "i"
        match name:
            case "neg":
                return self._instruction("sub", self.constant(0, a.type, a.lanes), a)
            case "not":
                return self._instruction("xor", a, 1 if a.type == BOOL else -1)
            case "abs":
                return self._intrinsic("abs", a, extra="i1 false") if signed else a
            case "min" | "max":
                return self._intrinsic(f"{'s' if signed else 'u'}{name}", a, b)
            case "shl" | "shr":
                count = self._instruction("and", b, a.type.bits - 1)
                return self._instruction("shl" if name == "shl" else "ashr" if signed else "lshr", a, count)
            case "div" | "rem" if signed:
                # The machine traps on MIN / -1, so that divisor is taken apart.
                negates = self.compare("eq", b, -1)
                result = self._instruction(
                    f"s{name}", a, self.choose(negates, self.constant(1, a.type, a.lanes), b)
                )
                return (
                    result if name == "rem" else self.choose(negates, self._on_integers("neg", [a]), result)
                )
            case "div" | "rem":
                return self._instruction(f"u{name}", a, b)
            case "floordiv":
                sign = self._instruction("ashr", a, a.type.bits - 1)
                return self._instruction(
                    "xor", self._instruction("udiv", self._instruction("xor", a, sign), b), sign
                )
            case "floormod":
                return self._instruction(
                    "sub", a, self._instruction("mul", self._on_integers("floordiv", args), b)
                )
        cannot_wrap = a.type.proved and name in ("add", "sub", "mul")
        return self._instruction(f"{name} nsw" if cannot_wrap else name, a, b)
