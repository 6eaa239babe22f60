"""The options that a program runs under."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

TARGETS = ("auto", "cuda", "opencl", "sim", "cpu", "serial")
STAGES = (
    "model", "dependences", "steps", "schedule", "host", "cuda", "opencl", "llvm", "ptx", "amdgcn", "asm",
)  # fmt: skip
# The targets that run on a real device.
DEVICE_TARGETS = ("cuda", "opencl")
MOST_THREADS = 1024


@dataclass(frozen=True)
class Options:
    target: str = "auto"
    fast_math: bool = False
    schedule: str | None = None
    threads: int | None = None
    defines: Mapping[str, object] = field(default_factory=dict)
    device: str | None = None
    strict: bool = False

    def __post_init__(self) -> None:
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
