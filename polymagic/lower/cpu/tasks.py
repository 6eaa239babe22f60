"""Cuts parallel loops into tasks for the cores."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from polymagic.ir import nodes as ir
from polymagic.ir.operations import THREADS, ZERO, ceil_div, const, named, op, product
from polymagic.ir.relocation import put
from polymagic.ir.types import I64
from polymagic.lower.cpu.packing import PackedTasks
from polymagic.lower.cpu.time_tiling import time_tiles
from polymagic.lower.generate import Bodies, Handoff
from polymagic.lower.promotion import Layout
from polymagic.lower.reductions import Copies, Reductions
from polymagic.lower.spread import Part, code_for, hand_off, rounded_down, rounded_up, tile_origins, unravel
from polymagic.lower.storage import Storage
from polymagic.machine.processor import Processor
from polymagic.schedule.blocks import absorbed, is_packed, is_wave_of_tiles
from polymagic.schedule.footprints.box import Box
from polymagic.schedule.nodes import Node
from polymagic.schedule.time_tiling import cone_of
from polymagic.schedule.tree import Loop, Member, Referent, Tree, loops
from polymagic.scop.model import Statement

# The workers of a reduction for each thread, and the iterations that fill LLVM's widest unrolled vectors.
_WORKERS_EACH, _VECTOR_MULTIPLE = 4, 64


@dataclass
class Tasks:
    """Writes the code of the subtrees that threads share.

    `packed` collects the references that get panels.
    """

    storage: Storage
    processor: Processor
    packed: set[tuple[Statement, Referent]] = field(default_factory=set)

    def handoffs(self, node: Node) -> Iterator[tuple[Tree, Handoff]]:
        if node.shared:
            yield node.tree, self._shared(node)
        elif isinstance(node.tree, Loop) and node.tree.directives.time_tile:
            cone = cone_of(node)
            assert not isinstance(cone, str)
            write = functools.partial(time_tiles, node.loop, cone, self.storage, self.processor)
            yield node.tree, hand_off(node, (node.loop.member, cone.space), write)
        else:
            for child in node.children:
                yield from self.handoffs(child)

    def _shared(self, node: Node) -> Handoff:
        if is_packed(node):
            view = absorbed(node)
            return hand_off(
                view, [loop.member for loop in view.shared], functools.partial(self._packed, view)
            )
        if is_wave_of_tiles(node):
            return hand_off(
                node, [loop.member for loop in node.shared], functools.partial(self._diagonal, node)
            )
        write = self._reduction if node.reductions else self._plain
        return hand_off(node, list(_cut_members(node)), functools.partial(write, node))

    def _packed(self, node: Node, box: Box) -> ir.Block:
        tasks = PackedTasks(node, box, self.processor)
        self.packed |= tasks.packed
        return tasks.code()

    def _diagonal(self, node: Node, box: Box) -> ir.Block:
        """A task for each tile on one diagonal of a wavefront."""
        task, counts = ir.Var("task", I64), [side.extent for side in box.sides.values()]
        numbers = [
            op("add", side.first, k)
            for side, k in zip(box.sides.values(), unravel(task, counts), strict=True)
        ]
        body, parts = list[ir.Stmt](), dict[Member, Part]()
        for tile, (member, origin) in zip(
            box.outer[-1].terms, tile_origins(box, numbers).items(), strict=True
        ):
            start = named(f"{member.name}_start", origin, body)
            parts[member] = start, op("add", start, tile.size)
        inside = code_for(box, node.shared[-1].child, self.storage.bodies, parts, of_wave=True)
        return (ir.Tasks(task, product(counts), (*body, *self.storage.private(inside))),)

    def _plain(self, node: Node, box: Box) -> ir.Block:
        task, code = ir.Var("task", I64), list[ir.Stmt]()
        count, body = self._cut(node, box, task, code)
        return (*code, ir.Tasks(task, count, body(self.storage.bodies)))

    def _reduction(self, node: Node, box: Box) -> ir.Block:
        """Build the tasks of a parallel reduction.

        Each worker takes every so-manyth task. Their parts are added in order, so runs agree.
        """
        task, worker, code = ir.Var("task", I64), ir.Var("worker", I64), list[ir.Stmt]()
        count, body = self._cut(node, box, task, code)
        totals = Reductions(
            node.reductions, self.storage, (ir.For(task, ZERO, count, body(self.storage.bodies)),)
        )
        most = op("min", count, op("mul", THREADS, 1 if totals.scattered else _WORKERS_EACH))
        copies = Copies(totals, totals.scattered, most, product(side.extent for side in box.sides.values()))
        code += copies.setup
        stores, sums = list[ir.Stmt](), list[ir.Stmt]()
        for var, (_, reduction) in totals.single.items():
            parts = Layout.packed(f"{var.name}_parts", var.type, [copies.workers])
            code.append(parts.declared())
            stores.append(put(parts.home(worker), var))
            sums.append(ir.Assign(var, reduction.combine(var, parts.home(worker))))
        own = ir.For(task, worker, count, body(totals.bodies), copies.workers)
        code.append(ir.Tasks(worker, copies.workers, (*totals.start(), *copies.start(worker), own, *stores)))
        code += (*totals.start(), ir.For(worker, ZERO, copies.workers, tuple(sums)), *totals.finish())
        return (*code, *copies.finish())

    def _cut(
        self, node: Node, box: Box, task: ir.Var, code: list[ir.Stmt]
    ) -> tuple[ir.Expr, Callable[[Bodies], ir.Block]]:
        """The number of tasks once `code` has run, and what gives one task's code from the statements'."""
        cuts, sides, inside = _cut_members(node), box.sides, node.shared[-1].child
        sizes, origins = dict[Member, ir.Expr](), dict[Member, ir.Expr]()
        for member, loop in reversed(cuts.items()):
            side, size = sides[member], 1 if member is loop.member else loop.member.size
            if loop.directives.balance and size > 1:
                inner = product(op("min", each, sides[other].extent) for other, each in sizes.items())
                sizes[member] = named(f"{member.name}_block", _balanced(loop, side.extent, inner), code)
                origins[member] = side.first
            else:
                sizes[member], origins[member] = const(size), rounded_down(side.first, size)
        counts = [
            named(f"{m.name}_blocks", ceil_div(op("sub", sides[m].stop, origins[m]), sizes[m]), code)
            for m in cuts
        ]
        body, parts = list[ir.Stmt](), dict[Member, Part]()
        for (member, loop), block in zip(cuts.items(), unravel(task, counts), strict=True):
            side, origin = sides[member], op("add", origins[member], op("mul", block, sizes[member]))
            is_inside = origins[member] == side.first
            start = named(
                f"{member.name}_start", origin if is_inside else op("max", origin, side.first), body
            )
            stop = op("min", op("add", start if is_inside else origin, sizes[member]), side.stop)
            parts[member] = start, None if member is loop.member else named(f"{member.name}_stop", stop, body)
        return product(counts), lambda bodies: (
            *body,
            *self.storage.private(code_for(box, inside, bodies, parts)),
        )


def _cut_members(node: Node) -> dict[Member, Loop]:
    """What each parallel loop cuts into tasks: the loop that it tiles, or else its own iterations."""
    wanted = [loop.member.tiled or loop.member for loop in node.shared]
    return {
        m if wanted.count(m) == 1 else loop.member: loop for m, loop in zip(wanted, node.shared, strict=True)
    }


def _balanced(tiles: Loop, extent: ir.Expr, inner: ir.Expr) -> ir.Expr:
    """A tile's size, cut down to give each thread its share, but not below the grain or whole vectors."""
    size, asked = tiles.member.size, tiles.directives
    even = ceil_div(extent, op("mul", THREADS, asked.balance))
    wanted = op("min", size, op("max", even, ceil_div(const(asked.grain), inner)) if asked.grain else even)
    jams = (loop.directives.jam for loop in loops(tiles) if loop.member is tiles.member.tiled)
    return rounded_up(
        wanted, max((jam.count or min(size, _VECTOR_MULTIPLE) for jam in jams if jam), default=1)
    )
