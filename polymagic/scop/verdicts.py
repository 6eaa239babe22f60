"""For each of the user's loops, whether its iterations are independent, and why, in the user's terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from polymagic.errors import Violation
from polymagic.ir import nodes as ir
from polymagic.ir.operations import const, evaluate
from polymagic.ir.traverse import assigned, exits, rewrite, statements
from polymagic.ir.types import Number
from polymagic.scop import samples
from polymagic.scop.budget import GaveUp, allowance, budget
from polymagic.scop.examples import obstacles, why_sequential
from polymagic.scop.model import Dependence, Loop, Scop
from polymagic.scop.reductions import is_crowded, shared_by
from polymagic.scop.regions import ENDS_EARLY, UNCOUNTED, Model, Region
from polymagic.scop.variants.delays import Delays

_BUDGET, _ALLOWANCE = 200_000, 1_500_000
_SEALED = "it is inside a condition or a loop that depends on the data"
Known = Mapping[ir.Var, Number]
Addresses = Mapping[ir.Array, int]


@dataclass(frozen=True)
class Verdict:
    """A loop that `falls_back` is in a nest whose guard is sure to fail in the call.

    `example` is the pair of iterations that the reason names.
    """

    parallel: bool
    reason: str
    reduces: bool = False
    falls_back: bool = False
    example: Violation | None = None


def regions_of_call(model: Model, arguments: Known) -> list[Region]:
    """The regions, less those for flags that a call does not have."""
    known = _with_derived(model.function, arguments)
    return [r for r in model.regions.values() if all(evaluate(cond, known) != 0 for cond in r.when)]


def _with_derived(function: ir.Function, arguments: Known) -> Known:
    """The values of a call's arguments, and of the variables that are set once, from those alone."""
    settings = [s for s in statements(function.body) if isinstance(s, ir.Assign)]
    times, known = Counter(s.var for s in settings), dict(arguments)
    for stmt in settings if arguments else ():
        if times[stmt.var] == 1 and (value := evaluate(stmt.value, known)) is not None:
            known.setdefault(stmt.var, value)
    return known


def _failure(region: Region, known: Known, addresses: Addresses) -> str:
    """Why a region's guard is sure to fail, if that can be told without reading any array."""
    if region.opened or not all(evaluate(cond, known) for cond in region.when):
        return ""

    def placed(node: ir.Node) -> ir.Node:
        return (
            const(addresses[node.array]) if isinstance(node, ir.Address) and node.array in addresses else node
        )

    values = dict(known)
    for test in region.guard.tests:
        if evaluate(rewrite(test.fails, placed), values):
            return test.reason
        samples.run(test.then, values)
    return ""


def _fallen_back(verdict: Verdict, why: str) -> Verdict:
    own = "" if verdict.parallel or verdict.reduces else f"{verdict.reason}; "
    return Verdict(False, f"{own}this call runs it in its original order, because {why}", falls_back=True)


def verdicts(
    model: Model, arguments: Known | None = None, addresses: Addresses | None = None
) -> dict[ir.SourceLoop, Verdict]:
    """Say of each of the user's loops, in source order, whether it is parallel and why.

    It speaks of a call with these `arguments`, and with arrays at these `addresses`. An inner region knows
    its loops better than an opened one around it. Of the variants of a loop that the call may run, the least
    parallel speaks for all.
    """
    loops = [stmt for stmt in statements(model.function.body) if isinstance(stmt, ir.While)]
    found = {loop.source: Verdict(False, "it has no effect") for loop in loops}
    early = {loop.source for loop in loops if exits(loop.body)}
    known, settled = _with_derived(model.function, arguments or {}), set[ir.SourceLoop]()
    names, changed = model.function.names, assigned(model.function.body)
    steady = _with_derived(model.function, {v: n for v, n in (arguments or {}).items() if v not in changed})
    with allowance(_ALLOWANCE):
        for region in (each for each in regions_of_call(model, arguments or {}) if not each.is_helper):
            own = {loop: v for loop, v in _of_region(region, early, known, names) if loop not in settled}
            if arguments and (why := _failure(region, steady, addresses or {})):
                own = {loop: _fallen_back(verdict, why) for loop, verdict in own.items()}
            found |= own
            if region.when and not region.opened:
                settled.update(loop for loop, verdict in own.items() if not verdict.parallel)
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


