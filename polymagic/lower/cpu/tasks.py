"""Cuts bands into tasks for the cores: blocks of a parallel band, or the tiles of a wavefront."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, ceil_div, const, dense, named, op, product, total
from polymagic.ir.types import I64
from polymagic.lower.cpu import sweeps
from polymagic.lower.cpu.panels import Panels
from polymagic.lower.cpu.points import Points, Shape
from polymagic.lower.cpu.processor import THREADS
from polymagic.lower.host import Storage
from polymagic.lower.spread import Part, Spread, hand_off, unravel
from polymagic.lower.tiles.space import Space, Untileable
from polymagic.lower.tiles.stages import SHORT, Outline
from polymagic.lower.totals import Copies, Totals, element, put
from polymagic.schedule.parallelism import has_parallelism, is_parallel, wave
from polymagic.schedule.tree import Band, Row, Sequence, Tree, has_long_loops, members, sequence
from polymagic.scop.model import Statement

_TASKS_EACH = 4


@dataclass
class Tasks:
    storage: Storage
    points: Points
    ambitious: bool

    def spread(self, tree: Tree, outer: tuple[Row, ...]) -> Tree:
        """The tree that the leading thread runs."""
        if isinstance(tree, Sequence):
            return sequence(self.spread(part, outer) for part in tree.parts)
        if not (isinstance(tree, Band) and has_parallelism(tree)):
            return self.points.within_thread(tree, outer)
        if is_parallel(tree):
            tree = _brief_rows_last(tree)
            rows = [row for row in tree.rows if row.is_free]
            share = self._reduction if tree.reductions else self._blocks
            return hand_off(members(tree), outer, rows, lambda spread: share(tree, spread))
        if has_parallelism(tree.child):
            if self.ambitious and (found := sweeps.find(tree)):
                trees = [self.points.within_thread(part, (*outer, found.time)) for part in found.parts]
                write = functools.partial(
                    sweeps.code, found, trees, storage=self.storage, processor=self.points.processor
                )
                return hand_off(members(tree), outer, (found.time, found.space), write, shear=False)
            rows = [replace(row, atomic=True) for row in tree.rows]
            return Band(tuple(rows), self.spread(tree.child, (*outer, *rows)))
        return self._wavefront(tree, outer)

    def _blocks(self, band: Band, spread: Spread) -> ir.Block:
        sequential = [row for row in band.rows if not row.parallel]
        if self.ambitious and len(spread.rows) > 1 and (sequential or has_long_loops(band.child)):
            with contextlib.suppress(Untileable):
                return self._panels(replace(band, rows=tuple(sequential)), spread)
        tree, shapes = self.points.tiled(replace(band, rows=(*spread.rows, *sequential)), spread.outer)
        return self.cut(tree, shapes, spread)

    def cut(self, tree: Tree, shapes: dict[Row, Shape], spread: Spread) -> ir.Block:
        code: list[ir.Stmt] = []
        task = ir.Var("task", I64)
        count, body = self._cut(tree, shapes, spread, task, code)
        return (*code, ir.Tasks(task, count, body(self.storage.bodies)))

    def _panels(self, inside: Band, spread: Spread) -> ir.Block:
        """Vectors lie along the row that walks the results most closely."""
        scop, statements = self.points.scop, members(inside)
        if any(
            isinstance(a.storage, ir.Array) and a.storage in scop.private
            for s in statements
            for a in s.accesses
        ):
            raise Untileable
        space = Space(spread.domains, spread.context, spread.native)
        outline = Outline(space, spread.rows, inside, self.storage.bodies, set())
        results = [r for each in outline.references.values() for r in each if r.writes and r.regular]
        long = [row for row in spread.rows if (spread.sides[row].most or SHORT) >= SHORT]
        long.sort(key=lambda row: sum(space.counter(row) in r.parts[-1][2].atoms() for r in results))
        for x, y in itertools.permutations(reversed(long), 2):
            with contextlib.suppress(Untileable):
                return Panels(outline, spread, x, y, scop.private, self.points.processor).code()
        raise Untileable

    def _reduction(self, band: Band, spread: Spread) -> ir.Block:
        """Each worker takes every so-manyth task. Their parts are added in order, so runs agree."""
        tree, shapes = self.points.reducing(replace(band, rows=tuple(spread.rows)), spread.outer)
        code: list[ir.Stmt] = []
        task, worker = ir.Var("task", I64), ir.Var("worker", I64)
        count, body = self._cut(tree, shapes, spread, task, code)
        totals = Totals(
            band.reductions, self.storage, (ir.For(task, ZERO, count, body(self.storage.bodies)),)
        )
        most = op("min", count, op("mul", THREADS, 1 if totals.scattered else _TASKS_EACH))
        copies = Copies(
            totals, totals.scattered, most, product(side.extent for side in spread.sides.values())
        )
        code += copies.setup
        stores, sums = list[ir.Stmt](), list[ir.Stmt]()
        for var, (_, reduction) in totals.single.items():
            code.append(
                ir.Declare(parts := dense(f"{var.name}_parts", var.type, [copies.workers]), zeroed=False)
            )
            stores.append(put(element(parts, worker), var))
            sums.append(ir.Assign(var, reduction.combine(var, element(parts, worker))))
        own = ir.For(task, worker, count, body(totals.bodies), copies.workers)
        code.append(ir.Tasks(worker, copies.workers, (*totals.start(), *copies.start(worker), own, *stores)))
        code += (*totals.start(), ir.For(worker, ZERO, copies.workers, tuple(sums)), *totals.finish())
        return (*code, *copies.finish())

    def _cut(
        self, tree: Tree, shapes: dict[Row, Shape], spread: Spread, task: ir.Var, code: list[ir.Stmt]
    ) -> tuple[ir.Expr, Callable[[Mapping[Statement, ir.Instance]], ir.Block]]:
        """The number of tasks once `code` has run, and what gives one task's code from the statements'."""
        sides = spread.sides
        sizes: dict[Row, ir.Expr] = {}
        for row, shape in reversed(shapes.items()):
            inner = product(op("min", size, sides[other].extent) for other, size in sizes.items())
            sizes[row] = named(f"{row.name}_block", _block_size(shape, sides[row].extent, inner), code)
        counts = [
            named(f"{row.name}_blocks", ceil_div(sides[row].extent, sizes[row]), code) for row in shapes
        ]
        body: list[ir.Stmt] = []
        parts: dict[Row, Part] = {}
        for row, block in zip(shapes, unravel(task, counts), strict=True):
            start = named(
                f"{row.name}_start", op("add", sides[row].first, op("mul", block, sizes[row])), body
            )
            stop = op("min", op("add", start, sizes[row]), sides[row].stop)
            parts[row] = start, named(f"{row.name}_stop", stop, body)

        def write(bodies: Mapping[Statement, ir.Instance]) -> ir.Block:
            inside = spread.code(tree, bodies, parts)
            return (*body, *self.storage.private(inside), *inside)

        return product(counts), write

    def _wavefront(self, band: Band, outer: tuple[Row, ...]) -> Tree:
        """The tiles on one diagonal are independent."""
        statements = members(band)
        sizes, points = self.points.skewed(band, outer)
        tiles = [row.tiles(size) for row, size in sizes.items()]
        front = replace(wave(tiles, statements), atomic=True)

        def write(spread: Spread) -> ir.Block:
            task = ir.Var("task", I64)
            counts = [side.extent for side in spread.sides.values()]
            steps = zip(spread.sides.values(), unravel(task, counts), strict=True)
            others = [op("add", side.first, step) for side, step in steps]
            body: list[ir.Stmt] = []
            parts: dict[Row, Part] = {}
            for (row, size), tile in zip(
                sizes.items(), (op("sub", spread.counters[-1], total(others)), *others), strict=True
            ):
                start = named(f"{row.name}_start", op("mul", tile, size), body)
                parts[row] = start, op("add", start, size)
            inside = spread.tile(points, self.storage.bodies, parts)
            return (ir.Tasks(task, product(counts), (*body, *self.storage.private(inside), *inside)),)

        return Band((front,), hand_off(statements, (*outer, front), tiles[1:], write, shear=False))


def _brief_rows_last(band: Band) -> Band:
    """They leave the band, so that they neither make tasks nor stand in the way of vectors."""
    brief = [row for row in band.rows if row.length(members(band)) <= ir.BRIEF]
    rest = [row for row in band.rows if row not in brief]
    if band.reductions or not (brief and rest and all(row.parallel for row in rest)):
        return band
    inside = Band(tuple(replace(row, parallel=False) for row in brief), band.child, band.dependences)
    return band if has_long_loops(inside) else Band(tuple(rest), inside, band.dependences)


def _block_size(shape: Shape, extent: ir.Expr, inner: ir.Expr) -> ir.Expr:
    """As large as the shape allows, yet small enough that each thread gets its share of blocks."""
    size: ir.Expr = const(shape.most)
    if shape.shares:
        even = ceil_div(extent, op("mul", THREADS, shape.shares))
        size = op("min", size, op("max", even, ceil_div(const(shape.least), inner)))
    return op("mul", ceil_div(size, shape.multiple), shape.multiple)
