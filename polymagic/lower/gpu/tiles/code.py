"""The code of one tile. The threads of a block go through its loops together, each with several iterations.

Every loop runs over a range that covers the whole tile, so barriers can stand in it, and each statement
is guarded by its own domain. Each iteration keeps the order of its own operations.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Set
from collections.abc import Sequence as Seq
from dataclasses import dataclass, field, replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import exposed
from polymagic.ir.operations import FALSE, ONE, TRUE, ZERO, all_of, const, op, select
from polymagic.ir.polynomial import Poly, congruent
from polymagic.ir.relocation import Place, relocated
from polymagic.ir.structure import when
from polymagic.ir.traverse import assigned, by_age, may_fail, rewrite, substitute, walk
from polymagic.ir.types import BOOL, I64
from polymagic.lower.gpu.tiles.copies import Copier
from polymagic.lower.gpu.tiles.registers import Held
from polymagic.lower.gpu.tiles.staging import stagings
from polymagic.lower.spread import rounded_down
from polymagic.machine.operations import count
from polymagic.schedule.footprints.buffers import Staging
from polymagic.schedule.footprints.references import Group, Reference
from polymagic.schedule.footprints.space import joined
from polymagic.schedule.footprints.stages import Outline, Repeat, Stage, stages_of
from polymagic.schedule.tiling import Point, Tiling
from polymagic.schedule.tree import Leaf, Loop, Member, Tree, children
from polymagic.scop.boxes import Side
from polymagic.scop.model import Statement

# Code with no loops takes this many iterations at a time, which bounds the registers that it needs.
_BATCH = 16
# The most operations in a strip that is unrolled, and how much more they count if some go to memory.
_UNROLLED, _ACCESS_WEIGHT = 2048, 8

Homes = Mapping[Reference, Held | Copier]


@dataclass
class _Pass:
    """One version of a stage's loops. `ranges` are counted from the loops' origins."""

    homes: Homes
    points: Seq[Point]
    ranges: Mapping[Member, tuple[ir.Expr, ir.Expr]]
    guards: Mapping[Statement, ir.Expr]
    unrolled: bool = False
    steps: dict[Member, ir.Var] = field(default_factory=dict)


class Tile:
    """The code for the tile at the loops' origins. The iterations of a thread all add to its `totals`.

    It rests on `alignments` where `aligned` is set, and reads the arrays in `read_ahead` before the source
    would. Its strips are `stretch` times as long as the steps say.
    """

    def __init__(
        self, outline: Outline, tiling: Tiling, totals: Set[ir.Var], room: int, stretch: int = 1
    ) -> None:
        self._outline, self._space, self.origin = outline, outline.space, outline.space.origin
        self.stagings = stagings(outline, tiling, room, stretch)
        is_flat = len(outline.stages) == 1 and not (
            outline.main.members or self.stagings[outline.main].buffers
        )
        self.aligned = ir.Var("aligned", BOOL)
        self.tiling, self._totals = (
            replace(tiling, packed=is_flat and next(iter(tiling.shares.values())).run > 1),
            totals,
        )
        self.sizes = dict.fromkeys(outline.members, 1) | self.tiling.sizes
        self._step = ir.Var("step", I64)
        if not outline.independent:
            self.sizes[outline.members[0]] = tiling.depth
        self._box = self._space.box(self.sizes)
        self._zero: ir.Var | None = None
        self._names: dict[tuple[ir.Var, Point], ir.Var] = {}
        self._own: set[ir.Var] = set()
        self.shared: list[ir.Array] = []
        self.alignments: list[ir.Expr] = []
        self.read_ahead: set[ir.Array] = set()
        self._offsets = functools.cache(self._offsets_at)

    def code(self, zero: ir.Var | None = None) -> ir.Block:
        """With a `zero` that compilers cannot see through, addresses and tests are worked out where needed.

        Otherwise those of the copies and of the last stores stay in registers through all the loops.
        """
        outline, points, self._zero = self._outline, self.tiling.points, zero
        held = [self._held(group, outline.members) for group in outline.accumulators]
        code = (
            *self._computing(stmt for each in held for stmt in each.load(points)),
            *self._steps(outline.steps, _homes(held), repeated=False),
            *self._anew(self._computing(stmt for each in held for stmt in each.store(points))),
        )
        unset = by_age(exposed(code) & (assigned(code) - self._totals | self._own))
        code = (*(ir.Assign(var, const(0, var.type)) for var in unset if isinstance(var, ir.Var)), *code)
        return when(self.present(), code)

    def _anew(self, code: ir.Block, counter: ir.Expr = ONE) -> ir.Block:
        """Some code that shares nothing with the rest, nor from one value of a counter to the next."""
        if self._zero is None:
            return code
        zero = op("mul", select(self.aligned, self._zero, 0), counter)  # the other versions do without
        origins = set(map(self.origin, self._outline.members))

        def rule(node: ir.Node) -> ir.Node:
            is_thread = isinstance(node, ir.Op) and node.name.startswith("thread.")
            return (
                op("add", node, zero)
                if isinstance(node, ir.Expr) and (is_thread or node in origins)
                else node
            )

        return rewrite(code, rule)

    def present(self) -> ir.Expr:
        """Whether the tile may have any iterations."""
        tiled = [self._space.counter(member) for member in self._outline.members]
        return self._space.possible(self._outline.live.intersect(self._box), tiled)

    def _offsets_at(self, point: Point) -> dict[ir.Var, Poly]:
        """How far one of a thread's iterations is from the tile's first."""
        tiling, counter = self.tiling, self._space.counter
        offsets = {counter(member): Poly() for member in self._outline.members}
        for d, (member, share) in enumerate(tiling.shares.items()):
            offset = tiling.thread(member) * share.run + share.offset(point[d])
            if tiling.packed and not d:
                apart = tiling.thread(member) + point[d] * share.threads
                offset = Poly.of(select(self.aligned, offset.expr(), apart.expr()))
            offsets[counter(member)] = offset
        if not self._outline.independent:
            offsets[counter(self._outline.members[0])] = Poly.of(self._step) - sum(offsets.values(), Poly())
        return offsets

    def _counters(self, point: Point) -> dict[ir.Var, Poly]:
        space, offsets = self._space, self._offsets(point)
        return {
            space.counter(r): Poly.of(space.origin(r)) + offsets[space.counter(r)]
            for r in self._outline.members
        }

    def _computing(self, code: Iterable[ir.Stmt]) -> ir.Block:
        """Confine some code to the threads that have iterations, which the copiers do not."""
        limit = self.tiling.block[0] - self.tiling.copiers
        return when(op("lt", self.tiling.number, limit) if self.tiling.copiers else TRUE, tuple(code))

    def _held(self, group: Group, above: Seq[Member]) -> Held:
        held = Held(group, self._outline, above, self.tiling, self._counters, self.aligned)
        self.alignments += filter(None, [held.alignment])
        self.read_ahead |= {group.array} if held.reads_ahead else set()
        self._own |= set(map(held.register, self.tiling.points))
        return held

    def _range(
        self, member: Member, statements: Seq[Statement], outer: Seq[Member]
    ) -> tuple[Side, isl.Set, ir.Expr]:
        return self._outline.range(member, statements, outer[len(self._outline.members) :], self._box)

    def _steps(self, steps: Seq[Stage | Repeat], homes: Homes, repeated: bool) -> ir.Block:
        code: ir.Block = ()
        for step in steps:
            if isinstance(step, Stage):
                code += self._stage(step, self.stagings[step], homes, repeated)
                continue
            inside = list(stages_of([step]))
            outer = inside[0].above[: inside[0].above.index(step.member)]
            side, _, present = self._range(
                step.member, [s for each in inside for s in each.tree.statements], outer
            )
            body = self._steps(step.steps, homes, repeated=True)
            code += when(present, (ir.For(self._space.counter(step.member), side.first, side.stop, body),))
        return code

    def _stage(self, stage: Stage, staging: Staging, outer: Homes, repeated: bool) -> ir.Block:
        space, points, statements = self._space, self.tiling.points, stage.tree.statements
        found = {member: self._range(member, statements, stage.above) for member in stage.strips}
        found |= {member: (*self._outline.sides[member], TRUE) for member in stage.short}
        sides = {member: side for member, (side, _, _) in found.items()}
        box = self._box.intersect(space.box(staging.sizes))
        origins = {
            space.counter(member): Poly.of(space.origin(member))
            for member in (*self._outline.members, *stage.members)
        }
        turn = ir.Var("turn", BOOL) if staging.double and staging.buffers else None
        number = self.tiling.number
        copiers = [
            Copier(buffer, space, origins, box, number, self.aligned, turn) for buffer in staging.buffers
        ]
        self.shared += [copier.array for copier in copiers]
        self.alignments += [buffer.aligned for buffer in staging.buffers]
        self.read_ahead |= {copier.group.array for copier in copiers if copier.reads_ahead}
        staged = _homes(copiers)
        held = [self._held(g, stage.above) for g in stage.steady if staged.keys().isdisjoint(g.references)]
        homes = {**outer, **_homes(held), **staged}

        def around(some: Seq[Point], code: ir.Block) -> ir.Block:
            loads = self._computing(stmt for each in held for stmt in each.load(some))
            return (*loads, *code, *self._computing(stmt for each in held for stmt in each.store(some)))

        # A block that runs in registers alone may run for iterations that do not exist: nothing is kept.
        harmless = self._outline.independent and all(self._is_harmless(s, homes) for s in statements)
        given = box.intersect(self._outline.live) if harmless else box
        guards = {}
        for s in statements:
            shadows = (found[member][1] for member in self._outline.paths[s] if member in found)
            guards[s] = space.holds(
                self._outline.domains[s], functools.reduce(isl.Set.intersect, shadows, given)
            )
        if not stage.members:
            batches = [points[k : k + _BATCH] for k in range(0, len(points), _BATCH)]
            passes = (around(some, self._run(stage, _Pass(homes, some, {}, guards))) for some in batches)
            return self._synchronised(stage, staging, copiers, sum(passes, ()), {}, turn, repeated)

        ends = {member: op("sub", side.stop, space.origin(member)) for member, side in sides.items()}
        ranges = {member: (ZERO, op("min", ends[member], staging.sizes[member])) for member in stage.members}
        for member in stage.strips[-1:]:
            ranges[member] = (
                op("max", op("sub", sides[member].first, space.origin(member)), 0),
                ranges[member][1],
            )
        length = self._outer_strip(stage, staging, sides)
        for member in stage.strips[:-1]:
            ranges[member] = ZERO, op("min", ends[member], length)
        compute = self._run(stage, _Pass(homes, points, ranges, guards))
        work = len(points) * math.prod(staging.sizes.values()) * self._operations(stage.tree)
        work *= 1 if harmless else _ACCESS_WEIGHT
        if length == ONE and (work <= _UNROLLED or any(guard != TRUE for guard in guards.values())):
            whole = {member: (ZERO, const(size)) for member, size in staging.sizes.items()}
            full = _Pass(homes, points, whole, dict.fromkeys(statements, TRUE), work <= _UNROLLED)
            missing = joined(given.subtract(self._outline.domains[s]) for s in statements)
            compute = when(space.possible(missing, list(origins)), compute, self._run(stage, full))
        code = self._synchronised(stage, staging, copiers, compute, sides, turn, repeated)
        starts = [ir.Assign(space.origin(member), sides[member].first) for member in stage.short]
        return when(all_of(present for *_, present in found.values()), around(points, (*starts, *code)))

    def _outer_strip(self, stage: Stage, staging: Staging, sides: Mapping[Member, Side]) -> ir.Expr:
        """The length of the outer of a stage's strips.

        Of two strips, the outer keeps the order of the iterations only if the inner is its whole loop.
        """
        if len(stage.strips) < 2:
            return ONE
        outer, inner = stage.strips
        span = op("sub", sides[inner].stop, rounded_down(sides[inner].first, 4))
        size = staging.sizes[outer]
        return select(op("le", span, staging.sizes[inner]), size, 1) if size > 1 else ONE

    def _synchronised(
        self,
        stage: Stage,
        staging: Staging,
        copiers: Seq[Copier],
        compute: ir.Block,
        sides: Mapping[Member, Side],
        turn: ir.Var | None,
        repeated: bool,
    ) -> ir.Block:
        """The loops over the strips, with the copies and the barriers.

        The next strip is fetched into registers before this one is computed. With two buffers, one barrier
        a strip is enough: a buffer is written again only after the next strip's barrier.
        """
        space, barrier = self._space, (ir.Barrier(),) if copiers else ()
        early = [copier for copier in copiers if stage.strips and not copier.buffer.exact]
        # All loads are issued before any is waited for.
        now = [copier for copier in copiers if copier not in early and not copier.buffer.in_passes]
        body = tuple(stmt for copier in now for stmt in copier.fetch())
        body += tuple(stmt for copier in copiers if copier.buffer.in_passes for stmt in copier.copy_in())
        body += (*(stmt for copier in (*early, *now) for stmt in copier.stash()), *barrier)
        back = tuple(stmt for copier in copiers for stmt in copier.write_back())
        back = (*barrier, *back) if back and self._outline.independent else back
        alone = len(self._outline.stages) == 1 and not repeated
        # Another thread may have written what this one copies in, or may go on to use what it copies out.
        first = barrier if any(copier.buffer.exact for copier in copiers) and not alone else ()
        if not stage.strips:
            return (*first, *body, *compute, *back, *(barrier if repeated or (back and not alone) else ()))
        member = stage.strips[-1]
        origin, size, start = (
            space.origin(member),
            staging.sizes[member],
            rounded_down(sides[member].first, 4),
        )

        def fetch(at: Poly) -> ir.Block:
            return tuple(stmt for copier in early for stmt in copier.fetch({space.counter(member): at}))

        body += when(op("lt", op("add", origin, size), sides[member].stop), fetch(Poly.of(origin) + size))
        body += (*compute, *back, *((ir.Assign(turn, op("not", turn)),) if turn else barrier))
        code: ir.Block = (
            *fetch(congruent(start, 64)),
            ir.For(origin, start, sides[member].stop, self._anew(body, origin), const(size)),
        )
        for outer in stage.strips[:-1]:
            step = self._outer_strip(stage, staging, sides)
            code = (ir.For(space.origin(outer), sides[outer].first, sides[outer].stop, code, step),)
        return (
            *first,
            *(ir.Assign(var, FALSE) for var in filter(None, [turn])),
            *code,
            *(barrier if repeated and turn else ()),
        )

    def _operations(self, tree: Tree) -> int:
        return sum(1 + count(self._outline.bodies[s]).arithmetic for s in tree.statements)

    def _is_harmless(self, statement: Statement, homes: Homes) -> bool:
        body, places = self._outline.template(statement, homes)
        nodes = any(isinstance(n, ir.Load | ir.Store | ir.For | ir.While | ir.Declare) for n in walk(body))
        shares = any(isinstance(homes[r], Copier) and homes[r].group.writes for r in places.values())
        return not (nodes or shares or may_fail(body) or not self._totals.isdisjoint(assigned(body)))

    def _run(self, stage: Stage, version: _Pass) -> ir.Block:
        tree = stage.tree
        for member in reversed(stage.strips):
            tree = Loop(member, tree)
        code = self._loops(tree, version)
        if self._outline.independent:
            return self._computing(code)
        first = self._outline.members[0]
        offset = self._offsets(version.points[0])[self._space.counter(first)].expr()
        inside = when(op("and", op("le", 0, offset), op("lt", offset, self.sizes[first])), code)
        steps = sum(size - 1 for size in self.sizes.values()) + 1
        return (
            ir.For(self._step, ZERO, const(steps), (*self._computing(inside), ir.Barrier()), bounded=True),
        )

    def _loops(self, tree: Tree, version: _Pass) -> ir.Block:
        if isinstance(tree, Leaf):
            return self._statement(tree.statement, version)
        if not isinstance(tree, Loop):
            return tuple(stmt for child in children(tree) for stmt in self._loops(child, version))
        member = tree.member
        var = version.steps[member] = ir.Var(member.name, I64)
        body = self._loops(tree.child, version)
        # With many iterations to a thread, unrolling any further would only cost registers.
        unroll = ir.IN_FULL if version.unrolled else 1 if len(version.points) >= 4 else None
        return (
            ir.For(
                var,
                *version.ranges[member],
                body,
                bounded=True,
                unroll=self._outline.directives[member].unroll or unroll,
            ),
        )

    def _statement(self, statement: Statement, version: _Pass) -> ir.Block:
        """Run a statement for each of a thread's points, after one read of each cell that any needs."""
        if (guard := version.guards[statement]) == FALSE:
            return ()
        space, (body, places) = self._space, self._outline.template(statement, version.homes)
        members = [member for member in self._outline.paths[statement] if member in version.ranges]
        steps = {space.counter(member): Poly.of(version.steps[member]) for member in members}
        inner = {
            space.counter(member): op("add", space.origin(member), version.steps[member])
            for member in members
        }
        name = "" if self._is_harmless(statement, version.homes) else statement.name
        private = {var for var in self._private if var not in places}
        reads: dict[Copier, dict[Poly, ir.Var]] = {}
        code: ir.Block = ()
        for point in version.points:
            values: dict[ir.Var, ir.Expr] = inner | {v: p.expr() for v, p in self._counters(point).items()}
            for var, reference in places.items():
                if isinstance(home := version.homes[reference], Held):
                    values[var] = home.register(point)
                    continue
                cell = home.place(reference, self._offsets(point) | steps)
                if home.group.writes or not self._outline.independent:
                    values[var] = ir.Load(home.array, (cell.expr(),), checked=False)
                else:
                    values[var] = reads.setdefault(home, {}).setdefault(cell, ir.Var(var.name, var.type))
            if len(self.tiling.points) > 1:
                values |= {v: self._names.setdefault((v, point), ir.Var(v.name, v.type)) for v in private}
            code += when(
                substitute(guard, values),
                (ir.Instance(name, relocated(body, dict[Place, ir.Expr](values.items()).get)),),
            )
        return (*(stmt for copier, cells in reads.items() for stmt in _reads(copier, cells)), *code)

    @functools.cached_property
    def _private(self) -> list[ir.Var]:
        return by_age(assigned(self._outline.code()) - self._totals)


def _homes(homes: Iterable[Held | Copier]) -> dict[Reference, Held | Copier]:
    return {reference: home for home in homes for reference in home.group.references}


def _reads(copier: Copier, cells: Mapping[Poly, ir.Var]) -> Iterable[ir.Stmt]:
    """Read cells of shared memory into variables, as vectors where they are adjacent and aligned."""
    width, left = copier.buffer.run, dict(cells)
    for cell in cells:
        run = [cell + k for k in range(width)]
        if any(factor % width for factor in cell.terms.values()) or not all(each in left for each in run):
            continue
        loads = tuple(ir.Assign(left.pop(c), ir.Load(copier.array, (c.expr(),), checked=False)) for c in run)
        yield ir.Packed(loads) if width > 1 else loads[0]
    yield from (ir.Assign(var, ir.Load(copier.array, (c.expr(),), checked=False)) for c, var in left.items())
