"""Whether a card gives the right results, takes an interrupt, replays graphs, and satisfies a sanitizer.

Each check raises if it fails, and otherwise says what it saw.
"""

import _thread
import functools
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

import polymagic
from polymagic.runtime.device.launches import BATCH
from tests.differential import compare, tiled

from .. import trials
from ..suite import Kernel
from .card import Card

# Each runs for as long as `steps` says: in a plain loop, among barriers, as many launches, and in one block.
_SWEEPS = (
    "for (long t = 0; t < steps; t++) {"
    " for (int i = 1; i < n; i++) A[0][i] = C[0][i - 1] + 1;"
    " for (int i = 1; i < n; i++) C[0][i] = A[0][i - 1]; }"
)
LONG = {
    "a loop": "for (int i = 0; i < n; i++) for (long t = 0; t < steps; t++) C[0][i] = C[0][i] * 3 + 1;",
    "barriers": "for (int i = 0; i < n; i++) for (int j = 0; j < n; j++)"
    " for (long t = 0; t < steps; t++) for (int k = 0; k < n; k++) C[i][j] += A[i][k] * A[k][j];",
    "launches": _SWEEPS,
    "short steps": _SWEEPS,
}
SCHEDULES = {"launches": "plain", "short steps": "persist(t=256)"}
HEAD = "void f(long steps, int n, int A[n][n], int C[n][n])"
# Seconds: the work, which stays below a display's watchdog; the interrupt's time; and the longest answer.
_WORK, _PRESS, _ANSWER = 1.8, 0.2, 0.8
_SANITIZER_LIMIT = 90
SANITIZERS: dict[str, list[tuple[str, ...]]] = {
    "cuda": [
        ("compute-sanitizer", "--error-exitcode", "1", "--tool", tool)
        for tool in ("memcheck", "racecheck", "synccheck")
    ],
    "opencl": [("oclgrind", "--data-races", "--uniform-writes")],
}


def require_same(kernel: Kernel, actual: trials.Trial, expected: trials.Trial, what: str) -> None:
    if wrong := trials.difference(replace(kernel, inexact=False), actual, expected):
        raise AssertionError(f"wrong result {what}: {wrong}")


def against_serial(card: Card, program: polymagic.Program, kernel: Kernel) -> str:
    arguments = kernel.arguments("small")
    expected = trials.run(program.using(target="serial"), arguments)
    require_same(
        kernel, trials.run(functools.partial(card.call, program), arguments), expected, "against serial"
    )
    return "the bits of serial"


def random_program(card: Card, seed: int) -> str:
    """Even seeds have any control flow and bad subscripts, and odd ones the shapes that get tiles."""
    if seed % 2:
        serial = functools.partial(polymagic.compile, target="serial")
        tiled.check(seed // 2, [card.target], device=card.name, make_oracle=serial)
    else:
        compare.check(seed // 2, ["serial", card.target], card.name)
    return "the bits of serial"


def long_call(
    card: Card, kind: str, steps: int, program: polymagic.Program | None = None
) -> polymagic.Program:
    """It is checked against `serial`."""
    program = program or card.compile(f"{HEAD} {{ {LONG[kind]} }}", schedule=SCHEDULES.get(kind))
    got, want = (np.arange(2 * 64 * 64, dtype="i4").reshape(2, 64, 64) for _ in range(2))
    program(steps, *got), program.using(target="serial")(steps, *want)
    if not np.array_equal(got, want):
        raise AssertionError(f"wrong result after {steps} steps")
    return program


def interrupt(card: Card, kind: str) -> str:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
    program, arrays = long_call(card, kind, 2), np.ones((2, 64, 64), "i4")
    steps, seconds = 4, 0.0
    while seconds < _WORK / 40:
        steps, start = 4 * steps, time.monotonic()
        program(steps, *arrays)
        seconds = time.monotonic() - start
    press, start = threading.Timer(_PRESS, _thread.interrupt_main), time.monotonic()
    try:
        press.start()
        program(int(steps * _WORK / seconds), *arrays)
        press.cancel()
        raise AssertionError("the call ended before the interrupt")
    except KeyboardInterrupt:
        program(1, *arrays)  # which has to wait if the kernel still runs
    finally:
        press.cancel()
    if (waited := time.monotonic() - start - _PRESS) > _ANSWER:
        raise AssertionError(f"the device was free only {waited:.1f} s after the interrupt")
    long_call(card, kind, 2, program)
    return f"stopped in {waited * 1000:.0f} ms"


def graphs(card: Card) -> str:
    program = long_call(card, "launches", 2 * BATCH)
    run = long_call(card, "launches", 2 * BATCH, program).last_run
    assert run
    if not card.device.has_graphs:
        return f"this target has none; {len(run.launches)} plain launches were right"
    if not run.replayed:
        raise AssertionError("no launch was replayed")
    return f"{run.replayed} of {len(run.launches)} launches were replayed"


def sanitizer(card: Card, command: Sequence[str], kernels: Sequence[Kernel]) -> str:
    """In a process of its own, in which Oclgrind is the only OpenCL device."""
    if not shutil.which(command[0]):
        return "not run, since it is not on the PATH"
    done = subprocess.run(
        [*command, sys.executable, "-m", f"{__package__}.sanitized", card.target, *(k.name for k in kernels)],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "OCLGRIND_MAX_ERRORS": "3"},
        capture_output=True,
        text=True,
        timeout=_SANITIZER_LIMIT,
        check=False,
    )
    # Oclgrind tells of a fault only in its output, which names the kernel.
    if done.returncode or "Kernel:" in done.stderr:
        raise AssertionError((done.stdout + done.stderr).strip()[-2000:])
    return f"found nothing in {len(kernels)} kernels"
