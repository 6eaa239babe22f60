"""`Timings`: measurements that can be compared, plotted, tabulated and saved."""

from __future__ import annotations

import dataclasses
import html
from os import PathLike
from typing import TYPE_CHECKING, Any

from polymagic.timing import files, tables
from polymagic.timing.results import Measurements

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

Path = str | PathLike[str]


class Timings(Measurements):
    """The results of a sweep or a search, with their plots, tables and file."""

    def compare(self, other: Timings, labels: tuple[str, str] = ("before", "after")) -> Timings:
        """Merge two runs, with each contender's name ending in its run's label.

        The notes say what differs: the source, options, hardware, libraries, generated code, and times beyond
        their spread.
        """
        if not isinstance(other, Timings):
            raise TypeError("only Timings can be compared; Timings.load(path) opens a file")
        if labels[0] == labels[1]:
            raise ValueError("the two labels must differ")
        runs = list(zip((self, other), labels, strict=True))
        results = [
            dataclasses.replace(result, contender=f"{result.contender} ({label})")
            for run, label in runs
            for result in run.results
        ]
        notes = [f"{label}: {note}" for run, label in runs for note in run.notes]
        return dataclasses.replace(self, results=results, notes=[*tables.differences(self, other), *notes])

    def plot(self, kind: str | None = None, **options: Any) -> Axes:
        """Draw a plot: time, bars, speedup, scaling, breakdown, gflops, roofline, counters or search."""
        from polymagic.timing.plots import plot

        return plot(self, kind, **options)

    def save(self, path: Path) -> None:
        """Write versioned JSON. If that fails, an older file at this path is left whole."""
        files.save(self, path)

    @classmethod
    def load(cls, path: Path) -> Timings:
        """Open a file that `save` wrote.

        Nothing in the file is run. A damaged or newer one raises `ValueError`.
        """
        return files.load(cls, path)

    def to_csv(self, path: Path | None = None) -> str:
        return files.also_written(tables.csv_text(self), path)

    def to_latex(self, path: Path | None = None) -> str:
        return files.also_written(tables.latex(self), path)

    def to_dataframe(self) -> DataFrame:
        """A data frame with a row for each result. This needs pandas."""
        import pandas

        return pandas.DataFrame(list(map(tables.record, self.results)))

    def __repr__(self) -> str:
        return tables.plain(self)

    def _repr_html_(self) -> str:
        style = "white-space: pre; overflow-x: auto"  # a notebook would wrap the rows
        return f'<pre class="tex2jax_ignore mathjax_ignore" style="{style}">{html.escape(repr(self))}</pre>'
