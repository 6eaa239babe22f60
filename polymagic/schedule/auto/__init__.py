"""The automatic scheduler. It chooses the steps that the user has left open, and does nothing else."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Iterator, Mapping

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import statements
from polymagic.machine.gpu import Limits
from polymagic.machine.processor import Processor
from polymagic.schedule.auto import cpu, gpu
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.auto.cpu.unrolling import unroll_brief_loops
from polymagic.schedule.auto.distribution import distribute
from polymagic.schedule.auto.fusion import fuse, rejoin
from polymagic.schedule.auto.gpu.snapshots import snapshot
from polymagic.schedule.auto.solver import solve
from polymagic.schedule.auto.splitting import split
from polymagic.schedule.nodes import Node
from polymagic.schedule.steps import Step
from polymagic.schedule.tree import Loop
from polymagic.schedule.value import Schedule
from polymagic.scop.budget import GaveUp, budget

_BUDGET = 700_000


def candidates(
    given: Schedule, machine: Processor | Limits, note: Callable[[str], None], ambitious: bool
) -> Iterator[Callable[[], Schedule]]:
    """Ways to complete the user's schedule of a nest, the best first. Each is worked out when it is called.

    Those that are not `ambitious` promote nothing, and make the least code.
    """
    orders = [step for step in given.steps if step.form.orders]
    is_refined = given.has("refine") and all(map(_is_linear, orders))

    tried: list[Schedule] = []

    def completed(ordered: Schedule, ambitious: bool, adapts: bool = True) -> Schedule:
        composer = Composer(ordered)
        keeps_order = bool(orders) and (not is_refined or any(map(_is_hyperplane, given.root.descendants())))
        if isinstance(machine, Processor):
            cpu.choose(composer, machine, keeps_order, ambitious)
        else:
            gpu.choose(composer, machine, keeps_order, ambitious, adapts and not given.steps)
        tried.append(composer.schedule)
        return composer.schedule

    for ordered in [given] if orders else _orders(given, isinstance(machine, Processor), note):
        if ambitious and not given.has("plain"):
            yield functools.partial(completed, ordered, True)
            # A GPU's alternatives for other sizes are the first thing to give up.
            if tried and tried[-1].has("at_least") and not given.steps:
                yield functools.partial(completed, ordered, True, adapts=False)
        yield functools.partial(completed, ordered, False)


def _is_linear(step: Step) -> bool:
    """Whether it gives an order with no tiles of its own, such as isl's scheduler makes."""
    return step.verb == "affine" and not re.search(r"floor|ceil|mod|exists|[/%]", step.names[0])


def _is_hyperplane(node: Node) -> bool:
    """Whether a loop frees the next one of its band, and there are parallel loops inside that band too.

    Mapping band by band would leave the whole band sequential, which keeping the order does not.
    """
    if not isinstance(node.tree, Loop) or node.band.free or node.band.width == 1:
        return False
    return node.band.inside.has_parallelism and node.below(1).is_parallel(node.band.members[1])


def with_source_mapping(given: Schedule, loop: ir.While, labels: Mapping[ir.SourceLoop, str]) -> Schedule:
    """With the step that puts a nest's loops where MLIR's attributes say, unless the user has given one."""
    if not loop.source.processor or given.has("map"):
        return given
    inside = (stmt.source for stmt in statements((loop,)) if isinstance(stmt, ir.While))
    places = {labels[each]: each.processor for each in inside if each.processor}
    return given.then(Step("map", tuple(places.items()), why="the source says so"))


def _orders(given: Schedule, on_cpu: bool, note: Callable[[str], None]) -> Iterator[Schedule]:
    """Orders of a nest's loops, the one with the most parallelism first.

    The source's own loops are tried first, since the user recognises them and they cost no search. isl's
    scheduler gets the parts that they leave with a long critical path. For a CPU, loops are also distributed
    to lengthen bands, which pays where bands are tiled, and those that have long loops inside are not fused.
    """
    composer = Composer(given)
    try:
        with budget(_BUDGET, "looking for parallel bands", given.scop.price):
            if not (on_cpu or given.steps):
                snapshot(composer)
            if on_cpu:
                unroll_brief_loops(composer)
            distribute(composer, composer.root, deep=on_cpu, frees_reductions=True)
            split(composer, composer.root)
            if not given.has("plain"):
                fuse(composer, composer.root, only_flat=on_cpu)
                rejoin(composer, composer.root)
            plain = composer.schedule
    except GaveUp as reason:
        note(f"they run one after another, because {reason}")
        return
    solve(composer, note)
    if composer.schedule.tree is not plain.tree:
        if on_cpu:
            unroll_brief_loops(composer)
        yield composer.schedule
    yield plain
