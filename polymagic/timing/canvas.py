"""What all the plots share: a column's width, colours that suit the colour-blind, and literal text."""

from __future__ import annotations

import functools
import io
import itertools
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from matplotlib import rc_context, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from polymagic.timing.tables import duration

# Inches: one column of a two-column paper.
WIDTH, HEIGHT = 3.4, 2.5
# Okabe and Ito's, without the yellow. Markers and dashes differ too, for print in grey.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY, FAINT = "#666666", "#E4E4E4"
_MARKERS, _DASHES = "osD^vPX<>", ("-", "--", ":", "-.")
STYLE: Any = {
    "font.size": 8, "axes.titlesize": 9, "axes.labelsize": 8, "xtick.labelsize": 7, "ytick.labelsize": 7,
    "legend.fontsize": 7, "legend.frameon": False, "axes.linewidth": 0.6, "axes.spines.top": False,
    "axes.spines.right": False, "axes.axisbelow": True, "grid.color": FAINT, "grid.linewidth": 0.5,
    "lines.linewidth": 1.2, "lines.markersize": 3.5, "text.parse_math": False, "text.usetex": False,
    "xtick.major.width": 0.6, "ytick.major.width": 0.6,
    "figure.facecolor": "white", "axes.facecolor": "white",
}  # fmt: skip
_CHARACTERS_AN_INCH = 18


class Sheet(Figure):
    """A figure that needs no pyplot. Publishers refuse Type 3 fonts, which are matplotlib's default."""

    def savefig(self, *args: Any, **options: Any) -> None:
        with rc_context({"pdf.fonttype": 42, "ps.fonttype": 42, "svg.hashsalt": "polymagic"}):
            super().savefig(*args, **{"dpi": 300, **options})

    def png(self, dpi: int = 170) -> bytes:
        self.savefig(image := io.BytesIO(), format="png", dpi=dpi)
        return image.getvalue()


def new_axes(width: float, may_use_pyplot: bool) -> Axes:
    """Make axes on a new sheet, which a notebook shows when they are a cell's value.

    If the user has imported pyplot the sheet is one of its figures, for `plt.show`, until it is shown so.
    """
    pyplot = sys.modules.get("matplotlib.pyplot") if may_use_pyplot else None
    form: Any = {"figsize": (width, HEIGHT), "dpi": 170, "layout": "constrained", "facecolor": "white"}
    sheet = pyplot.figure(FigureClass=Sheet, **form) if pyplot else Sheet(**form)
    with rc_context(STYLE):
        axes = sheet.add_subplot()
    axes._repr_png_ = functools.partial(_shown_once, sheet)  # type: ignore[union-attr]
    return axes


def _shown_once(sheet: Sheet) -> bytes:
    if sheet.canvas.manager:
        sys.modules["matplotlib.pyplot"].close(sheet)
    return sheet.png()


