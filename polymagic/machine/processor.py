"""A CPU, as far as the choice of steps and the model of costs need to know it."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Processor:
    """One core's vector registers and data caches, in bytes, with its share of the last cache.

    A task is worth handing to another core from `task_work` instructions on. The rates are round
    assumptions: what one core does in a second, and the bytes that it draws from the second cache, the last
    and memory. All `cores` together draw at most `bandwidth` from memory, and keep `whole_cache` bytes.
    """

    vector_bytes: int = 16
    registers: int = 16
    first_cache: int = 32 << 10
    second_cache: int = 512 << 10
    last_cache: int = 4 << 20
    task_work: int = 1 << 16
    cores: int = 1
    operations: float = 8e9
    clock: float = 3e9
    core_bandwidths: tuple[float, float, float] = (6e10, 3e10, 1e10)
    bandwidth: float = 6e10
    whole_cache: int = 8 << 20
    hand_off_seconds: float = 3e-6

    @property
    def caches(self) -> tuple[int, int, int]:
        return self.first_cache, self.second_cache, self.last_cache
