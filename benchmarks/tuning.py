"""What a short search gains over the automatic schedule."""

from collections.abc import Mapping
from dataclasses import replace

from matplotlib.axes import Axes

import polymagic
from polymagic import Timings
from polymagic.schedule.steps import parse
from polymagic.timing import Result
from polymagic.timing.runners import CallArguments
from polymagic.tuning import search

from . import page
from .first import cold_cache
from .page import Part, Runs, Section
from .report import speed_up
from .suite import KERNELS

BUDGET = 20.0
_BY_NAME = {kernel.name: kernel for kernel in KERNELS}
_VERDICT, _ROUNDS = "verdict", 61
_RATIOS, _GIVEN_UP = "ratios", "-"
# The sizes of each kernel: half of each side, so that the search can time many candidates.
CASES: Mapping[str, tuple[int, ...]] = {each.name: tuple(n // 2 for n in each.large) for each in KERNELS}


def _measure(name: str, sides: tuple[int, ...], budget: float) -> Timings:
    """The search starts from an empty cache. Its choice then meets the default in fresh rounds."""
    program = polymagic.compile(_BY_NAME[name].source, target="cpu")
    arguments = replace(_BY_NAME[name], large=sides).arguments("large")
    with cold_cache():
        tuned = program.tune(*arguments, budget=budget)
        chosen = [tuned.schedule] if tuned.schedule else []
        verdict = search.final(program, chosen, CallArguments(arguments, {}), _ROUNDS)
    timings, usual = tuned.tuning, parse(program.code("steps"))
    assert timings
    timings.results += [replace(result, size=_VERDICT) for result in verdict]
    steps = parse(tuned.schedule) or usual
    changes = [f"`{step}`" for step in steps if step not in usual]
    changes += [f"no `{step.verb}`" for step in usual if all(step.verb != own.verb for own in steps)]
    timings.settings |= {"sizes": "x".join(map(str, sides)), "changes": ", ".join(dict.fromkeys(changes))}
    return trimmed(timings)


def trimmed(timings: Timings) -> Timings:
    """Keep what the page shows, and whatever went wrong. Of a candidate, that is one ratio or a dash."""
    tried = [r for r in timings.results if r.size == search.SEARCH]
    ratios = " ".join(f"{r.relative:.4g}" if r.counts and r.relative else _GIVEN_UP for r in tried)
    results = []
    for result in timings.results:
        if result.status in ("wrong", "failed") or result.size == _VERDICT:
            results.append(result)
        elif result.size == search.FINAL:
            results.append(replace(result, samples=[], gpu_samples=[]))
    settings = {key: value for key, value in timings.settings.items() if key != "space"}
    return replace(timings, results=results, settings=settings | {_RATIOS: ratios})


def _plot_search(timings: Timings) -> Axes:
    """Plot the search from its ratios, each of which stands in for a candidate's samples."""
    blank = Result("candidate", search.SEARCH, timings.machines[0])
    tried = [
        blank if ratio == _GIVEN_UP else replace(blank, samples=[float(ratio)], relative=float(ratio))
        for ratio in timings.settings[_RATIOS].split()
    ]
    finals = [result for result in timings.results if result.size == search.FINAL]
    return replace(timings, results=[*tried, *finals]).plot("search")


def _share(timings: Timings) -> float:
    """The chosen schedule's time over the default's, in the fresh rounds."""
    shares = {r.contender: r.relative for r in timings.results if r.size == _VERDICT and r.relative}
    return shares[timings.settings["chosen"]]


def _render(runs: Runs) -> Section:
    rows = []
    for name, timings in runs.items():
        settings = timings.settings
        tried, gain = len(settings[_RATIOS].split()), speed_up(1 / _share(timings))
        rows.append([name, settings["sizes"], str(tried), gain, settings["changes"] or "none"])
    name, timings = min(runs.items(), key=lambda run: _share(run[1]))
    table = page.table(["kernel", "sizes", "tried", "vs default", "changed steps"], rows)
    return Section([table], {f"The search on {name}": _plot_search(timings)})


def part(cases: Mapping[str, tuple[int, ...]] = CASES, budget: float = BUDGET) -> Part:
    return Part("tuning", list(cases), lambda name: _measure(name, cases[name], budget), _render)
