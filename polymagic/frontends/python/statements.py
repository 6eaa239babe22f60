"""Python statements, and calls of the user's own functions, which are inlined."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence

from polymagic.frontends.common.writer import Refusal
from polymagic.frontends.entry import DEEPEST_LOOPS, MOST_STATEMENTS
from polymagic.frontends.python import (
    lists,
)
from polymagic.frontends.python.definitions import Definition
from polymagic.frontends.python.frames import Frame, Path, Unassigned
from polymagic.frontends.python.joins import Edge, Joins, Scope
from polymagic.frontends.python.loops import Loops
from polymagic.frontends.python.names import Names, bound
from polymagic.frontends.python.refusals import refusal
from polymagic.frontends.python.values import (
    NONE,
    Fixed,
    Mixed,
    Value,
    known,
)
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE
from polymagic.ir.structure import scope as structured

RESULT = "the result"


class Statements(Loops):
    def __init__(self) -> None:
        super().__init__()
        self.gaps: dict[ir.Label, ir.Block] = {}
        self._statements: set[tuple[object, ...]] = set()

    def block(self, body: Sequence[ast.stmt]) -> None:
        for stmt in body:
            if self.frame.scope is None:
                return
            with self.at(stmt):
                self._statements.add((*(each for each in self.frame.path if not isinstance(each, int)), stmt))
                if len(self._statements) > MOST_STATEMENTS:
                    raise Refusal(f"past the limit of {MOST_STATEMENTS:,} statements after inlining")
                if refused := refusal(stmt):
                    raise refused
                is_simple = not hasattr(stmt, "body")
                after = (
                    self.frame.liveness.after[stmt] - bound(stmt)
                    if is_simple
                    else self.frame.definition.locals
                )
                self.frame.live = Names() if isinstance(stmt, ast.Return) else after
                try:
                    self._statement(stmt)
                except Unassigned as missing:
                    self.unassigned.append(missing.error)

    def _statement(self, stmt: ast.stmt) -> None:
        frame = self.frame
        match stmt:
            case ast.Expr(value):
                self.frozen(self.value(value))
            case ast.Assign(targets, value):
                self.assign(targets, value)
            case ast.AnnAssign(target, _, value):
                if value:
                    self.assign([target], value)
            case ast.AugAssign():
                self.update(stmt)
            case ast.If():
                self._if(stmt)
            case ast.For() | ast.While():
                if sum(len(each.loops) for each in self.frames) >= DEEPEST_LOOPS:
                    raise Refusal(f"past the limit of {DEEPEST_LOOPS} nested loops")
                self._for(stmt) if isinstance(stmt, ast.For) else self._while(stmt)
            case ast.Break() | ast.Continue():
                self._leave(*frame.loops[-1][type(stmt)], self.scope)
            case ast.Return(value):
                result = self.frozen(self.value(value), "result") if value else NONE
                self._leave(frame.end, frame.returns, {RESULT: result} if result != NONE else {})
            case ast.Assert(test, message):
                self.check(self.condition(test), AssertionError, _text(message, "an assertion failed"))
            case ast.Raise(raised) if raised:
                error = self.value(raised.func if isinstance(raised, ast.Call) else raised)
                if not (
                    isinstance(error, Fixed)
                    and isinstance(error.value, type)
                    and issubclass(error.value, Exception)
                ):
                    raise Refusal("only an exception's class can be raised, with a constant message")
                self.check(FALSE, error.value, _text(next(iter(getattr(raised, "args", ())), None), "raised"))
                if not frame.loops:  # a loop must be able to go on after a check, as a GPU's threads do
                    self._leave(frame.end, [], {})
            case ast.Delete(targets):
                for each in targets:
                    self.delete(each)
            case ast.Import() | ast.ImportFrom() if stmt not in frame.definition.imports:
                raise Refusal("this import is not supported here", "Move it to the top.")
            case ast.Pass() | ast.Import() | ast.ImportFrom():
                pass
            case _:
                raise Refusal("this statement is not supported")

    def _leave(self, label: ir.Label, edges: list[Edge], variables: Scope) -> None:
        edges.append(self.frame.joins.edge(variables))
        self.code.append(ir.Leave(label))
        self.frame.scope = None

    def _if(self, stmt: ast.If) -> None:
        cond, variables = self.sizes.branch(self.condition(stmt.test)), self.scope
        if isinstance(cond, ir.Const):
            return self.block(stmt.body if cond.value else stmt.orelse)
        match stmt:
            case ast.If(
                _, [ast.Assign([ast.Name(name) as target], ast.Name() | ast.Subscript() as new)], []
            ) if isinstance(
                old := variables.get(name), Mixed
            ):  # as one choice, in which `mixed` can see a running minimum or maximum
                return self.bind(target, self.either(cond, lambda: self.value(new), lambda: old))
        edges: list[Edge] = []
        self.code.append(
            ir.If(cond, *(self._branch(side, variables, edges) for side in (stmt.body, stmt.orelse)))
        )
        self.frame.scope = self.frame.joins.join(edges, self.frame.liveness.after[stmt], variables)

    def enter(self, definition: Definition, path: Path, variables: Scope, live: Names = frozenset()) -> None:
        self.frames.append(frame := Frame(definition, path, {}, Joins(self, self.gaps)))
        frame.liveness.before(definition.body, live)
        frame.scope = {name: self.named(name, value) for name, value in variables.items()}
        self.sharing.share(frame.holder(name) for name, value in variables.items() if lists.has_lists(value))

    def body(self) -> Value:
        """Emit the function that was entered last, and give its result."""
        frame = self.frame
        with self.apart() as code:
            self.block(frame.definition.body)
            if frame.scope is not None:
                frame.returns.append(frame.joins.edge({}))
        self.code += structured(frame.end, tuple(code))
        with self.at(frame.definition.body[-1]):
            result = (frame.joins.join(frame.returns, [RESULT]) or {}).get(RESULT, NONE)
        return lists.released(result, frame.path)

    def inline(
        self, definition: Definition, args: Sequence[Value], kwargs: Mapping[str, Value], call: ast.AST
    ) -> Value:
        if not definition.is_routine and any(frame.definition is definition for frame in self.frames):
            raise Refusal(
                f"`{definition.name}` is recursive, and recursion is not supported", "Write it as a loop."
            )
        try:
            variables, defaulted = definition.bind(args, kwargs)
        except TypeError as error:
            raise Refusal(f"in this call of `{definition.name}`: {error}") from None
        for name in defaulted:
            path = (f"{definition.name}({name})",)
            variables[name] = (
                known(variables[name]) if definition.is_routine else self.outside[definition, path]
            )
        return self.assured(
            self.inlined(definition, variables, call), TypeError, f"`{definition.name}` returned None"
        )

    def inlined(
        self, definition: Definition, variables: Scope, call: ast.AST, given: Scope | None = None
    ) -> Value:
        """Emit a function's body with these variables. Those that are `given` are taken as they are."""
        depth = len(self.frames)
        try:
            self.enter(definition, (*self.frame.path, *self.frame.turns, call), variables)
            self.scope.update(given or {})
            return self.body()
        finally:
            del self.frames[depth:]


def _text(node: ast.expr | None, default: str) -> str:
    """The text of an `assert` or `raise` message. An f-string keeps its braces."""
    if node is None:
        return default
    return str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
