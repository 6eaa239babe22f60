"""The memory that threads have in common: `__shared__` and `__device__` variables, and vectors in them."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from polymagic.frontends.c import types
from polymagic.frontends.c.statics import Statics
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import CType, Record
from polymagic.frontends.c.unit import Unit
from polymagic.frontends.c.values import Block, Index, Object, Place, Pointer, Row
from polymagic.frontends.c.variables import Revised, Revisions
from polymagic.frontends.cuda.cxx import Cxx
from polymagic.frontends.cuda.unit import is_marked
from polymagic.ir import nodes as ir
from polymagic.ir.kernels import DYNAMIC_BYTES
from polymagic.ir.operations import ONE, ZERO, all_of, const, op, product, select
from polymagic.ir.traverse import walk
from polymagic.ir.types import I64, Type

_VECTOR = re.compile(r"(u?(char|short|int|long|longlong)|float|double)([234])")
_WIDEST_ACCESS = 16
# The key of the dynamic shared memory, of which every `extern __shared__` array is a view.
_DYNAMIC = "extern __shared__"


def _lanes(type: CType | None) -> int:
    """The number of members of one of CUDA's vector types, or 0 for any other type."""
    found = isinstance(type, Record) and _VECTOR.fullmatch(type.name)
    return int(found[3]) if found else 0


def _has_variable_length(ctype: Any) -> bool:
    kind = types.kind(ctype)
    return kind == "VARIABLEARRAY" or (kind in types.ARRAYS and _has_variable_length(ctype.element_type))


