"""Finds the loops that count, and gives their induction variables in closed form.

Front ends write every loop as a `While`. One whose variables advance by fixed steps until a linear
condition fails becomes a `For`, whether the source had a counter, a walking pointer or both.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Set

from polymagic.loops import ir
from polymagic.loops.forward import Values
from polymagic.loops.operations import CHECKED, FALSE, ZERO, cast, ceil_div, fold, op
from polymagic.loops.polynomial import Fit, Poly, congruent, exact
from polymagic.loops.traverse import (
    assigned,
    by_age,
    may_fail,
    mentioned,
    rebuild,
    substitute,
    walk,
)
from polymagic.loops.types import I64


def count_loops(block: ir.Block, changing: Set[ir.Array], failures: Mapping[ir.SourceLoop, int]) -> ir.Block:
    """Turn loops into `For`. The result is right where its `Assume`s hold.

    A loop whose bounds the model has refused once counts from zero, which may make them affine.
    After two `failures` it is left as it is.
    """
    result: list[ir.Stmt] = []
    for stmt in block:
        stmt = rebuild(stmt, block=lambda inner: count_loops(inner, changing, failures))
        counted = None
        if isinstance(stmt, ir.While) and failures[stmt.source] < 2:
            counted = _counted(stmt, changing, from_zero=failures[stmt.source] > 0)
        result += counted or (stmt,)
    return tuple(result)


def _steps(loop: ir.While, changing: Set[ir.Array]) -> tuple[dict[ir.Var, Poly], set[ir.Var]]:
    """The variables that each iteration advances by the same amount, with that amount, and those of
    them that must not overflow."""
    changed = assigned(loop.body)
    starts = {var: ir.Var(var.name, var.type) for var in by_age(changed) if var.type.is_integer}
    values = Values(changing, starts)
    values.run(loop.body)
    varying = changed | set(starts.values())
    steps, checked = {}, set()
    for var, end in values.known().items():
        if var in starts:
            step = congruent(end, var.type.bits) - Poly.of(starts[var])
            if mentioned(step.expr()).isdisjoint(varying) and not may_fail(step.expr()):
                steps[var] = step
            if any(isinstance(node, ir.Op) and node.name in CHECKED for node in walk(end)):
                checked.add(var)
    return steps, checked


def _conjuncts(cond: ir.Expr) -> Iterator[ir.Expr]:
    match cond:
        case ir.Op("select", (first, second, orelse)) if orelse == FALSE:
            yield from _conjuncts(first)
            yield from _conjuncts(second)
        case ir.Op("cast", (number,)) if number.type.is_integer:
            yield op("ne", number, 0)
        case _:
            yield cond


def _counted(loop: ir.While, changing: Set[ir.Array], from_zero: bool) -> ir.Block | None:
    steps, checked = _steps(loop, changing)
    firsts = {var: ir.Var(var.name, var.type) for var in by_age(steps)}
    trip = ir.Var("trip", I64)

    def value(var: ir.Var, trips: Poly) -> ir.Expr:
        if var in checked and var.type == I64 and var not in mentioned(loop.cond):
            return op("checked_add", firsts[var], op("checked_mul", steps[var].expr(), trips.expr()))
        return cast((Poly.of(firsts[var]) + steps[var] * trips).expr(), var.type)

    fits: list[Fit] = []
    assumptions: list[ir.Assume] = []
    counts: list[Poly] = []
    for conjunct in _conjuncts(loop.cond):
        test = substitute(conjunct, {var: value(var, Poly.of(trip) + loop.once) for var in firsts})
        # Only the first test is sure to be evaluated, so only it may fail.
        if not mentioned(test).isdisjoint({*assigned(loop.body), *changing}) or (counts and may_fail(test)):
            return None
        if (count := _trips_until_false(test, trip, loop.source, fits, assumptions)) is None:
            return None
        counts.append(count)

    tested = [var for var in firsts if var in mentioned(loop.cond)]
    lead = next((var for var in tested if var.name == loop.source.name), tested[0])
    counter = ir.Var(loop.source.name, I64)
    # With a step of 1 or -1 the dimension is the counter itself, up to its sign.
    start = (
        Poly.of(firsts[lead]) * steps[lead] if steps[lead].constant in (1, -1) and not from_zero else Poly()
    )
    stop = fold("min", [(start + count).expr() for count in counts])
    done = Poly.of(op("max", start.expr(), stop)) - start
    tests = Poly(), done
    if loop.once:
        stop, done = op("add", op("max", start.expr(), stop), 1), done + 1
    for fit in dict.fromkeys(fits):
        if any(
            len(m) > 1 or m not in ((), (trip,)) for m in fit.value.collect(lambda a: trip in mentioned(a))
        ):
            return None
        first, last = (fit.value.replace({trip: trips}) for trips in tests)
        for end, final in {last: True, first: False}.items():
            assumptions.append(ir.Assume(end.expr(), fit.type.lowest, fit.type.highest, loop.source, final))
    current = {var: value(var, Poly.of(counter) - start) for var in firsts}
    body = (*(ir.Assign(var, now) for var, now in current.items()), *loop.body)
    # A bound's own operands keep their values, so it can be evaluated again afterwards.
    return (
        *(ir.Assign(first, var) for var, first in firsts.items()),
        *assumptions,
        ir.For(
            counter,
            start.expr(),
            stop,
            body,
            source=loop.source,
            shown=next((now for var, now in current.items() if var.name == loop.source.name), current[lead]),
        ),
        *(ir.Assign(var, value(var, done), loop.source.span) for var in firsts),
    )


def _trips_until_false(
    test: ir.Expr, trip: ir.Var, source: ir.SourceLoop, fits: list[Fit], assumptions: list[ir.Assume]
) -> Poly | None:
    """The first value of `trip` that fails a comparison; zero or less if the first one does."""
    if not (isinstance(test, ir.Op) and test.name in ("lt", "le", "ne") and test.args[0].type.is_integer):
        return None
    slack = exact(test.args[1], fits) - exact(test.args[0], fits) + int(test.name == "le")
    parts = slack.collect(lambda atom: trip in mentioned(atom))
    if parts.keys() - {()} != {(trip,)}:
        return None
    room, pace = parts.get((), Poly()), parts[(trip,)] * -1
    if test.name == "ne":
        if pace.constant is None:
            return None
        if pace.constant < 0:
            room, pace = room * -1, pace * -1
        assumptions.append(ir.Assume(room.expr(), 0, I64.highest, source))
        if pace.constant != 1:
            assumptions.append(ir.Assume(op("floormod", room.expr(), pace.expr()), 0, 0, source))
    if pace.constant is None:
        assumptions.append(ir.Assume(pace.expr(), 1, I64.highest, source))
        assumptions.append(ir.Assume(room.expr(), I64.lowest // 2, I64.highest // 2, source))
        return Poly.of(ceil_div(op("max", room.expr(), ZERO), op("max", pace.expr(), 1)))
    if pace.constant <= 0:
        return None
    return room if pace.constant == 1 else Poly.of(ceil_div(room.expr(), pace.constant))
