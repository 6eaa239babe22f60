"""Splits a loop at a pivot, where only the iteration at that point keeps the others in order."""

from __future__ import annotations

from collections.abc import Sequence as Seq
from dataclasses import replace

from polymagic.schedule.parallelism import is_parallel
from polymagic.schedule.tree import Band, Row, Sequence, Tree, members, remaining, sequence, with_rows
from polymagic.scop.model import Statement


def split(tree: Tree, outer: Seq[Row] = ()) -> Tree:
    """A band gets phases, before, at and after an outer loop's counter, if that makes it all parallel."""
    if isinstance(tree, Sequence):
        return sequence(split(part, outer) for part in tree.parts)
    if not isinstance(tree, Band) or is_parallel(tree):
        return tree
    for pivot in outer[-1:]:
        phases = [_phase(row, pivot, members(tree)) for row in tree.rows]
        left = remaining(tree.dependences, phases)
        if all(row.parallel for row in with_rows(tree.rows, left)):
            return Band(tuple(phases), Band(with_rows(tree.rows, left), tree.child, left), tree.dependences)
    return replace(tree, child=split(tree.child, (*outer, *tree.rows)))


def _phase(row: Row, pivot: Row, statements: Seq[Statement]) -> Row:
    of = {}
    for s in statements:
        own, point = row.of[s], pivot.of[s]
        of[s] = own.ge_set(point).indicator_function().add(own.gt_set(point).indicator_function()).coalesce()
    return Row(f"{row.name}_phase", of, row.source)