class DeviceMemory(Cxx):
    """The part of the CUDA translator that lays out global and shared memory as nvcc does."""

    def __init__(self, unit: Unit, revisions: Revisions, statics: Statics) -> None:
        super().__init__(unit, revisions, statics)
        self.shared: list[ir.Array] = []
        self.volatile: dict[Block, None] = {}
        self._shared: dict[object, Block] = {}

    def lay_out(self, block: Block, type: CType, shape: Index) -> None:
        """Keep a struct's members together where the layout decides what an access costs."""
        block.in_words |= (
            block.kind != "local" and isinstance(type, Record) and not types.holds_pointers(type)
        )
        super().lay_out(block, type, shape)

    def _array(
        self, name: str, part: ir.Part, type: CType | None, shape: list[ir.Expr] | None, node: Node
    ) -> Pointer:
        """A pointer to an argument. Vectors are passed as an array of their members."""
        is_vector = type and _lanes(type) and not shape
        return super()._array(name, part, types.word(type) if type and is_vector else type, shape, node)

    def _is_input(self, array: ir.Array) -> bool:
        return array in self.shared or super()._is_input(array)

    def declaration(self, node: Node) -> None:
        if node.kind != "VAR_DECL" or not is_marked(node, "shared"):
            super().declaration(node)

    def lookup(self, declaration: Node, use: Node) -> Place:
        if declaration.key in self.frame.places:
            return super().lookup(declaration, use)
        if is_marked(declaration, "shared"):
            return self._in_shared_memory(declaration)
        if not (definition := self.unit.definition(declaration)):
            raise self.unit.error(use, f"`{declaration.name}` is declared but not defined in this cell")
        if not definition.type.is_const_qualified():  # so that no thread holds it in a variable of its own
            self.revisions["array", self.unit.identity(definition)] = None
        return self._global(definition, use)

    def _in_shared_memory(self, node: Node) -> Place:
        type, is_dynamic = self._element_type(node), types.kind(node.type) == "INCOMPLETEARRAY"
        shape: Index = tuple(
            map(const, types.constant_shape(types.pointee(node.type) if is_dynamic else node.type))
        )
        if types.holds_pointers(type):
            raise self.unit.error(
                node, "pointers in shared memory are not supported", "Keep subscripts there."
            )
        if _has_variable_length(node.type):
            hint = "Or declare it `extern __shared__`, and give its bytes at the launch."
            raise self.unit.error(node, f"the size of `{node.name}` must be a constant", hint)
        if (start := node.initializer) and self._entries(node, start):
            raise self.unit.error(node, "a `__shared__` variable cannot have a first value", "Assign it.")
        if (key := _DYNAMIC if is_dynamic else node.key) not in self._shared:
            self._shared[key] = block = Block(node.name, "static", None, (), key, span=self.unit.span(node))
            learnt = (
                each for (how, at), each in self.revisions.items() if at == key and how.startswith("word")
            )
            word = min(filter(None, learnt), key=lambda each: each.size, default=types.word(type))
            extents = (op("floordiv", DYNAMIC_BYTES, word.size),) if is_dynamic else shape or (ONE,)
            self.lay_out(block, word if is_dynamic else type, extents)
            array = self.cell(block, ())
            assert isinstance(array, ir.Array)
            self.shared.append(array)
        start_of = self.retyped(self._shared[key].start(), type, node)
        if is_dynamic:
            return Row(start_of.shaped(shape), ZERO)
        index = (ZERO,) if isinstance(type, Type) else None
        return Row(replace(start_of, shape=shape[1:], index=index), shape[0]) if shape else Object(start_of)

    def retyped(self, pointer: Pointer, type: CType | None, node: Node) -> Pointer:
        """Cast a pointer. Dynamic shared memory that is declared as bytes takes the first wider type."""
        is_bytes = (
            pointer.block and pointer.block.key == _DYNAMIC and pointer.stored and pointer.stored.size == 1
        )
        is_first = all(key != _DYNAMIC for _, key in self.revisions)
        if is_bytes and is_first and type and types.word(type).size > 1:
            raise Revised("word", _DYNAMIC, type=types.word(type))
        return super().retyped(pointer, type, node)

    def place(self, node: Node) -> Place:
        """As in C, but a subscript that loads is evaluated once, even if the element is read and written."""
        if isinstance(place := super().place(node), Object) and (at := place.at).block:
            if node.type.is_volatile_qualified():
                self.volatile[at.block] = None
            if any(isinstance(each, ir.Load) for each in walk(at.index or at.offset)):
                if not at.index:
                    return Object(self.saved_pointer(at, "index", node))
                return Object(replace(at, index=tuple(self.saved(each, "index", node) for each in at.index)))
        return place

    def store_number(self, pointer: Pointer, value: ir.Expr, node: Node) -> None:
        """Store a number. A part of a word would have to be stored with the rest, which others may write."""
        block, stored = pointer.block, pointer.stored
        if block and block.kind != "local" and stored and value.type.size < stored.size:
            if block.key == _DYNAMIC:
                raise Revised(f"word of {value.type.size}", _DYNAMIC, type=Type("u", 8 * value.type.size))
            cause = f"a store to a part of an element of `{block.name}` is not supported in a kernel"
            raise self.unit.error(node, cause, "Declare it with the narrower type.")
        super().store_number(pointer, value, node)

    def copy(self, target: Pointer, source: Pointer, node: Node, first: bool = False) -> None:
        """Copy an object. An aligned vector goes to or from common memory in one access."""
        if self._is_packed(source):
            staged = self._staged(source, node)
            self._move(source, staged, node, loads=True)
            source = self.retyped(staged.start(), source.type, node)
        if not self._is_packed(target):
            return super().copy(target, source, node, first)
        staged = self._staged(target, node)
        super().copy(self.retyped(staged.start(), target.type, node), source, node)
        return self._move(target, staged, node, loads=False)

    def _is_packed(self, pointer: Pointer) -> bool:
        block, stored, type = pointer.block, pointer.stored, pointer.type
        is_common = block and block.kind != "local" and not pointer.shape and not pointer.outer
        is_vector = _lanes(type) in (2, 4) and isinstance(stored, Type) and stored.kind != "b"
        return bool(is_common and is_vector and type and stored and stored.size <= type.size)

    def _staged(self, pointer: Pointer, node: Node) -> Block:
        """A thread's own words for a vector that is on its way."""
        assert pointer.type and pointer.stored
        return self.local("vector", pointer.stored, (const(pointer.type.size // pointer.stored.size),), node)

    def _move(self, vector: Pointer, staged: Block, node: Node, loads: bool) -> None:
        assert vector.block and vector.type
        pointer = self.saved_pointer(self.retyped(vector, vector.stored, node), "at", node)
        array, own, span = self.cell(vector.block, ()), self.cell(staged, ()), self.unit.span(node)
        assert isinstance(array, ir.Array) and isinstance(own, ir.Array)
        self.check_premises(pointer, node)
        size, alignment = array.type.size, min(vector.type.size, _WIDEST_ACCESS)
        count, first = vector.type.size // size, pointer.offset
        address = op("add", ir.Address(array, I64), op("mul", first, size))
        aligned, last = op("eq", op("and", address, alignment - 1), 0), op("add", first, count - 1)
        inside = all_of([op("le", 0, first), op("lt", last, product(array.shape))])
        words = [ir.Var("word", array.type) for _ in range(count)]
        places = [(op("add", first, k),) for k in range(count)]
        moves: list[ir.Stmt] = [
            ir.Assign(word, ir.Load(array, at, span, False))
            if loads
            else ir.Store(array, at, word, span, False)
            for word, at in zip(words, places, strict=True)
        ]
        lanes = alignment // size
        pieces = [tuple(moves[k : k + lanes]) for k in range(0, count, lanes)]
        misaligned = (
            f"a `{getattr(vector.type, 'name', '')}` in `{array.name}` is not aligned to {alignment} bytes"
        )
        fault = (
            ir.Assign(words[0], ir.Load(array, (select(op("le", 0, first), last, first),), span)),
            ir.Check(aligned, ValueError, misaligned, span),
        )
        self.code += (ir.Assign(word, ir.Load(own, (const(k),), span)) for k, word in enumerate(words))
        packed = tuple(ir.Packed(piece) if piece[1:] else piece[0] for piece in pieces)
        self.code.append(ir.If(all_of([inside, aligned]), packed, fault))
        self.code += (ir.Store(own, (const(k),), word, span) for k, word in enumerate(words) if loads)
