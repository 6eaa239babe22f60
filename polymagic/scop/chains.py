"""Which neighbouring nests are worth modelling as one, so that their loops can be fused."""

from __future__ import annotations

import itertools
from collections.abc import Container, Set

from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Poly, congruent
from polymagic.ir.traverse import assigned, contains, may_fail, mentioned, stored, substitute
from polymagic.ir.types import I64
from polymagic.scop.dependences import within
from polymagic.scop.model import Scop

LONGEST_CHAIN = 8
_COUNTERS = [ir.Var("counter", I64) for _ in range(4)]


def parallel_depth(scop: Scop, parallel: Set[ir.SourceLoop]) -> int:
    """How many parallel loops stand around every statement, if that is the same for all."""
    depths = {
        len(list(itertools.takewhile(lambda loop: loop.source in parallel, s.loops))) for s in scop.statements
    }
    return min(depths, default=0) if len(depths) == 1 else 0


def look_alike(first: Scop, second: Scop) -> bool:
    """Whether two nests use some array with the same subscripts, give or take the names of their counters."""

    def uses(scop: Scop) -> set[tuple[ir.Storage, tuple[Poly, ...]]]:
        return {
            (
                a.storage,
                tuple(
                    congruent(substitute(i, dict(zip(a.counters, _COUNTERS, strict=False))), 64)
                    for i in a.index
                ),
            )
            for a in scop.accesses()
            if a.exact and not mentioned(a.index).isdisjoint(a.counters)
        }

    return not uses(first).isdisjoint(uses(second))


def stays_in_step(scop: Scop, depth: int) -> bool:
    """Whether dependences between a chain's outermost loops join only equal iterations of `depth` loops."""
    if not all(len(s.loops) >= depth for s in scop.statements):
        return False
    between = (d for d in scop.dependences if d.source.loops[0] is not d.sink.loops[0])
    return all(d.relation.is_subset(within(d, depth).relation) for d in between)


def starting_values(earlier: ir.Block, between: ir.Block, totals: Container[ir.Storage]) -> ir.Block:
    """Those of the assignments between two loops that give `totals` a value, and could come before both."""
    found: ir.Block = ()
    for k, stmt in enumerate(between):
        before = (*earlier, *between[:k])
        if isinstance(stmt, ir.Assign) and stmt.var in totals and not may_fail(stmt):
            used = {stmt.var, *mentioned(stmt)}
            if stmt.var not in mentioned(before) and used.isdisjoint({*assigned(before), *stored(before)}):
                found += (stmt,)
    return found


def loops_first(block: ir.Block) -> ir.Block:
    """Move the assignments that stand between loops to after the last, as far as nothing notices."""
    start = next(k for k, stmt in enumerate(block) if isinstance(stmt, ir.For))
    end = max(k for k, stmt in enumerate(block) if isinstance(stmt, ir.For))
    rest, moved = block[end : end + 1], block[end + 1 :]
    for stmt in reversed(block[start:end]):
        plain = not contains((stmt,), ir.For, ir.While, ir.Store, ir.Assume, ir.Declare) and not may_fail(
            stmt
        )
        changed, reads = assigned((stmt,)), mentioned(stmt)
        if (
            plain
            and changed.isdisjoint(mentioned(rest))
            and (changed | reads).isdisjoint({*assigned(rest), *stored(rest)})
        ):
            moved = (stmt, *moved)
        else:
            rest = (stmt, *rest)
    return (*block[:start], *rest, *moved)
