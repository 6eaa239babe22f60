"""What the simulator counts."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from polymagic.machine import gpu

SECTOR_BYTES = gpu.SECTOR_BYTES


@dataclass(frozen=True)
class Accesses:
    """Counts of the accesses to one array, or to all.

    `loads`, `stores` and `atomics` count each thread's instructions, and the `shared_` figures those among
    them that went to shared memory. A sector of global memory counts once for each warp-wide access that
    touches it, and a distinct one once for each launch. `bank_conflicts` are the `shared_passes` that a
    better layout would save.
    """

    loads: int = 0
    stores: int = 0
    atomics: int = 0
    shared_loads: int = 0
    shared_stores: int = 0
    shared_atomics: int = 0
    load_sectors: int = 0
    store_sectors: int = 0
    atomic_sectors: int = 0
    distinct_sectors: int = 0
    distinct_load_sectors: int = 0
    distinct_store_sectors: int = 0
    shared_passes: int = 0
    bank_conflicts: int = 0


@dataclass(frozen=True)
class Work:
    """Counts of the events that belong to no array: threads, barriers, branches and arithmetic.

    `working_threads` is the most that ran a statement in one launch. A barrier counts once for each block, a
    shuffle or a divergent branch once for each warp, and an operation once for each thread. A fused
    multiply-add is two operations, and one of the `fmas`.
    """

    working_threads: int = 0
    barriers: int = 0
    shuffles: int = 0
    divergent_branches: int = 0
    float_operations: int = 0
    double_operations: int = 0
    integer_operations: int = 0
    float_fmas: int = 0
    double_fmas: int = 0


@dataclass(frozen=True)
class Cost:
    """What some accesses of a hand-written kernel cost.

    A request is one warp-wide access, and `accesses` counts each thread's. `sectors` are of global memory,
    and `passes` and `bank_conflicts` of shared memory.
    """

    requests: int = 0
    accesses: int = 0
    sectors: int = 0
    passes: int = 0
    bank_conflicts: int = 0

    def __add__(self, other: Cost) -> Cost:
        return Cost(*map(operator.add, vars(self).values(), vars(other).values()))


class Reference(NamedTuple):
    """The loads, the stores or the atomics that one line of a hand-written kernel makes on one array."""

    line: int
    verb: str
    array: str


@dataclass(frozen=True)
class Counters(Work, Accesses):
    """All the counts of a call, or of one of its `launches`.

    `arrays` has those that were accessed, by name. Only hand-written kernels have `references`.
    """

    arrays: Mapping[str, Accesses] = field(default_factory=dict, repr=False, hash=False)
    launches: Sequence[Counters] = field(default=(), repr=False, compare=False)
    references: Mapping[Reference, Cost] = field(default_factory=dict, repr=False, hash=False)

    @property
    def lines(self) -> dict[int, Cost]:
        """The cost of each source line that accessed memory."""
        found: dict[int, Cost] = {}
        for reference, cost in self.references.items():
            found[reference.line] = found.get(reference.line, Cost()) + cost
        return found
