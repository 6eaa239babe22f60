import itertools
import json
from pathlib import Path

import islpy as isl
import numpy as np
import pytest

from polymagic.views.model.points import Function, Membership, as_set, chosen, mesh
from tests.views.pages import arrows, iteration, picture, session, texts
from tests.views.programs import GALLERY, MATMUL, STENCIL, TRIANGLE, WAVEFRONT

KERNELS = Path(__file__).parents[2] / "benchmarks" / "kernels"


@pytest.mark.parametrize(
    "text",
    [
        "{ [i, j] : 0 <= j <= i < 7 }",
        "{ [i, j] : -5 <= i, j < 9 and (i + 2j) mod 3 = 1 and floor(i / 4) != floor(j / 2) }",
        "{ [i, j] : exists a, b : i = 3a + 5b and 0 <= a, b < 2 and -3 < 2j < i }",
    ],
)
def test_numpy_agrees_with_isl(text):
    points, listed = isl.Set(text), []
    points.foreach_point(
        lambda p: listed.append([p.get_coordinate_val(isl.dim_type.set, d).to_python() for d in (0, 1)])
    )
    at = mesh([range(-9, 12)] * 2)
    found = chosen(at, Membership(points)(at, {}))
    assert found.tolist() == sorted(listed) and as_set(found).is_equal(points)
    function = Function(
        isl.PwAff("[n] -> { [i, j] -> [floor((i - n) / 3)] : i < j; [i, j] -> [j mod 4] : i >= j }")
    )
    assert (function(at, {"n": 5}) == np.where(at[0] < at[1], (at[0] - 5) // 3, at[1] % 4)).all()


def test_points_and_arrows_are_in_the_sources_counters():
    drawn = picture(
        session("void f(double *A) { for (int i = 9; i > 0; i -= 4) A[i] = A[i + 4]; }"), "iterations"
    )
    assert [dot["label"] for dot in drawn["dots"]] == ["S0(i=9)", "S0(i=5)", "S0(i=1)"]
    assert arrows(drawn, "flow") == {("S0(i=9)", "S0(i=5)"), ("S0(i=5)", "S0(i=1)")}


def test_arrows_are_those_of_a_run_of_the_loops():
    writers, flows = {}, set()
    for t, (name, source, sink), i in itertools.product(
        range(3), [("S0", "A", "B"), ("S1", "B", "A")], range(1, 6)
    ):
        label = f"{name}(t={t}, i={i})"
        flows |= {(writers[source, k], label) for k in (i - 1, i, i + 1) if (source, k) in writers}
        writers[sink, i] = label
    drawn = picture(session(STENCIL, sizes={"n": 7, "steps": 3}), "iterations")
    assert arrows(drawn, "flow") == flows and ("S0(t=0, i=1)", "S0(t=1, i=1)") in arrows(drawn, "reuse")


@pytest.mark.parametrize("name", ["matmul", "wavefront", "stencil", "lu", "seidel-2d", "nussinov", "fdtd-2d"])
def test_playing_the_steps_keeps_every_dependence(name):
    drawn = picture(session(GALLERY.get(name) or (KERNELS / f"{name}.c").read_text()), "iterations")
    steps = [dot["step"] for dot in drawn["dots"]]
    ends = [(a, b) for group in drawn["arrows"] for a, b, _ in group["ends"]]
    assert ends and all(steps[a] < steps[b] for a, b in ends) and max(steps) + 1 < len(steps)


def test_scheduled_order_puts_a_wavefronts_steps_on_lines():
    dots = picture(session(WAVEFRONT, order="scheduled"), "iterations")["dots"]
    lines = {(sum(dot["at"][1:]), dot["step"], dot["place"][1]) for dot in dots}
    assert len(lines) == len({y for *_, y in lines}) == 8 + 10 - 1


def test_the_usual_sizes_show_several_tiles_and_small_arguments_are_kept():
    drawn = picture(session(MATMUL), "iterations")
    assert "block (1, 1)" in texts(drawn) and "n = 152, m = 152, p = 16" in drawn["caption"]
    assert "n = 5." in picture(session(TRIANGLE, np.ones((5, 5)), np.ones((5, 5))), "iterations")["caption"]


def test_other_loops_are_sliced():
    found = session(MATMUL, down="i", across="j", depth="", corner={"k": 7})
    drawn = picture(found, "iterations")
    assert "Sliced at k = 7" in drawn["caption"]
    assert {dot["at"][3] for dot in drawn["dots"] if dot["at"][0] == 1} == {7}


def test_a_huge_domain_is_windowed_in_every_tab():
    found = session(TRIANGLE.replace("int n, ", "").replace("n]", "99999]").replace("< n", "< 99999"))
    drawn = picture(found, "iterations")
    assert len(drawn["dots"]) == 36 and "sampled" in drawn["caption"]
    found.change({"pick": iteration(0, 99_000, 70_000)})
    assert any(dot.get("ringed") for dot in picture(found, "iterations")["dots"])
    assert "Only some of the blocks" in picture(found, "grid")["caption"]
    assert all(len(json.dumps(picture(found, tab))) < 100_000 for tab in ("iterations", "grid", "memory"))


def test_a_chequered_domain_stays_small():
    source = TRIANGLE.replace("j <= i; j++)", "j < n; j++) if ((i + j) % 2)")
    drawn = picture(session(source, sizes={"n": 300}), "iterations")
    assert "gaps" in drawn["caption"] and len(json.dumps(drawn)) < 50_000
