"""Gives a scalar an element for each iteration of a sequential loop, so the loops inside can part ways."""

from __future__ import annotations

from collections.abc import Set

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import dense, op
from polymagic.ir.polynomial import Poly
from polymagic.ir.traverse import mentioned, rewrite
from polymagic.scop import boxes
from polymagic.scop.dependences import analyse, carried
from polymagic.scop.model import Access, Loop, Scop, iterations


def can_expand(scop: Scop, storage: ir.Storage, loop: Loop, parallel: Set[Loop]) -> bool:
    """Whether a scalar may be expanded into an array along a loop, and would gain by it.

    The loop must be outermost and its counter a subscript, so the elements take no more room than an array.

    It must free the scalar's users from the loop's order, or else have no `parallel` loop inside to lose.
    """
    inside, points = scop.inside(loop), scop.domains[loop]
    users = [s for s in scop.statements if s.touches(storage)]
    others = [d for d in carried(scop, loop) if isinstance(d.storage, ir.Array)]
    freed = not any(d.source in users or d.sink in users for d in others)
    return (
        (freed or all(parallel.isdisjoint(s.loops) for s in inside))
        and isinstance(storage, ir.Var)
        and storage not in scop.live
        and not loop.depth
        and all(s in inside for s in users)
        and any(len(s.loops) > 1 for s in users)
        and any(
            a.exact and a.certain and loop.counter in mentioned(a.index) for s in users for a in s.accesses
        )
        and points.is_subset(isl.Set("{ [i] : i >= 0 }"))
    )


def expand(scop: Scop, var: ir.Storage, loop: Loop) -> None:
    """Replace a scalar by an array with an element for each iteration of a loop.

    No value of the scalar may flow from one iteration to another.
    """
    stop = boxes.side(boxes.relaxed(scop.domains[loop]), 0, scop.parameters.native()).stop
    array, index = dense(var.name, var.type, [op("max", stop, 0)]), (loop.counter,)

    def rule(node: ir.Node) -> ir.Node:
        if isinstance(node, ir.Assign) and node.var is var:
            return ir.Store(array, index, node.value, node.span, checked=False)
        return ir.Load(array, index, checked=False) if node is var else node

    for s in (s for s in scop.statements if s.touches(var)):
        s.body = rewrite(s.body, rule)
        s.reductions = {array if each is var else each: kind for each, kind in s.reductions.items()}
        for k, old in enumerate(s.accesses):
            if old.storage is var:
                s.accesses[k] = Access(
                    array,
                    old.write,
                    old.certain,
                    old.span,
                    old.domain,
                    old.counters,
                    index,
                    (Poly.of(loop.counter),),
                )
                s.accesses[k].relation = iterations(s, 1)
    scop.expanded.add(array)
    scop.replace_scratch(var, array)
    scop.strides[array] = [Poly.of(1)]
    scop.locals.append(ir.Declare(array, loop.source.span if loop.source else None, zeroed=False))
    analyse(scop, var)
    analyse(scop, array)
