"""The automatic schedule as text, its sections, and the steps that only a machine heeds."""

import re

import pytest

import polymagic
from polymagic.lower import cpu
from polymagic.scop.budget import GaveUp
from tests.schedule.test_schedules import DIAGONAL, PRODUCT, refusal, run

HEAD = "void f(int n, float A[n][n], float B[n][n], float C[n][n])"
TOTAL = f"""{HEAD} {{
  long s = 0;
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) s += (long)(A[i][j] * 100);
  C[0][0] = s;
}}"""
SWEEPS = f"""{HEAD} {{
  for (int t = 0; t < 9; t++) {{
    for (int i = 1; i < n - 1; i++) for (int j = 1; j < n - 1; j++) B[i][j] = A[i - 1][j] + A[i + 1][j];
    for (int i = 1; i < n - 1; i++) for (int j = 1; j < n - 1; j++) A[i][j] = B[i][j - 1] - B[i][j + 1];
  }}
}}"""
TWO_NESTS = f"""{HEAD} {{
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) B[i][j] = A[i][j] + 1;
  for (int p = 0; p < n; p++) for (int q = 0; q < n; q++) C[p][q] = B[q][p] * 2;
}}"""


@pytest.mark.parametrize(
    ("source", "schedule", "target", "shown"),
    [
        (PRODUCT, "tile(i=32, j=32); pack(A, B); unroll_jam(i=3)", "cpu", "for i [unroll_jam 3]"),
        (PRODUCT, "pack(A)", "cpu", "[pack A, pack B]"),
        (PRODUCT, "panel(j=32)", "cpu", "[pack A, pack B]"),
        (PRODUCT, "transpose(B)", "cpu", "[transpose B]"),
        (PRODUCT, "vectorize(j=8); unroll_jam(i=2)", "cpu", "for j [vectorize 8]"),
        (PRODUCT, "parallel(j)", "sim", "parallel j"),
        (PRODUCT, "affine({ S0[i, j] -> [0, i, j]; S1[i, j, k] -> [1, k, j, i] })", "cpu", "for c3"),
        (PRODUCT, "distribute(i) in S0; reverse(j) in S1", "sim", "S1[i0, i1, i2] -> [(-i1)]"),
        (DIAGONAL, "skew(j, i); wavefront(i, j)", "sim", "for i_wave"),
        (TOTAL, "reduce(s); parallel(i)", "sim", "[reduce s"),
        (TOTAL, "tile(i=8); reduce(s)", "cpu", "parallel i_tile"),
        (TOTAL, "tile(i=8); reduce(s)", "sim", "parallel i_tile"),
        (SWEEPS, "time_tile(t=4); vectorize(j=8)", "cpu", "for t [time_tile 4]"),
    ],
)
def test_a_step_has_its_effect_and_keeps_the_bits(source, schedule, target, shown):
    assert shown in run(source, schedule, [target]).code("schedule")


@pytest.mark.parametrize(
    ("source", "schedule", "words"),
    [
        (PRODUCT, "parallel(k)", "at the same time as"),
        (PRODUCT, "vectorize(k=8)", "at the same time as"),
        (PRODUCT, "parallel(i); parallel(k)", "inside the parallel loop i"),
        (PRODUCT, "affine({ S0[i, j] -> [1, i, j]; S1[i, j, k] -> [0, i, j, k] })", "would run before"),
        (PRODUCT, "affine({ S0[i, j] -> [i, j] })", "a time for every statement"),
        (PRODUCT, "pack(C)", "`C` is no operand"),
        (PRODUCT, "balance(i=4)", "not a parallel loop over tiles"),
        (PRODUCT, "vectorize(j) in S7", "no statement `S7`"),
        (PRODUCT, "nest 2 on cpu:", "which has 1"),
        (PRODUCT, "nest 1 on cpu\ntile(i=4)", "should look like `nest 1 on cpu:`"),
        (PRODUCT, "tile(i=4); nest 1 on cpu:", "a section of its own"),
        (TWO_NESTS, "nest 2 on cpu: tile(i=4)", "it is in nest 1"),
        (TWO_NESTS, "nest 1 on cpu: tile(p=4); nest 2 on cpu:", "it is in nest 2"),
        (TWO_NESTS, "nest 1 on cpu: transpose(C)", "do not use `C`"),
        (DIAGONAL, "skew(j, i); wavefront(i, j); reverse(i)", "an earlier step has replaced it"),
        (PRODUCT, "assume_parallel(j) in S0", "cannot be confined"),
        (PRODUCT, "tile(i=4) // rows", "a comment starts with `#`"),
        (TOTAL, "reduce(A)", "not the total of a reduction"),
        (TOTAL, "parallel(i)", "value of `s`"),
        (TOTAL.replace("long s", "float s"), "reduce(s); parallel(i)", "needs fast_math"),
        (SWEEPS, "time_tile(t=4); parallel(i)", "inside the time tiles"),
    ],
)
def test_a_step_that_does_not_fit_says_why(source, schedule, words):
    assert words in str(refusal(source, schedule))


