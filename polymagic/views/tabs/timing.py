"""Timing: measured times on each real target. It is the one tab that runs the program, and only if asked."""

from __future__ import annotations

import base64
from collections.abc import Iterator
from typing import Any

from polymagic.views import page
from polymagic.views.model.context import Look

_WIDTH, _DPI = 4.6, 240


def tab(look: Look) -> Iterator[page.Part]:
    bench = look.subject.bench
    timings, results = bench.timings, bench.timings.results if bench.timings else []
    possible = {
        "bars": results,
        "breakdown": [result for result in results if result.counts],
        "roofline": [result for result in results if result.counts and result.peak_bandwidth],
        "search": bench.tuning and bench.tuning.results,
    }
    kinds = [kind for kind, found in possible.items() if found]
    kind = look.state.plot if look.state.plot in kinds else next(iter(kinds), "")
    choice = [page.switch("plot", "plot", kinds, kind)] * (len(kinds) > 1)
    yield page.controls([page.button("measure", "Measure", bench.can_measure), *choice])
    if kind and (shown := bench.tuning if kind == "search" else timings):
        sheet: Any = shown.plot(kind, width=_WIDTH).figure
        words = "\n".join(shown.notes) if kind == "search" else repr(shown)
        yield page.image(base64.b64encode(sheet.png(_DPI)).decode(), words)
    if timings:
        schedule = next((result.schedule for result in results if result.schedule), "")
        stale = [f"This was measured with the schedule: {schedule or 'none'}"] * (
            bool(results) and schedule != look.subject.schedule
        )
        yield page.note("\n".join([*stale, *timings.problems, *timings.notes]), "quiet")
    if bench.can_measure:
        yield page.note("Measure runs each real target for a few seconds, on copies of the arrays.", "quiet")
    else:
        yield page.note(
            "To measure, it needs a program and arrays that are still in some variable. "
            "Call the function, or give its arguments to `explore`, and open this tab again.",
            "quiet",
        )
