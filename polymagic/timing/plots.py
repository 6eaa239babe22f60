"""The plots of `Timings`. Only a result that counts is drawn, and a footnote names each of the others."""

from __future__ import annotations

import base64
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib import rc_context, ticker
from matplotlib.axes import Axes

from polymagic.options import DEVICE_TARGETS
from polymagic.timing import canvas
from polymagic.timing.canvas import COLOURS, GREY, logarithmic, shortened
from polymagic.timing.results import Measurements, Result, Size, size_label
from polymagic.timing.tables import duration

_SPREAD = "Medians, with the interquartile range."
_MOST_FOOTNOTES, _ROW, _FEWEST_FOR_A_MEDIAN = 6, 0.19, 3


@dataclass
class _Plot:
    timings: Measurements
    axes: Axes
    size: Size
    baseline: str | None
    entries: list[tuple[Any, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    title: str = ""
    # Results that count, but that this kind of plot cannot draw, with the reason.
    omitted: list[tuple[Result, str]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.machines = self.timings.machines
        self.styles = canvas.styles(dict.fromkeys(map(self.label, self.timings.results)))
        self.good = [result for result in self.timings.results if result.counts]

    def label(self, result: Result) -> str:
        """A result's name in the legend, which keeps times from different hardware on different lines."""
        return result.contender + self.tag(result)

    def tag(self, result: Result) -> str:
        return f" [{self.machines.index(result.machine) + 1}]" if len(self.machines) > 1 else ""

    def grouped(
        self, results: Sequence[Result], key: Callable[[Result], str] | None = None
    ) -> dict[str, list[Result]]:
        groups: dict[str, list[Result]] = {}
        for result in results:
            groups.setdefault((key or self.label)(result), []).append(result)
        return groups

    def at_size(self) -> list[Result]:
        self.title = (
            f" at {self.timings.settings.get('size', 'size')} = {self.size}" if self.size != "" else ""
        )
        return [result for result in self.timings.results if result.size == self.size]

    def line(self, name: str, style: dict[str, Any], points: Sequence[tuple[float, ...]]) -> None:
        """Draw a line through points that are each x, y, and the two ends of y's spread."""
        x, y, low, high = zip(*sorted(points), strict=True)
        (handle,) = self.axes.plot(x, y, label=name, **style)
        if style["linestyle"] != "none":
            self.axes.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)
        self.axes.vlines(x, low, high, color=style["color"], linewidth=0.7)
        self.entries.append((handle, name))

    def against_size(self, results: Sequence[Result], value: Callable[[Result, float], float]) -> None:
        sizes, axes = self.timings.sizes, self.axes
        numeric = all(not isinstance(size, str) and size > 0 for size in sizes)
        places = {size: float(size) if numeric else k for k, size in enumerate(sizes)}
        for name, own in self.grouped(results).items():
            points = [(places[r.size], *(value(r, t) for t in (r.median, *r.quartiles))) for r in own]
            self.line(name, self.styles[name] | ({} if numeric else {"linestyle": "none"}), points)
        if numeric:
            axes.update_datalim([(x, 1) for x in places.values()], updatey=False)
            logarithmic(axes.xaxis)
        else:
            axes.set_xlim(-0.5, len(sizes) - 0.5)
        steps = np.diff(np.log(sorted(places.values()))) if numeric else np.ones(1)
        if not numeric or steps.min(initial=math.inf) > steps.sum() / 9:
            names = [canvas.number(float(size)) if numeric else shortened(str(size), 16) for size in sizes]
            slant: Any = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
            axes.set_xticks(list(places.values()), names, **(slant if len("  ".join(names)) > 50 else {}))
            axes.xaxis.set_minor_locator(ticker.NullLocator())
        axes.set_xlabel(self.timings.settings.get("size", "size"))
        axes.grid(axis="y" if numeric else "both")
        self.notes.append(_SPREAD)

    def rows(self, names: Sequence[str]) -> None:
        self.axes.set_yticks(range(len(names)), canvas.abbreviated(names, 30, self.notes))
        self.axes.set_ylim(len(names) - 0.4, -0.6)
        self.axes.tick_params(axis="y", length=0)
        self.axes.grid(axis="x")
        if isinstance(self.axes.figure, canvas.Sheet):
            self.axes.figure.set_figheight(0.8 + _ROW * len(names))

    def beside(self, text: str, x: float, row: float, colour: str = "black") -> None:
        self.axes.annotate(
            text, (x, row), (4, 0), textcoords="offset points", va="center", size=7, color=colour
        )


def _need(results: Sequence[Result], what: str) -> Sequence[Result]:
    if not results:
        raise ValueError(f"this plot needs {what}")
    return results


def _time(plot: _Plot) -> None:
    plot.against_size(plot.good, lambda _, seconds: seconds)
    if plot.good:
        logarithmic(plot.axes.yaxis, duration)
    plot.axes.set_ylabel("time for a call")


def _bars(plot: _Plot) -> None:
    results, axes = plot.at_size(), plot.axes
    longest = max((r.quartiles[1] for r in results if r.counts), default=1)
    for row, result in enumerate(results):
        if not result.counts:
            plot.beside(result.status if result.status != "ok" else "not timed", 0, row, GREY)
            continue
        axes.barh(row, result.median, 0.62, color=plot.styles[plot.label(result)]["color"])
        axes.hlines(row, *result.quartiles, color="black", linewidth=0.8)
        base = _baseline(plot, result)
        gain = (
            f"  ({base.median / result.median:.3g}\N{MULTIPLICATION SIGN})"
            if base and base is not result
            else ""
        )
        plot.beside(duration(result.median) + gain, result.quartiles[1], row)
    plot.rows(list(map(plot.label, results)))
    axes.set(xlim=(0, 1.5 * longest), xlabel="time for a call")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(4))
    axes.xaxis.set_major_formatter(lambda value, _: duration(value) if value else "0")
    plot.notes.append(_SPREAD)


def _baseline(plot: _Plot, result: Result) -> Result | None:
    wanted = plot.baseline or plot.timings.contenders[0], result.size, result.machine
    return next((r for r in plot.good if (r.contender, r.size, r.machine) == wanted), None)


def _speedup(plot: _Plot) -> None:
    name = plot.baseline or plot.timings.contenders[0]
    bases = {id(r): base.median for r in plot.good if (base := _baseline(plot, r)) and base is not r}
    results = _need([r for r in plot.good if id(r) in bases], f"times of {name} and of another contender")
    plot.omitted += [(r, f"no time of {name}") for r in plot.good if not _baseline(plot, r)]
    plot.against_size(results, lambda result, seconds: bases[id(result)] / seconds)
    plot.axes.axhline(1, color=GREY, linewidth=0.8)
    logarithmic(plot.axes.yaxis, lambda value: f"{canvas.number(value)}\N{MULTIPLICATION SIGN}")
    plot.axes.set_ylabel(f"speed-up over {shortened(name, 20)}")


def _scaling(plot: _Plot) -> None:
    def family(result: Result) -> str:
        return re.sub(r", \d+ threads?\b", "", result.contender) + f", size {result.size}" + plot.tag(result)

    groups = plot.grouped([r for r in plot.good if r.target == "cpu" and r.threads], family)
    groups = {name: own for name, own in groups.items() if len(own) > 1}
    results = _need(
        [r for own in groups.values() for r in own], "a sweep over threads, such as threads=[1, 2]"
    )
    plot.omitted += [(r, "no sweep over threads") for r in plot.good if r not in results]
    counts, styles = sorted({r.threads or 1 for r in results}), canvas.styles(groups)
    for name, own in groups.items():
        base = min(own, key=lambda result: result.threads or 1)
        alone = base.median * (base.threads or 1)
        points = [(r.threads or 1, *(alone / t for t in (r.median, *r.quartiles))) for r in own]
        plot.line(name, styles[name], points)
    (ideal,) = plot.axes.plot(counts, counts, color=GREY, linestyle=":", linewidth=0.9, zorder=1)
    plot.entries.append((ideal, "ideal"))
    plot.axes.set(xlabel="threads", ylabel="speed-up over one thread", ylim=(0, None))
    plot.axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    plot.axes.grid(axis="y")
    plot.notes += [
        _SPREAD,
        *([f"{counts[0]} threads are taken to scale perfectly."] if counts[0] > 1 else []),
    ]


def _breakdown(plot: _Plot) -> None:
    rows: list[tuple[str, float, str]] = []
    results = _need([r for r in plot.at_size() if r.counts], "a time")
    labels = canvas.abbreviated(list(map(plot.label, results)), 18, plot.notes)
    for result, name in zip(results, labels, strict=True):
        compiled = max(
            r.compile_seconds or 0
            for r in plot.timings.results
            if (r.code_sha256, r.machine) == (result.code_sha256, result.machine)
        )
        parts = {"compile": compiled, **result.phases, "whole call": result.median}
        colours = {"compile": GREY, "copy in": COLOURS[1], "copy out": COLOURS[1], "whole call": COLOURS[0]}
        rows += [(f"{name}: {part}", t, colours.get(part, COLOURS[2])) for part, t in parts.items() if t]
    names, times, colours_used = zip(*rows, strict=True)
    plot.axes.hlines(range(len(rows)), min(times) / 2, times, color=colours_used, linewidth=0.8)
    plot.axes.scatter(times, range(len(rows)), 16, colours_used, zorder=3)
    for row, seconds in enumerate(times):
        plot.beside(duration(seconds), seconds, row)
    plot.rows(names)
    plot.axes.set(xlim=(min(times) / 2, max(times) * (4 * max(times) / min(times)) ** 0.35), xlabel="time")
    logarithmic(plot.axes.xaxis, duration)
    plot.notes.append("Compiling is done once, and may have come from the cache.")
    if any(result.phases for result in plot.at_size()):
        plot.notes.append("Copies and kernels are timed by the device in one more call.")


def _counted(plot: _Plot) -> Sequence[Result]:
    plot.notes.append("Operations are modelled from the source; times are measured.")
    plot.omitted += [(r, "no count of its operations") for r in plot.good if not r.operations]
    return _need(
        [r for r in plot.good if r.operations], "floating-point work that does not depend on the data"
    )


def _gflops(plot: _Plot) -> None:
    plot.against_size(_counted(plot), lambda result, seconds: (result.operations or 0) / seconds / 1e9)
    plot.axes.set(ylabel="GFLOP/s", ylim=(0, None))


def _roof(result: Result) -> str:
    if result.target in DEVICE_TARGETS:
        return "GPU" if result.target == "cuda" else "OpenCL"
    return f"{result.threads} thread{'' if result.threads == 1 else 's'}"


def _roofline(plot: _Plot) -> None:
    axes, results = plot.axes, [result for result in _counted(plot) if result.traffic]
    roofs = {_roof(r) + plot.tag(r): r for r in results if r.peak_operations and r.peak_bandwidth}
    _need(list(roofs.values()), "measured ceilings: a program's target, and ceilings=True")
    for name, own in plot.grouped(results).items():
        points = [((r.operations or 0) / (r.traffic or 1), (r.operations or 0) / r.median / 1e9) for r in own]
        (handle,) = axes.plot(*zip(*points, strict=True), **plot.styles[name], linewidth=0.5, zorder=3)
        plot.entries.append((handle, name))
    peaks = {
        name: ((r.peak_operations or 0) / 1e9, (r.peak_bandwidth or 0) / 1e9) for name, r in roofs.items()
    }
    reach = [*axes.dataLim.intervalx, *(rate / bandwidth for rate, bandwidth in peaks.values())]
    left, right = min(reach) / 4, max(reach) * 3
    for k, (name, (rate, bandwidth)) in enumerate(sorted(peaks.items(), key=lambda item: -item[1][0])):
        style: Any = {"color": "black", "linewidth": 0.8, "linestyle": ("-", "--", ":", "-.")[k % 4]}
        (handle,) = axes.plot([left, rate / bandwidth, right], [left * bandwidth, rate, rate], **style)
        plot.entries.append((handle, f"roof, {name}"))
        plot.notes.append(
            f"Measured roof, {name}: {canvas.number(rate)} GFLOP/s, {canvas.number(bandwidth)} GB/s."
        )
    axes.set(xlim=(left, right), xlabel="FLOP for each byte of the arrays", ylabel="GFLOP/s")
    logarithmic(axes.xaxis)
    logarithmic(axes.yaxis)
    axes.set_ylim(top=1.5 * axes.dataLim.ymax)
    axes.grid()


def _counters(plot: _Plot) -> None:
    results = _need([r for r in plot.at_size() if r.status == "simulated"], 'the target "sim"')
    names = ["load_sectors", "store_sectors", "atomic_sectors", "shared_passes", "bank_conflicts", "barriers"]
    names = [name for name in names if any(result.counters.get(name) for result in results)] or names[:2]
    height, most = 0.8 / len(results), max(r.counters.get(name, 0) for r in results for name in names)
    for k, result in enumerate(results):
        places = np.arange(len(names)) - 0.4 + height * (k + 0.5)
        values = [result.counters.get(name, 0) for name in names]
        bars = plot.axes.barh(places, values, 0.9 * height, color=plot.styles[plot.label(result)]["color"])
        plot.axes.bar_label(bars, [f"{value:,}" for value in values], padding=2, size=6)
        plot.entries.append((bars, plot.label(result)))
        if result.modelled_seconds:
            plot.notes.append(f"{result.contender}: {duration(result.modelled_seconds)}, {result.note}.")
    plot.rows([name.replace("_", " ") for name in names])
    if isinstance(plot.axes.figure, canvas.Sheet):
        plot.axes.figure.set_figheight(0.9 + 0.15 * len(names) * (len(results) + 0.5))
    plot.axes.set(xlim=(0, 1.3 * most or 1), xlabel="count on the simulator")
    plot.axes.xaxis.set_major_locator(ticker.MaxNLocator(4, integer=True))
    plot.axes.xaxis.set_major_formatter(lambda value, _: canvas.number(value))


def _search(plot: _Plot) -> None:
    axes, chosen = plot.axes, plot.timings.settings.get("chosen")
    _need(plot.timings.results if chosen else (), "the `tuning` of a program that `tune` made")
    tried = [result for result in plot.timings.results if result.size == "search"]
    timed = [(k, result) for k, result in enumerate(tried, 1) if result.counts and result.relative]
    plot.entries.append((axes.axhline(1, color=GREY, linewidth=0.8), "default"))
    for k, machine in enumerate(plot.machines):
        if own := [(x, result) for x, result in timed if result.machine == machine]:
            x, y = [x for x, _ in own], [result.relative or 1 for _, result in own]
            colour, tag = COLOURS[(0, 2, 3, 4, 5)[k % 5]], plot.tag(own[0][1])
            plot.entries.append((axes.scatter(x, y, 9, colour, alpha=0.7, linewidths=0), f"candidate{tag}"))
            best = np.minimum.accumulate([1, *y])
            (step,) = axes.step(
                [0, *x, len(tried)], [*best, best[-1]], where="post", color=colour, linewidth=0.7
            )
            plot.entries.append((step, f"best so far{tag}"))
    ratios = [1, *(result.relative or 1 for _, result in timed)]
    if others := [k for k, result in enumerate(tried, 1) if not result.counts]:
        marks = axes.scatter(
            others, [max(*ratios, 4) * 1.3] * len(others), 9, GREY, marker="x", linewidths=0.6
        )
        plot.entries.append((marks, "given up"))
    finals = [r.relative for r in plot.timings.results if r.size == "final" and r.relative]
    if again := finals[1:]:
        ring: Any = {"facecolors": "none", "edgecolors": COLOURS[1], "linewidths": 0.7}
        plot.entries.append((axes.scatter([len(tried) + 1] * len(again), again, 14, **ring), "retimed"))
    for result in plot.timings.results:
        if (result.size, result.contender) == ("final", chosen) and result.relative:
            star = axes.scatter([len(tried) + 1], [result.relative], 60, COLOURS[1], marker="*", zorder=4)
            plot.entries.append((star, "chosen"))
    logarithmic(axes.yaxis, lambda value: f"{canvas.number(value)}\N{MULTIPLICATION SIGN}")
    axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True))
    axes.set(xlabel="candidates, in the order tried", ylabel="time over the default's")
    axes.grid(axis="y")
    plot.notes += [note[:1].upper() + note[1:].replace("`", "") + "." for note in plot.timings.notes[-1:]]


