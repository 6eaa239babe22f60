"""Timing: measured times on each real target. It is the one tab that runs the program, and only if asked."""

from __future__ import annotations

from collections.abc import Iterator

from polymagic.views import page
from polymagic.views.model.context import TabContext

_WIDTH, _DPI = 4.6, 240


def tab(context: TabContext) -> Iterator[page.Part]:
    timer = context.explored.timer
    timings, results = timer.timings, timer.timings.results if timer.timings else []
    possible = {
        "bars": results,
        "breakdown": [result for result in results if result.counts],
        "roofline": [result for result in results if result.counts and result.peak_bandwidth],
        "search": timer.tuning and timer.tuning.results,
    }
    kinds = [kind for kind, found in possible.items() if found]
    kind = context.state.plot if context.state.plot in kinds else next(iter(kinds), "")
    choice = [page.switch("plot", "plot", kinds, kind)] if len(kinds) > 1 else []
    yield page.controls([page.button("measure", "Measure"), *choice])
    if timer.obstacle:
        yield page.note(timer.obstacle, "error")
    if kind and (shown := timer.tuning if kind == "search" else timings):
        from polymagic.timing.plots import png

        words = "\n".join(shown.notes) if kind == "search" else repr(shown)
        yield page.image(png(shown, kind, _WIDTH, _DPI), words)
    if timings:
        schedule = next((result.schedule for result in results if result.schedule), "")
        stale = (
            [f"This was measured with the schedule: {schedule or 'none'}"]
            if results and schedule != context.explored.schedule
            else []
        )
        yield page.note("\n".join([*stale, *timings.problems, *timings.notes]), "quiet")
    yield page.note("Measure times the latest call on each real target, on copies of its arrays.", "quiet")
