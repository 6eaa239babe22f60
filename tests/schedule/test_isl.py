"""The model as islpy objects, and isl's schedules in the place of steps. gcc is the oracle for results."""

import pickle

import islpy as isl
import pytest

import polymagic
from tests.oracle import arguments, bits, by_gcc

RECURRENCE = """void f(int n, double heat[n][n]) {
  for (int i = 1; i < n; i++)
    for (int j = 0; j < n - 1; j++)
      heat[i][j] += heat[i - 1][j + 1];
}"""
PRODUCT = """void f(int n, float A[n][n], float B[n][n], float C[n][n]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
    C[i][j] += A[i][k] * B[k][j];
}"""
# Two nests, a private scalar, loops that count down or by two, and names that isl has a use for.
AWKWARD = """void f(int n, int mod, double max[n][n], double x[n]) {
  for (int i = n - 1; i >= 0; i--) {
    double sum = 0;
    for (int j = i + 1; j < n; j++) sum += max[i][j] * max[j][i];
    x[i] -= sum;
  }
  if (x[0] < 1e300)
    for (int and = 0; and < n - 2; and += 2)
      for (int p0 = mod * mod; p0 >= 0; p0--) max[and + 2][p0] += max[and][p0] + max[and + 2][p0 + 1];
}"""


def agrees(program, call):
    got, want = arguments(call), arguments(call)
    program(*got)
    by_gcc(program.source)(*want)
    assert list(map(bits, got)) == list(map(bits, want)) and program.last_run.fallback is None
    return program


def solved(scop):
    constraints = isl.ScheduleConstraints.on_domain(scop.domain).set_validity(scop.dependences)
    return constraints.set_coincidence(scop.dependences).set_proximity(scop.dependences).compute_schedule()


def test_the_model_is_in_the_sources_names():
    (scop,) = polymagic.compile(RECURRENCE).scops()
    domain = isl.UnionSet("[n] -> { S0[i, j] : 1 <= i < n and 0 <= j < n - 1 }")

    def within(text):
        return isl.UnionMap(text).intersect_domain(domain)

    assert scop.line == 2 and scop.domain.is_equal(domain) and "S0[i, j]" in str(scop.domain)
    assert scop.writes.is_equal(within("{ S0[i, j] -> heat[i, j] }"))
    assert scop.reads.is_equal(within("{ S0[i, j] -> heat[i, j]; S0[i, j] -> heat[i - 1, j + 1] }"))
    assert scop.dependences.is_equal(within("{ S0[i, j] -> S0[i + 1, j - 1] }").intersect_range(domain))
    assert scop.schedule.get_map().intersect_domain(domain).is_equal(within("{ S0[i, j] -> [i, j] }"))


def test_counters_are_the_sources_and_statements_with_private_storage_are_one():
    first, second = polymagic.compile(AWKWARD).scops()
    assert first.domain.is_equal(isl.UnionSet("[n] -> { S0[i] : 0 <= i < n }"))
    assert first.writes.is_equal(isl.UnionMap("[n] -> { S0[i] -> x[i] : 0 <= i < n }"))
    assert first.dependences.is_empty()
    assert second.dependences.deltas().is_subset(isl.UnionSet("{ S0_2[0, -1]; S0_2[1, 0] }"))
    assert "S0_2[and_count, p0]" in str(second.domain) and "max_[" in str(second.writes)


@pytest.mark.parametrize("stage", ["model", "dependences"])
def test_isl_reads_each_line_of_a_listing(stage):
    lines = polymagic.compile(AWKWARD).code(stage).splitlines()
    read = [
        (isl.UnionMap if "->" in line.partition("{")[2] else isl.UnionSet)(line)
        for line in lines
        if line and not line.startswith("#")
    ]
    assert len(read) > 2 and "# loops at line 8, with mod_mod = mod * mod" in "\n".join(lines)


@pytest.mark.parametrize("order", [lambda scop: scop.schedule, solved], ids=["the source's", "isl's"])
def test_each_nest_takes_its_own_part_of_a_schedule(order):
    program = polymagic.compile(AWKWARD, target="sim")
    first, second = (order(scop) for scop in program.scops())
    scheduled = agrees(
        program.using(schedule=first.get_map().union(second.get_map())), "30, 5, f8(30, 30), f8(30)"
    )
    assert scheduled.code("steps").count("affine(") == 2
    assert program.using(schedule=second).code("steps").count("affine(") == 1
    again = pickle.loads(pickle.dumps(scheduled)).using(schedule=scheduled.code("steps"))
    assert again.code("schedule") == scheduled.code("schedule")


