"""The values that a function and its helpers take from outside, and how to read each again.

An input stands for a *place*: a global, a closure's cell, a default, or an attribute of one of those. Two
places are two inputs whatever they hold now, since a translation outlives the values that it was made for.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from polymagic.errors import SourceError
from polymagic.frontends import streams
from polymagic.frontends.entry import Transparent, Watch, is_data
from polymagic.frontends.python.definitions import MISSING, Definition, definition_of, is_library, span_of
from polymagic.frontends.records import LONGEST_TUPLE, member, parts

Path = tuple[str, ...]
# The key, in the first definition, of the generator that the functions of `np.random` draw from.
SHARED_GENERATOR = ("np.random()",)
_MEMBERS = (
    types.FunctionType, Transparent, staticmethod, property,
    int, float, complex, str, tuple, types.NoneType, np.ndarray, np.number,
)  # fmt: skip


def member_key(kind: type, name: str) -> Path:
    """The key, in the first definition, of what a record's class defines under a name."""
    return f"class {id(kind)}", name


class Outside:
    """Gathers the globals, closure variables and helpers that a function uses.

    `values` has the `given` ones and then the others, as they are now. `keys` has the name that each goes
    by, for a definition and a dotted name in it. While none of the `watches` changes, nor any argument, all
    of it stays the same for a function.
    """

    def __init__(self, start: Definition, given: Mapping[str, Any]) -> None:
        self.values = dict(given)
        self.keys: dict[tuple[Definition, Path], str] = {}
        self.definitions = [start]
        self.watches: list[Watch] = []
        # The variables of bare loops are globals, which their helpers see too.
        self._names = {} if start.function else {start.place(name): name for name in given}
        self._assigned = set() if start.function else {start.place(name) for name in start.locals}
        self._given, self._taken, self._seen = given, {*given, *start.locals}, set(given)
        self._classes = list(dict.fromkeys(_classes_of(given.values())))
        self._find_helpers(given.values(), True)
        for definition in self.definitions:
            if definition.function:
                self._take_code(definition)
            if definition is not start:
                self._take_defaults(definition)
            for path in definition.paths:
                self._take_path(definition, path)
            for kind in self._classes:
                self._take_members(kind, ["__call__", *definition.attributes])
        if self._may_draw() and self._take(*SHARED_GENERATOR, streams.global_generator):
            self.keys[start, SHARED_GENERATOR] = SHARED_GENERATOR[0]

    def _may_draw(self) -> bool:
        """Whether a function of `np.random` may be called."""
        if any(each.names_random for each in self.definitions):
            return True
        if not (module := streams.random_module()):
            return False
        methods = (
            each
            for each in self.values.values()
            if isinstance(each, types.MethodType | types.BuiltinMethodType)
        )
        return any(each is module for each in self.values.values()) or any(
            each.__self__ is streams.global_generator() for each in methods
        )

    def _name(self, place: Hashable, wanted: str) -> str:
        """A unique name for an outside variable.

        An empty place gets one too, or the next would go by its name for as long as it is empty.
        """
        if place not in self._names:
            while wanted in self._taken:
                wanted += "'"
            self._names[place] = wanted
            self._taken.add(wanted)
        return self._names[place]

    def _take(self, name: str, read: Callable[[], Any], *provided: Callable[[], Any]) -> bool:
        """Record and watch an outside value, and return whether there is one.

        `read` is right while what the others give stays the same.
        """
        if name not in self._seen:
            self._seen.add(name)
            self.watches += [
                *(Watch("", each(), each) for each in provided),
                Watch(name, now := read(), read),
            ]
            if now is not MISSING:
                self.values[name] = now
                self._find_helpers([now], False)
        return name in self.values

    def _find_helpers(self, values: Iterable[Any], are_arguments: bool) -> None:
        for value in values:
            if isinstance(value, tuple | list):
                self._find_helpers(value[:LONGEST_TUPLE], are_arguments)
                continue
            if record := parts(value, are_arguments):
                self._find_helpers(record[1], are_arguments)
            # One that cannot be compiled is refused where it is called, if it is.
            with contextlib.suppress(SourceError):
                if (helper := definition_of(getter(value) or value)) and helper not in self.definitions:
                    self.definitions.append(helper)

    def _take_code(self, definition: Definition) -> None:
        """Watch a function's code, which IPython's autoreload replaces in place.

        A helper is an input itself. Names are given out in the order of the definitions, so they stand for
        the same places only while the very same closures come in the same order.
        """
        name = self._name(definition, f"{definition.name}()")
        code = functools.partial(getattr, definition.function, "__code__")
        if definition is self.definitions[0]:
            self._take(name, code)
        else:
            self._take(name, lambda: definition.function, code)

    def _take_defaults(self, definition: Definition) -> None:
        for parameter in definition.parameters:
            path = (f"{definition.name}({parameter})",)
            name, read = self._name((definition, parameter), *path), definition.default_reader(parameter)
            # No call that was translated can depend on a default that is not there.
            if read() is not MISSING and self._take(name, read):
                self.keys[definition, path] = name

    def _take_members(self, kind: type, names: Iterable[str]) -> None:
        """Record the methods, properties and constants with these names that a record's class has."""
        for name in names:
            read = functools.partial(member, kind, name, MISSING)
            if isinstance(read(), _MEMBERS):
                self._take(own := self._name((kind, name), f"{kind.__name__}.{name}()"), read)
                self.keys[self.definitions[0], member_key(kind, name)] = own

    def _take_path(self, definition: Definition, path: Path) -> None:
        """Record a dotted name, followed through the user's modules and objects up to data or a function."""
        if (place := definition.place(path[0])) in self._assigned:
            raise _changing(definition, path[0])
        root = self._name(place, path[0])
        *provided, read = [lambda: self._given[root]] if root in self._given else definition.readers(path[0])
        if path[1:]:
            if _is_opaque(_follow(read, path[1:-1])):
                return
            provided, read = [], functools.partial(_follow, read, path[1:])
        if self._take(name := ".".join((root, *path[1:])), read, *provided):
            self.keys[definition, path] = name


def getter(value: Any) -> Any:
    """The function that computes a property, or None for anything else."""
    return value.fget if type(value) is property else None


def _classes_of(values: Iterable[Any]) -> Iterator[type]:
    """The classes of the records among some values and their parts."""
    for value in values:
        if isinstance(value, tuple | list):
            yield from _classes_of(value[:LONGEST_TUPLE])
        elif (record := parts(value, True)) and record[0].role == "record":
            yield record[0].kind
            yield from _classes_of(record[1])


def _is_opaque(value: Any) -> bool:
    return value is MISSING or is_data(value) or is_library(value) or parts(value, False) is not None


def _follow(read: Callable[[], Any], attributes: Path) -> Any:
    value = read()
    for name in attributes:
        value = MISSING if _is_opaque(value) else getattr(value, name, MISSING)
    return value


def _changing(helper: Definition, name: str) -> SourceError:
    nodes = (node for stmt in helper.body for node in ast.walk(stmt))
    use = next(node for node in nodes if isinstance(node, ast.Name) and node.id == name)
    cause = f"`{helper.name}` reads the global `{name}`, which the cell's compiled statements assign"
    hint = "Pass it as an argument, or assign it in an earlier cell."
    return SourceError(cause, span_of(use, helper.lines), helper.text, hint)
