"""The code that one translation has emitted so far, and the values that it has given to MLIR's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from polymagic.errors import Span
from polymagic.frontends.common import views
from polymagic.frontends.common.views import Index
from polymagic.frontends.common.writer import Refusal, Writer
from polymagic.frontends.entry import DEEPEST_LOOPS
from polymagic.frontends.mlir.unit import Unit
from polymagic.frontends.mlir.values import DYNAMIC, Formula, Memref, Value, is_shaped, scalar_type
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, TRUE, ZERO, const, dense, usually
from polymagic.ir.traverse import may_fail, mentioned, walk
from polymagic.ir.types import I64

_LARGEST_INLINE = 40


class Builder(Writer):
    """The part of the MLIR translator that emits assignments, loops and accesses.

    `span` is that of the operation being read, and `name` that of its result.
    """

    def __init__(self, unit: Unit) -> None:
        super().__init__()
        self.unit = unit
        self.span, self.name = Span(1), "t"
        self.values: dict[Any, Value] = {}
        self._depth = 0
        self._names: Counter[str] = Counter()

    def scalars(self, operands: Iterable[Any]) -> list[ir.Expr]:
        values = (self.values[operand] for operand in operands)
        return [value for value in values if isinstance(value, ir.Expr)]

    def memref(self, operand: Any) -> Memref:
        value = self.values[operand]
        assert isinstance(value, Memref)
        return value

    def saved(self, expr: ir.Expr) -> ir.Expr:
        """Assign an expression to a variable, unless it can be used as it is.

        Small integer expressions stay as they are: in SSA form their operands cannot change.
        """
        nodes = list(walk(expr))
        if len(nodes) <= (1 if expr.type.is_float else _LARGEST_INLINE) and not may_fail(expr):
            return expr
        self.code.append(ir.Assign(var := ir.Var(self.name, expr.type), expr, self.span))
        return var

    def check(self, cond: ir.Expr, message: str) -> None:
        if cond != TRUE:
            self.code.append(
                ir.Check(usually(cond, f"of a check: {message}"), ValueError, message, self.span)
            )

    def unique(self, name: str) -> str:
        """A name that no other array has, so that a listing or a schedule is unambiguous."""
        self._names[name] += 1
        if self._names[name] == 1:
            return name
        return ir.Coined(f"{name}.{self._names[name]}").standing_for(f"the memory of `{name}`")

    def array(self, name: str, type: Any, dynamic: Iterator[ir.Expr]) -> Memref:
        """A new array for a memref type."""
        shape = mixed(type.shape, dynamic)
        return Memref.of(dense(self.unique(name), scalar_type(type), shape or [ONE]), len(shape))

    def variable(self, name: str, type: Any) -> Value:
        """A place for a value that control flow chooses."""
        if not is_shaped(type):
            return ir.Var(name, scalar_type(type))
        sides = (f"shape{d}" if len(type.shape) > 1 else "size" for d in range(len(type.shape)))
        return self.array(name, type, (ir.Var(f"{name}_{side}", I64) for side in sides))

    def move(self, targets: Sequence[Value], values: Sequence[Value]) -> None:
        """Set variables all at once, so that they can swap."""
        pairs = [(t, v) for t, v in zip(targets, values, strict=True) if t is not v]
        changed = {storage for target, _ in pairs for storage in _storage(target)}
        for k, (target, value) in enumerate(pairs):
            if not changed.isdisjoint(_storage(value) - _storage(target)):
                pairs[k] = target, self._copy(value)
        for target, value in pairs:
            self._set(target, value)

    def _copy(self, value: Value) -> Value:
        copy: Value
        if isinstance(value, Memref):
            shape = [n if isinstance(n, ir.Const) else ir.Var("size", I64) for n in value.array.shape]
            copy = Memref.of(dense(value.name, value.array.type, shape), len(value.shape))
        else:
            copy = ir.Var("next", value.type)
        self._set(copy, value)
        return copy

    def _set(self, target: Value, value: Value) -> None:
        if not isinstance(value, Memref):
            assert isinstance(target, ir.Var) and isinstance(value, ir.Expr)
            return self.code.append(ir.Assign(target, value, self.span))
        assert isinstance(target, Memref)
        if not value.whole:
            hint = "Pass on the whole memref and the offsets, and take the view where it is used."
            raise Refusal(f"`{value.name}` is a view, which control flow cannot choose or carry", hint)
        self.code += views.rebind(target.array, value.array)

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Count one more loop around what is emitted, and refuse one too many."""
        self._depth += 1
        if self._depth > DEEPEST_LOOPS:
            raise Refusal(f"loops are nested past the limit of {DEEPEST_LOOPS}")
        yield
        self._depth -= 1

    def loops(
        self,
        ranges: Sequence[tuple[ir.SourceLoop, ir.Expr, ir.Expr, ir.Expr]],
        body: Callable[[Index], object],
        index: Index = (),
    ) -> None:
        """Emit a loop nest, given the start, the stop and the positive step of each loop."""
        if len(index) == len(ranges):
            body(index)
            return
        source, start, stop, step = ranges[len(index)]
        with self.loop(source, stop, start, step) as counter, self.nested():
            self.loops(ranges, body, (*index, counter))

    def each_element(self, shape: Index, body: Callable[[Index], object], first: int = 0) -> None:
        """Emit a loop for each dimension. They are named `d0`, `d1` and so on, from the `first`."""
        sources = (ir.SourceLoop(f"d{first + d}", self.span) for d in range(len(shape)))
        self.loops([(source, ZERO, n, ONE) for source, n in zip(sources, shape, strict=True)], body)

    def place(self, memref: Memref, index: Index) -> tuple[ir.Expr, ...]:
        """The array's subscripts for an element of a memref, checked against a view's own bounds."""
        if not memref.whole:
            pairs = zip(index, memref.shape, strict=True)
            index = [views.within(at, extent, memref.name, self.span) for at, extent in pairs]
        return memref.locate(index)

    def load(self, memref: Memref, index: Index) -> ir.Expr:
        return ir.Load(memref.array, self.place(memref, index), self.span)

    def store(self, memref: Memref, index: Index, value: ir.Expr) -> None:
        self.code.append(ir.Store(memref.array, self.place(memref, index), value, self.span))


def mixed(static: Iterable[int], dynamic: Iterator[ir.Expr]) -> list[ir.Expr]:
    """A list of sizes, offsets or strides, with the next operand in place of each `?`."""
    return [next(dynamic) if n == DYNAMIC else const(n) for n in static]


def _storage(value: Value) -> set[ir.Storage]:
    assert not isinstance(value, Formula)
    return {value.array, *mentioned(value.shape)} if isinstance(value, Memref) else mentioned(value)
