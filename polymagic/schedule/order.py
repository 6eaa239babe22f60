"""A nest's loops in an order of the user's own, and the steps that rearrange them.

No step here looks at the dependences: `legality` does that afterwards.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from collections.abc import Sequence as Seq
from dataclasses import dataclass, replace

import islpy as isl

from polymagic.schedule.tree import Row
from polymagic.scop.affine import number
from polymagic.scop.model import Scop, Statement, Unit, items


@dataclass(frozen=True, eq=False)
class Node:
    """A loop, which answers to all its `names`."""

    row: Row
    names: frozenset[str]
    body: Body


@dataclass(frozen=True, eq=False)
class Whole:
    """What shares private storage: no loop may move into it or out of it."""

    unit: Unit
    body: Body


Item = Node | Whole | Statement
Body = tuple[Item, ...]


class Entangled(Exception):
    def __init__(self, unit: Unit) -> None:
        self.unit = unit


def written(scop: Scop, names: Callable[[Row], frozenset[str]]) -> Body:
    def body(statements: Seq[Statement], depth: int, units: Seq[Unit]) -> Body:
        def owner(item: Seq[Statement]) -> Unit | None:
            return next((u for u in units if u.loop.depth == depth - 1 and item[0] in u.statements), None)

        result: list[Item] = []
        for unit, group in itertools.groupby(items(statements, depth), owner):
            parts = tuple(item(each, depth, units) for each in group)
            result += (Whole(unit, parts),) if unit else parts
        return tuple(result)

    def item(statements: Seq[Statement], depth: int, units: Seq[Unit]) -> Item:
        if len(statements[0].loops) == depth:
            return statements[0]
        loop = statements[0].loops[depth]
        name = loop.source.name if loop.source else loop.counter.name
        row = Row(name, {s: s.dimension(depth) for s in statements}, loop.source)
        return Node(row, names(row), body(statements, depth + 1, units))

    return body(scop.statements, 0, scop.units)


def statements_of(body: Body) -> list[Statement]:
    return [s for item in body for s in ([item] if isinstance(item, Statement) else statements_of(item.body))]


def nodes_of(body: Body) -> Iterator[Node]:
    for item in body:
        if isinstance(item, Node):
            yield item
        if not isinstance(item, Statement):
            yield from nodes_of(item.body)


def _has(body: Body, names: Seq[str]) -> bool:
    return any(not node.names.isdisjoint(names) for node in nodes_of(body))


def at_each(body: Body, names: Seq[str], change: Callable[[Node], Body]) -> Body:
    """Change the outermost loops that have one of these names."""
    result: list[Item] = []
    for item in body:
        if isinstance(item, Node) and not item.names.isdisjoint(names):
            result += change(item)
        else:
            result.append(
                item if isinstance(item, Statement) else replace(item, body=at_each(item.body, names, change))
            )
    return tuple(result)


def with_row(body: Body, name: str, change: Callable[[Row], Row]) -> Body:
    def one(node: Node) -> Body:
        return (replace(node, row=change(node.row), body=with_row(node.body, name, change)),)

    return at_each(body, [name], one)


def _around(loops: Seq[Node], body: Body) -> Body:
    for loop in reversed(loops):
        body = (replace(loop, body=body),)
    return body


def _chains(node: Node, names: Seq[str]) -> Iterator[tuple[list[Node], Body]]:
    """Distribute a loop until those with these names are perfectly nested. Gives each nest and its body."""
    inside = (isinstance(item, Node) and _reaches((item,), names) for item in node.body)
    for leads, group in itertools.groupby(zip(inside, node.body, strict=True), lambda pair: pair[0]):
        parts = tuple(item for _, item in group)
        if not leads:
            yield [node], parts
        for part in parts * leads:
            assert isinstance(part, Node)
            yield from (([node, *loops], body) for loops, body in _chains(part, names))


def _reaches(body: Body, names: Seq[str]) -> bool:
    """Whether it has such a loop outside any `Whole`."""
    loops = (item for item in body if isinstance(item, Node))
    return any(not loop.names.isdisjoint(names) or _reaches(loop.body, names) for loop in loops)


def interchange(body: Body, first: str, second: str) -> Body:
    def swap(node: Node) -> Body:
        other = [second if first in node.names else first]
        if not _has(node.body, other):
            return (node,)
        result: Body = ()
        for loops, inside in _chains(node, other):
            if whole := next(_wholes(inside, other), None):
                raise Entangled(whole.unit)
            loops[0], loops[-1] = loops[-1], loops[0]
            result += _around(loops, inside)
        return result

    return at_each(body, [first, second], swap)


def _wholes(body: Body, names: Seq[str]) -> Iterator[Whole]:
    for item in body:
        if isinstance(item, Whole) and _has(item.body, names):
            yield item
        elif isinstance(item, Node):
            yield from _wholes(item.body, names)


def are_nested(body: Body, first: str, second: str) -> bool:
    pairs = (first, second), (second, first)
    return any(a in node.names and _has(node.body, [b]) for node in nodes_of(body) for a, b in pairs)


def skew(body: Body, name: str, by: str, factor: int) -> Body:
    """The loop `by` is around the other."""

    def inside(outer: Node) -> Body:
        def skewed(row: Row) -> Row:
            shifts = {s: outer.row.of[s].scale_val(number(factor)) for s in row.of if s in outer.row.of}
            return replace(row, of={s: row.of[s].add(shift) for s, shift in shifts.items()})

        return (replace(outer, body=with_row(outer.body, name, skewed)),)

    return at_each(body, [by], inside)


def reverse(body: Body, name: str) -> Body:
    return with_row(body, name, lambda row: replace(row, of={s: isl.PwAff.neg(f) for s, f in row.of.items()}))


def tile(body: Body, sizes: dict[str, int]) -> Body:
    """The loops over tiles go outside the outermost of these loops, but do not leave a `Whole`."""

    def cut(node: Node) -> Body:
        result: Body = ()
        for loops, inside in _chains(node, list(sizes)):
            tiles = []
            for k, loop in enumerate(loops):
                if size := next((size for name, size in sizes.items() if name in loop.names), 0):
                    row = replace(loop.row.tiles(size), is_tile=True)
                    names = frozenset(f"{name}_tile" for name in loop.names)
                    wish = replace(loop.row.wish, tile=loop.row.wish.tile or size)
                    tiles.append(Node(row, names, ()))
                    loops[k] = replace(loop, row=replace(loop.row, wish=wish))
            result += _around([*tiles, *loops], tile(inside, sizes))
        return result

    return at_each(body, list(sizes), cut)


def distribute(body: Body, name: str) -> Body:
    """A loop that holds only another loop is split where that one can be."""

    def split(node: Node) -> Body:
        parts = node.body
        if len(parts) == 1 and isinstance(parts[0], Node):
            parts = split(parts[0])
        elif len(parts) == 1 and isinstance(parts[0], Whole) and len(parts[0].body) > 1:
            raise Entangled(parts[0].unit)
        return tuple(replace(node, body=(part,)) for part in parts)

    return at_each(body, [name], split)


def fuse(body: Body, names: Seq[str]) -> Body:
    """Loops that stand side by side become one, in the place of the first."""
    result: list[Item] = []
    first: tuple[int, Node] | None = None
    for item in body:
        if not isinstance(item, Node) or item.names.isdisjoint(names):
            result.append(item if isinstance(item, Statement) else replace(item, body=fuse(item.body, names)))
        elif first is None:
            first = len(result), item
            result.append(item)
        else:
            place, loop = first
            own = {s: each.row.of[s] for each in (loop, item) for s in statements_of(each.body)}
            result[place] = both = Node(
                replace(loop.row, of=own), loop.names | item.names, loop.body + item.body
            )
            first = place, both
    return tuple(result)
