"""C expressions. Their side effects are emitted as statements, and what is left is pure."""

from __future__ import annotations

import abc
from dataclasses import replace
from typing import Any

from polymagic.frontends.c import library, types
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.values import Element, Fixed, Place, PointerVariable, Row, Value, pointed_at
from polymagic.frontends.c.variables import Revised, Variables
from polymagic.frontends.common.views import Pointer
from polymagic.ir import nodes as ir
from polymagic.ir.operations import COMPARISONS, FALSE, TRUE, cast, const, offset, op, product, select
from polymagic.ir.text import INFIX
from polymagic.ir.types import BOOL, I32, I64, U64, Type

_OPERATIONS = {symbol: name for name, (symbol, _) in INFIX.items()}
_MIRRORED = {">": "<", ">=": "<="}
_LITERALS = ("INTEGER_LITERAL", "FLOATING_LITERAL", "CHARACTER_LITERAL")
_REFUSED = {
    "STRING_LITERAL": "strings are", "MEMBER_REF_EXPR": "structs and unions are", "GOTO_STMT": "`goto` is",
    "INDIRECT_GOTO_STMT": "`goto` is", "ASM_STMT": "inline assembly is",
    "IMAGINARY_LITERAL": "complex numbers are",
    "COMPOUND_LITERAL_EXPR": "compound literals are", "CASE_STMT": "a `case` inside another statement is",
    "DEFAULT_STMT": "a `default` inside another statement is", "GENERIC_SELECTION_EXPR": "`_Generic` is",
}  # fmt: skip
# A long chain of operators is cut into statements, which keeps every later recursion shallow.
_LONGEST_CHAIN = 16


