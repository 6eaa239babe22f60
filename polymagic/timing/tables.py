"""Timings as text: for a screen, a spreadsheet or a paper. Users' names appear as they were typed."""

from __future__ import annotations

import csv
import decimal
import io
import statistics
from typing import Any

from polymagic.timing.results import Measurements, Result

_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "$_%&#{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "\n": " ", "\r": " "}
)
_MILLISECONDS = 1000


def duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{figure(seconds * scale)} {unit}"


def figure(value: float) -> str:
    """Format a number to three digits, or to all those before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{decimal.Decimal(f'{value:.3g}'):f}"


def record(result: Result) -> dict[str, Any]:
    timed = result.counts
    low, high = result.quartiles if timed else (None, None)
    return {
        "contender": result.contender,
        "size": result.size,
        "status": result.status,
        "median_s": result.median if timed else None,
        "lower_quartile_s": low,
        "upper_quartile_s": high,
        "best_s": min(result.samples) if timed else None,
        "samples": len(result.samples),
        "gpu_median_s": statistics.median(result.gpu_samples) if timed and result.gpu_samples else None,
        "compile_s": result.compile_seconds,
        "modelled_gflops": result.operations / result.median / 1e9
        if result.counts and result.operations
        else None,
        "target": result.target,
        "threads": result.threads,
        "schedule": result.schedule,
        "check": result.check,
        "hardware": str(result.machine),
        "note": result.note,
        "device": result.device,
    }


def csv_text(timings: Measurements) -> str:
    """Format timings as CSV, with a row for each result.

    Measured numbers have 6 digits. Text that a spreadsheet would take for a formula gets an apostrophe.
    """

    def safe(column: str, cell: Any) -> Any:
        if isinstance(cell, float) and column != "size":
            return float(f"{cell:.6g}")
        risky = isinstance(cell, str) and (cell.lstrip()[:1] in tuple("=+-@") or cell[:1] in tuple("\t\r\n"))
        return f"'{cell}" if risky else cell

    records = list(map(record, timings.results))
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([*map(list, records[:1]), *(map(safe, each, each.values()) for each in records)])
    return text.getvalue()


def _time(result: Result, plus_minus: str) -> str:
    if not result.counts:
        return result.status if result.status != "ok" else "not timed"
    low, high = result.quartiles
    spread = f" {plus_minus} {figure(float(f'{(high - low) / 2 * _MILLISECONDS:.2g}'))}"
    return figure(result.median * _MILLISECONDS) + (spread if len(result.samples) > 1 else "")


def _grids(timings: Measurements, plus_minus: str) -> dict[str, list[list[str]]]:
    """A table of times for each machine, with a row for each contender and a column for each size."""
    grids = {}
    for machine in timings.machines:
        cells = {(r.contender, r.size): _time(r, plus_minus) for r in timings.results if r.machine == machine}
        names, sizes = (list(dict.fromkeys(part)) for part in zip(*cells, strict=True))
        rows = [[name, *(cells.get((name, size), "") for size in sizes)] for name in names]
        grids[str(machine)] = [["", *map(str, sizes)], *rows]
    return grids


def plain(timings: Measurements) -> str:
    lines = [f"{timings.name}: milliseconds for a call, as the median ± half the interquartile range"]
    for machine, rows in _grids(timings, "±").items():
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines.append(f"on {machine}")
        for name, *cells in filter(any, rows):
            lines.append("  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]))
    unchecked = dict.fromkeys(str(r.size) for r in timings.results if r.counts and not r.check)
    lines += [f"results were not checked{f' at {size}' if size else ''}" for size in unchecked]
    return "\n".join([*lines, *timings.devices, *timings.problems, *timings.notes])


def latex(timings: Measurements) -> str:
    """Format timings as a LaTeX `table` for each machine. It needs the package booktabs."""
    lines = []
    for machine, (head, *rows) in _grids(timings, r"$\pm$").items():
        caption = "; ".join([f"{timings.name} on {machine}", *timings.devices]).translate(_LATEX)
        lines += [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{caption}: milliseconds for a call (median $\pm$ half the interquartile range).}}",
            rf"\begin{{tabular}}{{l{'r' * (len(head) - 1)}}}",
            r"\toprule",
            " & ".join(cell.translate(_LATEX) for cell in head) + r" \\",
            r"\midrule",
            *(" & ".join([name.translate(_LATEX), *cells]) + r" \\" for name, *cells in rows),
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join([*lines, ""])


def differences(old: Measurements, new: Measurements) -> list[str]:
    notes = ["the source differs"] if old.source != new.source else []
    pairs = [(old.options, new.options)]
    earlier = {(result.contender, result.size): result for result in old.results}
    for after in new.results:
        if (before := earlier.get((after.contender, after.size))) is None:
            continue
        pairs.append((before.machine.software, after.machine.software))
        if before.machine != after.machine:
            notes.append(f"the hardware differs: {before.machine}, then {after.machine}")
        if before.device and after.device and before.device != after.device:
            notes.append(f"the device of {after.contender} differs: {before.device}, then {after.device}")
        if before.code_sha256 != after.code_sha256:
            notes.append(f"the code of {after.contender} differs")
        apart = before.counts and after.counts
        if apart and (after.quartiles[0] > before.quartiles[1] or after.quartiles[1] < before.quartiles[0]):
            ratio = after.median / before.median
            notes.append(f"{after.contender} at {after.size} takes {ratio:.2f} times as long")
    changed = [
        f"{key} differs: {one.get(key)}, then {other.get(key)}"
        for one, other in pairs
        for key in one | other
        if one.get(key) != other.get(key)
    ]
    return list(dict.fromkeys([*changed, *notes]))
