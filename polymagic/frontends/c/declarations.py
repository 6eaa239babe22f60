"""C declarations: the shapes of types, local variables, and globals."""

from __future__ import annotations

import abc
import itertools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.frontends.c import library, types
from polymagic.frontends.c.calls import Calls
from polymagic.frontends.c.initializers import Part, entries
from polymagic.frontends.c.statics import Statics
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import CType, Member, PointerTo
from polymagic.frontends.c.unit import Unit
from polymagic.frontends.c.values import (
    Block,
    Complex,
    Fixed,
    Index,
    Object,
    Place,
    Pointer,
    Row,
    Scope,
    Value,
)
from polymagic.frontends.c.variables import AlreadyRefused, Revisions
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, cast, const
from polymagic.ir.types import I64, Number, Type


class Declarations(Calls, abc.ABC):
    """The part of the C translator that reads declarations.

    A global scalar is held in a variable during the call: `cached` has those, with their memory. Globals
    with pointers start anew in each call, and in `main` all of them do.
    """

    def __init__(self, unit: Unit, revisions: Revisions, statics: Statics) -> None:
        super().__init__(unit, revisions, statics)
        self.cached: dict[ir.Array, ir.Var] = {}
        self._globals: dict[object, Place] = {}

    def dimensions(self, node: Node, operands: int) -> list[ir.Expr | None]:
        """The extents in a declaration's or a cast's type, outermost first; None for a pointer's.

        The node's last `operands` children are not part of the type.
        """
        written = [c for c in node.children[: len(node.children) - operands] if c.is_expression]
        ctype: Any = node.cursor.underlying_typedef_type if node.kind == "TYPEDEF_DECL" else node.cursor.type
        found: list[ir.Expr | None] = []
        while types.is_pointer(ctype.get_canonical()):
            kind = types.kind(ctype)
            if kind not in ("POINTER", *types.ARRAYS):
                named = self.frame.typedefs.get(Node(ctype.get_declaration()).key)
                if named is not None:
                    return [*found, *named]
                ctype, written = ctype.get_canonical(), []
                continue
            if kind == "VARIABLEARRAY":
                if not written:
                    raise self.unit.error(node, "the length of this type is not written out here")
                extent = written.pop()
                found.append(self.saved(cast(self.arithmetic(extent), I64), f"{node.name}_extent", extent))
            elif kind == "CONSTANTARRAY":
                found.append(const(ctype.get_array_size()))
                del written[-1:]
            else:
                found.append(None)
            ctype = types.pointee(ctype)
        return found

    def declaration(self, node: Node) -> None:
        if node.kind == "TYPEDEF_DECL":
            self.frame.typedefs[node.key] = self.dimensions(node, 0)
        elif node.kind == "VAR_DECL" and node.cursor.storage_class.name not in ("STATIC", "EXTERN"):
            self.frame.places[node.key], start = None, node.initializer
            type, is_array = self._element_type(node), types.kind(node.type) in types.ARRAYS
            if is_array and start and self._is_constant_table(node, start):
                self.frame.places[node.key] = self._global(node, node)
            elif is_array or not isinstance(type, Type | PointerTo):
                self.variable(node, node.name, start)
            else:
                self._scalar(node, start)

    def _element_type(self, node: Node) -> CType:
        type = self.supported(self.unit.types.element(node.type), node)
        assert type
        return type

    def _is_constant_table(self, node: Node, start: Node) -> bool:
        if not _is_const(node) or types.holds_pointers(self._element_type(node)):
            return False
        return all(isinstance(e, int) or e.constant() is not None for _, e in self._entries(node, start))

    def _scalar(self, node: Node, start: Node | None) -> None:
        if start is not None and start.kind == "INIT_LIST_EXPR":
            start = next(iter(start.children), None)
        names = (n for n in start.walk() if n.kind == "DECL_REF_EXPR") if start else ()
        if any(n.name == node.name and n.referenced.key == node.key for n in names):
            self.bind(node, None)  # as in `p = malloc(n * sizeof *p)`
        try:
            value = self.value(start) if start else None
        except BaseException:
            self.frame.places[node.key] = None
            raise
        self.bind(node, value)

    def bind(self, node: Node, value: Value) -> None:
        """Bring a variable or a parameter into scope. One without a first value starts as zero."""
        uses, type = self.unit.uses(self.frame.function), self.type_of(node)
        assert type
        is_addressed = node.key in uses.addressed
        changes = node.key in uses.changed or is_addressed or value is None
        place: Place
        if isinstance(type, PointerTo):
            shape = self.pointee_shape(node, int(node.initializer is not None))
            if not changes and ("roams", self.key(node)) not in self.revisions:
                pointer = self.retyped(self.pointer(value, node), type.type, node)
                self.frame.places[node.key] = self.fixed_pointer(node, pointer, shape)
                return
            place = self.declare_pointer(node.name, type.type, shape, node)
            if is_addressed:
                place = Object(
                    Block(node.name, "local", type, (), None, self.here, cells={(): place}).start()
                )
        elif is_addressed or not isinstance(type, Type):
            place = Object(self.local(node.name, type, (), node).start())
        elif changes:
            place, value = ir.Var(node.name, type), value or const(0, type)
        else:
            number = self.number(self.converted(value, type, node), node)
            self.frame.places[node.key] = Fixed(self.saved(number, node.name, node))
            return
        self.frame.places[node.key] = place
        if value is not None:
            self.write(place, value, node, first=True)

    def variable(self, node: Node, name: str, start: Node | None) -> Place:
        """Declare an array, a record or a compound literal."""
        shape: Index = tuple(map(const, types.constant_shape(node.type)))
        if node.kind == "VAR_DECL" and types.kind(node.type) in types.ARRAYS:
            extents = self.dimensions(node, int(start is not None))
            shape = tuple(extent for extent in itertools.takewhile(bool, extents) if extent)
        place = _whole(self.local(name, self._element_type(node), shape, node), shape)
        self.frame.places[node.key] = place
        self._initialise(place, node, start)
        return place

    def _entries(self, node: Node, start: Node | None) -> list[tuple[Part, Node | int]]:
        whole = Part(self._element_type(node), types.constant_shape(node.type))
        found = (
            {part.steps: (part, entry) for part, entry in entries(self.unit, whole, start)} if start else {}
        )
        return list(found.values())

    def _initialise(self, place: Object | Row, node: Node, start: Node | None) -> None:
        """Set the parts of an object, which is all zeros so far."""
        for part, entry in self._entries(node, start):
            at = node if isinstance(entry, int) else entry
            value = self.converted(
                const(entry) if isinstance(entry, int) else self.value(entry), part.type, at
            )
            if isinstance(value, ir.Const) and value == const(0, value.type):
                continue
            self.count_statement(at)
            pointer = place.at if isinstance(place, Object) else place.first
            for depth, step in enumerate(part.steps):
                if isinstance(step, Member):
                    pointer = self.member(pointer, step, at)
                else:
                    pointer = (pointer.decayed() if depth else pointer).advanced(const(step))
            self.write(Object(pointer), value, at, first=True)

    def lookup(self, declaration: Node, use: Node) -> Place:
        if declaration.key in self.frame.places:
            if (place := self.frame.places[declaration.key]) is None:
                raise AlreadyRefused
            return place
        if (
            declaration.cursor.storage_class.name == "STATIC"
            and declaration.cursor.semantic_parent.kind.name == "FUNCTION_DECL"
        ):
            return self._global(declaration, use)
        candidates = [v for v in self.unit.variables if v.name == declaration.name]
        defining = [v for v in candidates if v.initializer] or [
            v for v in candidates if v.cursor.storage_class.name != "EXTERN"
        ]
        if not defining:
            raise self.unit.error(use, f"`{declaration.name}` is declared but not defined in this cell")
        return self._global(defining[-1], use)

    def _global(self, node: Node, use: Node) -> Place:
        if (key := self.unit.identity(node)) not in self._globals:
            type = self.supported(self.unit.types.element(node.type), use)
            assert type
            name = library.state_name(node.name) if node.cursor.location.is_in_system_header else node.name
            block = Block(name, "static", None, (), key, span=self.unit.span(node))
            shape = tuple(map(const, types.constant_shape(node.type)))
            block.in_words = not isinstance(type, Type) and not types.holds_pointers(type)
            self.lay_out(block, type, shape or ((const(1),) if block.in_words else ()))
            self._globals[key] = place = _whole(block, shape)
            if types.holds_pointers(type):
                self._with_pointers(block, place, node, use)
            elif constant := self._in_static_memory(block, node):
                self._globals[key] = constant
        return self._globals[key]

    def _with_pointers(self, block: Block, place: Object | Row, node: Node, use: Node) -> None:
        """Set up a global that holds pointers. It cannot outlast a call, so only `main` may change it."""
        if not self.is_main and not any(
            isinstance(e, Node) and e.constant() != 0 and not e.is_null
            for _, e in self._entries(node, node.initializer)
        ):
            raise self.global_pointers(node.name, use)
        block.scope = Scope(None)
        with self.at_the_start():
            self.postpone(lambda: self.declarations(block))
            self._initialise(place, node, node.initializer)
        block.is_frozen = not self.is_main

    def _in_static_memory(self, block: Block, node: Node) -> Fixed | None:
        """Give a global its memory, and return its value if it is a constant number."""
        array = self.statics.array(block.key, block.name, lambda: self._first_values(block, node))
        block.cells[()], is_fresh = array, self.is_main and not _is_const(node)
        if not block.shape:
            first = const(self._first_values(block, node).item(), array.type)
            if _is_const(node):
                return Fixed(first)
            block.cells[()] = var = self.cached.setdefault(array, ir.Var(block.name, array.type))
            self.prologue.append(
                ir.Assign(var, first if is_fresh else ir.Load(array, (ZERO,), checked=False))
            )
        elif is_fresh:
            with self.at_the_start():
                whole = Pointer(block, array.type, shape=array.shape)
                if node.initializer is None:
                    self.fill(whole, ZERO, node)
                else:
                    name = f"{block.name} at first"
                    cell = self.statics.array(
                        (block.key, name), name, lambda: self._first_values(block, node)
                    )
                    self.copy(
                        whole, Block(name, "static", cell.type, cell.shape, cells={(): cell}).start(), node
                    )
        return None

    def _first_values(self, block: Block, node: Node) -> NDArray[Any]:
        stored, shape = block.stored(()), types.constant_shape(node.type)
        assert isinstance(stored, Type) and block.type
        memory = np.zeros(math.prod(shape) * block.type.size, np.uint8)
        numbers: dict[Type, dict[int, Number]] = {}
        for part, entry in self._entries(node, node.initializer):
            type = types.word(self.supported(part.type, node) or part.type)
            for k, value in enumerate(self._constants(entry, part.type)):
                numbers.setdefault(type, {})[part.offset + k * type.size] = type.convert(value)
        for type, values in numbers.items():
            places = np.array(list(values))[:, None] + np.arange(type.size)
            memory[places] = np.array(list(values.values()), type.dtype)[:, None].view(np.uint8)
        return memory.view(stored.dtype).reshape(-1 if block.in_words else shape)

    def _constants(self, entry: Node | int, type: CType) -> list[Number]:
        if isinstance(entry, int):
            return [entry]
        if isinstance(type, Type) and (number := entry.constant()) is not None:
            is_plain = number >= 0 and entry.kind == "INTEGER_LITERAL"  # asking for a type is slow
            return [number if is_plain else self.scalar_type(entry).convert(number)]
        with self.apart():
            value = self.converted(self.value(entry), type, entry)
        parts = [value.real, value.imag] if isinstance(value, Complex) else [value]
        if len(found := [part.value for part in parts if isinstance(part, ir.Const)]) < len(parts):
            raise self.unit.error(entry, "this initial value is not a constant number")
        return found


def _whole(block: Block, shape: Index) -> Object | Row:
    """The place of a variable that is a whole block, and is declared with this shape."""
    if not shape:
        return Object(block.start())
    index = (ZERO,) if isinstance(block.type, Type) else None
    return Row(Pointer(block, block.type, shape=shape[1:], index=index), shape[0])


def _is_const(node: Node) -> bool:
    return bool(node.type.is_const_qualified())