def _of_region(
    region: Region, early: set[ir.SourceLoop], known: Known, names: Sequence[str]
) -> Iterator[tuple[ir.SourceLoop, Verdict]]:
    scop = region.scop
    for statement in scop.statements:
        for stmt in statements(statement.body):
            if isinstance(stmt, ir.While | ir.For) and stmt.source:
                reason = UNCOUNTED if isinstance(stmt, ir.While) else _SEALED
                yield stmt.source, Verdict(False, ENDS_EARLY if stmt.source in early else reason)
    yield from ((loop, Verdict(False, _SEALED)) for loop in scop.unrolled if loop)
    for loop, carried in region.carried.items():
        if loop.source and carried:
            rest = _without_delays(region, loop, carried)
            verdict = _carrying(region, loop, rest, known)
            is_moot = verdict.reduces and len(rest) < len(carried)
            yield loop.source, _carrying(region, loop, carried, known) if is_moot else verdict
        elif loop.source:
            yield loop.source, Verdict(True, _why_parallel(scop, loop, names))


def _without_delays(region: Region, loop: Loop, carried: list[Dependence]) -> list[Dependence]:
    """The dependences that would be left if delayed values were read again, unless those are all harmless."""
    loops = (s for s in statements(region.code) if isinstance(s, ir.While) and s.source is loop.source)
    names = {var.name for each in loops for var in Delays(each).variables}
    rest = [d for d in carried if not (isinstance(d.storage, ir.Var) and d.storage.name in names)]
    return rest if any(d.storage not in region.scop.scratch.get(loop, ()) for d in rest) else carried


def _why_parallel(scop: Scop, loop: Loop, names: Sequence[str]) -> str:
    private = (each for each, owner in scop.private.items() if owner is loop and not each.is_coined)
    own = dict.fromkeys(each.title for each in private if each.name in names or not names)
    tested = " and ".join(storage.title for each, storage in scop.independent if each is loop)
    test = f", if the subscripts of {tested} pass a test when it starts" if tested else ""
    copies = f"; each has its own {', '.join(own)}" if own else ""
    return f"no iteration touches what another writes{test}{copies}"


def _carrying(region: Region, loop: Loop, carried: list[Dependence], known: Known) -> Verdict:
    scop, inside = region.scop, region.scop.inside(loop)
    totals, found = shared_by(inside, fast_math=True), obstacles(scop, loop, carried)
    if any(d.storage not in totals for d in found):
        doubt = "; it has too many conditions and divisions to follow them" if scop.is_coarse else ""
        reason, example = why_sequential(scop, loop, found, known)
        return Verdict(False, reason + doubt, example=example)
    kinds = {d.storage: totals[d.storage] for d in found}
    named = [storage for storage in kinds if not storage.is_coined] or kinds
    what = f"it is {' and '.join(kinds[storage].describe(storage) for storage in named)}"
    rounding = [d for d in found if not (scop.fast_math or totals[d.storage].is_exact)]
    has_scratch = any(d.storage not in totals for d in carried)
    if not (rounding or has_scratch):
        remark = f"; {region.remark}" if region.remark else ""
        return Verdict(False, f"{what}, whose parts may be combined in any order{remark}", reduces=True)
    reason, example = why_sequential(scop, loop, rounding or found, known)
    reason += f"; {what}"
    if rounding and (not has_scratch or _are_crowded(scop, loop, kinds)):
        reason += ", which --fast-math would let run in parallel"
    return Verdict(False, reason, example=example)


def _are_crowded(scop: Scop, loop: Loop, totals: Iterable[ir.Storage]) -> bool:
    """Whether totals are of the kind for whose sake a loop's scratch storage is made private."""
    try:
        with budget(_BUDGET, "counting a total's elements", scop.price):
            return all(is_crowded(total, scop.inside(loop), loop.depth) for total in totals)
    except GaveUp:
        return False
