"""Estimates how long the interpreter takes over a statement, from the values that it is about to use.

An estimate needs no translation and no clock, so it is cheap, and the same on every target and in every run.
"""

from __future__ import annotations

import ast
import functools
import math
import operator
import types
from collections import namedtuple
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from polymagic.frontends.entry import is_array
from polymagic.frontends.python.definitions import MISSING, dotted
from polymagic.frontends.python.names import Names, bound
from polymagic.frontends.python.outlines import blocks, header

Read = Callable[[str], Any]
Count = Callable[[Read], int | None]

# Nanoseconds for an operation on numbers, and for one on arrays before each element's nanosecond.
_ON_NUMBERS, _ON_ARRAYS = 60, 500
# The iterations of a loop whose bounds cannot be read beforehand, as a high and as a low guess.
MANY, FEW = 1000, 8
_OPERATIONS = ast.BinOp, ast.UnaryOp, ast.Compare, ast.Call, ast.Subscript, ast.AugAssign
_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_DESCRIPTIVE = "shape", "size", "ndim", "dtype"
_NOT_ARRAYS = frozenset([int, float, bool, str, list, dict, object, np.float64, np.int64, types.ModuleType])
_FIELDS = types.MemberDescriptorType, type(vars(namedtuple("Pair", "first"))["first"])


@functools.lru_cache(maxsize=1024)
def _is_stored(kind: type, name: str) -> bool:
    """Whether reading an attribute of a class's instances runs no code."""
    if issubclass(kind, type) or isinstance(kind.__getattribute__, types.FunctionType):
        return False
    found = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    return isinstance(found, _FIELDS) or not hasattr(type(found), "__get__")


def attribute(owner: Any, name: str) -> Any:
    """An attribute that is simply stored. A property or a method gives MISSING, and is not run."""
    kind: type = type(owner)
    try:
        return object.__getattribute__(owner, name) if _is_stored(kind, name) else MISSING
    except AttributeError:
        return MISSING


@dataclass(frozen=True)
class Operand:
    """A dotted name that may be an array, and the dimensions that its subscript takes away."""

    path: tuple[str, ...]
    dropped: tuple[int, ...] = ()

    def value(self, read: Read) -> Any:
        value = read(self.path[0])
        for name in self.path[1:]:
            if type(value) is np.ndarray:  # a method, or a view such as `.T`
                break
            value = attribute(value, name)
        return value

    def size(self, read: Read) -> int:
        value = self.value(read)
        if type(value) is np.ndarray:
            if not self.dropped:
                return value.size
        elif type(value) in _NOT_ARRAYS or not is_array(value):
            return 1
        return math.prod([n for d, n in enumerate(value.shape) if d not in self.dropped])


def operands(stmt: ast.stmt) -> list[Operand]:
    """What a statement computes with, apart from its blocks and from arrays that it only measures."""
    found, taken = [], set[ast.AST]()
    for node in header(stmt):
        match node:
            case ast.Call(ast.Name("len"), [value]) if dotted(value):
                taken.update(ast.walk(node))
            case ast.Attribute(value, name) if name in _DESCRIPTIVE and dotted(value):
                taken.update(ast.walk(node))
            case ast.Subscript(owner, last) if node not in taken:
                keys = list(last.elts) if isinstance(last, ast.Tuple) else [last]
                while isinstance(owner, ast.Subscript) and not isinstance(owner.slice, ast.Slice | ast.Tuple):
                    keys.insert(0, owner.slice)
                    owner = owner.value
                if path := dotted(owner):
                    keys = [key for key in keys if getattr(key, "value", key) not in (None, ...)]
                    dropped = (d for d, key in enumerate(keys) if not isinstance(key, ast.Slice))
                    found.append(Operand(path, tuple(dropped)))
                    part: ast.expr = node
                    while isinstance(part, ast.Subscript | ast.Attribute):
                        taken.add(part := part.value)
            case ast.Name(ctx=ast.Store()) if not isinstance(stmt, ast.AugAssign):
                pass
            case ast.Name() | ast.Attribute() if node not in taken and (path := dotted(node)):
                found.append(Operand(path))
                taken.update(ast.walk(node))
    return list(dict.fromkeys(found))


