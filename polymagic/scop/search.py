"""Finds the loop nests of a function that the model can describe, and models them."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from polymagic.ir import nodes as ir
from polymagic.ir import verifier
from polymagic.ir.forward import Values
from polymagic.ir.induction import count_loops
from polymagic.ir.liveness import Live, Liveness, exposed, without_dead_code
from polymagic.ir.traverse import (
    assigned,
    blocks,
    by_age,
    contains,
    exits,
    loop_depth,
    mentioned,
    size,
    statements,
    stored,
    walk,
)
from polymagic.scop import chains, prices
from polymagic.scop.budget import GaveUp, afford, allowance, budget, remaining
from polymagic.scop.dependences import carried
from polymagic.scop.extract import Uncounted, extract
from polymagic.scop.guard import Guard
from polymagic.scop.independence import Inspector
from polymagic.scop.model import Scop
from polymagic.scop.privatisation import find_dependences
from polymagic.scop.regions import ENDS_EARLY, UNCOUNTED, Model, Region, Requests
from polymagic.scop.trials import annotate, bears_out, candidates, gains, parallel_in, unless_overlapping

_BUDGET, _ALLOWANCE = 700_000, 4_000_000
# What the passes over the IR cost for each node, again for each loop around it, and for a test of overlap.
_NODE, _NODE_IN_LOOP, _PAIR = 120, 60, 150
# The subscripts of a torus come in pieces, each with its own parity, and are worth so many budgets.
_ON_A_TORUS = 3
# A variant may have a variant of its own, and no more.
_MOST_VARIED = 2
_EFFECTS = {
    "printf": "it prints{}, which keeps its order; print in a loop of its own, after the rest",
    "exit": "it can call `exit`{}; test with `assert` instead",
    "clock": "it reads the clock{}",
}


def build_model(function: ir.Function, fast_math: bool, requests: Requests) -> Model:
    arrays = {storage for storage in mentioned(function.body) if isinstance(storage, ir.Array)}
    model = Model(function, fast_math, requests)
    live = {stmt: after | model.aliased for stmt, after in model.live.items()}
    with allowance(_ALLOWANCE):
        _search(function.body, Values(arrays, {}), live, model)
    return model


def _search(block: ir.Block, values: Values, live: Mapping[ir.Stmt, Live], model: Model) -> None:
    # Where the latest region starts, and what was known there.
    start, entry = 0, values.known()
    end = max((k + 1 for k, stmt in enumerate(block) if contains((stmt,), ir.While)), default=0)
    for position, stmt in enumerate(block[:end]):
        if isinstance(stmt, ir.While):
            known, before = values.known(), values.copy()
            values.forget(assigned((stmt,)))
            _search_loop(stmt, known, values.copy(), live, model)
            _try_variants(stmt, before, live[stmt], model)
            if not _join(block[start : position + 1], entry, live[stmt], model):
                start, entry = position, known
        elif isinstance(stmt, ir.Fallback):
            values.forget(assigned((stmt,)))
        elif contains((stmt,), ir.While):
            rare = isinstance(stmt, ir.If) and any(getattr(n, "name", "") == "apart" for n in walk(stmt.cond))
            if rare and not exits(blocks(stmt)[1]):
                model.rare[stmt] = tuple(by_age(assigned(blocks(stmt)[1]) & live[stmt]))
            for inner in blocks(stmt)[: 1 if rare else None]:
                _search(inner, values.copy(), live, model)
            values.forget(assigned((stmt,)))
        else:
            values.run((stmt,))


def _try_variants(loop: ir.While, values: Values, live: Live, model: Model) -> None:
    """Put in a loop's place the first of its variants in which more is parallel."""
    sources = {s.source for s in statements((loop,)) if isinstance(s, ir.While)}
    parallel = parallel_in((loop,), model)
    is_mapped = any(source.processor for source in sources)
    if parallel >= sources or is_mapped or len(model.tried) >= _MOST_VARIED or exits((loop,)):
        return
    for variant in candidates(loop, values.known(), live, model):
        if remaining() < _ALLOWANCE / 2:
            return
        trial = Model(model.function, model.fast_math, model.requests, tried=(*model.tried, variant))
        (liveness := Liveness()).before((*variant.code, *variant.rest), live)
        inside = {stmt: after | model.aliased for stmt, after in liveness.after.items()}
        _search(variant.code, values.copy(), inside, trial)
        if gains(variant, trial, parallel) and bears_out(variant, trial):
            annotate(variant, values.known(), trial)
            model.forget(loop)
            model.absorb(trial)
            model.variants[loop] = unless_overlapping(variant, loop, live, model)
            return


