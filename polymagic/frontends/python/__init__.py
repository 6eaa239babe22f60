"""The Python front end. A function is translated at its first call with each kind of arguments."""

from __future__ import annotations

import ast
import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from polymagic.errors import SourceError, Span
from polymagic.frontends.entry import (
    BARE,
    MOST_STATEMENTS,
    Cell,
    Entry,
    Inputs,
    Kinds,
    Watch,
    code_of,
    is_data,
)
from polymagic.frontends.python import cuda_jit, cuda_names
from polymagic.frontends.python.definitions import (
    MISSING,
    Definition,
    Overlay,
    decoration,
    definition_of,
    parameters_of,
    parse,
    span_of,
    with_globals,
)
from polymagic.frontends.python.functions import translate
from polymagic.frontends.python.names import Liveness, Names, bound, mentioned, outline
from polymagic.frontends.python.outside import Outside
from polymagic.frontends.python.refusals import refusal
from polymagic.frontends.python.toplevel import IMPORTS, TopLevel
from polymagic.ir import nodes as ir


def read(text: str, defines: Mapping[str, object], variables: dict[str, Any]) -> Cell:
    """Parse a cell of Python.

    Imports and definitions are run in `variables`. So is the rest, unless the cell has bare loops.
    """
    tree = parse(text)
    _check_length(tree, text)
    functions = [stmt for stmt in tree.body if isinstance(stmt, ast.FunctionDef)]
    others = [stmt for stmt in tree.body if not isinstance(stmt, ast.FunctionDef | IMPORTS)]
    bare = not functions or any(isinstance(stmt, ast.For | ast.While) for stmt in others)
    if bare and not others:
        raise SourceError("there is no function and no loop here", Span(1), text)
    try:
        compile(tree, "<polyacc>", "exec")
    except SyntaxError as error:  # such as `return` outside a function
        raise SourceError(error.msg, Span(error.lineno or 1, error.offset or 1), text) from None
    top = TopLevel(text, defines, variables)
    for stmt in tree.body:
        if not (bare and stmt in others):
            top.run(stmt)
    if bare:
        return Cell(text, {BARE: _bare_entry(Definition(BARE, others, text, variables, cells=top.cells))})
    # A decorator has done its work, and stays the plain Python that it is.
    heads = (getattr(each, "func", each) for stmt in functions for each in stmt.decorator_list)
    decorators = {head.id for head in heads if isinstance(head, ast.Name)}
    used = {
        name
        for stmt in functions
        for name in mentioned(*stmt.body) - bound(*stmt.body) - {stmt.name, *parameters_of(stmt)}
    }
    used |= {stmt.name for stmt in functions if _makes_functions(stmt)}
    entries = {
        stmt.name: _entry_in_cell(stmt, top.value(stmt.name), stmt.name in used, text)
        for stmt in functions
        if stmt.name not in decorators
    }
    if not entries:
        raise SourceError("there is no function here but decorators", Span(1), text)
    return Cell(text, entries)


def read_function(function: Callable[..., Any], defines: Mapping[str, object]) -> Cell:
    """Make a cell of a Python function. The `defines` are globals for this function alone."""
    try:
        definition = definition_of(function)
    except SourceError as error:
        if defines:
            raise
        name = getattr(function, "__name__", type(function).__name__)
        return Cell(error.source, {name: refused_entry(name, function, error)}, function=function)
    if definition is None:
        raise TypeError(
            f"the source of {function!r} cannot be found; define it with `def` in a file or a notebook"
        )
    if defines:
        if found := decoration(definition.function):
            raise ValueError(f"`defines` cannot reach through {found[0]}")
        variables = Overlay(definition.globals)
        cells = TopLevel(definition.text, defines, variables).cells
        variables.update({name: cell.cell_contents for name, cell in cells.items()})
        definition = with_globals(definition, variables)
    return Cell(definition.text, {definition.name: _entry(definition.name, definition)}, function=function)


def _makes_functions(function: ast.FunctionDef) -> bool:
    """Whether a function returns one that it defines.

    It cannot be compiled, but kernels can call what it returns, so the notebook is to keep it.
    """
    nodes = [node for stmt in function.body for node in outline(stmt)]
    inner = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    return any(isinstance(node, ast.Return) and getattr(node.value, "id", "") in inner for node in nodes)


def _check_length(tree: ast.Module, text: str) -> None:
    """Refuse a function that is far too long, before anything walks its expressions."""
    for top in tree.body:
        found: list[Any] = [top]
        for stmt in found:
            found += (*getattr(stmt, "body", ()), *getattr(stmt, "orelse", ()))
        if len(found) > 2 * MOST_STATEMENTS:
            cause = f"past the limit of {MOST_STATEMENTS:,} statements"
            raise SourceError(cause, Span(found[MOST_STATEMENTS].lineno), text)


