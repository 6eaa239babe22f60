"""The memory that a function of LLVM IR uses. A pointer is an array and a count of its elements.

Pointers have no element type, so an array has that of its narrowest access. It starts out as bytes,
and the function is translated again whenever an access tells more.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.errors import Span
from polymagic.frontends.common.signless import reinterpreted
from polymagic.frontends.common.views import Pointer
from polymagic.frontends.common.writer import Refusal, Writer
from polymagic.frontends.llvm.syntax import IrType
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, cast, const, dense, fold, op, usually
from polymagic.ir.types import BOOL, I64, Type

BYTE = Type("i", 8)


class Revised(Exception):
    """Raised to translate again, once something is learnt that the code so far did not know."""


@dataclass
class Knowledge:
    """What outlasts one attempt: the arrays' element types, the pointers that roam between arrays, and the
    integers that hold addresses."""

    types: dict[Hashable, Type] = field(default_factory=dict)
    roaming: set[Hashable] = field(default_factory=set)
    addresses: set[Hashable] = field(default_factory=set)


@dataclass
class Statics:
    """The memory of a module's globals, and the typed views of it that its functions have."""

    data: dict[str, NDArray[np.uint8]] = field(default_factory=dict)
    memory: dict[ir.Array, NDArray[Any]] = field(default_factory=dict)


class Memory(Writer):
    """The part of the LLVM translator that makes arrays, learns their types, and loads and stores.

    `keys` says of each array which of the `Knowledge` is about it, or about what it may point to.
    `structs` has the largest struct that it is seen to start with.
    """

    def __init__(self, knowledge: Knowledge) -> None:
        super().__init__()
        self.knowledge = knowledge
        self.span = Span(1)
        self.keys: dict[ir.Array, set[Hashable]] = {}
        self.extents: list[ir.Var] = []
        self.structs: dict[ir.Array, IrType] = {}

    def array(self, key: Hashable, name: str, size: ir.Expr | None) -> ir.Array:
        """Make a flat array of `size` bytes. With None, the caller of the function tells its size."""
        type = self.knowledge.types.get(key, BYTE)
        count: ir.Expr
        if size is None:
            self.extents.append(count := ir.Var(f"{name}_size", I64))
        else:
            count = op("floordiv", size, type.size)
        self.keys[array := dense(name, type, [count])] = {key}
        return array

    def learn(self, array: ir.Array, type: Type) -> None:
        types = self.knowledge.types
        if new := [key for key in self.keys[array] if key not in types or type.size < types[key].size]:
            types.update(dict.fromkeys(new, type))
            raise Revised

    def note_struct(self, array: ir.Array, type: IrType) -> None:
        if type.size > self.structs.setdefault(array, type).size:
            self.structs[array] = type

    def is_typed(self, array: ir.Array) -> bool:
        return self.keys[array] <= self.knowledge.types.keys()

    def share_type(self, first: ir.Array, second: ir.Array) -> None:
        for known, other in ((first, second), (second, first)):
            if self.is_typed(known) and not self.is_typed(other):
                self.learn(other, known.type)

    def _divide(self, array: ir.Array, size: ir.Expr) -> None:
        """Make a local array's elements small enough to add up to `size` bytes, since no caller sees them."""
        if isinstance(size, ir.Const) and size.value % array.type.size and array.shape[0] not in self.extents:
            self.learn(array, Type("i", 8 * (int(size.value) & -int(size.value))))

    def elements(self, array: ir.Array, count: ir.Expr, scale: int) -> ir.Expr:
        """How many of an array's elements make `count` times `scale` bytes."""
        size = array.type.size
        if scale % size == 0:
            return op("mul", count, scale // size)
        self._divide(array, total := op("mul", count, scale))
        whole = usually(
            op("eq", op("floormod", total, size), 0), f"a pointer into `{array.name}` is misaligned"
        )
        if whole == FALSE:
            raise Refusal(f"this is not a whole number of the {array.type} elements of `{array.name}`")
        if whole != TRUE:
            self.code.append(
                ir.Check(whole, ValueError, f"a pointer into `{array.name}` is misaligned", self.span)
            )
        return op("floordiv", total, size)

    def advanced(self, pointer: Pointer, count: ir.Expr, scale: int) -> Pointer:
        return pointer.advanced(self.elements(pointer.array, count, scale))

    def expect(self, pointer: Pointer, type: IrType) -> None:
        """Learn from an access of this type that is yet to be made."""
        if type.kind != "ptr":
            self._places(pointer, type.scalar, type.stored)

    def _places(self, pointer: Pointer, type: Type, size: int) -> list[tuple[ir.Expr]]:
        """The subscripts of the elements that one access touches.

        An access of `size` bytes tells of the array's type. With 0, it is a copy of one element.
        """
        if size:
            whole = size == type.size and type != BOOL
            self.learn(pointer.array, type if whole else Type("i", 8 * (size & -size)))
        return [
            (op("add", pointer.offset, k),) for k in range((size or type.size) // pointer.array.type.size)
        ]

    def load(self, pointer: Pointer, type: Type, size: int = 0) -> ir.Expr:
        parts = [ir.Load(pointer.array, index, self.span) for index in self._places(pointer, type, size)]
        if type == BOOL:
            return op("ne", op("and", parts[0], 1), 0)
        if pointer.array.type.size == type.size:
            return reinterpreted(parts[0], type)
        bits = pointer.array.type.bits
        wide = (cast(reinterpreted(part, Type("u", bits)), Type("u", type.bits)) for part in parts)
        return reinterpreted(fold("or", (op("shl", part, k * bits) for k, part in enumerate(wide))), type)

    def store(self, pointer: Pointer, value: ir.Expr, size: int = 0) -> None:
        value = cast(value, BYTE) if value.type == BOOL else value
        element, places = pointer.array.type, self._places(pointer, value.type, size)
        for k, index in enumerate(places):
            part = value
            if element.size < value.type.size:
                whole = reinterpreted(value, Type("u", value.type.bits))
                part = cast(op("shr", whole, k * element.bits), Type("u", element.bits))
            self.code.append(ir.Store(pointer.array, index, reinterpreted(part, element), self.span))

    def fill(
        self, name: str, target: Pointer, source: Pointer | ir.Expr, size: ir.Expr, hidden: bool
    ) -> None:
        """Emit the loop of a `memset`, `memcpy` or `memmove`."""
        if isinstance(source, Pointer):
            self._divide(source.array, size)
            self._divide(target.array, size)
            self.share_type(target.array, source.array)
            if source.array.type.size > target.array.type.size:
                self.learn(source.array, target.array.type)
        type = target.array.type
        self.code.append(ir.Assign(count := ir.Var("count", I64), self.elements(target.array, size, 1)))
        if name == "memmove" and isinstance(source, Pointer):
            self.code.append(ir.Declare(spare := dense("moved", type, [count]), self.span))
            self._each(ir.SourceLoop(name, self.span), Pointer(spare), source, count)
            source = Pointer(spare)
        self._each(ir.SourceLoop(name, self.span, hidden), target, source, count)

    def _each(self, loop: ir.SourceLoop, target: Pointer, source: Pointer | ir.Expr, count: ir.Expr) -> None:
        type = target.array.type
        with self.loop(loop, count) as k:
            if isinstance(source, Pointer):
                value = self.load(self.advanced(source, k, type.size), type)
            else:
                word = Type("u", type.bits)
                value = op("mul", cast(cast(source, Type("u", 8)), word), const(word.highest // 255, word))
            self.store(self.advanced(target, k, type.size), value)
