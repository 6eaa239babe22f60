"""What the parts of a task's code share: its tile, its memory, and the microkernel that moves over it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from collections.abc import Sequence as Seq

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE, ZERO, const, dense, op, select
from polymagic.ir.polynomial import Poly
from polymagic.ir.structure import when
from polymagic.ir.traverse import substitute
from polymagic.ir.types import I64, Type
from polymagic.lower.promotion import Cell, Footprint, Layout
from polymagic.schedule.footprints.references import Reference
from polymagic.schedule.footprints.stages import Outline
from polymagic.schedule.tree import Leaf, Loop, Member, Tree, children
from polymagic.scop.model import Statement

_LINE = 64


def loop(var: ir.Var, start: ir.Expr, stop: ir.Expr, body: Iterable[ir.Stmt], step: int = 1) -> ir.For:
    return ir.For(var, start, stop, tuple(body), const(step) if step > 1 else None, bounded=True)


class Frame:
    """One task's tile, which has `sides` and ends at `lasts`, and the microkernel that moves over it.

    That has a `shape` and is at `corners`, with its vectors along `x`. The `expanded` scalars have an element
    for each of the tile's iterations. `given` holds within the loops around the stage that is being written.
    """

    def __init__(
        self, outline: Outline, x: Member, y: Member, shape: dict[Member, int], scalars: Seq[ir.Var]
    ) -> None:
        self.outline, self.space, self.x, self.y, self.shape = outline, outline.space, x, y, shape
        space = self.space
        self.memory: list[ir.Stmt] = []
        self.counters = [space.counter(member) for member in (x, y)]
        self.sides = {member: ir.Var(f"{member.name}_side", I64) for member in (x, y)}
        self.lasts = {member: space.variable(f"{member.name}_last") for member in (x, y)}
        self.corners = {member: space.variable(f"{member.name}_corner") for member in (x, y)}
        self.expanded = {v: self.aligned(v.name, v.type, [self.sides[y], self.sides[x]]) for v in scalars}
        across, down = (space.from_to(space.counter(r), space.origin(r), self.lasts[r]) for r in (x, y))
        self.tile, self.given = across.intersect(down), isl.Set("{ : }")

    def stop(self, member: Member) -> ir.Expr:
        return op("add", self.lasts[member], 1)

    def aligned(self, name: str, type: Type, extents: Seq[ir.Expr]) -> Layout:
        """Memory of a task's own, which starts at a cache line."""
        layout = Layout.packed(name, type, extents)
        room = dense(name, type, [op("add", layout.array.shape[0], _LINE)])
        lead = op("floordiv", op("floormod", op("neg", ir.Address(room, I64)), _LINE), type.size)
        self.memory += [ir.Declare(room, zeroed=False), ir.Rebind(layout.array, room, lead)]
        return layout

    def own(self, var: ir.Var, x: ir.Expr, y: ir.Expr) -> ir.Load:
        """An expanded scalar's element."""
        down, across = (op("sub", at, self.space.origin(member)) for at, member in ((y, self.y), (x, self.x)))
        return self.expanded[var].home(down, across)

    def in_microkernel(self, *members: Member) -> isl.Set:
        space = self.space
        sides = (space.between(space.counter(r), {self.corners[r]: 1}, 0, self.shape[r] - 1) for r in members)
        return functools.reduce(isl.Set.intersect, sides, isl.Set("{ : }"))

    def range(
        self, member: Member, statements: Seq[Statement], outer: Seq[Member], box: isl.Set
    ) -> tuple[ir.Expr, ir.Expr, isl.Set]:
        """A loop's first and stop, equal if it has no instances, and the set that holds within it."""
        fixed = [each for each in outer if each not in self.sides]
        side, shadow, present = self.outline.range(member, statements, fixed, box)
        return side.first, select(present, side.stop, side.first), shadow

    def loops(self, tree: Tree, given: isl.Set, leaf: Callable[[Statement, isl.Set], ir.Block]) -> ir.Block:
        """The short loops of a stage."""
        if isinstance(tree, Leaf):
            return leaf(tree.statement, given)
        if not isinstance(tree, Loop):
            return tuple(stmt for child in children(tree) for stmt in self.loops(child, given, leaf))
        side, shadow = self.outline.sides[tree.member]
        body = self.loops(tree.child, given.intersect(shadow), leaf)
        return (loop(self.space.counter(tree.member), side.first, side.stop, body),)

    def moves(
        self,
        copy: Callable[[Seq[Cell]], ir.Block],
        reference: Reference,
        used: isl.Set,
        members: Seq[Member],
        home: Callable[..., ir.Load],
        given: isl.Set,
    ) -> ir.Block:
        """Copy the elements that are `used` in a microkernel, along some of its sides.

        `home` takes the lanes, and `given` holds around the copy. Where all are used, nothing is tested.
        """
        space, lanes = self.space, {member: ir.Var("lane", I64) for member in members}
        at = {
            space.counter(member): Poly.of(self.corners[member]) + Poly.of(lane)
            for member, lane in lanes.items()
        }
        careful, quick = (
            copy(
                [Footprint(reference.array, reference.subscripts, test, test).cell(at, home(*lanes.values()))]
            )
            for test in (space.holds(used), TRUE)
        )
        for member, lane in lanes.items():
            count = self.shape[member]
            careful = (loop(lane, ZERO, const(count), careful),)
            each = (stmt for k in range(count) for stmt in substitute(quick, {lane: const(k)}))
            quick = (ir.Lanes(lane, ZERO, count, quick),) if member is self.x else tuple(each)
        unused = self.in_microkernel(*members).intersect(given).subtract(used)
        return when(space.possible(unused, list(at), given), careful, quick)
