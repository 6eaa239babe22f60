"""A CPU, as far as the choice of steps and the model of costs need to know it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Processor:
    """One core's vector registers and data caches, in bytes, with its share of the last cache.

    A task is worth handing to another core from `task_work` instructions on.
    """

    vector_bytes: int = 16
    registers: int = 16
    first_cache: int = 32 << 10
    second_cache: int = 512 << 10
    last_cache: int = 4 << 20
    task_work: int = 1 << 16
