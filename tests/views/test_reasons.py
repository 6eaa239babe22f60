"""That what the explorer says of a loop, in words and in formulas, holds of the source."""

import re

import numpy as np
import pytest

import polymagic
from polymagic.views.draw.arrangement import arranged
from polymagic.views.draw.window import Window
from tests.views.pages import arrows, picture, session
from tests.views.programs import SKEWED

SEIDEL = """void f(int steps, int n, double A[n][n]) {
  for (int t = 0; t < steps; t++)
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++)
        A[i][j] = A[i - 1][j - 1] + A[i - 1][j + 1] + A[i][j - 1] + A[i][j + 1] + A[i + 1][j - 1] + A[i + 1][j + 1];
}"""


@pytest.mark.parametrize(
    "loops",
    [
        "for (int i = n - 2; i >= 0; i--) for (int j = 1; j < n; j++) A[i][j] = A[i + 1][j] + A[i][j - 1];",
        "for (int i = n - 2; i >= 0; i--) for (int j = i + 1; j < n; j++) A[i][j] = A[i + 1][j] + A[i][j - 1];",
        "for (int i = n - 1; i >= 0; i -= 2) for (int j = n - 1; j >= 3; j--) A[i][j] = 0;",
    ],
)
def test_each_point_stands_where_the_formulas_of_the_axes_say(loops):
    context = session(f"void f(int n, double A[n][n]) {{ {loops} }}", order="scheduled").context
    axes, places = arranged(context, window := Window(context))
    (family,) = window.families
    for point, place in zip(family.points.tolist(), places.tolist(), strict=True):
        counters = eval(f"dict({context.sample.counters(family.statement, tuple(point))})")
        for axis, spot in zip(axes, place, strict=True):
            formula = re.sub(r"(\d) (?=[ij])", r"\1 * ", re.sub(r"^\w{2,} | ∥", "", axis.name))
            assert eval(formula, counters) == eval(axis.ticks[spot]), axis.name


@pytest.mark.parametrize(
    ("loop", "other", "schedule"),
    [
        ("int i = n - 3; i > 0; i -= 2", "A[i + 2][j + 1]", None),
        ("int i = n - 3; i > 0; i--", "A[i + 1][j + 1]", None),
        ("int i = 3; i < n; i += 3", "A[i - 3][j + 1]", None),
        ("int i = 1; i < n; i++", "A[i - 1][j] + A[i][j - 1]", "skew(j, i); interchange(i, j)"),
        ("int i = n - 3; i > 0; i--", "A[i + 1][j] + A[i][j - 1]", None),
    ],
)
def test_a_launch_is_named_by_the_counters_of_its_iterations(loop, other, schedule):
    source = (
        f"void f(int n, double A[n][n]) {{ for ({loop}) for (int j = 1; j < n - 1; j++) A[i][j] = {other}; }}"
    )
    found = session(source, options={"schedule": f"{schedule or ''}; plain()"}, sizes={"n": 20})
    for launch in (1, 3):
        found.change({"launch": launch})
        told = dict(found.page()["selection"])
        counters = eval(f"dict({told['first iteration'].partition(' (')[0]})")
        formula, value = told["thread"].partition(" at ")[2].removeprefix("wave ").split("=")
        assert eval(formula, counters) == int(value), told


def test_a_skew_that_makes_a_loop_parallel_is_a_wavefront():
    def verdicts(schedule):
        return [loop.verdict for loop in polymagic.compile(SKEWED, schedule=schedule).plan().loops]

    assert verdicts("skew(j, i, 2); interchange(i, j)") == ["wavefront"] * 2
    assert verdicts("skew(j, i)") == ["sequential"] * 2


@pytest.mark.parametrize(
    ("statement", "args"),
    [
        ("A[i] = A[i - 40];", ()),
        ("A[n - 1 - i] = A[n - i];", (np.ones(300),)),
        ("A[i] = A[i + 1] + A[i - 33];", (np.ones(60),)),
    ],
)
def test_a_reason_draws_the_very_pair_that_it_names(statement, args):
    found = session(
        f"void f(int n, double A[n]) {{ for (int i = n - 2; i >= 40; i--) {statement} }}", *args, reason=0
    )
    later, earlier = re.findall(r"iteration (i=\d+)", found.explored.plan.loops[0].reason)
    assert arrows(picture(found, "summary"), "ink") == {(f"S0({earlier})", f"S0({later})")}


def test_each_step_of_a_deep_wavefront_is_a_line_of_points_that_can_be_told_apart():
    dots = picture(session(SEIDEL, order="scheduled"), "iterations")["dots"]
    places = np.array([complex(*dot["place"]) for dot in dots])
    assert np.ptp(places.real) > 300 and np.sort(abs(places - places[:, None]))[:, 1].min() > 10
    assert len({(dot["step"], dot["place"][1]) for dot in dots}) == len({dot["step"] for dot in dots})
