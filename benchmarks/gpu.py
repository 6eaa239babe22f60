"""Check every kernel on a GPU, and time it beside the plain mapping and CuPy. Needs no C compiler."""

import functools
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import TypeVar

import numpy as np

import polymagic
from polymagic.runtime import cuda

from . import card, ceilings, trials
from .cupy_forms import FORMS, by_name
from .report import Table, processor, speed_up
from .suite import KERNELS, WARM_UP, Kernel, Size

ROUNDS = 11
# Seconds. Repeats are given up to keep to the budget, and no kernel is started after the cut-off. Both stand
# well below the eight minutes that the whole run may take.
BUDGET, CUT_OFF = 240.0, 420.0
CUBLAS_TARGET, COPY_TARGET, PLAIN_TARGET = 0.7, 0.8, 2.0
# CuPy's libraries sum in another order.
_CUPY_TOLERANCE = 1e-9

_METHOD = """\
"Plain" is the same program with schedule="plain": one point for each thread, and no shared memory.
Data is on the card. Times are medians after two runs to warm up, between CUDA events before the first launch
and after the last, so they leave out a call's fixed cost."""
_COLUMNS = """\
Milliseconds; above 1x, ours is the faster. "Call" is one whole call on NumPy's arrays, by the host's clock
and with the copies, and "cpu" is the same on that target."""

T = TypeVar("T")


@dataclass(frozen=True)
class Measurement:
    launches: int
    replayed: int
    ours: float
    plain: float
    cupy: float | None
    call: float
    cpu: float
    rounds: int


class _Failures:
    """One failure must not leave the other kernels unchecked."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def attempt(self, name: str, work: Callable[..., T], *arguments: object) -> T | None:
        try:
            return work(*arguments)
        except Exception as error:
            self.messages.append(f"FAILED {name}: {type(error).__name__}: {error}")
            return None


def _check(kernel: Kernel, actual: trials.Trial, expected: trials.Trial, what: str) -> None:
    if wrong := trials.difference(kernel, actual, expected):
        raise AssertionError(f"wrong result {what}: {wrong}")


def _cupy_form(kernel: Kernel, data: card.Resident, expected: trials.Trial) -> Callable[[], float] | None:
    """What times CuPy's form of the kernel, if it has one; raise if that is wrong."""
    if (form := FORMS.get(kernel.function)) is None:
        return None
    cupy, wanted = cuda.cupy(), by_name(form, expected.arguments)
    for name, value in form(cupy, *data.reset()).items():
        card.require_close(f"CuPy's {name}", value.get(), wanted[name], _CUPY_TOLERANCE)
    return lambda: card.event_seconds(form, cupy, *data.reset())


def _measure(
    kernel: Kernel, size: Size, rounds: int, deadline: float, cut_off: float, failures: _Failures
) -> Measurement:
    """Check against `serial` at the small size, then against `cpu` at `size`; raise if wrong."""
    if time.monotonic() > cut_off:
        raise TimeoutError(f"the run is out of time; try it alone, with -k {kernel.name}")
    ours = polymagic.compile(kernel.source, target="cuda")
    plain = ours.using(schedule="plain")
    on_card, on_cpu = functools.partial(card.call, ours), ours.using(target="cpu")

    small = kernel.arguments("small")
    expected = trials.run(ours.using(target="serial"), small)
    _check(kernel, trials.run(on_card, small), expected, "against serial at the small size")
    trials.run(on_cpu, small)  # compiles it, outside the timings

    arguments = kernel.arguments(size)
    expected, data = trials.run(on_cpu, arguments), card.Resident(arguments)

    def check_resident(what: str) -> None:
        _check(kernel, trials.Trial(0, data.fetch()), expected, f"of {what} against cpu at the {size} size")

    card.call(plain, *data.reset())
    check_resident("the plain mapping")
    runs = [on_card(*data.reset())]
    check_resident("our mapping")

    def time_ours() -> float:
        runs[0] = on_card(*data.reset())
        return card.kernel_seconds(runs[0])

    cupy = failures.attempt(f"{kernel.name} in CuPy", _cupy_form, kernel, data, expected)
    contenders = [
        *([cupy] if cupy else []),
        lambda: card.kernel_seconds(card.call(plain, *data.reset())),
        time_ours,
    ]
    seconds, done = card.medians(contenders, rounds, deadline)
    # Ours ran last, and from graphs where it has them.
    check_resident("a repeated call")
    whole = trials.run(on_card, arguments)
    _check(kernel, whole, expected, f"on NumPy's arrays against cpu at the {size} size")
    return Measurement(
        launches=len(runs[0].launches),
        replayed=runs[0].replayed,
        ours=seconds[-1],
        plain=seconds[-2],
        cupy=seconds[0] if cupy else None,
        call=whole.seconds,
        cpu=expected.seconds,
        rounds=done,
    )


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.3f}"


