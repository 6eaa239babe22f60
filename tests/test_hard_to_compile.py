"""Legal input that is hard on isl, LLVM or clang gives gcc's result, the same plan each time, and stops when asked."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import polymagic
from polymagic import interrupts
from polymagic.codegen.llvm import backend, effort
from polymagic.compiled import mapping
from polymagic.scop import search
from tests.differential import hard
from tests.oracle import assert_like_gcc, is_parallel

SCRAMBLED = """void f(int n, double A[n][31][29]) {
  for (int t = 0; t < n; t++) for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
    A[t][(i * 37 + j * 101 + k * 3) % 31][(i * 53 + j * 7 + k * 11) % 29] += i; }"""
PRODUCT = """void f(int n, T A[n][n], T B[n][n], T C[n][n]) {
  for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) C[i][j] += A[i][k] * B[k][j]; }"""
NESTS = "".join(f"for (int i = 0; i < n - {k}; i++) A[i] += B[i + {k}];\n" for k in range(12))
SEVERAL = f"void f(int n, double A[n], double B[n]) {{\n{NESTS}}}"


def python(code, **environment):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("seed", [0, 4, 6, 9, 15, 20, 35, 36])
def test_random_hard_programs(seed):
    hard.check(seed, seconds=60)


def test_many_statements_in_one_loop_are_kept_from_isls_scheduler():
    notes = polymagic.compile(hard.case(3106)[0]).plan().notes
    assert any("too slow for more than 12 statements" in note for note in notes)


@pytest.mark.parametrize("seed", [2011, 2043, 2267])
def test_deep_loops_that_each_start_at_the_one_before_neither_abort_nor_stall_llvm(seed):
    hard.check(seed, ["serial", "sim"], seconds=60)


def test_a_count_may_run_through_many_loops_and_end_any_of_them():
    loop = "for (int i = 0; i < n; i++) { s += 7; if (s > most) { out[0] = s + i; return; } }"
    source = f"void f(int n, long most, long out[1]) {{ long s = 0; while (1) {{ {loop * 60} }} }}"
    assert_like_gcc(source, "3, 2000, i8(1)")


def test_scrambled_subscripts_leave_the_loop_around_them_parallel():
    (run,) = assert_like_gcc(SCRAMBLED, "7, f8(7, 31, 29)")
    assert is_parallel(run)


@pytest.mark.parametrize("points", [3, 6, 7])
@pytest.mark.parametrize(("type", "made"), [("float", "f4"), ("short", "i2")])
def test_a_thread_may_have_any_number_of_iterations(points, type, made):
    rng = np.random.default_rng(0)
    A, B = rng.integers(0, 9, (2, 50, 50)).astype(made)
    schedule, C = f"per_thread(i={points}, j=3)", np.zeros_like(A)
    polymagic.compile(PRODUCT, defines={"T": type}, target="sim", schedule=schedule)(50, A, B, C)
    assert (C == A @ B).all()


@pytest.mark.parametrize("stage", [search, mapping])
def test_nests_past_the_functions_budget_keep_their_order_and_say_so(monkeypatch, stage):
    monkeypatch.setattr(stage, "_ALLOWANCE", 60_000)
    assert_like_gcc(SEVERAL, "40, f8(40), f8(40)")
    assert "the function as a whole ran out of its budget" in repr(polymagic.compile(SEVERAL).plan())


@pytest.mark.parametrize("limit", ["_ALLOWANCE", "_MOST_TESTS"])
def test_code_that_llvm_spends_less_on_is_right_and_checked(monkeypatch, limit):
    monkeypatch.setattr(effort, limit, {1: 0, 3: 0} if limit == "_ALLOWANCE" else 0)
    monkeypatch.setattr(effort, "_MOST_RAW_LINES", 0)
    assert_like_gcc(PRODUCT.replace("T ", "float "), "70, f4(70, 70), f4(70, 70), f4(70, 70)")
    gather = polymagic.compile("void f(int n, int A[n]) { for (int i = 0; i < n; i++) A[A[i]] = 0; }")
    with pytest.raises(IndexError):
        gather(2, np.int32([0, 5]))


@pytest.mark.parametrize(
    ("before", "entry", "words"),
    [
        ("#define N 2000000000", "[N] = 1", "10 million"),
        ("enum { K = 1 << 30 };", "1, [K] = 1", "10 million"),
        ("#define AT(i) [i] = 1", "AT(0x70000000)", "10 million"),
        ("", "[0 ... 9000000] = 1", "ranges"),
    ],
)
def test_a_far_initializer_is_refused_however_it_is_written(before, entry, words):
    with pytest.raises(polymagic.SourceError, match=words) as refusal:
        polymagic.compile(f"{before}\nint f(int n) {{ static int T[] = {{{entry}}}; return T[n]; }}")
    assert refusal.value.line == 2


def test_a_near_one_is_not():
    source = "enum { K = 3 };\nint f(int n) { static int T[][4] = {[K][K - 1] = 7, ['b' - 'a'] = {1, 2}}; return T[3][n] + T[1][1]; }"
    assert_like_gcc(source, "2", targets=["cpu"])


def test_a_plan_owes_nothing_to_hash_seeds_or_to_what_was_compiled_before():
    code = """import os, polymagic
from benchmarks.suite import KERNELS
from tests.differential import hard
sources = [*(hard.case(seed)[0] for seed in (9, 16, 47)), *(k.source for k in KERNELS if k.name in ("atax", "ludcmp"))]
programs = {source: polymagic.compile(source) for source in sources[:: int(os.environ["WAY"])]}
texts = {source: f"{each.plan()} {each.code('host')}" for source, each in programs.items()}
print(*map(texts.get, sources))"""
    assert python(code, PYTHONHASHSEED="1", WAY="1") == python(code, PYTHONHASHSEED="2", WAY="-1")


def test_a_process_ends_quietly_with_clangs_objects_alive():
    python(f"import polymagic, sys; sys.kept = polymagic.compile({SEVERAL!r})")


def test_an_interrupt_in_a_finaliser_is_not_lost():
    class Doomed:
        def __del__(self):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt), backend.COMPILING:
        Doomed()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_an_interrupt_does_not_wait_for_llvm(monkeypatch, target):
    """On the simulator it is a kernel that is being compiled, on another thread than the caller's."""
    program, A, B = polymagic.compile(SEVERAL, target=target), np.zeros(20), np.ones(20)
    if target == "sim":
        program.prepare(*program.bind((20, A, B), {}))
    released, gave_up, aside = threading.Event(), [], interrupts.aside

    def endless():
        os.kill(os.getpid(), signal.SIGINT)
        gave_up.append(not released.wait(60))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(interrupts, "aside", lambda work: aside(endless))
        program(20, A, B)
    released.set()
    program(20, A, B)
    assert gave_up == [False] and A.tolist() == [min(12, 20 - i) for i in range(20)]


@pytest.mark.parametrize("delay", [0.01, 0.03, 0.1, 0.2, 0.4])
def test_an_interrupt_at_any_moment_of_compiling_is_taken(delay):
    source, arguments = hard.case(2)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline:
            polymagic.compile(source, target="cpu")(*arguments())
    assert_like_gcc(SEVERAL, "20, f8(20), f8(20)", targets=["cpu"])
