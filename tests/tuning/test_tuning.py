"""The clock is replaced by a table of costs, so that these test the search and not the machine."""

import math
from dataclasses import replace

import numpy as np
import pytest

import polymagic
from polymagic.schedule.steps import parse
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
    scores = {knobs.default: 1.0}
    for point in search.proposals(knobs, scores, {}):
        scores[point] = 0.5 + sum(abs(a - b) for a, b in zip(point, goal, strict=True)) / 28
        if point == goal:
            break
    assert goal in scores and len(scores) < 60 < knobs.size


def test_every_point_is_proposed_once_even_past_those_that_fail():
    knobs, scores, proposed = Space({"a": "012", "b": "01"}), {(0, 0): 1.0}, []
    for point in iter(search.proposals(knobs, scores, {}).__next__, None):
        scores[point] = math.inf
        proposed.append(point)
    assert sorted(proposed) == list(knobs.points())[1:]


def test_what_the_model_expects_most_of_is_proposed_first():
    modelled = {(1, 0): 2.0, (2, 0): math.inf, (0, 1): 1.0, (0, 2): 0.5, (0, 3): 0.9}
    points = search.proposals(Space({"a": "012", "b": "0123"}), {(0, 0): 1.0}, modelled)
    assert [next(points) for _ in modelled] == [(0, 2), (0, 3), (0, 1), (1, 0), (2, 0)]


def test_the_model_puts_a_serial_candidate_behind_a_parallel_one(costs):
    serial, shared = "nest 1 on cpu:", "nest 1 on cpu: tile(i=8); parallel(i_tile)"
    tuned = polymagic.compile(MATMUL, threads=2).tune(*matrices(96), space=[serial, shared], budget=600)
    assert [r.contender for r in tuned.tuning.results if r.size == "search"] == [shared, serial]


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_the_space_is_around_the_printed_steps_and_its_schedules_are_right(target):
    program, (a, b, c) = polymagic.compile(MATMUL, target=target), matrices(9)
    found = space(program.inspect((), {})[0], target)
    printed = parse(program.code("steps"))
    assert parse(found.text(found.default)) == printed
    numbered = [step for step in printed if any(isinstance(value, int) for _, value in step.arguments)]
    assert {str(step) for step in numbered} <= {own[0] for own in found.knobs.values() if len(own) > 2}
    program.using(target="serial")(a, b, expected := c.copy())
    strips = next(k for k, own in enumerate(found.knobs.values()) if "k=" in own[0])
    changed = next(point for point in found.neighbours(found.default) if point[strips])
    for schedule in (found.text(changed), *found.alternatives):
        program.using(schedule=schedule)(a, b, result := c.copy())
        assert (result == expected).all()


def test_optional_steps_can_be_dropped_and_the_sources_order_is_a_candidate():
    pipeline = polymagic.compile(MATMUL).inspect((), {})[0]
    knobs = {own[0]: own[1:] for own in space(pipeline, "cuda").knobs.values()}
    assert {"", "stage(A)", "stage(B)"} == set(knobs["stage(A, B)"]) and not knobs["parallel(i, j)"]
    assert space(pipeline, "cpu").alternatives == ["parallel(i)", "nest 1 on cpu:"]


def test_a_number_of_the_automatic_schedule_is_tuned(costs):
    program, (x, y) = polymagic.compile(SCALE, target="cpu"), vectors(64)
    found = space(program.bind((x, y), {})[0], "cpu")
    name = next(name for name in found.knobs if name.startswith("tile"))
    few = Space(
        {key: own[:3] if key == name else own[:1] for key, own in found.knobs.items()}, found.alternatives
    )
    costs[best := few.text(list(few.points())[-1])] = 0.5
    tuned = program.tune(x, y, space=few, budget=600)
    assert tuned.schedule == best and f"tried {few.size - 1} of {few.size - 1}" in tuned.tuning.notes[-1]
    assert parse(tuned.code("steps", x, y)) == parse(best)


def test_a_gpus_candidates_are_checked_and_timed_by_events(cupy):
    program = polymagic.compile(MATMUL, target="cuda")
    found = space(program.inspect((), {})[0], "cuda")
    schedule = found.text(next(found.neighbours(found.default)))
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
