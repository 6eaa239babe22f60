"""Checks a whole schedule against the dependences, and explains a fault with one pair of iterations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import islpy as isl

from polymagic.errors import ScheduleError, Violation
from polymagic.ir import nodes as ir
from polymagic.schedule import teams
from polymagic.schedule.blocks import absorbed, is_packed, is_wavefront_tile
from polymagic.schedule.capabilities import fits_jammed, fits_unrolled, jam_obstacle
from polymagic.schedule.catalogue import Target
from polymagic.schedule.nodes import Node, is_forward, is_level
from polymagic.schedule.snapshots import obstacle
from polymagic.schedule.time_tiling import cone_of
from polymagic.schedule.tree import Leaf, Loop, Member, Private, Sequence, loops
from polymagic.schedule.value import Schedule
from polymagic.scop.dependences import within
from polymagic.scop.examples import deciding, pair_of, sample_sizes
from polymagic.scop.model import IN, OUT, Dependence, Scop, Unit, first_point

REVERSED, CONCURRENT = "{later} would run before {earlier}", "{later} would run at the same time as {earlier}"


@dataclass(frozen=True)
class _Fault:
    """What is wrong with a schedule. If it breaks a `dependence`, the `cause` has places for its ends."""

    cause: str
    dependence: Dependence | None = None


def check(schedule: Schedule, target: Target | None) -> None:
    """Raise a `ScheduleError` unless the schedule is legal.

    It blames the step since which it has not been.
    """
    if (fault := _first_fault(schedule, target)) is None:
        return
    while schedule.before and (earlier := _first_fault(schedule.before, target)):
        schedule, fault = schedule.before, earlier
    if fault.dependence:
        raise refusal(schedule.steps[-1], schedule.scop, fault.dependence, fault.cause)
    raise ScheduleError(f"`{schedule.steps[-1]}` cannot be applied: {fault.cause}")


def _first_fault(schedule: Schedule, target: Target | None) -> _Fault | None:
    return next(_faults(schedule.root, _Around(), target), None)


@dataclass(frozen=True)
class _Around:
    """What encloses a node: what keeps it in `one_thread`, the `jams`, and whether it is `packed`."""

    one_thread: str = ""
    jams: tuple[ir.Jam, ...] = ()
    packed: bool = False


def _faults(node: Node, around: _Around, target: Target | None, is_shared: bool = False) -> Iterator[_Fault]:
    tree = node.tree
    if isinstance(tree, Leaf):
        yield from map(_Fault, filter(None, (obstacle(node.scop, tree.statement, k) for k in tree.snapshots)))
    elif isinstance(tree, Sequence):
        place = {s: k for k, part in enumerate(tree.parts) for s in part.statements}
        yield from _worst((d for d in node.dependences if place[d.source] > place[d.sink]), REVERSED)
    elif isinstance(tree, Private):
        around = replace(around, one_thread="the part of an iteration that has private storage")
    elif isinstance(tree, Loop):
        if not (is_shared or node.shared):
            backwards = (d for d in node.dependences if not is_forward(d, tree.member))
            yield from _worst((_pairs(d, tree.member, forwards=False) for d in backwards), REVERSED)
        elif not is_shared:
            yield from _shared_faults(node, around)
            around = replace(around, packed=is_packed(node))
            if not (target == "gpu" and is_wavefront_tile(node)):
                around = replace(around, one_thread=f"the parallel loop {tree.label}")
        yield from _directive_faults(node, around)
        if jam := tree.directives.jam:
            around = replace(around, one_thread=f"the jammed loop {tree.label}", jams=(*around.jams, jam))
        elif tree.directives.time_tile:
            around = replace(around, one_thread=f"the time tiles of loop {tree.label}")
    for child in node.children:
        yield from _faults(child, around, target, is_shared=bool(node.shared and child.shared))


def _shared_faults(node: Node, around: _Around) -> Iterator[_Fault]:
    if around.one_thread:
        yield _Fault(f"loop {node.loop.label} cannot be parallel inside {around.one_thread}")
    ordering = [d for d in node.dependences if d.storage not in node.reductions]
    for loop in node.shared:
        moves = loop.directives.balance and loop.member.tiled
        yield from carried(ordering, moves or loop.member)
    # A team takes all of a loop, and not one strip of it.
    if any(map(teams.is_spread, loops(node.tree))):
        for inner in absorbed(node).descendants():
            if teams.spread_loops(inner):
                yield from carried(teams.ordering(inner), inner.loop.member)


def _directive_faults(node: Node, around: _Around) -> Iterator[_Fault]:
    loop, asked = node.loop, node.loop.directives
    if asked.spread and not around.one_thread:
        yield from carried(teams.ordering(node), loop.member)
    if asked.time_tile:
        if around.one_thread or asked.jam:
            yield _Fault(f"loop {loop.label} cannot have time tiles inside {around.one_thread or 'a jam'}")
        if isinstance(why := cone_of(node), str):
            yield _Fault(f"loop {loop.label} cannot have time tiles, because {why}")
    if (asked.balance or asked.grain) and not (loop.member.tiled and asked.parallel):
        yield _Fault(
            f"loop {loop.label} is not a parallel loop over tiles, such as `tile` and `parallel` make"
        )
    if asked.unroll == ir.IN_FULL and not fits_unrolled(loop):
        yield _Fault(f"loop {loop.label} may have too many iterations to unroll in full; give it a factor")
    if asked.vectorize is not None and asked.unroll_jam:
        yield _Fault(f"loop {loop.label} has both `vectorize` and `unroll_jam`; give it more lanes instead")
    if (jam := asked.jam) and jam.count:
        yield from carried(node.dependences, loop.member)
        if jam.vector and any(each.vector and each.count for each in around.jams):
            yield _Fault(f"loop {loop.label} is inside another that is vectorised")
        if not fits_jammed(node.statements, [each for each in (*around.jams, jam) if each.count]):
            yield _Fault("the jammed code would be too large")
        # Packed operands have no conditions and no checks, and `operands` has its own rules for the rest.
        if not around.packed and (why := jam_obstacle(node.scop, node.statements, [loop.member], jam.vector)):
            yield _Fault(f"the iterations of loop {loop.label} cannot run together, because {why}")


def carried(dependences: Iterable[Dependence], member: Member) -> Iterator[_Fault]:
    """The fault, if there is one, of running a loop's iterations at the same time."""
    found = [d for d in dependences if not is_level(d, member)]
    return _worst((_pairs(d, member, forwards=is_forward(d, member)) for d in found), CONCURRENT)