def _kernel_table(
    kernels: Sequence[Kernel], size: Size, rounds: int, deadline: float, cut_off: float, failures: _Failures
) -> list[float]:
    """The speed-up over the plain mapping of each kernel that was right."""
    print(f"\n{_COLUMNS}")
    times = ["ours", "plain", "vs plain", "CuPy", "vs CuPy", "call", "cpu"]
    table = Table(["kernel", "result", "launches", "in graphs", *times, "rounds"])
    over_plain, over_cupy = [], []
    for position, kernel in enumerate(kernels):
        now = time.monotonic()
        share = now + (deadline - now) / (len(kernels) - position)
        found = failures.attempt(kernel.name, _measure, kernel, size, rounds, share, cut_off, failures)
        if found is None:
            table.row([kernel.name, "FAILED"])
            continue
        over_plain.append(found.plain / found.ours)
        cells = [
            kernel.name,
            "close" if kernel.inexact else "exact",
            str(found.launches),
            str(found.replayed),
        ]
        cells += [_milliseconds(found.ours), _milliseconds(found.plain), speed_up(over_plain[-1])]
        if found.cupy is None:
            cells += ["", ""]
        else:
            over_cupy.append(found.cupy / found.ours)
            cells += [_milliseconds(found.cupy), speed_up(over_cupy[-1])]
        table.row([*cells, _milliseconds(found.call), _milliseconds(found.cpu), str(found.rounds)])
    means = [speed_up(geometric_mean(ratios)) if ratios else "" for ratios in (over_plain, over_cupy)]
    table.row(["geometric mean", *[""] * 5, means[0], "", means[1]])
    print(f"\n{len(over_plain)} of {len(kernels)} kernels are right.")
    return over_plain


def _ceiling_table(size: Size, rounds: int, deadline: float, failures: _Failures) -> dict[str, float | None]:
    """The share of its ceiling that each of these kernels reaches."""
    print(
        f"\nIn float: matmul at {ceilings.MATMUL_SIDE[size]} with fast_math, beside cuBLAS without TF32; the "
        f"others on {ceilings.STREAM_SIDE[size]} squared elements,\n"
        "beside a device-to-device copy. Bandwidth counts the fewest bytes that must be read and written."
    )
    table = Table(["kernel", "unit", "ours", "plain", "ceiling", "share"])
    shares: dict[str, float | None] = {}
    jobs: list[tuple[str, str, Callable[..., ceilings.Rates]]] = [("matmul", "GFLOP/s", ceilings.matmul)]
    jobs += [(s.name, "GB/s", functools.partial(ceilings.bandwidth, s)) for s in ceilings.STREAMS]
    for name, unit, job in jobs:
        if rates := failures.attempt(name, job, size, rounds, deadline):
            figures = [f"{rate / 1e9:.0f}" for rate in (rates.ours, rates.plain, rates.ceiling)]
            table.row([name, unit, *figures, f"{rates.share:.1%}"])
        else:
            table.row([name, "FAILED"])
        shares[name] = rates.share if rates else None
    return shares


def _verdict(goal: str, figure: float | None, target: float, form: Callable[[float], str]) -> str:
    if figure is None:
        return f"- {goal}: not measured"
    return f"- {goal}: {form(figure)}, {'reached' if figure >= target else 'MISSED'}"


def _print_targets(name: str, shares: dict[str, float | None], over_plain: Sequence[float]) -> None:
    print(f"\nTargets, on {name}:")
    for kernel, share in shares.items():
        ceiling, target = ("cuBLAS", CUBLAS_TARGET) if kernel == "matmul" else ("copy bandwidth", COPY_TARGET)
        print(_verdict(f"{kernel} at {target:.0%} of {ceiling}", share, target, "{:.1%}".format))
    mean = geometric_mean(over_plain) if len(over_plain) == len(KERNELS) else None
    goal = f"the {len(KERNELS)} kernels at {PLAIN_TARGET:.0f}x the plain mapping (geometric mean)"
    print(_verdict(goal, mean, PLAIN_TARGET, speed_up))


def compare(
    kernels: Sequence[Kernel],
    rounds: int,
    size: Size = "large",
    budget: float = BUDGET,
    cut_off: float = CUT_OFF,
) -> bool:
    """Print the checks, timings and targets, and return whether every result was right."""
    start, failures = time.monotonic(), _Failures()
    ceilings.forbid_tf32()
    try:
        polymagic.compile(WARM_UP, target="cuda")(8, np.zeros(8))
    except Exception as error:
        # polymagic's message says what is missing, and how to install it.
        print(error, file=sys.stderr)
        return False

    name = cuda.Cuda().name
    print(f"GPU: {name}. CPU: {processor()}.\n{_METHOD}")
    shares = _ceiling_table(size, rounds, start + budget, failures)
    over_plain = _kernel_table(kernels, size, rounds, start + budget, start + cut_off, failures)
    _print_targets(name, shares, over_plain)
    for message in failures.messages:
        print(f"\n{message}")
    return not failures.messages
