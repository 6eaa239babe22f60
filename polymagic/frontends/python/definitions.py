"""Python functions as syntax trees, and what their names refer to."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import inspect
import linecache
import types
import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from importlib.machinery import SourceFileLoader
from typing import Any

from polymagic.errors import SourceError, Span
from polymagic.frontends.python import imports, numba_names, wrappers
from polymagic.frontends.python.names import bound, visible

LIBRARIES = ("builtins", "math", "cmath", "numpy", "numba")
MISSING = object()
_ATTRIBUTE = "__polymagic_definition__"


def parse(text: str) -> ast.Module:
    """Parse Python source, which may be indented as a whole, as a method or a pasted loop is."""
    first = next(
        (line for line in text.split("\n") if line.strip() and not line.lstrip().startswith("#")), ""
    )
    indented = first[:1].isspace()
    try:
        tree = ast.parse(f"if 1:\n{text}" if indented else text)
    except SyntaxError as error:
        span = Span(max(1, (error.lineno or 1) - indented), error.offset or 1)
        raise SourceError(error.msg, span, text) from None
    except (RecursionError, MemoryError, ValueError) as error:
        raise SourceError(
            f"Python cannot parse this: {error or 'it is nested too deeply'}", Span(1), text
        ) from None
    if indented:
        wrapper = tree.body[0]
        assert isinstance(wrapper, ast.If)
        tree.body = wrapper.body + tree.body[1:]
        ast.increment_lineno(tree, -1)
    return tree


def span_of(node: ast.AST, lines: list[str]) -> Span:
    """The span of a syntax node in characters, where Python counts columns in bytes."""
    line, start = getattr(node, "lineno", 1), getattr(node, "col_offset", 0)
    encoded = lines[line - 1].encode()
    end = (
        getattr(node, "end_col_offset", start) if getattr(node, "end_lineno", line) == line else len(encoded)
    )
    return Span(line, len(encoded[:start].decode()) + 1, max(1, len(encoded[start:end].decode())))


def dotted(node: ast.AST) -> tuple[str, ...] | None:
    """The names in a dotted name such as `a.b.c`, or None for any other node."""
    if isinstance(node, ast.Attribute):
        return (*base, node.attr) if (base := dotted(node.value)) else None
    return (node.id,) if isinstance(node, ast.Name) else None


def is_library(value: Any) -> bool:
    if isinstance(value, types.FunctionType):  # whose `__module__` may have been copied from another
        module = value.__globals__.get("__name__")
    elif isinstance(value, types.ModuleType):
        module = value.__name__
    elif vars(value if isinstance(value, type) else type(value)).get("__module__") == "builtins":
        return False  # a class statement that ran outside any module
    else:
        module = getattr(value, "__module__", None)
    return isinstance(module, str) and module.partition(".")[0] in LIBRARIES


def has_fixed_attributes(value: Any) -> bool:
    """Whether an object's attributes may be read once, while translating.

    The user's classes, modules and functions are of Python's own types, but can change between calls.
    """
    can_be_users = isinstance(value, type | types.ModuleType | types.FunctionType)
    return is_library(value) or (not can_be_users and is_library(type(value)))


class Overlay(dict[str, Any]):
    """A dictionary of globals that lies over another, and goes on seeing that as it changes."""

    def __init__(self, below: Mapping[str, Any]) -> None:
        self._below = below

    def __missing__(self, name: str) -> Any:
        return self._below[name]

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or name in self._below

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401

    @staticmethod
    def home(variables: Mapping[str, Any], name: str) -> Mapping[str, Any]:
        """The globals that a name really belongs to."""
        while isinstance(variables, Overlay) and not dict.__contains__(variables, name):
            variables = variables._below
        return variables


@dataclass(frozen=True, eq=False)
class Definition:
    """A function, or with no `function` the bare loops of a cell, whose `globals` are also its locals.

    That of a lambda or a comprehension lies in an `outermost` one, whose outside values it shares.
    """

    name: str
    body: list[ast.stmt]
    text: str
    globals: Mapping[str, Any]
    function: types.FunctionType | None = None
    parameters: tuple[str, ...] = ()
    code: types.CodeType | None = None
    decorators: tuple[ast.expr, ...] = ()
    cells: Mapping[str, types.CellType] = field(default_factory=dict)
    outermost: Definition | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a definition by its function, which brings only the globals that it uses."""
        return _of, (self.function, self.name, self.body, self.text, self.parameters, self.decorators)

    @functools.cached_property
    def is_routine(self) -> bool:
        """Whether it is our own form of one of NumPy's functions, and none of the user's."""
        return str(self.globals.get("__name__")).startswith(f"{__package__}.routines.")

    @functools.cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @functools.cached_property
    def locals(self) -> frozenset[str]:
        return bound(*self.body) | set(self.parameters)

    @functools.cached_property
    def imports(self) -> dict[ast.stmt, dict[str, Callable[[], Any]]]:
        """The function's imports that can be done before it starts, each with a reader for its names."""
        return imports.hoisted(self.body, self.locals, MISSING) if self.function else {}

    @functools.cached_property
    def _imported(self) -> dict[str, Callable[[], Any]]:
        return {name: read for each in self.imports.values() for name, read in each.items()}

    @functools.cached_property
    def paths(self) -> list[tuple[str, ...]]:
        """The dotted names that the body uses whose first name is not local."""
        found = (dotted(node) for stmt in self.body for node in visible(stmt))
        return list(dict.fromkeys(path for path in found if path and path[0] not in self.locals))

    @functools.cached_property
    def attributes(self) -> list[str]:
        """The names that the body has after a dot."""
        nodes = (node for stmt in self.body for node in ast.walk(stmt))
        return list(dict.fromkeys(node.attr for node in nodes if isinstance(node, ast.Attribute)))

    @functools.cached_property
    def names_random(self) -> bool:
        """Whether the body has a name such as `np.random.rand`, but for those that make generators."""
        names = (dotted(node) or () for stmt in self.body for node in ast.walk(stmt))
        return any(
            path[1:-1] == ("random",) and path[-1].islower() and path[-1] != "default_rng" for path in names
        )

    def place(self, name: str) -> Hashable:
        """An identity for a non-local name, which two definitions share if it is one variable to both."""
        if name in self._imported:
            return self, name
        return id(self.cells[name]) if name in self.cells else (id(Overlay.home(self.globals, name)), name)

    def lookup(self, name: str) -> Any:
        return self.readers(name)[-1]()

    def readers(self, name: str) -> list[Callable[[], Any]]:
        """Functions that read a non-local name again.

        The last gives the name's value, for as long as the others give what they do now.
        """
        if name in self._imported:
            return [self._imported[name]]
        if name in self.cells:
            return [functools.partial(_contents, self.cells[name])]
        own = functools.partial(self.globals.get, name, MISSING)
        if name in self.globals:
            return [own]
        return [own, functools.partial(vars(builtins).get, name, range if name == "prange" else MISSING)]

    def default_reader(self, name: str) -> Callable[[], Any]:
        """A function that reads a parameter's current default, or gives MISSING."""
        assert self.code
        function: Any = self.function
        from_end = self.parameters.index(name) - self.code.co_argcount
        if from_end >= 0:
            return lambda: (function.__kwdefaults__ or {}).get(name, MISSING)
        return lambda: found[from_end] if len(found := function.__defaults__ or ()) >= -from_end else MISSING

    def bind(self, args: Any, kwargs: Any) -> tuple[dict[str, Any], set[str]]:
        """Each parameter's value, and the names of those that took their defaults."""
        given = self._signature.bind_partial(*args, **kwargs).arguments
        values = {
            name: given[name] if name in given else self.default_reader(name)() for name in self.parameters
        }
        for name in (name for name, value in values.items() if value is MISSING):
            raise TypeError(f"missing a required argument: {name!r}")
        return values, values.keys() - given.keys()

    @functools.cached_property
    def _signature(self) -> inspect.Signature:
        """The function's signature, from its code alone.

        `inspect` would give that of whatever the function says that it wraps.
        """
        assert self.function and self.code
        return inspect.signature(types.FunctionType(self.code, {}, closure=self.function.__closure__))


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _of(
    function: types.FunctionType,
    name: str,
    body: list[ast.stmt],
    text: str,
    parameters: tuple[str, ...],
    decorators: tuple[ast.expr, ...],
) -> Definition:
    code = function.__code__
    cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
    return Definition(name, body, text, function.__globals__, function, parameters, code, decorators, cells)