def _pairs(d: Dependence, member: Member, forwards: bool) -> Dependence:
    source, sink = member.of[d.source], member.of[d.sink]
    return replace(d, relation=d.relation.intersect(source.lt_map(sink) if forwards else source.gt_map(sink)))


def _worst(broken: Iterable[Dependence], cause: str) -> Iterator[_Fault]:
    """The fault for one of some broken dependences: a flow if there is one, as the easiest to understand."""
    if found := list(broken):
        yield _Fault(cause, min(found, key=lambda d: d.kind != "flow"))


def entanglement(step: object, scop: Scop, unit: Unit) -> ScheduleError:
    """The refusal of a step that splits a unit, by the dependence that its storage would have if shared."""
    own = (storage for storage, loop in scop.private.items() if loop is unit.loop)
    storage = next(each for each in own if any(s.touches(each) for s in unit.statements))
    users = [s for s in unit.statements if s.touches(storage)]
    source = next(s for s in reversed(users) if not s.spare or s is users[0])
    pairs = isl.Map.from_domain_and_range(source.domain, users[0].domain)
    depth, every = unit.loop.depth, Dependence(storage, "reuse", source, users[0], pairs)
    reuse = replace(every, relation=within(every, depth).relation.order_lt(IN, depth, OUT, depth))
    hint = f"Keep `{storage.name}` in an array, with an element for each iteration."
    return refusal(step, scop, reuse, REVERSED, hint)


def refusal(step: object, scop: Scop, dependence: Dependence, wording: str, hint: str = "") -> ScheduleError:
    """The error for a step that breaks a dependence.

    `wording` has places for its `later` and `earlier` end.
    """
    name = dependence.storage.name
    if (violation := _example(scop, dependence)) is None:
        earlier, later = "another", "one iteration"
    else:
        earlier, later = (f"iteration {each}" for each in (violation.source, violation.sink))
    exact = all(
        a.exact
        for s in (dependence.source, dependence.sink)
        for a in s.accesses
        if a.storage is dependence.storage
    )
    cause = (
        f"it {'reads' if exact else 'may read'} a value of `{name}` that the other writes"
        if dependence.kind == "flow"
        else f"it {'overwrites' if exact else 'may overwrite'} a value of `{name}` that the other uses"
    )
    sizes = ", ".join(f"{size} = {value}" for size, value in violation.sizes.items()) if violation else ""
    message = f"`{step}` is illegal: {wording.format(later=later, earlier=earlier)}, but {cause}"
    message += f" (with {sizes})" if sizes else ""
    return ScheduleError(f"{message}. {hint}" if hint else message, violation)


def _example(scop: Scop, dependence: Dependence) -> Violation | None:
    for values in sample_sizes(scop, dependence):
        pairs = dependence.relation.intersect_params(scop.parameters.fixed(values))
        if not pairs.is_empty():
            break
    else:
        return None
    return pair_of(
        dependence, first_point(pairs.wrap().flatten()), values, deciding(scop, dependence, values)
    )
