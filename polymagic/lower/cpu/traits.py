"""What the choice of loops asks about some statements: their cost, their chains, and their inner loops."""

from __future__ import annotations

from collections.abc import Sequence as Seq

from polymagic.ir import nodes as ir
from polymagic.ir.operations import LIBRARY_MATH
from polymagic.ir.traverse import contains, mentioned, walk
from polymagic.lower.cpu.jam import can_interleave, can_vectorize
from polymagic.lower.cpu.processor import TASK_WORK
from polymagic.lower.locality import Walk
from polymagic.schedule.distribution import regroup
from polymagic.schedule.tree import (
    Band,
    Row,
    Sequence,
    Tree,
    bands,
    has_long_loops,
    members,
    remaining,
)
from polymagic.scop.model import SET, Statement, tuple_of
from polymagic.scop.reductions import shared_by


def task_length(statements: Seq[Statement]) -> int:
    """The iterations that are worth handing to another core: more, if they run as vectors."""
    code = tuple(stmt for s in statements for stmt in s.body)
    return (
        TASK_WORK * (4 if can_interleave(code) and can_vectorize(code) else 1) // operations(statements) + 1
    )


def has_loops(tree: Tree) -> bool:
    return has_long_loops(tree) or any(contains(s.body, ir.For, ir.While) for s in members(tree))


def moving_ends(band: Band, row: Row, outer: Seq[Row]) -> int:
    """The most ends of any loop below the band that move with one of its rows."""
    most = 0
    for inner in bands(band.child):
        for s in members(inner):
            points = tuple_of(s.domain, [each.of[s] for each in (row, *inner.rows, *outer)]).range()
            for piece in points.remove_divs().remove_redundancies().get_basic_sets():
                moving = [c for c in piece.get_constraints() if c.involves_dims(SET, 0, 1)]
                ends = (1 + c.is_equality() for c in moving if c.involves_dims(SET, 1, len(inner.rows)))
                most = max(most, sum(ends))
    return most


def reduces_freely(statements: Seq[Statement], fast_math: bool) -> bool:
    """Whether the innermost loops only update totals in any order, which LLVM can do with vectors."""
    depth = max(len(s.loops) for s in statements)
    return all(shared_by([s], fast_math) for s in statements if len(s.loops) == depth)


def outweighs_gathers(statements: Seq[Statement], row: Row) -> bool:
    """Whether the innermost loops have enough arithmetic for each vector that must be built lane by lane."""
    depth = max(len(s.loops) for s in statements)
    gathers = arithmetic = 0
    for s in (s for s in statements if len(s.loops) == depth):
        across = {counter for d, counter in enumerate(s.counters) if row.follows(s, d)}
        places = [mentioned(index) for _, index in {(a.storage, a.index) for a in s.accesses}]
        gathers += sum(s.counters[-1] in each and not across.isdisjoint(each) for each in places)
        arithmetic += sum(isinstance(node, ir.Op) and node.type.is_float for node in walk(s.body))
    return arithmetic >= max(1, 3 * gathers)


def in_chains(band: Band, rows: Seq[Row]) -> list[Statement]:
    """The statements that wait for themselves from one iteration of the last row to the next."""
    flows = [d for d in band.dependences if d.kind == "flow"]
    inside = regroup(rows[-1:], band.child, remaining(flows, rows[:-1]))
    parts = inside.parts if isinstance(inside, Sequence) else (inside,)
    return [
        s for part in parts if isinstance(part, Band) and not part.rows[0].parallel for s in members(part)
    ]


def latency(statements: Seq[Statement]) -> int:
    """Roughly the cycles of their floating-point operations, one after another."""
    nodes = (
        node for s in statements for node in walk(s.body) if isinstance(node, ir.Op) and node.type.is_float
    )
    return sum(13 if node.name in ("div", "sqrt", *LIBRARY_MATH) else 3 for node in nodes)


def transposes(moves: Seq[Walk]) -> bool:
    return bool(moves[-1].far and moves[-2].near and moves[-1].near)


def element_size(statements: Seq[Statement]) -> int:
    return max((a.storage.type.size for s in statements for a in s.accesses), default=8)


def operations(statements: Seq[Statement]) -> int:
    nodes = [
        node for s in statements for node in walk(s.body) if isinstance(node, ir.Op | ir.Load | ir.Store)
    ]
    return 1 + sum(20 if getattr(node, "name", "") in LIBRARY_MATH else 1 for node in nodes)
