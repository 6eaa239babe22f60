"""Cuts bands into tasks for the cores: blocks of a parallel band, or the tiles of a wavefront."""

from __future__ import annotations

from dataclasses import dataclass, replace

from polymagic.loops import ir
from polymagic.loops.operations import ceil_div, const, op, product
from polymagic.loops.types import I64
from polymagic.mapping.cpu.points import Points, Shape
from polymagic.mapping.host import Mapped, Storage
from polymagic.mapping.spread import Axis, Spread, hand_off, unravel
from polymagic.model.nest import Nest
from polymagic.schedule.parallelism import has_parallelism, is_parallel, wave
from polymagic.schedule.tree import Band, Row, Sequence, Tree, members, sequence

THREADS = ir.Op("threads", (), I64)


@dataclass
class Tasks:
    nest: Nest
    storage: Storage
    mapped: Mapped
    vector_bytes: int

    def spread(self, tree: Tree, outer: tuple[Row, ...]) -> Tree:
        """The tree that the leading thread runs."""
        if isinstance(tree, Sequence):
            return sequence(self.spread(part, outer) for part in tree.parts)
        if not (isinstance(tree, Band) and has_parallelism(tree)):
            return self._points().within_thread(tree, outer)
        if is_parallel(tree):
            rows = [row for row in tree.rows if row.parallel]
            return hand_off(members(tree), outer, rows, lambda spread: self._blocks(tree, spread))
        if has_parallelism(tree.child):
            rows = [replace(row, atomic=True) for row in tree.rows]
            return Band(tuple(rows), self.spread(tree.child, (*outer, *rows)))
        return self._wavefront(tree, outer)

    def _points(self) -> Points:
        return Points(self.nest, self.mapped, self.vector_bytes)

    def _blocks(self, band: Band, spread: Spread) -> ir.Block:
        sequential = [row for row in band.rows if not row.parallel]
        band = replace(band, rows=(*(axis.row for axis in spread.axes), *sequential))
        tree, shapes = self._points().tiled(band, spread.outer)
        axes = {axis.row: axis for axis in spread.axes}
        code: list[ir.Stmt] = []
        sizes: dict[Row, ir.Expr] = {}
        for row, shape in reversed(shapes.items()):
            inner = product(op("min", size, axes[other].extent) for other, size in sizes.items())
            sizes[row] = _named(f"{row.name}_block", _block_size(shape, axes[row], inner), code)
            self.mapped.give(row.source, "threads")
        counts = [
            _named(f"{row.name}_blocks", ceil_div(axes[row].extent, sizes[row]), code) for row in shapes
        ]
        task = ir.Var("task", I64)
        body: list[ir.Stmt] = []
        parts = {}
        for row, block in zip(shapes, unravel(task, counts), strict=True):
            start = _named(
                f"{row.name}_start", op("add", axes[row].first, op("mul", block, sizes[row])), body
            )
            parts[row] = (
                start,
                _named(f"{row.name}_stop", op("min", op("add", start, sizes[row]), axes[row].stop), body),
            )
        inside = spread.code(tree, self.storage.bodies, [parts[axis.row] for axis in spread.axes])
        return (*code, ir.Tasks(task, product(counts), (*body, *self.storage.private(inside), *inside)))

    def _wavefront(self, band: Band, outer: tuple[Row, ...]) -> Tree:
        """The tiles on one diagonal are independent."""
        statements = members(band)
        tiles, points = self._points().skewed(band, outer)
        front = replace(wave(tiles, statements), atomic=True)

        def write(spread: Spread) -> ir.Block:
            task = ir.Var("task", I64)
            counts = [axis.extent for axis in spread.axes]
            body: list[ir.Stmt] = []
            positions = zip(spread.axes, unravel(task, counts), strict=True)
            parts = [(_named(axis.row.name, op("add", axis.first, k), body), None) for axis, k in positions]
            inside = spread.code(points, self.storage.bodies, parts)
            return (ir.Tasks(task, product(counts), (*body, *self.storage.private(inside), *inside)),)

        for row in band.rows:
            self.mapped.give(row.source, "wavefront of tiles")
        return Band((front,), hand_off(statements, (*outer, front), tiles[1:], write))


def _named(name: str, value: ir.Expr, code: list[ir.Stmt]) -> ir.Expr:
    if isinstance(value, ir.Const | ir.Var):
        return value
    code.append(ir.Assign(var := ir.Var(name, I64), value))
    return var


def _block_size(shape: Shape, axis: Axis, inner: ir.Expr) -> ir.Expr:
    """As large as the shape allows, yet small enough that each thread gets its share of blocks."""
    size: ir.Expr = const(shape.most)
    if shape.shares:
        even = ceil_div(axis.extent, op("mul", THREADS, shape.shares))
        size = op("min", size, op("max", even, ceil_div(const(shape.least), inner)))
    return op("mul", ceil_div(size, shape.multiple), shape.multiple)
