"""The order in which a GPU runs a schedule: each statement's loops, and which instances run together."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.schedule.blocks import absorbed, is_wavefront_tile
from polymagic.schedule.nodes import Node
from polymagic.schedule.tree import Leaf, Loop, Member, Sequence, Tree, children
from polymagic.schedule.value import Schedule
from polymagic.scop.model import Statement


@dataclass(frozen=True)
class Level:
    """A loop around a statement. Its iterations run `together`, or else one after another.

    If it has absorbed the loop over its tiles, `tile` is their size.
    """

    member: Member
    together: bool = False
    tile: int = 0

    @property
    def is_tile(self) -> bool:
        """Whether it counts the tiles of another loop, or the diagonals of such tiles."""
        return all(term.tiled for term in self.member.terms or [self.member])

    def is_tile_of(self, other: Level, statement: Statement) -> bool:
        """Whether it counts the tiles of that loop, or is the wavefront of the tiles of that wavefront."""
        tiles, points = (each.member.terms or (each.member,) for each in (self, other))
        return len(tiles) == len(points) and all(
            point.is_like(tile.tiled, [statement]) for tile, point in zip(tiles, points, strict=True)
        )


# From the root to a statement: loops, and places in sequences.
Path = tuple[Level | int, ...]


def paths(schedule: Schedule, mapped: Collection[ir.SourceLoop]) -> dict[Statement, Path]:
    """Each statement's path in a schedule. The step `map` has put the `mapped` loops on the grid."""

    def on_host(node: Node, path: Path) -> Iterator[tuple[Statement, Path]]:
        if node.shared:
            keeps_tiles = is_wavefront_tile(node) and not schedule.has("plain")
            yield from in_kernel(node.tree if keeps_tiles else absorbed(node).tree, path)
        elif isinstance(node.tree, Leaf):
            yield node.tree.statement, path
        else:
            for place, child in enumerate(node.children):
                yield from on_host(child, (*path, *towards(node.tree, place)))

    def in_kernel(tree: Tree, path: Path) -> Iterator[tuple[Statement, Path]]:
        if isinstance(tree, Leaf):
            yield tree.statement, path
        for place, child in enumerate(children(tree)):
            yield from in_kernel(child, (*path, *towards(tree, place)))

    def towards(tree: Tree, place: int) -> Path:
        if isinstance(tree, Loop):
            together = tree.directives.parallel or tree.member.source in mapped
            return (Level(tree.member, together, tree.directives.tile),)
        return (place,) if isinstance(tree, Sequence) else ()

    return dict(on_host(schedule.root, ()))


def levels(path: Path) -> list[Level]:
    return [step for step in path if isinstance(step, Level)]
