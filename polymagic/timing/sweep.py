"""`Program.benchmark`, and the comparison of targets behind `--time`."""

from __future__ import annotations

import dataclasses
import datetime
import functools
import inspect
import itertools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np

from polymagic.compiled import offload
from polymagic.compiled.function import CompiledFunction
from polymagic.compiled.launching import LaunchableFunction
from polymagic.frontends.entry import is_array
from polymagic.options import schedule_text
from polymagic.runtime.arguments.copies import copied_bytes
from polymagic.timing import jobs
from polymagic.timing.progress import progress_bar
from polymagic.timing.results import Result, Size, size_label
from polymagic.timing.rounds import Method, measure
from polymagic.timing.runners import CallArguments, Contender, runs_in_place
from polymagic.timing.timings import Timings

MOST_BYTES = 1 << 29
# The options that are recorded only where they are set.
_OPTIONAL = "device", "strict", "passes"


def empty_timings(program: CompiledFunction, settings: Mapping[str, object]) -> Timings:
    """Start `Timings` with their provenance, and no results yet."""
    now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
    chosen = {name: value for name, value in vars(program.options).items() if value or name not in _OPTIONAL}
    options, method = ({name: repr(value) for name, value in each.items()} for each in (chosen, settings))
    return Timings(program.name, program.source, [], now, options, method)


def sizes_of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[int | str, object]:
    """What decides a call's work: the shape of each array and the value of each integer, by place or name."""
    given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
    return {
        key: int(value) if isinstance(value, Integral) else tuple(value.shape)
        for key, value in given.items()
        if isinstance(value, Integral) or (is_array(value) and hasattr(value, "shape"))
    }


def sizes_in_words(program: CompiledFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
    """The sizes of a call, for a plot to name."""
    if runs_in_place(program, CallArguments(args, kwargs)):
        sizes = sizes_of(args, kwargs)
    else:
        pipeline, arguments = program.bind(args, kwargs)
        own = {each.storage for each in pipeline.function.parameters} - set(pipeline.function.extents)
        values: dict[str, Any] = {var.name: n for var, n in arguments.scalars.items() if var in own}
        values |= {
            a.name: np.broadcast_to(0, view.array.shape) for a, view in arguments.arrays.items() if a in own
        }
        sizes = sizes_of((), values)
    names = {key: key if isinstance(key, str) else f"argument {key + 1}" for key in sizes}
    return ", ".join(
        f"{names[key]} {'is' if isinstance(size, tuple) else '='} {size_label(size)}"
        for key, size in sizes.items()
        if size != ()
    )


def serial(program: CompiledFunction) -> CompiledFunction:
    return program.using(target="serial", fast_math=False, schedule=None, passes=())


def _is_by_hand(contender: Contender) -> bool:
    return isinstance(contender, LaunchableFunction) and contender.is_by_hand


def _reference(program: CompiledFunction, contenders: Mapping[str, Contender]) -> CompiledFunction:
    """What says which results are right: the first program of plain loops, or else the simulator."""
    programs = (each for each in (program, *contenders.values()) if isinstance(each, CompiledFunction))
    loops = next((each for each in programs if not _is_by_hand(each)), None)
    return serial(loops) if loops else program.using(target="sim", fast_math=False, passes=())


def _listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, str) or not isinstance(values, Iterable) else list(values)


def _real_targets(program: CompiledFunction) -> list[str]:
    """The targets worth timing: the CPU's, an attached GPU's, and "opencl" if it is the program's."""
    targets = [
        *(() if _is_by_hand(program) else ("serial", "cpu")),
        *(gpu.target for gpu in offload.gpus(program.options)),
    ]
    return list(dict.fromkeys([*targets, "opencl"] if program.options.target == "opencl" else targets))


def _variants(program: CompiledFunction, targets: Any, threads: Any, schedules: Any) -> dict[str, Contender]:
    """The program under each combination of target, schedule and threads, by name.

    `serial` has no schedule, and only the CPU's targets have threads.
    """
    if targets is None:
        targets = _real_targets(program)
        targets += ["sim"] if program.options.target == "sim" or not targets else []
    if not isinstance(schedules, Mapping | None):
        schedules = {text or "default": text for text in map(schedule_text, _listed(schedules))}
    found: dict[str, Contender] = {}
    for target in _listed(targets):
        counts = (_listed(threads) if target in ("cpu", "auto") else []) or [None]
        plans = schedules if schedules and target != "serial" else {"": program.options.schedule}
        for (label, schedule), count in itertools.product(plans.items(), counts):
            variant = program.using(
                target=target, schedule=schedule, threads=program.options.threads if count is None else count
            )
            parts = target, label, count and f"{count} thread{'' if count == 1 else 's'}"
            found[", ".join(filter(None, parts))] = variant
    return found


def _at_size(
    program: CompiledFunction,
    contenders: Mapping[str, Contender],
    make_args: Callable[[Any], Any],
    size: Any,
    method: Method,
    results: list[Result],
    tick: Callable[[], object] = lambda: None,
) -> list[Result]:
    measure(
        results,
        _reference(program, contenders),
        contenders,
        CallArguments.of(make_args(size)),
        size_label(size),
        method,
        tick,
    )
    return results


