"""Finds the loop nests of a function that the model can describe, and models them."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from polymagic.ir import nodes as ir
from polymagic.ir import verifier
from polymagic.ir.forward import Values
from polymagic.ir.induction import count_loops
from polymagic.ir.liveness import Live, Liveness, exposed, without_dead_code
from polymagic.ir.traverse import (
    arrays_of,
    assigned,
    blocks,
    by_age,
    contains,
    exits,
    mentioned,
    size,
    statements,
    stored,
    walk,
)
from polymagic.scop import chains, prices
from polymagic.scop.budget import GaveUp, afford, allowance, budget
from polymagic.scop.dependences import carried
from polymagic.scop.extract import Uncounted, extract
from polymagic.scop.guard import Guard
from polymagic.scop.model import Dependence, Loop, Scop
from polymagic.scop.privatisation import find_dependences
from polymagic.scop.reductions import shared_by

_BUDGET, _ALLOWANCE = 700_000, 4_000_000
# What the passes over the IR cost for each node, again for each loop around it, and for a test of overlap.
_NODE, _NODE_IN_LOOP, _PAIR = 120, 60, 150
UNCOUNTED = "its number of iterations is not known when it starts, or is not linear in the loops around it"
_EFFECTS = {
    "printf": "it prints{}, which keeps its order; print in a loop of its own, after the rest",
    "exit": "it can call `exit`{}; test with `assert` instead",
    "clock": "it reads the clock{}",
}
ENDS_EARLY = "it can end early, by `break`, `return` or a test on what it computes"


@dataclass(eq=False)
class Region:
    """A stretch of the source that is modelled as one SCoP, with its guard and the code around that.

    `before`, the guard, the nest and `after` together do what `code` does to `results`. That is `loop`, and
    perhaps some loops after it. What stood between those and now comes first is `early`.

    A region that is `opened` only contributes its guard: the loops inside it have regions of their own.
    """

    loop: ir.While
    code: ir.Block
    before: ir.Block
    guard: Guard
    scop: Scop
    after: ir.Block
    results: tuple[ir.Var, ...]
    carried: dict[Loop, list[Dependence]]
    opened: bool = False
    early: ir.Block = ()

    def parallel_loops(self) -> set[ir.SourceLoop]:
        """The source's loops that carry no dependence, or only those of reductions."""
        totals = {loop: shared_by(self.scop.inside(loop), self.scop.fast_math) for loop in self.carried}
        free = (loop for loop, found in self.carried.items() if all(d.storage in totals[loop] for d in found))
        return {loop.source for loop in free if loop.source}


@dataclass(frozen=True)
class Requests:
    """The loops that the user has `claimed` to be parallel, and the groups that are to be `fused`."""

    claimed: frozenset[ir.SourceLoop] = frozenset()
    fused: tuple[frozenset[ir.SourceLoop], ...] = ()


@dataclass
class Model:
    """The regions of a function, by their outermost loops, and why other loops head none.

    `rare` has the branches whose second side is only for arrays that overlap, with the results of that side.
    """

    function: ir.Function
    fast_math: bool
    requests: Requests
    regions: dict[ir.Stmt, Region] = field(default_factory=dict)
    refusals: dict[ir.SourceLoop, str] = field(default_factory=dict)
    rare: dict[ir.Stmt, tuple[ir.Var, ...]] = field(default_factory=dict)

    @functools.cached_property
    def exclusive(self) -> set[ir.Array]:
        """The local arrays that have memory of their own, which only `movable` ones can point to."""
        found = statements(self.function.body)
        return {s.array for s in found if isinstance(s, ir.Declare | ir.Allocate)} - self.movable

    @functools.cached_property
    def movable(self) -> set[ir.Array]:
        return {s.array for s in statements(self.function.body) if isinstance(s, ir.Rebind)}

    def may_overlap(self, first: ir.Array, second: ir.Array) -> bool:
        return self.exclusive.isdisjoint((first, second)) or not self.movable.isdisjoint((first, second))


def build_model(function: ir.Function, fast_math: bool, requests: Requests) -> Model:
    rebinds = [s for s in statements(function.body) if isinstance(s, ir.Rebind)]
    # What a view may point to can be read under another name at any time.
    aliased = frozenset(array for rebind in rebinds for array in arrays_of(rebind))
    outside = [storage for storage in function.inputs if isinstance(storage, ir.Array)]
    liveness = Liveness()
    liveness.before(function.body, frozenset([*function.results, *outside]))
    arrays = {storage for storage in mentioned(function.body) if isinstance(storage, ir.Array)}
    model = Model(function, fast_math, requests)
    live = {stmt: after | aliased for stmt, after in liveness.after.items()}
    with allowance(_ALLOWANCE):
        _search(function.body, Values(arrays, {}), live, model)
    return model


