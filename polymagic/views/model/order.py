"""The order in which a GPU runs a schedule: each statement's loops, and which instances run together."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import islpy as isl

from polymagic.lower.gpu.placement import Placement
from polymagic.schedule.parallelism import expose, has_parallelism, is_parallel, wave
from polymagic.schedule.tree import Band, Leaf, Member, OneThread, Sequence, Tree, members
from polymagic.scop.model import IN, Statement


@dataclass(frozen=True)
class Level:
    """A loop around a statement. Its iterations run `together`, or else one after another."""

    row: Member
    together: bool = False

    @property
    def is_tile(self) -> bool:
        """Whether it counts the tiles of other loops."""
        return self.row.is_tile or self.row.name == TILE_WAVE

    def title(self, statement: Statement) -> str:
        """Its name, and what it counts if that is not simply one of the source's loops."""
        (_, aff), *others = self.row.of[statement].get_pieces()
        factors = [str(aff.get_coefficient_val(IN, d)) for d in range(len(statement.loops))]
        terms = [f"{k} {c.name}" for k, c in zip(factors, statement.counters, strict=True) if k != "0"]
        form = re.sub(r"(?<![\w/])1 (?=[^\W\d])", "", " + ".join(terms)).replace("+ -", "- ")
        if others or aff.dim(isl.dim_type.div) or form in ("", self.row.name):
            return self.row.name
        return form if self.row.source else f"{self.row.name} {form}"


# From the root to a statement: loops, and places in sequences.
Path = tuple[Level | int, ...]
TILE_WAVE = "diagonal of tiles"


def paths(tree: Tree, placements: Mapping[Statement, Placement]) -> dict[Statement, Path]:
    def walk(tree: Tree, path: Path, on_host: bool) -> Iterator[tuple[Statement, Path]]:
        match tree:
            case Leaf(statement):
                yield statement, path
            case Sequence(parts):
                for place, part in enumerate(parts):
                    yield from walk(part, (*path, place), on_host)
            case OneThread(child):
                yield from walk(child, path, False)
            case Band(rows, child):
                own = placements.get(members(tree)[0])
                if own and own.directed:
                    levels = (Level(row, row.source in own.directed) for row in rows)
                    yield from walk(child, (*path, *levels), False)
                elif not (on_host and own and has_parallelism(tree)):
                    yield from walk(child, (*path, *map(Level, rows)), False)
                elif is_parallel(tree):
                    yield from walk(child, (*path, *(Level(row, row.is_free) for row in rows)), False)
                elif has_parallelism(child):
                    yield from walk(child, (*path, *map(Level, rows)), True)
                elif rows[0] in own.origins and not any(rows[0] in axis for axis in own.axes):
                    fronts = Level(Member(TILE_WAVE, own.outer[-1].of)), Level(wave(rows, members(tree)))
                    yield from walk(child, (*path, *fronts, *(Level(row, True) for row in rows[1:])), False)
                else:
                    exposed = expose(tree)
                    yield from walk(exposed.child, (*path, *map(Level, exposed.rows)), True)

    return dict(walk(tree, (), True))


def levels(path: Path) -> list[Level]:
    return [step for step in path if isinstance(step, Level)]
