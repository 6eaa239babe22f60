"""Finds every line of a function that cannot be compiled, where a translation stops at the first."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
import os
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from polymagic.errors import SourceError
from polymagic.frontends.entry import Kind, Same, code_of
from polymagic.frontends.python import calls, wrappers
from polymagic.frontends.python.costs import attribute
from polymagic.frontends.python.definitions import (
    MISSING,
    Definition,
    definition_of,
    dotted,
    is_library,
    parse,
    span_of,
)
from polymagic.frontends.python.names import Names, bound
from polymagic.frontends.python.outlines import header, overwrites, reads, start_of, within
from polymagic.frontends.python.outside import Outside
from polymagic.frontends.python.pieces import Untranslatable, translate
from polymagic.frontends.python.refusals import refusal

# Each translation finds one more line that only types can tell.
_MOST_TRANSLATIONS = 16


def is_fatal(error: Exception) -> bool:
    """Whether an error stands even where Python may run in place: a limit is passed, or a source is stale."""
    signs = "past the limit", "nested too deeply", "has been edited"
    return isinstance(error, SourceError) and any(sign in error.cause for sign in signs)


@functools.cache
def _installations() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    return ("<frozen", *(f"{each}{os.sep}" for each in (*folders, Path(__file__).parents[2])))


def is_installed(function: Any) -> bool:
    """Whether a function is Python's own or a package's, and so has no lines that the user could change."""
    code = code_of(function)
    return code is not None and (is_library(function) or code.co_filename.startswith(_installations()))


def _callee(definition: Definition, call: ast.Call) -> Any:
    """What a call's function is, if that can be told without running anything."""
    if not (path := dotted(call.func)) or path[0] in definition.locals:
        return MISSING
    value = definition.lookup(path[0])
    for name in path[1:]:
        if value is not MISSING:
            value = getattr(value, name, MISSING) if is_library(value) else attribute(value, name)
    return value


def _helper(value: Any) -> Definition | None:
    with contextlib.suppress(SourceError):
        return None if is_installed(wrappers.unwrapped(value)) else definition_of(value)
    return None


def _is_unsupported(callee: Any) -> bool:
    """Whether no arguments could make a call translatable, which a call with none tells."""
    text = "callee()"
    probe = Definition("probe", parse(text).body, text, {"callee": callee})
    found = Outside(probe, {})
    kinds = tuple(Kind(name, fixed=Same(value, code_of(value))) for name, value in found.values.items())
    try:
        translate(found, kinds)
    except Untranslatable as failure:
        if is_installed(callee) and found.definitions[1:]:
            return any(map(refusal, (n for stmt in found.definitions[1].body for n in ast.walk(stmt))))
        return failure.error.source != text or failure.error.cause == calls.unsupported("callee").cause
    return False


def _error(definition: Definition, node: ast.AST, cause: str, hint: str) -> SourceError:
    return SourceError(cause, span_of(node, definition.lines), definition.text, hint)


def _evident_in(definition: Definition, stmt: ast.stmt) -> SourceError | None:
    nodes = header(stmt)
    for node in nodes:
        if hasattr(node, "lineno") and (refused := refusal(node)):
            return _error(definition, node, *refused.args)
    if isinstance(stmt, ast.Raise | ast.Assert):  # whose class and message are taken as they are written
        return None
    for call in (node for node in reversed(nodes) if isinstance(node, ast.Call)):
        if not callable(callee := _callee(definition, call)):
            continue
        name, helper = ast.unparse(call.func), _helper(callee)
        if helper and helper.code is definition.code:
            cause = f"`{name}` is recursive, and recursion is not supported"
            return _error(definition, call, cause, "Write it as a loop.")
        if not helper and _is_unsupported(callee):
            return _error(definition, call, *calls.unsupported(name).args)
    return None


def evident(definition: Definition) -> dict[ast.stmt, SourceError]:
    """The statements that cannot be compiled for any types, because of their syntax or of what they call."""
    found = ((stmt, _evident_in(definition, stmt)) for stmt in within(definition.body))
    return {stmt: error for stmt, error in found if error}


