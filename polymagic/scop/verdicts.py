"""For each of the user's loops, whether its iterations are independent, and why, in the user's terms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import evaluate
from polymagic.ir.traverse import exits, mentioned, statements
from polymagic.ir.types import Number
from polymagic.scop import ranges
from polymagic.scop.budget import GaveUp, allowance, budget
from polymagic.scop.model import Access, Dependence, Loop, Scop, Statement, first_point
from polymagic.scop.reductions import shared_by
from polymagic.scop.regions import ENDS_EARLY, UNCOUNTED, Model, Region

_BUDGET, _ALLOWANCE = 200_000, 1_500_000


@dataclass(frozen=True)
class Verdict:
    parallel: bool
    reason: str
    reduces: bool = False


def verdicts(model: Model) -> dict[ir.SourceLoop, Verdict]:
    """Say of each of the user's loops, in source order, whether it is parallel and why.

    An inner region knows its loops better than an opened one around it.
    """
    loops = [stmt for stmt in statements(model.function.body) if isinstance(stmt, ir.While)]
    found = {loop.source: Verdict(False, "it has no effect") for loop in loops}
    early = {loop.source for loop in loops if exits(loop.body)}
    with allowance(_ALLOWANCE):
        for region in model.regions.values():
            found |= _of_region(region, early)
    claim = "you claim with assume_parallel that its arrays have no conflict, which only the simulator tests"
    for loop in model.requests.claimed:
        if found[loop].parallel or found[loop].reduces:
            reason = f"{found[loop].reason}; {claim}" if found[loop].reduces else claim
            found[loop] = replace(found[loop], reason=reason)
    found |= {loop: Verdict(False, reason) for loop, reason in model.refusals.items()}
    return {
        loop: replace(verdict, reason=f"{verdict.reason} [{loop.origin}]") if loop.origin else verdict
        for loop, verdict in found.items()
        if not loop.hidden
    }


def _of_region(region: Region, early: set[ir.SourceLoop]) -> Iterator[tuple[ir.SourceLoop, Verdict]]:
    scop = region.scop
    for statement in scop.statements:
        for stmt in statements(statement.body):
            if isinstance(stmt, ir.While | ir.For) and stmt.source:
                sealed = "it is inside a condition or a loop that depends on the data"
                reason = UNCOUNTED if isinstance(stmt, ir.While) else sealed
                yield stmt.source, Verdict(False, ENDS_EARLY if stmt.source in early else reason)
    for loop, carried in region.carried.items():
        if loop.source and carried:
            yield loop.source, _carrying(scop, loop, carried)
        elif loop.source:
            own = dict.fromkeys(
                f"`{storage.name}`" for storage, owner in scop.private.items() if owner is loop
            )
            copies = f"; each has its own {', '.join(own)}" if own else ""
            yield loop.source, Verdict(True, f"no iteration touches what another writes{copies}")


def _carrying(scop: Scop, loop: Loop, carried: list[Dependence]) -> Verdict:
    totals = shared_by(scop.inside(loop), fast_math=True)
    if others := [d for d in carried if d.storage not in totals]:
        return Verdict(False, why_sequential(scop, loop, others))
    found = {d.storage: totals[d.storage] for d in carried}
    names = (kind.describe(storage.name) for storage, kind in found.items())
    what = f"it is {' and '.join(names)}"
    if scop.fast_math or not any(kind.type.is_float for kind in found.values()):
        return Verdict(False, f"{what}, whose parts may be combined in any order", reduces=True)
    return Verdict(
        False, f"{why_sequential(scop, loop, carried)}; {what}, which --fast-math would let run in parallel"
    )


def counter_value(loop: Loop, point: Mapping[ir.Var, int], values: Mapping[ir.Expr, int]) -> int:
    """The value of the source's counter at a point of the model."""
    known: dict[ir.Var, Number] = {}
    for atom, value in values.items():
        if len(variables := mentioned(atom)) == 1 and isinstance(var := variables.pop(), ir.Var):
            known[var] = value
    shown = evaluate(loop.shown, known | dict(point)) if loop.shown is not None else None
    return point[loop.counter] if shown is None else int(shown)


def why_sequential(scop: Scop, loop: Loop, carried: list[Dependence]) -> str:
    dependence = min(carried, key=lambda d: (d.kind != "flow", isinstance(d.storage, ir.Array)))
    name = f"`{dependence.storage.name}`"
    try:
        with budget(_BUDGET, "finding an example", scop.price):
            # Sizes of all kinds, since one too small may leave no pair, and equal ones may hide it.
            for size, spread in ((8, 0), (8, 1), (2, 0), (64, 3), (1, 0), (0, 0), (1024, -1)):
                values = scop.parameters.sample(size, spread)
                pairs = dependence.relation.intersect_params(scop.parameters.fixed(values))
                if not pairs.is_empty():
                    return _example(scop, loop, dependence, first_point(pairs.wrap().flatten()), values)
    except GaveUp:
        pass
    return (
        f"for some values of the parameters, one iteration touches an element of {name} that another writes"
    )


def _updates(body: ir.Block, var: ir.Var) -> bool:
    """Whether some code reads a variable to update it, as with a running total, a count or a best so far."""
    tests = [s.cond for s in statements(body) if isinstance(s, ir.If)]
    values = [s.value for s in statements(body) if isinstance(s, ir.Assign) and s.var is var]
    return var in mentioned((*tests, *values))


def _at(statement: Statement, point: list[int], access: Access, context: isl.Set) -> isl.Set:
    """The elements that one instance touches."""
    instance = isl.Set(f"{{ {statement.name}{point} }}").intersect_params(context)
    return instance.apply(access.relation)


def _example(
    scop: Scop, loop: Loop, dependence: Dependence, pair: list[int], values: Mapping[ir.Expr, int]
) -> str:
    source, sink, storage = dependence.source, dependence.sink, dependence.storage
    points = pair[: len(source.loops)], pair[len(source.loops) :]
    context = scop.parameters.fixed(values)
    first, second = next(
        (a, b)
        for a in source.accesses
        for b in sink.accesses
        if a.storage is storage and b.storage is storage
        if (a.write and not b.write if dependence.kind == "flow" else b.write)
        if not _at(source, points[0], a, context).is_disjoint(_at(sink, points[1], b, context))
    )
    places = [
        dict(zip(s.counters, point, strict=True)) for s, point in zip((source, sink), points, strict=True)
    ]
    earlier, later = (f"{loop.counter.name}={counter_value(loop, place, values)}" for place in places)
    element, hint = f"`{storage.name}`", ""
    if not (first.exact and second.exact):
        element, hint = f"an element of {element}", "; a subscript is not linear, so it could be any"
    elif isinstance(storage, ir.Array) and second.counters == sink.counters:
        indices = (
            ranges.value_at(s, places[1], scop.parameters, values) for s in second.subscripts if s is not None
        )
        element = storage.name + "".join(f"[{index}]" for index in indices)
    elif dependence.kind == "flow" and isinstance(storage, ir.Var) and not _updates(source.body, storage):
        hint = (
            ""
            if first.certain
            else f"; if each iteration set {element} before reading it, each could have its own"
        )
    did, does = _verb(first), _verb(second)
    lines = " and ".join(dict.fromkeys(str(a.span.line) for a in (second, first) if a.span))
    where = f" (line{'s' if 'and' in lines else ''} {lines})" if lines else ""
    return f"iteration {later} {does} {element}, which iteration {earlier} {did}{where}{hint}"


def _verb(access: Access) -> str:
    verb = "write" if access.write else "read"
    return f"{verb}s" if access.exact and access.certain else f"may {verb}"
