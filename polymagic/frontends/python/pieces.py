"""A run of statements as bare loops of its own, which take the live variables and give back the new ones."""

from __future__ import annotations

import ast
import types
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from polymagic.errors import SourceError
from polymagic.frontends.entry import Inputs, Kinds, is_data
from polymagic.frontends.python import functions
from polymagic.frontends.python.costs import Read, attribute
from polymagic.frontends.python.definitions import MISSING, Definition, dotted, span_of
from polymagic.frontends.python.functions import Function
from polymagic.frontends.python.names import Names, bound, mentioned
from polymagic.frontends.python.outlines import LOOPS, Site, exposed, within
from polymagic.frontends.python.outside import Outside, Path
from polymagic.frontends.python.rewriting import Copier
from polymagic.frontends.python.values import Value
from polymagic.ir import nodes as ir

# Variables that stand for a `return`. No name of the user's has a prime.
RESULT, RETURNED = "result'", "returned'"
_EXACT = np.ndarray, bool, int, float, complex


class Untranslatable(Exception):
    """Raised with the error of a translation, and the `place` in the outermost function where it stopped."""

    def __init__(self, error: SourceError, place: ast.AST | None) -> None:
        super().__init__(error, place)
        self.error, self.place = error, place


class _Translator(Function):
    """The translator, but it remembers where it stopped, and bare loops give back only their `results`."""

    def __init__(self, results: Names | None) -> None:
        super().__init__()
        self._wanted = results
        self.stopped: tuple[SourceError, ast.AST] | None = None

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        is_outermost = len(self.frames) == 1
        try:
            with super().at(node):
                yield
        except SourceError as error:
            if is_outermost and not (self.stopped and self.stopped[0] is error):
                self.stopped = error, node
            raise

    def enter(
        self,
        definition: Definition,
        path: tuple[ast.AST | int, ...],
        variables: dict[str, Value],
        live: Names = frozenset(),
    ) -> None:
        super().enter(
            definition, path, variables, live if self.frames or self._wanted is None else self._wanted
        )

    def block(self, body: Sequence[ast.stmt]) -> None:
        super().block(body)
        frame = self.frame
        if self._wanted is not None and body is self.frames[0].definition.body and frame.scope:
            frame.scope = {name: value for name, value in frame.scope.items() if name in self._wanted}


def translate(found: Outside, kinds: Kinds, results: Names | None = None) -> ir.Function:
    """Translate the definition that some values were gathered for, or raise `Untranslatable`."""
    made: list[_Translator] = []

    def make() -> _Translator:
        made.append(_Translator(results))
        return made[-1]

    try:
        return functions.translate(found.definitions[0], found.keys, kinds, make)
    except SourceError as error:
        stopped = made[-1].stopped
        raise Untranslatable(error, stopped[1] if stopped and stopped[0] is error else None) from None


def _assignment(name: str, value: ast.expr, place: ast.AST) -> ast.stmt:
    return ast.fix_missing_locations(
        ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), place)
    )


def _without_returns(body: Sequence[ast.stmt], in_loop: bool) -> list[ast.stmt]:
    """Turn each `return` into assignments of `RESULT` and `RETURNED`, after which nothing else runs."""
    found: list[ast.stmt] = []
    for k, stmt in enumerate(body):
        leave: list[ast.stmt] = [ast.copy_location(ast.Break(), stmt)] if in_loop else []
        if isinstance(stmt, ast.Return):
            result = [_assignment(RESULT, stmt.value, stmt)] if stmt.value else []
            return [*found, *result, _assignment(RETURNED, ast.Constant(True), stmt), *leave]
        found.append(stmt)
        if not any(isinstance(each, ast.Return) for each in within([stmt])):
            continue
        assert isinstance(stmt, ast.If | ast.For | ast.While)
        stmt.body = _without_returns(stmt.body, in_loop or isinstance(stmt, LOOPS))
        stmt.orelse = _without_returns(stmt.orelse, in_loop)
        rest = _without_returns(body[k + 1 :], in_loop)
        if in_loop and isinstance(stmt, ast.If):
            return found + rest
        if not (leave or rest):
            return found
        test = ast.If(ast.Name(RETURNED, ast.Load()), leave or [ast.Pass()], [] if in_loop else rest)
        return [*found, ast.fix_missing_locations(ast.copy_location(test, stmt)), *(rest if in_loop else ())]
    return found


