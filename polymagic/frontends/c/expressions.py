"""C expressions. Their side effects are emitted as statements, and what is left is pure."""

from __future__ import annotations

import abc
import itertools
from typing import Any

from polymagic.frontends.c import complex_numbers, types, words
from polymagic.frontends.c.heap import Heap
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import PointerTo, Record
from polymagic.frontends.c.values import Block, Complex, Index, Object, Place, Pointer, Row, Value
from polymagic.ir import nodes as ir
from polymagic.ir.operations import COMPARISONS, FALSE, TRUE, cast, const, op, product, select
from polymagic.ir.text import INFIX
from polymagic.ir.types import BOOL, F16, F32, I32, I64, U64, Type

_OPERATIONS = {symbol: name for name, (symbol, _) in INFIX.items()}
_MIRRORED = {">": "<", ">=": "<="}
_LITERALS = ("INTEGER_LITERAL", "FLOATING_LITERAL", "CHARACTER_LITERAL")
_PLACES = (
    "DECL_REF_EXPR",
    "ARRAY_SUBSCRIPT_EXPR",
    "MEMBER_REF_EXPR",
    "STRING_LITERAL",
    "COMPOUND_LITERAL_EXPR",
)
_PARTS = ("__real__", "__imag__")
_REFUSED = {
    "INDIRECT_GOTO_STMT": "a computed `goto` is", "ADDR_LABEL_EXPR": "the address of a label is",
    "ASM_STMT": "inline assembly is", "CASE_STMT": "a `case` inside another statement is",
    "DEFAULT_STMT": "a `default` inside another statement is", "GENERIC_SELECTION_EXPR": "`_Generic` is",
}  # fmt: skip
# A long chain of operators is cut into statements, which keeps every later recursion shallow.
_LONGEST_CHAIN = 16


