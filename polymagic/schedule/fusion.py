"""Fuses neighbouring parallel bands whose iterations touch the same elements, which then move only once."""

from __future__ import annotations

from collections.abc import Sequence as Seq
from dataclasses import replace
from typing import TypeGuard

from polymagic.ir import nodes as ir
from polymagic.schedule.parallelism import is_parallel
from polymagic.schedule.tree import (
    Band,
    OneThread,
    Row,
    Sequence,
    Tree,
    among,
    bands,
    has_long_loops,
    members,
    remaining,
    respects,
    sequence,
    with_rows,
)
from polymagic.scop.model import Dependence, Statement, tuple_of


def fused(tree: Tree, dependences: Seq[Dependence], flat: bool) -> Tree:
    """`dependences` are those that enter the tree. With `flat`, bands with long loops inside stay apart."""
    if isinstance(tree, Band) and not is_parallel(tree):
        return replace(tree, child=fused(tree.child, remaining(tree.dependences, tree.rows), flat))
    if not isinstance(tree, Sequence):
        return tree
    parts: list[Tree] = []
    for part in tree.parts:
        if parts and (both := _pair(parts[-1], part, dependences, flat)):
            parts[-1] = both
        else:
            parts.append(fused(part, dependences, flat))
    return sequence(parts)


def rejoined(tree: Tree, dependences: Seq[Dependence]) -> Tree:
    """Innermost loops that were distributed and stayed sequential are one again, so their chains overlap."""
    if isinstance(tree, Band):
        return replace(tree, child=rejoined(tree.child, remaining(tree.dependences, tree.rows)))
    if isinstance(tree, OneThread):
        return OneThread(rejoined(tree.child, dependences))
    if not isinstance(tree, Sequence):
        return tree
    parts: list[Tree] = []
    for part in tree.parts:
        if parts and _is_chain(last := parts[-1]) and _is_chain(part):
            (first,), (second,) = last.rows, part.rows
            of = {s: each.rows[0].of[s] for each in (last, part) for s in members(each)}
            row, own = replace(first, of=of), among(dependences, of)
            if first.source is second.source and respects(row, own):
                parts[-1] = Band((row,), sequence([last.child, part.child]), own)
                continue
        parts.append(rejoined(part, dependences))
    return sequence(parts)


def _is_chain(tree: Tree) -> TypeGuard[Band]:
    return isinstance(tree, Band) and len(tree.rows) == 1 and not is_parallel(tree) and not bands(tree.child)


def _free(band: Band) -> list[Row]:
    return [row for row in band.rows if row.is_free]


def _inside(band: Band) -> Tree:
    rows = tuple(row for row in band.rows if not row.is_free)
    return Band(rows, band.child, remaining(band.dependences, _free(band))) if rows else band.child


def _pair(first: Tree, second: Tree, dependences: Seq[Dependence], flat: bool) -> Band | None:
    if not (
        isinstance(first, Band) and isinstance(second, Band) and 0 < len(_free(first)) == len(_free(second))
    ):
        return None
    child = sequence([_inside(first), _inside(second)])
    if flat and has_long_loops(child):
        return None
    before, after = members(first), members(second)
    pairs = zip(_free(first), _free(second), strict=True)
    rows = [
        replace(
            a,
            of={s: a.of[s] for s in before} | {s: b.of[s] for s in after},
            parallel=a.parallel and b.parallel,
            reduces=a.reduces or b.reduces,
        )
        for a, b in pairs
    ]
    own = among(dependences, [*before, *after])
    between = [d for d in own if d.source in before and d.sink in after]
    if not all(row.parallel for row in with_rows(rows, between)) or not _share(before, after, rows):
        return None
    for band, others in ((first, after), (second, before)):
        if any(s.touches(total) for total in band.reductions for s in others):
            return None
    return Band(tuple(rows), child, own, {**first.reductions, **second.reductions})


def _share(before: Seq[Statement], after: Seq[Statement], rows: Seq[Row]) -> bool:
    """Whether some access of each touches, in every iteration that both have, what the other does."""
    early, late = (
        [
            (a.storage, a.relation.apply_domain(tuple_of(s.domain, [row.of[s] for row in rows])))
            for s in statements
            for a in s.accesses
            if isinstance(a.storage, ir.Array) and a.exact
        ]
        for statements in (before, after)
    )
    for a, b in ((a, b) for array, a in early for other, b in late if array is other):
        common = a.domain().intersect(b.domain())
        own, its = a.intersect_domain(common), b.intersect_domain(common)
        if not common.is_empty() and common.is_subset(own.intersect(its).domain()):
            return True
    return False
