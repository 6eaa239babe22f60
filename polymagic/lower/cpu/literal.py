"""Runs the loops in the very order that the user gave. The outermost parallel ones become tasks."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace

from polymagic.ir import nodes as ir
from polymagic.lower.cpu.jam import can_interleave, can_vectorize
from polymagic.lower.cpu.points import Shape
from polymagic.lower.cpu.tasks import Tasks
from polymagic.lower.cpu.traits import has_loops, task_length
from polymagic.lower.spread import hand_off
from polymagic.schedule.parallelism import wave
from polymagic.schedule.tree import Band, OneThread, Row, Sequence, Tree, members, sequence

_LONGEST_TASK, _SHORT_TILE = 1 << 16, 4096


@dataclass
class Literal:
    tasks: Tasks

    def spread(self, tree: Tree, outer: tuple[Row, ...]) -> Tree:
        if isinstance(tree, Sequence):
            return sequence(self.spread(part, outer) for part in tree.parts)
        if not isinstance(tree, Band):
            return self._inside(tree)
        first, statements = tree.rows[0], members(tree)
        if first.parallel:
            return self._shared(tree, outer)
        if len(tree.rows) > 1:
            front = replace(wave(tree.rows, statements), atomic=True)
            others = tuple(replace(row, parallel=True) for row in tree.rows[1:])
            return Band((front,), self._shared(Band(others, tree.child), (*outer, front)))
        loop = replace(self._row(first, tree), atomic=True)
        return Band((loop,), self.spread(tree.child, (*outer, loop)))

    def _shared(self, band: Band, outer: tuple[Row, ...]) -> Tree:
        """A task is one tile, or else a part of the first loop."""
        first, statements = band.rows[0], members(band)
        shapes = dict.fromkeys(itertools.takewhile(lambda row: row.is_tile, band.rows), Shape(1))
        if not shapes:
            least = 1 if len(band.rows) > 1 or has_loops(band.child) else task_length(statements)
            shapes = {first: Shape(_LONGEST_TASK, first.wish.points or 1, 8, least)}
        inside = self._inside(band)
        return hand_off(
            statements,
            outer,
            list(shapes),
            lambda spread: self.tasks.cut(inside, shapes, spread),
            shear=False,
        )

    def _inside(self, tree: Tree) -> Tree:
        match tree:
            case Sequence(parts):
                return sequence(map(self._inside, parts))
            case OneThread(child):
                return OneThread(self._inside(child))
            case Band(rows, child):
                return Band(tuple(self._row(row, tree) for row in rows), self._inside(child))
        return tree

    def _row(self, row: Row, band: Band) -> Row:
        """The iterations that a thread has of the last parallel loop are the lanes of a vector."""
        points = self.tasks.points
        loop = points.finished(row, band, bounded=0 < row.wish.tile <= _SHORT_TILE and row is band.rows[-1])
        code = tuple(stmt for s in members(band) for stmt in points.bodies[s].body)
        if row.wish.points < 2 or not (loop.parallel and can_interleave(code)):
            return loop
        return replace(loop, jam=ir.Jam(row.wish.points, row is band.rows[-1] and can_vectorize(code)))
