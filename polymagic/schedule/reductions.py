"""Frees the bands that only their reductions keep in order."""

from __future__ import annotations

import itertools
from collections.abc import Sequence as Seq
from dataclasses import replace

from polymagic.schedule.parallelism import has_parallelism, is_parallel
from polymagic.schedule.source import arrange, shared_rows
from polymagic.schedule.tree import Band, Row, Sequence, Tree, among, members, remaining, sequence, with_rows
from polymagic.scop.model import Dependence, Scop, Statement, iterations, tuple_of
from polymagic.scop.reductions import is_crowded, most_images, shared_by

# These are not worth sharing among threads.
_FEW_ITERATIONS = 256


def relaxed(scop: Scop, tree: Tree, deep: bool, depth: int = 0) -> Tree:
    """For a tree of the source's own loops. A row that is freed `reduces`."""
    if isinstance(tree, Sequence):
        return sequence(relaxed(scop, part, deep, depth) for part in tree.parts)
    if not isinstance(tree, Band):
        return tree
    statements = [s for s in scop.statements if s in members(tree)]
    totals = {
        storage: reduction
        for storage, reduction in shared_by(statements, scop.fast_math).items()
        if any(d.storage is storage for d in tree.dependences) and storage not in scop.private
        if not has_parallelism(tree) or is_crowded(storage, statements, depth)
    }
    others = [d for d in tree.dependences if d.storage not in totals]
    if totals and (rows := _freed(scop, statements, others, depth)):
        strict = with_rows(rows, tree.dependences)
        rows = tuple(
            replace(row, reduces=loose.parallel and not row.parallel)
            for row, loose in zip(strict, rows, strict=True)
        )
        if _count([row for row in rows if row.reduces], statements, depth) > _FEW_ITERATIONS:
            left = among(remaining(tree.dependences, rows), statements)
            return Band(
                rows, arrange(statements, depth + len(rows), left, scop.units, deep), tree.dependences, totals
            )
    if has_parallelism(tree) and (is_parallel(tree) or not has_parallelism(tree.child)):
        return tree
    return replace(tree, child=relaxed(scop, tree.child, deep, depth + len(tree.rows)))


def _freed(scop: Scop, statements: Seq[Statement], others: Seq[Dependence], depth: int) -> tuple[Row, ...]:
    """The leading rows that all these statements share, and that the other dependences leave parallel."""
    rows = shared_rows(statements, depth, others, scop.units)
    return tuple(itertools.takewhile(lambda row: row.parallel, rows))


def _count(rows: Seq[Row], statements: Seq[Statement], depth: int) -> float:
    """The most iterations that some rows have within one of the loops around them."""
    images = (
        tuple_of(s.domain, [row.of[s] for row in rows]).apply_domain(iterations(s, depth)) for s in statements
    )
    return most_images(images)