@pytest.mark.parametrize(
    ("schedule", "target"),
    [
        ("vectorize(k=8); pack(C); time_tile(nowhere=4)", "sim"),
        ("nest 1 on cpu: reverse(k)", "sim"),
        ("block(k=8); stage(C); copiers(nowhere=4)", "cpu"),
        ("nest 9 on gpu: reverse(k)", "cpu"),
    ],
)
def test_steps_for_another_machine_change_nothing(schedule, target):
    given = run(PRODUCT, schedule, [target])
    assert given.code("schedule") == given.using(schedule=None).code("schedule")


def test_a_section_is_exact_and_leaves_other_nests_alone():
    program = run(TWO_NESTS, "nest 1 on cpu:", ["cpu"])
    first, second = program.code("schedule").split("\n\n")
    assert re.findall(r"(?m)^ *(\w+ \w+):", first) == ["for i", "for j"]
    assert second == program.using(schedule=None).code("schedule").split("\n\n")[1]


def test_one_edited_number_changes_only_that():
    automatic = polymagic.compile(PRODUCT, target="cpu")
    edited = run(PRODUCT, automatic.code("steps").replace("tile(i=768", "tile(i=24"), ["cpu"])
    assert edited.code("schedule") == automatic.code("schedule").replace("(i0)/768", "(i0)/24")
    assert edited.code("schedule") != automatic.code("schedule")


def test_auto_prints_the_steps_of_both_machines_with_their_reasons():
    steps = polymagic.compile(DIAGONAL).code("steps")
    assert re.findall(r"nest 1 on (\w+):", steps) == ["cpu", "gpu"]
    run(DIAGONAL, steps)
    declined = polymagic.compile(SWEEPS.replace("A[i + 1][j]", "A[n - i][j]"), target="cpu").code("steps")
    assert re.search(r"# no time_tile for loop t .*: an element depends on", declined)


def test_steps_survive_a_file_from_another_system():
    automatic = polymagic.compile(PRODUCT, target="cpu")
    pasted = "\ufeff" + automatic.code("steps").replace("\n", "\r\n").replace("    ", "\t")
    assert automatic.using(schedule=pasted).code("schedule") == automatic.code("schedule")


@pytest.mark.parametrize(("removed", "idle"), [("pack", "panel"), ("stage", "double_buffer")])
def test_a_step_that_an_edit_has_left_idle_is_pointed_out(removed, idle):
    automatic = polymagic.compile(PRODUCT)
    steps = automatic.code("steps")
    assert "no effect" not in automatic.using(schedule=steps).code("steps")
    edited = automatic.using(schedule=steps.replace(f"{removed}(", "# ("))
    assert f"# no effect of {idle}(" in edited.code("steps")
    assert any(f"no effect of {idle}(" in str(each) for each in edited.plan().decisions)


def test_a_schedule_that_was_passed_over_on_the_cpu_is_pointed_out(monkeypatch):
    lower = cpu.lower

    def without_packing(schedule, processor):
        if schedule.has("pack"):
            raise GaveUp("it took too long")
        return lower(schedule, processor)

    monkeypatch.setattr(cpu, "lower", without_packing)
    program = polymagic.compile(PRODUCT.replace("void f", "void passed_over"), target="cpu")
    assert "# no better schedule: it took too long" in program.code("steps")


def test_a_promotion_that_only_another_nest_gets_is_pointed_out():
    sections = "nest 1 on gpu: stage(B); nest 2 on gpu: parallel(p, q); block(p=16, q=16); stage(B)"
    first, second = (
        polymagic.compile(TWO_NESTS, target="sim", schedule=sections).code("steps").split("nest 2")
    )
    assert "# no effect of stage(B)" in first and "no effect" not in second
