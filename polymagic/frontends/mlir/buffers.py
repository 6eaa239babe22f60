"""Bufferisation: gives tensors memory, and updates one in place where nothing will read its old value.

A tensor of rank 0 is a scalar. Any other is a `Formula` for its elements, or is stored as a `Tensor`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from polymagic.frontends.common.views import Index
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.mlir.builder import Builder, mixed
from polymagic.frontends.mlir.unit import Node, Unit, dense_values, walk
from polymagic.frontends.mlir.values import DYNAMIC, Formula, Memref, Tensor, Value, is_tensor, scalar_type
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, const, dense, op
from polymagic.ir.types import Type

_DEEPEST_FORMULA = 24


@dataclass
class _Cursor:
    """How far a block has been read, and the position of the last use in it of each of its own values.

    A use within an operation's regions counts as half a step later, as it may come again.
    """

    last: dict[Any, float]
    position: int = 0


class Buffers(Builder):
    """The part of the MLIR translator that stores tensors. Those in `pinned` are not updated in place."""

    def __init__(self, unit: Unit) -> None:
        super().__init__(unit)
        self.pinned: list[Value] = []
        self._own: set[ir.Array] = set()
        self._cursors: list[_Cursor] = []

    def operations(self, block: Any) -> Iterator[Node]:
        """Go through a block, and keep track of the tensors that are still to be used."""
        nodes, cursor = [each.operation for each in block.operations], _Cursor({})
        for position, node in enumerate(nodes if self.unit.has_tensors else ()):
            cursor.last |= dict.fromkeys(node.operands, position)
            cursor.last |= {each: position + 0.5 for inner in walk(node) for each in inner.operands}
        own = {*block.arguments, *(result for node in nodes for result in node.results)}
        cursor.last = {value: last for value, last in cursor.last.items() if value in own}
        for node in nodes if self.unit.has_tensors else ():  # from an earlier call of this function
            for inner in (node, *walk(node)):
                for result in inner.results:
                    self.values.pop(result, None)
        self._cursors.append(cursor)
        for cursor.position, node in enumerate(nodes):
            if node is nodes[-1]:  # the terminator, after which the caller does not come back
                self._cursors.pop()
            yield node

    def _is_needed(self, array: ir.Array, others: Sequence[Value]) -> bool:
        """Whether some of `others`, or a tensor that is used after this operation, reads an array."""
        later = (
            self.values.get(value)
            for cursor in self._cursors
            for value, last in cursor.last.items()
            if last > cursor.position
        )
        return any(array in reads(each) for each in (*self.pinned, *others, *later))

    def buffer(self, shape: Index, type: Type) -> Tensor:
        array = dense(self.unique(self.name), type, [self.saved(n) for n in shape] or [ONE])
        self.code.append(ir.Declare(array, self.span, zeroed=False))
        self._own.add(array)
        return Tensor.of(array, len(shape))

    def filled(self, shape: Index, type: Type, element: Callable[[Index], ir.Expr]) -> Tensor:
        """A new tensor, with each element computed."""
        self.fill(made := self.buffer(shape, type), element)
        return made

    def fill(self, target: Memref, element: Callable[[Index], ir.Expr]) -> None:
        self.each_element(target.shape, lambda index: self.store(target, index, element(index)))

    def formula(self, value: Value) -> Formula:
        """Any tensor, as a way to get its elements."""
        if isinstance(value, Formula):
            return value
        if isinstance(value, Memref):
            return Formula(value.shape, value.array.type, lambda index: self.load(value, index), reads(value))
        return Formula((), value.type, lambda index: value)

    def copied(self, value: Value) -> Tensor:
        source = self.formula(value)
        return self.filled(source.shape, source.type, source.element)

    def reused(self, operand: Any) -> Formula:
        """A tensor whose elements will each be read many times, so that none is computed again."""
        source = self.formula(self.values[operand])
        return self.formula(self.copied(source)) if source.computes else source

    def memref(self, operand: Any) -> Memref:
        value = self.values[operand]
        return value if isinstance(value, Memref) else self.copied(value)

    def writable(self, node: Node, position: int) -> Tensor:
        """An operand that is to be updated: itself if this is its last use, and otherwise a copy."""
        others = [self.values[each] for each in node.operands]
        value = others.pop(position)
        is_own = isinstance(value, Tensor) and value.whole and value.array in self._own
        if isinstance(value, Tensor) and is_own and not self._is_needed(value.array, others):
            return value
        return self.copied(value)

    def returnable(self, value: Tensor, taken: set[ir.Array]) -> Tensor:
        """A tensor as an array that is the caller's alone."""
        return value if value.whole and value.array in self._own - taken else self.copied(value)

    def bound(self, result: Any, value: Value) -> Value:
        """What an operation's result stands for from now on."""
        if isinstance(value, ir.Expr):
            return self.saved(value)
        if not is_tensor(result.type):
            return value
        if not value.shape:
            return self.saved(self.formula(value).element(()))
        if isinstance(value, Memref):
            return Tensor(value.name, value.array, value.shape, value.locate, value.whole)
        users = [use.owner.operation for use in result.uses]
        here = result.owner.operation.parent
        stays = all(
            user.name.startswith(("stablehlo.", "chlo.")) and user.name not in _STORING for user in users
        )
        once = len(users) <= 1 and all(user.parent == here for user in users)
        keeps = stays and (once or not value.computes) and value.depth < _DEEPEST_FORMULA
        return value if keeps else self.copied(value)

    def constant(self, attribute: Any, type: Any) -> Value:
        element, values = scalar_type(type), dense_values(attribute, scalar_type(type))
        if not values.ndim:
            number = const(values.item(), element)
            return Formula(static_shape(type), element, lambda index: number)
        if attribute not in self.unit.constants:
            self.unit.constants[attribute] = array = self.array(self.name, type, iter(())).array
            self.unit.statics[array] = np.array(values)
        return Tensor.of(self.unit.constants[attribute], type.rank)

    def variable(self, name: str, type: Any) -> Value:
        if not is_tensor(type):
            return super().variable(name, type)
        return (
            self.buffer(static_shape(type), scalar_type(type))
            if type.rank
            else ir.Var(name, scalar_type(type))
        )

    def parameter(self, name: str, type: Any) -> Value:
        if is_tensor(type) and not type.rank:
            return ir.Var(name, scalar_type(type))
        value = super().variable(name, type)
        return Tensor.of(value.array, type.rank) if is_tensor(type) and isinstance(value, Memref) else value

    def move(self, targets: Sequence[Value], values: Sequence[Value]) -> None:
        pairs = list(zip(targets, values, strict=True))
        copies = [
            (target, value)
            for target, value in pairs
            if isinstance(target, Tensor)
            and not (isinstance(value, Tensor) and value.whole and value.array is target.array)
        ]
        changed = {target.array for target, _ in copies}
        sources = [self.formula(self.copied(v) if changed & reads(v) else v) for _, v in copies]
        for (target, _), source in zip(copies, sources, strict=True):
            self.same_shape(target.shape, source.shape, f"the shape of `{target.name}` changes")
            self.fill(target, source.element)
        rest = [pair for pair in pairs if not isinstance(pair[0], Tensor)]
        super().move([target for target, _ in rest], [value for _, value in rest])

    def same_shape(self, first: Index, second: Index, message: str) -> None:
        for pair in zip(first, second, strict=True):
            self.check(op("eq", *pair), message)

    @contextmanager
    def pinning(self, values: Sequence[Value]) -> Iterator[None]:
        before, self.pinned = self.pinned, [*self.pinned, *values]
        yield
        self.pinned = before


# These hand their operands to other code, which expects them to be stored.
_STORING = ("stablehlo.return", "stablehlo.composite", "stablehlo.optimization_barrier")


def reads(value: Value | None) -> frozenset[ir.Array]:
    if isinstance(value, Formula):
        return value.reads
    return frozenset([value.array] if isinstance(value, Memref) else [])


def static_shape(type: Any) -> tuple[ir.Expr, ...]:
    if DYNAMIC in type.shape:
        raise Refusal(f"this needs a tensor of a fixed shape, not `{type}`", "Export it for one shape.")
    return tuple(mixed(type.shape, iter(())))


def view_of(source: Formula, shape: Index, below: Callable[[Index], Index]) -> Formula:
    """A tensor with the elements of another, in other places."""
    return replace(
        source, shape=tuple(shape), element=lambda index: source.element(below(index)), depth=source.depth + 1
    )
