"""Schedules: the order in which a nest's instances run, and the loops that run them so."""

from __future__ import annotations

from polymagic.model.budget import GaveUp, budget
from polymagic.model.nest import Nest
from polymagic.schedule.parallelism import critical_path, is_parallel
from polymagic.schedule.solver import solve
from polymagic.schedule.source import arrange
from polymagic.schedule.tree import Band, Sequence, Tree, members, sequence

_SOLVER_BUDGET = 250_000
_BUDGET = 2_000_000


def schedule(nest: Nest, deep: bool) -> tuple[Tree, list[str]]:
    """A schedule with as much parallelism as can be found, and notes on how it was found.

    The source's own loops come first, since the user recognises them and they cost no search.
    isl's scheduler gets the parts that they leave with a long critical path. With `deep`, loops
    are also distributed to lengthen bands, which pays where bands are tiled.
    """
    with budget(_BUDGET, "its scheduling"):
        tree = arrange(nest.statements, 0, nest.dependences, nest.units, deep)
    parts, notes = [], []
    for part in tree.parts if isinstance(tree, Sequence) else (tree,):
        if isinstance(part, Band) and not is_parallel(part):
            try:
                with budget(_SOLVER_BUDGET, "isl's scheduler"):
                    if (length := critical_path(part))[0] > 1:
                        statements = [s for s in nest.statements if s in members(part)]
                        solved = solve(statements, part.dependences, nest.units, deep)
                        part = solved if critical_path(solved) < length else part
            except GaveUp as reason:
                notes.append(f"the source's loop order was kept, because {reason}")
        parts.append(part)
    return sequence(parts), notes
