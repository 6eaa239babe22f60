"""Brings out the parallelism of a band whose rows are all sequential as they stand."""

from __future__ import annotations

import functools
from collections.abc import Sequence as Seq

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.traverse import contains
from polymagic.schedule.distribution import regroup
from polymagic.schedule.tree import Band, Leaf, OneThread, Row, Sequence, Tree, children, members, remaining
from polymagic.scop.model import Statement


def is_parallel(band: Band) -> bool:
    return any(row.is_free for row in band.rows)


def has_parallelism(tree: Tree) -> bool:
    """Whether some band in it can be spread over threads, if only as a wavefront."""
    if isinstance(tree, Band) and (is_parallel(tree) or len(tree.rows) > 1):
        return True
    return not isinstance(tree, OneThread) and any(map(has_parallelism, children(tree)))


def wave(rows: Seq[Row], statements: Seq[Statement]) -> Row:
    """The sum of a band's rows. Two instances that depend on each other, and differ in any of the
    rows, differ in this."""
    return Row("wave", {s: functools.reduce(isl.PwAff.add, (row.of[s] for row in rows)) for s in statements})


def expose(band: Band) -> Band:
    """A sequential row of the band's, with the others inside it: one that frees them, or their sum."""
    statements = members(band)
    for first in band.rows:
        others = [row for row in band.rows if row is not first]
        inside = regroup(others, band.child, remaining(band.dependences, [first]))
        parts = inside.parts if isinstance(inside, Sequence) else (inside,)
        if all(row.parallel for part in parts if isinstance(part, Band) for row in part.rows):
            return Band((first,), inside, band.dependences)
    front = wave(band.rows, statements)
    return Band(
        (front,), regroup(band.rows[1:], band.child, remaining(band.dependences, [front])), band.dependences
    )


def critical_path(tree: Tree, outer: int = 0) -> tuple[int, int]:
    """As powers of the problem's size: the longest chain of instances, and the number of joins."""
    if isinstance(tree, Band):
        free = sum(row.is_free for row in tree.rows)
        if free or (len(tree.rows) > 1 and not has_parallelism(tree.child)):
            return max(map(_depth, members(tree))) - (free or len(tree.rows) - 1), outer + (not free)
        return critical_path(tree.child, outer + len(tree.rows))
    if isinstance(tree, Leaf | OneThread):
        return max(map(_depth, members(tree))), outer
    return max(critical_path(child, outer) for child in children(tree))


def _depth(statement: Statement) -> int:
    return len(statement.loops) + contains(statement.body, ir.For, ir.While)
