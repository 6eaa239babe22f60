"""A Python function that runs in place: its rewritten code, and the pieces found in it for each type."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import types
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from polymagic.compiled.piece import MOST_VERSIONS, Cells, CompiledPiece, Declined, NoWork, Sighting
from polymagic.errors import SourceError, Span
from polymagic.frontends.entry import MOST_STATEMENTS, Transparent
from polymagic.frontends.python import side_exits, survey, wrappers
from polymagic.frontends.python.costs import Cost, Read, operands
from polymagic.frontends.python.definitions import MISSING, Definition, definition_of, parse, span_of
from polymagic.frontends.python.names import bound
from polymagic.frontends.python.outlines import Site, start_of, within
from polymagic.frontends.python.pieces import Piece, Untranslatable
from polymagic.frontends.python.rewriting import ENTER, Rewritten, obstacle, without_hooks
from polymagic.options import Options

# What refuses a piece or its arguments, before anything runs.
REFUSALS = Untranslatable, SourceError, TypeError, ValueError, OverflowError, NoWork
# After so many refusals a run is halved, and not only cut at the statement that was refused.
_EXACT_CUTS = 3
_MOST_EXITS = 8
_MOST_SEARCHES = 3 * MOST_VERSIONS
_CONTAINERS = dict, list, set
# The least work that pays for a call of a piece: the interpreter's nanoseconds for a statement in a loop or
# in a helper, those for a loop that runs once, and the elements for an array statement that does.
LEAST_REPEATED, _LEAST_ONCE, _FEWEST_ELEMENTS = 15_000, 2_000, 256


@dataclass(frozen=True)
class Interpreted:
    """A line that runs in Python, with the `cause` and a `hint` at what to write instead.

    `helper` names its function, if that is not the program's own.
    """

    line: int
    cause: str
    hint: str = ""
    helper: str | None = None

    @property
    def place(self) -> str:
        return f"line {self.line}" + (f" of `{self.helper}`" if self.helper else "")

    def __str__(self) -> str:
        return f"{self.place} runs in Python: {self.cause}"


@dataclass(frozen=True)
class _Refused:
    """The line and column where a piece cannot be compiled, and an error for that place."""

    place: tuple[int, int]
    error: SourceError


def form(value: Any) -> Hashable:
    """What it depends on whether a statement can be compiled for a value."""
    kind: type = type(value)
    if kind is np.ndarray:
        return value.dtype, value.ndim, value.flags.writeable
    if kind is int:
        return kind if -(1 << 63) <= value < 1 << 63 else "huge"
    if kind is tuple:
        return tuple([form(item) for item in value[:8]]), len(value)
    if kind is types.FunctionType:
        return id(value.__code__)
    return value if kind is str or kind is types.BuiltinFunctionType or kind is np.ufunc else kind


def source_of(function: types.FunctionType) -> Definition | None:
    """The definition of a user's function, even of one with `*args` or `**kwargs`."""
    try:
        return definition_of(function)
    except SourceError as error:
        if survey.is_fatal(error):
            raise
    code = function.__code__
    with contextlib.suppress(OSError, SourceError):
        lines, first = inspect.getsourcelines(code)
        node = parse(text := "\n" * (first - 1) + "".join(lines)).body[0]
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
            names = code.co_varnames[: len(inspect.signature(function, follow_wrapped=False).parameters)]
            return Definition(
                node.name, node.body, text, function.__globals__, function, names, code, (), cells
            )
    return None


def _with_code(function: types.FunctionType, code: types.CodeType, more: Cells) -> types.FunctionType:
    """A function like another, with other code and `more` cells in its closure."""
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True), **more)
    closure = tuple([cells[name] for name in code.co_freevars])
    made = types.FunctionType(code, function.__globals__, None, function.__defaults__, closure)
    made.__kwdefaults__ = function.__kwdefaults__
    return made


