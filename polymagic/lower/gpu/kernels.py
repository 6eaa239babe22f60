"""Turns the parallel loops into kernels, and what is left between them into kernels of one thread.

Where steps give some loops an *alternative* for other sizes, the host chooses before each launch.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from collections.abc import Sequence as Seq
from dataclasses import replace

from polymagic.errors import ScheduleError
from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, all_of, cast, const, fold, op, product
from polymagic.ir.structure import when
from polymagic.ir.traverse import substitute
from polymagic.ir.types import BOOL, F64, I64
from polymagic.lower.generate import generate
from polymagic.lower.gpu import bodies, cooperation
from polymagic.lower.gpu.bodies import KernelBody
from polymagic.lower.gpu.grid import MOST_BLOCKS, Grid
from polymagic.lower.gpu.placement import Placement
from polymagic.lower.gpu.reductions import REDUCING_BLOCKS, Gathering
from polymagic.lower.gpu.scratch import Scratch
from polymagic.lower.gpu.versions import with_versions
from polymagic.lower.reductions import Reductions
from polymagic.lower.spread import hand_off, rounded_down
from polymagic.lower.storage import Storage
from polymagic.machine.gpu import Limits
from polymagic.schedule import teams
from polymagic.schedule.blocks import absorbed, axes_of, directed, is_wavefront_tile, tiling_of
from polymagic.schedule.capabilities import is_indivisible
from polymagic.schedule.footprints.box import Box
from polymagic.schedule.footprints.space import Untileable
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Loop, loops, promoted
from polymagic.scop.regions import Region

# What a kernel's name ends in, as `shrink` halves its tile.
_SIZES = "", "_half", "_quarter"
Writer = Callable[[], ir.Block]


class Kernels:
    """The kernels of one region, which has so many `earlier` ones before it.

    If they are `plain`, a thread has one iteration, and there is one version of each.
    """

    def __init__(self, region: Region, storage: Storage, limits: Limits, plain: bool, earlier: int) -> None:
        self._region, self._storage, self._limits, self._plain = region, storage, limits, plain
        self._earlier, self.placements = earlier, list[Placement]()
        # When the code that is being written runs, and whether it is an alternative.
        self._condition, self._is_alternative = TRUE, False

    def host(self, node: Node, box: Box | None = None) -> ir.Block:
        """The host's code for a subtree. With a `box`, that is the usual code for a loop with `persist`."""

        def starts(loop: Loop) -> bool:
            is_inside = box is None or loop is not node.tree
            return loop.directives.parallel or (bool(loop.directives.persist) and is_inside)

        (tree, parts), handoffs = teams.cut(node, starts), {}
        for part in parts:
            members, view = [loop.member for loop in part.shared], part
            if isinstance(part.tree, Loop) and part.tree.directives.persist:
                members, write = [part.tree.member], self._persistent
            elif is_wavefront_tile(part) and not self._plain:
                write = self._wavefront
            else:
                view, write = absorbed(part) if part.shared else part, self._kernel
                members = [loop.member for loop in view.shared]
            handoffs[part.tree] = hand_off(view, members, functools.partial(write, view), len(node.outer))
        native, context = (box.native, box.context) if box else (node.scop.parameters.native(), None)
        return generate(tree, {}, native, context=context, handoffs=handoffs)

    @property
    def _name(self) -> str:
        return f"kernel{self._earlier + sum(not each.is_alternative for each in self.placements)}"

    @contextlib.contextmanager
    def _where(self, test: ir.Expr, is_alternative: bool) -> Iterator[None]:
        before = self._condition, self._is_alternative
        self._condition, self._is_alternative = all_of([before[0], test]), before[1] or is_alternative
        try:
            yield
        finally:
            self._condition, self._is_alternative = before

    def _either(self, test: ir.Expr, setup: Seq[ir.Stmt], usual: Writer, other: Writer) -> ir.Block:
        """Run the `other` code where a test holds, and else the usual code. The `setup` precedes the test."""
        if test == FALSE:
            return usual()
        whole = test
        for stmt in reversed(setup):
            whole = substitute(whole, {stmt.var: stmt.value}) if isinstance(stmt, ir.Assign) else whole
        with self._where(op("not", whole), is_alternative=False):
            first = usual()
        with self._where(whole, is_alternative=True):
            return when(op("not", test), first, other())

    def _persistent(self, node: Node, box: Box) -> ir.Block:
        """The launches inside a loop with `persist`, and the one block that stands in for them."""
        asked, member, name = node.loop.directives, node.loop.member, f"{self._name}_steps"
        parts = [absorbed(each) if each.shared else each for each in teams.cut(node, teams.is_parallel)[1]]
        if asked.parallel or asked.persist > self._limits.threads or not any(each.shared for each in parts):
            raise ScheduleError(
                f"`persist` needs loop {node.loop.label} to be sequential, with parallel loops inside, "
                f"and at most {self._limits.threads:,} threads"
            )
        side, first = box.sides[member], ir.Var(f"{member.name}0", I64)

        def steps() -> ir.Block:
            with _refusing("persist", node.loop):
                body = cooperation.persistent(node, box, first, self._storage)
            within = Node(node.scop, node.tree, (), (*node.outer, member.tiles(cooperation.STEPS)))
            start, step = rounded_down(side.first, cooperation.STEPS), const(cooperation.STEPS)
            return (ir.For(first, start, side.stop, self._launch(name, within, box, body), step),)

        tests = [op("le", asked.at_least, side.extent)] if asked.at_least else []
        if asked.at_most:
            largest = fold("max", dict.fromkeys(teams.volume(p, len(node.outer), box.native) for p in parts))
            tests.append(op("le", largest, asked.at_most))
        return self._either(all_of(tests), box.setup, lambda: self.host(node, box), steps)

    def _wavefront(self, node: Node, box: Box) -> ir.Block:
        return self._launch(self._name, node, box, bodies.wavefront(node, box, self._storage, self._limits))

    def _kernel(self, node: Node, box: Box) -> ir.Block:
        """The kernel for the parallel loops at a node, or for code that has none, and its alternatives."""
        inside = node.below(len(node.shared)).descendants() if node.shared else ()
        found, name = [each for each in inside if isinstance(each.tree, Loop)], self._name
        for loop in loops(node.tree):
            if loop.directives.persist:
                raise ScheduleError(f"`persist` needs loop {loop.label} to be outside the loops of any grid")
            if teams.is_spread(loop) and not any(each.tree is loop for each in found):
                raise ScheduleError(f"`spread` needs loop {loop.label} to be inside the loops of a grid")
        is_long = all_of(
            op("le", each.loop.directives.at_least, teams.longest(each, len(node.outer), box.native))
            for each in found
            if each.loop.directives.at_least
        )
        return self._either(
            is_long if any(teams.is_spread(each.loop) for each in found) else FALSE,
            (),
            lambda: self._usual(name, node, box, is_long),
            lambda: self._rows(f"{name}_rows", node, box),
        )

    def _rows(self, name: str, node: Node, box: Box) -> ir.Block:
        """A team for each iteration of the grid, or several if `slices` finds those few and long."""
        with _refusing("spread", next(filter(teams.is_spread, loops(node.tree)))):
            rows = cooperation.Rows(node, box, self._storage, self._limits)
            body = rows.whole()

        def sliced() -> ir.Block:
            code: list[ir.Stmt] = []
            for k, each in enumerate(rows.sliced(code)):
                code += self._launch(f"{name}_slices{k}", node, box, each, is_drawn=False)
            return tuple(code)

        test = rows.is_sliced(host := list[ir.Stmt]())
        whole = functools.partial(self._launch, name, node, box, body)
        return (*host, *self._either(test, (*box.setup, *host), whole, sliced))

    def _usual(self, name: str, node: Node, box: Box, is_long: ir.Expr) -> ir.Block:
        """A thread for each iteration, or a tile for each block, which may shrink where a loop `is_long`."""
        storage, limits, axes = self._storage, self._limits, axes_of(node.shared)
        tiling = tiling_of(axes, limits) or bodies.usual_tiling(axes, limits)
        if node.reductions and tiling.threads % limits.warp:
            raise ScheduleError(f"the block of a reduction must have a multiple of {limits.warp} threads")
        body = bodies.one_each(node, box, axes, tiling.block, storage, storage.bodies)
        totals = Reductions(node.reductions, storage, sketch := body.sketch(limits))
        gathering = Gathering(totals, product(each.count for axis in body.ranges for each in axis))
        if node.reductions:
            body = bodies.one_each(node, box, axes, tiling.block, storage, totals.bodies)
        fewest = 0 if node.reductions or is_long == FALSE else directed(node, "shrink")
        has_several, sizes = len(tiling.points) > 1, [body]
        if has_several or tiling.copiers or (axes and promoted(node.tree, "stage")):
            try:
                if self._plain or gathering.copies or Scratch(body.code).arrays:
                    raise Untileable("it is plain, or has a large private array or a scattered total")
                if has_several and is_indivisible(node.scop, node.statements):
                    raise Untileable("it has a private array, or a loop with no linear bounds")
                found = bodies.tiled(
                    node, box, tiling, storage, totals, limits.shared_bytes - gathering.bytes
                )
                sizes = list(itertools.islice(found, len(_SIZES) if fewest else 1))
            except Untileable as why:
                if has_several:
                    raise ScheduleError(
                        f"loop {node.loop.label} cannot have those sizes on a GPU: {why}"
                    ) from None
        if gathering.copies:
            sizes = [bodies.by_workers(body, gathering.copies)]
            sketch = sizes[0].sketch(limits)

        def shrinking(level: int) -> ir.Block:
            own = replace(sizes[level], work=sketch, occupy=1 if level else directed(node, "occupy") or 1)
            launch = functools.partial(self._launch, name + _SIZES[level], node, box, own, gathering)
            if not sizes[level + 1 :]:
                return launch()
            blocks = fold("mul", [cast(each.count, F64) for axis in own.ranges for each in axis])
            is_few = all_of([TRUE if level else is_long, op("lt", blocks, fewest >> 2 * level)])
            return self._either(is_few, box.setup, launch, lambda: shrinking(level + 1))

        return shrinking(0)

    def _launch(
        self,
        name: str,
        node: Node,
        box: Box,
        body: KernelBody,
        gathering: Gathering | None = None,
        is_drawn: bool = True,
    ) -> ir.Block:
        """The host's code for a kernel: its grid, its memory, its switches, and its launches."""
        tile, limits = body.tile, self._limits
        gathering = gathering or Gathering(Reductions({}, self._storage, ()))
        scratch, of_block = Scratch(body.code, body.block), Scratch(body.prologue, (1, 1, 1))
        most = const(REDUCING_BLOCKS if node.reductions else MOST_BLOCKS)
        allowed = of_block.most_blocks(scratch.most_blocks(most))
        grid = Grid(body.ranges, body.takes, limits, allowed)
        self.placements.append(
            Placement(
                name, self._region, node.statements, node.outer, tuple(map(tuple, body.members)),
                body.block, body.sketch(limits), tile=tile, origins=body.origins,
                most_blocks=allowed if is_drawn and not gathering.copies else None, lanes=body.lanes,
                condition=self._condition, counters=tuple(box.counters), is_alternative=self._is_alternative,
            )
        )  # fmt: skip
        code = [*(gathering.copies.setup if gathering.copies else ()), *body.setup, *grid.setup]
        narrow, shared = ir.Var("narrow", BOOL), list(body.shared)
        has_versions = not self._plain and (body.ranges or math.prod(body.block) > 1)
        strides = not has_versions or node.reductions or scratch.arrays or of_block.arrays
        covers = None if strides else grid.covers
        # Before a block takes another tile, all its threads must be done with the buffers.
        again = when(op("not", narrow) if covers else TRUE, (ir.Barrier(),) if shared and body.ranges else ())
        whole = gathering.around(grid.around((*body.code, *again)), grid.sides, body.block, code, shared)
        whole = (*of_block.sliced(body.prologue, grid.sides, code), *scratch.sliced(whole, grid.sides, code))
        launch = ir.Launch(name, grid.sides, body.block, whole, tuple(shared), occupy=body.occupy)
        aligned = {tile.aligned: all_of(dict.fromkeys(tile.alignments))} if tile else {}
        code += with_versions(launch, covers, narrow, aligned) if has_versions else (launch,)
        return (*code, *gathering.second(f"{name}_totals", grid.sides))


@contextlib.contextmanager
def _refusing(verb: str, loop: Loop) -> Iterator[None]:
    try:
        yield
    except Untileable as why:
        raise ScheduleError(f"`{verb}` cannot be applied to loop {loop.label}, because {why}") from None
