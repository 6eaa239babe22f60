"""Times the benchmark's kernels on a card, beside the plain mapping, CuPy and the CPU."""

import functools
import time
from collections.abc import Callable, Mapping
from statistics import geometric_mean, median

from polymagic.program import Program
from polymagic.runtime.calls.call import Run

from .. import trials
from ..report import Table, speed_up
from ..suite import KERNELS, Kernel, Size
from .card import Card, Resident, event_seconds, in_turns, require_close
from .checks import require_same
from .cupy_forms import FORMS, by_name
from .record import Record

# CuPy's libraries sum in another order.
_CUPY_TOLERANCE = 1e-9
_COLUMNS = """\
Milliseconds; above 1x, ours is the faster. "Call" is one whole call on NumPy's arrays, by the host's clock
and with the copies, and "cpu" is the same on that target."""

Samples = dict[str, list[float]]


def _cupy_form(
    card: Card, kernel: Kernel, data: Resident, expected: trials.Trial
) -> Callable[[], float] | None:
    """What times CuPy's form of the kernel, if it has one; raise if that is wrong."""
    if not card.cupy or (form := FORMS.get(kernel.function)) is None:
        return None
    wanted = by_name(form, expected.arguments)
    for name, value in form(card.cupy, *data.reset()).items():
        require_close(f"CuPy's {name}", value.get(), wanted[name], _CUPY_TOLERANCE)
    return lambda: event_seconds(form, card.cupy, *data.reset())


def _measure(
    card: Card, record: Record, kernel: Kernel, ours: Program, size: Size, rounds: int, deadline: float
) -> tuple[Run, Samples]:
    """The last call of ours, and the seconds of each contender. All are checked against `cpu`."""
    plain, on_cpu = ours.using(schedule="plain"), ours.using(target="cpu")
    trials.run(on_cpu, kernel.arguments("small"))  # compiles it, outside the timings
    arguments = kernel.arguments(size)
    expected, data, runs = trials.run(on_cpu, arguments), Resident(card, arguments), []

    def timed(program: Program) -> float:
        run, seconds = card.call(program, *data.reset())
        runs.append(run)
        return seconds

    def check(what: str) -> None:
        require_same(
            kernel, trials.Trial(0, data.fetch()), expected, f"of {what} against cpu at the {size} size"
        )

    contenders: dict[str, Callable[[], float]] = {}
    if cupy := record.attempt("CuPy", kernel.name, lambda: _cupy_form(card, kernel, data, expected)):
        contenders["CuPy"] = cupy
    for name, program in (("plain", plain), ("ours", ours)):
        contenders[name] = functools.partial(timed, program)
        timed(program)
        check(f"{name} mapping".replace("ours", "our"))
    samples = dict(zip(contenders, in_turns(list(contenders.values()), rounds, deadline), strict=True))
    # Ours ran last, and from graphs where it has them.
    check("a repeated call")
    whole = trials.run(ours, arguments)
    require_same(kernel, whole, expected, f"on NumPy's arrays against cpu at the {size} size")
    return runs[-1], samples | {"call": [whole.seconds], "cpu": [expected.seconds]}


def table(
    card: Card, record: Record, programs: Mapping[str, Program], size: Size, rounds: int, deadline: float
) -> list[float]:
    """The speed-up over the plain mapping of each kernel that was right."""
    print(f"\n{_COLUMNS}")
    times = ["ours", "plain", "vs plain", "CuPy", "vs CuPy", "call", "cpu"]
    rows = Table(["kernel", "launches", "in graphs", *times, "rounds"])
    ratios: dict[str, list[float]] = {"plain": [], "CuPy": []}
    for position, kernel in enumerate(kernel for kernel in KERNELS if kernel.name in programs):
        share = (now := time.monotonic()) + (deadline - now) / (len(programs) - position)
        work = functools.partial(_measure, card, record, kernel, programs[kernel.name], size, rounds, share)
        if not (found := record.attempt("ours", kernel.name, work)):
            rows.row([kernel.name, "FAILED"])
            continue
        (run, samples), cells = found, {}
        for contender, seconds in samples.items():
            record.add(contender, kernel.name, seconds)
            cells[contender] = f"{median(seconds) * 1000:.3f}"
            if contender in ratios:
                ratios[contender].append(median(seconds) / median(samples["ours"]))
                cells[f"vs {contender}"] = speed_up(ratios[contender][-1])
        counts = str(len(run.launches)), str(run.replayed)
        rows.row([kernel.name, *counts, *(cells.get(each, "") for each in times), str(len(samples["ours"]))])
    means = [speed_up(geometric_mean(each)) if each else "" for each in ratios.values()]
    rows.row(["geometric mean", *[""] * 4, means[0], "", means[1]])
    return ratios["plain"]
