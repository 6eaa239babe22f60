"""Tests the independence of a loop's iterations, where the source itself maps the loop to a GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace

from polymagic.ir import nodes as ir
from polymagic.ir.operations import all_of, any_of, balanced, cast, fold, op
from polymagic.ir.traverse import assigned, mentioned, statements, stored
from polymagic.ir.types import F32
from polymagic.scop import ranges
from polymagic.scop.budget import GaveUp, budget
from polymagic.scop.dependences import maps
from polymagic.scop.examples import obstacles, why_sequential
from polymagic.scop.guard import succeeds
from polymagic.scop.model import IN, OUT, Dependence, Loop, Scop, iterations, union
from polymagic.scop.native import LARGEST_PARAMETER
from polymagic.scop.regions import Region, Requests
from polymagic.scop.search import build_model

_BUDGET, _LIMIT = 200_000, LARGEST_PARAMETER // 2


@dataclass(frozen=True)
class Finding:
    """The result of testing whether a loop's iterations are independent.

    `conflict` tells of iterations that touch one element. A loop with none need not be `proved`. The proof
    holds if the `checks` pass where the loop starts.
    """

    conflict: str = ""
    proved: bool = False
    checks: ir.Block = ()


def examine(loop: ir.While, region: Region, function: ir.Function) -> Finding:
    finding = _modelled(loop, region, function)
    if not (finding.proved or finding.conflict) and (store := _unmoved_store(loop)):
        line = f" (line {store.span.line})" if store.span else ""
        return Finding(f"the subscripts of a store to {store.array.title}{line} do not depend on it")
    return finding


def _unmoved_store(loop: ir.While) -> ir.Store | None:
    """Find a store that each iteration aims at the same elements, even if the model cannot tell which."""
    *body, advance = loop.body
    inside = list(statements(tuple(body)))
    varying = {*assigned((advance,)), *stored(loop.body)}
    while (
        more := {s.var for s in inside if isinstance(s, ir.Assign) and mentioned(s.value) & varying} - varying
    ):
        varying |= more
    tests = (s for s in inside if isinstance(s, ir.If) and mentioned(s.cond) & varying)
    chosen = set(statements(tuple(tests)))
    own = {s.array for s in inside if isinstance(s, ir.Declare)}
    stores = (s for s in inside if isinstance(s, ir.Store) and s.array not in own and s not in chosen)
    counters = {
        s.body[-1].var
        for s in inside
        if isinstance(s, ir.While) and s.body and isinstance(s.body[-1], ir.Assign)
    }
    # Any other variable may have been chosen by control flow that varies.
    unknown = varying | (assigned(loop.body) - counters)
    return next((s for s in stores if mentioned(s.index).isdisjoint(unknown)), None)


def _modelled(loop: ir.While, region: Region, function: ir.Function) -> Finding:
    """Test a loop's independence with the model's dependences.

    A loop that is sealed in a statement of the region is modelled alone, with all else as parameters.
    """
    if not any(each.source is loop.source for each in region.carried):
        alone = replace(function, body=(*_setup(loop, function), loop), results=())
        if (own := build_model(alone, False, Requests()).regions.get(loop)) is None:
            return Finding()
        finding = _examine(loop, own)
        return replace(finding, proved=finding.proved and _needs_no_guard(own.scop), checks=_limits(own))
    return _examine(loop, region)


def _limits(region: Region) -> ir.Block:
    """Code that raises unless a region's parameters are as small as the model takes them to be."""
    tests = []
    for monomial in region.scop.parameters.unbounded():
        # Any device has single precision, and half the limit leaves room for its rounding.
        size = op("abs", fold("mul", [cast(atom, F32) for atom in monomial]))
        tests.append(any_of([op("not", all_of(map(succeeds, monomial))), op("le", size, _LIMIT)]))
    what = f"a number in a bound or a subscript of this mapped loop is beyond 2**{_LIMIT.bit_length() - 1}"
    check = ir.Check(balanced(all_of, tests), OverflowError, what, region.loop.source.span)
    return (*region.before, check) if tests else ()


def _needs_no_guard(scop: Scop) -> bool:
    """Whether the dependences hold untested, as they must for a loop whose own guard is not run.

    The region around it tests that arrays do not overlap, and its kernel checks each subscript.
    """
    if scop.inspections:
        return False
    claims = [*scop.control, *(claim for access in scop.guarded for claim in access.fits)]
    try:
        with budget(_BUDGET, "proving what it assumes"):
            if not all(ranges.is_affine(claim, scop.parameters) for claim in claims):
                return False
            failures = [ranges.violations(claim, scop.parameters).params() for claim in claims]
            failures += (assumption.violated for assumption in (*scop.assumptions, *scop.premises))
            return all(map(scop.parameters.context().is_disjoint, failures))
    except GaveUp:
        return False


def _setup(loop: ir.While, function: ir.Function) -> ir.Block:
    """The statement before a loop, which starts its counter."""
    order = list(statements(function.body))
    return (order[order.index(loop) - 1],)


def _examine(loop: ir.While, region: Region) -> Finding:
    own = {stmt.array.name for stmt in statements(loop.body) if isinstance(stmt, ir.Declare)}

    def is_common(storage: ir.Storage) -> bool:
        return isinstance(storage, ir.Array) and storage.name not in own

    modelled = next((each for each in region.carried if each.source is loop.source), None)
    if modelled is None:
        return Finding()
    carried = [d for d in region.carried[modelled] if is_common(d.storage)]
    try:
        with budget(_BUDGET, "looking for a conflict"):
            # The model gives iterations their own copies of a scratch array, which the source does not.
            for storage in filter(is_common, region.scop.private):
                if _written_twice(region.scop, storage, modelled):
                    return Finding(f"several of them write the same element of {storage.title}")
            exact = [part for dependence in carried for part in _exact_parts(dependence)]
    except GaveUp:
        return Finding()
    conflict = (
        why_sequential(region.scop, modelled, obstacles(region.scop, modelled, exact))[0] if exact else ""
    )
    return Finding(conflict, not carried)


def _written_twice(scop: Scop, storage: ir.Storage, loop: Loop) -> bool:
    writes = union(
        access.relation.apply_domain(iterations(statement, loop.depth + 1))
        for statement in scop.inside(loop)
        for access in statement.accesses
        if access.storage is storage and access.write
    )
    for pairs in maps(writes.apply_range(writes.reverse())):
        for d in range(loop.depth):
            pairs = pairs.equate(IN, d, OUT, d)
        if not pairs.order_lt(IN, loop.depth, OUT, loop.depth).is_empty():
            return True
    return False


def _exact_parts(dependence: Dependence) -> list[Dependence]:
    """The parts of a dependence that rest on no subscript which the model cannot follow."""
    sources, sinks = (
        [a for a in end.accesses if a.storage is dependence.storage and a.exact]
        for end in (dependence.source, dependence.sink)
    )
    parts = (
        a.relation.apply_range(b.relation.reverse()).intersect(dependence.relation)
        for a in sources
        for b in sinks
        if (a.write and not b.write if dependence.kind == "flow" else b.write)
    )
    return [replace(dependence, relation=part) for part in parts if not part.is_empty()]
