"""Static upper bounds on how often the source's own loops run.

Overflow is not considered. A bound only chooses the size of a launch, whose threads test the real count.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ceil_div, op
from polymagic.ir.traverse import blocks, statements

_MOST_STEPS = 2000
# A sum of atoms, each with its factor. The constant term is under None.
Terms = Mapping[ir.Expr | None, int]


@dataclass(frozen=True)
class Counted:
    """`counter = start; while (counter < stop) { body; counter += step }`"""

    counter: ir.Var
    start: ir.Expr
    stop: ir.Expr
    step: ir.Expr
    body: ir.Block

    @property
    def trips(self) -> ir.Expr:
        """The number of iterations, which is zero or less if there are none."""
        return ceil_div(op("sub", self.stop, self.start), op("max", self.step, 1))


class Trips:
    """`loops` has those of a function that count in the plain way."""

    def __init__(self, function: ir.Function) -> None:
        everything = list(statements(function.body))
        assignments = [stmt for stmt in everything if isinstance(stmt, ir.Assign)]
        times = Counter(stmt.var for stmt in assignments)
        self._values = {s.var: s.value for s in assignments if times[s.var] == 1}
        self._extents = set(function.extents)
        self.loops: dict[ir.Stmt, Counted] = {}
        for block in (function.body, *(block for stmt in everything for block in blocks(stmt))):
            for first, loop in itertools.pairwise(block):
                match first, loop:
                    case (
                        ir.Assign(counter, start),
                        ir.While(
                            ir.Op("lt", (tested, stop)), (*body, ir.Assign(var, ir.Op("add", (old, step))))
                        ),
                    ) if counter is tested is var is old:
                        self.loops[loop] = Counted(counter, start, stop, step, tuple(body))
        self._counters = {loop.counter: loop for loop in self.loops.values()}
        self._steps = 0

    def most(self, loop: Counted) -> int | None:
        self._steps = 0
        length, step = self._highest(op("sub", loop.stop, loop.start)), max(self._lowest(loop.step), 1)
        return None if length == math.inf else max(0, -(-int(length) // int(step)))

    def _highest(self, expr: ir.Expr) -> float:
        return self._bound(self._added({}, expr, 1))

    def _lowest(self, expr: ir.Expr) -> float:
        return -self._bound(self._added({}, expr, -1))

    def _added(self, terms: Terms, expr: ir.Expr, factor: int) -> Terms:
        self._steps += 1
        match expr:
            case ir.Const(int(value)):
                return {**terms, None: terms.get(None, 0) + factor * value}
            case ir.Var() if expr in self._values and self._steps < _MOST_STEPS:
                return self._added(terms, self._values[expr], factor)
            case ir.Op("add" | "sub" as name, (a, b)):
                return self._added(self._added(terms, a, factor), b, factor if name == "add" else -factor)
            case ir.Op("neg", (a,)):
                return self._added(terms, a, -factor)
            case ir.Op("mul", (a, ir.Const(int(n)))) | ir.Op("mul", (ir.Const(int(n)), a)):
                return self._added(terms, a, factor * n)
            case ir.Op("cast", (a,)) if a.type.is_integer:
                return self._added(terms, a, factor)
        return {**terms, expr: terms.get(expr, 0) + factor}

    def _bound(self, terms: Terms) -> float:
        """An upper bound of a linear sum.

        Atoms give way to their bounds one by one, the innermost first, so that terms can cancel.
        """
        atoms = [atom for atom, factor in terms.items() if factor and atom is not None]
        if not atoms:
            return terms.get(None, 0)
        if self._steps > _MOST_STEPS:
            return math.inf
        atom = max(atoms, key=lambda a: (isinstance(a, ir.Op), a in self._counters, getattr(a, "serial", 0)))
        factor, rest = terms[atom], {**terms, atom: 0}
        match atom:
            case ir.Op("min" | "max" | "select" as name, args):
                sides = [self._bound(self._added(rest, side, factor)) for side in args[-2:]]
                return min(sides) if name == ("min" if factor > 0 else "max") else max(sides)
            case ir.Var() if loop := self._counters.get(atom):
                return self._bound(
                    self._added(rest, op("sub", loop.stop, 1) if factor > 0 else loop.start, factor)
                )
        return factor * self._range(atom)[factor > 0] + self._bound(rest)

    def _range(self, atom: ir.Expr) -> tuple[float, float]:
        match atom:
            case ir.Op("mul", (a, b)) if min(lows := [self._lowest(a), self._lowest(b)]) >= 0:
                highs = [self._highest(a), self._highest(b)]
                return math.prod(lows), math.prod(highs) if min(highs) > 0 else 0
            case ir.Op("floordiv" | "div" as name, (a, ir.Const(int(n)))) if n > 0:
                low, high = (
                    end if math.isinf(end) else end // n for end in (self._lowest(a), self._highest(a))
                )
                return low, high if name == "floordiv" else max(high, 0)
            case ir.Op("floormod" | "rem" as name, (a, ir.Const(int(n)))) if n > 0:
                return 0 if name == "floormod" or self._lowest(a) >= 0 else 1 - n, n - 1
        return 0 if atom in self._extents else -math.inf, math.inf
