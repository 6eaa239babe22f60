"""A user's schedule: what each step does, and what is refused."""

import re

import numpy as np
import pytest

import polymagic
from polymagic import DeviceError, ScheduleError
from tests.differential import edited, scheduled
from tests.oracle import arguments, bits, by_gcc, on_every_thread

PRODUCT = """void f(int n, float A[n][n], float B[n][n], float C[n][n]) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      C[i][j] = 0;
      for (int k = 0; k < n; k++) C[i][j] += A[i][k] * B[k][j];
    }
}"""
SUMMED = PRODUCT.replace("C[i][j] = 0", "float s = 0").replace(
    "C[i][j] += A[i][k] * B[k][j];", "s += A[i][k] * B[k][j]; C[i][j] = s;"
)
DIAGONAL = """void f(int n, float A[n][n], float B[n][n], float C[n][n]) {
  for (int i = 1; i < n; i++)
    for (int j = 0; j < n - 1; j++)
      A[i][j] = A[i - 1][j + 1] + A[i][j > 0 ? j - 1 : 0];
}"""
PAIR = """void f(int n, float A[n][n], float B[n][n], float C[n][n]) {
  for (int i = 1; i < n - 1; i++) B[0][i] = A[0][i] * 2;
  for (int i = 1; i < n - 1; i++) C[0][i] = B[0][i SHIFT];
}"""
COPY = PRODUCT[: PRODUCT.index("      C[i][j] = 0")] + "C[i][j] = A[i][j]; } }"
CALL = "70" + ", f4(70, 70)" * 3


def run(source, schedule, targets=("cpu", "sim")):
    """Checks the bits against gcc, and returns the program of the last target."""
    by_gcc(source)(*(want := arguments(CALL)))
    for target in targets:
        program = polymagic.compile(source, target=target, schedule=schedule, threads=3)
        program(*(got := arguments(CALL)))
        assert list(map(bits, got)) == list(map(bits, want))
    return program


def loops(source, schedule):
    listing = run(source, schedule, ["cpu"]).code("schedule")
    found = re.findall(r"(parallel|for) ([\w.]+)", listing)
    return " ".join(f"p:{name}" if kind == "parallel" else name for kind, name in found)


def refusal(source, schedule, target="cpu"):
    args = arguments(CALL)
    with pytest.raises(ScheduleError) as raised:
        polymagic.compile(source, target=target, schedule=schedule)(*args)
    assert list(map(bits, args)) == list(map(bits, arguments(CALL)))
    return raised.value


@pytest.mark.parametrize(
    ("source", "schedule", "expected"),
    [
        (PRODUCT, "interchange(j, k)", "p:i_tile i j k j"),
        (PRODUCT, "distribute(i)", "p:i_tile i j p:i_tile i j k"),
        (PRODUCT, "tile(i=8, j=16)", "p:i_tile p:j_tile i j k"),
        (PRODUCT, "tile(j=8, k=16); interchange(j_tile, k_tile)", "p:i_tile i j_tile j k_tile j_tile j k"),
        (
            PRODUCT,
            "tile(i=16, j=32); per_thread(i=4, j=8); unroll(k=2); reverse(i_tile)",
            "p:i_tile_tile i_tile j_tile i j k",
        ),
        (SUMMED, "tile(i=8, j=8, k=8)", "p:i_tile p:j_tile i j k_tile k"),
        (DIAGONAL, "skew(j, i, 2); interchange(i, j)", "j p:i_tile i"),
        (DIAGONAL, "skew(j, i); tile(i=8, j=8)", "i_tile_wave p:j_tile i j"),
        (PAIR.replace("SHIFT", ""), "distribute(i.1)", "p:i.1_tile i.1 p:i.2_tile i.2"),
        (PAIR.replace("SHIFT", "- 1"), "fuse(i.1, i.2)", "i.1"),
        (PAIR.replace("SHIFT", "+ 1"), "reverse(i); fuse(i)", "i.1"),
    ],
)
def test_the_loops_run_in_the_order_asked_for(source, schedule, expected):
    assert loops(source, schedule) == expected
    run(source, schedule, ["sim"])


