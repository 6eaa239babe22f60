"""One parsed cell of C: its functions, its errors, and the way from its nodes back to its text."""

from __future__ import annotations

import bisect
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clang import cindex

from polymagic import interrupts
from polymagic.errors import SourceError, Span
from polymagic.frontends.c import designators, types
from polymagic.frontends.c.lexical import only_code, span_at
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.entry import MOST_STATEMENTS

HEADERS = Path(__file__).with_name("include")
_FILE = "cell.c"
_FLAGS = (
    "-xc", "-std=gnu17", "-nostdinc", "-isystem", str(HEADERS), "-I.", "-ferror-limit=0",
    "-fno-spell-checking", *(f"-fno-builtin-v{kind}printf" for kind in ("", "f", "s", "sn")),
    "-Wno-implicit-function-declaration", "-Xclang", "-disable-pragma-debug-crash",
)  # fmt: skip
_KEYWORD_SIZES = {"double": 8, "long": 8, "float": 4, "char": 1, "short": 2, "int": 4, "unsigned": 4}
_HINTS = {
    "file not found": "The usual C headers are built in; others are looked for in the current directory.",
    "undeclared identifier": "Declare it, make it a parameter, or give it a value with -D.",
}


@dataclass
class Uses:
    """What one function does with names: the keys of the variables, and the names of the functions.

    `calls` has those that it calls or passes on, and `loops` the labels that it jumps back to.
    """

    changed: set[object] = field(default_factory=set)
    addressed: set[object] = field(default_factory=set)
    calls: set[str] = field(default_factory=set)
    loops: set[str] = field(default_factory=set)
    too_long: bool = False


def _define(name: str, value: object) -> str:
    text = str(1 if value is None else int(value) if isinstance(value, bool) else value)
    if not re.fullmatch(r"[A-Za-z_]\w*(\([\w\s,]*\))?", name) or re.search("[\0\r\n]", text):
        raise ValueError(f"cannot define {name!r} as {text!r}: a define is NAME=VALUE, on one line")
    return f"-D{name}={text}"


def _parse(text: str, flags: list[str]) -> Any:
    return interrupts.aside(lambda: cindex.Index.create().parse(_FILE, flags, [(_FILE, text)]))


