"""`malloc`, `free`, `memcpy` and their kind."""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator

from polymagic.frontends.c import types, words
from polymagic.frontends.c.objects import Objects
from polymagic.frontends.c.statics import Statics
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import CType
from polymagic.frontends.c.unit import Unit
from polymagic.frontends.c.values import ALLOCATED, FREED, HEAP, Block, Pointer, Scope, aspect
from polymagic.frontends.c.variables import Revisions
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, ONE, ZERO, const, op, product, select
from polymagic.ir.structure import when
from polymagic.ir.types import I64, Type


class Heap(Objects, abc.ABC):
    """The part of the C translator that allocates memory, and treats it as bytes.

    Each call of `malloc` in the text is one block, which is declared where the call is. It is allocated to
    last only if a view may point to it, or it is `returned`, so a loop's scratch memory can be private.
    """

    def __init__(self, unit: Unit, revisions: Revisions, statics: Statics) -> None:
        super().__init__(unit, revisions, statics)
        self.returned: set[Block] = set()
        self._counts: dict[Block, ir.Assign] = {}

    def allocate(self, size: ir.Expr, node: Node) -> Pointer:
        state, scope = ir.Var(ir.Coined("allocated").standing_for(HEAP), I64), Scope(None, self.loops)
        block = Block("malloc", "heap", None, (), self.key(node), scope, self.unit.span(node), state=state)
        self.sizes[block] = words.as_index(size)
        self.spare.add(state)

        def write() -> list[ir.Stmt]:
            count = [self._counts[block]] if block in self._counts else []
            lasting = block in self.returned or self._is_viewed(block)
            code = [*count, *self.declarations(block, lasting), ir.Assign(state, ALLOCATED)]
            return code + self.new_identity(block) if block in self.identities else code

        self.postpone(write)
        return block.start()

    def _is_viewed(self, block: Block) -> bool:
        return any(source is block for _, source, _ in self.rebinds)

    def give_type(self, block: Block, type: CType, node: Node) -> None:
        count = words.quotient(self.sizes[block], type.size)
        if count == ONE and not isinstance(type, Type):
            return self.lay_out(block, type, ())
        if not self.is_steady(count) or ("late", block.key) in self.revisions:
            self._counts[block] = ir.Assign(var := aspect(block.name, "size"), count)
            count = var
        return self.lay_out(block, type, (count,))

    def free(self, pointer: Pointer, node: Node) -> None:
        if (block := pointer.block) is None:
            return
        foreign, state = (
            f"`free` is given a pointer into `{block.name}` that `malloc` did not return",
            block.state,
        )
        with self.apart() as code:
            self.check(FALSE if pointer.path else op("eq", pointer.offset, 0), foreign, node)
            if block.table and not pointer.path:
                self.free_row(block.table, pointer.outer, node)
            elif isinstance(state, ir.Var):
                self.check(op("ne", state, FREED), f"double free of `{block.name}`", node)
                self.check(op("eq", state, ALLOCATED), foreign, node)
                self.code.append(ir.Assign(state, FREED))
                self.postpone(lambda: list(self._free_aliases(block)))
            else:
                self.check(FALSE, foreign, node)
        self.code += when(op("ne", pointer.given, 0), tuple(code))

    def _free_aliases(self, block: Block) -> Iterator[ir.Stmt]:
        """Mark as freed each block or view that is the same allocation at run time."""
        family = [block]
        for member in family:
            pairs = (pair for view, source, _ in self.rebinds for pair in ((view, source), (source, view)))
            family += dict.fromkeys(
                b for a, b in pairs if a is member and b not in family and b in self.identities
            )
        for other in family[1:] if block in self.identities else ():
            assert isinstance(other.state, ir.Var)
            same = op("eq", self.identities[other], self.identities[block])
            yield ir.Assign(other.state, select(same, FREED, other.state))

    def reallocate(self, old: Pointer, size: ir.Expr, node: Node) -> Pointer:
        old = self.saved_pointer(old, "old", node)
        new = self.allocate(size, node)
        if old.block and (type := old.block.type):
            old, new = self.retyped(old, type, node), self.retyped(new, type, node)
            assert old.block and new.block
            lengths = [product(each.block.shape[len(each.outer) :]) for each in (old, new) if each.block]
            count = self.saved(op("div", op("min", *lengths), new.shaped(()).step), "kept", node)
            with self.apart() as code:
                self.copy(new.shaped((count,)), old, node)
            self.code += when(op("ne", old.given, 0), tuple(code))
        self.free(old, node)
        return new

    def _typed(self, pointer: Pointer, other: CType | None, node: Node) -> Pointer:
        """A pointer to single elements: of its own type, or for untyped memory of the other."""
        type = pointer.type or (pointer.block and pointer.block.type) or other or types.BYTE
        return self.saved_pointer(self.retyped(pointer, type, node).shaped(()), "start", node)

    def _by_elements(
        self, pointers: list[Pointer], size: ir.Expr, node: Node, emit: Callable[..., None]
    ) -> None:
        """Handle so many bytes as a row of whole elements, and then any bytes that are left."""
        type, size = pointers[0].type, words.as_index(size)
        assert type
        if count := words.exact_quotient(size, type.size):
            count, rest = self.saved(count, "count", node), ZERO
        else:
            size = self.saved(size, "bytes", node)
            count, rest = op("floordiv", size, type.size), op("floormod", size, type.size)
        self.check(op("le", 0, count), "the number of bytes is negative", node)
        if count != ZERO:
            emit(*(each.shaped((count,)) for each in pointers))
        if rest == ZERO:
            return
        if all(isinstance(each.stored, Type) for each in pointers) or isinstance(rest, ir.Const):
            with self.apart() as code:
                emit(
                    *(
                        self.retyped(each.advanced(count), types.BYTE, node).shaped((rest,))
                        for each in pointers
                    )
                )
            self.code += when(op("ne", rest, 0), tuple(code))
        else:
            self.check(
                op("eq", rest, 0), "the number of bytes is not that of whole structs or pointers", node
            )

    def set_bytes(self, target: Pointer, byte: ir.Expr, size: ir.Expr, node: Node) -> Pointer:
        block, is_zero = target.block, byte == const(0, byte.type)
        is_whole = block in self.sizes and words.as_index(size) == self.sizes[block] and self.is_steady(size)
        if block and not block.type and is_zero and is_whole and self.loops == block.scope.loops:
            return target  # It is all zeros, and its type is better learnt from a later use.
        target, byte = self._typed(target, None, node), self.saved(byte, "byte", node)
        self._by_elements([target], size, node, lambda row: self.fill(row, byte, node))
        return target

    def copy_bytes(
        self, target: Pointer, source: Pointer, size: ir.Expr, node: Node, overlap: bool
    ) -> Pointer:
        """Copy memory. Where the two may `overlap`, it goes through a buffer, so both loops are parallel."""
        target = self._typed(target, source.type, node)
        source = self.retyped(self._typed(source, target.type, node), target.type, node)
        pointers = [target, source]
        if overlap:
            size = self.saved(size, "bytes", node)
            buffer = self.allocate(size, node)
            assert buffer.block and target.type
            if not words.exact_quotient(words.as_index(size), target.type.size):
                self.sizes[buffer.block] = op("add", self.sizes[buffer.block], target.type.size)
            buffer.block.name = ir.Coined("memmove")
            self.copy_bytes(buffer, source, size, node, overlap=False)
            pointers[1] = self.retyped(buffer, target.type, node)
        self._by_elements(pointers, size, node, lambda to, start: self.copy(to, start, node))
        return target
