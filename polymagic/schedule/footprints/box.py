"""The box around the iterations of some loops, which threads then share out."""

from __future__ import annotations

from collections.abc import Iterable
from collections.abc import Sequence as Seq
from dataclasses import replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import all_of, named, op
from polymagic.ir.traverse import walk
from polymagic.ir.types import I64
from polymagic.schedule.images import Domains, image, within
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Member
from polymagic.scop import boxes
from polymagic.scop.model import SET, Statement
from polymagic.scop.native import LARGEST_PARAMETER, Native

# An end of the box with more nodes than this is computed once, and not by every thread.
_SHORT = 6


def whole(statements: Iterable[Statement]) -> Domains:
    return {s: s.domain for s in statements}


def outer_names(count: int) -> list[str]:
    """What isl calls the counters of the loops around a box."""
    return [f"h{level}" for level in range(count)]


def instances(node: Node) -> Domains:
    """The instances in one iteration of the loops around a node."""
    return within(whole(node.statements), node.outer, outer_names(len(node.outer)))


def shear(domains: Domains, earlier: Seq[Member], member: Member, evenly: bool = False) -> dict[Member, int]:
    """The skews that straighten a loop whose both ends move with the earlier ones.

    Without them a narrow strip gets a huge box. With `evenly`, only if the ends move alike.
    """
    count = len(earlier)

    def slopes(bound: isl.Constraint) -> list[str]:
        own = bound.get_coefficient_val(SET, count)
        return [str(bound.get_coefficient_val(SET, d).div(own)) for d in range(count)]

    for piece in image(domains, [*earlier, member]).get_basic_sets() if count else []:
        moving = [c for c in piece.get_constraints() if c.involves_dims(SET, 0, count)]
        lower = [c for c in moving if c.is_lower_bound(SET, count) or c.is_equality()]
        lower = [c for c in lower if c.get_coefficient_val(SET, count).abs().is_one()]
        upper = [c for c in moving if c.is_upper_bound(SET, count) or c.is_equality()]
        if lower and any(not evenly or slopes(c) == slopes(lower[0]) for c in upper):
            factors = zip(earlier, map(int, slopes(lower[0])), strict=True)
            return {by: factor for by, factor in factors if factor}
    return {}


class Box:
    """Some `members` within one iteration of the loops around a node, whose `counters` `native` knows.

    `sides` are the box's, once `setup` has run and if `nonempty` then holds. `domains` are the instances, and
    `context` is what holds of the parameters if there are any.
    """

    def __init__(self, node: Node, members: Seq[Member], known: isl.Set, native: Native) -> None:
        self.outer, self.members, self.native, self.domains = (
            node.outer,
            list(members),
            native,
            instances(node),
        )
        self.counters = [native[name] for name in outer_names(len(self.outer))]
        points = image(self.domains, members)
        present = boxes.nonempty(points)
        self.context = present.intersect(known)
        self.setup: list[ir.Stmt] = []
        self.sides = {m: self._short(m, boxes.side(points, d, native)) for d, m in enumerate(members)}
        tests = (op("lt", side.first, side.stop) for side in self.sides.values())
        self.nonempty = all_of([native.holds(present.gist(known)), *tests])

    @classmethod
    def anywhere(cls, node: Node, members: Seq[Member]) -> Box:
        """The box for no iteration of the outer loops in particular."""
        native = node.scop.parameters.native()
        for name, member in zip(outer_names(len(node.outer)), node.outer, strict=True):
            native = native.knowing(name, ir.Var(member.name, I64), LARGEST_PARAMETER)
        return cls(node, members, isl.Set("{ : }"), native)

    def _short(self, member: Member, side: boxes.Side) -> boxes.Side:
        first, stop = (
            named(f"{member.name}_{name}", end, self.setup) if len(list(walk(end))) > _SHORT else end
            for name, end in (("first", side.first), ("end", side.stop))
        )
        return replace(side, first=first, stop=stop)

    def domains_within(self, depth: int) -> Domains:
        """The instances in this iteration of only the first few outer loops."""
        return within(whole(self.domains), self.outer[:depth], outer_names(depth))
