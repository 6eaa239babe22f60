"""How generated code and the runtime talk: arrays of 64-bit slots, and numbered tables."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from polymagic.errors import Span
from polymagic.ir import nodes as ir


class Slot(enum.IntEnum):
    """The index of each word in the state of a call.

    A kernel's state, in device memory, has just the first four, and then the `PLACES` of the thread that
    failed if the kernel is hand-written.
    """

    STOP = 0
    FAILURE = 1
    FIRST = 2
    SECOND = 3
    REQUEST = 4
    FORK = 5
    THREADS = 6
    HEED = 7
    CALLBACK = 8
    DETAILS = 9
    ANSWER = 10
    MEMORY = 11
    ALLOCATE = 12
    HEAP = 13
    FUNCTION = 14
    CALLER = 15
    BRIEF = 16


PLACES = [f"{what}.{side}" for what in ("thread", "block") for side in "xyz"]
FAILED_PLACE = 4
KERNEL_SLOTS = FAILED_PLACE + len(PLACES)
ENTRY = "polymagic_entry"
# The bits of the word `STOP`: that the call is to end, and on the host that it is time to `LISTEN`.
STOPPED, DUE = 1, 2
# The request that the team of threads makes for its workers. Those of a module count from 1.
START_WORKERS = 0
# A request that asks for nothing. Python takes an interrupt only while it runs, and this lets it run.
LISTEN = -1
OVERFLOW = OverflowError, "an integer left 64 bits"
ZERO_DIVISOR = ZeroDivisionError, "integer division by zero"


@dataclass(frozen=True)
class Failure:
    """A run-time check in generated code, with the error that it raises.

    That of a subscript has its `array`, and reports the index and the extent.
    """

    error: type[Exception]
    message: str
    span: Span | None
    array: ir.Array | None = None
    rank: int = 0
    axis: int = 0


Request = ir.Launch | ir.Need | ir.Track | ir.Allocate | ir.Fallback | ir.Foreign
# Before the name of a foreign function, so that LLVM takes none for one that it knows.
FOREIGN = "polymagic_foreign_"


@dataclass
class Tables:
    """What the numbers in some generated code stand for. All count from 1.

    Code that `tracks` makes a request for each `Allocate` too, since a device may need a copy.
    `sites` are the accesses and barriers of hand-written kernels, for the simulator.
    """

    failures: list[Failure] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)
    tracks: bool = False
    sites: list[ir.Node] = field(default_factory=list)

    def failure(self, failure: Failure) -> int:
        """Register a new check, and return its number."""
        self.failures.append(failure)
        return len(self.failures)