def _check(definition: Definition) -> None:
    """Refuse at once what no arguments could make right."""
    for node in (node for stmt in definition.body for node in ast.walk(stmt)):
        if refused := refusal(node):
            cause, hint = refused.args
            raise SourceError(cause, span_of(node, definition.lines), definition.text, hint)


@contextlib.contextmanager
def _naming_decorators(definitions: Sequence[Definition]) -> Iterator[None]:
    """Add to an error inside a wrapper which decorator made that wrapper.

    The user may never have seen its code.
    """
    try:
        yield
    except SourceError as error:
        for each in (each for each in definitions if each.function and each.text == error.source):
            inside = each.body[0].lineno <= error.line <= (each.body[-1].end_lineno or 0)
            if inside and (found := decoration(each.function)):
                raise SourceError(
                    f"{error.cause}, in {found[0]}", error.span, each.text, error.hint
                ) from None
        raise


def _inputs(
    definition: Definition, given: Mapping[str, Any], strict: Names, defaults: Sequence[Watch] = ()
) -> Inputs:
    found = Outside(definition, given)

    def translated(kinds: Kinds) -> ir.Function:
        with _naming_decorators(found.definitions):
            make = cuda_jit.Kernel if definition.function and cuda_names.is_kernel(definition) else None
            return translate(definition, found.keys, kinds, make)

    watches = [*defaults, *found.watches] if definition.function else None
    return Inputs(found.values, translated, strict, strided=True, watches=watches)


def _entry(name: str, first: Definition, helper: bool = False) -> Entry:
    def gather(args: Sequence[Any], kwargs: Mapping[str, Any], variables: Mapping[str, Any]) -> Inputs:
        if (definition := definition_of(first.function)) is None:
            raise TypeError(f"`{name}` has been given new code, whose source cannot be found")
        try:
            given, defaulted = definition.bind(args, kwargs)
        except TypeError as error:
            raise TypeError(f"{name}({', '.join(definition.parameters)}): {error}") from None
        defaults = [Watch(each, given[each], definition.default_reader(each)) for each in sorted(defaulted)]
        return _inputs(definition, given, Names(given), defaults)

    def check() -> None:
        with _naming_decorators([first]):
            _check(first)

    entry = Entry(name, first.parameters, gather=gather, check=check, helper=helper, function=first.function)
    is_kernel = cuda_names.is_kernel(first)
    return replace(
        entry, is_kernel=is_kernel, helper=not is_kernel if cuda_names.jit_of(first.decorators) else helper
    )


def _entry_in_cell(stmt: ast.FunctionDef, value: Any, helper: bool, text: str) -> Entry:
    """The entry for a function that a cell defines.

    `value` is what its name stands for once the cell has run. A refusal waits until it is used.
    """
    try:
        if definition := definition_of(value):
            return _entry(stmt.name, definition, helper)
        under = "".join(f", under the decorator `@{ast.unparse(each)}`" for each in stmt.decorator_list)
        cause = f"`{stmt.name}` does not end up as a function that can be compiled{under}"
        refused = SourceError(cause, span_of([*stmt.decorator_list, stmt][0], text.split("\n")), text)
    except SourceError as error:
        refused = error
    return replace(refused_entry(stmt.name, value, refused), parameters=parameters_of(stmt), helper=helper)


def refused_entry(name: str, function: Any, error: SourceError) -> Entry:
    """The entry for something that only the interpreter can call."""

    def refuse(*_: Any) -> NoReturn:
        raise error.with_traceback(None)

    code = code_of(inspect.unwrap(function))
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    return Entry(name, parameters, gather=refuse, check=refuse, function=function)


def _bare_entry(definition: Definition) -> Entry:
    read_first = Liveness().before(definition.body, Names())
    outer = {path[0] for path in definition.paths}
    names = sorted(
        n for n in read_first if n not in outer or (v := definition.lookup(n)) is MISSING or is_data(v)
    )

    def gather(args: Sequence[Any], kwargs: Mapping[str, Any], variables: Mapping[str, Any]) -> Inputs:
        if args:
            raise TypeError("bare loops take their variables by name")
        earlier = {
            name: value
            for name in sorted(read_first & definition.locals)
            if (value := definition.readers(name)[0]()) is not MISSING
        }
        return _inputs(definition, earlier | dict(kwargs), Names(kwargs))

    return Entry(BARE, tuple(names), gather=gather, check=lambda: _check(definition), definition=definition)
