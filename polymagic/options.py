"""The options that a program runs under."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

TARGETS = ("auto", "cuda", "opencl", "sim", "cpu", "serial")
STAGES = (
    "model", "dependences", "steps", "schedule", "host", "cuda", "opencl", "llvm", "ptx", "amdgcn", "asm",
    "changes",
)  # fmt: skip
# The targets that run on a real device.
DEVICE_TARGETS = ("cuda", "opencl")
MOST_THREADS = 1024
Pass = Callable[[str], str]


class Passes(tuple[Pass, ...]):
    """A user's passes. Nothing tells what a function will do, so no two lists that are given are equal."""

    def __hash__(self) -> int:
        return id(self) if self else hash(())

    def __eq__(self, other: object) -> bool:
        return self is other or (not self and tuple.__eq__(self, other) is True)


NO_PASSES = Passes()


def schedule_text(schedule: object) -> str | None:
    """The text of a schedule, which may also be an `isl.Schedule` or a map from instances to their times."""
    if isinstance(schedule, str | None):
        return schedule
    import islpy as isl

    if not isinstance(schedule, isl.Schedule | isl.UnionMap | isl.Map | isl.BasicMap):
        raise TypeError(
            "a schedule is text, such as 'tile(i=32)', an isl.Schedule or an isl.UnionMap, "
            f"not {type(schedule).__name__}"
        )
    times = str(schedule.get_map() if isinstance(schedule, isl.Schedule) else schedule)
    return f"affine({'' if times.startswith('[') else '[] -> '}{times}); refine"


@dataclass(frozen=True)
class Options:
    target: str = "auto"
    fast_math: bool = False
    schedule: str | None = None
    threads: int | None = None
    defines: Mapping[str, object] = field(default_factory=dict)
    device: str | None = None
    strict: bool = False
    passes: Passes = NO_PASSES

    def __post_init__(self) -> None:
        object.__setattr__(self, "schedule", schedule_text(self.schedule))
        if not isinstance(self.passes, list | tuple) or not all(map(callable, self.passes)):
            raise TypeError("passes must be a list of functions, each from LLVM IR as text to the same")
        if not isinstance(self.passes, Passes):
            object.__setattr__(self, "passes", Passes(self.passes))
        if self.target not in TARGETS:
            raise ValueError(f"target must be one of {', '.join(TARGETS)}, not {self.target!r}")
        if not isinstance(self.device, str | None):
            raise ValueError(f"device must be a part of a device's name, not {self.device!r}")
        if self.threads is not None and self.threads not in range(1, MOST_THREADS + 1):
            raise ValueError(f"threads must be a whole number from 1 to {MOST_THREADS}, not {self.threads!r}")


def definitions(words: Iterable[str]) -> dict[str, object]:
    """The `defines` that `-D NAME=VALUE` and `-D NAME` give."""
    pairs = (word.partition("=") for word in words)
    return {name: value if equals else 1 for name, equals, value in pairs}
