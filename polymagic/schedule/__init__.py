"""Schedules: the order in which a nest's instances run, and the loops that run them so."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from polymagic.schedule.fusion import fused, rejoined
from polymagic.schedule.parallelism import critical_path, is_parallel
from polymagic.schedule.reductions import relaxed
from polymagic.schedule.solver import solve
from polymagic.schedule.source import arrange, as_written
from polymagic.schedule.splitting import split
from polymagic.schedule.tree import Band, OneThread, Sequence, Tree, members, sequence
from polymagic.scop.budget import GaveUp, budget
from polymagic.scop.model import Scop

_SOLVER_BUDGET, _FEW_COLUMNS = 250_000, 24
_BUDGET = 600_000


def schedules(scop: Scop, deep: bool, note: Callable[[str], None], fuse: bool = True) -> Iterator[Tree]:
    """Schedules of a nest, the one with the most parallelism first.

    The source's own loops are tried first, since the user recognises them and they cost no search.
    isl's scheduler gets the parts that they leave with a long critical path. With `deep`, loops
    are also distributed to lengthen bands, which pays where bands are tiled, and those that have
    loops inside are not fused.
    """
    try:
        with budget(_BUDGET, "looking for parallel bands", scop.price):
            plain = arrange(scop.statements, 0, scop.dependences, scop.units, deep)
            plain = split(relaxed(scop, plain, deep))
            plain = rejoined(fused(plain, scop.dependences, flat=deep), scop.dependences) if fuse else plain
    except GaveUp as reason:
        note(f"they run one after another, because {reason}")
    else:
        parts = plain.parts if isinstance(plain, Sequence) else (plain,)
        solved = [_improved(scop, part, deep, note) for part in parts]
        if solved != list(parts):
            yield sequence(solved)
        yield plain
    yield OneThread(as_written(scop.statements))


def _improved(scop: Scop, part: Tree, deep: bool, note: Callable[[str], None]) -> Tree:
    if not isinstance(part, Band) or is_parallel(part) or (length := critical_path(part))[0] <= 1:
        return part
    statements = [s for s in scop.statements if s in members(part)]
    # Its linear program has a column for each counter of each statement.
    price = scop.price * max(1, sum(len(s.loops) for s in statements) / _FEW_COLUMNS)
    try:
        with budget(_SOLVER_BUDGET, "isl's scheduler", price):
            solved = solve(statements, part.dependences, scop.units, deep)
    except GaveUp as reason:
        note(f"the source's loop order was kept, because {reason}")
        return part
    return solved if critical_path(solved) < length else part
