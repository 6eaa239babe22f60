"""A parsed cell of CUDA C, which clang reads as C++."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from polymagic.frontends.c import types
from polymagic.frontends.c.lexical import without_comments
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.unit import Unit, Uses

CASTS = (
    "CSTYLE_CAST_EXPR", "CXX_STATIC_CAST_EXPR", "CXX_REINTERPRET_CAST_EXPR", "CXX_CONST_CAST_EXPR",
    "CXX_FUNCTIONAL_CAST_EXPR",
)  # fmt: skip
VARIABLES = ("VAR_DECL", "PARM_DECL")
# The system's headers, for which ours stands in, and the host's launches, which are not C++.
_PASSED_OVER = re.compile(r"^[ \t]*#[ \t]*include[ \t]*<[^>\n]*>|<<<[^;{}]*?>>>", re.MULTILINE)
_OURS = re.compile(r'^[ \t]*#[ \t]*include[ \t]*"(cuda\w*|device_launch_parameters)\.h"', re.MULTILINE)


def is_marked(declaration: Node, word: str) -> bool:
    """Whether a declaration is `__global__` or `__shared__`, for one of those words."""
    children = map(Node, declaration.cursor.get_children())
    return any(child.kind == "ANNOTATE_ATTR" and child.name == word for child in children)


def unbracketed(node: Node) -> Node:
    return unbracketed(node.children[0]) if node.kind == "PAREN_EXPR" else node


class _Types(types.Types):
    def _element(self, ctype: Any) -> types.CType | None:
        if types.kind(ctype) == "RECORD":
            kinds = {Node(child).kind for child in ctype.get_declaration().get_children()}
            if not ctype.is_pod() or "CXX_BASE_SPECIFIER" in kinds:
                what = f"`{ctype.spelling}` has constructors, first values or a base class, which are"
                return types.Unsupported(what, "Use a plain struct.")
        return super()._element(ctype)


class CudaUnit(Unit):
    """Its `functions` are the kernels. Others may be overloaded, so a call finds one by its declaration."""

    flags = (
        *Unit.flags, "-xc++", "-std=gnu++17", "-include", str(Path(__file__).with_name("include") / "cuda.h"),
        "-ftemplate-depth=64", "-fconstexpr-depth=64", "-Wno-register", "-Wno-c++11-narrowing",
        "-Wpre-c++17-compat",
    )  # fmt: skip

    def __init__(self, text: str, defines: Mapping[str, object]) -> None:
        letters = list(text)
        for found in (*_PASSED_OVER.finditer(without_comments(text)), *_OURS.finditer(text)):
            letters[found.start() : found.end()] = re.sub(".", " ", found[0])
        super().__init__("".join(letters), defines)
        self.text, self.types = text, _Types()
        # The tree does not tell `if (a; b)` from `if (a) b`.
        self.errors += [d for d in self._parsed.diagnostics if "initialization statements" in d.spelling]
        self._bodies = list(_functions(Node(self._parsed.cursor)))
        self.definitions = {
            name: n for name, n in self.definitions.items() if name.startswith("__polymagic_")
        }
        self.functions = {}
        for node in (n for n in self._bodies if self._ours(n.cursor.location) and is_marked(n, "global")):
            if self.functions.setdefault(node.name, node) is not node:
                raise self.error(node, f"`{node.name}` is overloaded, and a kernel needs a name of its own")
        self._known: dict[object, Node] = {}

    def raise_errors_outside_bodies(self) -> None:
        """Raise clang's first error outside any function. One inside matters only if a kernel runs that."""
        for diagnostic in self.errors:
            if not any(self._inside(diagnostic, function) for function in self._bodies):
                raise self._reported(diagnostic)

    def definition(self, declaration: Node) -> Node | None:
        """Where a function or a variable is defined, which for a template is its instance."""
        cursor = declaration.cursor.get_definition()
        return cursor and self._known.setdefault((node := Node(cursor)).key, node)

    def uses(self, function: Node) -> Uses:
        """As in C, but a variable that a reference may be bound to has had its address taken."""
        is_new, uses = function.key not in self._uses, super().uses(function)
        for node in function.walk() if is_new and not uses.too_long else ():
            if node.kind in ("CALL_EXPR", "VAR_DECL", *CASTS):
                names = (name for name in map(unbracketed, node.children) if name.kind == "DECL_REF_EXPR")
                uses.addressed.update(name.referenced.key for name in names if name.cursor.referenced)
        return uses


def _functions(scope: Node) -> Iterator[Node]:
    for node in scope.children:
        if node.kind in ("NAMESPACE", "LINKAGE_SPEC", "UNEXPOSED_DECL"):
            yield from _functions(node)
        elif node.kind in ("FUNCTION_DECL", "FUNCTION_TEMPLATE") and node.cursor.is_definition():
            yield node
