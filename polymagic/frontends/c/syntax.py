"""clang's syntax tree, with the parts that its Python binding leaves out."""

from __future__ import annotations

import codecs
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any
from weakref import WeakValueDictionary

from clang import cindex

from polymagic.ir.nodes import Coined
from polymagic.ir.types import Number

# By the numbers of CXBinaryOperatorKind and CXUnaryOperatorKind.
_BINARY = (
    "? .* ->* * / % + - << >> <=> < > <= >= == != & ^ | && || = *= /= %= += -= <<= >>= &= ^= |= ,".split()
)
_UNARY = "? x++ x-- ++x --x & * + - ~ ! __real__ __imag__ __extension__ co_await".split()
_EVALUATED_INTEGER, _EVALUATED_FLOAT = 1, 2
_ASSIGNING = ("=", "x++", "x--", "++x", "--x")
_LEAVES = ("DECL_REF_EXPR", "INTEGER_LITERAL", "FLOATING_LITERAL")


@functools.cache
def _function(name: str, result: Any, *params: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *params)((f"clang_{name}", cindex.conf.lib))


def _quiet_at_exit(finalise: Callable[[Any], None]) -> Callable[[Any], None]:
    """Wrap a finaliser so that it does nothing while the interpreter exits.

    At the interpreter's exit the binding may be gone before its objects, and would complain of each.
    """
    is_ending = sys.is_finalizing

    def __del__(self: Any) -> None:
        if not is_ending():
            finalise(self)

    return __del__


for _kind in (cindex.Index, cindex.TranslationUnit, cindex.Diagnostic):
    _kind.__del__ = _quiet_at_exit(_kind.__del__)

# The binding lacks this kind, and so fails on an array of `_Float16`.
if not hasattr(cindex.TypeKind, "FLOAT16"):
    cindex.TypeKind.FLOAT16 = cindex.TypeKind(32)


@functools.cache
def _kind_name(number: int) -> str:
    try:
        return str(cindex.CursorKind.from_id(number).name)
    except ValueError:  # the binding lacks the names of some kinds
        return "UNKNOWN"


# By the cursor's bytes. A node keeps its unit alive, so no other unit can have the addresses in them.
_referenced: WeakValueDictionary[bytes, Node] = WeakValueDictionary()


class Node:
    """A cursor whose properties are fetched once."""

    def __init__(self, cursor: Any) -> None:
        self.cursor = cursor
        self.kind = _kind_name(cursor._kind_id)
        self.operator = self._operator() if self.kind.endswith("_OPERATOR") else ""

    @functools.cached_property
    def children(self) -> list[Node]:
        if self.kind in _LEAVES:
            return []
        return [node for node in map(Node, self.cursor.get_children()) if not node.kind.endswith("_ATTR")]

    @functools.cached_property
    def name(self) -> str:
        name = str(self.cursor.spelling)
        return Coined(name) if name.startswith("_") and self.cursor.location.is_in_system_header else name

    @functools.cached_property
    def type(self) -> Any:
        return self.cursor.type.get_canonical()

    @functools.cached_property
    def key(self) -> tuple[int, int, str]:
        """An identity that is the same for every `Node` of one declaration or expression."""
        return self.cursor.hash, self.cursor.location.offset, self.name

    @functools.cached_property
    def referenced(self) -> Node:
        """The declaration that a name refers to. All its uses share that node, and what it has fetched."""
        cursor = self.cursor.referenced
        return _referenced.setdefault(bytes(cursor), Node(cursor))

    def _operator(self) -> str:
        if self.kind == "UNARY_OPERATOR":
            return str(
                _UNARY[_function("getCursorUnaryOperatorKind", ctypes.c_int, cindex.Cursor)(self.cursor)]
            )
        if self.kind in ("BINARY_OPERATOR", "COMPOUND_ASSIGNMENT_OPERATOR"):
            return str(
                _BINARY[_function("getCursorBinaryOperatorKind", ctypes.c_int, cindex.Cursor)(self.cursor)]
            )
        return ""

    @property
    def is_expression(self) -> bool:
        return self.kind != "UNKNOWN" and bool(self.cursor.kind.is_expression())

    @property
    def initializer(self) -> Node | None:
        found = _function("Cursor_getVarDeclInitializer", cindex.Cursor, cindex.Cursor)(self.cursor)
        return (
            self.children[-1]
            if self.kind == "VAR_DECL" and cindex.CursorKind.from_id(found._kind_id).is_expression()
            else None
        )

    @property
    def bare(self) -> Node:
        """The expression inside any brackets and implicit conversions."""
        node = self
        while node.kind in ("PAREN_EXPR", "UNEXPOSED_EXPR") and len(node.children) == 1:
            node = node.children[0]
        return node

    @property
    def is_conversion(self) -> bool:
        """Whether it is an implicit conversion."""
        return self.kind == "UNEXPOSED_EXPR" and len(self.children) == 1

    @property
    def is_variadic(self) -> bool:
        return self.type.kind.name == "FUNCTIONPROTO" and bool(self.type.is_function_variadic())

    @property
    def is_null(self) -> bool:
        node = self
        while node.kind in ("PAREN_EXPR", "UNEXPOSED_EXPR", "CSTYLE_CAST_EXPR") and node.children:
            node = node.children[-1]
        return node.kind == "INTEGER_LITERAL" and node.constant() == 0

    @property
    def assigns(self) -> bool:
        return self.operator in _ASSIGNING or self.kind == "COMPOUND_ASSIGNMENT_OPERATOR"

    def string(self) -> bytes | None:
        """The bytes of a string literal of `char`, without the zero at its end."""
        if self.kind != "STRING_LITERAL" or not self.name.startswith(('"', 'u8"')):
            return None
        return bytes(codecs.escape_decode(self.name[self.name.index('"') + 1 : -1].encode())[0])

    @property
    def changed_name(self) -> Node | None:
        """The name that this node assigns or steps, if it does."""
        if self.assigns:
            target = self.children[0].bare
            return target if target.kind == "DECL_REF_EXPR" else None
        return None

    def walk(self) -> Iterator[Node]:
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += reversed(node.children)

    def constant(self) -> Number | None:
        """The value that clang computes for this expression, if it is a constant."""
        return self._value

    @functools.cached_property
    def _value(self) -> Number | None:
        handle = ctypes.c_void_p
        result = _function("Cursor_Evaluate", handle, cindex.Cursor)(self.cursor)
        if not result:
            return None
        kind = _function("EvalResult_getKind", ctypes.c_int, handle)(result)
        value: Number | None = None
        if kind == _EVALUATED_INTEGER:
            value = _function("EvalResult_getAsLongLong", ctypes.c_longlong, handle)(result)
        elif kind == _EVALUATED_FLOAT:
            value = _function("EvalResult_getAsDouble", ctypes.c_double, handle)(result)
        _function("EvalResult_dispose", None, handle)(result)
        return value

    def printed(self) -> str:
        """A declaration as clang prints it, with its macros expanded."""
        printer = _function("getCursorPrettyPrinted", cindex._CXString, cindex.Cursor, ctypes.c_void_p)
        return str(cindex._CXString.from_result(printer(self.cursor, None)))