@pytest.mark.parametrize(
    ("source", "schedule", "block", "points", "staged"),
    [
        (PRODUCT, "block(i=4, j=32)", (32, 4, 1), 1, ("A", "B")),
        (PRODUCT, "block(i=8, j=8); per_thread(i=2, j=4); stage(A); unstage(B)", (8, 8, 1), 8, ("A",)),
        (SUMMED, "tile(i=16, j=16, k=8)", (16, 16, 1), 1, ("A", "B")),
        (SUMMED, "tile(i=32, j=32); per_thread(i=4); unstage(A, B)", (32, 8, 1), 4, ()),
        (SUMMED, "plain; block(i=2, j=64)", (64, 2, 1), 1, ()),
        (COPY, "block(i=8, j=32); stage(A)", (32, 8, 1), 1, ("A",)),
    ],
)
def test_a_kernel_has_the_sizes_and_the_memory_asked_for(source, schedule, block, points, staged):
    program = run(source, schedule, ["sim"])
    (kernel,) = program.plan().kernels
    assert (kernel.block, kernel.points, tuple(sorted(kernel.staged))) == (block, points, staged)
    assert program.last_run.launches[0].block == block


@pytest.mark.parametrize("schedule", ["plain; bind(i=x)", "plain; interchange(i, j)"])
def test_the_wrong_loop_on_x_costs_sectors(schedule):
    good, bad = (run(COPY, each, ["sim"]) for each in ("plain", schedule))
    assert [loop.gpu for loop in bad.plan().loops] == [("thread x",), ("thread y",)]
    assert bad.last_run.counters.load_sectors > 4 * good.last_run.counters.load_sectors


@pytest.mark.parametrize("target", ["serial", "cpu", "sim"])
def test_an_illegal_step_names_a_pair_that_it_reverses(target):
    error = refusal(DIAGONAL, "unroll(j=2); interchange(i, j)", target)
    assert str(error) == (
        "`interchange(i, j)` is illegal: iteration (i=2, j=0) of line 4 would run before iteration "
        "(i=1, j=1) of line 4, but it reads a value of `A` that the other writes (with n = 8)"
    )
    assert (error.violation.source.point, error.violation.sink.counters) == ((1, 1), {"i": 2, "j": 0})


@pytest.mark.parametrize(
    ("source", "schedule", "words"),
    [
        (DIAGONAL, "tile(i=4, j=4)", "would run before"),
        (DIAGONAL, "bind(j=x)", "at the same time as"),
        (PRODUCT, "reverse(k)", "value of `C`"),
        (SUMMED, "interchange(j, k)", "Keep `s` in an array"),
        (PAIR.replace("SHIFT", "+ 1"), "fuse(i)", "reads a value of `B`"),
        (PAIR.replace("SHIFT", ""), "interchange(i.1, i.2)", "one is inside the other"),
        (PRODUCT, "skew(i, j)", "second loop to be around"),
        (PRODUCT, "tile(row=8)", "no loop `row`; the choices are i, j, k"),
        (PRODUCT, "stage(a)", "no array `a`"),
        (PRODUCT, "tiles(i=8)", "did you mean `tile`"),
        (PRODUCT, "tile(i=0)", "whole number from 1"),
        (PRODUCT, "tile(i=8) unroll(k=2)", "with `;` between steps"),
        (PRODUCT, "tile(i, 8)", r"should look like tile\(i=32"),
        (PRODUCT, "interchange(i, i)", "same name twice"),
        (PRODUCT, "bind(i=w)", "x, y or z"),
        (PRODUCT, "reverse(i);" * 65, "at most 64 steps"),
        (PRODUCT, "block(i=64, j=64)", "1,024 threads"),
        (PRODUCT, "bind(i=x, j=x)", "exactly one loop on thread x"),
        (PRODUCT, "tile(i=32); block(i=5)", "its `block` times"),
        (PRODUCT, "plain; stage(A)", "no block uses a box"),
        (PRODUCT, "plain; per_thread(i=2)", "cannot have those sizes"),
        (PRODUCT.replace("k < n;", "k < n && B[k][0] > 0;"), "unroll(k=2)", "loop k runs as it is written"),
    ],
)
def test_what_cannot_be_done_is_refused_with_its_cause(source, schedule, words):
    assert re.search(words, str(refusal(source, schedule, "sim")))


