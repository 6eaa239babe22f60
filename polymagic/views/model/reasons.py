"""From a line of the source, or from statements, to the nest that draws them."""

from __future__ import annotations

from collections.abc import Iterator

from polymagic.scop.model import Statement, loop_names
from polymagic.views.model.explored import ExploredProgram
from polymagic.views.model.region_plan import lines_of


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
