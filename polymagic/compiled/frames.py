"""One call of a function that runs in place: the hooks that its rewritten code calls, and what they learn."""

from __future__ import annotations

import ast
import itertools
import types
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from polymagic.compiled.piece import CompiledPiece, Declined, Failed, Sighting
from polymagic.compiled.routines import LEAST_REPEATED, REFUSALS, Interpreted, Routine
from polymagic.frontends.python import wrappers
from polymagic.frontends.python.definitions import MISSING
from polymagic.frontends.python.outlines import Site
from polymagic.frontends.python.pieces import RESULT, RETURNED
from polymagic.frontends.python.side_exits import EXIT, START, STEP, STOP, TRIPS
from polymagic.runtime.calls.call import Run
from polymagic.runtime.device.counters import Accesses, Counters, Work

# A loop is hot once it has had so many iterations in the interpreter, in one call.
HOT = 1000
# A hook that has been of no use so many times in a row is switched off. One that may yet find a large loop
# is only asked less and less often, but at least once in so many visits.
_PATIENCE, _LONGEST_PAUSE = 64, 64
# The iterations that a loop is taken to run, at most, before its next side exit.
_MANY = 1000


@dataclass(eq=False)
class History:
    """What calls with arguments of one form have shown: the pieces that ran, and the lines that did not.

    `error` is why the function is not compiled whole. `on` has the switches of each routine's hooks, and
    `futile` counts the visits of a site, or the calls of a helper, since it last ran a piece.
    """

    error: Exception
    has_run: bool = False
    pieces: dict[CompiledPiece, Sighting] = field(default_factory=dict)
    lines: dict[tuple[str | None, int], Interpreted] = field(default_factory=dict)
    on: dict[Routine, list[bool]] = field(default_factory=dict)
    futile: Counter[Site | Routine] = field(default_factory=Counter)
    # The later statements of pieces, whose hooks must stay on so that they can be skipped.
    covered: set[Site] = field(default_factory=set)

    def note(self, line: Interpreted | None) -> None:
        if line:
            self.lines.setdefault((line.helper, line.line), line)


class Execution:
    """The state of one call. `routine_of` gives the routine of a user's function, and None for any other."""

    def __init__(
        self, history: History, target: str, routine_of: Callable[[types.FunctionType], Routine | None]
    ) -> None:
        self.history, self.routine_of = history, routine_of
        self.run = Run(target)
        self.iterations: dict[tuple[Routine, int], int] = {}
        # For a site, the visits that are still to be left to the interpreter, and how many the pause had.
        self.pauses: dict[Site, list[int]] = {}
        self._counted: list[Counters] = []

    def add(self, own: Run) -> None:
        """Add a piece's run to the call's."""
        run = self.run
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
        self.history.has_run = True
        if self.run.target == "sim":
            self.run.counters = _total(self._counted)
        hot = []
        for (routine, k), count in self.iterations.items():
            self.history.on[routine][k] = False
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


