"""Kernels of teams: one for each row, several for a long row, or one for the steps of a sequential loop."""

from __future__ import annotations

import math
from collections.abc import Iterator
from collections.abc import Sequence as Seq

from polymagic.errors import ScheduleError
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, ZERO, ceil_div, const, dense, evaluate, fold, named, op, product
from polymagic.ir.relocation import element, put
from polymagic.ir.types import I64
from polymagic.lower.gpu.bodies import KernelBody
from polymagic.lower.gpu.grid import Range, place
from polymagic.lower.gpu.placement import Lanes
from polymagic.lower.gpu.teams import Deal, Part, Team
from polymagic.lower.spread import unravel
from polymagic.lower.storage import Storage
from polymagic.machine.gpu import WARP, Limits
from polymagic.schedule import teams
from polymagic.schedule.blocks import absorbed, axes_of, directed
from polymagic.schedule.capabilities import oversized
from polymagic.schedule.footprints.box import Box, outer_names
from polymagic.schedule.footprints.space import Untileable
from polymagic.schedule.nodes import Node, is_level
from polymagic.schedule.tree import Member, loops
from polymagic.scop.native import Native

# The iterations of a sequential loop in one launch, which must end before a display's watchdog ends it.
STEPS = 1024
# A slice leaves each thread at least so many iterations, and fewer slices than this are not worth launches.
_SLICE_ITERATIONS, _FEWEST_SLICES = 16, 4


def _knowing(box: Box, counters: Seq[ir.Var], spare: int) -> Native:
    """A box's `native`, with the counters of its own loops, which may be a little past its sides."""
    native, names = box.native, outer_names(len(box.outer) + len(counters))[len(box.outer) :]
    for name, var, side in zip(names, counters, box.sides.values(), strict=True):
        native = native.knowing(name, var, side.reach + spare)
    return native


def _lanes(team: Team) -> Lanes:
    of = {s: deal.lane(s) for deal in team.deals for s in deal.node.statements}
    shared = tuple(member for deal in team.deals for member, count in deal.threads.items() if count > 1)
    return Lanes(Member("lane", of), team.threads, shared)


