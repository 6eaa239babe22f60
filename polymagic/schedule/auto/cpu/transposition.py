"""Chooses a transposed copy for a matrix whose columns are walked over and over.

This serves nests such as dynamic programmes over intervals, for which neither packing nor vectors across
iterations are to be had.
"""

from __future__ import annotations

import islpy as isl

from polymagic.ir.operations import evaluate
from polymagic.ir.traverse import mentioned
from polymagic.schedule.auto.composer import Composer
from polymagic.schedule.brief import is_unrolled
from polymagic.schedule.capabilities import has_inner_loops, transposition_obstacle
from polymagic.schedule.tree import Loop, loops
from polymagic.scop.model import PARAM, SET, Access, Scop, Statement

_SMALLEST = 64


def transpose(composer: Composer) -> None:
    scop, found = composer.schedule.scop, loops(composer.schedule.tree)
    if any(loop.directives.vectorize for loop in found):
        return
    innermost = [loop for loop in found if not (has_inner_loops(loop.child) or is_unrolled(loop))]
    columns = {
        loop: [
            (s, a)
            for s in loop.statements
            for a in s.accesses
            if not a.write and _moves(loop, s, a) == [True, False]
        ]
        for loop in innermost
    }
    # A store in such a loop would cost as much as the reads, and one in a vectorised loop would end its
    # vectors.
    busy = [loop for loop in innermost if columns[loop] or loop.directives.vectorize is not None]
    stored = {
        a.storage for x in busy for s in x.statements for a in s.accesses if a.write and any(_moves(x, s, a))
    }
    chosen = [
        (s, (a.storage, a.index))
        for s, a in (each for own in columns.values() for each in own)
        if a.storage not in stored and not transposition_obstacle(scop, a.storage) and _is_reread(scop, s, a)
    ]
    composer.promote("transpose", list(dict.fromkeys(chosen)), (), "its columns are read over and over")


def _moves(loop: Loop, statement: Statement, access: Access) -> list[bool]:
    """Whether each subscript changes along a loop."""
    counters = loop.member.counters(statement)
    return [not counters.isdisjoint(mentioned(index)) for index in access.index]


def _is_reread(scop: Scop, statement: Statement, access: Access) -> bool:
    """Whether an element has about as many readers as the matrix has rows. With a second size it may not."""
    if statement.domain.drop_unused_params().dim(PARAM) > 1:
        return False
    relation = access.relation.intersect_params(scop.parameters.fixed(scop.parameters.sample(1024)))
    readers = relation.apply_range(relation.reverse())
    whole = isl.Map.from_domain_and_range(relation.range(), relation.range())
    apart, side = (
        max(int(gaps.dim_max_val(d).to_python()) for d in range(gaps.dim(SET))) if not gaps.is_empty() else 0
        for gaps in (readers.deltas(), whole.deltas())
    )
    has_short_rows = (evaluate(access.storage.shape[1], {}) or _SMALLEST) < _SMALLEST  # type: ignore[union-attr]
    return 4 * apart >= side >= _SMALLEST and not has_short_rows