def styles(names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Give each contender a colour, a marker and a dash, with grey for the baseline."""
    found, numbers = {}, itertools.count()
    for name in names:
        k = -1 if name == "serial" else next(numbers)
        colour, dash = (GREY, "-") if k < 0 else (COLOURS[k % len(COLOURS)], _DASHES[k // len(COLOURS) % 4])
        found[name] = {"color": colour, "marker": _MARKERS[k % len(_MARKERS)], "linestyle": dash}
    return found


def shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def abbreviated(names: Sequence[str], most: int, footnotes: list[str]) -> list[str]:
    """Shorten some names. Those that would then be alike get a number, which a new footnote explains."""
    labels = {name: shortened(name, most) for name in names}
    alike = [name for name, label in labels.items() if [*labels.values()].count(label) > 1]
    for k, name in enumerate(alike, 1):
        labels[name] = shortened(f"({k}) {name}", most)
        footnotes.append(f"({k}) {name}")
    return [labels[name] for name in names]


def number(value: float) -> str:
    for scale, prefix in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= max(scale, 1e4):
            return f"{value / scale:.3g}{prefix}"
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def logarithmic(axis: Axis, label: Any = number) -> None:
    """Make an axis logarithmic, once its data are there.

    Its labels are plain text, at steps that suit the range.
    """
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})  # type: ignore[attr-defined]
    low, high = sorted(axis.get_view_interval())
    crowded = axis.axis_name == "x" and label is duration  # type: ignore[attr-defined]
    if high / low < 4:
        axis.set_major_locator(ticker.MaxNLocator(4 if crowded else 5, steps=[1, 2, 5, 10]))
    else:
        steps = (1,) if high / low > (60 if crowded else 300) else (1, 3) if crowded else (1, 2, 5)
        axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=5 if crowded else 12))
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: label(value)))
    axis.set_minor_formatter(ticker.NullFormatter())


def legend(axes: Axes, entries: Sequence[tuple[Any, str]], footnotes: list[str]) -> int:
    """Put a legend above the axes, where it hides nothing, and return its number of rows."""
    if not entries:
        return 0
    room = int(_width(axes) * 16)
    names = abbreviated([name for _, name in entries], room - 6, footnotes)
    fits = sum(len(name) + 6 for name in names) <= room
    columns = len(names) if fits else max(1, min(len(names), room // (max(map(len, names)) + 5)))
    spacing = {"columnspacing": 1.0, "handlelength": 1.6, "handletextpad": 0.4, "labelspacing": 0.25}
    box = axes.legend(
        [handle for handle, _ in entries],
        ["?"] * len(names),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        borderaxespad=0.4,
        borderpad=0,
        **spacing,
    )
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set_text(name)  # matplotlib would drop one that starts with an underscore
    return -(-len(names) // columns)


def _width(axes: Axes) -> float:
    """The width in inches of a sheet, or else of the axes with room for their labels."""
    share = 1 if isinstance(axes.figure, Sheet) else axes.get_position().width
    return float(share * axes.figure.bbox.width / axes.figure.dpi)


def _retitle(axes: Axes, room: float, label: str, *args: Any, **options: Any) -> Any:
    """Stand in for `set_title`, so that a title is above the legend and replaces the one that is there."""
    for side in ("left", "center", "right"):
        Axes.set_title(axes, "", loc=side)
    given = {name: value for name, value in options.items() if value is not None}
    return Axes.set_title(axes, label, *args, **{"loc": "left", "pad": room, "fontsize": 9, **given})


def finish(axes: Axes, title: str, entries: Sequence[tuple[Any, str]], footnotes: list[str]) -> None:
    """Add the title, legend and footnotes. A sheet grows by the room that they take."""
    rows, room = legend(axes, entries, footnotes), int(_width(axes) * _CHARACTERS_AN_INCH)
    axes.set_title = functools.partial(_retitle, axes, 7 + 9 * rows)  # type: ignore[method-assign]
    axes.set_title(axes.get_title() or shortened(title, room * 3 // 4))
    lines = [line for note in dict.fromkeys(footnotes) for line in textwrap.wrap(note, room)]
    if isinstance(sheet := axes.figure, Sheet):
        sheet.supxlabel("\n".join(lines), x=0.012, ha="left", fontsize=6, color=GREY)
        sheet.set_figheight(sheet.get_figheight() + 0.1 * len(lines) + 0.125 * rows)
    else:
        # They start under the labels to the left, since a layout takes the room for those from the axes.
        def left(renderer: Any) -> Any:
            return axes.yaxis.get_tightbbox(renderer) or axes.bbox

        place: Any = {"xycoords": (left, axes.xaxis.label), "textcoords": "offset points"}
        axes.annotate("\n".join(lines), (0, 0), (0, -4), va="top", fontsize=6, color=GREY, **place)
        if isinstance(sheet, Figure) and sheet.get_layout_engine() is None:  # or they might fall off it
            sheet.set_layout_engine("tight")
    for label in (*axes.get_xticklabels(), *axes.get_yticklabels()):
        label.set_parse_math(False)
