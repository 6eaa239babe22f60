"""Completes an order of the user's own for a CPU. The outermost parallel loops become tasks."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.machine.processor import Processor
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.auto.cpu import traits
from polymagic.schedule.auto.cpu.loops import Loops
from polymagic.schedule.auto.cpu.packing import PACKED_TILE, pack_as_asked
from polymagic.schedule.auto.cpu.tasks import LONGEST_TASK, Chunk, share
from polymagic.schedule.auto.in_order import outermost_parallel, permutable
from polymagic.schedule.blocks import is_packed
from polymagic.schedule.capabilities import fits_jammed, has_inner_loops, has_scratch, jam_obstacle
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Loop, loops, promoted


@dataclass
class InOrder:
    """Adds only steps that leave the order of the loops as it is."""

    composer: Composer
    processor: Processor

    def choose(self, root: Node) -> None:
        for node in list(outermost_parallel(self.composer, root)):
            self._share(node)
            if promoted(node.tree, "pack"):
                pack_as_asked(self.composer, self.composer.locate(node), self.processor)
        self._vectorize(self.composer.root, ())

    def _share(self, node: Node) -> None:
        """Cut the parallel loops at a node into tasks.

        A task is one tile, or else a part of the first loop. Packing takes tiles of all that it can.
        """
        first, packs = node.loop.member, promoted(node.tree, "pack")
        members = [loop.member for loop in node.shared] or list(
            itertools.takewhile(node.is_parallel, permutable(node))
        )
        if tiles := list(itertools.takewhile(lambda member: member.tiled, members)):
            self.composer.direct("parallel", node.statements[0], tiles, "no tile depends on another")
        elif packs:
            share(self.composer, node, dict.fromkeys(members, Chunk(PACKED_TILE)), {}, "a task for each tile")
        else:
            is_heavy = traits.has_loops(node.loop.child)
            grain = 1 if is_heavy else traits.task_length(node.statements, self.processor)
            others = dict.fromkeys(members[1:] if node.shared else (), Chunk(LONGEST_TASK))
            share(
                self.composer,
                node,
                {first: Chunk(LONGEST_TASK, 8, grain)} | others,
                {},
                "a task for each tile",
            )

    def _vectorize(self, node: Node, jams: tuple[ir.Jam, ...]) -> None:
        """Add the steps for vectors, at and below a node.

        `per_thread` is a register tile: the last parallel loop gives lanes, and those around it copies.
        """
        loop, scop, own = node.tree, node.scop, node.statements
        if isinstance(loop, Loop):
            if is_packed(node):
                return
            jam, points = loop.directives.jam, loop.directives.per_thread
            is_open = not any(
                each.directives.jam or each.directives.parallel or each.directives.time_tile
                for each in loops(loop)
            )
            if is_open and node.is_parallel(loop.member):
                if points > 1 and not (
                    has_scratch(scop, own) or jam_obstacle(scop, own, [loop.member], False)
                ):
                    is_last = not (isinstance(loop.child, Loop) and node.is_parallel(loop.child.member))
                    has_lanes = any(each.vector for each in jams)
                    jam = ir.Jam(
                        points, is_last and not has_lanes and not jam_obstacle(scop, own, [loop.member], True)
                    )
                    if fits_jammed(own, [*jams, jam]):
                        self.composer.direct(
                            "vectorize" if jam.vector else "unroll_jam", own[0], {loop.member: points}
                        )
                elif not has_inner_loops(loop.child):
                    Loops(self.composer, self.processor).leave_to_llvm(node, loop.member)
            jams = (*jams, jam) if jam and jam.count else jams
        for child in node.children:
            self._vectorize(child, jams)
