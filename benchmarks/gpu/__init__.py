"""Checks a card, and measures the three figures of docs/gpu.md. It needs no C compiler and no network."""

import functools
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from polymagic.errors import DeviceError
from polymagic.program import Program

from ..report import processor, speed_up
from ..suite import KERNELS, Kernel, Size
from . import ceilings, checks
from . import kernels as timed_kernels
from .card import Card, find
from .record import Record

CUBLAS_TARGET, COPY_TARGET, PLAIN_TARGET = 0.7, 0.8, 2.0
# Shares of the whole time. Repeats are given up to keep to the first, and nothing starts after the second.
_BUDGET, _CUT_OFF = 0.7, 0.9
# A sanitizer is slow. Between them these have
# tiles, halos, a transposed copy, a wavefront and scratch memory.
_SANITIZED = "gemm", "jacobi-2d", "atax", "seidel-2d", "doitgen"


@dataclass(frozen=True)
class Settings:
    """With no `target` it is that of the attached GPU. `programs` is the number of random ones."""

    target: str | None = None
    device: str | None = None
    output: Path = Path("card.json")
    size: Size = "large"
    rounds: int = 11
    programs: int = 20
    minutes: float = 8


def _check(card: Card, record: Record, kernels: Sequence[Kernel], programs: int) -> dict[str, Program]:
    """Run all the checks. The answer has the kernels that were right."""

    def each_of(title: str, works: Mapping[str, Callable[[], str]]) -> list[str]:
        passed, failures = {}, len(record.failures)
        for name, work in works.items():
            if (seen := record.attempt("check", name, work)) is not None:
                record.add("check", name, note=seen)
                passed[name] = seen
        failed = len(record.failures) - failures
        counts = {"passed": len(passed), "FAILED": failed, "refused": len(works) - len(passed) - failed}
        summary = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
        record.say(f"- {title}: {next(iter(passed.values())) if len(passed) == len(works) == 1 else summary}")
        return list(passed)

    compiled = {kernel.name: card.compile(kernel.source) for kernel in kernels}
    works = {k.name: functools.partial(checks.against_serial, card, compiled[k.name], k) for k in kernels}
    right = each_of("the kernels against serial", works)
    if programs:
        seeds = {
            f"random program {k}": functools.partial(checks.random_program, card, k) for k in range(programs)
        }
        each_of("random programs against serial", seeds)
    singles = {
        f"an interrupt of {kind}": functools.partial(checks.interrupt, card, kind) for kind in checks.LONG
    }
    singles["graphs"] = functools.partial(checks.graphs, card)
    some = [kernel for kernel in kernels if kernel.name in _SANITIZED] or kernels[:1]
    for command in checks.SANITIZERS[card.target]:
        singles[" ".join(command)] = functools.partial(checks.sanitizer, card, command, some)
    for name, work in singles.items():
        each_of(name, {name: work})
    return {name: compiled[name] for name in right}


def _verdict(goal: str, figure: float | None, target: float, form: Callable[[float], str]) -> str:
    if figure is None:
        return f"- {goal}: not measured"
    return f"- {goal}: {form(figure)}, {'reached' if figure >= target else 'MISSED'}"


def _targets(shares: Mapping[str, float | None], over_plain: Sequence[float]) -> list[str]:
    lines = []
    for kernel, share in shares.items():
        ceiling, target = ("cuBLAS", CUBLAS_TARGET) if kernel == "matmul" else ("copy bandwidth", COPY_TARGET)
        lines.append(_verdict(f"{kernel} at {target:.0%} of {ceiling}", share, target, "{:.1%}".format))
    mean = geometric_mean(over_plain) if len(over_plain) == len(KERNELS) else None
    goal = f"the {len(KERNELS)} kernels at {PLAIN_TARGET:.0f}x the plain mapping (geometric mean)"
    return [*lines, _verdict(goal, mean, PLAIN_TARGET, speed_up)]


def check_and_measure(kernels: Sequence[Kernel], settings: Settings) -> bool:
    """Print and save the checks, timings and targets, and return whether every check passed."""
    start, seconds = time.monotonic(), 60 * settings.minutes
    ceilings.forbid_tf32()
    try:
        card = find(settings.target, settings.device)
    except DeviceError as error:  # which says what is missing, and how to install it
        print(error, "For any OpenCL device, add: --target opencl", sep="\n", file=sys.stderr)
        return False
    written = {name: str(value) for name, value in vars(settings).items()}
    record = Record(card, settings.output, start + _CUT_OFF * seconds, written)
    record.say(f"Device: {card.device.label}, by {card.target} {card.device.driver}. CPU: {processor()}.\n")
    programs = _check(card, record, kernels, settings.programs)

    print('\n"Plain" is the program with schedule="plain": one point for each thread, and no shared memory.')
    print(f"Times are medians after two runs to warm up. {card.method}")
    limits = settings.size, settings.rounds, start + _BUDGET * seconds
    shares = ceilings.table(card, record, *limits)
    over_plain = timed_kernels.table(card, record, programs, *limits)
    record.say(f"\nTargets, on {card.device.label}, at the {settings.size} sizes:")
    for line in _targets(shares, over_plain):
        record.say(line)
    print(*record.failures, f"The results are in {settings.output}.", sep="\n\n")
    return not record.failures
