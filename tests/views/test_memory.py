import numpy as np
import pytest

import polymagic
from polymagic.views.model import traffic
from polymagic.views.model.threads import Thread
from tests.views.pages import coloured, iteration, picture, session, texts
from tests.views.programs import MATMUL, SPARSE, TRIANGLE, WAVEFRONT

PLAIN = {"schedule": "plain"}


def elements(drawn, colour, name):
    return {at[1:] for at in coloured(drawn, colour, name)}


def test_a_thread_has_a_row_and_a_column_and_a_warp_has_more():
    found = session(MATMUL, options=PLAIN, sizes={"n": 12, "m": 40, "p": 5}, pick=iteration(1, 9, 33, 2))
    drawn = picture(found, "memory")
    assert elements(drawn, "read", "A") == {(9, k) for k in range(5)}
    assert elements(drawn, "read", "B") == {(k, 33) for k in range(5)}
    assert elements(drawn, "both", "C") == {(9, 33)}
    found.change({"scope": "warp"})
    assert elements(picture(found, "memory"), "both", "C") == {(9, j) for j in range(32, 40)}


def test_an_element_lights_its_iterations_and_their_threads():
    found = session(TRIANGLE, options=PLAIN, sizes={"n": 9})
    number = [array.name for array in found.context.region_plan.arrays].index("A")
    found.change({"pick": {"kind": "element", "at": [number, 2, 6]}})
    assert [dot["label"] for dot in picture(found, "iterations")["dots"] if dot.get("lit")] == [
        "S0(i=6, j=2)"
    ]
    assert coloured(picture(found, "grid"), "lit") == {(0, 0, 0, 0, 6 * 32 + 2)}
    assert found.page()["selection"] == [
        ["element", "A[2][6]"],
        ["written by", "none in this nest"],
        ["read by", "S0(i=6, j=2)"],
    ]


@pytest.mark.parametrize(
    ("value", "n"), [("A[j][i]", 32), ("A[i][j]", 37), ("A[i][0] + A[0][j]", 20), ("A[i][j / 2]", 40)]
)
def test_the_sectors_of_all_warps_are_those_that_the_simulator_counts(value, n):
    source = f"void f(int n, float A[n][n], float B[n][n]) {{ for (int i = 0; i < n; i++) for (int j = 0; j <= i; j++) B[i][j] = {value}; }}"
    program = polymagic.compile(source, target="sim", **PLAIN)
    program(np.ones((n, n), "f"), np.ones((n, n), "f"))
    context = session(source, options=PLAIN, sizes={"n": n}).context
    (launch,) = program.last_run.launches
    warps = (
        Thread(context.thread.kernel, (), block, k)
        for block in np.ndindex(launch.grid)
        for k in range(0, 256, 32)
    )
    found = [request for warp in warps for request in traffic.requests(context, warp)]
    counters = program.last_run.counters
    assert sum(r.cost for r in found if r.verb == "read") == counters.load_sectors
    assert sum(r.cost for r in found if r.verb == "write") == counters.store_sectors


def test_lanes_that_have_several_iterations_are_taken_at_the_same_one():
    context = session(TRIANGLE, pick=iteration(0, 5, 0)).context
    store = traffic.requests(context, context.thread)[-1]
    assert (store.reference, store.cost, list(store.places)) == ("B[i][j]", 2, [*range(8)])


def test_a_tile_in_shared_memory_has_its_padding_and_its_banks():
    found = session(TRIANGLE.replace("double", "float").replace("j <= i", "j < n"))
    (request,) = [
        each for each in traffic.requests(found.context, found.context.thread) if each.memory == "shared"
    ]
    assert (
        request.reference == "A[j][i]"
        and request.cost == 0
        and sorted(request.places.values()) == [*range(32)]
    )
    drawn = picture(found, "memory")
    assert "A_tile" in texts(drawn) and "padding" in [key["label"] for key in drawn["legend"]]
    assert "modelled" in drawn["caption"]


def test_a_wavefronts_warp_reads_a_diagonal_from_different_banks():
    context = session(WAVEFRONT).context
    assert [len(set(each.places.values())) for each in traffic.requests(context, context.thread)] == [32] * 4


def test_a_subscript_that_the_data_decide_says_so():
    drawn = picture(session(SPARSE, pick=iteration(0, 40)), "memory")
    assert elements(drawn, "read", "start") == {(40,), (41,)} and elements(drawn, "write", "y") == {(40,)}
    assert coloured(drawn, "hatch", "x") and texts(drawn).count("global: the data decide") == 3


def test_references_are_in_the_sources_counters_where_loops_count_down_or_in_steps():
    context = session("""void f(int n, double A[n][n], double B[n][n]) {
      for (int i = n - 2; i >= 0; i--)
        for (int j = i + 3; j < n - 2; j += 2) B[i][j] = A[i + 1][j - 2];
    }""").context
    assert [each.reference for each in traffic.requests(context, context.thread)] == [
        "A[i + 1][j - 2]",
        "B[i][j]",
    ]


@pytest.mark.parametrize("source", [MATMUL, MATMUL.replace("C[i][j] = 0;", "")])
def test_an_array_is_shown_as_read_only_if_the_simulator_sees_it_loaded(source):
    (program := polymagic.compile(source, target="sim"))(*np.ones((3, 80, 80)))
    context = session(source).context
    shown = {(each.reference, each.verb) for each in traffic.requests(context, context.thread)}
    assert (("C[i][j]", "read") in shown) == bool(program.last_run.counters.arrays["C"].load_sectors)


def test_a_flat_array_has_one_subscript():
    source = "void f(int n, float *A) { for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) A[i * n + j] = 0; }"
    found = session(source, options=PLAIN, sizes={"n": 10}, pick={"kind": "element", "at": [0, 2, 3]})
    assert found.page()["selection"][:2] == [["element", "A[23]"], ["written by", "S0(i=2, j=3)"]]
    assert {"in rows of 10, float32", "20", "+0"} <= set(texts(picture(found, "memory")))


def test_each_plane_that_a_thread_uses_is_drawn():
    loops = "".join(f"for (int {v} = 1; {v} < n - 1; {v}++) " for v in "ijk")
    source = f"void f(int n, float A[n][n][n], float B[n][n][n]) {{ {loops} B[i][j][k] = A[i - 1][j][k] + A[i + 1][j][k]; }}"
    found = session(source, options=PLAIN, sizes={"n": 9}, line=1)
    assert elements(picture(found, "memory"), "read", "A") == {(0, 1, 1), (2, 1, 1)}