def _join(code: ir.Block, known: Mapping[ir.Var, ir.Expr], live: Live, model: Model) -> bool:
    """Make one region of the two at the ends of some code, if their loops can be fused to some gain."""
    first, last = model.regions.get(code[0]), model.regions.get(code[-1])
    if first is None or last is None or first is last or first.opened or last.opened:
        return False
    if first.loop.source is last.loop.source:  # two passes of a variant
        return False
    between = tuple(stmt for stmt in code[:-1] if stmt not in (*first.code, *first.early))
    loops = [stmt for stmt in statements(code) if isinstance(stmt, ir.While)]
    if contains(between, ir.While, ir.Store, ir.Declare) or any(loop.source.processor for loop in loops):
        return False
    depth, other = (chains.parallel_depth(each.scop, each.parallel_loops()) for each in (first, last))
    own, its = ({loop.source for loop in each.carried if not loop.depth} for each in (first, last))
    asked = any(own & group and its & group for group in model.requests.fused)
    short = sum(stmt in loops for stmt in code) <= chains.LONGEST_CHAIN
    if not (asked or (short and depth and depth == other and chains.look_alike(first.scop, last.scop))):
        return False
    early = (*first.early, *chains.starting_values(first.code, between, last.scop.written()))
    code = tuple(stmt for stmt in code if stmt not in early)
    known = {
        var: value for var, value in known.items() if assigned(early).isdisjoint({var, *mentioned(value)})
    }
    try:
        with budget(_BUDGET, "its analysis"):
            both = _region(code, known, live, model, conditions=True)
            fusable = chains.stays_in_step(both.scop, depth)
    except GaveUp:
        return False
    loses = not both.parallel_loops() >= first.parallel_loops() | last.parallel_loops()
    if not asked and (loses or not fusable):
        return False
    model.regions[code[0]], both.early = both, early
    del model.regions[code[-1]]
    return True


def _search_loop(
    loop: ir.While,
    known: Mapping[ir.Var, ir.Expr],
    inside: Values,
    live: Mapping[ir.Stmt, Live],
    model: Model,
) -> None:
    if loop_depth((loop,)) > prices.DEEPEST:
        # Regions inside it would gain little, and be entered, or launched, for each outer iteration.
        why = f"it is in a nest of more than {prices.DEEPEST} loops, which is too deep to analyse"
        model.refusals |= {stmt.source: why for stmt in statements((loop,)) if isinstance(stmt, ir.While)}
        return
    for conditions in (True, False):  # many affine conditions cost more than they tell
        try:
            with budget(_BUDGET * (_ON_A_TORUS if conditions and _has_ring(loop) else 1), "its analysis"):
                region = model.regions[loop] = _region((loop,), known, live[loop], model, conditions)
            break
        except GaveUp as reason:
            if not (conditions and reason.__cause__):
                model.refusals[loop.source] = str(reason)
                return _search(loop.body, inside, live, model)
    # What changes from one iteration of a sequential loop to the next is a parameter to the loops inside.
    scop, found = region.scop, region.parallel_loops()
    vague = any(
        contains(s.body, ir.For, ir.While) or not all(a.exact for a in s.accesses) for s in scop.statements
    )
    # A loop that the source maps to a GPU is a kernel of its own, launched by the loops around it.
    launches = not loop.source.processor and any(
        isinstance(s, ir.While) and s.source.processor for s in statements(loop.body)
    )
    if launches or (vague and loop.source not in found and not loop.source.processor):
        inner = Model(model.function, model.fast_math, model.requests, tried=model.tried)
        _search(loop.body, inside, live, inner)
        if launches or any(
            _long_loops(each) & each.parallel_loops() - found for each in inner.regions.values()
        ):
            region.opened = True
            model.absorb(inner)


def _long_loops(region: Region) -> set[ir.SourceLoop | None]:
    """The loops that may be worth a guard each time: they, or some inside them, are more than brief."""
    return {
        loop.source
        for s in region.scop.statements
        for loop in s.loops
        if max(s.lengths[loop.depth :]) > ir.BRIEF or contains(s.body, ir.For, ir.While)
    }


def _has_ring(loop: ir.While) -> bool:
    """Whether a loop takes remainders both by a size and by a constant, as a checkerboard on a torus does."""
    found = (n for n in walk(loop) if isinstance(n, ir.Op) and n.name in ("rem", "floormod", "and"))
    return len({isinstance(n.args[1], ir.Const) for n in found if n.type.is_integer}) == 2


