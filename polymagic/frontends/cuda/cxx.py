"""The C++ that kernels are written in: casts, references, overloads and the copying of structs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from polymagic.frontends.c import types
from polymagic.frontends.c.functions import Function
from polymagic.frontends.c.initializers import Part
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import CType
from polymagic.frontends.c.values import Object, Place, Pointer, Value, null
from polymagic.frontends.cuda.unit import CASTS, VARIABLES, CudaUnit, unbracketed
from polymagic.ir.operations import const
from polymagic.ir.types import Type

_REFUSED = {
    "LAMBDA_EXPR": "a lambda is", "CXX_NEW_EXPR": "`new` is", "CXX_DELETE_EXPR": "`delete` is",
    "CXX_TRY_STMT": "`try` is", "CXX_THROW_EXPR": "`throw` is", "CXX_TYPEID_EXPR": "`typeid` is",
    "CXX_DYNAMIC_CAST_EXPR": "`dynamic_cast` is", "CXX_FOR_RANGE_STMT": "a range-based `for` is",
    "VAR_DECL": "a declaration in a condition is", "UNEXPOSED_DECL": "a structured binding is",
    "CXX_METHOD": "a member function is", "CONVERSION_FUNCTION": "a conversion operator is",
    "CONSTRUCTOR": "a constructor is", "FUNCTION_DECL": "a pointer to a function is",
    "CONDITIONAL_OPERATOR": "`?:` as a place to write to is",
}  # fmt: skip


@dataclass(frozen=True)
class _Alias:
    """The argument for a parameter that is a reference."""

    place: Place


def _is_reference(node: Node) -> bool:
    return types.kind(node.type) in ("LVALUEREFERENCE", "RVALUEREFERENCE")


def _arguments(call: Node) -> list[Node]:
    return list(map(Node, call.cursor.get_arguments()))


def _is_default_construction(node: Node) -> bool:
    is_call = node.kind == "CALL_EXPR" and node.cursor.referenced and node.referenced.kind == "CONSTRUCTOR"
    return bool(is_call and node.referenced.cursor.is_default_constructor())


class Cxx(Function):
    """The part of the CUDA translator that reads what C++ adds to C."""

    unit: CudaUnit

    def unsupported(self, node: Node, kind: str = "") -> Exception:
        if (kind := kind or node.kind) in _REFUSED:
            return self.unit.error(node, f"{_REFUSED[kind]} not supported")
        return super().unsupported(node)

    def type_of(self, node: Node, ctype: Any = None) -> CType | None:
        """The type of a value. A reference that is bound to a temporary is a variable of its own."""
        if ctype is None and node.kind in VARIABLES and _is_reference(node):
            ctype = node.type.get_pointee()
        return super().type_of(node, ctype)

    def is_place(self, node: Node) -> bool:
        """Whether an expression stands for a variable or for memory, with no conversion to its value."""
        if (node := unbracketed(node)).kind == "DECL_REF_EXPR":
            return bool(node.cursor.referenced) and node.referenced.kind in VARIABLES
        if node.kind in CASTS:
            return types.kind(node.type) != "VOID" and self.is_place(node.children[-1])
        return node.kind in ("ARRAY_SUBSCRIPT_EXPR", "MEMBER_REF_EXPR") or (
            node.kind == "UNARY_OPERATOR" and node.operator == "*"
        )

    def place(self, node: Node) -> Place:
        if node.kind in CASTS and self.is_place(node):  # to a reference
            type = self.supported(self.unit.types.element(node.type), node)
            pointer = self.retyped(self.address(node.children[-1]), type, node)
            return Object(pointer.shaped(tuple(map(const, types.constant_shape(node.type)))))
        if node.kind == "MEMBER_REF_EXPR" and node.referenced.kind != "FIELD_DECL":
            raise self.unit.error(node, "a static member is not supported")
        return super().place(node)

    def value(self, node: Node) -> Value:
        match node.kind:
            case "CXX_NULL_PTR_LITERAL_EXPR" | "GNU_NULL_EXPR":
                return null()
            case "CXX_BOOL_LITERAL_EXPR":
                return const(node.constant() or 0, self.scalar_type(node))
            case "DECL_REF_EXPR" if not self.is_place(node):  # such as a template's parameter
                if (number := node.constant()) is None:
                    raise self.unsupported(node, "FUNCTION_DECL")
                return const(number, self.scalar_type(node))
            case kind if kind in CASTS and self.is_place(node):
                return self.read(self.place(node), node)
            case kind if kind in CASTS:
                value = self.converted(self.value(node.children[-1]), self.type_of(node), node)
                return value.shaped(self.pointee_shape(node, 1)) if isinstance(value, Pointer) else value
            case "INIT_LIST_EXPR" if isinstance(type := self.type_of(node), Type):
                return self.value(node.children[0]) if node.children else const(0, type)
            case "INIT_LIST_EXPR":
                return self.read(self.variable(node, "literal", node), node)
        return super().value(node)

    def _entries(self, node: Node, start: Node | None) -> list[tuple[Part, Node | int]]:
        return super()._entries(node, None if start and _is_default_construction(start) else start)

    def declaration(self, node: Node) -> None:
        if node.kind == "UNEXPOSED_DECL":
            raise self.unsupported(node)
        if node.kind == "VAR_DECL" and _is_reference(node) and node.initializer:
            self.frame.places[node.key] = None
            return self.bind(node, self._passed_as(node, node.initializer))
        return super().declaration(node)

    def parameter(self, node: Node) -> None:
        if _is_reference(node):
            self.frame.places[node.key] = None
            raise self.unit.error(node, "a kernel's parameter cannot be a reference", "Use a pointer.")
        super().parameter(node)

    def bind(self, node: Node, value: Value | _Alias) -> None:
        if isinstance(value, _Alias):
            self.frame.places[node.key] = value.place
        else:
            super().bind(node, value)

    def _passed_as(self, parameter: Node, argument: Node) -> Any:
        """An argument's value, or for a reference its place."""
        if not _is_reference(parameter):
            return self.value(argument)
        wanted, element = parameter.type.get_pointee(), self.unit.types.element
        if self.is_place(argument.bare) and element(argument.bare.type) == element(wanted):
            place = self.place(argument.bare)
            return _Alias(
                Object(self.saved_pointer(place.at, "at", argument)) if isinstance(place, Object) else place
            )
        if types.kind(parameter.type) == "LVALUEREFERENCE" and not wanted.is_const_qualified():
            raise self.unit.error(argument, "a reference can only be bound to a variable or to an element")
        return self.value(argument)

    def call(self, node: Node) -> Value:
        if not node.cursor.referenced:
            raise self.unsupported(node, "FUNCTION_DECL")
        callee, arguments = node.referenced, _arguments(node)
        if callee.kind in ("CONSTRUCTOR", "CXX_METHOD") and callee.cursor.is_default_method():
            if _is_default_construction(node):
                return self.read(self.variable(node, "literal", None), node)
            value = self.value(arguments[-1])
            if callee.name == "operator=":
                self.write(place := self.place(arguments[0].bare), value, arguments[0])
                return self.read(place, node)
            if callee.kind == "CONSTRUCTOR":
                return value
        if callee.kind != "FUNCTION_DECL":
            raise self.unsupported(node, callee.kind if callee.kind in _REFUSED else "FUNCTION_DECL")
        if not (definition := self.unit.definition(callee)):
            return self.built_in(callee, arguments, node)
        parameters = [child for child in definition.children if child.kind == "PARM_DECL"]
        if len(parameters) != len(arguments):
            raise self.unit.error(node, "variable arguments are not supported")
        return self.inline(definition, list(map(self._passed_as, parameters, arguments)), node)

    def built_in(self, callee: Node, arguments: list[Node], node: Node) -> Value:
        """Call a function that has no body."""
        return self._call(callee, map(self.value, arguments), node)