def parameters_of(node: ast.FunctionDef | ast.Lambda) -> tuple[str, ...]:
    return tuple(a.arg for a in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs))


def attach(function: types.FunctionType, node: ast.FunctionDef, text: str) -> Definition:
    if starred := node.args.vararg or node.args.kwarg:
        raise SourceError(
            "`*args` and `**kwargs` are not supported", span_of(starred, text.split("\n")), text
        )
    definition = _of(function, node.name, node.body, text, parameters_of(node), tuple(node.decorator_list))
    setattr(function, _ATTRIBUTE, definition)
    return definition


def with_globals(definition: Definition, variables: dict[str, Any]) -> Definition:
    """The definition of a copy of a function that has other globals."""
    old: Any = definition.function
    new = types.FunctionType(old.__code__, variables, old.__name__, old.__defaults__, old.__closure__)
    new.__kwdefaults__, new.__doc__ = old.__kwdefaults__, old.__doc__
    setattr(new, _ATTRIBUTE, copied := replace(definition, globals=variables, function=new))
    return copied


def definition_of(value: Any) -> Definition | None:
    """The source of what Python would run for a call of it, if that is one of the user's functions.

    It raises for a decorator's work that is anything else.
    """
    if not callable(value) or isinstance(value, type | types.MethodType):
        return None
    function, reason = wrappers.unwrapped(value), ""
    try:
        if definition := _source_of(function):
            return definition
    except SourceError as error:
        if not decoration(function):
            raise
        reason = f": {error.cause}"
    if found := decoration(function):
        words, inner = found
        hint = "Leave it out, or have it return a plain function with named parameters."
        raise SourceError(
            f"{words} cannot be compiled{reason}",
            span_of((*inner.decorators, *inner.body)[0], inner.lines),
            inner.text,
            numba_names.HINT if hasattr(function, "targetoptions") else hint,
        )
    return None