class Unit:
    """A unit that clang has parsed: `text`, with `insert` at character `at` and `tail` after it."""

    flags: tuple[str, ...] = _FLAGS

    def __init__(
        self, text: str, defines: Mapping[str, object], at: int = 0, insert: str = "", tail: str = ""
    ) -> None:
        self.text = text
        self._bytes, self._end = text.encode(), len(text.rstrip())
        self._lines = [0, *(found.end() for found in re.finditer("\n", text))]
        self._gap = len(text[:at].encode()), len(insert.encode())
        flags = [*self.flags, *(_define(*item) for item in defines.items())]
        if insert:
            flags.append("-fno-builtin")
        whole = text[:at] + insert + text[at:] + tail
        for diagnostic in _parse(trial, flags).diagnostics if (trial := designators.trial(whole)) else ():
            for cause in (why for marker, why in designators.CAUSES.items() if marker in diagnostic.spelling):
                line = diagnostic.location.line
                if line > text.count("\n", 0, at) + 1:
                    line -= insert.count("\n")
                raise SourceError(cause, Span(line), text)
        self._parsed = _parse(whole, flags)
        self.errors = [d for d in self._parsed.diagnostics if d.severity >= cindex.Diagnostic.Error]
        top = [Node(c) for c in self._parsed.cursor.get_children()]
        self.definitions = {n.name: n for n in top if n.kind == "FUNCTION_DECL" and n.cursor.is_definition()}
        self.functions = {name: n for name, n in self.definitions.items() if self._ours(n.cursor.location)}
        self.prototypes = {n.name for n in top if n.kind == "FUNCTION_DECL"} - self.definitions.keys()
        self.variables = [n for n in top if n.kind == "VAR_DECL"]
        self.types = types.Types()
        # Where code from a header is taken to be: at the call in the cell that led to it.
        self.caller = Span(1)
        self._uses: dict[object, Uses] = {}
        self._clauses: dict[object, dict[object, tuple[bool, ...]]] = {}

    @staticmethod
    def _ours(location: Any) -> bool:
        return location.file is not None and location.file.name == _FILE

    def _offset(self, location: Any) -> int:
        """The position of one of clang's locations, in characters of the user's text."""
        start, size = self._gap
        offset = location.offset if location.offset <= start else max(start, location.offset - size)
        ascii_only = len(self._bytes) == len(self.text)
        characters = offset if ascii_only else len(self._bytes[:offset].decode(errors="ignore"))
        return min(int(characters), self._end)

    def span(self, node: Node) -> Span:
        extent = node.cursor.extent
        if not self._ours(start := extent.start):
            return self.caller
        first = self._offset(start)
        line = bisect.bisect(self._lines, first)
        return Span(line, first - self._lines[line - 1] + 1, max(1, self._offset(extent.end) - first))

    def identity(self, node: Node) -> object:
        """What stands for a declaration in every unit that is made of the same text."""
        where = node.cursor.location
        return node.name, self._offset(where) if self._ours(where) else (where.file.name, where.offset)

    @functools.cached_property
    def passed_functions(self) -> dict[str, Node]:
        """The functions that are named other than to be called, so that a pointer may lead to them."""
        found: dict[str, Node] = {}
        for top in (*self.variables, *self.definitions.values()):
            called: set[Node] = set()
            for node in top.walk():
                if node.kind == "CALL_EXPR":
                    called.add(node.children[0].bare)
                elif (
                    node.kind == "DECL_REF_EXPR"
                    and node not in called
                    and node.referenced.kind == "FUNCTION_DECL"
                ):
                    found[node.name] = node.referenced
        return dict(sorted(found.items()))

    def element_size(self, node: Node) -> int | None:
        """The size of an element in `sizeof(type[n])`. The tree has a type's name, but not its keywords."""
        written = re.fullmatch(
            r"sizeof\s*\(([\w\s]+?)\s*(\*?)\s*\[.*\]\s*\)", self.source_of(node), re.DOTALL
        )
        if not written or not self._ours(node.cursor.location):
            return None
        named = [child.type.get_size() for child in node.children[:1] if child.kind == "TYPE_REF"]
        sizes = [size for word, size in _KEYWORD_SIZES.items() if word in written[1].split()]
        if written[2] or named:
            return 8 if written[2] else named[0] if named[0] > 0 else None
        is_plain = {*written[1].split()} <= {*_KEYWORD_SIZES, "const"} and sizes[:2] != [8, 8]
        return sizes[0] if sizes and is_plain else None

    def source_of(self, node: Node) -> str:
        extent = node.cursor.extent
        return self.text[self._offset(extent.start) : self._offset(extent.end)]

    def error(self, node: Node, cause: str, hint: str = "") -> SourceError:
        return SourceError(cause, self.span(node), self.text, hint)

    def _reported(self, diagnostic: Any) -> SourceError:
        where, cause = diagnostic.location, diagnostic.spelling
        hint = next((hint for words, hint in _HINTS.items() if words in cause), "")
        if self._ours(where):
            offset = self._offset(where)
            line = self.text.split("\n")[span_at(self.text, offset).line - 1]
            if not hint and re.search(r"\w\[[^][(){}]+,[^][(){}]+\]", line):
                hint = "In C each subscript has its own brackets: A[i][j]."
            word = re.match(r"\w*", self.text[offset:])
            return SourceError(cause, span_at(self.text, offset, word.end() if word else 1), self.text, hint)
        place = f"in {Path(where.file.name).name}, line {where.line}" if where.file else "in a -D value"
        return SourceError(f"{place}: {cause}", Span(1), self.text, hint)

    @staticmethod
    def _inside(diagnostic: Any, function: Node) -> bool:
        where, extent = diagnostic.location, function.cursor.extent
        same_file = where.file is not None and where.file.name == extent.start.file.name
        return bool(same_file and extent.start.offset <= where.offset < extent.end.offset)

    def raise_errors_outside_bodies(self) -> None:
        """Raise clang's first error that concerns the whole cell.

        A wrong name or type inside a function matters only if that function is called.
        """
        for diagnostic in self.errors:
            inside = any(self._inside(diagnostic, f) for f in self.definitions.values())
            if not inside or diagnostic.category_name != "Semantic Issue":
                raise self._reported(diagnostic)

    def raise_errors_in(self, function: Node) -> None:
        if errors := [self._reported(each) for each in self.errors if self._inside(each, function)]:
            raise SourceError.of_all(errors)

    def uses(self, function: Node) -> Uses:
        if function.key not in self._uses:
            self._uses[function.key] = uses = Uses()
            count, labels = 0, set()
            for node in function.walk():
                if node.kind == "COMPOUND_STMT" and (count := count + len(node.children)) > MOST_STATEMENTS:
                    uses.too_long = True
                    break
                if name := node.changed_name:
                    uses.changed.add(name.referenced.key)
                elif node.operator == "&" and node.kind == "UNARY_OPERATOR":
                    if (name := node.children[0].bare).kind == "DECL_REF_EXPR":
                        uses.addressed.add(name.referenced.key)
                elif node.kind == "CALL_EXPR":
                    uses.calls.add(node.name)
                    operands = (child.bare for child in node.children[1:])
                    uses.calls.update(n.name for n in operands if types.kind(n.type) in types.FUNCTIONS)
                elif node.kind == "LABEL_STMT":
                    labels.add(node.name)
                elif node.kind == "GOTO_STMT" and node.children[0].name in labels:
                    uses.loops.add(node.children[0].name)
        return self._uses[function.key]

    def clauses(self, function: Node, loop: Node) -> list[Node | None]:
        """The start, test and step of a `for`. The tree omits missing ones, and does not say which."""
        given = loop.children[:-1]
        if len(given) in (0, 3):
            return [*given, None, None, None][:3]
        if function.key not in self._clauses:
            loops = [node.key for node in function.walk() if node.kind == "FOR_STMT"]
            headers = _for_headers(only_code(function.printed()))
            self._clauses[function.key] = dict(zip(loops, headers, strict=True))
        rest = iter(given)
        return [next(rest) if present else None for present in self._clauses[function.key][loop.key]]


def _for_headers(code: str) -> list[tuple[bool, ...]]:
    """Which of its three clauses each `for` in a text has."""
    headers = []
    for found in re.finditer(r"\bfor \(", code):
        depth, present = 0, [False]
        for character in code[found.end() :]:
            depth += (character in "({") - (character in ")}")
            if depth < 0:
                break
            if character == ";" and not depth:
                present.append(False)
            elif not character.isspace():
                present[-1] = True
        headers.append(tuple(present))
    return headers
