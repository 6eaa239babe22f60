"""The functions that are being inlined, the place of an error in them, and choices between values."""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from polymagic.errors import SourceError
from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.python import (
    lazy,
    mixed,
)
from polymagic.frontends.python.builder import TEMPORARY, Builder
from polymagic.frontends.python.definitions import (
    Definition,
    span_of,
)
from polymagic.frontends.python.elements import by_value
from polymagic.frontends.python.joins import Edge, Joins, Scope
from polymagic.frontends.python.names import Liveness
from polymagic.frontends.python.values import (
    Fixed,
    Lazy,
    Maybe,
    Mixed,
    Number,
    Scalar,
    Value,
    View,
    describe,
    refilled,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, op, select
from polymagic.ir.types import BOOL

# The calls that lead to some code, and the number of each iteration of an unrolled loop on the way.
Path = tuple[ast.AST | int, ...]


class Unassigned(Exception):
    """Raised on reading a local that has no value yet. An earlier iteration may still give it one."""

    def __init__(self, error: SourceError) -> None:
        self.error = error


@dataclass
class Frame:
    """One function, as inlined at the end of one `path` of calls. `scope` is None where no path leads.

    `changing` has the names that the loops being translated carry from one iteration to the next, and `live`
    those that are read after the present statement. `turns` are the iterations of its unrolled loops.
    """

    definition: Definition
    path: Path
    scope: Scope | None
    joins: Joins
    changing: set[str] = field(default_factory=set)
    live: frozenset[str] = frozenset()
    liveness: Liveness = field(default_factory=Liveness)
    end: ir.Label = field(default_factory=lambda: ir.Label("return"))
    returns: list[Edge] = field(default_factory=list)
    loops: list[dict[type, tuple[ir.Label, list[Edge]]]] = field(default_factory=list)
    turns: tuple[int, ...] = ()

    def holder(self, name: str) -> Hashable:
        """An identity for one of its variables."""
        return self.path, name


class Frames(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.frames: list[Frame] = []
        # The class of the latest refusal.
        self.refused: type[Refusal] | None = None

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def scope(self) -> Scope:
        assert self.frame.scope is not None
        return self.frame.scope

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        outer, definition = self.span, self.frame.definition
        self.span = outer if definition.is_routine else span_of(node, definition.lines)
        try:
            yield
        except Refusal as refused:
            self.refused = type(refused)
            raise self.error(*refused.args) from None
        finally:
            self.span = outer

    def error(self, cause: str, hint: str = "") -> SourceError:
        users = (frame.definition for frame in reversed(self.frames) if not frame.definition.is_routine)
        return SourceError(cause, self.span, next(users).text, hint)

    def frozen(self, value: Value, name: str = TEMPORARY) -> Value:
        """A value that stays as it is now, whatever is assigned or stored later."""
        match value:
            case Scalar() | Mixed():
                return self.kept(value, name)
            case Lazy():
                return lazy.evaluated(self, value, name)
            case View(axes=axes):
                return replace(
                    value, axes=tuple(replace(axis, start=self.saved(axis.start, name)) for axis in axes)
                )
            case tuple():
                return refilled(value, [self.frozen(item, name) for item in value])
        return value

    def assured(self, value: Value, error: type[Exception], message: str) -> Value:
        if isinstance(value, Maybe):
            self.check(value.flag, error, message)
            return value.value
        return value

    def truth(self, value: Value) -> ir.Expr:
        if isinstance(number := by_value(self, value), Number):
            return mixed.truth_of(self, number)
        if isinstance(value, tuple) or (isinstance(value, Fixed) and isinstance(value.value, str | None)):
            return TRUE if getattr(value, "value", value) else FALSE
        raise Refusal(f"{describe(value)} is neither true nor false", "Test its elements in a loop.")

    def _short_circuit(self, left: ir.Expr, both: bool, right: Callable[[], ir.Expr]) -> ir.Expr:
        if isinstance(left, ir.Const) and bool(left.value) != both:
            return left
        with self.apart() as code:
            second = right()
        if not code:
            return select(left, second, FALSE) if both else select(left, TRUE, second)
        result = ir.Var("holds", BOOL)
        self.code += [
            ir.Assign(result, left),
            ir.If(result if both else op("not", result), (*code, ir.Assign(result, second))),
        ]
        return result

    def either(self, cond: ir.Expr, then: Callable[[], Value], orelse: Callable[[], Value]) -> Value:
        if isinstance(cond := self.sizes.branch(cond), ir.Const):
            return then() if cond.value else orelse()
        blocks, results = [], []
        for side in (then, orelse):
            with self.apart() as code:
                results.append(side())
            blocks.append(code)
        x, y = results
        if not any(blocks) and isinstance(x, Number) and isinstance(y, Number):
            return mixed.choose(self, cond, x, y)
        joins = Joins(self, self.frame.joins.gaps)
        edges = []
        for code, result in zip(blocks, results, strict=True):
            with self.apart() as more:
                edges.append(
                    joins.edge(
                        {ir.Coined("this"): result if isinstance(result, Number) else self.frozen(result)}
                    )
                )
            code += more
        self.code.append(ir.If(cond, tuple(blocks[0]), tuple(blocks[1])))
        return (joins.join(edges, [ir.Coined("this")]) or {})["this"]