def _what_moves(moves: Sequence[ir.Rebind | ir.Allocate], entering: Live) -> str:
    """The reason for a loop that changes where arrays are. A view that it hands on tells most."""

    def rank(stmt: ir.Rebind | ir.Allocate) -> tuple[bool, ...]:
        is_view = isinstance(stmt, ir.Rebind)
        return not (is_view and stmt.array in entering), is_view, stmt.array.is_coined

    array = (stmt := min(moves, key=rank)).array
    if isinstance(stmt, ir.Rebind):
        name = "a pointer or a view" if array.is_coined else array.title
        return f"{name} moves from one array to another in it"
    where = f" (line {stmt.span.line})" if stmt.span else ""
    return f"it allocates memory for {array.title}{where}, which may be kept beyond the iteration"


def _bodies(scop: Scop) -> ir.Block:
    return tuple(stmt for statement in scop.statements for stmt in statement.body)


def _region(
    whole: ir.Block, known: Mapping[ir.Var, ir.Expr], live: Live, model: Model, conditions: bool
) -> Region:
    loop, function = whole[0], model.function
    assert isinstance(loop, ir.While)
    changed, written = assigned(whole), stored(whole)
    declared = {s.array for s in statements(whole) if isinstance(s, ir.Declare)}
    for call in (stmt for stmt in statements(whole) if isinstance(stmt, ir.Foreign)):
        where = f" (line {call.span.line})" if call.span else ""
        if effect := _EFFECTS.get(call.function):
            raise GaveUp(effect.format(where))
        raise GaveUp(
            f"it draws random numbers{where}, each of which follows from the one before; "
            "draw them into an array first, and the rest may run in parallel"
        )
    if exits(whole):
        raise GaveUp(ENDS_EARLY)
    if moves := [s for s in statements(whole) if isinstance(s, ir.Rebind | ir.Allocate)]:
        raise GaveUp(_what_moves(moves, exposed(whole)))
    for stmt in statements(whole):
        if isinstance(stmt, ir.Declare) and stmt.array in live:
            raise GaveUp(f"{stmt.array.title} is declared in it and used after it")
        if isinstance(stmt, ir.Declare) and not mentioned(stmt.array.shape).isdisjoint(changed):
            raise GaveUp(f"the size of {stmt.array.title} changes from one iteration to the next")

    start = {
        var: value
        for var, value in known.items()
        if var.type.is_integer and mentioned(value).isdisjoint(changed)
    }
    entering = [
        var for var in by_age(changed & exposed(whole)) if isinstance(var, ir.Var) and var not in start
    ]
    copies = {var: ir.Var(var.name, var.type) for var in entering}
    outside = (storage for storage in function.inputs if isinstance(storage, ir.Array))
    unsized = {array for array in outside if not mentioned(array.shape).isdisjoint(function.extents)}
    failures: Counter[ir.SourceLoop] = Counter()
    inner = (stmt.body for stmt in statements(whole) if isinstance(stmt, ir.While))
    passes = _NODE * size(whole) + _NODE_IN_LOOP * sum(map(size, inner))
    inspector = None
    while True:
        afford(passes)
        block = verifier.after("counting loops", count_loops(whole, written, failures))
        if any(isinstance(stmt, ir.While) for stmt in block):
            raise GaveUp(UNCOUNTED)
        block = verifier.after("forward substitution", Values(written, start | copies).run(block))
        block = verifier.after("removing dead code", without_dead_code(block, live))
        block = verifier.after("moving loops first", chains.loops_first(block))
        end = 1 + max(k for k, stmt in enumerate(block) if isinstance(stmt, ir.For))
        inspector = inspector or Inspector(block[:end], failures)
        try:
            scop = extract(block[:end], Liveness().before(block[end:], live) - declared, unsized, conditions)
            break
        except Uncounted as found:
            failures.update(found.loops)
    verifier.after("extracting the SCoP", _bodies(scop))
    scop.fast_math, scop.is_coarse = model.fast_math, not conditions
    for statement, total in itertools.product(scop.statements, (t for v in model.tried for t in v.extremes)):
        if (kind := statement.reductions.get(total)) and kind.is_extreme:
            statement.reductions[total] = replace(kind, ties_settled=True)
    find_dependences(scop, block[:end], model.requests.claimed, inspector)
    verifier.after("privatisation", _bodies(scop))
    arrays = {storage for storage in mentioned(whole) if isinstance(storage, ir.Array)} - declared
    afford(_PAIR * len(arrays) * len(written))
    guard = Guard(scop, loop.source.span.line, arrays, written, model.may_overlap)
    verifier.after("writing the guard", guard.code)
    before = tuple(
        ir.Assign(copy, var)
        for var, copy in copies.items()
        if copy in mentioned(block) or var.type.is_integer
    )
    verdicts = {each: carried(scop, each) for each in scop.domains}
    return Region(loop, whole, before, guard, scop, block[end:], tuple(by_age(changed & live)), verdicts)
