"""Promotion: a footprint gets storage of its own, with some layout, and is copied in and out.

Shared memory, packed panels, transposed copies, registers and a thread's private arrays are all this. They
differ in the footprint, in the layout, and in which thread or lane copies which cell.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, all_of, const, dense, fold, op, product, select
from polymagic.ir.polynomial import Poly
from polymagic.ir.relocation import Place, element, put
from polymagic.ir.structure import when
from polymagic.ir.traverse import substitute
from polymagic.ir.types import Type


@dataclass(frozen=True)
class Cell:
    """An `element` and its new `home`. It comes in if it is `needed`, and goes out if it is `written`."""

    element: Place
    home: Place
    needed: ir.Expr = TRUE
    written: ir.Expr = TRUE


@dataclass(frozen=True)
class Footprint:
    """Some elements of an array. The `subscripts` and both conditions are in terms of some coordinates."""

    array: ir.Array
    subscripts: Sequence[Poly]
    needed: ir.Expr = TRUE
    written: ir.Expr = TRUE

    def cell(self, at: Mapping[ir.Var, Poly], home: Place) -> Cell:
        """The element at these values of the coordinates."""
        index = (subscript.replace(dict(at.items())).expr() for subscript in self.subscripts)
        values = {var: value.expr() for var, value in at.items()}
        needed, written = (substitute(test, values) for test in (self.needed, self.written))
        return Cell(element(self.array, *index), home, needed, written)


@dataclass(frozen=True)
class Layout:
    """Where cells lie in an `array`: from `start` on, with a pitch for each coordinate."""

    array: ir.Array
    pitches: Sequence[Poly]
    start: Poly = field(default_factory=Poly)

    @classmethod
    def packed(cls, name: str, type: Type, extents: Sequence[ir.Expr]) -> Layout:
        """A new array with no gaps, whose last coordinate is contiguous."""
        sizes = itertools.accumulate(map(Poly.of, reversed(extents[1:])), operator.mul, initial=Poly.of(1))
        return cls(dense(name, type, [product(extents)]), list(sizes)[::-1])

    def offset(self, coordinates: Sequence[Poly | ir.Expr]) -> Poly:
        steps = (c if isinstance(c, Poly) else Poly.of(c) for c in coordinates)
        return sum(map(operator.mul, steps, self.pitches), self.start)

    def home(self, *coordinates: Poly | ir.Expr) -> ir.Load:
        return element(self.array, self.offset(coordinates).expr())

    def declared(self) -> ir.Stmt:
        return ir.Declare(self.array, zeroed=False)

    def as_slice(self, view: ir.Array, owner: ir.Expr, lowest: ir.Expr | int = 0) -> ir.Stmt:
        """Point a view at the cells of one `owner`, the first coordinate, from its `lowest` element."""
        return ir.Rebind(view, self.array, op("sub", self.offset([owner]).expr(), lowest))


def copy_in(run: Sequence[Cell], aligned: ir.Expr = FALSE) -> ir.Block:
    """Fill the homes of some adjacent elements, as one vector if they are `aligned`.

    One not needed gets zero.
    """
    singly = tuple(put(c.home, select(c.needed, c.element, const(0, c.element.type))) for c in run)
    together = (ir.Packed(tuple(put(c.home, c.element) for c in run)),)
    return when(_is_whole([c.needed for c in run], aligned), together, singly)


def copy_out(run: Sequence[Cell], aligned: ir.Expr = FALSE, is_work: bool = False) -> ir.Block:
    """Store those that are written. If that `is_work`, the simulator counts the thread as one that works."""

    def counted(stmt: ir.Stmt) -> ir.Block:
        return (ir.Instance("store", (stmt,)) if is_work else stmt,)

    stores = tuple(put(c.element, c.home) for c in run)
    singly = tuple(
        stmt for c, store in zip(run, stores, strict=True) for stmt in when(c.written, counted(store))
    )
    return when(_is_whole([c.written for c in run], aligned), counted(ir.Packed(stores)), singly)


def _is_whole(tests: Sequence[ir.Expr], aligned: ir.Expr) -> ir.Expr:
    return all_of([aligned, fold("and", tests)]) if len(tests) > 1 and aligned != FALSE else FALSE
