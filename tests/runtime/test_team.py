import multiprocessing
import os
import sys
import threading

import numpy as np
import pytest

import polymagic
from polymagic.codegen.llvm.backend import COMPILING
from polymagic.runtime.host import executable
from polymagic.runtime.host.team import Team, usable_cores

SUM = "double f(int n, double x[n]) { double t = 0; for (int i = 0; i < n; i++) t += x[i]; return t; }"


def holds_in_a_fork(test):
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(not test()))
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


def test_only_a_small_call_stays_on_the_calling_thread(monkeypatch):
    led, real = [], Team.lead
    monkeypatch.setattr(Team, "lead", lambda *args: led.append(1) or real(*args))
    program = polymagic.compile("void f(long n, long *A) { for (long i = 0; i < n; i++) A[0] ^= i; }")
    for n, count in ((3, 0), (4, 0), (10**7, 1), (3, 1), (10**7, 2)):
        program(n, np.zeros(1, "i8"))
        assert len(led) == count


def test_a_sum_has_the_same_bits_on_the_calling_thread(monkeypatch):
    program, x = polymagic.compile(SUM, fast_math=True, threads=5), np.random.default_rng(0).random(10**6)
    shared = program(x)
    monkeypatch.setattr(executable.HostCode, "is_small", lambda *_: True)
    assert program(x) == shared


def test_a_child_can_compile_though_its_parent_was_compiling():
    holding = threading.Event()

    def compiling():
        with COMPILING:
            holding.set()
            threading.Event().wait(0.3)

    threading.Thread(target=compiling).start()
    holding.wait()
    assert holds_in_a_fork(lambda: polymagic.compile(SUM)(np.ones(10**6)) == 10**6)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_a_child_counts_its_own_cores():
    program = polymagic.compile(SUM)
    assert program.threads == usable_cores() <= len(os.sched_getaffinity(0))
    one = {min(os.sched_getaffinity(0))}
    assert holds_in_a_fork(lambda: os.sched_setaffinity(0, one) or program.threads == 1)
