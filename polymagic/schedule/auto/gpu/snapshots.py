"""Chooses the reads that get a snapshot."""

from __future__ import annotations

from polymagic.ir import nodes as ir
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.nodes import Node
from polymagic.schedule.snapshots import accesses_of, obstacle
from polymagic.schedule.tree import Loop, chain, parts
from polymagic.schedule.value import reference_names


def _parallel_loops(node: Node) -> int:
    return sum(node.is_parallel(loop.member) for loop in chain(node.tree))


def snapshot(composer: Composer) -> None:
    """Copy an array that a nest overwrites, if only that keeps its outer loops in order.

    The reads must be in more loops than the array has dimensions, so the copy is a small part of the work.
    """
    scop = composer.schedule.scop
    for k, tree in enumerate(parts(composer.schedule.tree)):
        node = composer.root.holding(tree)
        if not isinstance(tree, Loop) or _parallel_loops(node) == len(chain(tree)):
            continue
        readers = dict.fromkeys((d.source, d.storage) for d in node.dependences if d.kind == "reuse")
        chosen = [
            (s, key)
            for s, array in readers
            for key in reference_names(s)
            if key[0] is array and isinstance(array, ir.Array) and len(s.loops) > len(scop.strides[array])
            if not any(access.write for access in accesses_of(s, key)) and not obstacle(scop, s, key)
        ]
        if not chosen:
            continue
        others = [(s, key) for s, _ in chosen for key in reference_names(s) if (s, key) not in chosen]
        trial = Composer(composer.schedule)
        trial.promote("snapshot", chosen, others, "these reads only see old values, so no write need wait")
        if _parallel_loops(trial.root.holding(parts(trial.schedule.tree)[k])) > _parallel_loops(node):
            composer.schedule = trial.schedule