class Expressions(Variables, abc.ABC):
    @abc.abstractmethod
    def statement(self, node: Node) -> None: ...

    @abc.abstractmethod
    def inline(self, function: Node, args: list[Value], call: Node) -> Value: ...

    @abc.abstractmethod
    def lookup(self, declaration: Node, use: Node) -> Place: ...

    @abc.abstractmethod
    def dimensions(self, node: Node, operands: int) -> list[ir.Expr | None]: ...

    def unsupported(self, node: Node) -> Exception:
        return self.unit.error(node, f"{_REFUSED.get(node.kind, 'this construct is')} not supported")

    def scalar_type(self, node: Node, ctype: Any = None) -> Type:
        """The type of a number, or of the numbers behind a pointer."""
        try:
            return self.unit.scalar_type(ctype.get_canonical() if ctype else node.type)
        except types.UnsupportedType as refusal:
            raise self.unit.error(node, *refusal.args) from None

    def arithmetic(self, node: Node) -> ir.Expr:
        return self.number(self.value(node), node)

    def condition(self, node: Node) -> ir.Expr:
        return types.truth(self.arithmetic(node))

    def place(self, node: Node) -> Place:
        match node.kind:
            case "PAREN_EXPR":
                return self.place(node.children[0])
            case "DECL_REF_EXPR" if node.referenced.kind in ("VAR_DECL", "PARM_DECL"):
                return self.lookup(node.referenced, node)
            case "DECL_REF_EXPR":
                raise self.unit.error(node, "pointers to functions are not supported")
            case "ARRAY_SUBSCRIPT_EXPR":
                return pointed_at(self._subscripted(node))
            case "UNARY_OPERATOR" if node.operator == "*":
                return pointed_at(self.pointer(self.value(node.children[0]), node))
        raise self.unsupported(node)

    def _subscripted(self, node: Node) -> Pointer:
        base, index = sorted(map(self.value, node.children), key=lambda v: not isinstance(v, Pointer))
        return self.pointer(base, node).advanced(cast(self.number(index, node), I64))

    def effect(self, node: Node) -> None:
        """Evaluate for the side effects alone."""
        while node.kind == "PAREN_EXPR":
            node = node.children[0]
        if node.operator == ",":
            for child in node.children:
                self.effect(child)
        elif (
            node.operator in ("=", "x++", "x--", "++x", "--x") or node.kind == "COMPOUND_ASSIGNMENT_OPERATOR"
        ):
            self._assignment(node, used=False)
        else:
            self.value(node)

    def value(self, node: Node) -> Value:
        kind, operator = node.kind, node.operator
        if kind in _LITERALS:
            return const(node.constant() or 0, self.scalar_type(node))
        if kind == "DECL_REF_EXPR" and node.referenced.kind == "ENUM_CONSTANT_DECL":
            return const(node.referenced.cursor.enum_value, self.scalar_type(node))
        if kind in ("DECL_REF_EXPR", "ARRAY_SUBSCRIPT_EXPR") or (kind, operator) == ("UNARY_OPERATOR", "*"):
            return self.read(self.place(node), node)
        if operator in ("=", "x++", "x--", "++x", "--x") or kind == "COMPOUND_ASSIGNMENT_OPERATOR":
            return self._assignment(node, used=True)
        match kind:
            case "PAREN_EXPR":
                return self.value(node.children[0])
            case "UNEXPOSED_EXPR" if len(node.children) == 1:
                return self._conversion(node)
            case "CSTYLE_CAST_EXPR":
                return self._conversion(node)
            case "UNARY_OPERATOR":
                return self._unary(node)
            case "BINARY_OPERATOR":
                return self._chain(node)
            case "CONDITIONAL_OPERATOR":
                return self._conditional(node)
            case "CALL_EXPR":
                return self._call(node)
            case "CXX_UNARY_EXPR":
                return self._size_of(node)
            case "StmtExpr":
                return self._statement_expression(node)
        raise self.unsupported(node)

    def _conversion(self, node: Node) -> Value:
        value = self.value(node.children[-1])
        if types.kind(node.type) == "VOID":
            return None
        if not types.is_pointer(node.type):
            return types.convert(self.number(value, node), self.scalar_type(node))
        pointer = self.pointer(value, node)
        if (wanted := self.scalar_type(node)) != pointer.array.type:
            cause = f"`{pointer.array.name}` holds {pointer.array.type}, and cannot be read as {wanted}"
            raise self.unit.error(node, cause)
        if node.kind == "CSTYLE_CAST_EXPR":
            return Pointer(pointer.array, pointer.offset, self.pointee_shape(node, 1))
        return pointer

    def pointee_shape(self, node: Node, operands: int) -> tuple[ir.Expr, ...]:
        shape = self.dimensions(node, operands)[1:]
        if None in shape:
            raise self.unit.error(node, "the rows of this array need a length")
        return tuple(extent for extent in shape if extent is not None)

    def _unary(self, node: Node) -> Value:
        (operand,) = node.children
        match node.operator:
            case "&":
                return self._address(operand.bare)
            case "+" | "__extension__":
                return self.value(operand)
            case "-":
                return op("neg", self.arithmetic(operand))
            case "~":
                return op("not", self.arithmetic(operand))
            case "!":
                return cast(op("not", self.condition(operand)), I32)
        raise self.unsupported(node)

    def _address(self, node: Node) -> Pointer:
        match self.place(node):
            case Element(array, index):
                return Pointer(array, offset(array, index))
            case Row(first, length):
                return Pointer(first.array, first.offset, (length, *first.shape))
            case ir.Var() | Fixed() if not types.is_pointer(node.type):
                raise Revised(node.name)
        raise self.unit.error(node, "pointers to pointers, such as `double **`, are not supported")

    def _chain(self, node: Node) -> Value:
        links = []
        while node.kind == "BINARY_OPERATOR" and node.operator != "=":
            links.append(node)
            node = node.children[0]
        value = self.value(node)
        for count, link in enumerate(reversed(links), 1):
            right = link.children[1]
            if link.operator == ",":
                value = self.value(right)
            elif link.operator in ("&&", "||"):
                value = self._logical(link, types.truth(self.number(value, link)))
            else:
                value = self._binary(link.operator, value, self.value(right), link)
            if count % _LONGEST_CHAIN == 0 and value is not None and not isinstance(value, Pointer):
                value = self.saved(value, "partial", link)
        return value

    def _logical(self, node: Node, left: ir.Expr) -> ir.Expr:
        with self.apart() as effects:
            right = self.condition(node.children[1])
        if not effects:
            return cast(
                select(left, right, FALSE) if node.operator == "&&" else select(left, TRUE, right), I32
            )
        result = ir.Var("holds", BOOL)
        undecided = result if node.operator == "&&" else op("not", result)
        self.code += [ir.Assign(result, left), ir.If(undecided, (*effects, ir.Assign(result, right)))]
        return cast(result, I32)

    def _binary(self, symbol: str, left: Value, right: Value, node: Node) -> Value:
        if symbol in _MIRRORED:
            symbol, left, right = _MIRRORED[symbol], right, left
        name = _OPERATIONS[symbol]
        if isinstance(left, Pointer) and isinstance(right, Pointer):
            if left.array is not right.array:
                raise self.unit.error(node, "pointers into different arrays cannot be compared or subtracted")
            if name == "sub":
                return op(
                    "div",
                    op("sub", left.offset, right.offset),
                    product(left.shape),
                    span=self.unit.span(node),
                )
            left, right = left.offset, right.offset
        elif isinstance(right, Pointer):
            left, right = right, left
        b = self.number(right, node)
        if isinstance(left, Pointer):
            return left.flat().advanced(op("neg", cast(b, I64)) if name == "sub" else cast(b, I64))
        a = self.number(left, node)
        type = types.promoted(a.type) if name in ("shl", "shr") else types.common(a.type, b.type)
        span = self.unit.span(node) if name in ("div", "rem") else None
        result = op(name, cast(a, type), cast(b, type), span=span)
        return cast(result, I32) if name in COMPARISONS else result

    def _assignment(self, node: Node, used: bool) -> Value:
        operator, target = node.operator, node.children[0]
        stepping = node.kind == "UNARY_OPERATOR"
        source = node.children[-1]
        if operator == "=" and source.kind == "UNEXPOSED_EXPR" and not types.is_pointer(node.type):
            # The implicit conversion is left to `write`, which can tell whether the user meant it.
            source = source.children[0] if len(source.children) == 1 else source
        value: Value = const(1, I32) if stepping else self.value(source)
        place, old = self.place(target), None
        if operator != "=":
            old = self.read(place, target)
            if used and operator in ("x++", "x--"):
                old = self._kept(old, target)
            value = self._binary(operator[1] if stepping else operator[:-1], old, value, node)
        if used and isinstance(place, Element):
            value = self._kept(types.convert(self.number(value, node), place.array.type), node)
        self.write(place, value, target if isinstance(place, Element) else node)
        if operator in ("x++", "x--"):
            return old
        return (
            value
            if isinstance(place, Element)
            else self._kept(self.read(place, node), node)
            if used
            else None
        )

    def _kept(self, value: Value, node: Node) -> Value:
        if isinstance(value, Pointer):
            return replace(value, offset=self.saved(value.offset, "old", node), index=None)
        return self.saved(self.number(value, node), "old", node)

    def temporary(self, node: Node, name: str, ctype: Any) -> ir.Var | PointerVariable | None:
        """A place for a value of this type, or None for `void`."""
        if types.kind(ctype) == "VOID":
            return None
        if not types.is_pointer(ctype):
            return ir.Var(name, self.scalar_type(node, ctype))
        if types.is_pointer(types.pointee(ctype)):
            raise self.unit.error(
                node, "a pointer to rows cannot be returned or chosen with `?:`", "Use `if`."
            )
        return self.pointer_variable(node, name, self.scalar_type(node, ctype), ())

    def _conditional(self, node: Node) -> Value:
        cond = self.condition(node.children[0])
        result = self.temporary(node, "chosen", node.type)
        sides, values = [], []
        for branch in node.children[1:]:
            with self.apart() as code:
                values.append(self.value(branch))
                if result is not None:
                    self.write(result, values[-1], branch)
            sides.append(tuple(code))
        if isinstance(result, ir.Var) and len(sides[0]) == len(sides[1]) == 1:
            return select(cond, *(cast(self.number(value, node), result.type) for value in values))
        self.code.append(ir.If(cond, *sides))
        return None if result is None else self.read(result, node)

    def _call(self, node: Node) -> Value:
        callee, *operands = node.children
        name = callee.bare.name
        if callee.bare.kind != "DECL_REF_EXPR" or callee.bare.referenced.kind != "FUNCTION_DECL":
            raise self.unit.error(
                node, "pointers to functions are not supported", "Call the function by its name."
            )
        if name in self.unit.definitions:
            return self.inline(
                self.unit.definitions[name], [self.value(operand) for operand in operands], node
            )
        if name in library.CONSTANTS:
            return const(library.CONSTANTS[name], self.scalar_type(node))
        if name == "__builtin_expect":
            return self.value(operands[0])
        if name == "__polymagic_assert":
            cond, span = self.condition(operands[0]), self.unit.span(node)
            self.code.append(ir.Check(cond, AssertionError, "an assertion failed", span))
            return None
        if name in library.REFUSED:
            raise self.unit.error(callee, f"`{name}` is not supported in a kernel", library.REFUSED[name])
        declared = callee.bare.referenced
        typed = types.kind(declared.type) == "FUNCTIONPROTO" or name.startswith("__builtin_")
        compute = library.function(name) if typed else None
        if compute and (result := compute([self.arithmetic(operand) for operand in operands])):
            return cast(result, self.scalar_type(node))
        ours = declared.cursor.location.is_in_system_header
        cause = f"`{name}` {'is not supported in a kernel' if ours else 'has no body in this cell'}"
        raise self.unit.error(callee, cause, "Define it in the cell, or use a function from <math.h>.")

    def _size_of(self, node: Node) -> ir.Expr:
        if (size := node.constant()) is not None:
            return const(size, U64)
        operand = node.children[-1].bare
        if types.kind(operand.type) == "VARIABLEARRAY" and isinstance(row := self.place(operand), Row):
            return cast(product([row.length, *row.first.shape, const(row.first.array.type.size)]), U64)
        raise self.unit.error(node, "`sizeof` of a variable-length type is not supported")

    def _statement_expression(self, node: Node) -> Value:
        parts = node.children[0].children
        with self.scope():
            for part in parts[:-1]:
                self.statement(part)
            if parts and parts[-1].is_expression and not types.is_pointer(node.type):
                return self.value(parts[-1])
        raise self.unsupported(node)