class Rows:
    """Carries out `spread`: a team runs each *row*, an iteration of the parallel loops at a node."""

    def __init__(self, node: Node, box: Box, storage: Storage, limits: Limits) -> None:
        self._box, self._members = box, [loop.member for axis in axes_of(node.shared)[::-1] for loop in axis]
        inside, self._room = node.below(len(node.shared)), limits.shared_bytes
        count = directed(node, "teams") or 1
        self._team = team = Team(inside, teams.is_spread, self._deal, storage, count)
        self._wanted = max(loop.directives.slices for loop in loops(inside.tree))
        if math.prod(team.block) > limits.threads:
            raise ScheduleError(f"`spread` and `teams` may give a block at most {limits.threads:,} threads")
        if (count > 1 or self._wanted) and (team.arrays or not team.is_flat):
            raise ScheduleError(
                "`teams` and `slices` need rows with no private array, and no loop around one that is spread"
            )
        if node.reductions:
            raise Untileable("the rows themselves add to a total")
        counters = {member: ir.Var(member.name, I64) for member in box.members}
        extents = [box.sides[member].extent for member in self._members]
        self._first, self._row, self._rows = ir.Var("rows", I64), ir.Var("row", I64), product(extents)
        self._start = (
            ir.Assign(self._row, op("add", self._first, team.number)),
            *(
                ir.Assign(counters[member], op("add", box.sides[member].first, k))
                for member, k in zip(self._members, unravel(self._row, extents), strict=True)
            ),
        )
        self._native = _knowing(box, list(counters.values()), count)
        self._parts = team.parts(box.context, self._native) if team.is_flat else []

    @staticmethod
    def _deal(node: Node) -> Deal:
        threads = {loop.member: loop.directives.spread for loop in teams.spread_loops(node)}
        carried = {d.storage for d in node.dependences if not all(is_level(d, m) for m in threads)}
        totals = teams.totals(node) if carried else {}
        return Deal(node, threads, {each: kind for each, kind in totals.items() if each in carried})

    def _body(self, code: ir.Block, shared: list[ir.Array], *slices: Range) -> KernelBody:
        team, code = self._team, (*self._start, *code)
        ranges = [[Range(self._first, ZERO, self._rows, team.teams), *slices]]
        sketch = (ir.For(self._first, ZERO, self._rows, team.sketch(code), place("grid.x")),)
        return KernelBody([self._members], ranges, (1, 1, 1), team.block, code, shared=shared, work=sketch)

    def whole(self) -> KernelBody:
        """The kernel in which a team runs all of its row, with its own storage in shared memory."""
        team, shared, before = self._team, list[ir.Array](), list[ir.Stmt]()
        for cell in team.cells.values():
            shared.append(cells := dense(f"{cell.name}_cells", cell.type, [const(team.teams)]))
            before.append(ir.Rebind(cell, cells, team.number))
        large = oversized(each.array for each in team.arrays)
        shared += [each.array for each in team.arrays if each.array not in large]
        before += [ir.Declare(array, zeroed=False) for array in large]
        # LLVM may load from shared memory early, and from a `zeroed` array.
        unset = [*shared, *(each.array for each in team.arrays if each.zeroed and each.array in large)]
        before += [*map(team.cleared, unset), ir.Barrier()] if unset else []
        if team.is_flat:
            code = tuple(stmt for part in self._parts for stmt in team.alone(part, shared))
        else:
            code = team.code(self._box.context, self._native, shared)
        if sum(int(evaluate(product(a.shape), {}) or 0) * a.type.size for a in shared) > self._room:
            raise Untileable("the rows' totals do not fit in shared memory")
        body = self._body(code, shared)
        body.prologue, body.lanes = tuple(before), _lanes(team)
        return body

    def is_sliced(self, host: list[ir.Stmt]) -> ir.Expr:
        """Whether enough teams would share each row. The `host` works out their number."""
        if not self._wanted:
            return FALSE
        most = []
        for deal in (each for each in self._team.deals if each.threads):
            count, *inner = deal.threads.values()
            length = teams.longest(deal.node, len(self._box.outer), self._box.native)
            most.append(op("floordiv", length, count * (1 if inner else _SLICE_ITERATIONS)))
        enough = ceil_div(const(self._wanted), ceil_div(self._rows, self._team.teams))
        host.append(ir.Assign(self._team.slices, op("min", enough, fold("max", most))))
        return op("le", _FEWEST_SLICES, self._team.slices)

    def sliced(self, host: list[ir.Stmt]) -> Iterator[KernelBody]:
        """The kernels in which several teams share each wide part of a row.

        A launch stands for each barrier, so the row's own storage is in arrays that the `host` declares. The
        kernel after a part merges its teams' totals, and runs the code up to the next wide part.
        """
        team, views = self._team, list[ir.Stmt]()
        padded = named("rows", op("add", self._rows, team.teams), host)
        for cell in team.cells.values():
            host.append(ir.Declare(cells := dense(f"{cell.name}_cells", cell.type, [padded]), zeroed=False))
            views.append(ir.Rebind(cell, cells, self._row))
        between, shared = list[ir.Stmt](), list[ir.Array]()
        for part in self._parts:
            if not part.deal.threads:
                between += team.alone(part, shared)
                continue
            if between:
                yield self._body((*views, *between), shared)
            partials = {
                var: dense(f"{var.name}_parts", var.type, [padded, team.slices]) for var in part.totals.single
            }
            host += (ir.Declare(array, zeroed=False) for array in partials.values())
            stores = tuple(put(element(array, self._row, team.slice), var) for var, array in partials.items())
            code = (*views, *part.work, *team.merged(part.totals, stores, shared := []))
            yield self._body(code, shared, Range(team.slice, ZERO, team.slices))
            between = list(self._gathered(part, partials, shared := []))
        if between:
            yield self._body((*views, *between), shared)

    def _gathered(self, part: Part, partials: dict[ir.Var, ir.Array], shared: list[ir.Array]) -> ir.Block:
        """A team adds up the `partials` of its row's slices, and adds the sums to the totals."""
        if not partials:
            return ()
        team, e, add = self._team, ir.Var("e", I64), list[ir.Stmt]()
        for var, array in partials.items():
            other, (_, reduction) = ir.Var("other", var.type), part.totals.single[var]
            add += (
                ir.Assign(other, element(array, self._row, e)),
                ir.Assign(var, reduction.combine(var, other)),
            )
        loop = ir.For(e, team.lane, team.slices, tuple(add), const(team.threads), bounded=True)
        return (*part.totals.start(), loop, *team.finish(part.totals, shared))


def persistent(node: Node, box: Box, first: ir.Var, storage: Storage) -> KernelBody:
    """Carry out `persist`: one team runs the loop at a node, for `STEPS` iterations from the `first`."""
    threads, member = node.loop.directives.persist, node.loop.member

    def deal(part: Node) -> Deal:
        view = absorbed(part) if part.shared else part
        ranked = [loop for axis in axes_of(view.shared)[::-1] for loop in axis]
        along = math.gcd(threads, WARP) if len(ranked) > 1 else threads
        counts = dict(zip(ranked[::-1], (along, threads // along), strict=False))
        return Deal(view, {loop.member: counts.get(loop, 1) for loop in ranked}, view.reductions)

    team, shared = Team(node.below(1), teams.is_parallel, deal, storage), list[ir.Array]()
    counter, side = ir.Var(member.name, I64), box.sides[member]
    step = team.code(box.context, _knowing(box, [counter], 0), shared)
    code = (
        ir.For(counter, op("max", first, side.first), op("min", op("add", first, STEPS), side.stop), step),
    )
    return KernelBody(
        [], [], (1, 1, 1), team.block, code, shared=shared, work=team.sketch(code), lanes=_lanes(team)
    )
