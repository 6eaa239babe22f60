"""C declarations: the shapes of types, local variables, initializers and globals."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterator, Sequence
from typing import Any

from polymagic.frontends.c import types
from polymagic.frontends.c.designators import NO_RANGES
from polymagic.frontends.c.expressions import Expressions
from polymagic.frontends.c.statics import Statics
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.unit import Unit
from polymagic.frontends.c.values import Element, Fixed, Place, Row, Value
from polymagic.frontends.entry import MOST_STATEMENTS
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, cast, const, dense
from polymagic.ir.types import I64, Number


class Declarations(Expressions, abc.ABC):
    """The part of the C translator that reads declarations.

    A global scalar is held in a variable during the call: `cached` has those, with their memory.
    """

    def __init__(self, unit: Unit, general: set[object], statics: Statics) -> None:
        super().__init__(unit, general)
        self.statics = statics
        self.cached: dict[ir.Array, ir.Var] = {}
        self._statements = 0

    def count_statement(self, node: Node, count: int = 1) -> None:
        self._statements += count
        if self._statements > MOST_STATEMENTS:
            raise self.unit.error(node, f"past the limit of {MOST_STATEMENTS:,} statements after inlining")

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
            start = node.initializer
            if types.kind(node.type) in types.ARRAYS:
                return self._local_array(node, start)
            self.scalar_type(node)
            if start is not None and start.kind == "INIT_LIST_EXPR":
                start = next(iter(start.children), None)
            if start is not None and types.is_pointer(node.type) and _is_null(start):
                start = None
            if start is not None and any(
                n.name == node.name and n.referenced.key == node.key
                for n in start.walk()
                if n.kind == "DECL_REF_EXPR"
            ):
                self.bind(node, None)
            self.bind(node, None if start is None else self.value(start))

    def bind(self, node: Node, value: Value) -> None:
        """Bring a scalar or a pointer into scope. One without a first value starts as zero."""
        uses, type = self.unit.uses(self.frame.function), self.scalar_type(node)
        changes = node.key in uses.changed or node.key in uses.addressed or value is None
        place: Place
        if types.is_pointer(node.type):
            shape = self.pointee_shape(node, int(node.initializer is not None))
            if value is not None and (held := self.pointer(value, node).array.type) != type:
                raise self.unit.error(
                    node, f"`{node.name}` points to {type}, but is given an array of {held}"
                )
            if not changes and (self.frame.path, node.key) not in self.general:
                self.frame.places[node.key] = self.fixed_pointer(node, self.pointer(value, node), shape)
                return
            place = self.pointer_variable(node, node.name, type, shape)
        else:
            value = const(0, type) if value is None else types.convert(self.number(value, node), type)
            if node.key in uses.addressed:
                place = Element(self._declare(node, [ONE]), (ZERO,))
            elif changes:
                place = ir.Var(node.name, type)
            else:
                self.frame.places[node.key] = Fixed(self.saved(value, node.name, node))
                return
        self.frame.places[node.key] = place
        if value is not None:
            self.write(place, value, node, first=True)

    def _declare(self, node: Node, shape: Sequence[ir.Expr]) -> ir.Array:
        array = dense(node.name, self.scalar_type(node), shape)
        self.depths[array] = self.depth
        self.code.append(ir.Declare(array, self.unit.span(node)))
        return array

    def _local_array(self, node: Node, start: Node | None) -> None:
        if (
            start is not None
            and _is_const(node)
            and all(e.constant() is not None for _, e in self._initial(node, start))
        ):
            self.frame.places[node.key] = self._static(node, node)
            return
        array = self._declare(
            node, [e for e in self.dimensions(node, int(start is not None)) if e is not None]
        )
        self.frame.places[node.key] = Row.of(array)
        shape = _constant_shape(node.type)
        for position, entry in self._initial(node, start) if start is not None else ():
            if (value := types.convert(self.arithmetic(entry), array.type)) != const(0, array.type):
                self.count_statement(entry)
                index = [position // math.prod(shape[d + 1 :]) % extent for d, extent in enumerate(shape)]
                self.write(Element(array, tuple(map(const, index))), value, entry)

    def _initial(self, node: Node, start: Node) -> list[tuple[int, Node]]:
        """The entries of an initializer, with their positions in memory order."""
        return list(dict(self._entries(start, _constant_shape(node.type), 0)).items())

    def _entries(self, node: Node, shape: Sequence[int], base: int) -> Iterator[tuple[int, Node]]:
        if node.kind != "INIT_LIST_EXPR":
            if shape:
                raise self.unsupported(node.bare)
            yield base, node
            return
        position = 0
        for entry in node.children:
            level = None
            if entry.kind == "UNEXPOSED_EXPR" and len(entry.children) > 1:  # as in `[2][1] = x`
                written = self.unit.source_of(entry)
                *designators, entry = entry.children
                level = len(designators)
                if level > len(shape) or "..." in written:
                    raise self.unit.error(node, NO_RANGES)
                position = sum(
                    int(d.constant() or 0) * math.prod(shape[k + 1 :]) for k, d in enumerate(designators)
                )
            inner: Sequence[int] = ()
            if entry.kind == "INIT_LIST_EXPR" and shape:
                starts = (k for k in range(1, len(shape) + 1) if position % max(1, math.prod(shape[k:])) == 0)
                inner = shape[level or next(starts) :]
            if position < math.prod(shape):
                yield from self._entries(entry, inner, base + position)
            position += math.prod(inner)

    def lookup(self, declaration: Node, use: Node) -> Place:
        if declaration.key in self.frame.places:
            return self.frame.places[declaration.key]
        if (
            declaration.cursor.storage_class.name == "STATIC"
            and declaration.cursor.semantic_parent.kind.name == "FUNCTION_DECL"
        ):
            return self._static(declaration, use)
        candidates = [v for v in self.unit.variables if v.name == declaration.name]
        defining = [v for v in candidates if v.initializer] or [
            v for v in candidates if v.cursor.storage_class.name != "EXTERN"
        ]
        if not defining:
            raise self.unit.error(use, f"`{declaration.name}` is declared but not defined in this cell")
        return self._static(defining[-1], use)

    def _static(self, node: Node, use: Node) -> Place:
        if types.kind(node.type) == "POINTER":
            raise self.unit.error(
                use, "global pointers are not supported", f"Make `{node.name}` a parameter."
            )
        type, shape, start = self.scalar_type(use, node.type), _constant_shape(node.type), node.initializer
        key = (node.name, self.unit.span(node))
        if key not in self.statics.arrays:
            values: dict[int, Number] = {}
            for position, entry in self._initial(node, start) if start is not None else ():
                if (value := entry.constant()) is None:
                    raise self.unit.error(entry, "this initial value is not a constant number")
                if value < 0 or entry.kind != "INTEGER_LITERAL":  # asking for a type is slow
                    value = self.scalar_type(entry).convert(value)
                values[position] = type.convert(value)
            self.statics.add(key, node.name, type, shape, values)
        array = self.statics.arrays[key]
        if shape:
            return Row.of(array)
        if node.name in self.general:
            return Element(array, (ZERO,))
        if _is_const(node):
            return Fixed(const(self.statics.memory[array].item(), type))
        return self.cached.setdefault(array, ir.Var(node.name, type))


def _constant_shape(ctype: Any) -> list[int]:
    shape = []
    while types.kind(ctype) == "CONSTANTARRAY":
        shape.append(ctype.get_array_size())
        ctype = ctype.element_type
    return shape


def _is_const(node: Node) -> bool:
    return bool(node.type.is_const_qualified())


def _is_null(node: Node) -> bool:
    while node.kind in ("PAREN_EXPR", "UNEXPOSED_EXPR", "CSTYLE_CAST_EXPR") and node.children:
        node = node.children[-1]
    return node.kind == "INTEGER_LITERAL" and node.constant() == 0
