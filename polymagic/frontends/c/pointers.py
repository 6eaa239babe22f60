"""Pointer variables, and the views of those that roam between blocks."""

from __future__ import annotations

import abc
from collections.abc import Iterator
from dataclasses import replace

from polymagic.frontends.c import types
from polymagic.frontends.c.memory import Memory
from polymagic.frontends.c.statics import Statics
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import CType, PointerTo, Record
from polymagic.frontends.c.unit import Unit
from polymagic.frontends.c.values import (
    ALLOCATED,
    HEAP,
    Block,
    Fixed,
    Index,
    Path,
    Pointer,
    PointerVariable,
    Scope,
    Table,
    aspect,
    null,
)
from polymagic.frontends.c.variables import Revised, Revisions
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, TRUE, ZERO, all_of, offset, op, product, select
from polymagic.ir.types import I64, Type


class Pointers(Memory, abc.ABC):
    """The part of the C translator that follows where pointers point.

    `rebinds` has each view with a block that it may be. `identities` number the allocations, so that `free`
    can find the views of one. `addresses` are set whenever their arrays move. `borrowers` are declared
    outside a loop, but so far only hold what it allocates during the same iteration. `sizes` has the
    bytes of each allocation, and `row_sizes` those of the rows that each open loop allocates.
    """

    def __init__(self, unit: Unit, revisions: Revisions, statics: Statics) -> None:
        super().__init__(unit, revisions, statics)
        self.rebinds: list[tuple[Block, Block, Node]] = []
        self.identities: dict[Block, ir.Var] = {}
        self.addresses: dict[ir.Array, ir.Var] = {}
        self.borrowers: dict[Block, PointerVariable] = {}
        self.sizes: dict[Block, ir.Expr] = {}
        self.row_sizes: dict[ir.Named, list[tuple[Table, ir.Expr]]] = {}
        self._named: dict[Block, int] = {}
        self._allocations = ir.Var(ir.Coined("allocations").standing_for(HEAP), I64)
        self.spare.add(self._allocations)

    @abc.abstractmethod
    def rebind_rows(self, view: Block, value: Pointer, node: Node) -> None:
        """Make a view of pointers the table that a pointer is in."""

    def identity(self, block: Block) -> ir.Var:
        self.spare.add(var := self.identities.setdefault(block, aspect(block.name, "identity")))
        return var

    def new_identity(self, block: Block) -> list[ir.Stmt]:
        count = self._allocations
        return [ir.Assign(count, op("add", count, 1)), ir.Assign(self.identity(block), count)]

    def name_after(self, pointer: Pointer, name: str) -> None:
        """Call allocated memory after its first pointer in the outermost function, until it is used."""
        block = pointer.block
        if block and block.name.endswith("()") and block.kind == "view":
            block.name = name
        if (
            block
            and block.kind == "heap"
            and not block.cells
            and len(self.frames) < self._named.get(block, 999)
        ):
            block.name, self._named[block] = name, len(self.frames)

    def fixed_pointer(self, node: Node, value: Pointer, shape: Index) -> Fixed:
        self.name_after(value, node.name)
        whole = value.index == (ZERO,) and shape == value.shape
        place = Fixed(value if whole else self.saved_pointer(value, node.name, node).shaped(shape))
        self.holders[-1].append((self.key(node), place))
        return place

    def pointer_variable(
        self, name: str, key: object, type: CType | None, shape: Index, scope: Scope
    ) -> PointerVariable:
        """Make a pointer variable. The caller sets its `offset` and `given` to zero where it is declared."""
        roams, may_be_null = ((how, key) in self.revisions for how in ("roams", "null"))
        position, given = ir.Var(name, I64), aspect(name, "given")
        place = PointerVariable(name, key, type, shape, scope, position, given, roams, may_be_null)
        self.spare.add(given)
        if not roams:
            self.holders[min(scope.depth or 0, len(self.holders) - 1)].append((key, place))
        return place

    def declare_pointer(self, name: str, type: CType | None, shape: Index, node: Node) -> PointerVariable:
        place = self.pointer_variable(name, self.key(node), type, shape, self.here)
        self.code += [ir.Assign(place.offset, ZERO), ir.Assign(place.given, ZERO)]
        if place.roams:
            (size,) = self._view(place, node).shape
            assert isinstance(size, ir.Var)
            self.code.append(ir.Assign(size, ZERO))
        return place

    def _view(self, place: PointerVariable, node: Node) -> Block:
        if place.value is None:
            type = place.type or self.revisions["roams", place.key]
            is_table = isinstance(type, PointerTo) and isinstance(type.type, Type) and not type.shape
            if type is None or (types.holds_pointers(type) and not is_table):
                what = "untyped memory" if type is None else "an object that holds pointers,"
                cause = f"`{place.name}` points to {what} and moves between objects, which is not supported"
                raise self.unit.error(node, cause, "Swap the pointers to the numbers, or link by subscripts.")
            view = Block(place.name, "view", None, (), place.key, place.scope)
            self.lay_out(view, type, (ONE,))
            view.shape, view.state = (aspect(place.name, "size"),), aspect(place.name, "state")
            place.value = Pointer(view, type, offset=place.offset)
        assert place.value.block
        return place.value.block

    def read_pointer(self, place: PointerVariable, node: Node) -> Pointer:
        if place.roams:
            self._view(place, node)
        if place.value is None:
            if len(self.loops) > len(place.scope.loops):  # where a later statement may have assigned it
                raise Revised("roams", place.key)
            return null(place.type, place.shape)
        if (
            (block := place.value.block)
            and self.borrowers.get(block) is place
            and block.scope.loops[-1] not in self.loops
        ):
            raise Revised("roams", place.key, type=block.type)
        place.was_read = True
        return replace(place.value, shape=place.shape, given=place.given, may_be_null=place.may_be_null)

    def point(self, place: PointerVariable, value: Pointer, node: Node, first: bool = False) -> None:
        """Assign a pointer. `first` is for the initializer of a declaration."""
        if value.may_be_null and not place.may_be_null:
            if place.was_read and len(self.loops) > len(place.scope.loops):
                raise Revised("null", place.key)
            place.may_be_null = True
        if (block := value.block) is None:
            return self.code.append(ir.Assign(place.given, ZERO))
        if place.name.isidentifier() or "." in place.name:
            self.name_after(value, place.name)
        if place.roams:
            return self._roam(place, value, node)
        if place.value and place.value.type is None and place.value.block is block:
            place.value = replace(place.value, type=value.type)
        if place.value is None:
            if block.kind != "view" or first:
                self.check_lifetime(block, place.scope, node)
            # Another name for a view is only safe from its declaration until the view is rebound.
            is_renewed = self.is_renewed(block, place.scope)
            if (block.kind == "view" and not first) or (is_renewed and not self.is_fresh(block)):
                raise Revised("roams", place.key, type=value.type)
            if is_renewed:
                self.borrowers[block] = place
            moves = value.is_in_array or ("moves", place.key) in self.revisions
            outer = tuple(ir.Var(place.name, I64) for _ in value.outer)
            place.value = replace(value, outer=outer, offset=place.offset if moves else ZERO, index=None)
        held = place.value
        if held.form != value.form:
            raise Revised("roams", place.key, type=held.type or value.type)
        if held.offset == ZERO and value.offset != ZERO:
            raise Revised("moves", place.key)
        pairs = zip(
            (*held.outer, held.offset, place.given), (*value.outer, value.offset, value.given), strict=True
        )
        return self.assign_together([(var, new) for var, new in pairs if isinstance(var, ir.Var)], node)

    def is_renewed(self, block: Block, holder: Scope) -> bool:
        """Whether a block may be allocated again while something in this scope still points to the old."""
        return block.kind == "heap" and len(block.scope.loops) > len(holder.loops)

    def is_fresh(self, block: Block) -> bool:
        """Whether a block comes straight from `malloc`: it is unused, and no variable points to it."""
        places = (place for scope in self.holders for _, place in scope)
        named = (place for place in places if isinstance(place, Fixed) or not place.name.endswith("()"))
        return not block.cells and all(getattr(place.value, "block", None) is not block for place in named)

    def _roam(self, place: PointerVariable, value: Pointer, node: Node) -> None:
        view = self._view(place, node)
        value = self.retyped(value, view.type, node)
        if value.block is view and value.path:
            raise self.unit.error(node, f"`{place.name}` cannot be pointed into a member of its own object")
        if value.outer:
            value = self.saved_pointer(value, place.name, node)
        if value.block is not view:
            for key, other in (entry for scope in self.holders for entry in scope):
                if getattr(other.value, "block", None) is view:
                    raise Revised("roams", key, type=view.type)
        self.assign_together([(place.offset, value.offset), (place.given, value.given)], node)
        if value.block is not view:
            self._rebind(view, value, node)

    def _rebind(self, view: Block, value: Pointer, node: Node) -> None:
        """Make a view the array that a pointer is in."""
        block, (size,), state = value.block, view.shape, view.state
        assert block and view.type and isinstance(size, ir.Var) and isinstance(state, ir.Var)
        if not block.shape:
            raise Revised("array", block.key)
        if view.stored(()) != value.stored:
            if isinstance(view.stored(()), Record):
                raise Revised("words", view.key)
            if (
                isinstance(value.stored, Record)
                and not types.holds_pointers(block.type)
                and block.kind != "rows"
            ):
                raise Revised("words", block.key)
            cause = f"`{view.name}` moves between objects, and so cannot read `{block.name}` as another type"
            raise self.unit.error(node, cause, "Use a pointer of its own for each.")
        if block.table and block.table.is_ragged:
            cause = (
                f"`{view.name}` moves between objects, and cannot point to the ragged rows of `{block.name}`"
            )
            raise self.unit.error(node, cause, "Declare a pointer of its own for each row.")
        self.rebinds.append((view, block, node))
        extents = block.extents(value.path)
        inside = all_of(
            op("and", op("le", 0, k), op("lt", k, n)) for k, n in zip(value.outer, extents, strict=False)
        )
        self.check(
            select(op("eq", value.given, 0), TRUE, inside) if value.outer else TRUE,
            f"a pointer is out of bounds for `{block.name}`",
            node,
            IndexError,
        )
        if isinstance(view.type, PointerTo):
            self.rebind_rows(view, value, node)
        for path in paths(view.stored(())):
            own, source = self.cell(view, path), self.cell(block, (*value.path, *path))
            assert isinstance(own, ir.Array) and isinstance(source, ir.Array)
            self.code.append(ir.Rebind(own, source, start_of(source, value.outer)))
        self.code.append(ir.Assign(size, product(extents[len(value.outer) :])))
        self.spare.add(state)
        if block.kind == "rows":
            self.code += [ir.Assign(state, ALLOCATED), *self.new_identity(view)]
        else:
            identity = self.identity(block) if block.kind in ("heap", "view") else ZERO
            self.code += [ir.Assign(state, block.state), ir.Assign(self.identity(view), identity)]

    def check_lifetime(self, block: Block, holder: Scope, node: Node) -> None:
        """Refuse a pointer that could be left with a local array that has ended."""
        if block.kind in ("local", "view") and (
            len(block.scope.loops) > len(holder.loops)
            or (holder.depth is not None and (block.scope.depth or 0) > holder.depth)
        ):
            cause = f"this pointer would outlive `{block.name}`"
            raise self.unit.error(node, cause, "Declare the pointer in the same block, or use `malloc`.")

    def check_lifetimes(self) -> None:
        """Refuse a roaming pointer that could do so by way of others."""
        for start in dict.fromkeys(source for _, source, _ in self.rebinds if source.kind == "local"):
            reached = [start]
            for holder in reached:
                for view, source, node in self.rebinds:
                    if source is holder and view not in reached:
                        self.check_lifetime(start, view.scope, node)
                        reached.append(view)


def paths(type: CType | None) -> Iterator[Path]:
    """The path to each cell of numbers in a type."""
    if isinstance(type, Record) and type.kind != "union":
        yield from ((member, *rest) for member in type.members for rest in paths(member.type))
    elif isinstance(type, Type | Record):
        yield ()


def start_of(array: ir.Array, outer: Index) -> ir.Expr:
    """The offset of the first element that has these leading subscripts."""
    return offset(array, [*outer, *[ZERO] * (len(array.shape) - len(outer))]) if outer else ZERO