def test_the_text_may_be_spaced_and_broken_as_people_type_it():
    typed = " tile ( i = 8,\r\n j=8, ) \r\n skew(j,i,1);; bind(j = thread.x);\n"
    assert polymagic.compile(PRODUCT, schedule=typed).schedule == "tile(i=8, j=8); skew(j, i); bind(j=x)"


def test_a_claim_is_marked_and_the_simulator_tests_it():
    source = "void f(int n, int *to, double *x, double *y) { for (int i = 0; i < n; i++) y[to[i]] = x[i]; }"
    program = polymagic.compile(source, target="sim", schedule="assume_parallel(i)")
    (loop,) = program.plan().loops
    assert loop.verdict == "parallel" and "you claim" in loop.reason
    assert program.using(schedule=None).plan().loops[0].verdict == "sequential"
    to, x, y = np.random.default_rng(0).permutation(500).astype("i4"), np.arange(500.0), np.zeros(500)
    for target in ("cpu", "sim"):
        program.using(target=target)(500, to, x, y := y * 0)
        assert (y[to] == x).all()
    to[300] = to[7]
    with pytest.raises(DeviceError, match=r"(?s)race.*thread.*thread"):
        program(500, to, x, y)


def test_python_loops_take_a_schedule():
    @polymagic.polyacc(target="sim", schedule="tile(row=4, column=8)")
    def turn(A, B):
        for row in range(A.shape[0]):
            for column in range(A.shape[1] - 1, -1, -1):
                B[column, row] = A[row, column]

    turn(A := np.arange(600.0).reshape(20, 30), B := np.zeros((30, 20)))
    assert (B == A.T).all() and turn.last_run.launches[0].block == (8, 4, 1)


@pytest.mark.parametrize("seed", range(6))
def test_random_legal_schedules_keep_the_result(seed):
    scheduled.check(seed)


@pytest.mark.parametrize("seed", range(6))
def test_random_edits_of_the_automatic_steps_keep_the_result(seed):
    edited.check(seed)


def test_a_pair_tells_a_helpers_counter_from_its_callers_of_the_same_name():
    source = """static void add(int n, double *x, double *y) { for (int i = 0; i < n; i++) y[i] += x[i]; }
    void f(int n, double A[n][n]) { for (int i = 1; i < n; i++) add(n, A[i - 1], A[i]); }"""
    with pytest.raises(polymagic.ScheduleError) as caught:
        polymagic.compile(source, schedule="reverse(i.2)").plan()
    violation = caught.value.violation
    assert violation.source.counters == {"i": 1, "i\N{PRIME}": 0}
    assert violation.sink.counters == {"i": 2, "i\N{PRIME}": 0}


@pytest.mark.parametrize(
    "loop", ["(int i = 0; i < n; i++) a[i] = a[i + c]", "(int i = 2000; i < n; i++) a[i] = a[i - 2000]"]
)
def test_a_pair_is_found_where_no_familiar_sizes_have_one(loop):
    with pytest.raises(polymagic.ScheduleError) as caught:
        polymagic.compile(f"void f(int n, int c, double *a) {{ for {loop}; }}", schedule="reverse(i)").plan()
    found = caught.value.violation
    earlier, later = found.source.counters["i"], found.sink.counters["i"]
    assert later - earlier == abs(found.sizes.get("c", 2000)) and earlier < later < found.sizes["n"]


def test_a_claim_does_not_cover_a_scalar():
    source = "int f(int n, int *to, int *y) { int c = 0; for (int i = 0; i < n; i++) { y[to[i]] = i; c += i; } return c; }"
    program = polymagic.compile(source, target="sim", schedule="assume_parallel(i)")
    assert program(999, np.arange(999, dtype="i4")[::-1].copy(), np.zeros(999, "i4")) == sum(range(999))
    assert program.last_run.counters.working_threads > 1 and "you claim" in program.plan().loops[0].reason


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_a_true_claim_about_a_conditional_store_adds_no_store(target):
    source = """void f(int n, int A[n][n], int *best) {
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) if (A[i][j] == 7) best[0] = i * n + j;
    }"""
    (A := np.zeros((900, 900), "i4"))[401, 5] = 7
    with on_every_thread():
        polymagic.compile(source, target=target, schedule="assume_parallel(i)")(
            900, A, best := np.zeros(1, "i4")
        )
    assert best[0] == 401 * 900 + 5
