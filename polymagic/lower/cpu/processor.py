"""What the CPU mapping knows of a machine."""

from __future__ import annotations

from dataclasses import dataclass

from polymagic.ir import nodes as ir
from polymagic.ir.types import I64

THREADS = ir.Op("threads", (), I64)
# Iterations times operations that make a task worth handing to another core.
TASK_WORK = 1 << 16


@dataclass(frozen=True)
class Processor:
    """The size and the number of its vector registers, and the bytes of one core's data caches."""

    vector_bytes: int = 16
    registers: int = 16
    first_cache: int = 32 << 10
    second_cache: int = 512 << 10
