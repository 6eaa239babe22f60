"""Which variants of a loop are worth a trial, and whether a trial has shown one to be right."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import Live
from polymagic.ir.operations import any_of, balanced, op
from polymagic.ir.traverse import statements, stored, substitute
from polymagic.scop.guard import overlaps
from polymagic.scop.model import Loop
from polymagic.scop.reductions import shared_by
from polymagic.scop.regions import Model, Region
from polymagic.scop.variants.delays import read_again
from polymagic.scop.variants.extremes import located, screened
from polymagic.scop.variants.flags import unswitched
from polymagic.scop.variants.pointers import resolved
from polymagic.scop.variants.swaps import in_turns
from polymagic.scop.variants.tables import computed
from polymagic.scop.variants.variant import Variant, in_order


def parallel_in(block: ir.Block, model: Model) -> set[ir.SourceLoop]:
    return {loop for region in model.regions_in(block) for loop in region.parallel_loops()}


def candidates(
    loop: ir.While, known: Mapping[ir.Var, ir.Expr], live: Live, model: Model
) -> Iterator[Variant]:
    if (region := model.regions.get(loop)) is None:
        yield from filter(None, [resolved(loop, lambda: model.live.get(loop, live)), in_turns(loop)])
        return
    scop, parallel = region.scop, region.parallel_loops()
    obstacles = {
        d.storage for each, found in region.carried.items() if each.source not in parallel for d in found
    }
    yield from filter(None, [computed(loop, model.tables)])
    yield from filter(
        None, [read_again(loop, {each.source: _scalars(region, each) for each in region.carried})]
    )
    # A second pass would cost more than threads gain, for a short loop that runs again and again.
    if loop.source not in parallel | model.nested and not any(each.extremes for each in model.tried):
        yield from filter(None, [located(loop, live)])
        totals = shared_by(scop.statements, fast_math=True).items()
        floats = {
            a: kind
            for a, kind in totals
            if isinstance(a, ir.Array)
            and kind.is_extreme
            and not kind.is_exact
            and not all(each.exact for each in scop.accesses(a))
        }
        yield from filter(None, [screened(loop, floats, live)] if floats else [])
    yield from filter(None, [unswitched(loop, obstacles, known, set(model.function.extents))])


def _scalars(region: Region, loop: Loop) -> set[str]:
    """The names of the scalars that keep a loop in order."""
    scop = region.scop
    harmless = {*shared_by(scop.inside(loop), scop.fast_math), *scop.scratch.get(loop, ())}
    carried = {dependence.storage for dependence in region.carried[loop]} - harmless
    return {storage.name for storage in carried if isinstance(storage, ir.Var)}


def gains(variant: Variant, trial: Model, parallel: set[ir.SourceLoop]) -> bool:
    """Whether a variant has more than the `parallel` loops, or as many in one nest if that is its purpose."""
    own = parallel_in(variant.code, trial)
    if not variant.is_whole:
        return own > parallel
    regions = list(trial.regions_in(variant.code))
    return bool(own) and own >= parallel and len(regions) == 1 and regions[0].loop in variant.code


def bears_out(variant: Variant, trial: Model) -> bool:
    """Whether a variant's extremes are minima or maxima, and all its passes are parallel."""
    regions = list(trial.regions_in(variant.code))
    helpers = list(trial.regions_in(variant.helpers))
    main = [region for region in regions if region not in helpers]
    totals = shared_by((s for region in main for s in region.scop.statements), fast_math=True)
    are_extremes = all(each in totals and totals[each].is_extreme for each in variant.extremes)
    are_parallel = all(region.loop.source in region.parallel_loops() for region in regions)
    return not variant.extremes or (are_extremes and are_parallel and len(helpers) >= len(variant.helpers))


def unless_overlapping(variant: Variant, loop: ir.While, live: Live, model: Model) -> ir.Block:
    """All of a variant's code, with the loop itself for a call that overwrites what it would read again."""
    declared = {stmt.array for stmt in statements(loop.body) if isinstance(stmt, ir.Declare)}
    written, code = stored(loop.body) - declared, (*variant.code, *variant.rest)

    def matters(first: ir.Array, second: ir.Array) -> bool:
        return not variant.again.isdisjoint((first, second)) and model.may_overlap(first, second)

    if not (
        variant.again and (tests := list(overlaps(variant.again - declared | written, written, matters)))
    ):
        return code
    slow = in_order(loop, live, " or ".join(test.reason for test in tests))
    return (ir.If(balanced(any_of, [test.fails for test in tests]), (slow,), code),)


def annotate(variant: Variant, known: Mapping[ir.Var, ir.Expr], trial: Model) -> None:
    """Tell a variant's regions what part they play in it, for the sake of the verdicts."""
    for region in trial.regions_in(variant.code):
        region.remark = region.remark or variant.remark
    for region in trial.regions_in(variant.helpers):
        region.is_helper = True
    for stmt in (stmt for stmt in variant.code if isinstance(stmt, ir.If)):
        cond = substitute(stmt.cond, known)
        for side, holds in ((stmt.then, cond), (stmt.orelse, op("not", cond))):
            for region in trial.regions_in(side):
                region.when += (holds,)