class Frame:
    """The hooks of one activation of a routine, with its variables.

    It `is_guarded` if a caller's `try` or `with` is around it. `result` holds what a piece has returned, and
    `exit` numbers the side exit that the interpreter is on its way to.
    """

    def __init__(
        self, execution: Execution, routine: Routine, caller: Frame | None, is_guarded: bool
    ) -> None:
        self._execution, self._routine, self._caller = execution, routine, caller
        self._history, self._is_guarded = execution.history, is_guarded
        self._skipped: list[int] = []
        self.result: list[Any] = []
        self.exit = 0

    def enter(self, variables: types.FunctionType) -> tuple[list[bool], Frame]:
        """Start with the cells that are in the closure of `variables`."""
        routine, switches = self._routine, self._history.on
        assert routine.rewritten
        self._cells = dict(zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True))
        self._globals = variables.__globals__
        self._on = switches.get(routine) or switches.setdefault(routine, [True] * routine.rewritten.switches)
        return self._on, self

    def _read(self, name: str) -> Any:
        if (cell := self._cells.get(name)) is None:
            return self._globals.get(name, MISSING)
        try:
            return cell.cell_contents
        except ValueError:
            return MISSING

    def count(self, k: int) -> None:
        """Count an iteration of a loop, unless compiled code has begun it."""
        iterations, key = self._execution.iterations, (self._routine, k)
        iterations[key] = count = iterations.get(key, 0) + (not self.exit)
        if count >= HOT:
            self._on[k] = False

    def visit(self, k: int) -> bool:
        """Whether compiled code does the work of a statement, so that the interpreter is to skip it."""
        if skipped := self._skipped:
            if skipped.pop() == k:
                return True
            skipped.clear()  # an interrupt came between two statements
        if self.exit:
            return False
        site = self._routine.sites[k]
        if (pause := self._execution.pauses.get(site)) and pause[0]:
            pause[0] -= 1
            return False
        if nanoseconds := self._routine.worth(site, self._read):
            if self._attempt(site, nanoseconds):
                if pause:
                    pause[1] = 0
                return True
        elif site not in self._history.futile:
            self._history.note(self._routine.container_in(site, self._read))
        self._history.futile[site] += 1
        futile = self._history.futile[site]
        if futile >= _PATIENCE and not site.has_loop and not nanoseconds:
            self._on[k] = site in self._history.covered
        if futile >= _PATIENCE:
            length = min(2 * pause[1] + 1, _LONGEST_PAUSE) if pause else 1
            self._execution.pauses[site] = [length, length]
        return False

    def iterations(self, k: int, items: Any) -> Any:
        """The items of a `for` with side exits that the interpreter is to see."""
        if not (self._on[k] and type(items) is range):
            return items
        return itertools.chain.from_iterable(self._stretches(self._routine.sites[k], items))

    def _stretches(self, site: Site, rest: range) -> Iterator[range]:
        while rest and self._on[site.number]:
            for name, value in zip((START, STOP, STEP), (rest.start, rest.stop, rest.step), strict=True):
                self._cells[name] = types.CellType(value)
            if not self._resume(site, len(rest[:_MANY])):
                break
            if not self.exit:
                return
            trips = self._read(TRIPS)
            yield rest[trips - 1 : trips]
            rest = rest[trips:]
        yield rest

    def finishes(self, k: int) -> bool:
        """Whether compiled code has run a `while` with side exits to its end."""
        if not self._resume(self._routine.sites[k], _MANY):
            self._on[k] = False
            return False
        return not self.exit

    def takes(self, number: int) -> bool:
        """Whether a branch is the side exit that compiled code has taken."""
        if self.exit != number:
            return False
        self.exit = 0
        return True

    def _resume(self, site: Site, most_trips: int) -> bool:
        """Run a loop in compiled code up to its end or a side exit, if that may pay.

        The hook is switched off once its calls have cost much more than their iterations have saved.
        """
        each, futile = self._routine.cost(site).of_one_trip(self._read), self._history.futile
        self._cells |= {TRIPS: types.CellType(0), EXIT: types.CellType(0)}
        before, nanoseconds = futile[site], each * most_trips
        has_run = nanoseconds >= LEAST_REPEATED and self._attempt(site, nanoseconds)
        futile[site] = max(0, before + 1 - each * self._read(TRIPS) // (2 * LEAST_REPEATED))
        self._on[site.number], self.exit = futile[site] < _PATIENCE, self._read(EXIT)
        return has_run

    def _attempt(self, site: Site, nanoseconds: int) -> bool:
        routine, history, stale, error = self._routine, self._history, None, None
        while True:
            choice = routine.choice(site, self._read, self._cells, stale)
            if not isinstance(choice, CompiledPiece):
                history.note(choice)
                return False
            args = choice.piece.arguments(self._read)
            try:
                if choice not in history.pieces:
                    history.pieces[choice] = choice.sighting(args, self._cells, nanoseconds)
                    for each in choice.piece.sites[1:]:
                        history.covered.add(each)
                        self._on[each.number] = True
                results, run = choice.run(args, self._cells, nanoseconds, self._is_guarded or site.is_guarded)
                break
            except Declined:
                return False
            except Failed as failure:
                error = failure.error
                break
            except REFUSALS:
                if stale is choice:
                    return False
                stale = choice
        if error:  # outside the handler, so that it has no context of ours
            raise error.with_traceback(None)
        self._execution.add(run)
        self._assign(results)
        self._skipped = [each.number for each in reversed(choice.piece.sites[1:])]
        history.futile[site] = 0
        frame: Frame | None = self
        while frame:
            history.futile[frame._routine], frame = 0, frame._caller
        return True

    def _assign(self, results: dict[str, Any]) -> None:
        result = results.pop(RESULT, None)
        if results.pop(RETURNED, False):
            self.result.append(result)
        for name, value in results.items():
            if cell := self._cells.get(name):
                cell.cell_contents = value
            else:
                self._globals[name] = value

    def callee(self, k: int, value: Any) -> Any:
        """What to call in place of a function: the same with hooks, if it is the user's and they may pay."""
        is_method = type(value) is types.MethodType
        function = value.__func__ if is_method else value
        if type(function) is not types.FunctionType and not is_method:
            function = wrappers.unwrapped(function)
        routine = self._execution.routine_of(function) if type(function) is types.FunctionType else None
        if routine is None or routine.rewritten is None:
            if routine:
                self._history.on.setdefault(routine, [])
            self._on[k] = False
            return value
        futile = self._history.futile
        futile[routine] = calls = futile[routine] + 1
        if calls > _PATIENCE and calls % _LONGEST_PAUSE:
            if not routine.has_loop and (is_method or function is value):
                self._on[k] = False
            return value if is_method else routine.plain(function)
        assert self._routine.rewritten
        is_guarded = self._is_guarded or k in self._routine.rewritten.guarded_calls
        hooked = routine.hooked(function, Frame(self._execution, routine, self, is_guarded).enter)
        return types.MethodType(hooked, value.__self__) if is_method else hooked
