"""The explorer's tabs. Each is a function from a `TabContext` to the parts of a page."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from polymagic.views.model.context import TabContext
from polymagic.views.page import Part
from polymagic.views.tabs import code, grid, iterations, memory, schedule, summary, timing

TABS: dict[str, Callable[[TabContext], Iterable[Part]]] = {
    "summary": summary.tab,
    "iterations": iterations.tab,
    "grid": grid.tab,
    "memory": memory.tab,
    "code": code.tab,
    "schedule": schedule.tab,
    "timing": timing.tab,
}
