"""The state of one translation: the code so far, and the variables and pointers in scope."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from polymagic.frontends.c import types
from polymagic.frontends.c.syntax import Node
from polymagic.frontends.c.unit import Unit
from polymagic.frontends.c.values import Element, Fixed, Place, PointerVariable, Row, Value
from polymagic.frontends.common import views
from polymagic.frontends.common.views import Pointer
from polymagic.frontends.common.writer import Writer
from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO
from polymagic.ir.traverse import may_fail, walk
from polymagic.ir.types import I64, Type

_LARGEST_FIXED = 24


class Revised(Exception):
    """Raised to translate again, once a variable turns out to need a more general form than it was given."""

    def __init__(self, key: object) -> None:
        self.key = key


@dataclass
class Frame:
    """One function, as inlined at the end of one `path` of calls."""

    function: Node
    path: tuple[object, ...]
    end: ir.Label
    result: Place | None = None
    places: dict[object, Place] = field(default_factory=dict)
    typedefs: dict[object, list[ir.Expr | None]] = field(default_factory=dict)
    breaks: list[ir.Label] = field(default_factory=list)
    continues: list[ir.Label] = field(default_factory=list)


class Variables(Writer):
    """The part of the C translator that reads and writes variables and pointers.

    `general` has the keys of the pointers that roam and of the globals whose address is taken.
    """

    def __init__(self, unit: Unit, general: set[object]) -> None:
        super().__init__()
        self.unit, self.general = unit, general
        self.frames: list[Frame] = []
        self.constants: set[ir.Var] = set()
        # Variables that took an integer from the notebook, where nobody chose their type.
        self.guessed: set[ir.Var] = set()
        self.depths: dict[ir.Array, int] = {}
        self._scopes: list[list[tuple[object, Fixed | PointerVariable]]] = [[]]
        self._views: set[ir.Array] = set()
        self._rebinds: list[tuple[ir.Array, ir.Array, Node]] = []

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def depth(self) -> int:
        return len(self._scopes)

    @contextmanager
    def scope(self) -> Iterator[None]:
        self._scopes.append([])
        yield
        self._scopes.pop()

    def saved(self, value: ir.Expr, name: str, node: Node) -> ir.Expr:
        """An expression that keeps the present value of another, whatever is assigned later."""
        nodes = list(walk(value))
        steady = all(isinstance(n, ir.Const | ir.Op) or n in self.constants for n in nodes)
        small = len(nodes) <= (1 if value.type.is_float else _LARGEST_FIXED)
        if steady and small and not may_fail(value):
            return value
        self.constants.add(var := ir.Var(name, value.type))
        self.code.append(ir.Assign(var, value, self.unit.span(node)))
        return var

    def read(self, place: Place, node: Node) -> Value:
        match place:
            case Element(array, index):
                return ir.Load(array, index, self.unit.span(node))
            case Row(first):
                return first
            case Fixed(value):
                return value
            case PointerVariable():
                if place.array is None:
                    raise Revised(place.key)
                return Pointer(place.array, place.offset, place.shape)
        return place

    def write(self, place: Place, value: Value, node: Node, first: bool = False) -> None:
        """Assign a value. `first` is for the initializer of a declaration."""
        if isinstance(place, PointerVariable):
            return self._point(place, self.pointer(value, node), node, first)
        number, span = self.number(value, node), self.unit.span(node)
        if isinstance(place, ir.Var):
            self.code.append(ir.Assign(place, self.converted(number, place, node), span))
        else:
            assert isinstance(place, Element)
            self.code.append(
                ir.Store(place.array, place.index, types.convert(number, place.array.type), span)
            )

    def converted(self, value: ir.Expr, var: ir.Var, node: Node) -> ir.Expr:
        if var in self.guessed and value.type.is_float:
            cause = f"`{var.name}` is an integer in the notebook, so this would drop the fraction"
            raise self.unit.error(
                node, cause, f"Start from a float, as in `{var.name} = 0.0`, or write a cast."
            )
        return types.convert(value, var.type)

    def number(self, value: Value, node: Node) -> ir.Expr:
        if value is None or isinstance(value, Pointer):
            raise self.unit.error(node, "a pointer cannot be used as a number or tested for NULL")
        return value

    def pointer(self, value: Value, node: Node) -> Pointer:
        if not isinstance(value, Pointer):
            raise self.unit.error(
                node, "a pointer must point into an array; NULL and addresses are not supported"
            )
        return value

    def fixed_pointer(self, node: Node, value: Pointer, shape: tuple[ir.Expr, ...]) -> Fixed:
        whole = value.index == (ZERO,) and shape == value.shape
        place = Fixed(
            value if whole else Pointer(value.array, self.saved(value.offset, node.name, node), shape)
        )
        self._scopes[-1].append(((self.frame.path, node.key), place))
        return place

    def pointer_variable(
        self, node: Node, name: str, type: Type, shape: tuple[ir.Expr, ...]
    ) -> PointerVariable:
        key = (self.frame.path, node.key)
        place = PointerVariable(key, ir.Var(name, I64), shape, self.depth, key in self.general)
        self.code.append(ir.Assign(place.offset, ZERO))
        if place.roams:
            place.array = views.roaming(name, type)
            (size,) = place.array.shape
            assert isinstance(size, ir.Var)
            self.code.append(ir.Assign(size, ZERO))
            self.depths[place.array] = self.depth
            self._views.add(place.array)
        else:
            self._scopes[-1].append((key, place))
        return place

    def _point(self, place: PointerVariable, value: Pointer, node: Node, first: bool) -> None:
        if not place.roams and place.array is not value.array:
            # Another name for a view is only safe from its declaration until the view is rebound.
            if place.array is not None or (value.array in self._views and not first):
                raise Revised(place.key)
            if self.depths.get(value.array, 0) > place.depth:
                raise self._dangling(value.array, node)
            place.array = value.array
        assert place.array is not None
        if place.array is not value.array:
            for key, other in (entry for scope in self._scopes for entry in scope):
                target = other.value if isinstance(other, Fixed) else other
                if getattr(target, "array", None) is place.array:
                    raise Revised(key)
            self._rebinds.append((place.array, value.array, node))
        self.code.append(ir.Assign(place.offset, value.offset, self.unit.span(node)))
        if place.array is not value.array:
            self.code += views.rebind(place.array, value.array)

    def _dangling(self, array: ir.Array, node: Node) -> Exception:
        cause = f"this pointer would outlive the array `{array.name}`"
        return self.unit.error(node, cause, "Declare the pointer in the same block as the array.")

    def check_lifetimes(self) -> None:
        """Refuse a roaming pointer that could, by way of others, be left with a freed array."""
        for start in {source for _, source, _ in self._rebinds} - self._views:
            reached = [start]
            for holder in reached:
                for view, source, node in self._rebinds:
                    if source is holder and view not in reached:
                        if self.depths.get(start, 0) > self.depths[view]:
                            raise self._dangling(start, node)
                        reached.append(view)
