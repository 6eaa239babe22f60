"""Which variants of a loop are worth a trial, and whether a trial has shown one to be right."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import Live
from polymagic.ir.operations import op
from polymagic.ir.traverse import (
    substitute,
)
from polymagic.scop.reductions import shared_by
from polymagic.scop.regions import Model
from polymagic.scop.variants.extremes import located, screened
from polymagic.scop.variants.flags import unswitched
from polymagic.scop.variants.pointers import resolved
from polymagic.scop.variants.tables import computed
from polymagic.scop.variants.variant import Variant


def parallel_in(block: ir.Block, model: Model) -> set[ir.SourceLoop]:
    return {loop for region in model.regions_in(block) for loop in region.parallel_loops()}


def candidates(
    loop: ir.While, known: Mapping[ir.Var, ir.Expr], live: Live, model: Model
) -> Iterator[Variant]:
    if (region := model.regions.get(loop)) is None:
        yield from filter(None, [resolved(loop, lambda: model.live.get(loop, live))])
        return
    scop, parallel = region.scop, region.parallel_loops()
    obstacles = {
        d.storage for each, found in region.carried.items() if each.source not in parallel for d in found
    }
    yield from filter(None, [computed(loop, model.tables)])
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


def bears_out(variant: Variant, trial: Model) -> bool:
    """Whether a variant's extremes are minima or maxima, and all its passes are parallel."""
    regions = list(trial.regions_in(variant.code))
    helpers = list(trial.regions_in(variant.helpers))
    main = [region for region in regions if region not in helpers]
    totals = shared_by((s for region in main for s in region.scop.statements), fast_math=True)
    are_extremes = all(each in totals and totals[each].is_extreme for each in variant.extremes)
    are_parallel = all(region.loop.source in region.parallel_loops() for region in regions)
    return not variant.extremes or (are_extremes and are_parallel and len(helpers) >= len(variant.helpers))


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
