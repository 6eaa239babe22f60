"""What the parts of a task's code share: its tile, its memory, and the patch that moves over it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from collections.abc import Sequence as Seq

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE, ZERO, const, dense, op, product, select
from polymagic.ir.structure import when
from polymagic.ir.traverse import substitute
from polymagic.ir.types import I64, Type
from polymagic.lower.tiles.references import Reference
from polymagic.lower.tiles.stages import Outline
from polymagic.lower.totals import element, put
from polymagic.schedule.tree import Band, Leaf, Row, Tree, children
from polymagic.scop.model import Statement

_LINE = 64


def loop(var: ir.Var, start: ir.Expr, stop: ir.Expr, body: Iterable[ir.Stmt], step: int = 1) -> ir.For:
    return ir.For(var, start, stop, tuple(body), const(step) if step > 1 else None, bounded=True)


def fill(place: ir.Load, reference: Reference, test: ir.Expr) -> ir.Block:
    return (put(place, select(test, reference.load, const(0, place.type))),)


class Frame:
    """Vectors lie along `x`. The tile has `sides` and ends at `lasts`, and the `patch` is at `corners`.

    The `expanded` scalars have an element for each of the tile's iterations.
    """

    def __init__(self, outline: Outline, x: Row, y: Row, patch: dict[Row, int], scalars: Seq[ir.Var]) -> None:
        self.outline, self.space, self.x, self.y, self.patch = outline, outline.space, x, y, patch
        space = self.space
        self.memory: list[ir.Stmt] = []
        self.counters = [space.counter(row) for row in (x, y)]
        self.sides = {row: ir.Var(f"{row.name}_side", I64) for row in (x, y)}
        self.lasts = {row: space.variable(f"{row.name}_last") for row in (x, y)}
        self.corners = {row: space.variable(f"{row.name}_patch") for row in (x, y)}
        self.expanded = {v: self.aligned(v.name, v.type, product(self.sides.values())) for v in scalars}
        across, down = (space.from_to(space.counter(r), space.origin(r), self.lasts[r]) for r in (x, y))
        self.tile = across.intersect(down)

    def stop(self, row: Row) -> ir.Expr:
        return op("add", self.lasts[row], 1)

    def aligned(self, name: str, type: Type, count: ir.Expr) -> ir.Array:
        """Memory of a task's own, which starts at a cache line."""
        room, view = dense(name, type, [op("add", count, _LINE)]), dense(name, type, [count])
        lead = op("floordiv", op("floormod", op("neg", ir.Address(room, I64)), _LINE), type.size)
        self.memory += [ir.Declare(room, zeroed=False), ir.Rebind(view, room, lead)]
        return view

    def own(self, var: ir.Var, x: ir.Expr, y: ir.Expr) -> ir.Load:
        """An expanded scalar's element."""
        across, down = (op("sub", at, self.space.origin(row)) for at, row in ((x, self.x), (y, self.y)))
        return element(self.expanded[var], op("add", op("mul", down, self.sides[self.x]), across))

    def in_patch(self, *rows: Row) -> isl.Set:
        space = self.space
        sides = (space.between(space.counter(r), {self.corners[r]: 1}, 0, self.patch[r] - 1) for r in rows)
        return functools.reduce(isl.Set.intersect, sides, isl.Set("{ : }"))

    def range(
        self, row: Row, statements: Seq[Statement], outer: Seq[Row], box: isl.Set
    ) -> tuple[ir.Expr, ir.Expr, isl.Set]:
        """Empty where there are no instances. The set is what holds within it."""
        fixed = [each for each in outer if each not in self.sides]
        side, shadow, present = self.outline.range(row, statements, fixed, box)
        return side.first, select(present, side.stop, side.first), shadow

    def loops(self, tree: Tree, given: isl.Set, leaf: Callable[[Statement, isl.Set], ir.Block]) -> ir.Block:
        """The short loops of a stage."""
        if isinstance(tree, Leaf):
            return leaf(tree.statement, given)
        if not isinstance(tree, Band):
            return tuple(stmt for child in children(tree) for stmt in self.loops(child, given, leaf))
        side, shadow = self.outline.sides[tree.rows[0]]
        body = self.loops(tree.child, given.intersect(shadow), leaf)
        return (loop(self.space.counter(tree.rows[0]), side.first, side.stop, body),)

    def moves(
        self, used: isl.Set, rows: Seq[Row], move: Callable[[Seq[ir.Expr], ir.Expr], ir.Block]
    ) -> ir.Block:
        """A move for each of a patch's iterations along some rows, which tests nothing if all are `used`."""
        space, lanes = self.space, {row: ir.Var("lane", I64) for row in rows}
        counters = {space.counter(row): op("add", self.corners[row], lane) for row, lane in lanes.items()}
        careful, quick = (
            substitute(move(list(lanes.values()), test), counters) for test in (space.holds(used), TRUE)
        )
        for row, lane in lanes.items():
            count = self.patch[row]
            careful = (loop(lane, ZERO, const(count), careful),)
            each = (stmt for k in range(count) for stmt in substitute(quick, {lane: const(k)}))
            quick = (ir.Lanes(lane, ZERO, count, quick),) if row is self.x else tuple(each)
        return when(space.possible(self.in_patch(*rows).subtract(used), list(counters)), careful, quick)