def benchmark(
    program: CompiledFunction,
    make_args: Callable[[Any], Any],
    sizes: Iterable[Any],
    *,
    targets: Iterable[str] | None = None,
    against: Mapping[str, Contender] | None = None,
    threads: Iterable[int] | None = None,
    schedules: Iterable[str | None] | Mapping[str, str | None] | None = None,
    executor: Executor | None = None,
    progress: bool = True,
    **options: Any,
) -> Timings:
    """Time a program's variants and its rivals at each size.

    The other `options` are the fields of `Method`. An executor gets one job for each size.
    """
    for name in options.keys() - {field.name for field in dataclasses.fields(Method)}:
        raise TypeError(f"benchmark has no option `{name}`")
    method, contenders = Method(**options), _variants(program, targets, threads, schedules)
    if not callable(make_args):
        raise TypeError("make_args must be a function that returns the arguments for a size")
    if not isinstance(against, Mapping | None):
        raise TypeError("against must map names to callables, as in {'NumPy': function}")
    for name, rival in (against or {}).items():
        if not callable(rival):
            raise TypeError(f"against[{name!r}] is not callable")
        if str(name) in contenders:
            raise ValueError(f"there are two contenders called {name!r}")
        contenders[str(name)] = rival
    by_label = {size_label(size): size for size in _listed(sizes)}
    if not (by_label and contenders):
        raise ValueError("there must be at least one size and one contender")

    timings, errors = empty_timings(program, vars(method)), list[Exception]()
    with suppress(ValueError, StopIteration):  # a built-in may have no signature
        timings.settings["size"] = next(iter(inspect.signature(make_args).parameters)).strip("_") or "size"
    at_size = functools.partial(_at_size, program, contenders, make_args)

    def attempt(label: Size, work: Callable[[], object]) -> None:
        try:
            work()
        except Exception as error:  # of `make_args`, or of a worker
            errors.append(error)
            timings.notes.append(f"size {label} was not measured: {type(error).__name__}: {error}")
        bar.update()

    futures = {}
    with progress_bar(len(by_label), program.name, progress) as bar:
        try:
            for label, size in by_label.items():
                if executor:
                    futures[jobs.submit(executor, functools.partial(at_size, size, method, []))] = label
                else:
                    bar.set_postfix_str(f"size {label}")
                    here = functools.partial(at_size, size, method, timings.results, lambda: bar.update(0))
                    attempt(label, here)
            for future in as_completed(futures):
                attempt(futures[future], lambda: timings.results.extend(future.result()))  # noqa: B023
        except KeyboardInterrupt:
            timings.notes.append("interrupted: this is what had been measured")
            for future in futures:
                future.cancel()
    if errors and not timings.results:
        raise errors[0]
    timings.results.sort(key=lambda result: list(by_label).index(result.size))
    _distrust(timings.results)
    return timings


def _distrust(results: list[Result]) -> None:
    """Mark a contender as wrong at the sizes too large to check, if it is wrong at another."""
    wrong = {result.contender: result.size for result in results if result.status == "wrong"}
    for result in results:
        if result.status == "ok" and not result.check and result.contender in wrong:
            result.status, result.note = "wrong", f"not checked here, but wrong at {wrong[result.contender]}"


def compare(
    program: CompiledFunction,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    ceilings: bool = False,
    report: Callable[[str], object] = lambda text: None,
) -> Timings:
    """Time each real target on these very arguments, within a few seconds. An interrupt is passed on.

    `report` is told how far it has come, a few times a second.
    """
    if runs_in_place(program, CallArguments(args, kwargs)):  # it may write any of them
        size = sum(getattr(value, "nbytes", 0) for value in (*args, *kwargs.values()))
    else:
        size = copied_bytes(program.bind(args, kwargs)[1])
    # A check holds a second copy.
    method = Method(
        budget=0.5, limit=2.0, check_limit=2.0 if 2 * size <= MOST_BYTES else 0.0, ceilings=ceilings
    )
    timings = empty_timings(program, vars(method))
    timings.settings["sizes"] = sizes_in_words(program, args, kwargs)
    if size > MOST_BYTES:
        why = f"its outputs take {size >> 20:,} MB, and copies may take {MOST_BYTES >> 20} MB"
        timings.notes.append(f"not timed: {why}")
        return timings
    contenders = _variants(program, _real_targets(program), None, None)
    if program.options.target == "sim" or not contenders:
        timings.notes.append("the simulator is not timed, since its time says nothing of a GPU's")
    last = 0.0

    def tick() -> None:
        nonlocal last
        if time.monotonic() > last + 0.25:
            last, counts = time.monotonic(), (f"{len(r.samples)} on {r.contender}" for r in timings.results)
            report(f"calls timed: {', '.join(counts) or 'none yet'}")

    if contenders:
        report(f"compiling for {', '.join(contenders)}")
        given = CallArguments(args, kwargs)
        measure(timings.results, _reference(program, {}), contenders, given, "", method, tick)
    return timings