def decoration(wrapper: Any) -> tuple[str, Definition] | None:
    """If a decorator made a wrapper of a user's function, give words that name both, and that function."""
    maker, declared = wrappers.maker(wrapper), inspect.unwrap(wrapper)
    found: tuple[list[str], Definition] | None = None
    for function in wrappers.beneath(wrapper):
        with contextlib.suppress(SourceError):
            if not (inner := _source_of(function)):
                continue
            heads = {
                f"`@{ast.unparse(d)}`": (dotted(getattr(d, "func", d)) or [""])[-1] for d in inner.decorators
            }
            if names := [text for text, head in heads.items() if head in maker]:
                found = names, inner
                break
            # It may go by another name, or have been simply called. What it wraps may be another's wrapper.
            if function is declared or (found and not found[1].decorators and inner.decorators):
                names = [text for text, head in heads.items() if head != "polyacc"]
                found = names or [f"`{'.'.join(maker) or wrapper.__code__.co_name}`"], inner
    return found and (f"what the decorator {' or '.join(found[0])} makes of `{found[1].name}`", found[1])


def _source_of(function: Any) -> Definition | None:
    if not isinstance(function, types.FunctionType) or is_library(function):
        return None
    known, code = function.__dict__.get(_ATTRIBUTE), function.__code__
    if known and known.function is function and known.code is code:
        return known  # type: ignore[no-any-return]
    if code.co_name == "<lambda>":
        with contextlib.suppress(SourceError):
            _check_unedited(function)
            return _source_of_lambda(function)
        return None
    _check_unedited(function)
    try:
        lines, first = inspect.getsourcelines(code)  # of the function, it would follow `__wrapped__`
    except OSError:
        return None
    text = "\n" * (first - 1) + "".join(lines)
    node = parse(text).body[0]
    return attach(function, node, text) if isinstance(node, ast.FunctionDef) else None


def _source_of_lambda(function: types.FunctionType) -> Definition | None:
    """Find a lambda in its file, by the columns that its instructions come from."""
    code = function.__code__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    spans = {(line, start, last, end) for line, last, start, end in code.co_positions() if start or end}
    nodes = [
        n for n in ast.walk(parse(text)) if isinstance(n, ast.Lambda) and n.lineno == code.co_firstlineno
    ]

    def covers(body: Any) -> bool:
        first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return bool(spans) and all(first <= span[:2] and span[2:] <= last for span in spans)

    if not (node := next((each for each in reversed(nodes) if covers(each.body)), None)):
        return None
    body = ast.copy_location(ast.Return(node.body), node.body)
    return attach(function, ast.FunctionDef("<lambda>", node.args, [body], []), text)


def _check_unedited(function: types.FunctionType) -> None:
    """Refuse a function whose file has been edited since it was imported.

    Its source is read from the file as that is now, where its lines may have become another's.
    """
    code, module = function.__code__, function.__globals__
    if type(module.get("__loader__")) is not SourceFileLoader or module.get("__file__") != code.co_filename:
        return
    linecache.checkcache(code.co_filename)
    if (text := "".join(linecache.getlines(code.co_filename))) and code not in _functions_in(text):
        cause = f"{code.co_filename} has been edited since `{function.__name__}` was imported from it"
        raise SourceError(cause, Span(code.co_firstlineno), hint="Reload the module, and import it again.")


@functools.lru_cache(maxsize=8)
def _functions_in(text: str) -> list[types.CodeType]:
    try:
        with warnings.catch_warnings(action="ignore"):
            found = [compile(text, "<polyacc>", "exec", dont_inherit=True)]
    except SyntaxError:
        return []
    for code in found:
        found += (each for each in code.co_consts if isinstance(each, types.CodeType))
    return found