def _extent(node: ast.expr, axis: int) -> Count:
    operand = Operand(dotted(node) or ())

    def extent(read: Read) -> int | None:
        value = operand.value(read)
        shape = (len(value),) if type(value) in (tuple, list) else value.shape if is_array(value) else ()
        return shape[axis] if axis < len(shape) else None

    return extent


def _integer(node: ast.expr, changing: Names) -> Count:
    """Make a reader of an integer expression that has no side effects. It gives None for any other."""

    def is_steady(name: ast.expr) -> bool:
        return bool(path := dotted(name)) and path is not None and path[0] not in changing

    match node:
        case ast.Constant(int(number)):
            return lambda read: number
        case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
            return lambda read: -number
        case ast.Call(ast.Name("len"), [array]) if is_steady(array):
            return _extent(array, 0)
        case ast.Subscript(ast.Attribute(array, "shape"), ast.Constant(int(axis))) if is_steady(array):
            return _extent(array, axis)
        case ast.Name() | ast.Attribute() if is_steady(node):
            operand = Operand(dotted(node) or ())
            return lambda read: int(v) if isinstance(v := operand.value(read), int | np.integer) else None
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            first, second, apply = _integer(left, changing), _integer(right, changing), _ARITHMETIC[type(op)]
            return lambda read: (
                None if (x := first(read)) is None or (y := second(read)) is None else apply(x, y)
            )
    return lambda read: None


def _trips(items: ast.expr, changing: Names) -> Count:
    match items:
        case ast.Call(ast.Name("range" | "prange"), [_] | [_, _] | [_, _, _] as given):
            ends = [_integer(each, changing) for each in given]

            def trips(read: Read) -> int | None:
                found: list[Any] = [end(read) for end in ends]
                if None in found:
                    return None
                start, stop, step = (0, found[0], 1) if len(found) == 1 else (*found, 1)[:3]
                return min(max(0, (stop - start) // (step or 1)), 1 << 40)

            return trips
        case ast.Call(ast.Name("enumerate" | "zip" | "reversed"), [first, *_]):
            return _trips(first, changing)
        case ast.Tuple(parts) | ast.List(parts):
            return lambda read: len(parts)
    return _integer(ast.Call(ast.Name("len"), [items], []), changing)


class Cost:
    """The interpreter's time for a statement. The `changing` names are bound in it, and so not known yet."""

    def __init__(self, stmt: ast.stmt, changing: Names | None = None) -> None:
        changing = bound(stmt) if changing is None else changing
        self._operations = sum(isinstance(node, _OPERATIONS) for node in header(stmt))
        self._operands: Sequence[Operand] = operands(stmt) if self._operations else ()
        self._inner = [Cost(each, changing) for block in blocks(stmt) for each in block]
        self._trips: Count = lambda read: None if isinstance(stmt, ast.While) else 1
        if isinstance(stmt, ast.For):
            self._trips, self._operands = _trips(stmt.iter, changing), ()

    def elements(self, read: Read) -> int:
        """The size of the largest array that it computes with."""
        return max([self._size(read), *[each.elements(read) for each in self._inner]])

    def _size(self, read: Read) -> int:
        return max([each.size(read) for each in self._operands], default=1)

    def nanoseconds(self, read: Read, guess: int = MANY) -> int:
        size = self._size(read)
        own = self._operations * (_ON_NUMBERS if size <= 1 else _ON_ARRAYS + size)
        if not self._inner:
            return own
        trips = self._trips(read)
        return own + self.of_one_trip(read, guess) * (guess if trips is None else trips)

    def of_one_trip(self, read: Read, guess: int = FEW) -> int:
        """The nanoseconds for one pass through its blocks."""
        return _ON_NUMBERS + sum([each.nanoseconds(read, guess) for each in self._inner])
