"""A value that one iteration only hands to the next, as in `last = x[i]`, is read again where it is used."""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir.induction import Induction
from polymagic.ir.liveness import surely_assigned
from polymagic.ir.operations import ZERO, op, select
from polymagic.ir.polynomial import Poly
from polymagic.ir.traverse import exits, mentioned, rebuild, stored, substitute
from polymagic.ir.types import I64
from polymagic.scop.variants.variant import Variant, arrays_in

# A value is followed through this many iterations, as a window of so many earlier elements needs.
_LONGEST_DELAY = 4


class Delays:
    """Finds the `variables` that a loop carries, and whose values follow from a few earlier iterations."""

    def __init__(self, loop: ir.While) -> None:
        self._induction = found = Induction(loop, stored(loop.body), cautious=True)
        self.variables: list[ir.Var] = []
        for _ in range(_LONGEST_DELAY):
            others = [var for var in found.firsts if var not in (*found.steps, *self.variables)]
            unknown = found.changing | {found.firsts[var] for var in others}
            ended = (var for var in others if var in found.ends)
            self.variables += [var for var in ended if mentioned(found.ends[var]).isdisjoint(unknown)]

    def start(self) -> ir.Block:
        """The code that keeps the first values, on which `value` rests."""
        found = self._induction
        return tuple(ir.Assign(found.firsts[var], var) for var in (*found.steps, *self.variables))

    def value(self, var: ir.Var, trips: Poly) -> ir.Expr:
        """The value of one of the variables, or of an induction variable, after some iterations."""
        found = self._induction
        if var in found.steps:
            return found.value(var, trips)
        read = [v for v in (*found.steps, *self.variables) if found.firsts[v] in mentioned(found.ends[var])]
        earlier = substitute(found.ends[var], {found.firsts[v]: self.value(v, trips - 1) for v in read})
        return select(op("eq", trips.expr(), 0), found.firsts[var], earlier)


def read_again(nest: ir.While, obstacles: Mapping[ir.SourceLoop | None, Set[str]]) -> Variant | None:
    """Have each iteration of a nest's loops set its delayed values for itself.

    `obstacles` names the scalars that keep each loop in order. One with a recurrence is not worth a trial.
    """
    settings: list[ir.Stmt] = []

    def may_free(loop: ir.While) -> Delays | None:
        if not (names := obstacles.get(loop.source)) or exits(loop.body):
            return None
        others = surely_assigned(loop.body).difference((delays := Delays(loop)).variables)
        return delays if delays.variables and not any(var.name in names for var in others) else None

    def varied(block: ir.Block) -> ir.Block:
        code: list[ir.Stmt] = []
        for stmt in block:
            stmt = rebuild(stmt, block=varied)
            if isinstance(stmt, ir.While) and (delays := may_free(stmt)):
                trip = ir.Var(ir.Coined("trip"), I64)
                own = [ir.Assign(var, delays.value(var, Poly.of(trip))) for var in delays.variables]
                settings.extend(own)
                code += [*delays.start(), ir.Assign(trip, ZERO)]
                stmt = replace(stmt, body=(*own, *stmt.body, ir.Assign(trip, op("add", trip, 1))))
            code.append(stmt)
        return tuple(code)

    code = varied((nest,))
    return Variant(code, again=arrays_in(tuple(settings))) if settings else None
