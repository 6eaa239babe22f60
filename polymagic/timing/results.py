"""What was measured, and all that a reader needs to measure it again. These fields are the file's format."""

from __future__ import annotations

import dataclasses
import math
import numbers
import statistics
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self

if TYPE_CHECKING:
    pass

Size = int | float | str
Status = Literal["ok", "wrong", "fell back", "stopped", "failed", "simulated"]


def size_label(size: Any) -> Size:
    if isinstance(size, numbers.Integral):
        return int(size)
    if isinstance(size, numbers.Real) and math.isfinite(size):
        return float(size)
    return "x".join(map(str, size)) if isinstance(size, tuple) else str(size)


@dataclass(frozen=True)
class Machine:
    """The machine on which a result was measured.

    Two machines are equal if their hardware is, whatever `software` they run.
    """

    processor: str
    cores: int
    gpu: str | None = None
    software: dict[str, str] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        gpu = f"; {self.gpu}" if self.gpu else ""
        return f"{self.processor}, {self.cores} core{'s' if self.cores != 1 else ''}{gpu}"


@dataclass
class Result:
    """The measurement of one contender at one size on one machine.

    Times are in seconds; docs/timing.md has each field.
    """

    contender: str
    size: Size
    machine: Machine
    status: Status = "ok"
    note: str = ""
    check: str = ""
    samples: list[float] = field(default_factory=list)
    gpu_samples: list[float] = field(default_factory=list)
    compile_seconds: float | None = None
    phases: dict[str, float] = field(default_factory=dict)
    target: str | None = None
    threads: int | None = None
    schedule: str | None = None
    fast_math: bool | None = None
    code_sha256: str | None = None
    operations: float | None = None
    traffic: float | None = None
    peak_operations: float | None = None
    peak_bandwidth: float | None = None
    counters: dict[str, int] = field(default_factory=dict)
    modelled_seconds: float | None = None
    relative: float | None = None
    device: str | None = None

    @property
    def counts(self) -> bool:
        """Whether its time may stand in a comparison."""
        return self.status == "ok" and bool(self.samples)

    @property
    def median(self) -> float:
        if not self.samples:
            raise ValueError(f"{self.contender} has no time at size {self.size}: its status is {self.status}")
        return statistics.median(self.samples)

    @property
    def quartiles(self) -> tuple[float, float]:
        if len(self.samples) < 2:
            return self.median, self.median
        low, _, high = statistics.quantiles(self.samples, n=4, method="inclusive")
        return low, high


@dataclass(repr=False)
class Measurements:
    """The data of a sweep or a search. `options` are the program's, and `settings` the measurement's."""

    name: str
    source: str
    results: list[Result]
    created: str = ""
    options: dict[str, str] = field(default_factory=dict)
    settings: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def machines(self) -> list[Machine]:
        return list(dict.fromkeys(result.machine for result in self.results))

    @property
    def contenders(self) -> list[str]:
        return list(dict.fromkeys(result.contender for result in self.results))

    @property
    def sizes(self) -> list[Size]:
        return list(dict.fromkeys(result.size for result in self.results))

    @property
    def devices(self) -> list[str]:
        """A line for each device that is not simply its machine's GPU."""
        others = (r for r in self.results if r.device not in (None, r.machine.gpu))
        names = {(r.target, r.device) if self._is_only(r) else (r.contender, r.device): None for r in others}
        return [f"{name} ran on {device}" for name, device in names]

    def _is_only(self, result: Result) -> bool:
        """Whether no other device ran this result's target."""
        return all(r.device == result.device for r in self.results if r.target == result.target and r.device)

    @property
    def problems(self) -> list[str]:
        """A line for each result that is wrong, or is no time of the contender that it names."""
        return [
            f"{r.contender}{f' at {r.size}' if r.size != '' else ''}: {r.status}: {r.note}"
            for r in self.results
            if r.status not in ("ok", "simulated")
        ]

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __getitem__(self, key: tuple[str, Any]) -> Result:
        """The result of a contender at a size."""
        if not (isinstance(key, tuple) and len(key) == 2):
            raise KeyError(f"a result is found by its contender and its size, and not by {key!r}")
        found = [r for r in self.results if (r.contender, r.size) == (key[0], size_label(key[1]))]
        if len(found) != 1:
            raise KeyError(f"there are {len(found)} results for {key!r}")
        return found[0]

    def only(self, contenders: Iterable[str]) -> Self:
        wanted = [contenders] if isinstance(contenders, str) else list(contenders)
        for name in set(wanted) - set(self.contenders):
            raise ValueError(f"there is no contender {name!r}; the choices are {', '.join(self.contenders)}")
        return dataclasses.replace(self, results=[r for r in self.results if r.contender in wanted])