class Expressions(Heap, abc.ABC):
    @abc.abstractmethod
    def statements(self, nodes: list[Node]) -> None: ...

    @abc.abstractmethod
    def call(self, node: Node) -> Value: ...

    @abc.abstractmethod
    def routine(self, name: str, args: list[Value], call: Node) -> Value:
        """Call one of the functions that our headers define."""

    @abc.abstractmethod
    def lookup(self, declaration: Node, use: Node) -> Place: ...

    @abc.abstractmethod
    def variable(self, node: Node, name: str, start: Node | None) -> Place: ...

    @abc.abstractmethod
    def dimensions(self, node: Node, operands: int) -> list[ir.Expr | None]: ...

    def unsupported(self, node: Node) -> Exception:
        return self.unit.error(node, f"{_REFUSED.get(node.kind, 'this construct is')} not supported")

    def arithmetic(self, node: Node) -> ir.Expr:
        return self.number(self.value(node), node)

    def condition(self, node: Node) -> ir.Expr:
        return self.truth(self.value(node), node)

    def place(self, node: Node) -> Place:
        match node.kind:
            case "PAREN_EXPR":
                return self.place(node.children[0])
            case "DECL_REF_EXPR":
                return self.lookup(node.referenced, node)
            case "ARRAY_SUBSCRIPT_EXPR":
                base, index = sorted(map(self.value, node.children), key=lambda v: not isinstance(v, Pointer))
                return Object(self.pointer(base, node).advanced(cast(self.number(index, node), I64)))
            case "UNARY_OPERATOR" if node.operator == "*":
                return Object(self.pointer(self.value(node.children[0]), node))
            case "UNARY_OPERATOR" if node.operator in _PARTS:
                return self._member(self.address(node.children[0]), node.operator.strip("_"), node)
            case "MEMBER_REF_EXPR":
                whole = self.value(node.children[0])
                return self._member(
                    whole.at if isinstance(whole, Object) else self.pointer(whole, node), node.name, node
                )
            case "STRING_LITERAL":
                return self.string(node)
            case "COMPOUND_LITERAL_EXPR":
                return self.variable(node, ir.Coined("literal"), node.children[-1])
        raise self.unsupported(node)

    def _member(self, pointer: Pointer, name: str, node: Node) -> Object:
        if not isinstance(record := self.supported(pointer.type, node), Record):
            raise self.unsupported(node)
        for member in record.find(name) if name.isidentifier() else ():
            pointer = self.member(pointer, member, node)
        return Object(pointer)

    def string(self, node: Node) -> Row:
        if (text := node.string()) is None or not isinstance(
            type := self.unit.types.element(node.type), Type
        ):
            raise self.unit.error(node, "wide strings are not supported")
        block = Block("a string", "static", type, (length := const(len(text) + 1),), text=text + b"\0")
        return Row(block.start(), length)

    def effect(self, node: Node) -> None:
        """Evaluate for the side effects alone."""
        while node.kind == "PAREN_EXPR":
            node = node.children[0]
        if node.operator == ",":
            for child in node.children:
                self.effect(child)
        elif node.assigns:
            self._assignment(node, used=False)
        else:
            self.value(node)

    def value(self, node: Node) -> Value:
        kind, operator = node.kind, node.operator
        if kind in _LITERALS:
            return const(node.constant() or 0, self.scalar_type(node))
        if kind == "DECL_REF_EXPR" and node.referenced.kind == "ENUM_CONSTANT_DECL":
            return const(node.referenced.cursor.enum_value, self.scalar_type(node))
        if kind == "DECL_REF_EXPR" and node.referenced.kind == "FUNCTION_DECL":
            return const(1 + list(self.unit.passed_functions).index(node.name))
        if kind == "UNARY_OPERATOR" and operator in ("*", "&"):
            operand = node.children[0]
            if types.kind((node if operator == "*" else operand).type) in types.FUNCTIONS:
                return self.value(operand)
            return self.read(self.place(node), node) if operator == "*" else self.address(operand)
        if kind in _PLACES:
            return self.read(self.place(node), node)
        if node.assigns:
            return self._assignment(node, used=True)
        match kind:
            case "PAREN_EXPR":
                return self.value(node.children[0])
            case "UNEXPOSED_EXPR" if node.is_conversion:
                return self._conversion(node)
            case "UNEXPOSED_EXPR" if (size := node.constant()) is not None:  # such as `offsetof`
                return const(size, self.scalar_type(node))
            case "CSTYLE_CAST_EXPR":
                return self._conversion(node)
            case "IMAGINARY_LITERAL":
                imag = self.arithmetic(node.children[0])
                return self.converted(Complex(const(0, imag.type), imag), self.type_of(node), node)
            case "UNARY_OPERATOR":
                return self._unary(node)
            case "BINARY_OPERATOR":
                return self._chain(node)
            case "CONDITIONAL_OPERATOR":
                return self._conditional(node)
            case "CALL_EXPR":
                return self.call(node)
            case "CXX_UNARY_EXPR":
                return self._size_of(node)
            case "StmtExpr":
                return self._statement_expression(node)
        raise self.unsupported(node)

    def _conversion(self, node: Node) -> Value:
        value = self.converted(self.value(node.children[-1]), self.type_of(node), node)
        if node.kind == "CSTYLE_CAST_EXPR" and isinstance(value, Pointer):
            return value.shaped(self.pointee_shape(node, 1))
        return value

    def pointee_shape(self, node: Node, operands: int) -> Index:
        shape = self.dimensions(node, operands)[1:]
        if types.kind(types.pointee(node.type)) == "INCOMPLETEARRAY":
            raise self.unit.error(node, "the rows of this array need a length")
        return tuple(extent for extent in itertools.takewhile(bool, shape) if extent)

    def _unary(self, node: Node) -> Value:
        match node.operator, self.value(node.children[0]):
            case "+" | "__extension__", value:
                return value
            case "!", value:
                return cast(op("not", self.truth(value, node)), I32)
            case "-" | "~" as sign, Complex(real, imag):
                return Complex(op("neg", real) if sign == "-" else real, op("neg", imag))
            case "-" | "~" as sign, value:
                return op("neg" if sign == "-" else "not", self.number(value, node))
            case "__real__" | "__imag__" as part, Complex(real, imag):
                return real if part == "__real__" else imag
        raise self.unsupported(node)

    def address(self, node: Node) -> Pointer:
        match place := self.place(node.bare):
            case Object(pointer):
                return _flat(pointer)
            case Row(first, length):
                return first.shaped((length, *first.shape))
        constant = Object(self.local(node.bare.name, self.scalar_type(node), (), node).start())
        self.write(constant, self.read(place, node), node)
        return constant.at

    def _operand(self, node: Node) -> Value:
        """An operator's operand. An integer beside a half is not rounded to one, since both become floats."""
        if node.is_conversion and self.type_of(node) == F16:
            return cast(self.arithmetic(node.children[-1]), F32)
        return self.value(node)

    def _chain(self, node: Node) -> Value:
        links = []
        while node.kind == "BINARY_OPERATOR" and node.operator != "=":
            links.append(node)
            node = node.children[0]
        value = self._operand(node)
        for count, link in enumerate(reversed(links), 1):
            right = link.children[1]
            if link.operator == ",":
                value = self.value(right)
            elif link.operator in ("&&", "||"):
                value = self._logical(link, self.truth(value, link))
            else:
                value = self._binary(link.operator, value, self._operand(right), link)
            if count % _LONGEST_CHAIN == 0 and isinstance(value, ir.Expr):
                value = self.saved(value, "partial", link)
        return value

    def _logical(self, node: Node, left: ir.Expr) -> ir.Expr:
        if left == (FALSE if node.operator == "&&" else TRUE):
            return cast(left, I32)
        with self.apart() as effects:
            right = self.condition(node.children[1])
        if not effects:
            return cast(
                select(left, right, FALSE) if node.operator == "&&" else select(left, TRUE, right), I32
            )
        result = ir.Var(ir.Coined("holds"), BOOL)
        undecided = result if node.operator == "&&" else op("not", result)
        self.code += [ir.Assign(result, left), ir.If(undecided, (*effects, ir.Assign(result, right)))]
        return cast(result, I32)

    def _binary(self, symbol: str, left: Value, right: Value, node: Node) -> Value:
        if symbol in _MIRRORED:
            symbol, left, right = _MIRRORED[symbol], right, left
        name = _OPERATIONS[symbol]
        if isinstance(left, Pointer) or isinstance(right, Pointer):
            return self._on_pointers(name, left, right, node)
        if isinstance(left, Complex) or isinstance(right, Complex):
            return self._on_complex(name, left, right, node)
        a, b = self.number(left, node), self.number(right, node)
        type = types.promoted(a.type) if name in ("shl", "shr") else types.common(a.type, b.type)
        span = self.unit.span(node) if name in ("div", "rem") else None
        result = op(name, cast(a, type), cast(b, type), span=span)
        return cast(result, I32) if name in COMPARISONS else result

    def _on_pointers(self, name: str, left: Value, right: Value, node: Node) -> Value:
        if name in COMPARISONS:
            return cast(self.compared(name, self.pointer(left, node), self.pointer(right, node), node), I32)
        if not isinstance(left, Pointer):
            left, right = right, left
        pointer = self.pointer(left, node)
        if any(self.type_of(operand) == PointerTo(None) for operand in node.children):
            pointer = self.retyped(pointer, types.BYTE, node).shaped(())
        if isinstance(right, Pointer):
            return self.compared(name, pointer, right, node)
        count = cast(self.number(right, node), I64)
        return _flat(pointer).advanced(op("neg", count) if name == "sub" else count)

    def _on_complex(self, name: str, left: Value, right: Value, node: Node) -> Value:
        part = types.common(self.number(left, node).type, self.number(right, node).type)
        a, b = (
            self.converted(each, types.complex_of(part) if isinstance(each, Complex) else part, node)
            for each in (left, right)
        )
        assert isinstance(a, Complex | ir.Expr) and isinstance(b, Complex | ir.Expr)
        if (result := complex_numbers.by_parts(name, a, b)) is None:
            return self.routine(complex_numbers.ROUTINES[name, part.bits], [a, b], node)
        return result if isinstance(result, Complex) else cast(result, I32)

    def _assignment(self, node: Node, used: bool) -> Value:
        operator, target, source = node.operator, node.children[0], node.children[-1]
        stepping = node.kind == "UNARY_OPERATOR"
        if operator == "=" and source.is_conversion and not types.is_pointer(node.type):
            # The implicit conversion is left to `write`, which can tell whether the user meant it.
            source = source.children[0]
        value: Value = (
            const(1, I32) if stepping else (self.value if operator == "=" else self._operand)(source)
        )
        place, old = self.place(target), None
        if operator != "=":
            old = self.read(place, target)
            if used and operator in ("x++", "x--"):
                old = self.kept(old, target)
            value = self._binary(operator[1] if stepping else operator[:-1], old, value, node)
        if used and isinstance(place, Object):
            value = self.kept(self.converted(value, place.at.type, node), node)
        self.write(place, value, target if isinstance(place, Object) else node)
        if not used or operator in ("x++", "x--"):
            return old
        return value if isinstance(place, Object) else self.kept(self.read(place, node), node)

    def result_of(self, node: Node, name: str, ctype: Any) -> Place | None:
        """A place for what a call or a choice gives."""
        if types.is_pointer(ctype) and types.kind(types.pointee(ctype)) == "VARIABLEARRAY":
            cause = "a pointer to rows of variable length cannot be returned or chosen with `?:`"
            raise self.unit.error(node, cause, "Use `if`.")
        return self.temporary(node, name, self.type_of(node, ctype))

    def _conditional(self, node: Node) -> Value:
        cond = self.condition(node.children[0])
        if isinstance(cond, ir.Const):
            return self.value(node.children[1 if cond.value else 2])
        result = self.result_of(node, ir.Coined("chosen"), node.type)
        result = ir.Var(result.name, F32) if isinstance(result, ir.Var) and result.type == F16 else result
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

    def _size_of(self, node: Node) -> ir.Expr:
        if (size := node.constant()) is not None:
            return const(size, U64)
        operand = node.children[-1].bare
        if types.kind(operand.type) == "VARIABLEARRAY":
            whole = self.address(operand)
            return cast(product([*whole.shape, const(whole.type.size if whole.type else 1)]), U64)
        if (size := self.unit.element_size(node)) is None:
            raise self.unit.error(node, "`sizeof` of this type is not supported", "Multiply its lengths.")
        extents = {child.key: child for child in node.children if child.is_expression}.values()
        return cast(product([*(words.as_index(self.arithmetic(each)) for each in extents), const(size)]), U64)

    def _statement_expression(self, node: Node) -> Value:
        parts = node.children[0].children
        has_value = types.kind(node.type) != "VOID"
        result = self.result_of(node, ir.Coined("value"), node.type) if types.is_pointer(node.type) else None
        with self.scope():
            self.statements(parts[: len(parts) - has_value])
            value = self.value(parts[-1]) if has_value else None
            if result:
                self.write(result, value, node)
        return self.read(result, node) if result else value


def _flat(pointer: Pointer) -> Pointer:
    """The same pointer, free to move through its whole array."""
    return pointer.shaped(pointer.shape)