def with_helpers(definition: Definition, arguments: Iterable[Any] = ()) -> list[Definition]:
    """A definition, and the user's functions that it is given or that it calls by name, at any depth."""
    found = list(dict.fromkeys([definition, *filter(None, map(_helper, arguments))]))
    for each in found:
        for node in (node for stmt in each.body for node in ast.walk(stmt)):
            if (
                isinstance(node, ast.Call)
                and (helper := _helper(_callee(each, node)))
                and helper not in found
            ):
                found.append(helper)
    return found


def blame(definition: Definition, failure: Untranslatable, found: Sequence[Definition]) -> SourceError:
    """A failure's error, moved to the call if it lies in none of the user's functions among those `found`."""
    error, place = failure.error, failure.place
    if not isinstance(place, ast.Call) or any(
        each.text == error.source and not is_installed(each.function) for each in found
    ):
        return error
    if "decorator" in error.cause and not is_installed(_callee(definition, place)):
        return error
    helper = _helper(_callee(definition, place))
    for each in with_helpers(helper) if helper else ():
        for inner in evident(each).values():
            return inner
    return _error(definition, place, *calls.unsupported(ast.unparse(place.func)).args)


def _pruned(body: Sequence[ast.stmt], refused: set[tuple[int, int]], unknown: set[str]) -> list[ast.stmt]:
    """A block without the statements that start at the `refused` places, or that need what those bind."""
    kept: list[ast.stmt] = []
    for stmt in body:
        if start_of(stmt) in refused or not unknown.isdisjoint(reads(stmt)):
            unknown |= bound(stmt) | _declared(stmt)
            continue
        unknown -= overwrites(stmt)
        if isinstance(stmt, ast.If | ast.For | ast.While):
            stmt = copy.copy(stmt)
            stmt.body = _pruned(stmt.body, refused, unknown) or [ast.copy_location(ast.Pass(), stmt)]
            stmt.orelse = _pruned(stmt.orelse, refused, unknown)
        kept.append(stmt)
    return kept


def _declared(stmt: ast.stmt) -> Names:
    nodes = (node for node in ast.walk(stmt) if isinstance(node, ast.alias | ast.FunctionDef | ast.ClassDef))
    return Names(getattr(node, "asname", None) or node.name.partition(".")[0] for node in nodes)


def _by_types(definition: Definition, attempt: Callable[[Definition], object]) -> Iterator[SourceError]:
    """Translate again and again, each time without the statements that have been refused."""
    refused = set(map(start_of, evident(definition)))
    for _ in range(_MOST_TRANSLATIONS):
        if not (body := _pruned(definition.body, refused, set())):
            return
        try:
            attempt(replace(definition, body=body))
            return
        except Untranslatable as failure:
            if failure.place is None:
                return
            yield blame(definition, failure, with_helpers(definition))
            place, starts = start_of(failure.place), map(start_of, within(body))
            refused.add(max(start for start in starts if start <= place))


def all_at_once(
    definition: Definition, first: SourceError, attempt: Callable[[Definition], object] | None
) -> SourceError:
    """One error for every line that cannot be compiled, given the `first` that was met.

    `attempt` translates a definition for a call's arguments, where there are any.
    """
    definitions = with_helpers(definition)
    found = [error for each in definitions for error in evident(each).values()]
    if attempt:
        found += _by_types(definition, attempt)
    texts = list(dict.fromkeys(each.text for each in definitions))
    if first.source in texts or "decorator" in first.cause or not found:
        found.insert(0, first)
    lines: dict[tuple[str, int], SourceError] = {}
    for error in found:
        lines.setdefault((error.source, error.line), error)
    head, *others = sorted(
        lines.values(), key=lambda e: (texts.index(e.source) if e.source in texts else -1, e.line)
    )
    if "decorator" in first.cause and head is not found[0]:  # which explains the lines in its wrapper
        head, others = first, [each for each in (head, *others) if each is not first]
    return SourceError(head.cause, head.span, head.source, head.hint, tuple(others))