KINDS: dict[str, Callable[[_Plot], None]] = {
    "time": _time, "bars": _bars, "speedup": _speedup, "scaling": _scaling, "breakdown": _breakdown,
    "gflops": _gflops, "roofline": _roofline, "counters": _counters, "search": _search,
}  # fmt: skip


def _usual(timings: Measurements) -> str:
    if "chosen" in timings.settings:
        return "search"
    if all(result.status == "simulated" for result in timings.results):
        return "counters"
    return "time" if len(timings.sizes) > 1 else "bars"


def _left_out(plot: _Plot, kind: str) -> list[str]:
    """Footnotes on the results that are not drawn, on medians of too few calls, and on missing sizes."""
    drawn = "simulated" if kind == "counters" else "ok"
    remarks = [(r, "Not drawn", why) for r, why in plot.omitted]
    for result in plot.timings.results:
        if result.status != drawn:
            remarks.append((result, "Not drawn", "not simulated" if result.status == "ok" else result.status))
        elif drawn == "ok" and (count := len(result.samples)) < _FEWEST_FOR_A_MEDIAN:
            calls = "one call" if count == 1 else f"{count} calls"
            remarks.append((result, "No median", calls) if count else (result, "Not drawn", "not timed"))
    groups: dict[str, list[str]] = {}
    for result, what, why in remarks:
        groups.setdefault(f"{what}: {plot.label(result)}, {why}", []).append(str(result.size))
    notes = [f"{text} at {', '.join(sizes)}." if any(sizes) else f"{text}." for text, sizes in groups.items()]
    gaps = (note for note in plot.timings.notes if re.search("was not measured|interrupted:", note))
    notes += [f"{note[:1].upper()}{shortened(note[1:], 120)}." for note in gaps]
    more = len(notes) - _MOST_FOOTNOTES
    return notes[:_MOST_FOOTNOTES] + ([f"And {more} more."] if more > 0 else [])


