"""The first road: the source's own loops, distributed and gathered into bands."""

from __future__ import annotations

from collections.abc import Sequence as Seq

from polymagic.schedule.distribution import components, distribute
from polymagic.schedule.tree import (
    Band,
    Leaf,
    OneThread,
    Row,
    Tree,
    among,
    remaining,
    respects,
    sequence,
    with_rows,
)
from polymagic.scop.model import Dependence, Statement, Unit, items


def _row(statements: Seq[Statement], depth: int) -> Row:
    loop = statements[0].loops[depth]
    return Row(loop.counter.name, {s: s.dimension(depth) for s in statements}, loop.source)


def as_written(statements: Seq[Statement], depth: int = 0) -> Tree:
    return sequence(
        Leaf(item[0])
        if len(item[0].loops) == depth
        else Band((_row(item, depth),), as_written(item, depth + 1))
        for item in items(statements, depth)
    )


def _ending(units: Seq[Unit], part: Seq[Statement], level: int) -> list[Unit]:
    return [unit for unit in units if unit.loop.depth == level - 1 and unit.statements[0] in part]


def shared_rows(
    statements: Seq[Statement], depth: int, dependences: Seq[Dependence], units: Seq[Unit]
) -> tuple[Row, ...]:
    """The longest band of the loops that statements share, from some depth on."""
    rows = []
    for level in range(depth, min(len(s.loops) for s in statements)):
        if len({s.loops[level] for s in statements}) > 1 or _ending(units, statements, level):
            break
        if not respects(row := _row(statements, level), dependences):
            break
        rows.append(row)
    return with_rows(rows, dependences)


def arrange(
    statements: Seq[Statement], depth: int, dependences: Seq[Dependence], units: Seq[Unit], deep: bool
) -> Tree:
    """Schedule statements that share their outer `depth` loops, within one iteration of those."""
    order = {s: k for k, s in enumerate(statements)}
    units = [unit for unit in units if unit.statements[0] in order]

    def rows_of(part: list[Statement]) -> tuple[Row, ...]:
        return shared_rows(part, depth, among(dependences, part), units)

    trees: list[Tree] = []
    for part, rows in distribute(
        components(statements, dependences, [u.statements for u in units]), rows_of, deep
    ):
        part, own = sorted(part, key=order.__getitem__), among(dependences, part)
        if rows:
            trees.append(Band(rows, arrange(part, depth + len(rows), remaining(own, rows), units, deep), own))
        elif closed := _ending(units, part, depth):
            trees.append(OneThread(arrange(part, depth, own, [u for u in units if u not in closed], deep)))
        else:
            (statement,) = part
            trees.append(Leaf(statement))
    return sequence(trees)
