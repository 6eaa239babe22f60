"""Lowers the IR's expressions and memory accesses, with their checks."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from polymagic.codegen.abi import OVERFLOW, ZERO_DIVISOR, Failure, Slot, Tables
from polymagic.codegen.llvm.arithmetic import Arithmetic
from polymagic.codegen.llvm.builder import FunctionBuilder, ModuleBuilder, Value, memory_name, type_name
from polymagic.codegen.targets import Target
from polymagic.ir import nodes as ir
from polymagic.ir.operations import CHECKED, LIBRARY_MATH, cast, dense, extents, offset, within_range
from polymagic.ir.traverse import may_divide_by_zero, may_fail, mentioned, walk
from polymagic.ir.types import BOOL, F32, F64, I32, I64, INDEX, Type

# The subscripts that are remembered. Every assignment looks through them.
_MOST_CHECKED = 32


@dataclass
class Unit:
    """What the functions of one module share."""

    target: Target
    fast_math: bool
    builder: ModuleBuilder
    tables: Tables


@dataclass
class Vector:
    """The `Lanes` being lowered, and the slots of the variables that differ between its lanes."""

    lanes: ir.Lanes
    slots: dict[ir.Var, str]

    def varies(self, expr: ir.Expr) -> bool:
        return any(var is self.lanes.var or var in self.slots for var in mentioned(expr))


class _Subscript(NamedTuple):
    """A lowered subscript, whether it is in bounds, and what it and its extent read."""

    value: Value
    inside: Value
    reads: set[ir.Storage]


class Expressions(abc.ABC):
    """Lowers the expressions of one function. `%state` points to the slots of `abi.Slot`."""

    # If not, only the access that failed is skipped. A kernel's thread that left would keep the others
    # waiting at a barrier.
    leaves_at_failure = False

    def __init__(self, unit: Unit) -> None:
        self.unit, self.out = unit, FunctionBuilder(unit.builder, unit.target.pointer(unit.target.stack))
        self.math = Arithmetic(self.out, unit.target, unit.fast_math)
        self.state = unit.target.pointer("global")
        self.vector: Vector | None = None
        self.access_tags = ""
        self.pointer_types: dict[ir.Array, str] = {}
        self._slots: dict[ir.Storage, str] = {}
        # In straight-line code, the subscripts that were checked, each with its extent.
        self._checked: dict[tuple[ir.Expr, ir.Expr], _Subscript] | None = None

    @abc.abstractmethod
    def _load_lanes(self, load: ir.Load, vector: Vector) -> Value:
        """Load an element for each lane."""

    @abc.abstractmethod
    def _store_lanes(self, store: ir.Store, value: Value, vector: Vector) -> None:
        """Store an element for each lane."""

    def slot(self, storage: ir.Storage) -> str:
        if storage not in self._slots:
            type = type_name(storage.type) if isinstance(storage, ir.Var) else self.pointer_type(storage)
            self._slots[storage] = self.out.slot(type, storage.name)
        return self._slots[storage]

    def pointer_type(self, array: ir.Array) -> str:
        return self.pointer_types.setdefault(array, self.state)

    def base(self, array: ir.Array) -> str:
        return self.out.get(f"load {self.pointer_type(array)}, {self.out.stack} {self.slot(array)}")

    def point(self, array: ir.Array, pointer: str, type: str) -> None:
        self.pointer_types[array] = type
        self.out.do(f"store {type} {pointer}, {self.out.stack} {self.slot(array)}")

    @contextmanager
    def straight_line(self, is_straight: bool = True) -> Iterator[None]:
        """Lower code without branches, where no subscript is checked twice, or else code with some."""
        outer, self._checked = self._checked, {} if is_straight and not self.vector else None
        yield
        self._checked = outer

    def assign(self, var: ir.Var, value: Value) -> None:
        if self._checked:
            for key in [key for key, found in self._checked.items() if var in found.reads]:
                del self._checked[key]
        if self.vector and var in self.vector.slots:
            wide = self.math.widened(value, self.vector.lanes.count)
            self.out.do(f"store {wide}, {self.out.stack} {self.vector.slots[var]}")
        else:
            self.out.do(f"store {value}, {self.out.stack} {self.slot(var)}")

    def value(self, expr: ir.Expr) -> Value:
        match expr:
            case ir.Const(number, type):
                return self.math.constant(number, type)
            case ir.Var():
                return self._variable(expr)
            case ir.Address(array):
                return Value(self.out.get(f"ptrtoint ptr {self.base(array)} to i64"), I64)
            case ir.Load():
                return self._load(expr)
            case ir.Op("threads"):
                return Value(self.out.get(f"load i64, ptr {self.out.word('%state', Slot.THREADS)}"), I64)
            case ir.Op(name, ()):
                return self.math.cast(Value(self._register(*self.unit.target.registers[name]), I32), I64)
            case ir.Op("cast", (ir.Op("select", (cond, number, other)),), type) if (
                not self.vector
                and number.type in (F32, F64)
                and type.kind == "i"
                and cond == within_range(number, type)
            ):  # so there is nothing to saturate
                return self._truncated(self.value(number), type, lambda: self.value(cast(other, type)))
            case ir.Op("cast", (number,), type) if (
                number.type in (F32, F64) and type.is_integer and not self.unit.target.kernel_convention
            ):
                return self._truncated(self.value(number), type)
            case ir.Op("select", (cond, then, orelse)) if not self.vector and _must_wait((then, orelse)):
                return self._either(self.value(cond), lambda: self.value(then), lambda: self.value(orelse))
        args = [self.value(arg) for arg in expr.args]
        if expr.name in ("usually", "apart"):
            return args[0]
        if expr.name == "any":
            return self._reduced("or", args[0])
        if expr.name == "require" and expr.failure:
            self.require(args[0], Failure(*expr.failure, expr.span))
            return args[1]
        if expr.name == "within" and expr.failure:
            view = dense(expr.failure[1], I64, expr.args[1:], wraps=True)
            self._check_index(args[0], args[1], Failure(IndexError, "", expr.span, view, 1))
            return args[0]
        if expr.name in CHECKED:
            result, overflowed = self.math.with_overflow(CHECKED[expr.name], *args)
            self.require(
                self.math.apply("not", [overflowed], BOOL),
                Failure(*OVERFLOW, expr.span),
            )
            return result
        if may_divide_by_zero(expr):
            nonzero = self.math.compare("ne", args[1], 0)
            self.require(nonzero, Failure(*ZERO_DIVISOR, expr.span))
            args[1] = self.math.choose(nonzero, args[1], self.math.constant(1, expr.type, args[1].lanes))
        return self.math.apply(expr.name, args, expr.type)

    def _truncated(self, number: Value, type: Type, beyond: Callable[[], Value] | None = None) -> Value:
        """Convert a float to an integer. Past the type's range it saturates, or has the value from `beyond`.

        LLVM's own saturating conversion takes an x86 many instructions, and one lane at a time.
        """
        math, lanes, is_signed = self.math, number.lanes, type.kind == "i"
        zero, limit = math.constant(0.0, number.type, lanes), float(type.highest + 1)
        if is_signed:
            fits = math.compare("lt", math.apply("abs", [number], number.type), limit)
        else:
            fits = math.apply(
                "and", [math.compare("le", zero, number), math.compare("lt", number, limit)], BOOL
            )

        def plain() -> Value:
            return Value(
                self.out.get(f"fpto{'s' if is_signed else 'u'}i {number} to {type_name(type, lanes)}"),
                type,
                lanes,
            )

        def saturated() -> Value:
            highest, lowest, nothing = (math.constant(n, type, lanes) for n in (type.highest, type.lowest, 0))
            other = math.choose(math.compare("lt", number, zero), lowest, nothing)
            return math.choose(math.compare("lt", zero, number), highest, other)

        if lanes:
            return math.choose(fits, plain(), saturated())
        return self._either(math.apply("not", [fits], BOOL), beyond or saturated, plain, rarely=True)

    def _register(self, intrinsic: str, position: int | None) -> str:
        if position is None:
            return self.out.call("i32", intrinsic)
        type = self.unit.target.pointer("constant")
        entry = self.out.get(f"getelementptr i32, {type} {self.out.call(type, intrinsic)}, i64 {position}")
        return self.out.get(f"load i32, {type} {entry}")

    def _variable(self, var: ir.Var) -> Value:
        if self.vector and var is self.vector.lanes.var:
            count = self.vector.lanes.count
            steps = Value(f"<{', '.join(f'i64 {k}' for k in range(count))}>", I64, count)
            return self.math.apply("add", [self.value(self.vector.lanes.first), steps], I64)
        if self.vector and var in self.vector.slots:
            count = self.vector.lanes.count
            return Value(
                self.out.get(f"load {type_name(var.type, count)}, {self.out.stack} {self.vector.slots[var]}"),
                var.type,
                count,
            )
        return Value(self.out.get(f"load {type_name(var.type)}, {self.out.stack} {self.slot(var)}"), var.type)

    def _either(
        self, cond: Value, then: Callable[[], Value], orelse: Callable[[], Value], rarely: bool = False
    ) -> Value:
        out = self.out
        other, after = out.fresh("else"), out.fresh("chosen")
        out.branch(cond.name, out.fresh("then"), other, rarely)
        with self.straight_line(False):
            a, first = then(), out.label
            out.jump(after, other)
            b, second = orelse(), out.label
        out.jump(after, after)
        return Value(out.get(f"phi {a.type_name} [{a.name}, %{first}], [{b.name}, %{second}]"), a.type)

    def _reduced(self, name: str, flags: Value) -> Value:
        if not flags.lanes:
            return flags
        return Value(self.out.call("i1", f"llvm.vector.reduce.{name}.v{flags.lanes}i1", flags), BOOL)

    def require(self, holds: Value, failure: Failure, first: str = "0", second: str = "0") -> None:
        holds = self._reduced("and", holds)
        with self.out.when(self.math.apply("not", [holds], BOOL).name, rarely=True):
            number = self.unit.tables.failure(failure)
            self.out.do(f"call void @fail({self.state} %state, i64 {number}, i64 {first}, i64 {second})")
            if self.leaves_at_failure:
                self.out.jump("exit")

    def _check_index(self, index: Value, size: Value, failure: Failure) -> Value:
        inside = Value(self.out.get(f"icmp ult {index}, {size.name}"), BOOL)
        self.require(inside, failure, index.name, size.name)
        return inside

    def _element(self, array: ir.Array, position: Value) -> str:
        type, base = self.pointer_type(array), self.base(array)
        element = self.out.get(f"getelementptr inbounds {memory_name(array.type)}, {type} {base}, {position}")
        return f"{type} {element}"

    def _subscript(self, index: ir.Expr, size: Value, failure: Failure) -> tuple[Value, Value]:
        """Lower a subscript, and return it with whether it is in bounds.

        One that may count from the end does so on a cold path.
        """
        match index:
            case ir.Op("select", (ir.Op("le", (ir.Const(0), at)), same, _)) if same == at:
                out, first = self.out, self.value(at)
                hot = out.label
                with (
                    out.when(out.get(f"icmp uge {first}, {size.name}"), rarely=True),
                    self.straight_line(False),
                ):
                    inside = self._check_index(again := self.value(index), size, failure)
                    cold = out.label
                return (
                    Value(out.get(f"phi i64 [{first.name}, %{hot}], [{again.name}, %{cold}]"), I64),
                    Value(out.get(f"phi i1 [true, %{hot}], [{inside.name}, %{cold}]"), BOOL),
                )
        return (value := self.value(index)), self._check_index(value, size, failure)

    def _checked_once(self, node: ir.Load | ir.Store, axis: int, extent: ir.Expr) -> _Subscript:
        key = node.index[axis], extent
        if self._checked and key in self._checked:
            return self._checked[key]
        failure = Failure(IndexError, "", node.span, node.array, len(node.index), axis)
        found = _Subscript(*self._subscript(node.index[axis], self.value(extent), failure), mentioned(key))
        if self._checked is not None and not any(isinstance(each, ir.Array) for each in found.reads):
            self._checked[key] = found
            if len(self._checked) > _MOST_CHECKED:
                del self._checked[next(iter(self._checked))]
        return found

    def _locate(self, node: ir.Load | ir.Store) -> tuple[Value | None, Value]:
        """Lower an access to whether its subscripts are in bounds (None if certain), and its offset."""
        array, valid = node.array, None
        indices = [] if node.checked else [self.value(index) for index in node.index]
        for axis, extent in enumerate(extents(array, node.index) if node.checked else ()):
            index, inside, _ = self._checked_once(node, axis, extent)
            indices.append(index)
            if not self.leaves_at_failure:
                valid = inside if valid is None else self.math.apply("and", [valid, inside], BOOL)
        position = indices[-1]
        if len(indices) == len(array.shape) and position.type != INDEX:
            terms = [
                self.math.apply("mul", [i, self.value(s)], I64)
                for i, s in zip(indices, array.strides, strict=True)
            ]
            position = terms[0]
            for term in terms[1:]:
                position = self.math.apply("add", [position, term], I64)
        return valid, position

    def qualifier(self, array: ir.Array) -> str:
        """What stands after the opcode of an array's loads and stores."""
        return ""

    def _read(self, array: ir.Array, position: Value, lanes: int = 0, aligned: int = 1) -> Value:
        type = array.type
        pointer, load = self._element(array, position), f"load {self.qualifier(array)}"
        name = self.out.get(
            f"{load}{memory_name(type, lanes)}, {pointer}, align {type.size * aligned}{self.access_tags}"
        )
        return (
            self.math.cast(Value(name, Type("u", 8), lanes), BOOL)
            if type == BOOL
            else Value(name, type, lanes)
        )

    def _write(self, array: ir.Array, position: Value, value: Value, aligned: int = 1) -> None:
        value = self.math.cast(value, Type("u", 8)) if value.type == BOOL else value
        pointer, store = self._element(array, position), f"store {self.qualifier(array)}"
        self.out.do(f"{store}{value}, {pointer}, align {array.type.size * aligned}{self.access_tags}")

    def _load(self, load: ir.Load) -> Value:
        if self.vector and self.vector.varies(offset(load.array, load.index)):
            return self._load_lanes(load, self.vector)
        valid, position = self._locate(load)
        if valid is None:
            return self._read(load.array, position)
        return self._either(
            valid, lambda: self._read(load.array, position), lambda: self.math.constant(0, load.type)
        )

    def packed(self, moves: ir.Block) -> None:
        count, first = len(moves), moves[0]
        if isinstance(first, ir.Store):
            whole = Value("poison", first.array.type, count)
            for lane, store in enumerate(moves):
                assert isinstance(store, ir.Store)
                name = self.out.get(f"insertelement {whole}, {self.value(store.value)}, i32 {lane}")
                whole = Value(name, whole.type, count)
            return self._write(first.array, self._locate(first)[1], whole, count)
        assert isinstance(first, ir.Assign) and isinstance(first.value, ir.Load)
        whole = self._read(first.value.array, self._locate(first.value)[1], count, count)
        # Or LLVM would split the load, and leave it to the back end to join the parts again.
        whole = Value(self.out.get(f"freeze {whole}"), whole.type, count)
        for lane, load in enumerate(moves):
            assert isinstance(load, ir.Assign)
            self.assign(load.var, Value(self.out.get(f"extractelement {whole}, i32 {lane}"), whole.type))

    def store(self, store: ir.Store) -> None:
        value = self.value(store.value)
        if self.vector and self.vector.varies(offset(store.array, store.index)):
            return self._store_lanes(store, self.math.widened(value, self.vector.lanes.count), self.vector)
        if value.lanes:  # the lanes of an independent loop cannot share an element, so this never runs
            value = Value(self.out.get(f"extractelement {value}, i32 {value.lanes - 1}"), value.type)
        valid, position = self._locate(store)
        with self.out.when(valid.name) if valid else nullcontext():
            if store.atomic:
                is_unsigned = value.type.kind == "u" and store.atomic in ("min", "max")
                verb = f"u{store.atomic}" if is_unsigned else store.atomic
                self.out.get(f"atomicrmw {verb} {self._element(store.array, position)}, {value} monotonic")
            else:
                self._write(store.array, position, value)


def _must_wait(sides: tuple[ir.Expr, ...]) -> bool:
    """Whether the sides of a choice are unsafe or too costly to compute before it is made."""
    return may_fail(sides) or any(
        isinstance(node, ir.Load)
        or (isinstance(node, ir.Op) and node.name in (*LIBRARY_MATH, "floordiv", "floormod"))
        for node in walk(sides)
    )
