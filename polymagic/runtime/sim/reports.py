"""Puts the simulator's faults into words.

The checks keep only what finds a fault. To name the other access of a hand-written kernel's race, the launch
is run again with a watch on the element.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from polymagic.runtime.device.interface import Dim3, thread_name
from polymagic.runtime.sim.layout import EPOCH, MOST_THREADS, OFFSET_BITS, Fault
from polymagic.runtime.sim.origins import Origins
from polymagic.runtime.sim.tracing import Trace, Watch

_VERBS = {"load": "reads", "store": "writes", "atomic": "atomically updates"}
_SAME_BARRIER = "Every thread of a block must reach the same barrier, unless it returns first."


@dataclass(frozen=True)
class Incident:
    """A fault in a launch of this shape, with the words of the `state` by name as it left them."""

    state: Mapping[str, int]
    grid: Dim3
    block: Dim3

    @property
    def kind(self) -> Fault:
        return Fault(self.state["FAULT"])

    def thread(self, number: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(number, self.block[::-1])))[::-1]

    def name(self, thread: int, block: int | None = None) -> str:
        """What to call a thread, by default of the block that has the fault."""
        place = np.unravel_index(self.state["BLOCK"] if block is None else block, self.grid[::-1])
        return thread_name([*self.thread(thread), *map(int, place[::-1])])

    @property
    def is_across_blocks(self) -> bool:
        return self.state["FAULT_OTHER"] < self.state["BLOCK_STAMP"]

    @property
    def rival(self) -> tuple[int, int]:
        """The other thread of a race, and its own stamp at the time."""
        stamp = self.state["FAULT_OTHER"]
        first, second = divmod(stamp % EPOCH, MOST_THREADS)
        thread = second if first == self.state["FAULT_THREAD"] and not self.is_across_blocks else first
        return thread, stamp - stamp % EPOCH + thread * (MOST_THREADS + 1)


def in_bytes(incident: Incident, names: Mapping[int, str]) -> str:
    """Describe a fault by its threads and its address alone. `names` are those of the allocations."""
    state = incident.state
    who = incident.name(state["FAULT_THREAD"])
    # An address just before an allocation is nearer to that than to the one before.
    number = (state["FAULT_ADDRESS"] + (1 << OFFSET_BITS - 1)) >> OFFSET_BITS
    byte = state["FAULT_ADDRESS"] - (number << OFFSET_BITS)
    place = f"byte {byte} of `{names[number]}`" if number in names else "memory that is not allocated"
    match incident.kind:
        case Fault.RACE:
            where = " of another block" if incident.is_across_blocks else ", with no barrier"
            return f"race on {place}, between {who} and thread {incident.thread(incident.rival[0])}{where}"
        case Fault.UNWRITTEN:
            return f"{who} reads {place}, which was never written or copied in"
        case Fault.STRAY:
            return f"{who} makes a stray access, out of bounds or misaligned, at {place}"
        case Fault.DIVERGENT_BARRIER:
            return f"divergent barrier: {who} does not reach the barrier that the thread before it does"
        case Fault.DIVERGENT_SHUFFLE:
            return f"divergent shuffle: {who} does not reach the shuffle that others of its warp do"
    return "interrupted"


def in_the_source(
    incident: Incident, origins: Origins, replay: Callable[[range, Watch], Trace]
) -> str | None:
    """Describe a fault by its lines and its element. `replay` runs some blocks anew, from the first on."""
    state, kind = incident.state, incident.kind
    who = incident.name(state["FAULT_THREAD"])
    if kind in (Fault.DIVERGENT_BARRIER, Fault.DIVERGENT_SHUFFLE):
        own, other = (origins.stop(state[word]) for word in ("FAULT_ADDRESS", "FAULT_DETAIL"))
        stops = f"{incident.name(state['FAULT_OTHER'])} {other}, but {who} {own}"
        if kind == Fault.DIVERGENT_BARRIER:
            return f"divergent barrier: {stops}. {_SAME_BARRIER}"
        return f"divergent warp: {stops}. Every lane that the mask names must take part."
    if kind not in (Fault.RACE, Fault.UNWRITTEN) or not (access := origins.reference(state["FAULT_DETAIL"])):
        return None
    address = state["FAULT_ADDRESS"]
    element = f"`{origins.element(address, access.array)}`"
    thread, stamp = incident.rival
    stamps = range(stamp, stamp + 1) if kind == Fault.RACE else range(state["FAULT_STAMP"], 1 << 62)
    trace = replay(range(state["BLOCK"] + 1), Watch(range(address, address + 1), stamps))
    harmless = {"load": {"load"}, "atomic": {"atomic"}, "store": set()}[access.verb]
    harmless = harmless if kind == Fault.RACE else {"load", "atomic"}
    found = ((record, origins.reference(record["site"])) for record in trace.records)
    record, rival = next(((r, each) for r, each in found if each and each.verb not in harmless), (None, None))
    own = f"{who} {_VERBS[access.verb]} it at line {access.line}"
    if record is None or rival is None:
        if kind == Fault.RACE:
            return f"race on {element}: {own}, and thread {incident.thread(thread)} has used it unordered"
        return f"{element} is read but never written: {own}"
    other = f"{incident.name(record['thread'], record['block'])} {_VERBS[rival.verb]} it at line {rival.line}"
    if kind == Fault.RACE and incident.is_across_blocks:
        return f"race on {element}: {other}, and {own}. Nothing orders two blocks of one launch."
    if kind == Fault.RACE or (
        record["phase"] == state["PHASE_STAMP"] and record["thread"] != state["FAULT_THREAD"]
    ):
        return f"race on {element}: {other}, and {own}, with no barrier between them"
    return f"{element} is read before it is written: {own}, and only later {other}"
