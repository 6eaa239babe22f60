"""The code of a team: threads of one block that run a subtree together.

They all go through the loops around its parts. They share out the iterations of a wide part, and the first
of them runs any other. A barrier ends each part.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from collections.abc import Sequence as Seq
from dataclasses import dataclass, replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ONE, ZERO, const, dense, op, product
from polymagic.ir.relocation import Place, element, in_variable, put, relocated
from polymagic.ir.structure import when
from polymagic.ir.traverse import contains, rewrite, stored, substitute
from polymagic.ir.types import I64
from polymagic.lower.generate import generate
from polymagic.lower.gpu.grid import Range, place
from polymagic.lower.gpu.reductions import merged
from polymagic.lower.reductions import Reductions
from polymagic.lower.registers import with_accumulators
from polymagic.lower.spread import code_for, hand_off
from polymagic.lower.storage import Storage
from polymagic.machine.gpu import Dim3
from polymagic.schedule.footprints.box import Box
from polymagic.schedule.footprints.space import Untileable
from polymagic.schedule.nodes import Node
from polymagic.schedule.teams import cut
from polymagic.schedule.tree import Loop, Member, Private, loops, subtrees
from polymagic.scop.model import Reduction, Statement
from polymagic.scop.native import Native

# A thread's share of an innermost loop is unrolled by this, and polls after so many iterations.
_UNROLL, _STRIP = 4, 256


@dataclass(frozen=True)
class Deal:
    """How a team runs the part at a `node`: its `threads` along some loops, outermost first, and its totals.

    A thread takes the iterations whose counters are congruent to its own place along each loop.
    """

    node: Node
    threads: Mapping[Member, int]
    totals: Mapping[ir.Storage, Reduction]

    def lane(self, statement: Statement) -> isl.PwAff:
        """The thread of the team that runs each instance."""
        lane = isl.PwAff.from_aff(isl.Aff.zero_on_domain(statement.domain.get_space()))
        for member, count in self.threads.items():
            size = isl.Val.int_from_si(lane.get_ctx(), count)
            lane = lane.scale_val(size).add(member.of[statement].mod_val(size))
        return lane


@dataclass(frozen=True)
class Part:
    """A part's `work`, which leaves each thread's share of the `totals` in their variables."""

    deal: Deal
    work: ir.Block
    totals: Reductions


class Team:
    """The `threads` that run the subtree at a node. A block has so many `teams`, which then lie along x.

    The parts begin at the loops that `is_wide` picks, and `deal` says how each is run. Private storage that
    outlives a part is the team's own: the `arrays`, and for each scalar one of the `cells`, which is a view
    that the kernel must set. `slice` of `slices` is a team's share where several take one part.
    """

    def __init__(
        self,
        node: Node,
        is_wide: Callable[[Loop], bool],
        deal: Callable[[Node], Deal],
        storage: Storage,
        teams: int = 1,
    ) -> None:
        self._node, self._storage, self.teams, scop = node, storage, teams, node.scop
        self._tree, parts = cut(node, is_wide)
        self._deals = {part.tree: deal(part) for part in parts}
        self.deals = list(self._deals.values())
        self.threads = max(math.prod(each.threads.values()) for each in self.deals)
        self.block: Dim3 = (self.threads, 1, 1) if teams == 1 else (teams, self.threads, 1)
        self.lane, self.number = (
            (place("thread.x"), ZERO) if teams == 1 else map(place, ("thread.y", "thread.x"))
        )
        self.slice, self.slices = ir.Var("slice", I64), ir.Var("slices", I64)
        self.is_flat = all(len(part.outer) == len(node.outer) for part in parts)
        inside = {each for part in parts for each in subtrees(part.tree)}
        units = [
            each.unit for each in subtrees(node.tree) if isinstance(each, Private) and each not in inside
        ]
        own = [
            each
            for each, loop in scop.private.items()
            if any(unit.loop is loop and any(s.touches(each) for s in unit.statements) for unit in units)
        ]
        self.cells = {var: dense(var.name, var.type, [ONE]) for var in own if isinstance(var, ir.Var)}
        self.arrays = [declared for declared in scop.locals if declared.array in own]
        self._cells = storage.cells | self.cells
        self._bodies = {s: self._with_cells(storage.bodies[s]) for s in node.statements}
        # The loop that stands in a sketch for each of a thread's.
        self._sketched: dict[ir.Var, ir.For] = {}

    def _with_cells(self, instance: ir.Instance) -> ir.Instance:
        homes: dict[Place, ir.Expr] = {var: element(cell, ZERO) for var, cell in self.cells.items()}
        body = relocated(instance.body, homes.get)
        # Beside a barrier, LLVM will not keep a cell in a register by itself.
        updated = (cell for cell in self._cells.values() if cell in stored(body))
        return ir.Instance(instance.name, body, (*instance.accumulators, *updated))

    def parts(self, context: isl.Set, native: Native) -> list[Part]:
        """The parts of a team that `is_flat`. Every thread may run them, even if its team has no work."""
        return [self._part(deal, Box(deal.node, list(deal.threads), context, native)) for deal in self.deals]

    def code(self, context: isl.Set, native: Native, shared: list[ir.Array]) -> ir.Block:
        """Run the whole subtree, in a block with no other team. `native` knows the counters around it."""

        def write(deal: Deal, box: Box) -> ir.Block:
            return self.alone(self._part(deal, box, is_guarded=True), shared)

        fixed = len(self._node.outer)
        handoffs = {
            tree: hand_off(deal.node, list(deal.threads), functools.partial(write, deal), fixed)
            for tree, deal in self._deals.items()
        }
        return generate(self._tree, {}, native, context=context, handoffs=handoffs)

    def alone(self, part: Part, shared: list[ir.Array]) -> ir.Block:
        """Run all of a part, with its totals and its barrier."""
        return (
            *substitute(part.work, {self.slice: ZERO, self.slices: ONE}),
            *self.finish(part.totals, shared),
        )

    def finish(self, totals: Reductions, shared: list[ir.Array]) -> ir.Block:
        """End a part: add the threads' shares to the totals, and wait for all."""
        return (*self.merged(totals, totals.finish(), shared), ir.Barrier())

    def merged(self, totals: Reductions, then: ir.Block, shared: list[ir.Array]) -> ir.Block:
        return merged(totals, self.block, then, shared, self.teams) if totals.single else ()

    def cleared(self, array: ir.Array) -> ir.Stmt:
        """The block's threads fill an array with zeros."""
        e, thread = ir.Var("e", I64), op("add", op("mul", self.lane, self.teams), self.number)
        clear = put(element(array, e), const(0, array.type))
        return ir.For(e, thread, product(array.shape), (clear,), const(math.prod(self.block)), bounded=True)

    def sketch(self, code: ir.Block) -> ir.Block:
        """Some of the team's code as one thread would run it, with the loops that are shared marked so."""

        def rule(node: ir.Node) -> ir.Node:
            return self._sketched.get(node.var, node) if isinstance(node, ir.For) else node

        return rewrite(code, rule)

    def _part(self, deal: Deal, box: Box, is_guarded: bool = False) -> Part:
        counters = {member: ir.Var(member.name, I64) for member in deal.threads}
        inside = deal.node.below(len(counters)).tree
        body = code_for(box, inside, self._bodies, {m: (var, None) for m, var in counters.items()})
        ranges = [Range(var, box.sides[m].first, box.sides[m].stop) for m, var in counters.items()]
        kinds = {
            self._cells.get(each, each) if isinstance(each, ir.Var) else each: kind
            for each, kind in deal.totals.items()
        }
        totals = Reductions(
            kinds, self._storage, (*(ir.Assign(var, ZERO) for var in counters.values()), *body)
        )
        if totals.scattered:
            raise Untileable(f"each thread would need its own copy of {next(iter(totals.scattered)).title}")
        for var, (total, _) in totals.single.items():
            body = in_variable(body, total.array, var)
        declared = self._storage.private(with_accumulators(body))
        body = tuple(stmt for stmt in declared if stmt not in self.arrays)
        count = math.prod(deal.threads.values())
        work = self._dealt(ranges, list(deal.threads.values()), body, is_flat=not loops(inside))
        work = when(op("lt", self.lane, count), work) if count < self.threads else work
        work = work if is_guarded else (*box.setup, *when(box.nonempty, work))
        return Part(deal, (*totals.start(), *work), totals)

    def _dealt(self, ranges: Seq[Range], threads: Seq[int], body: ir.Block, is_flat: bool) -> ir.Block:
        """The loops by which a thread takes its own iterations. Slices share the outermost."""
        lane, sketch = self.lane, body
        for d, (each, count) in reversed(list(enumerate(zip(ranges, threads, strict=True)))):
            own, lane = op("floormod", lane, count), op("floordiv", lane, count)
            own = own if d else op("add", own, op("mul", self.slice, count))
            step = const(count) if d else op("mul", self.slices, count)
            start = (
                own
                if each.first == ZERO
                else op("add", each.first, op("floormod", op("sub", own, each.first), step))
            )
            loop = ir.For(each.var, start, each.stop, body, step)
            if is_flat and not contains(body, ir.For, ir.While):
                first, length = ir.Var(f"{each.var.name}_strip", I64), op("mul", step, _STRIP)
                stop = op("min", op("add", first, length), each.stop)
                strip = replace(loop, start=first, stop=stop, bounded=True, unroll=_UNROLL)
                loop = ir.For(first, start, each.stop, (strip,), length)
            self._sketched[loop.var] = ir.For(each.var, each.first, each.stop, sketch, place("grid.x"))
            body, sketch = (loop,), (self._sketched[loop.var],)
        return body