class _Attributes(Copier):
    """Makes a variable of each stored attribute of the `objects`, such as `self.dt`."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self._objects = objects
        self.paths: dict[str, Path] = {}

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        if isinstance(node.ctx, ast.Load) and (path := dotted(node)) and path[0] in self._objects:
            owner = _follow(self._objects.__getitem__, path[:-1])
            if _has_attributes(owner) and attribute(owner, path[-1]) is not MISSING:
                self.paths[name := ".".join(path)] = path
                return ast.copy_location(ast.Name(name, ast.Load()), node)
        return self.generic_visit(node)


def _has_attributes(value: Any) -> bool:
    return value is not MISSING and (hasattr(type(value), "_fields") or not is_data(value))


def _follow(read: Read, path: Path) -> Any:
    value = read(path[0])
    for name in path[1:]:
        value = attribute(value, name)
    return value


def _check_exact(name: str, value: Any) -> None:
    """Refuse an instance of a subclass, whose operators and identity compiled code would lose."""
    kind = type(value)
    if isinstance(value, tuple | list):
        for k, item in enumerate(value[:100]):
            _check_exact(f"{name}[{k}]", item)
    elif isinstance(value, _EXACT) and kind not in _EXACT and not isinstance(value, np.generic):
        raise TypeError(f"`{name}` is of the class {kind.__name__}; convert it with np.asarray({name})")


class Piece:
    """Consecutive statements of a function, as a function of its variables.

    `inputs` has the dotted name of each argument. The other names are globals, which it reads as any
    function does. `variables` are the function's, and `read` gives their present values.
    """

    def __init__(self, owner: Definition, sites: Sequence[Site], variables: Names, read: Read) -> None:
        self.sites, self._owner = sites, owner
        statements = [site.stmt for site in sites]
        assigned = bound(*statements)
        attributes = _Attributes({n: read(n) for n in (mentioned(*statements) & variables) - assigned})
        self.body: list[ast.stmt] = [attributes.visit(stmt) for stmt in statements]
        self.results = assigned & variables & sites[-1].live
        if sites[-1].returns:
            self.results |= {RESULT, RETURNED}
            start = _assignment(RETURNED, ast.Constant(False), statements[-1])
            self.body[-1:] = [start, *_without_returns(self.body[-1:], False)]
        names = sorted(exposed(self.body) & (variables | attributes.paths.keys()))
        self.inputs = {name: attributes.paths.get(name, (name,)) for name in names}
        self.lines = statements[0].lineno, statements[-1].end_lineno or statements[-1].lineno

    def arguments(self, read: Read) -> list[Any]:
        return [_follow(read, path) if len(path) > 1 else read(path[0]) for path in self.inputs.values()]

    def gather(
        self, args: Sequence[Any], cells: Mapping[str, types.CellType]
    ) -> tuple[Inputs, Callable[[ir.Function], None]]:
        """The inputs of a run in the frame that has these `cells`, and a check of what it would give back."""
        owner, names = self._owner, tuple(self.inputs)
        definition = Definition(owner.name, self.body, owner.text, owner.globals, None, names, cells=cells)
        given = {f"no {n}" if v is MISSING else n: v for n, v in zip(names, args, strict=True)}
        found = _Outside(definition, given)
        for name, value in found.values.items():
            _check_exact(name, value)
        strict = Names(name for name in names if not isinstance(given.get(name), types.ModuleType | list))
        inputs = Inputs(
            found.values, lambda kinds: translate(found, kinds, self.results), strict, True, found.watches
        )
        return inputs, lambda function: self._check_results(function, found)

    def _check_results(self, function: ir.Function, found: Outside) -> None:
        """Refuse to give back a value that would be another object than Python's.

        Translation makes a tuple of a list, and NumPy's array of any other.
        """
        nodes = (node for each in found.definitions for stmt in each.body for node in ast.walk(stmt))
        has_lists = any(map(_makes_list, nodes)) or any(map(_holds_more_than_tuples, found.values.values()))
        has_foreign = any(
            hasattr(type(each), "__dlpack__") and type(each) is not np.ndarray
            for each in found.values.values()
        )
        assert isinstance(function.outcome, ir.NamedResults)
        for name, outcome in function.outcome.entries:
            for part in _parts(outcome):
                if isinstance(part, tuple) and has_lists:
                    raise self._refusal(name, "a list", "Use a tuple or an array.")
                if isinstance(part, ir.ArrayResult) and has_foreign and name not in self.inputs:
                    raise self._refusal(name, "an array of another library", "Write into one that exists.")
                if isinstance(part, ir.FixedResult) and isinstance(part.value, types.FunctionType):
                    raise self._refusal(name, "a function", "Call it by its own name.")

    def _refusal(self, name: str, what: str, hint: str) -> Untranslatable:
        place = next(stmt for stmt in self.body if name in bound(stmt))
        cause = f"{'the result' if name == RESULT else f'`{name}`'} may be {what}"
        owner = self._owner
        return Untranslatable(SourceError(cause, span_of(place, owner.lines), owner.text, hint), place)


class _Outside(Outside):
    """Gathers for a piece, whose helpers may read any variable that it does not itself assign."""

    def _name(self, place: Hashable, wanted: str) -> str:
        """A global must not go by the name of a variable whose attributes are among the arguments."""
        is_hidden = any(name.startswith(f"{wanted}.") for name in self._given)
        return super()._name(place, f"{wanted}'" if is_hidden else wanted)

    def _take_path(self, definition: Definition, path: Path) -> None:
        start = self.definitions[0]
        if definition is not start and path[0] in start.locals - bound(*start.body):
            self._assigned.discard(start.place(path[0]))
        super()._take_path(definition, path)


def _makes_list(node: ast.AST) -> bool:
    return isinstance(node, ast.List | ast.ListComp) or getattr(node, "id", "") in ("list", "sorted")


def _holds_more_than_tuples(value: Any) -> bool:
    if type(value) is tuple:
        return any(map(_holds_more_than_tuples, value))
    return isinstance(value, tuple | list) or hasattr(value, "_fields")


def _parts(outcome: ir.Outcome) -> Iterator[ir.Outcome]:
    yield outcome
    if isinstance(outcome, ir.MaybeResult):
        yield from _parts(outcome.outcome)
    elif isinstance(outcome, ir.SequenceResult):
        yield from _parts(outcome.items)
    elif isinstance(outcome, tuple):
        yield from (part for item in outcome for part in _parts(item))
