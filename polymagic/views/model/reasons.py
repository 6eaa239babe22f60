"""From a loop's verdict, or a line of the source, to the iterations that show it."""

from __future__ import annotations

from collections.abc import Iterator

from polymagic.scop.examples import obstacles
from polymagic.scop.model import Dependence, Statement, loop_names
from polymagic.scop.regions import Region
from polymagic.views.model.explored import ExploredProgram
from polymagic.views.model.region_plan import lines_of


def explained(explored: ExploredProgram) -> dict[tuple[str, int], tuple[Region, Dependence]]:
    """The dependence that each loop's reason tells of, by the loop's name and line."""
    found = {}
    for region in explored.pipeline.model().regions.values():
        for loop, carried in region.carried.items():
            if loop.source and carried and not region.is_helper:
                first = obstacles(region.scop, loop, carried)[0]
                found[loop.source.name, loop.source.span.line] = region, first
    return found


def nest_of(explored: ExploredProgram, *statements: Statement) -> int | None:
    """The number of a nest that draws all these statements, or else the last."""
    for some in (statements, statements[-1:]):
        names = {name for statement in some for name in loop_names(statement)}
        fitting = [
            (leader not in some, number)
            for number, (region, leader) in enumerate(explored.nests)
            if some[0] in region.scop.statements and names <= set(loop_names(leader))
        ]
        if fitting:
            return min(fitting)[1]
    return None


def statements_at(explored: ExploredProgram, line: int) -> Iterator[Statement]:
    """The statements on a source line, and then those inside a loop that starts there.

    Inner regions come first.
    """
    regions = sorted(explored.pipeline.model().regions.values(), key=lambda region: region.opened)
    every = [s for region in regions for s in region.scop.statements]
    yield from (s for s in every if line in lines_of(s))
    yield from (s for s in every if any(loop.source and loop.source.span.line == line for loop in s.loops))
