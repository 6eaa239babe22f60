"""What the calls of a function that runs in place have shown, and the record of the one that is under way."""

from __future__ import annotations

import ast
import types
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from polymagic.compiled.piece import CompiledPiece, Sighting
from polymagic.compiled.routines import Interpreted, Routine
from polymagic.frontends.python.outlines import Site
from polymagic.runtime.calls.call import Run
from polymagic.runtime.device.counters import Accesses, Counters, Work

# A loop is hot once it has had so many iterations in the interpreter, in one call.
HOT = 1000
# A hook that has been of no use so many times in a row is switched off. One that may yet find a large loop
# is first asked less and less often, but at least once in so many visits.
PATIENCE = 64


@dataclass(eq=False)
class Counts:
    """How often the hooks have been of use, and which of them are still on.

    `on` has the switches of each routine's hooks, and `futile` counts the visits of a site, or the calls of a
    helper, since it last ran a piece. `attempts` counts the visits that have looked for one.
    """

    on: dict[Routine, list[bool]] = field(default_factory=dict)
    futile: Counter[Site | Routine] = field(default_factory=Counter)
    attempts: Counter[Site] = field(default_factory=Counter)
    # The pieces so far, and their later statements, whose hooks must stay on so that they can be skipped.
    pieces: set[CompiledPiece] = field(default_factory=set)
    covered: set[Site] = field(default_factory=set)

    def has_tried_every_loop(self) -> bool:
        loops = (site for each in self.on for site in each.sites if site.has_loop and site.may_compile)
        return all(
            site.is_resumption or self.attempts[site] or self.futile[site] >= PATIENCE for site in loops
        )


@dataclass(eq=False)
class History:
    """What calls with arguments of one form have shown: the pieces that ran, and the lines that did not.

    `error` is why the function is not compiled whole. `routines` are those that the calls have entered.
    """

    error: Exception
    has_run: bool = False
    pieces: dict[CompiledPiece, Sighting] = field(default_factory=dict)
    lines: dict[tuple[str | None, int], Interpreted] = field(default_factory=dict)
    routines: dict[Routine, None] = field(default_factory=dict)
    counts: Counts = field(default_factory=Counts)
    # How many more calls run the function as it is, with no hooks.
    plain_calls: int = 0

    def may_round_otherwise(self) -> bool:
        return any(piece.may_round_otherwise for piece in list(self.pieces))

    def note(self, line: Interpreted | None) -> None:
        if line:
            self.lines.setdefault((line.helper, line.line), line)


class Execution:
    """The state of one call. `routine_of` gives the routine of a user's function, and None for any other.

    Where it shows in the bits whether a piece or Python did some work, each call has `counts` of its own, and
    so divides the work as the first one did.
    """

    def __init__(
        self, history: History, target: str, routine_of: Callable[[types.FunctionType], Routine | None]
    ) -> None:
        self.history, self.routine_of = history, routine_of
        self.counts = Counts() if history.may_round_otherwise() else history.counts
        self.run, self._has_compiled = Run(target), False
        self.iterations: dict[tuple[Routine, int], int] = {}
        # For a site, the visits that are still to be left to the interpreter, and how many the pause had.
        self.pauses: dict[Site, list[int]] = {}
        self._counted: list[Counters] = []

    def add(self, own: Run) -> None:
        """Add a piece's run to the call's."""
        run, self._has_compiled = self.run, True
        run.fallback = run.fallback or own.fallback
        if own.target == "cpu" or own.target == "serial":
            return
        run.target, run.device = own.target, own.device or run.device
        run.launches += own.launches
        run.transfers += own.transfers
        run.replayed += own.replayed
        if own.gpu_seconds is not None:
            run.gpu_seconds = (run.gpu_seconds or 0) + own.gpu_seconds
        if own.device_seconds is not None:
            run.device_seconds = (run.device_seconds or 0) + own.device_seconds
        if own.counters:
            self._counted.append(own.counters)

    def finish(self) -> list[tuple[Routine, ast.stmt]]:
        """Complete the `run`, stop counting iterations in such calls, and give the loops that were hot."""
        history = self.history
        history.has_run = True
        history.routines |= dict.fromkeys(self.counts.on)
        if history.plain_calls:
            history.plain_calls -= 1
        elif not (self._has_compiled or history.may_round_otherwise()) and self.counts.has_tried_every_loop():
            history.plain_calls = PATIENCE
        if self.run.target == "sim":
            self.run.counters = _total(self._counted)
        hot = []
        for (routine, k), count in self.iterations.items():
            self.counts.on[routine][k] = False
            if count >= HOT and routine.rewritten:
                hot.append((routine, routine.rewritten.loops[k]))
        return hot


def _total(parts: Sequence[Counters]) -> Counters:
    def summed(kind: type, items: Sequence[Any]) -> dict[str, Any]:
        return {each.name: sum(getattr(item, each.name) for item in items) for each in fields(kind)}

    names = dict.fromkeys(name for part in parts for name in part.arrays)
    arrays = {n: Accesses(**summed(Accesses, [p.arrays[n] for p in parts if n in p.arrays])) for n in names}
    totals = summed(Accesses, parts) | summed(Work, parts)
    totals["working_threads"] = max((part.working_threads for part in parts), default=0)
    return Counters(**totals, arrays=arrays, launches=[each for part in parts for each in part.launches])
