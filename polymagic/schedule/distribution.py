"""Loop distribution: statements part ways wherever that gains something and no cycle holds them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from collections.abc import Sequence as Seq

from polymagic.schedule.tree import Band, Row, Tree, among, glued, members, restrict, sequence, with_rows
from polymagic.scop.model import Dependence, Statement

Part = tuple[list[Statement], tuple[Row, ...]]


def components(
    statements: Seq[Statement], dependences: Iterable[Dependence], glue: Iterable[Seq[Statement]]
) -> list[list[Statement]]:
    """The strongly connected components, in an order that respects the dependences and else the given one."""
    position = {s: k for k, s in enumerate(statements)}
    reach = [1 << k for k in range(len(statements))]
    for d in dependences:
        reach[position[d.source]] |= 1 << position[d.sink]
    for group in glue:
        for s in group:
            reach[position[s]] |= sum(1 << position[other] for other in group)
    for k in range(len(reach)):
        reach = [bits | reach[k] if bits >> k & 1 else bits for bits in reach]
    groups: dict[int, list[Statement]] = {}
    for s, bits in zip(statements, reach, strict=True):
        groups.setdefault(bits, []).append(s)
    ordered = []
    while groups:
        ready = next(
            bits for bits in groups if not any(other != bits and other | bits == other for other in groups)
        )
        ordered.append(groups.pop(ready))
    return ordered


def gain(rows: Seq[Row], deep: bool) -> tuple[int, int]:
    return sum(row.parallel for row in rows), len(rows) * deep


def distribute(
    parts: Iterable[list[Statement]], rows_of: Callable[[list[Statement]], tuple[Row, ...]], deep: bool
) -> list[Part]:
    """Give each part its rows, but keep neighbours together where neither of them loses by it."""
    result: list[Part] = []
    for part in parts:
        rows = rows_of(part)
        if result and rows and result[-1][1]:
            before, its_rows = result[-1]
            together = rows_of(before + part)
            # Sequential loops stay apart, since one of them may have parallel loops inside.
            if any(row.parallel for row in together) and all(
                new >= old
                for apart in (rows, its_rows)
                for new, old in zip(gain(together, deep), gain(apart, deep), strict=True)
            ):
                result[-1] = before + part, together
                continue
        result.append((part, rows))
    return result


def regroup(
    rows: Seq[Row], child: Tree, dependences: Seq[Dependence], below: Callable[[Band], Tree] = lambda b: b
) -> Tree:
    """Some rows around a child, distributed, once outer rows have left only these dependences."""
    if not rows:
        return child
    parts = components(members(child), dependences, glued(child))
    found = distribute(parts, lambda part: with_rows(rows, among(dependences, part)), deep=False)
    return sequence(below(Band(own, restrict(child, part), among(dependences, part))) for part, own in found)
