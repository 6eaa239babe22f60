"""Views: plain data worked out from a program's real plan, and its drawing."""

from __future__ import annotations

from typing import Any

from matplotlib.figure import Figure

from polymagic.codegen.machine import COMPILING
from polymagic.model.budget import GaveUp, budget
from polymagic.program import Program
from polymagic.views.domain import domain_view
from polymagic.views.draw import draw_mapping, draw_timing
from polymagic.views.grid import grid_view

__all__ = ["draw_timing", "picture"]
_BUDGET = 1_000_000


def picture(program: Program, /, *args: Any, **kwargs: Any) -> Figure | None:
    """The iteration domain and the grid of the program's main kernel, at small sample sizes.

    None if it has no kernel, or none that can be drawn.
    """
    placements = [each for each in program.inspect(args, kwargs)[0].gpu().placements if not each.directed]
    if not placements:
        return None
    main = max(placements, key=lambda p: (max(len(s.loops) for s in p.statements), len(p.axes)))
    try:
        with COMPILING, budget(_BUDGET, "drawing"):
            domain, grid = domain_view(main), grid_view(main)
    except GaveUp:
        return None
    return draw_mapping(domain, grid)
