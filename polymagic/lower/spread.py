"""Spreads a box of iterations over threads: the code for one part of it, with that part's ends as parameters.

So the sizes of the parts can be chosen at run time, and isl never sees a tile's or a thread's floor.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from collections.abc import Sequence as Seq

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ceil_div, op, total
from polymagic.ir.structure import when
from polymagic.lower.generate import Bodies, Handoff, generate
from polymagic.schedule.footprints.box import Box, outer_names, whole
from polymagic.schedule.images import holds_for, image, parameter, within
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Member, Tree
from polymagic.scop import boxes
from polymagic.scop.native import Native

# A loop's first iteration, and the one after the last or None for just one.
Part = tuple[ir.Expr, ir.Expr | None]


def hand_off(node: Node, members: Seq[Member], write: Callable[[Box], ir.Block], fixed: int = 0) -> Handoff:
    """What stands for a node among the loops around it.

    `write` gives its code, from the box of some members. The first `fixed` of the loops are outside the tree
    that is generated, and their counters are parameters.
    """
    names = outer_names(len(node.outer))
    domain = image(within(whole(node.statements), node.outer[:fixed], names), node.outer[fixed:])

    def guarded(native: Native) -> ir.Block:
        box = Box(node, members, holds_for(domain, names[fixed:]), native)
        return (*box.setup, *when(box.nonempty, write(box)))

    return Handoff(domain, tuple(names[fixed:]), guarded)


def code_for(
    box: Box, tree: Tree, bodies: Bodies, parts: Mapping[Member, Part], of_wave: bool = False
) -> ir.Block:
    """Run a tree for a part of each side of a box.

    The parts `of_wave` are instead those of a wavefront's tile, which by themselves decide the last outer
    loop.
    """
    native, domains = box.native, dict(box.domains_within(len(box.outer) - 1) if of_wave else box.domains)
    context = isl.Set("{ : }") if of_wave else box.context
    for d, (member, (start, stop)) in enumerate(parts.items()):
        ends = {f"first{d}": start} | ({} if stop is None else {f"last{d}": op("sub", stop, 1)})
        side = box.sides.get(member) or boxes.side(image(whole(domains), [member]), 0, native)
        for name, value in ends.items():
            native = native.knowing(name, value, 2 * side.reach + (1 << 20))
            context = context.intersect(holds_for(side.shadow, [name])) if member in box.sides else context
        first, last = min(ends), max(ends)
        context = context.intersect(isl.Set(f"[{', '.join(ends)}] -> {{ : {first} <= {last} }}"))
        for s, domain in domains.items():
            a, b = parameter(first, s.domain), parameter(last, s.domain)
            domains[s] = domain.intersect(a.le_set(member.of[s])).intersect(member.of[s].le_set(b))
    return generate(tree, bodies, native, domains, context.coalesce())


def tile_origins(box: Box, numbers: Seq[ir.Expr]) -> dict[Member, ir.Expr]:
    """Where a wavefront's tile starts along each loop, from its `numbers` along all but the first."""
    first = op("sub", box.counters[-1], total(numbers))
    pairs = zip(box.outer[-1].terms, (first, *numbers), strict=True)
    return {tile.tiled: op("mul", number, tile.size) for tile, number in pairs if tile.tiled}


def rounded_down(first: ir.Expr, multiple: int) -> ir.Expr:
    return op("mul", op("floordiv", first, multiple), multiple)


def rounded_up(value: ir.Expr, multiple: int | ir.Expr) -> ir.Expr:
    return op("mul", ceil_div(value, multiple), multiple)


def unravel(index: ir.Expr, counts: Seq[ir.Expr]) -> list[ir.Expr]:
    """The coordinates of a position in a box that is numbered in C order."""
    coordinates = []
    for count in reversed(counts[1:]):
        coordinates.append(op("floormod", index, count))
        index = op("floordiv", index, count)
    return [index, *reversed(coordinates)]
