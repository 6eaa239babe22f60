"""The schedule tree of an order of the user's own. Its bands leave a mapping no choice of order."""

from __future__ import annotations

import itertools
from collections.abc import Sequence as Seq
from dataclasses import replace

from polymagic.schedule.order import Body, Item, Node, Whole, statements_of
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
from polymagic.scop.model import Dependence, Statement


def gathered(body: Body, dependences: Seq[Dependence], keep_tiles: bool) -> Tree:
    """A band is a run of parallel loops, tiles that form a wavefront, or one sequential loop.

    Unless it must `keep_tiles`, the loops within them form a band instead, and wish for that size.
    """

    def tree(item: Item) -> Tree:
        if isinstance(item, Statement):
            return Leaf(item)
        own = among(dependences, statements_of(item.body))
        if isinstance(item, Whole):
            return OneThread(gathered(item.body, own, keep_tiles))
        chain = [item]
        while len(chain[-1].body) == 1 and isinstance(inner := chain[-1].body[0], Node):
            chain.append(inner)
        rows = with_rows((_own(node) for node in chain), own)
        free = list(itertools.takewhile(lambda row: respects(row, own), rows))
        tiles = list(itertools.takewhile(lambda row: row.is_tile, free))
        wave = len(tiles) > 1 and not any(row.parallel for row in tiles)
        chosen = tiles if wave else _parallel(free) or [rows[0]]
        count, cut = len(chosen), {row.source for row in chosen if row.is_tile}
        within = {row.source: k for k, row in enumerate(free) if not row.is_tile}
        if cut and not keep_tiles and cut <= within.keys():
            cut |= {row.source for row in tiles} & within.keys()
            longer = max(count, *(within[source] + 1 for source in cut))
            kept = [row for row in rows[:longer] if not (row.is_tile and row.source in cut)]
            # A step after the tiling may have left the tiles something to decide.
            if all(row.parallel for row in with_rows(rows[:longer], remaining(own, kept))):
                chosen, count = kept, longer
        child = gathered(chain[count - 1].body, remaining(own, chosen), keep_tiles)
        return Band(tuple(chosen), child, own)

    return sequence(map(tree, body))


def _own(node: Node) -> Row:
    of = {s: node.row.of[s] for s in statements_of(node.body)}
    return replace(node.row, of=of, wish=replace(node.row.wish, in_order=True))


def _parallel(rows: Seq[Row]) -> list[Row]:
    return list(itertools.takewhile(lambda row: row.parallel, rows))
