"""The plan's account of the steps that were and were not taken."""

import pickle

import polymagic
from polymagic.schedule.steps import parse

PRODUCT = """void f(int n, double A[n][n], double B[n][n], double C[n][n]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) C[i][j] += A[i][k] * B[k][j];
}"""
# Each sweep reads the far end of the last one's results, so no tile of several steps exists.
MIRROR = """void f(int n, double a[n], double b[n]) {
  for (int t = 0; t < n; t++) {
    for (int i = 0; i < n; i++) b[i] = a[n - 1 - i];
    for (int i = 0; i < n; i++) a[i] += b[n - 1 - i];
  }
}"""


def test_the_steps_taken_are_the_printed_ones_and_each_has_a_reason():
    program = polymagic.compile(PRODUCT)
    decisions = program.plan().decisions
    for target, arch in (("cpu", "cpu"), ("gpu", "sm_90")):
        printed = [str(step) for step in parse(program.code("steps", arch=arch))[1:]]
        assert printed and printed == [
            each.step for each in decisions if each.taken and each.target == target
        ]
    assert all(each.line == 2 and each.why for each in decisions)


def test_a_step_that_was_not_taken_says_why():
    program = polymagic.compile(MIRROR, target="cpu")
    declined = [each for each in program.plan().decisions if not each.taken and each.target == "cpu"]
    comments = [
        line.strip() for line in program.code("steps").splitlines() if line.strip().startswith("# no")
    ]
    assert comments and comments == [f"# no {each.step}: {each.why}" for each in declined]


def test_the_users_steps_are_put_down_to_the_schedule():
    decisions = polymagic.compile(PRODUCT, schedule="interchange(i, j)").plan().decisions
    asked = [str(each) for each in decisions if "asks" in each.why]
    assert asked == [f"line 2 on {t}: interchange(i, j): the schedule asks for it" for t in ("gpu", "cpu")]


def test_a_plan_makes_the_cpus_schedule_only_for_its_decisions():
    program = polymagic.compile(PRODUCT)
    plan, (pipeline,) = program.plan(), program.specialisations()
    assert repr(plan) and plan == program.plan() and ("mapped", "cpu") not in pipeline.built
    restored = pickle.loads(pickle.dumps(plan))
    assert restored == plan and restored.decisions == plan.decisions != ()
