"""A digest of a function that is the same in every process, and for no function that differs."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import struct
from typing import Any

from polymagic.errors import Span
from polymagic.ir import nodes as ir
from polymagic.ir.traverse import by_age

_BY_IDENTITY = ir.Named | ir.Stmt


class Digest:
    """A hash of a function's structure, in `text`, with the objects that the function refers to.

    `objects` has all that counts by its identity: variables, statements, and things from outside the IR,
    such as the class of an error. In two functions with the same `text`, they match by position.
    """

    def __init__(self, function: ir.Function) -> None:
        self.objects: list[object] = []
        self._shapes: dict[tuple[object, ...], int] = {}
        self._numbers: dict[int, int] = {}
        self._number(function)
        ages = [self._numbers[id(x)] for x in by_age(x for x in self.objects if isinstance(x, ir.Named))]
        self.text = hashlib.sha256(ascii((list(self._shapes), ages)).encode()).hexdigest()

    def _number(self, thing: Any) -> int:
        if (number := self._numbers.get(id(thing))) is None:
            number = self._numbers[id(thing)] = self._shapes.setdefault(self._shape(thing), len(self._shapes))
        return number

    def _shape(self, thing: Any) -> tuple[object, ...]:
        kind: type = type(thing)
        if thing is None or isinstance(thing, str | int | float):
            return kind.__name__, struct.pack("<d", thing) if isinstance(thing, float) else repr(thing)
        if kind is tuple:
            return "tuple", *map(self._number, thing)
        is_ours = kind is Span or kind.__module__.startswith("polymagic.ir.")
        parts = [self._number(getattr(thing, name)) for name in _fields(kind)] if is_ours else []
        if is_ours and not isinstance(thing, _BY_IDENTITY):
            return kind.__name__, *parts
        self.objects.append(thing)
        return kind.__name__, len(self.objects), *parts


@functools.cache
def _fields(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.name != "serial"]
