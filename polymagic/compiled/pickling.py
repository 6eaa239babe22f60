"""A program as bytes: its source, its options, and the present values of what it takes from outside.

Compiled code stays behind, since the other machine may have another processor.
"""

from __future__ import annotations

import ast
import contextlib
import pickle
import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import cloudpickle
from numpy.typing import NDArray

from polymagic import frontends
from polymagic.errors import SourceError, Span
from polymagic.frontends import python
from polymagic.frontends.entry import Cell, Entry
from polymagic.frontends.python.definitions import Definition, definition_of, parse
from polymagic.frontends.python.outside import Outside
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import arrays_of, stored, walk
from polymagic.options import Options

Variables = dict[str, Any] | None
# The entries that are being pickled, each with its thread.
_under_way: set[tuple[Entry, int]] = set()


@dataclass(frozen=True)
class Recipe:
    """What a pickled program is made again from.

    A Python function travels as itself, with the globals that it uses. All else is read again.
    """

    text: str
    lang: str
    name: str
    function: Any
    is_from_text: bool
    options: Options
    variables: Variables
    statics: list[NDArray[Any]]

    def read(self) -> tuple[Cell, Entry]:
        if self.function:
            try:
                cell = python.read_function(self.function, {})  # it has its defines with it
                entry = replace(*cell.entries.values(), name=self.name)
            except TypeError as error:  # a function that cannot be compiled does not bring its source
                entry = python.refused_entry(self.name, self.function, SourceError(str(error), Span(1)))
            return Cell(
                self.text, {self.name: entry}, function=None if self.is_from_text else self.function
            ), entry
        cell = frontends.read(self.text, self.lang, self.options.defines, self.variables)
        return cell, cell.entries[self.name]

    def restore(self, cell: Cell, functions: Iterable[ir.Function]) -> None:
        for array, values in zip(_statics(functions), self.statics, strict=True):
            cell.statics[array][...] = values


def dumps(
    cell: Cell, entry: Entry, options: Options, variables: Variables, functions: Iterable[ir.Function]
) -> bytes:
    """Pickle a program's parts. `functions` are the entry's translations so far."""
    used: Variables = None
    if entry.function:
        with contextlib.suppress(SourceError):
            _attach_sources(definition_of(entry.function))
    elif entry.gather and cell.lang == "python":
        tree = parse(cell.text)
        names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        names |= {
            word for v in options.defines.values() if isinstance(v, str) for word in re.findall(r"\w+", v)
        }
        used = _among(variables, names)
        _attach_sources(Definition(entry.name, tree.body, cell.text, used))
    elif entry.gather:
        used = _among(variables, entry.parameters)
        for array in (array for each in functions for array in stored(each.body) & set(each.statics)):
            raise pickle.PicklingError(f"bare loops that change the static `{array.name}` cannot be pickled")
    statics = [cell.statics[array] for array in _statics(functions if entry.declared else ())]
    recipe = Recipe(
        cell.text, cell.lang, entry.name, entry.function, not cell.function, options, used, statics
    )
    _under_way.add(key := (entry, threading.get_ident()))
    try:
        return bytes(cloudpickle.dumps(recipe))
    finally:
        _under_way.discard(key)


def is_pickling(entry: Entry) -> bool:
    """Whether this thread is within `dumps` of an entry, as it is on meeting a recursive function's name."""
    return (entry, threading.get_ident()) in _under_way


def itself(value: Any) -> Any:
    return value


def _among(variables: Variables, names: Iterable[str]) -> dict[str, Any]:
    return {name: variables[name] for name in names if variables is not None and name in variables}


def _statics(functions: Iterable[ir.Function]) -> list[ir.Array]:
    """The static arrays in order of first use, which unlike their names tells them apart in any process."""
    used = (a for f in functions for node in walk(f.body) for a in arrays_of(node) if a in f.statics)
    return list(dict.fromkeys(used))


def _attach_sources(definition: Definition | None) -> None:
    """Attach its source to each helper that a definition calls.

    Finding a helper attaches its source to it, which another process could not find in a notebook.
    """
    if definition:
        with contextlib.suppress(SourceError):
            Outside(definition, {})