class Routine:
    """The code of one function or of some bare loops, and what has been found out about its statements.

    If it cannot be rewritten, `rewritten` is None and it runs as it is.
    """

    def __init__(self, definition: Definition, is_helper: bool, options: Options, warned: set[str]) -> None:
        self.definition, self.is_helper = definition, is_helper
        self._options, self._warned = options, warned
        statements = list(within(definition.body))
        if len(statements) > MOST_STATEMENTS:
            cause = f"past the limit of {MOST_STATEMENTS:,} statements"
            raise SourceError(cause, Span(statements[MOST_STATEMENTS].lineno), definition.text)
        self.has_loop = any(isinstance(stmt, ast.For | ast.While) for stmt in statements)
        self._obstacle = obstacle(definition)
        try:
            self.rewritten = None if self._obstacle else Rewritten(definition)
        except RecursionError:
            cause = f"`{definition.name}` is nested too deeply"
            raise SourceError(cause, Span(1), hint="Split it into steps.") from None
        self.sites = self.rewritten.outline.sites if self.rewritten else []
        self._costs: dict[Site, Cost] = {}
        self._choices: dict[tuple[Site, Hashable], CompiledPiece | Interpreted | None] = {}
        self._pieces: dict[Hashable, CompiledPiece] = {}
        self._searches = dict.fromkeys(self.sites, 0)

    def hooked(self, function: types.FunctionType, enter: object) -> types.FunctionType:
        """The function with its hooks, which calls `enter` as it starts."""
        assert self.rewritten
        return _with_code(function, self.rewritten.code, {ENTER: types.CellType(enter)})

    @functools.cached_property
    def _recursive_code(self) -> types.CodeType | None:
        """Code that finds the function's own name in its closure, if it only ever calls that name."""
        name, nodes = self.definition.name, [n for stmt in self.definition.body for n in ast.walk(stmt)]
        uses = sum(isinstance(n, ast.Name) and n.id == name for n in nodes)
        calls = sum(isinstance(n, ast.Call) and getattr(n.func, "id", "") == name for n in nodes)
        is_declared = any(isinstance(n, ast.Global | ast.Nonlocal) and name in n.names for n in nodes)
        if not self.rewritten or not 0 < calls == uses or is_declared or name in self.definition.locals:
            return None
        return without_hooks(self.definition, [name])

    def plain(self, function: types.FunctionType) -> types.FunctionType:
        """The function with no hooks. Where its name is now a program's, its recursion goes past that."""
        if not (code := self._recursive_code):
            return function
        named = self.definition.lookup(self.definition.name)
        if not (isinstance(named, Transparent) and wrappers.unwrapped(named) is function):
            return function
        itself = types.CellType()
        itself.cell_contents = made = _with_code(function, code, {self.definition.name: itself})
        return made

    def line(self, error: SourceError) -> Interpreted:
        cause = error.cause.replace(" not supported", " not compiled")
        return Interpreted(error.line, cause, error.hint, self.definition.name if self.is_helper else None)

    def has_line_of(self, error: SourceError) -> bool:
        lines = (range(stmt.lineno, (stmt.end_lineno or 0) + 1) for stmt in self.definition.body)
        return error.source == self.definition.text and any(error.line in each for each in lines)

    @functools.cached_property
    def evident(self) -> list[Interpreted]:
        """The lines that run in Python for any types."""
        found = [*survey.evident(self.definition).values()]
        if self._obstacle:
            node, cause = self._obstacle
            span, hint = span_of(node, self.definition.lines), "Move that to a function of its own."
            found.insert(0, SourceError(f"{cause}, so the whole function does", span, "", hint))
        return [self.line(error) for error in found]

    def container_in(self, site: Site, read: Read) -> Interpreted | None:
        """The reason for a statement too small to try, if it plainly uses what could not be compiled."""
        assert self.rewritten
        for name in site.names:
            kind = type(read(name))
            if issubclass(kind, _CONTAINERS) and (kind is not list or name in self.rewritten.variables):
                use = next(n for n in ast.walk(site.stmt) if isinstance(n, ast.Name) and n.id == name)
                cause, hint = _container(name, kind)
                return self.line(SourceError(cause, Span(use.lineno), "", hint))
        return None

    def choice(
        self, site: Site, read: Read, cells: Cells, stale: CompiledPiece | None = None
    ) -> CompiledPiece | Interpreted | None:
        """The piece that starts at a site for these values, or why there is none, or None if it has no work.

        `stale` is an earlier answer, which a later statement of the piece has refused.
        """
        key = site, tuple([form(read(name)) for name in site.names])
        if stale is None and key in self._choices:
            return self._choices[key]
        if self._searches[site] >= (_MOST_SEARCHES if stale else MOST_VERSIONS):
            return self.too_varied(site)
        self._searches[site] += 1
        search = self._with_side_exits if site.is_resumption else self._longest_run
        self._choices[key] = found = search(site, read, cells)
        return found

    def too_varied(self, site: Site) -> Interpreted:
        cause = f"its variables have had more than {MOST_VERSIONS} combinations of types or strings"
        return self.line(SourceError(cause, Span(site.stmt.lineno), "", "Keep each to one type."))

    def _longest_run(self, site: Site, read: Read, cells: Cells) -> CompiledPiece | Interpreted | None:
        """Try the longest run, and then ever shorter ones. A translation stops at its first refusal."""
        run, cuts = site.run(), 0
        while True:
            run = _up_to_the_last_work(run, read)
            if not isinstance(found := self._tried(run, (site, run[-1]), read, cells), _Refused):
                return found
            if len(run) == 1:
                return self.line(found.error)
            cuts += 1
            index = max(0, sum(start_of(each.stmt) <= found.place for each in run) - 1)
            run = run[: max(1, index if cuts <= _EXACT_CUTS else min(index, len(run) // 2))]

    def _with_side_exits(self, site: Site, read: Read, cells: Cells) -> CompiledPiece | Interpreted | None:
        """Try the rest of a loop, and make a side exit of each branch that is refused."""
        assert self.rewritten
        exits = [each for each in site.exits if side_exits.needs_python(each)]
        for _ in range(_MOST_EXITS):
            rest = self.rewritten.outline.leaving_at(site, exits)
            if not isinstance(found := self._tried([rest], (site, *exits), read, cells), _Refused):
                return found
            before = [each for each in site.exits if start_of(each.body[0]) <= found.place]
            if not before or before[-1] in exits or found.place[0] > (before[-1].end_lineno or 0):
                return self.line(found.error)
            exits.append(before[-1])
        return None

    def _tried(
        self, run: list[Site], key: Hashable, read: Read, cells: Cells
    ) -> CompiledPiece | Interpreted | _Refused | None:
        """Translate some statements, which `key` tells from any others."""
        assert self.rewritten
        piece = Piece(self.definition, run, self.rewritten.variables | side_exits.VARIABLES, read)
        key = key, tuple(piece.inputs)
        compiled = self._pieces.get(key) or CompiledPiece(
            piece, self.definition.name, self.definition.text, self._options, self._warned
        )
        try:
            compiled.sighting(piece.arguments(read), cells, 0)
            return self._pieces.setdefault(key, compiled)
        except NoWork:
            return None
        except Declined:
            return self.too_varied(run[0])
        except REFUSALS as failure:
            refused = self._located(piece, failure, read)
        if survey.is_fatal(refused.error):
            raise refused.error
        return refused

    def _located(self, piece: Piece, failure: Exception, read: Read) -> _Refused:
        """Find what in a piece a failure is due to."""
        definition, node = self.definition, None
        error = failure.error if isinstance(failure, Untranslatable) else failure
        cause, hint = (error.cause, error.hint) if isinstance(error, SourceError) else _advice(error)
        if isinstance(failure, Untranslatable) and (node := failure.place):
            blamed = survey.blame(definition, failure, survey.with_helpers(definition))
            cause, hint = blamed.cause, blamed.hint
            first, last = piece.lines
            is_here = blamed.source == definition.text and first <= blamed.line <= last
            if isinstance(node, ast.Call) and not is_here and not survey.is_fatal(blamed):
                cause = f"`{ast.unparse(node.func)}` cannot be inlined: line {blamed.line}: {cause}"
        if node is None:  # the message names a variable or a helper
            names = (n for stmt in piece.body for n in ast.walk(stmt) if isinstance(n, ast.Name))
            uses = [n for n in names if f"`{n.id}`" in cause or f"`{n.id}[" in cause or f"`{n.id}." in cause]
            node = min(uses, key=start_of, default=piece.sites[-1].stmt)
            if isinstance(node, ast.Name) and isinstance(value := read(node.id), _CONTAINERS):
                cause, hint = _container(node.id, type(value))
        error = SourceError(cause, span_of(node, definition.lines), definition.text, hint)
        return _Refused(start_of(node), error)

    def foresee(self, given: Mapping[str, Any]) -> tuple[list[Sighting], list[Interpreted]]:
        """The pieces and the refusals that follow from the arguments alone, without running anything."""
        if not self.rewritten:
            return [], []
        definition, outline = self.rewritten.definition, self.rewritten.outline
        known, variables = dict(given), self.rewritten.variables
        found: list[Sighting] = []
        lines: list[Interpreted] = []
        covered: set[ast.stmt] = set()

        def read(name: str) -> Any:
            if name in known or (name in variables and name not in definition.cells):
                return known.get(name, MISSING)
            return definition.lookup(name)

        cells = {name: types.CellType() for name in variables if definition.code} | dict(definition.cells)
        for stmt in within(definition.body):
            site, assigned = outline.by_statement.get(stmt), bound(stmt)
            is_known = site and site.may_compile and all(read(name) is not MISSING for name in site.names)
            if site and is_known and stmt not in covered:
                nanoseconds = self.worth(site, read)
                choice = self.choice(site, read, cells) if nanoseconds else None
                if isinstance(choice, CompiledPiece):
                    with contextlib.suppress(Declined, *REFUSALS):
                        found.append(choice.sighting(choice.piece.arguments(read), cells, nanoseconds))
                        covered.update(within([each.stmt for each in choice.piece.sites]))
                elif choice:
                    lines.append(choice)
            if isinstance(stmt, ast.For | ast.While | ast.If | ast.With | ast.Try):
                assigned = bound(stmt.target) if isinstance(stmt, ast.For) else frozenset()
            known |= dict.fromkeys(assigned, MISSING)
            match stmt:
                case ast.For(ast.Name(name), ast.Call(ast.Name("range"))):
                    known[name] = 1
                case ast.Assign([ast.Name(name)], ast.Constant(constant)):
                    known[name] = constant
        return found, lines

    def cost(self, site: Site) -> Cost:
        return self._costs.get(site) or self._costs.setdefault(site, Cost(site.stmt))

    def worth(self, site: Site, read: Read) -> int:
        """The interpreter's estimated nanoseconds for a statement, or 0 if a piece would not pay."""
        cost, is_repeated = self.cost(site), site.in_loop or self.is_helper
        if not (site.has_loop or is_repeated or cost.elements(read) >= _FEWEST_ELEMENTS):
            return 0
        nanoseconds = cost.nanoseconds(read)
        least = LEAST_REPEATED if is_repeated else _LEAST_ONCE if site.has_loop else 0
        return nanoseconds if nanoseconds >= least else 0


def _container(name: str, kind: type) -> tuple[str, str]:
    """The cause and the hint for a use of a list, a dict or a set."""
    hint = "Use an array from np.zeros, with integers for keys."
    if issubclass(kind, list):
        hint = f"Use np.array({name}), or fill an array from np.zeros if it grows."
    return f"`{name}` is a {kind.__name__}", hint


def _advice(error: Exception) -> tuple[str, str]:
    """The cause and the hint in the message about an argument."""
    cause, _, hint = str(error).partition("; ")
    return cause, hint and f"{hint[0].upper()}{hint[1:]}."


def _up_to_the_last_work(run: list[Site], read: Read) -> list[Site]:
    """Leave out the statements at the end of a run that have neither a loop nor an array."""
    arrays: set[str] = set()
    last = 0
    for k, site in enumerate(run):
        used = (each for stmt in within([site.stmt]) for each in operands(stmt))
        if site.has_loop or any(
            (each.path[0] in arrays and not each.dropped) or each.size(read) > 1 for each in used
        ):
            last = k
            arrays |= set() if site.has_loop else bound(site.stmt)
    return run[: last + 1]
