"""Reads, writes, copies and fills of whole values, whatever their type and wherever they lie."""

from __future__ import annotations

import abc
from dataclasses import replace

from polymagic.frontends.c import types, words
from polymagic.frontends.c.memory import NULL_ACCESS
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.tables import Tables
from polymagic.frontends.c.types import CType, PointerTo, Record
from polymagic.frontends.c.values import (
    Block,
    Cell,
    Complex,
    Fixed,
    Object,
    Path,
    Place,
    Pointer,
    PointerVariable,
    Row,
    Table,
    Value,
    null,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, ZERO, all_of, cast, const, op, product, require
from polymagic.ir.types import BOOL, U64, Type


class Objects(Tables, abc.ABC):
    """The part of the C translator that moves values to and from places."""

    @abc.abstractmethod
    def pointer_member(self, block: Block, path: Path, name: str, type: PointerTo) -> Cell:
        """The cell of a pointer within an argument."""

    def pointer_cell(self, block: Block, path: Path, name: str, type: PointerTo) -> Cell:
        if block.kind == "argument":
            return self.pointer_member(block, path, name, type)
        if shape := block.extents(path):
            return self.table(block, shape, name, type)
        key = block.key, tuple(member.offset for member in path)
        place = self.pointer_variable(name, key, type.type, tuple(map(const, type.shape)), block.scope)
        place.may_be_null = True
        block.storage += [place.offset, place.given]
        return place

    def pointer(self, value: Value, node: Node) -> Pointer:
        if isinstance(value, ir.Const) and not value.value:
            return null()
        if not isinstance(value, Pointer):
            raise self.unit.error(node, "a number cannot be used as a pointer")
        return value

    def truth(self, value: Value, node: Node) -> ir.Expr:
        if isinstance(value, Complex):
            return op("or", types.truth(value.real), types.truth(value.imag))
        return types.truth(value.given if isinstance(value, Pointer) else self.number(value, node))

    def converted(self, value: Value, type: CType | None, node: Node) -> Value:
        if isinstance(type, Type):
            return self.truth(value, node) if type == BOOL else cast(self.number(value, node), type)
        if isinstance(type, PointerTo):
            return self.retyped(self.pointer(value, node), type.type, node)
        if type and types.is_record(type, "complex"):
            part, imag = types.word(type), value.imag if isinstance(value, Complex) else ZERO
            return Complex(cast(self.number(value, node), part), cast(imag, part))
        if type and not (isinstance(value, Object) and value.at.type == type):
            raise self.unit.error(node, "this conversion to a struct or a union is not supported")
        return value if type else None

    def kept(self, value: Value, node: Node) -> Value:
        """A value that stays as it is now, whatever is assigned later."""
        if isinstance(value, Pointer):
            return self.saved_pointer(value, "old", node)
        if isinstance(value, Complex):
            return Complex(self.saved(value.real, "real", node), self.saved(value.imag, "imag", node))
        if isinstance(value, Object):
            return Object(self.saved_pointer(value.at, "old", node))
        return value and self.saved(value, "old", node)

    def temporary(self, node: Node, name: str, type: CType | None) -> Place | None:
        """A place for a value of this type, or None for `void`."""
        if isinstance(type, PointerTo):
            return self.declare_pointer(
                ir.Coined(f"{name}()"), type.type, tuple(map(const, type.shape)), node
            )
        if isinstance(type, Type):
            return ir.Var(name, type)
        return Object(self.local(name, type, (), node).start()) if type else None

    def read(self, place: Place, node: Node) -> Value:
        match place:
            case Object(pointer):
                return self._load(pointer, node)
            case Row(first):
                return first
            case Fixed(value):
                return value
            case PointerVariable():
                return self.read_pointer(place, node)
        return place

    def _load(self, pointer: Pointer, node: Node) -> Value:
        type = pointer.type
        if pointer.shape:
            return pointer.decayed()
        if isinstance(type, Type):
            return self.load_number(pointer, node)
        if isinstance(type, Record) and type.kind == "complex":
            return Complex(
                *(self.load_number(self.member(pointer, each, node), node) for each in type.members)
            )
        if not isinstance(type, PointerTo):
            return Object(pointer) if type else None
        cell = self._pointer_cell(pointer, node)
        if cell is None:
            return null(type.type, tuple(map(const, type.shape)))
        index = self.checked_index(pointer, node)
        if isinstance(cell, Table):
            return self.load_pointer(cell, index, node)
        value = self.pointer(self.read(cell, node), node)
        if isinstance(cell, Fixed):  # in an argument, which is one struct
            is_first, message = (
                all_of(op("eq", each, 0) for each in index),
                "only one struct with pointers was passed",
            )
            return replace(
                value, offset=require(is_first, value.offset, IndexError, message, self.unit.span(node))
            )
        return (
            replace(value, offset=self.guarded(pointer, value.offset, node)) if value.is_in_array else value
        )

    def _pointer_cell(self, pointer: Pointer, node: Node) -> Table | PointerVariable | Fixed | None:
        if pointer.block is None:
            self.check(FALSE, NULL_ACCESS, node)
            return None
        if pointer.is_punned:
            cause = f"`{pointer.block.name}` is read as several types, and so cannot hold pointers"
            raise self.unit.error(
                node, cause, "Keep pointers out of unions, of `va_arg`, and of memory that is cast."
            )
        cell = self.cell(pointer.block, pointer.path)
        assert isinstance(cell, Table | PointerVariable | Fixed)
        return cell

    def write(self, place: Place, value: Value, node: Node, first: bool = False) -> None:
        """Assign a value, which is converted to the place's type. `first` is for an initializer."""
        if isinstance(place, PointerVariable):
            self.point(place, self.retyped(self.pointer(value, node), place.type, node), node, first)
        elif isinstance(place, ir.Var):
            number = self.number(self.converted(value, place.type, node), node)
            if place in self.guessed and self.number(value, node).type.is_float:
                cause = f"`{place.name}` is an integer in the notebook, so this would drop the fraction"
                hint = f"Start from a float, as in `{place.name} = 0.0`, or write a cast."
                raise self.unit.error(node, cause, hint)
            self.code.append(ir.Assign(place, number, self.unit.span(node)))
        elif isinstance(place, Object):
            self._store(place.at, self.converted(value, place.at.type, node), node, first)
        else:
            raise self.unit.error(node, "this cannot be assigned")

    def _store(self, pointer: Pointer, value: Value, node: Node, first: bool) -> None:
        if isinstance(value, Object):
            source = self.saved_pointer(value.at, "from", node)
            self.copy(self.saved_pointer(pointer, "to", node), source, node, first)
        elif isinstance(value, Complex):
            pointer, parts = self.saved_pointer(pointer, "to", node), (value.real, value.imag)
            for member, part in zip(
                value.type.members, [self.saved(e, "part", node) for e in parts], strict=True
            ):
                self.store_number(self.member(pointer, member, node), part, node)
        elif not isinstance(value, Pointer):
            self.store_number(pointer, self.number(value, node), node)
        elif (cell := self._pointer_cell(pointer, node)) and pointer.block:
            self.check_writable(pointer.block, node)
            index = self.checked_index(pointer, node)
            if isinstance(cell, Fixed):
                cause = f"a pointer in the argument `{pointer.block.name}` cannot be changed"
                raise self.unit.error(node, cause, "Pass an array for it, and change the elements.")
            if isinstance(cell, Table):
                return self.store_pointer(cell, index, value, node)
            self.check_premises(pointer, node)
            self.point(cell, value, node, first)
        return None

    def _as_words(self, pointer: Pointer, node: Node) -> Pointer:
        assert pointer.type
        word = types.word(pointer.type)
        return self.retyped(pointer, word, node).shaped((const(pointer.type.size // word.size),))

    def copy(self, target: Pointer, source: Pointer, node: Node, first: bool = False) -> None:
        """Copy the element or the row that one pointer points to, to another of the same type."""
        type = target.type
        if target.shape:
            with self.each(product(target.shape), node) as k:
                self.copy(target.shaped(()).advanced(k), source.shaped(()).advanced(k), node)
        elif types.is_record(type, "union"):
            if types.holds_pointers(type):
                raise self.unit.error(node, "a union that holds pointers is not supported")
            self.copy(self._as_words(target, node), self._as_words(source, node), node)
        elif isinstance(type, Record):
            for member in type.members:
                self.count_statement(node)
                self.copy(self.member(target, member, node), self.member(source, member, node), node, first)
        else:
            self.write(Object(target), self._load(source, node), node, first)

    def fill(self, pointer: Pointer, byte: ir.Expr, node: Node) -> None:
        type = pointer.type
        if pointer.shape:
            with self.each(product(pointer.shape), node) as k:
                self.fill(pointer.shaped(()).advanced(k), byte, node)
        elif isinstance(type, Record) and pointer.is_punned:
            self.fill(self._as_words(pointer, node), byte, node)
        elif isinstance(type, Record):
            for member in type.members:
                self.count_statement(node)
                self.fill(self.member(pointer, member, node), byte, node)
        elif isinstance(type, Type):
            bits = op("mul", cast(cast(byte, types.BYTE), U64), U64.highest // 255)
            self.store_number(pointer, words.from_bits(bits, type), node)
        else:
            self._store(pointer, self.pointer(byte, node), node, False)
