"""A minute's search beside an exhaustive sweep of the same space."""

import math
from collections.abc import Mapping
from dataclasses import replace

from matplotlib.axes import Axes

import polymagic
from polymagic import Timings
from polymagic.timing import Result
from polymagic.timing.runners import CallArguments
from polymagic.tuning import search
from polymagic.tuning.space import Space, space

from . import page
from .first import cold_cache
from .page import Part, Runs, Section
from .report import speed_up
from .suite import KERNELS

BUDGET, TARGET = 60.0, 1.05
_BY_NAME = {kernel.name: kernel for kernel in KERNELS}
_SWEEP, _VERDICT, _LEADERS, _ROUNDS = "sweep", "verdict", 5, 61
_RATIOS, _GIVEN_UP = "ratios", "-"
_MOST_SWEPT = 500
# The sizes of each kernel.
CASES: Mapping[str, tuple[int, ...]] = {
    "trmm": (360, 400),
    "syrk": (360, 300),
    "gesummv": (1400, 1500),
    "jacobi-2d": (3, 700, 800),
    "mvt": (1400, 1500),
    "doitgen": (70, 80, 90),
    "floyd-warshall": (320,),
}


def narrowed(whole: Space, most: int) -> Space:
    """Drop the farthest settings of the knobs that have the most, until a sweep can cover the space."""
    knobs = {name: list(settings) for name, settings in whole.knobs.items()}
    while Space(knobs, whole.alternatives).size > most:
        max(reversed(knobs.values()), key=len).pop()
    return Space(knobs, whole.alternatives)


def _measure(name: str, sides: tuple[int, ...], budget: float) -> Timings:
    """The search starts from an empty cache. The sweep's leaders then meet its choice in fresh rounds."""
    program = polymagic.compile(_BY_NAME[name].source, target="cpu")
    arguments = replace(_BY_NAME[name], large=sides).arguments("large")
    knobs = narrowed(space(program.bind(arguments, {})[0], "cpu"), _MOST_SWEPT)
    given = CallArguments(arguments, {})
    with cold_cache():
        tuned = program.tune(*arguments, budget=budget, space=knobs)
        points = (point for point in knobs.points() if point != knobs.default)
        texts = [*map(knobs.text, points), *knobs.alternatives]
        # The default's time as the best so far gives every candidate near it all its rounds.
        tried = (search.trial(program, text, given, 1.0) for text in texts)
        swept = [result for result in tried if not isinstance(result, str)]
        leaders = dict.fromkeys([*search.leaders(swept, _LEADERS), *filter(None, [tuned.schedule])])
        verdict = search.final(program, list(leaders), given, _ROUNDS)
    timings = tuned.tuning
    assert timings
    timings.results += [replace(result, size=_VERDICT) for result in verdict]
    timings.settings |= {
        "sizes": "x".join(map(str, sides)),
        _SWEEP: f"{len(swept)} {sum(result.status in ('wrong', 'failed') for result in swept)}",
    }
    return trimmed(timings)


def trimmed(timings: Timings) -> Timings:
    """Keep what the page shows, and whatever went wrong. Of a candidate, that is one ratio or a dash."""
    tried = [r for r in timings.results if r.size == search.SEARCH]
    ratios = " ".join(f"{r.relative:.4g}" if r.counts and r.relative else _GIVEN_UP for r in tried)
    best = min((r for r in timings.results if r.size == _VERDICT), key=lambda r: r.relative or math.inf)
    shown = search.DEFAULT, timings.settings["chosen"], best.contender
    results = []
    for result in timings.results:
        if result.status in ("wrong", "failed") or (result.size == _VERDICT and result.contender in shown):
            results.append(result)
        elif result.size == search.FINAL:
            results.append(replace(result, samples=[], gpu_samples=[]))
    return replace(timings, results=results, settings=timings.settings | {_RATIOS: ratios})


def _plot_search(timings: Timings) -> Axes:
    """Plot the search from its ratios, each of which stands in for a candidate's samples."""
    blank = Result("candidate", search.SEARCH, timings.machines[0])
    tried = [
        blank if ratio == _GIVEN_UP else replace(blank, samples=[float(ratio)], relative=float(ratio))
        for ratio in timings.settings[_RATIOS].split()
    ]
    finals = [result for result in timings.results if result.size == search.FINAL]
    return replace(timings, results=[*tried, *finals]).plot("search")


def _render(runs: Runs) -> Section:
    rows, within, notes = [], 0, []
    for name, timings in runs.items():
        shares = {r.contender: r.relative for r in timings.results if r.size == _VERDICT and r.relative}
        chosen, best = shares[timings.settings["chosen"]], min(shares.values())
        legal, broken = timings.settings[_SWEEP].split()
        tried = len(timings.settings[_RATIOS].split())
        within += chosen <= TARGET * best
        gains = speed_up(1 / chosen), speed_up(1 / best), f"{chosen / best - 1:.1%}"
        rows.append([name, timings.settings["sizes"], legal, str(tried), *gains])
        notes.append(
            f"- `{name}`: `{timings.settings['chosen']}`"
            + (f" ({broken} were wrong)" if broken != "0" else "")
        )
    head = [
        "kernel",
        "sizes",
        "legal schedules",
        "tried",
        "chosen vs default",
        "best vs default",
        "behind the best",
    ]
    summary = f"On {within} of {len(runs)} kernels the choice is within {TARGET - 1:.0%} of the best. It is:"
    name, timings = next(iter(runs.items()))
    return Section(
        [page.table(head, rows), summary, "\n".join(notes)], {f"The search on {name}": _plot_search(timings)}
    )


def part(cases: Mapping[str, tuple[int, ...]] = CASES, budget: float = BUDGET) -> Part:
    return Part("tuning", list(cases), lambda name: _measure(name, cases[name], budget), _render)
