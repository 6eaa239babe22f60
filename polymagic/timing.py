"""Times a program on each real target, on copies of its arguments and within a budget."""

from __future__ import annotations

import platform
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from polymagic.errors import DeviceError
from polymagic.loops import ir
from polymagic.program import Program
from polymagic.runtime import cuda
from polymagic.runtime.arguments import Arguments
from polymagic.runtime.arrays import View

SECONDS_EACH = 2.0
MOST_BYTES = 1 << 29
_MOST_REPEATS = 20


@dataclass
class Comparison:
    """Seconds for whole calls, copies to and from a GPU included and compilation not.

    A target with no samples was stopped at the limit. `notes` says what else a reader should know.
    """

    title: str
    hardware: str
    samples: dict[str, list[float]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def compare(program: Program, /, *args: Any, **kwargs: Any) -> Comparison:
    """The arguments and the program's globals are left as they are. The simulator is never timed."""
    stages, arguments = program.bind(args, kwargs)
    on_gpu = cuda.is_available()
    hardware = f"{processor()}, {program.threads} thread{'s' * (program.threads > 1)}"
    result = Comparison(program.name, hardware + (f"; {cuda.name()}" if on_gpu else ""))
    if (size := sum(_span(group)[1] for group in _groups(arguments))) > MOST_BYTES:
        result.notes.append(
            f"not timed: its outputs take {size >> 20:,} MB, and copies may take {MOST_BYTES >> 20} MB"
        )
        return result
    if program.options.target == "sim":
        result.notes.append("the simulator is not timed, since its time says nothing of a GPU's")
    for target in ("serial", "cpu", *["cuda"] * on_gpu):
        variant, spent = program.using(target=target), 0.0
        samples: list[float] = []
        try:
            while len(samples) < _MOST_REPEATS and spent + max(samples, default=0) < SECONDS_EACH:
                call, begun = variant.prepare(stages, arguments), time.perf_counter()
                copies, start = _copied(arguments), time.perf_counter()
                call(copies, SECONDS_EACH)
                samples.append(time.perf_counter() - start)
                spent += time.perf_counter() - begun
                del copies
        except TimeoutError:
            result.notes.append(f"{target} was stopped after {SECONDS_EACH:g} s")
        except DeviceError as error:
            result.notes.append(f"{target} was not timed: {error}")
            continue
        # The first call also starts threads, and compiles any fallback.
        result.samples[target] = samples[1:] or samples
        if call.run.fallback and target != "serial":
            result.notes.append(f"on {target}, {call.run.fallback}")
    return result


def processor() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.*)", info.read_text(), re.MULTILINE) if info.exists() else None
    return found[1] if found else platform.machine()


def _groups(arguments: Arguments) -> list[dict[ir.Array, View]]:
    """Arrays that overlap are copied together, so that the copies overlap too. Inputs need no copy."""
    groups: list[dict[ir.Array, View]] = []
    for array, view in arguments.arrays.items():
        joined = [group for group in groups if any(view.overlaps(other) for other in group.values())]
        groups = [group for group in groups if all(group is not each for each in joined)]
        groups.append({array: view, **{key: value for group in joined for key, value in group.items()}})
    return [group for group in groups if not arguments.written.isdisjoint(group)]


def _span(group: Mapping[ir.Array, View]) -> tuple[int, int]:
    """The address and the size of what a group's copy takes."""
    first = min(view.first for view in group.values())
    return first, max(view.last for view in group.values()) - first


def _copied(arguments: Arguments) -> Arguments:
    arrays = dict(arguments.arrays)
    for group in _groups(arguments):
        first, size = _span(group)
        on_device = next(iter(group.values())).on_device
        library = cuda.cupy() if on_device else np
        memory = library.empty(size + 16, np.uint8)
        for array, view in group.items():
            old, shift = view.array, view.address - first + first % 16
            if on_device:
                new = library.ndarray(old.shape, old.dtype, memory.data + shift, old.strides)
            else:
                new = np.ndarray(old.shape, old.dtype, memory, shift, old.strides)
            new[...] = old
            arrays[array] = replace(view, array=new)
    return replace(arguments, arrays=arrays)