def _search(block: ir.Block, values: Values, live: Mapping[ir.Stmt, Live], model: Model) -> None:
    # Where the latest region starts, and what was known there.
    start, entry = 0, values.known()
    end = max((k + 1 for k, stmt in enumerate(block) if contains((stmt,), ir.While)), default=0)
    for position, stmt in enumerate(block[:end]):
        if isinstance(stmt, ir.While):
            known = values.known()
            values.forget(assigned((stmt,)))
            _search_loop(stmt, known, values.copy(), live, model)
            if not _join(block[start : position + 1], entry, live[stmt], model):
                start, entry = position, known
        elif contains((stmt,), ir.While):
            rare = isinstance(stmt, ir.If) and any(getattr(n, "name", "") == "apart" for n in walk(stmt.cond))
            if rare and not exits(blocks(stmt)[1]):
                model.rare[stmt] = tuple(by_age(assigned(blocks(stmt)[1]) & live[stmt]))
            for inner in blocks(stmt)[: 1 if rare else None]:
                _search(inner, values.copy(), live, model)
            values.forget(assigned((stmt,)))
        else:
            values.run((stmt,))


def _join(code: ir.Block, known: Mapping[ir.Var, ir.Expr], live: Live, model: Model) -> bool:
    """Make one region of the two at the ends of some code, if their loops can be fused to some gain."""
    first, last = model.regions.get(code[0]), model.regions.get(code[-1])
    if first is None or last is None or first is last or first.opened or last.opened:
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
    if _depth((loop,)) > prices.DEEPEST:
        # Regions inside it would gain little, and be entered, or launched, for each outer iteration.
        why = f"it is in a nest of more than {prices.DEEPEST} loops, which is too deep to analyse"
        model.refusals |= {stmt.source: why for stmt in statements((loop,)) if isinstance(stmt, ir.While)}
        return
    for conditions in (True, False):  # many affine conditions cost more than they tell
        try:
            with budget(_BUDGET, "its analysis"):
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
        inner = Model(model.function, model.fast_math, model.requests)
        _search(loop.body, inside, live, inner)
        if launches or any(each.parallel_loops() - found for each in inner.regions.values()):
            region.opened = True
            model.regions |= inner.regions
            model.refusals |= inner.refusals
            model.rare |= inner.rare


def _depth(block: ir.Block) -> int:
    return max((isinstance(s, ir.While) + _depth(inner) for s in block for inner in blocks(s)), default=0)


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
    for stmt in statements(whole):
        if isinstance(stmt, ir.Rebind | ir.Allocate):
            raise GaveUp(f"`{stmt.array.name}` moves from one array to another in it")
        if isinstance(stmt, ir.Declare) and stmt.array in live:
            raise GaveUp(f"`{stmt.array.name}` is declared in it and used after it")
        if isinstance(stmt, ir.Declare) and not mentioned(stmt.array.shape).isdisjoint(changed):
            raise GaveUp(f"the size of `{stmt.array.name}` changes from one iteration to the next")

    start = {
        var: value
        for var, value in known.items()
        if var.type.is_integer and mentioned(value).isdisjoint(changed)
    }
    entering = [var for var in by_age(changed & exposed(whole)) if var.type.is_integer and var not in start]
    copies = {var: ir.Var(var.name, var.type) for var in entering}
    outside = (storage for storage in function.inputs if isinstance(storage, ir.Array))
    unsized = {array for array in outside if not mentioned(array.shape).isdisjoint(function.extents)}
    failures: Counter[ir.SourceLoop] = Counter()
    inner = (stmt.body for stmt in statements(whole) if isinstance(stmt, ir.While))
    passes = _NODE * size(whole) + _NODE_IN_LOOP * sum(map(size, inner))
    while True:
        afford(passes)
        block = verifier.after("counting loops", count_loops(whole, written, failures))
        if any(isinstance(stmt, ir.While) for stmt in block):
            raise GaveUp(UNCOUNTED)
        block = verifier.after("forward substitution", Values(written, start | copies).run(block))
        block = verifier.after("removing dead code", without_dead_code(block, live))
        block = verifier.after("moving loops first", chains.loops_first(block))
        end = 1 + max(k for k, stmt in enumerate(block) if isinstance(stmt, ir.For))
        try:
            scop = extract(block[:end], Liveness().before(block[end:], live) - declared, unsized, conditions)
            break
        except Uncounted as found:
            failures.update(found.loops)
    verifier.after("extracting the SCoP", _bodies(scop))
    scop.fast_math = model.fast_math
    find_dependences(scop, block[:end], model.requests.claimed)
    verifier.after("privatisation", _bodies(scop))
    arrays = {storage for storage in mentioned(whole) if isinstance(storage, ir.Array)} - declared
    afford(_PAIR * len(arrays) * len(written))
    guard = Guard(scop, loop.source.span.line, arrays, written, model.may_overlap)
    verifier.after("writing the guard", guard.code)
    before = tuple(ir.Assign(copy, var) for var, copy in copies.items())
    verdicts = {each: carried(scop, each) for each in scop.domains}
    return Region(loop, whole, before, guard, scop, block[end:], tuple(by_age(changed & live)), verdicts)
