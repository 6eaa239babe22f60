"""The code with which all threads of a block copy a buffer in and out, along the rows of global memory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from collections.abc import Sequence as Seq
from dataclasses import replace

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import FALSE, TRUE, const, dense, op
from polymagic.ir.polynomial import Poly
from polymagic.ir.relocation import Place
from polymagic.ir.structure import when
from polymagic.ir.traverse import substitute
from polymagic.ir.types import I64
from polymagic.lower.promotion import Cell, Footprint, Layout, copy_in, copy_out
from polymagic.lower.spread import unravel
from polymagic.schedule.footprints.buffers import Buffer
from polymagic.schedule.footprints.references import Reference
from polymagic.schedule.footprints.space import Space, joined

Origins = Mapping[ir.Var, Poly]


class Copier:
    """Copies one buffer between global and shared memory, by way of each thread's registers.

    `origins` has the first iteration of the tile for each counter that varies in it, and `tile` is the
    condition that they lie within. With two buffers, `turn` says which. `aligned` is the kernel's switch."""

    def __init__(
        self,
        buffer: Buffer,
        space: Space,
        origins: Origins,
        tile: isl.Set,
        thread: ir.Expr,
        aligned: ir.Var,
        turn: ir.Var | None,
    ) -> None:
        self.buffer, self._origins, self._thread, self._aligned = buffer, origins, thread, aligned
        group = self.group = buffer.group
        self.array = dense(
            f"{group.array.name}_tile", group.array.type, [const(buffer.cells * (2 if turn else 1))]
        )
        start = Poly.of(turn) * buffer.cells if turn else Poly()
        self._layout = Layout(self.array, [Poly.of(pitch) for pitch in buffer.pitches], start)
        count = buffer.rounds(buffer.width) * buffer.width
        self.registers = [ir.Var(f"{group.array.name}_next", group.array.type) for _ in range(count)]
        # Where the current pass starts, if the box takes several.
        self._first = ir.Var("cell", I64) if buffer.in_passes else None
        self._cell = cell = [space.variable("cell") for _ in buffer.extents]
        self._corner = [space.variable("corner") for _ in buffer.extents]

        def cells(references: Seq[Reference], writes: bool = False) -> isl.Set:
            found = group.cells(cell, references, writes)
            return space.exists(found.intersect(tile) if buffer.exact else found, origins)

        # An element that may keep its value has to come in, since it will go out again.
        read = [reference for reference in group.references if not reference.overwrites]
        written = [reference for reference in group.references if reference.writes]
        needed = cells(read) if read else None
        self._footprint = Footprint(
            group.array,
            group.subscripts(cell),
            FALSE if needed is None else space.holds(needed),
            space.holds(cells(written, True)) if written else FALSE,
        )
        self.reads_ahead = buffer.exact and needed is not None
        self._full = None
        if needed is not None and not buffer.exact:
            sides = zip(cell, self._corner, buffer.extents, strict=True)
            box = isl.Set("{ : }")
            for each, corner, extent in sides:
                box = box.intersect(space.between(each, {corner: 1}, 0, extent - 1))
            self._full = op("not", space.possible(joined([box.subtract(needed)]), cell))

    def place(self, reference: Reference, offsets: Origins) -> Poly:
        """The cell that a reference has in the iteration that is these `offsets` past the origins."""
        triples = zip(self.group.dimensions, self.group.references[reference], self.buffer.lows, strict=True)
        return self._layout.offset(
            [
                sum((offsets[var] * factor for var, factor in d.form), Poly.of(at - low))
                for d, at, low in triples
            ]
        )

    def _corners(self, origins: Origins) -> list[Poly]:
        return [
            sum((origins[var] * factor for var, factor in dimension.form), Poly.of(low))
            for dimension, low in zip(self.group.dimensions, self.buffer.lows, strict=True)
        ]

    def _rounds(self, width: int) -> Iterator[tuple[ir.Expr, list[list[Poly]], list[ir.Var]]]:
        """For each of a thread's turns: whether it has one, its cells within the box, and their registers."""
        *outer, last = self.buffer.extents
        threads, across = self.buffer.usage.threads, last // width
        count, long = math.prod(outer) * across, [const(extent) for extent in outer if extent > 1]
        start = self._first or self._thread
        for turn in range(self.buffer.rounds(width)):
            number = Poly.of(start) + turn * threads
            if len(long) == 1 and threads % across == 0:
                # A thread stays in one column, which its addresses should show.
                rows = [Poly.of(op("floordiv", start, across)) + turn * threads // across]
                column = Poly.of(op("floormod", start, across))
            else:
                *rows, column = (
                    map(Poly.of, unravel(number.expr(), [*long, const(across)])) if long else [number]
                )
            cell = [rows.pop(0) if extent > 1 else Poly() for extent in outer]
            yield (
                op("lt", start, count - turn * threads)
                if self._first or (turn + 1) * threads > count
                else TRUE,
                [[*cell, column * width + k] for k in range(width)],
                self.registers[turn * width : (turn + 1) * width],
            )

    def _in_passes(self, code: ir.Block) -> ir.Block:
        if self._first is None:
            return code
        step, first = const(self.buffer.rounds(1) * self.buffer.usage.threads), ir.Var("cell", I64)
        stop, body = const(math.prod(self.buffer.extents)), substitute(code, {self._first: first})
        return (ir.For(first, self._thread, stop, body, step, bounded=True, unroll=1),)

    def copy_in(self) -> ir.Block:
        return self._in_passes((*self.fetch(), *self.stash()))

    def _either(self, code: Callable[[int], ir.Block]) -> ir.Block:
        return (
            code(1) if self.buffer.width == 1 else (ir.If(self._aligned, code(self.buffer.width), code(1)),)
        )

    def _cell_at(self, footprint: Footprint, corners: Seq[Poly], cell: Seq[Poly], home: Place) -> Cell:
        coordinates = (corner + each for corner, each in zip(corners, cell, strict=True))
        return footprint.cell(dict(zip(self._cell, coordinates, strict=True)), home)

    def fetch(self, ahead: Origins | None = None) -> ir.Block:
        """Load the buffer's cells from global memory to registers. What the kernel does not use is zero."""
        if self._footprint.needed == FALSE:
            return ()
        corners = self._corners({**self._origins, **(ahead or {})})

        def loads(width: int, footprint: Footprint) -> ir.Block:
            code: ir.Block = ()
            for active, cells, registers in self._rounds(width):
                run = [
                    self._cell_at(footprint, corners, *pair) for pair in zip(cells, registers, strict=True)
                ]
                code += when(active, copy_in(run, aligned=TRUE))
            return code

        if self._full is None:
            return loads(1, self._footprint)
        full = substitute(
            self._full, {var: each.expr() for var, each in zip(self._corner, corners, strict=True)}
        )
        whole = replace(self._footprint, needed=TRUE)
        return self._either(lambda width: when(full, loads(width, whole), loads(width, self._footprint)))

    def stash(self) -> ir.Block:
        """Store the fetched cells from the registers to shared memory."""

        def stores(width: int) -> ir.Block:
            code: ir.Block = ()
            for active, cells, registers in self._rounds(width):
                run = [
                    Cell(self._layout.home(*cell), var) for cell, var in zip(cells, registers, strict=True)
                ]
                code += when(
                    active, copy_out(run, aligned=TRUE if self.buffer.stores_packed(width) else FALSE)
                )
            return code

        return () if self._footprint.needed == FALSE else self._either(stores)

    def write_back(self) -> ir.Block:
        if self._footprint.written == FALSE:
            return ()
        corners, code = self._corners(self._origins), list[ir.Stmt]()
        for active, (cell,), _ in self._rounds(1):
            code += when(
                active, copy_out([self._cell_at(self._footprint, corners, cell, self._layout.home(*cell))])
            )
        return self._in_passes(tuple(code))