def test_an_illegal_schedule_is_refuted_with_a_pair_of_iterations():
    program = polymagic.compile(RECURRENCE, target="cpu", schedule=isl.Map("{ S0[i, j] -> [j, i] }"))
    with pytest.raises(polymagic.ScheduleError, match="a value of `heat`") as raised:
        program.plan()
    source, sink = raised.value.violation.source.counters, raised.value.violation.sink.counters
    assert sink == {"i": source["i"] + 1, "j": source["j"] - 1}
    agrees(program.using(schedule=isl.UnionMap("[n] -> { S0[i, j] -> [i + j - n, i] }")), "40, f8(40, 40)")


@pytest.mark.parametrize(
    ("times", "words"),
    [
        ("{ }", "a statement must be named"),
        ("{ S1[i] -> [i] }", "no statement `S1`"),
        ("{ S0[i, j] -> [i, j] }", r"must be \{ S0\[i\] \}"),
        ("[m] -> { S0[i] -> [m - i] }", "no parameter `m`"),
        ("{ S0[i] -> [-i] : i > 3 }", "exactly one time for each instance"),
        ("{ S0[i] -> [i]; S0[i] -> [i, 0] }", "the same length"),
        ("{ S0[i] -> [t] : t > i }", "exactly one time for each instance"),
    ],
)
def test_a_map_that_is_no_schedule_says_why(times, words):
    with pytest.raises(polymagic.ScheduleError, match=words):
        polymagic.compile(AWKWARD, schedule=isl.UnionMap(times)).plan()


def test_a_linear_schedule_is_mapped_as_our_own_is():
    ours = polymagic.compile(PRODUCT)
    theirs = ours.using(schedule=solved(*ours.scops()))
    for arch, step in [("cpu", "pack("), ("sm_90", "stage(")]:
        assert step in theirs.code("steps", arch=arch)
        assert theirs.code("schedule", arch=arch).count("[") == ours.code("schedule", arch=arch).count("[")


def test_isls_tiles_are_mapped_as_those_of_the_step():
    program, call = polymagic.compile(PRODUCT, target="sim"), "40, f4(40, 40), f4(40, 40), f4(40, 40)"
    band = solved(*program.scops()).get_root().child(0)
    tiled = band.band_tile(isl.MultiVal("{ [16, 16, 8] }")).get_schedule()
    theirs, ours = (agrees(program.using(schedule=s), call) for s in (tiled, "tile(i=16, j=16, k=8)"))
    assert theirs.last_run.launches == ours.last_run.launches and ours.last_run.launches[0].shared_bytes
    agrees(theirs.using(target="cpu"), call)


def test_a_hyperplane_has_one_launch_for_each_of_its_times():
    source = """void f(int n, double A[n][n]) {
      for (int t = 0; t < 5; t++) for (int i = 1; i < n - 1; i++) for (int j = 1; j < n - 1; j++)
        A[i][j] = A[i - 1][j] + A[i][j - 1] + A[i][j + 1] + A[i + 1][j];
    }"""
    program = polymagic.compile(
        source, target="sim", schedule=isl.UnionMap("{ S0[t, i, j] -> [2t + i + j] }")
    )
    assert len(agrees(program, "12, f8(12, 12)").last_run.launches) == len(range(2, 2 * 4 + 10 + 10 + 1))


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_times_may_use_a_parameter_that_only_a_subscript_has(target):
    source = "void f(int n, int last, double A[99]) { for (int i = 0; i < n; i++) A[last - i] += i; }"
    times = isl.UnionMap("[last] -> { S0[i] -> [last - i] }")
    agrees(polymagic.compile(source, target=target, schedule=times), "50, 70, f8(99)")


def test_a_refusal_quotes_the_map_as_it_was_given():
    source = "void f(int n, double x[n]) { for (int j = n - 2; j >= 0; j--) x[j] += x[j + 1]; }"
    with pytest.raises(polymagic.ScheduleError, match=r"S0\[j\] -> \[j\] }\)` is illegal"):
        polymagic.compile(source, schedule=isl.UnionMap("{ S0[j] -> [j] }")).plan()
