"""Run one seed's function on polymagic's targets, and compare every bit with the oracle's."""

import warnings

import numpy as np

import polymagic

from .cases import make_case

TARGETS = ("serial", "cpu", "sim")


def check(seed, targets=TARGETS, device=None, scheduler=None):
    """Raise `AssertionError` at the first disagreement. Return whether the simulator ran in parallel."""
    case = make_case(seed)
    parallel = False
    doing = "compiling"
    try:
        compiled = polymagic.compile(case.source, device=device)
        compiled = scheduler(compiled) if scheduler else compiled
        for target in targets:
            program = compiled.using(target=target)
            for call, expected in case.calls:
                doing = f"on {target} with {call} and the schedule {program.schedule!r}"
                compare(program, call, expected)
                if target == "sim" and not expected.out_of_bounds:
                    run = program.last_run
                    parallel |= run.fallback is None and run.counters.working_threads > 1
    except Exception as error:
        raise AssertionError(
            f"seed {seed}, {doing}: {type(error).__name__}: {error}\n\n{case.source}\n"
            f"To repeat it: python -m tests.differential {'--of edited ' if scheduler else ''}{seed} {seed}"
        ) from error
    return parallel


def compare(program, call, expected):
    memory, arguments = call.fresh()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", polymagic.FallbackWarning)
        try:
            result = program(*arguments)
        except IndexError:
            if expected.out_of_bounds:
                return
            raise
    assert not expected.out_of_bounds, f"no IndexError for {expected.out_of_bounds}"
    for name, want in expected.memory.items():
        got, bits = memory[name], f"u{want.itemsize}"
        wrong = np.flatnonzero(got.view(bits) != want.view(bits))
        start = min(at for allocation, at, _ in call.views if allocation == name)
        assert not wrong.size, (
            f"{name} differs in {wrong.size} elements, first at flat offset {wrong[0] - start}: "
            f"{got[wrong[0]]} instead of {want[wrong[0]]}"
        )
    assert _bits(result) == _bits(expected.result), f"returned {result} instead of {expected.result}"


def _bits(result):
    return None if result is None else float(result).hex()
