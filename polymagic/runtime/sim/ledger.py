"""Keeps the counts of each launch as raw words, and makes `Counters` of them only when they are asked for."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from polymagic.runtime.device.counters import Accesses, Cost, Counters, Reference
from polymagic.runtime.sim.layout import ACCESSES, WORK


class Entry(NamedTuple):
    """The raw counts of one launch, with a row of `accesses` for each of the `arrays`."""

    work: bytes
    arrays: tuple[str, ...]
    accesses: bytes
    references: tuple[tuple[Reference, Cost], ...] = ()


class Ledger(Sequence[Counters]):
    """The counters of each launch. Launches that counted the same share one entry."""

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._known: dict[Entry, Entry] = {}
        self._made: dict[Entry, Counters] = {}

    def add(self, entry: Entry) -> None:
        self._entries.append(self._known.setdefault(entry, entry))

    def total(self) -> Counters:
        return _summed(collections.Counter(self._entries).items(), self)

    def __len__(self) -> int:
        return len(self._entries)

    @overload
    def __getitem__(self, index: int) -> Counters: ...

    @overload
    def __getitem__(self, index: slice) -> list[Counters]: ...

    def __getitem__(self, index: int | slice) -> Counters | list[Counters]:
        if isinstance(index, slice):
            return [self[k] for k in range(len(self))[index]]
        if (entry := self._entries[index]) not in self._made:
            self._made[entry] = _summed([(entry, 1)], ())
        return self._made[entry]

    def __repr__(self) -> str:
        return f"<the counters of {len(self):,} launch{'es' if len(self) != 1 else ''}>"


def _summed(entries: Iterable[tuple[Entry, int]], launches: Sequence[Counters]) -> Counters:
    work, working_threads = np.zeros(len(WORK), np.int64), 0
    nothing = np.zeros(len(ACCESSES), np.int64)
    arrays: dict[str, NDArray[np.int64]] = collections.defaultdict(nothing.copy)
    references: dict[Reference, Cost] = collections.defaultdict(Cost)
    for entry, times in entries:
        for reference, cost in entry.references:
            references[reference] += Cost(*(times * count for count in vars(cost).values()))
        own = np.frombuffer(entry.work, np.int64)
        work += times * own
        working_threads = max(working_threads, int(own[WORK.index("working_threads")]))
        rows = np.frombuffer(entry.accesses, np.int64).reshape(-1, len(ACCESSES))
        for name, row in zip(entry.arrays, times * rows, strict=True):
            arrays[name] += row
    totals = zip(ACCESSES + WORK, sum(arrays.values(), nothing).tolist() + work.tolist(), strict=True)
    return Counters(
        **dict(totals, working_threads=working_threads),
        arrays={name: Accesses(*row.tolist()) for name, row in arrays.items() if row.any()},
        launches=launches,
        references=dict(sorted(references.items())),
    )
