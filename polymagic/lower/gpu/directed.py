"""Carries out `map`, which puts loops on blocks and threads one by one, as MLIR's attributes do.

The kernel is built from the source's loops and not from the schedule tree, since those need not be affine.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Set

from polymagic.ir import nodes as ir
from polymagic.ir.liveness import NOTHING, Liveness, exposed, kernel_arguments
from polymagic.ir.operations import (
    ONE,
    TRUE,
    ZERO,
    all_of,
    const,
    evaluate,
    named,
    op,
    product,
    reach,
    total,
)
from polymagic.ir.traverse import (
    assigned,
    contains,
    exits,
    may_fail,
    mentioned,
    rebuild,
    rewrite,
    statements,
    stored,
)
from polymagic.ir.types import I64
from polymagic.lower.gpu.grid import MOST_BLOCKS, place
from polymagic.lower.gpu.placement import LoweredKernels, Placement
from polymagic.lower.gpu.scratch import Scratch
from polymagic.lower.gpu.trips import Counted, Trips
from polymagic.machine.gpu import BLOCK, Limits
from polymagic.schedule.script import labels
from polymagic.schedule.steps import Step
from polymagic.scop.budget import GaveUp
from polymagic.scop.conflicts import Finding, examine
from polymagic.scop.regions import Model, Region

_THREADS = ("thread.x", "thread.y", "thread.z")
# For a block loop whose count only the kernel can work out.
_SOME_BLOCKS = 64


def lower(
    model: Model,
    region: Region,
    places: Mapping[ir.SourceLoop, str],
    limits: Limits,
    name: str,
    note: Callable[[str], None],
) -> LoweredKernels:
    """One kernel with loops in these `places`, or the original order if they may not be parallel."""
    kernel = Directed(region, places, Trips(model.function), limits)
    unclaimed = (loop for loop in kernel.kept if loop.source not in model.requests.claimed)
    findings = {loop.source: examine(loop, region, model.function) for loop in unclaimed}
    if why := _doubt(model, findings):
        note(f"they run in their original order, because {why}")
        ran = f"the loops at line {region.loop.source.span.line} ran in their original order"
        return LoweredKernels((ir.Fallback((region.loop,), (), (), lambda _: f"{ran}, because {why}"),))
    for loop in statements((region.loop,)):
        if isinstance(loop, ir.While) and (source := loop.source) in places and loop not in kernel.kept:
            cause = "its axis is taken, it reduces, or it is not perfectly nested"
            note(f"loop {source.name} runs in order, not on {places[source]}, because {cause}")
    code, placement = kernel.launch(name, findings)
    return LoweredKernels(code, placements=[placement])


def _doubt(model: Model, findings: Mapping[ir.SourceLoop, Finding]) -> str:
    """Why the mapping of these loops may not run, and the step that would let it."""
    if not (doubted := [loop for loop, finding in findings.items() if not finding.proved]):
        return ""
    first = next((loop for loop in doubted if findings[loop].conflict), doubted[0])
    conflict, names = findings[first].conflict, labels(model.function)
    what = f"conflict: {conflict}" if conflict else "are not proved to be independent"
    step = Step("assume_parallel", tuple(dict.fromkeys((names[loop], None) for loop in doubted)))
    return (
        f"the iterations of loop {first.name} {what}; "
        f"if they are independent for your data, the schedule `{step}` accepts the mapping"
    )


class Directed:
    """The kernel for one region. `kept` has the loops that are spread, with their counts."""

    def __init__(
        self, region: Region, places: Mapping[ir.SourceLoop, str], trips: Trips, limits: Limits
    ) -> None:
        self._region, self._places, self._trips, self._limits = region, places, trips, limits
        self.kept: dict[ir.While, Counted] = {}
        self._sizes = {axis: ir.Var("threads", I64) for axis in _THREADS}
        self._shared: list[ir.Array] = []
        self._liveness = Liveness()
        self._liveness.before((region.loop,), NOTHING)
        if region.results or region.loop not in trips.loops:
            raise GaveUp("a reduction must keep its order")
        self._body = self._spread(region.loop, set())
        for array in Scratch(self._body).arrays:
            raise GaveUp(f"`{array.name}` is too large for a thread, or has no fixed size")

    def launch(self, name: str, findings: Mapping[ir.SourceLoop, Finding]) -> tuple[ir.Block, Placement]:
        block = self._block()
        known: dict[ir.Expr, ir.Expr] = {}
        for axis, size in zip(_THREADS, block, strict=True):
            known |= {self._sizes[axis]: const(size), **({place(axis): ZERO} if size == 1 else {})}

        def rule(node: ir.Node) -> ir.Node | ir.Block:
            if isinstance(node, ir.If) and node.cond == TRUE:
                return node.then
            if isinstance(node, ir.For) and node.source and node.source in findings:
                return (*findings[node.source].checks, node)
            return known.get(node, node) if isinstance(node, ir.Var | ir.Op) else node

        code: list[ir.Stmt] = []
        launch = ir.Launch(name, self._grid(code), block, rewrite(self._body, rule), tuple(self._shared))
        written = stored(launch.body)
        arrays = (storage for storage in kernel_arguments(launch) if isinstance(storage, ir.Array))
        needs = (ir.Need(array, "device", *reach(array), TRUE, array in written) for array in arrays)
        sources = {loop.source: self._places[loop.source] for loop in self.kept}
        placement = Placement(
            name, self._region, tuple(self._region.scop.statements), (), (), block, launch.body, sources
        )
        return (*code, *needs, launch), placement

    def _is_free(self, stmt: ir.Stmt, used: Set[str]) -> bool:
        """Whether it is a loop that asks for an axis which no loop around it has, and carries no scalar."""
        if not isinstance(stmt, ir.While) or self._places.get(stmt.source) in (None, *used):
            return False
        loop = self._trips.loops.get(stmt)
        return loop is not None and assigned(loop.body).isdisjoint(exposed(loop.body))

    def _spread(self, stmt: ir.While, used: set[str]) -> ir.Block:
        """Spread a loop's iterations over its axis of the grid.

        Each block or thread takes the iteration at its place if there is one, and then strides.
        """
        loop = self.kept[stmt] = self._trips.loops[stmt]
        axis = self._places[stmt.source]
        used.add(axis)
        step = self._sizes.get(axis) or place(axis.replace("block", "grid"))
        trip = ir.Var(f"{loop.counter.name}_trip", I64)
        counter = ir.Assign(loop.counter, op("add", loop.start, op("mul", trip, loop.step)))
        body = (counter, *self._inside(loop.body, used))
        return (ir.For(trip, place(axis), loop.trips, body, step, stmt.source),)

    def _inside(self, body: ir.Block, used: set[str]) -> ir.Block:
        """The code for the body of a loop that is spread.

        A perfect nest adds an axis with no barrier, since what stands around it is safe to repeat.
        """
        work = [stmt for stmt in body if not isinstance(stmt, ir.Assign | ir.Check)]
        rest = tuple(stmt for stmt in body if stmt not in work)
        if len(work) == 1 and self._is_free(work[0], used) and stored(body).isdisjoint(mentioned(rest)):
            (inner,) = work
            assert isinstance(inner, ir.While)
            at = body.index(inner)
            return (*body[:at], *self._spread(inner, used), *body[at + 1 :])
        if used.isdisjoint(_THREADS) and any(map(self._is_for_threads, statements(body))):
            return tuple(self._together(body))
        return (ir.Instance("source", body),)

    def _is_for_threads(self, stmt: ir.Stmt) -> bool:
        return (
            isinstance(stmt, ir.While)
            and self._places.get(stmt.source) in _THREADS
            and self._is_free(stmt, set())
        )

    def _needs_one_thread(self, stmt: ir.Stmt) -> bool:
        """Whether it writes memory, and the other threads need nothing else of it."""
        whole = (stmt,)
        return (
            contains(whole, ir.Store)
            and not any(self._is_for_threads(s) or isinstance(s, ir.Declare) for s in statements(whole))
            and not exits(whole)
            and assigned(whole).isdisjoint(self._liveness.after[stmt])
        )

    def _together(self, block: ir.Block) -> Iterator[ir.Stmt]:
        """Code of a whole block. All its threads compute the scalars, and so agree on every branch."""
        for stmt in block:
            used = {"block.x", "block.y", "block.z"}
            if isinstance(stmt, ir.While) and self._is_for_threads(stmt):
                code = self._spread(stmt, used)
            elif self._needs_one_thread(stmt):
                code = (ir.Instance("source", (stmt,)),)
            elif isinstance(stmt, ir.Declare):
                code = self._share(stmt.array)
            else:
                yield rebuild(stmt, block=lambda inner: tuple(self._together(inner)))
                continue
            first = all_of(op("eq", place(axis), 0) for axis in _THREADS if axis not in used)
            yield from (ir.Barrier(), ir.If(first, code), ir.Barrier())

    def _share(self, array: ir.Array) -> ir.Block:
        self._shared.append(array)
        size = evaluate(total(op("mul", product(a.shape), a.type.size) for a in self._shared), {})
        if size is None or not 0 < size <= self._limits.shared_bytes:
            raise GaveUp(f"`{array.name}` is too large for shared memory, or has no fixed size")
        element = ir.Var("e", I64)
        clear = ir.Store(array, (element,), const(0, array.type), checked=False)
        return (ir.For(element, ZERO, product(array.shape), (clear,), bounded=True),)

    def _on(self, axis: str) -> list[Counted]:
        return [loop for stmt, loop in self.kept.items() if self._places.get(stmt.source) == axis]

    def _block(self) -> tuple[int, int, int]:
        """Choose the sides of the block.

        Axes get their bounds, within the limits. Those with none share the rest of a usual block.
        """
        bounds = [[self._trips.most(loop) for loop in self._on(axis)] for axis in _THREADS]
        sizes = [1, 1, 1]
        for d, found in enumerate(bounds):
            most = max([1, *filter(None, found)])
            sizes[d] = min(most, self._limits.block[d], self._limits.threads // math.prod(sizes))
        unbounded = [d for d, found in enumerate(bounds) if None in found]
        for d in unbounded:
            room = BLOCK // (math.prod(sizes) // sizes[d])
            limit = self._limits.block[d] if d == unbounded[-1] else self._limits.warp
            sizes[d] = max(sizes[d], min(room, limit))
        return sizes[0], sizes[1], sizes[2]

    def _grid(self, code: list[ir.Stmt]) -> tuple[ir.Expr, ...]:
        grid = [ONE, ONE, ONE]
        allowed: ir.Expr = const(MOST_BLOCKS)
        for d, side in enumerate("xyz"):
            for loop in self._on(f"block.{side}"):
                count = loop.trips
                if may_fail(count) or not mentioned(count).isdisjoint(assigned((self._region.loop,))):
                    count = const(min(self._trips.most(loop) or _SOME_BLOCKS, MOST_BLOCKS))
                count = op("min", op("max", count, 0), op("min", allowed, self._limits.grid[d]))
                grid[d] = named(f"grid_{side}", count, code)
                allowed = op("floordiv", allowed, op("max", grid[d], 1))
        return tuple(grid)
