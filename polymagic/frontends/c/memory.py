"""Blocks of memory and the numbers in them: members, casts of pointers, and checked loads and stores."""

from __future__ import annotations

import abc
from dataclasses import replace

import numpy as np

from polymagic.frontends.c import types, words
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import CType, Member, PointerTo, Record
from polymagic.frontends.c.values import Block, Cell, Index, Path, Pointer, null
from polymagic.frontends.c.variables import Revised, Variables
from polymagic.ir import nodes as ir
from polymagic.ir.operations import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    const,
    dense,
    op,
    product,
    require,
    select,
    usually,
)
from polymagic.ir.types import Type

NULL_ACCESS = "a null pointer is dereferenced"


class Memory(Variables, abc.ABC):
    """The part of the C translator that finds the cell behind a pointer."""

    @abc.abstractmethod
    def pointer_cell(self, block: Block, path: Path, name: str, type: PointerTo) -> Cell: ...

    @abc.abstractmethod
    def give_type(self, block: Block, type: CType, node: Node) -> None:
        """Make a block that came as `void *` an array of what it is first cast to."""

    def lay_out(self, block: Block, type: CType, shape: Index) -> None:
        """Set a block's type and shape. Only numbers keep several dimensions."""
        if not shape and ("array", block.key) in self.revisions:
            shape = (ONE,)
        is_whole = types.is_record(type, "union") or (bool(shape) and types.is_record(type, "complex"))
        block.in_words |= isinstance(type, Record) and (is_whole or ("words", block.key) in self.revisions)
        if block.in_words and (count := type.size // types.word(type).size) > 1:
            shape = (*shape, const(count))
        block.type, block.shape = type, (product(shape),) if shape and not isinstance(type, Type) else shape

    def local(self, name: str, type: CType, shape: Index, node: Node) -> Block:
        """Declare a block that starts as zeros."""
        block = Block(name, "local", None, (), self.key(node), self.here, self.unit.span(node))
        self.lay_out(block, type, shape)
        if isinstance(type, Type):
            self.cell(block, ())
            self.code += self.declarations(block)
        else:
            self.postpone(lambda: self.declarations(block))
        return block

    def declarations(self, block: Block, lasting: bool = False) -> list[ir.Stmt]:
        declare = ir.Allocate if lasting else ir.Declare
        return [
            ir.Assign(each, const(0, each.type)) if isinstance(each, ir.Var) else declare(each, block.span)
            for each in block.storage
        ]

    def cell(self, block: Block, path: Path) -> Cell:
        if path not in block.cells:
            type, shape = block.stored(path), block.extents(path)
            name = ".".join([block.name, *(member.name for member in path if member.name)])
            name = ir.Coined(name) if isinstance(block.name, ir.Coined) else name
            if isinstance(type, PointerTo):
                block.cells[path] = self.pointer_cell(block, path, name, type)
                return block.cells[path]
            assert isinstance(type, Type)
            made: ir.Storage = dense(name, type, shape) if shape else ir.Var(name, type)
            if block.text is not None:
                made = self.statics.array(
                    block.text, name, lambda: np.frombuffer(block.text or b"", type.dtype)
                )
            block.storage.append(made)
            block.cells[path] = made
        return block.cells[path]

    def retyped(self, pointer: Pointer, type: CType | None, node: Node) -> Pointer:
        """Cast a pointer. As `void *` it stays what it was."""
        if type is None or type == pointer.type:
            return pointer
        if (block := pointer.block) is None:
            return null(type)
        if block.type is None:
            self.give_type(block, type, node)
        if pointer.type is None:
            return self.retyped(replace(pointer, type=block.type), type, node)
        if not isinstance(stored := pointer.stored, Type) and stored != type:
            if (
                isinstance(stored, PointerTo)
                and isinstance(type, PointerTo)
                and None in (stored.type, type.type)
            ):
                return pointer
            if types.holds_pointers(block.type) or block.kind == "rows":
                cause = (
                    f"`{block.name}` holds pointers or is held by them, and cannot be read as another type"
                )
                raise self.unit.error(node, cause)
            raise Revised("words", block.key)
        return self._regrained(pointer, replace(pointer, type=type, index=None), 0, node)

    def _regrained(self, old: Pointer, new: Pointer, shift: int, node: Node) -> Pointer:
        """The new pointer, at so many bytes past where the old one is."""
        position = op("add", op("mul", old.offset, old.grain), shift)
        if new.grain <= old.grain and not shift % new.grain:
            return replace(
                new, offset=op("add", op("mul", old.offset, old.grain // new.grain), shift // new.grain)
            )
        if not (offset := words.exact_quotient(position, new.grain)):
            aligned, span = op("eq", op("floormod", position, new.grain), 0), self.unit.span(node)
            offset = require(
                aligned, op("floordiv", position, new.grain), ValueError, "a pointer is not aligned", span
            )
        return replace(new, offset=offset)

    def member(self, pointer: Pointer, member: Member, node: Node) -> Pointer:
        """A pointer to a member of the struct or union that another points to."""
        self.supported(member.type, node)
        new = replace(pointer, type=member.type, shape=tuple(map(const, member.shape)), index=None)
        if pointer.block is None:
            return new
        if pointer.is_punned:
            return self._regrained(pointer, new, member.offset, node)
        return replace(new, path=(*pointer.path, member), outer=self.subscripts(pointer, node), offset=ZERO)

    def subscripts(self, pointer: Pointer, node: Node) -> Index:
        if pointer.is_in_array:
            return pointer.index or (*pointer.outer, pointer.offset)
        assert pointer.block
        name = pointer.path[-1].name if pointer.path else pointer.block.name
        self.check(op("eq", pointer.offset, 0), f"a pointer is out of bounds for `{name}`", node, IndexError)
        return pointer.outer

    def _premises(self, pointer: Pointer) -> list[tuple[ir.Expr, str]]:
        """What an access needs besides its bounds, each with the error if it does not hold."""
        assert pointer.block
        found = [(op("lt", 0, pointer.given), NULL_ACCESS)] if pointer.may_be_null else []
        if not isinstance(state := pointer.block.state, ir.Const):
            found.append(
                (op("lt", 0, state), f"`{pointer.block.name}` is used after `free`, or before `malloc`")
            )
        return found

    def guarded(self, pointer: Pointer, value: ir.Expr, node: Node) -> ir.Expr:
        """A value that may only be computed if the pointer can be followed."""
        for cond, message in reversed(self._premises(pointer)):
            value = require(cond, value, ValueError, message, self.unit.span(node))
        return value

    def check_premises(self, pointer: Pointer, node: Node) -> None:
        for cond, message in self._premises(pointer):
            self.check(cond, message, node)

    def checked_index(self, pointer: Pointer, node: Node) -> Index:
        """The subscripts for an access, which fail if the pointer is null or its block is freed."""
        assert pointer.block
        index = self.subscripts(pointer, node)
        if (table := pointer.block.table) and table.lives and table.complete:
            lives = op("lt", 0, ir.Load(table.lives, index[: len(table.shape)], self.unit.span(node)))
            if table.is_ragged:
                length = op("sub", ir.Load(table.lives, index[:-1], self.unit.span(node)), 1)
                inside = op("or", op("lt", length, 0), op("lt", index[-1], length))
                self.check(
                    inside, f"a subscript is out of bounds for its row of `{table.name}`", node, IndexError
                )
            elif table.changed_in.isdisjoint(self.loops):
                all_live = usually(op("lt", 0, table.complete), f"a row of `{table.name}` is not allocated")
                lives = select(all_live, TRUE, lives)
            self.check(lives, f"a row of `{table.name}` is used after `free`, or before `malloc`", node)
        return index and (self.guarded(pointer, index[0], node), *index[1:])

    def _word(self, pointer: Pointer, offset: ir.Expr) -> Pointer:
        return replace(pointer, type=pointer.stored, offset=offset)

    def load_number(self, pointer: Pointer, node: Node) -> ir.Expr:
        type, stored = pointer.type, pointer.stored
        assert isinstance(type, Type) and isinstance(stored, Type)
        if pointer.block is None:
            self.check(FALSE, NULL_ACCESS, node)
            return const(0, type)
        if type.size < stored.size:
            ratio = stored.size // type.size
            whole = self.load_number(self._word(pointer, words.quotient(pointer.offset, ratio)), node)
            return words.part(whole, op("floormod", pointer.offset, ratio), type)
        if type != stored:
            run = (self._word(pointer, op("add", pointer.offset, k)) for k in range(type.size // stored.size))
            return words.joined([self.load_number(each, node) for each in run], type)
        cell, index = self.cell(pointer.block, pointer.path), self.checked_index(pointer, node)
        if isinstance(cell, ir.Var):
            return self.guarded(pointer, cell, node)
        assert isinstance(cell, ir.Array)
        return ir.Load(cell, index, self.unit.span(node))

    def store_number(self, pointer: Pointer, value: ir.Expr, node: Node) -> None:
        type, stored = pointer.type, pointer.stored
        assert isinstance(type, Type) and isinstance(stored, Type)
        if pointer.block is None:
            return self.check(FALSE, NULL_ACCESS, node)
        if type.size < stored.size:
            ratio = stored.size // type.size
            at = self._word(pointer, words.quotient(pointer.offset, ratio))
            value = words.with_part(self.load_number(at, node), op("floormod", pointer.offset, ratio), value)
            return self.store_number(at, value, node)
        if type != stored:
            if (count := type.size // stored.size) > 1:
                pointer, value = self.saved_pointer(pointer, "at", node), self.saved(value, "whole", node)
            for k in range(count):
                at = self._word(pointer, op("add", pointer.offset, k))
                self.store_number(at, words.part(value, const(k), stored), node)
            return None
        assert pointer.block
        self.check_writable(pointer.block, node)
        cell, index = self.cell(pointer.block, pointer.path), self.checked_index(pointer, node)
        if isinstance(cell, ir.Var):
            self.check_premises(pointer, node)
            return self.code.append(ir.Assign(cell, value, self.unit.span(node)))
        assert isinstance(cell, ir.Array)
        return self.code.append(ir.Store(cell, index, value, self.unit.span(node)))

    def check_writable(self, block: Block, node: Node) -> None:
        if block.text is not None:
            raise self.unit.error(
                node, "a string literal cannot be changed", "Copy it into an array of `char`."
            )
        if block.is_frozen:
            raise self.global_pointers(block.name, node)

    def global_pointers(self, name: str, node: Node) -> Exception:
        cause = "global pointers that change are supported only in a call of `main`"
        return self.unit.error(node, cause, f"Make `{name}` a parameter.")