def png(timings: Measurements, kind: str | None, width: float, dpi: int) -> str:
    """A plot as a PNG in base 64, of which pyplot never learns."""
    sheet: Any = plot(timings, kind, ax=canvas.new_axes(width, may_use_pyplot=False)).figure
    return base64.b64encode(sheet.png(dpi)).decode()


def plot(
    timings: Measurements,
    kind: str | None = None,
    *,
    ax: Axes | None = None,
    size: Any = None,
    baseline: str | None = None,
    width: float = canvas.WIDTH,
) -> Axes:
    """Draw one kind of plot of some timings.

    A plot of one size shows the last, unless it is given one. The `baseline` is the first contender.
    """
    if not timings.results:
        raise ValueError(f"there is nothing to plot: {'; '.join(timings.notes) or 'no result'}")
    kind, size = kind or _usual(timings), None if size is None else size_label(size)
    for what, value, known in (
        ("kind of plot", kind, list(KINDS)),
        ("size", size, timings.sizes),
        ("contender", baseline, timings.contenders),
    ):
        if value is not None and value not in known:
            raise ValueError(f"there is no {what} {value!r}; the choices are {', '.join(map(str, known))}")
    if size is None:
        size = next((r.size for r in reversed(timings.results) if r.counts), timings.sizes[-1])
    axes = ax or canvas.new_axes(width, may_use_pyplot=True)
    with rc_context(canvas.STYLE):
        drawn = _Plot(timings, axes, size, baseline)
        drawn.axes.set_axisbelow(True)
        drawn.axes.tick_params(grid_color=canvas.FAINT)
        KINDS[kind](drawn)
        several = len(drawn.machines) > 1
        hardware = [
            f"{f'[{k}] ' if several else ''}{machine}." for k, machine in enumerate(drawn.machines, 1)
        ]
        notes = [
            *([f"Sizes: {shortened(sizes, 200)}."] if (sizes := timings.settings.get("sizes")) else []),
            *hardware,
            *(f"{line}." for line in timings.devices),
            *drawn.notes,
            *(_left_out(drawn, kind) if kind != "search" else ()),
        ]
        canvas.finish(drawn.axes, timings.name + drawn.title, drawn.entries, notes)
    return drawn.axes
