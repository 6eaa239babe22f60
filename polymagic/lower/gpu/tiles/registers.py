"""Elements that stay in a register, one for each of a thread's iterations that has another."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Set
from collections.abc import Sequence as Seq

from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, all_of, const, fold, select
from polymagic.ir.polynomial import Poly
from polymagic.ir.structure import when
from polymagic.ir.traverse import substitute
from polymagic.lower.gpu.tiles.tiling import Point, Tiling, vector_width
from polymagic.lower.tiles.references import Group
from polymagic.lower.tiles.space import joined
from polymagic.lower.tiles.stages import Outline
from polymagic.schedule.tree import Row


class Held:
    """One element for each iteration of the rows `above`. `counters` gives those at a thread's point."""

    def __init__(
        self,
        group: Group,
        outline: Outline,
        above: Seq[Row],
        tiling: Tiling,
        counters: Callable[[Point], Mapping[ir.Var, Poly]],
        aligned: ir.Var,
    ) -> None:
        self.group, self._counters, self._aligned, space = group, counters, aligned, outline.space
        members = list(group.members)
        self._subscripts = members[0].subscripts
        own = [space.counter(row) for row in tiling.shares]
        # Iterations may share an element that none of them writes, and then any may load it.
        shared = [] if outline.is_written(group) else [var for var in own if not group.follows(var)]
        self._axes = [var not in shared for var in own]
        inner = [space.counter(row) for member in members for row in member.rows[len(above) :]]
        used = space.exists(joined(member.where() for member in members), inner)
        leading = itertools.takewhile(lambda m: m.overwrites and len(m.rows) == len(above), members)
        for member in leading:
            used = used.subtract(member.where())
        self._needed = FALSE if used.is_empty() else space.holds(space.exists(used, shared))
        written = [member.where(writes=True) for member in members if member.writes]
        self._written = space.holds(space.exists(joined(written), inner)) if written else FALSE
        self.reads_ahead = bool(written) and self._needed != FALSE
        run = vector_width(next(iter(tiling.shares.values())).run, group.array.type.size)
        fixed: Set[ir.Var] = {space.counter(row) for row in above if row not in outline.rows}
        self.alignment = group.runs_along(own[0], run, fixed) if run > 1 else None
        self._run = run if self.alignment else 1
        self._registers: dict[Point, ir.Var] = {}

    def _key(self, point: Point) -> Point:
        return tuple(k * followed for k, followed in zip(point, self._axes, strict=True))

    def register(self, point: Point) -> ir.Var:
        array, key = self.group.array, self._key(point)
        return self._registers.get(key) or self._registers.setdefault(key, ir.Var(array.name, array.type))

    def load(self, points: Seq[Point]) -> ir.Block:
        array = self.group.array

        def move(var: ir.Var, index: tuple[ir.Expr, ...], test: ir.Expr | None) -> ir.Block:
            value: ir.Expr = ir.Load(array, index, checked=False)
            return (ir.Assign(var, value if test is None else select(test, value, const(0, array.type))),)

        return self._moves(points, self._needed, move)

    def store(self, points: Seq[Point]) -> ir.Block:
        def move(var: ir.Var, index: tuple[ir.Expr, ...], test: ir.Expr | None) -> ir.Block:
            store = ir.Store(self.group.array, index, var, checked=False)
            return (store,) if test is None else when(test, (ir.Instance("store", (store,)),))

        return self._moves(points, self._written, move)

    def _moves(
        self,
        points: Seq[Point],
        guard: ir.Expr,
        move: Callable[[ir.Var, tuple[ir.Expr, ...], ir.Expr | None], ir.Block],
    ) -> ir.Block:
        if guard == FALSE:
            return ()
        moves = []
        for point in dict.fromkeys(map(self._key, points)):
            values = self._counters(point)
            index = tuple(subscript.replace(dict(values.items())).expr() for subscript in self._subscripts)
            test = substitute(guard, {var: value.expr() for var, value in values.items()})
            moves.append((self.register(point), index, test))
        code: ir.Block = ()
        for start in range(0, len(moves), self._run):
            run = moves[start : start + self._run]
            single = tuple(stmt for each in run for stmt in move(*each))
            if len(run) > 1:
                packed: ir.Stmt = ir.Packed(tuple(stmt for var, at, _ in run for stmt in move(var, at, None)))
                packed = ir.Instance("store", (packed,)) if guard is self._written else packed
                single = when(
                    all_of([self._aligned, fold("and", [test for *_, test in run])]), (packed,), single
                )
            code += single
        return code
