"""That plots and tables say what was measured, and fit where they are put."""

import csv
import io
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import polymagic
from polymagic.timing import Machine, Result, Timings, progress
from polymagic.timing.sweep import compare
from tests.timing.programs import SCALE

CHIP = Machine("AMD EPYC 7B13 64-CORE PROCESSOR, WITH A LONG NAME IN CAPITALS 0123456789", 2)
LONG = "cpu, interchange(i, j); tile(i=256, j=256, k=64); unroll_jam(i={})"


def result(name, size=1, **fields):
    return Result(name, size, CHIP, **{"samples": [1 / 3, 1 / 7, 1 / 9], **fields})


def words(axes):
    return " ".join(" ".join(text.get_text().split()) for text in axes.figure.findobj(Text))


def test_a_pause_leaves_a_rival_enough_calls_for_a_median_and_the_bar_names_each_size(monkeypatch):
    lines = []
    monkeypatch.setattr(progress, "get_ipython", lambda: type("Shell", (), {"kernel": None}))
    handle = type("Handle", (), {"update": lambda data, raw: lines.append(data["text/plain"])})
    monkeypatch.setattr(progress, "display", lambda *args, **options: handle)
    program, named = polymagic.compile(SCALE), []

    def make_args(length):
        named.append(lines[-1].endswith(f"size {length}"))
        return np.ones(length), np.ones(length)

    options = {"targets": "serial", "budget": 0.1, "ceilings": False, "check_limit": 0}
    timings = program.benchmark(make_args, [3, 4], against={"NumPy": np.add}, **options)
    assert len(timings["NumPy", 4].samples) >= 5 and named == [True, True] and lines[-1] == ""
    assert timings.plot().get_xlabel() == "length"


def test_a_plot_of_one_call_names_its_sizes():
    timings = compare(polymagic.compile(SCALE), (np.ones(77), np.ones(77)), {})
    assert "Sizes: n = 77, x is 77" in words(timings.plot())


def test_a_footnote_tells_of_each_result_that_is_not_drawn_or_is_no_median():
    results = [result("base"), result("a"), result("a", 2), result("b", samples=[1.0])]
    results += [result("sim", status="simulated", samples=[]), result("late", samples=[])]
    text = words(Timings("f", "", results, notes=["size 3 was not measured: MemoryError"]).plot("speedup"))
    for part in (
        "a, no time of base at 2",
        "b, one call at 1",
        "sim, simulated",
        "late, not timed",
        "Size 3 was not",
    ):
        assert part in text


@pytest.mark.parametrize("kind", ["time", "bars", "breakdown"])
@pytest.mark.parametrize("is_own", [False, True])
def test_long_names_differ_and_all_text_is_on_the_figure_under_one_title(kind, is_own):
    timings = Timings("ours", "", [result(LONG.format(k), size) for k in (2, 4) for size in (1, 2)])
    axes = timings.plot(kind, ax=Figure((5, 3.5)).add_subplot() if is_own else None)
    title = axes.set_title("theirs")
    axes.figure.draw_without_rendering()
    labels = [
        each.get_text() for each in (axes.get_legend().texts if kind == "time" else axes.get_yticklabels())
    ]
    assert len(set(labels)) == len(labels) and "unroll_jam(i=4)" in words(axes) and "ours" not in words(axes)
    drawn, whole = axes.figure.get_tightbbox(), axes.figure.bbox_inches.padded(0.01)
    assert whole.contains(*drawn.min) and whole.contains(*drawn.max)
    assert kind != "time" or not title.get_window_extent().overlaps(axes.get_legend().get_window_extent())


def test_pyplot_has_a_plot_until_a_notebook_has_shown_it():
    script = """import matplotlib.pyplot as plt
from polymagic.timing import Machine, Result, Timings, plots
timings = Timings("f", "", [Result("a", 1, Machine("chip", 1), samples=[1.0])])
plots.png(timings, None, 3, 50)
axes = timings.plot()
assert [plt.figure(k) for k in plt.get_fignums()] == [axes.figure]
assert axes._repr_png_() and not plt.get_fignums()"""
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | {"MPLBACKEND": "agg"})


def test_the_csv_has_few_digits_and_no_time_for_a_wrong_result():
    text = Timings("f", "", [result("right"), result("other", status="wrong")]).to_csv()
    right, wrong = csv.DictReader(io.StringIO(text))
    assert right["median_s"] == "0.142857" and wrong["median_s"] == wrong["best_s"] == ""


@pytest.mark.skipif(not (shutil.which("pdflatex") or os.environ.get("CI")), reason="no pdflatex")
def test_the_table_compiles_whatever_the_names(tmp_path):
    names = ["[a]", "*b", r"c_$%&#{}\~^|<>", "two\n\nlines", "Intel® µs", LONG.format(2)]
    results = [result(name, size) for name in names for size in (1, "2x_3")]
    Timings("min_plus", "", [*results, result("bad", status="fell back")]).to_latex(tmp_path / "table.tex")
    paper = r"\documentclass{article}\usepackage{booktabs}\begin{document}\input{table}\end{document}"
    (tmp_path / "paper.tex").write_text(paper)
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and (tmp_path / "paper.pdf").exists(), done.stdout
