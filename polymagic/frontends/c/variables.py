"""The state of one translation: the code so far, the functions and scopes that are open, and the errors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from polymagic.errors import SourceError
from polymagic.frontends.c import types
from polymagic.frontends.c.statics import Statics
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.types import CType, PointerTo, Unsupported
from polymagic.frontends.c.unit import Unit
from polymagic.frontends.c.values import Complex, Fixed, Object, Place, Pointer, PointerVariable, Scope, Value
from polymagic.frontends.common.writer import Writer
from polymagic.frontends.entry import MOST_STATEMENTS
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, TRUE, ZERO, dense
from polymagic.ir.traverse import may_fail, mentioned, walk
from polymagic.ir.types import Type

_LARGEST_FIXED = 24
Revisions = dict[tuple[str, object], CType | None]


class Revised(Exception):
    """Raised to translate again, once something turns out to need a more general form than it was given.

    A pointer "roams", may be "null" or "moves" off a single object. A block is an "array" though it has one
    element, is in "words", or has its size set "late". A table is "permuted", "ragged" or "uneven".
    """

    def __init__(self, how: str, *keys: object, type: CType | None = None) -> None:
        self.revisions: Revisions = {(how, key): type for key in keys}


class AlreadyRefused(Exception):
    """Raised for a use of a variable whose declaration has been reported."""


@dataclass
class Frame:
    """One function, as inlined at the end of one `path` of calls.

    A refused variable's place is None. `further` has the arguments for its `...`.
    """

    function: Node
    path: tuple[object, ...]
    end: ir.Label
    result: Place | None = None
    further: list[Value] = field(default_factory=list)
    places: dict[object, Place | None] = field(default_factory=dict)
    typedefs: dict[object, list[ir.Expr | None]] = field(default_factory=dict)
    breaks: list[ir.Label] = field(default_factory=list)
    continues: list[ir.Label] = field(default_factory=list)
    labels: dict[str, ir.Label] = field(default_factory=dict)
    jumps: dict[ir.Label, Node] = field(default_factory=dict)


class Variables(Writer):
    """The base of the C translator.

    `constants` are assigned in one place, before any use. Assignments to the `spare` variables are dropped
    if nothing reads them. `holders` has the pointers of each open scope, by their keys.
    """

    def __init__(self, unit: Unit, revisions: Revisions, statics: Statics) -> None:
        super().__init__()
        self.unit, self.revisions, self.statics = unit, revisions, statics
        self.frames: list[Frame] = []
        self.loops: tuple[ir.Named, ...] = ()
        self.constants: set[ir.Var] = set()
        self.spare: set[ir.Var] = set()
        # Variables that took an integer from the notebook, where nobody chose their type.
        self.guessed: set[ir.Var] = set()
        self.holders: list[list[tuple[object, Fixed | PointerVariable]]] = [[], []]
        self.prologue: list[ir.Stmt] = []
        self.errors: list[SourceError] = []
        self.postponed: dict[ir.Array, Callable[[], Sequence[ir.Stmt]]] = {}
        self._statements = 0

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def here(self) -> Scope:
        return Scope(len(self.holders) - 1, self.loops)

    def key(self, node: Node) -> object:
        """What stands for a declaration or an expression, as it is inlined here, in every translation."""
        return self.frame.path, node.key

    @contextmanager
    def scope(self) -> Iterator[None]:
        loops = self.loops
        self.holders.append([])
        try:
            yield
        finally:
            self.holders.pop()
            self.loops = loops

    @contextmanager
    def at_the_start(self) -> Iterator[None]:
        """Write to the `prologue`, which runs before the body."""
        loops, self.loops = self.loops, ()
        holders, self.holders = self.holders, self.holders[:1]
        try:
            with self.apart() as code:
                yield
            self.prologue += code
        finally:
            self.loops, self.holders = loops, holders

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Note a refusal and go on, so that all are reported at once."""
        try:
            yield
        except AlreadyRefused:
            pass
        except SourceError as error:
            if self._statements > MOST_STATEMENTS:
                raise
            self.errors.append(error)

    @contextmanager
    def each(self, count: ir.Expr, node: Node) -> Iterator[ir.Expr]:
        """Emit a loop of the front end's own over so many elements, and give its counter."""
        if count == ONE:
            yield ZERO
            return
        with self.scope(), self.loop(ir.SourceLoop("element", self.unit.span(node), hidden=True), count) as k:
            self.loops += (k,)
            self.constants.add(k)
            yield k

    def count_statement(self, node: Node, count: int = 1) -> None:
        self._statements += count
        if self._statements > MOST_STATEMENTS:
            raise self.unit.error(node, f"past the limit of {MOST_STATEMENTS:,} statements after inlining")

    def postpone(self, write: Callable[[], Sequence[ir.Stmt]]) -> None:
        """Keep a place for code that can only be written once the whole function has been read."""
        self.code.append(ir.Declare(mark := dense("postponed", types.BYTE, [])))
        self.postponed[mark] = write

    def is_steady(self, value: ir.Expr) -> bool:
        """Whether an expression is short, and has the same value wherever it is in scope."""
        nodes = list(walk(value))
        steady = all(isinstance(n, ir.Const | ir.Op) or n in self.constants for n in nodes)
        return steady and len(nodes) <= (1 if value.type.is_float else _LARGEST_FIXED) and not may_fail(value)

    def saved(self, value: ir.Expr, name: str, node: Node) -> ir.Expr:
        """An expression that keeps the present value of another, whatever is assigned later."""
        if self.is_steady(value):
            return value
        self.constants.add(var := ir.Var(node.name if name == node.name else ir.Coined(name), value.type))
        self.code.append(ir.Assign(var, value, self.unit.span(node)))
        return var

    def saved_pointer(self, pointer: Pointer, name: str, node: Node) -> Pointer:
        offset, given, *outer = (
            self.saved(e, name, node) for e in (pointer.offset, pointer.given, *pointer.outer)
        )
        if isinstance(given, ir.Var) and given is not pointer.given:
            self.spare.add(given)
        return replace(pointer, offset=offset, given=given, outer=tuple(outer), index=None)

    def assign_together(self, pairs: Sequence[tuple[ir.Var, ir.Expr]], node: Node) -> None:
        """Assign each variable the value that its expression had before any was assigned."""
        pairs = [(var, value) for var, value in pairs if var is not value]
        if any(var in mentioned(later) for k, (var, _) in enumerate(pairs) for _, later in pairs[k + 1 :]):
            pairs = [(var, self.saved(value, var.name, node)) for var, value in pairs]
        self.code += (ir.Assign(var, value, self.unit.span(node)) for var, value in pairs)

    def check(self, cond: ir.Expr, message: str, node: Node, error: type[Exception] = ValueError) -> None:
        if cond != TRUE:
            self.code.append(ir.Check(cond, error, message, self.unit.span(node)))

    def supported(self, type: CType | None, node: Node) -> CType | None:
        inner = type
        while isinstance(inner, PointerTo):
            inner = inner.type
        if isinstance(inner, Unsupported):
            raise self.unit.error(node, f"{inner.what} not supported", inner.hint)
        return type

    def type_of(self, node: Node, ctype: Any = None) -> CType | None:
        """The type of a value. An array is taken as the pointer that it decays to."""
        ctype = ctype.get_canonical() if ctype else node.type
        is_array = types.kind(ctype) in types.ARRAYS
        return self.supported((self.unit.types.pointer if is_array else self.unit.types.element)(ctype), node)

    def scalar_type(self, node: Node) -> Type:
        if not isinstance(type := self.type_of(node), Type):
            raise self.unit.error(node, "only a number is supported here")
        return type

    def number(self, value: Value, node: Node) -> ir.Expr:
        if isinstance(value, Complex):
            return value.real
        if isinstance(value, Pointer) and value.block is None:
            return value.given
        if value is None or isinstance(value, Pointer | Object):
            raise self.unit.error(node, "a pointer cannot be used as a number", "Subtract another from it.")
        return value
