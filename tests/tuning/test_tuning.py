"""The clock is replaced by a table of costs, so that these test the search and not the machine."""

import math
from dataclasses import replace

import numpy as np
import pytest

import polymagic
from polymagic.timing import Machine, Result
from polymagic.timing.runners import CallArguments, ProgramRunner
from polymagic.tuning import search
from polymagic.tuning.space import Space, space
from tests.timing.programs import MATMUL, SCALE, matrices, vectors

SCHEDULES = ["unroll(i=2)", "unroll(i=4)", "tile(i=8)", "interchange(i, nothing)"]


@pytest.fixture
def costs(monkeypatch):
    table, call = {}, ProgramRunner.call

    def priced(self, limit):
        cost = table.get(self.program.schedule, 1.0)
        if cost > limit:
            raise TimeoutError("stopped")
        return replace(call(self, math.inf), seconds=cost)

    monkeypatch.setattr(ProgramRunner, "call", priced)
    return table


def test_the_fastest_wins_and_its_text_compiles(costs):
    costs |= {"unroll(i=2)": 0.9, "unroll(i=4)": 0.5, "tile(i=8)": 50}
    x, y = vectors(64)
    tuned = polymagic.compile(SCALE).tune(x, y, space=SCHEDULES, budget=600)
    assert tuned.schedule == "unroll(i=4)" and tuned.options.target == "auto" and (y == 1).all()
    tried = {r.contender: r.status for r in tuned.tuning.results if r.size == "search"}
    assert tried == {"unroll(i=2)": "ok", "unroll(i=4)": "ok", "tile(i=8)": "stopped"}
    polymagic.compile(SCALE, schedule=tuned.schedule)(x, y)
    assert (y == 1 + 2 * x).all()
    legend = [text.get_text() for text in tuned.tuning.plot().get_legend().get_texts()]
    assert legend == ["default", "candidate", "best so far", "given up", "retimed", "chosen"]


def test_a_wrong_candidate_never_wins(costs):
    source = "void f(int n, double x[n]) { for (int i = 1; i < n; i++) x[i] += x[i - 1]; }"
    costs["assume_parallel(i); reverse(i)"] = 0.1
    tuned = polymagic.compile(source).tune(np.ones(64), space=list(costs), budget=600)
    assert tuned.schedule == "" and tuned.tuning.results[0].status == "wrong"


def test_a_slow_schedule_of_the_users_gives_way_to_the_default(costs):
    costs["tile(i=8)"] = 2
    assert polymagic.compile(SCALE, schedule="tile(i=8)").tune(*vectors(8), space=[]).schedule == ""


def test_a_win_within_the_noise_is_no_win():
    def final(*samples):
        results = [
            Result(str(k), "final", Machine("", 1), samples=s) for k, s in enumerate(([1] * 5, *samples))
        ]
        return search.winner([replace(result, relative=result.median) for result in results]).contender

    assert final([0.99] * 5, [0.9, 0.9, 0.9, 1.2, 1.2]) == "0" and final([0.9] * 5, [0.8] * 5) == "2"


def test_the_search_finds_the_best_long_before_it_has_covered_the_space():
    knobs, goal = Space({name: list("01234567") for name in "abcd"}), (5, 0, 7, 2)
    scores = {(0, 0, 0, 0): 1.0}
    for point in search.proposals(knobs, scores, lambda: len(scores) < 30):
        scores[point] = 0.5 + sum(abs(a - b) for a, b in zip(point, goal, strict=True)) / 28
        if point == goal:
            break
    assert goal in scores and len(scores) < 120 < knobs.size


def test_the_spaces_have_each_kind_of_step():
    source = """void f(int n, double A[n][n], double B[n][n]) {
      for (int t = 0; t < 4; t++) {
        for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) A[i][j] += 1;
        for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) B[i][j] += A[i][j];
      } }"""
    knobs = space(polymagic.compile(source).inspect((), {})[0], "cpu").knobs
    assert knobs["fusion"] == ["", "fuse(i.1, i.2)", "fuse(i.1, i.2); fuse(j.1, j.2)"]
    assert knobs["order"] == ["", "interchange(i.1, j.1); interchange(i.2, j.2)"]
    assert "tile(i.1=16, j.1=256); tile(i.2=16, j.2=256)" in knobs["tiles"] and "registers" in knobs


def test_a_gpus_candidates_are_checked_and_timed_by_events(cupy):
    program = polymagic.compile(MATMUL, target="cuda")
    knobs = space(program.inspect((), {})[0], "cuda").knobs
    assert {"strips", "block", "per_thread", "staging of A"} <= knobs.keys()
    schedule = "; ".join(knobs[name][1] for name in ("strips", "block", "per_thread")) + "; stage(A)"
    given = CallArguments(matrices(4), {})
    tried = search.trial(program.using(schedule="plain"), schedule, given, 1.0)
    assert (tried.contender, tried.status, tried.check) == (schedule, "ok", "exact") and tried.gpu_samples


def test_what_cannot_be_tuned_is_refused():
    program, data = (
        polymagic.compile(
            "void f(int n, double *a, double *b) { for (int i = 0; i < n; i++) a[i] += b[i]; }"
        ),
        np.ones(9),
    )
    with pytest.raises(ValueError, match="says nothing of a GPU"):
        program.using(target="sim").tune(4, data[:4], data[4:])
    with pytest.raises(ValueError, match="overlap"):
        program.tune(8, data[1:], data[:-1])
    with pytest.raises(IndexError):
        program.tune(99, data[:4], data[4:])
    with pytest.raises(ValueError, match="budget"):
        program.tune(4, data[:4], data[4:], budget=0)


def test_a_listed_schedule_that_is_refused_is_noted():
    program = polymagic.compile(
        "void f(int n, double a[n]) { for (int i = 1; i < n; i++) a[i] += a[i - 1]; }"
    )
    notes = program.tune(np.ones(9), budget=30, space=[None, "tile(q=8)", "reverse(i)"]).tuning.notes
    assert sum("was refused" in note for note in notes) == 2 and "2 could not be applied" in notes[-1]
