"""The hooks that a rewritten function calls, which decide where compiled pieces take over from Python."""

from __future__ import annotations

import ast
import itertools
import types
from collections.abc import Iterator
from typing import Any

from polymagic.compiled.history import HOT, PATIENCE, Execution
from polymagic.compiled.piece import CompiledPiece, Declined, Failed
from polymagic.compiled.routines import LEAST_REPEATED, REFUSALS, Routine
from polymagic.frontends.python import wrappers
from polymagic.frontends.python.costs import FEW, MANY
from polymagic.frontends.python.definitions import MISSING
from polymagic.frontends.python.outlines import Site
from polymagic.frontends.python.pieces import RESULT, RETURNED
from polymagic.frontends.python.side_exits import EXIT, START, STEP, STOP, TRIPS

# The estimated nanoseconds at which a piece is faster than the interpreter, with a loop and with only array
# statements. A smaller one runs at first, so that a trial on small data has the plan of a real run.
_PAYS_WITH_LOOP, _PAYS_WITHOUT = 50_000, 400_000
# How many times it then runs.
_TRIAL = 4
# Weighing an array statement can cost as much as NumPy's work. One that is too small skips so many visits.
_UNWEIGHED = 11
_LONGEST_RANGE = 1 << 40


class Frame:
    """The hooks of one activation of a routine, with its variables.

    It `is_guarded` if a caller's `try` or `with` is around it. `result` holds what a piece has returned, and
    `exit` numbers the side exit that the interpreter is on its way to.
    """

    def __init__(
        self, execution: Execution, routine: Routine, caller: Frame | None, is_guarded: bool
    ) -> None:
        self._execution, self._routine, self._caller = execution, routine, caller
        self._history, self._counts, self._is_guarded = execution.history, execution.counts, is_guarded
        self._skipped: list[int] = []
        self.result: list[Any] = []
        self.exit = 0

    def enter(self, variables: types.FunctionType) -> tuple[list[bool], Frame]:
        """Start with the cells that are in the closure of `variables`."""
        routine, switches = self._routine, self._counts.on
        assert routine.rewritten
        self._cells = dict(zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True))
        self._globals = variables.__globals__
        self._on = switches.get(routine) or switches.setdefault(routine, [*routine.rewritten.switches])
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
        if nanoseconds := self._worth(site):
            if self._attempt(site, nanoseconds):
                if pause:
                    pause[1] = 0
                return True
        elif site not in self._counts.futile:
            self._history.note(self._routine.container_in(site, self._read))
        self._counts.futile[site] += 1
        if (futile := self._counts.futile[site]) >= PATIENCE:
            may_yet_pay = (site.has_loop or nanoseconds > 0) and futile < HOT
            self._on[k] = may_yet_pay or site in self._counts.covered
            length = min(2 * pause[1] + 1, PATIENCE) if pause else 1
            self._execution.pauses[site] = [length, length]
        elif futile >= _TRIAL and not site.has_loop:
            self._execution.pauses[site] = [_UNWEIGHED, 0]
            self._counts.futile[site] += _UNWEIGHED
        return False

    def _worth(self, site: Site) -> int:
        """The interpreter's estimated nanoseconds for a statement, or 0 if a piece is not to be tried.

        Once a site has had its trial, a loop whose length is a guess is left to its resumption, which counts.
        """
        routine, attempts = self._routine, self._counts.attempts
        if attempts[site] < _TRIAL:
            return routine.worth(site, self._read)
        assert routine.rewritten
        resumption = routine.rewritten.outline.resumptions.get(site.stmt)
        nanoseconds = routine.cost(site).nanoseconds(self._read, FEW if resumption else MANY)
        if nanoseconds >= (_PAYS_WITH_LOOP if site.has_loop else _PAYS_WITHOUT):
            return nanoseconds
        if resumption and not attempts[resumption]:
            self._on[resumption.number], attempts[resumption] = True, 1
        return 0

    def iterations(self, k: int, items: Any) -> Any:
        """The items of a resumable `for` that the interpreter is to see."""
        if type(items) is not range:
            return items
        return itertools.chain.from_iterable(self._stretches(self._routine.sites[k], items))

    def _stretches(self, site: Site, rest: range) -> Iterator[range]:
        while rest and self._on[site.number]:
            for name, value in zip((START, STOP, STEP), (rest.start, rest.stop, rest.step), strict=True):
                self._cells[name] = types.CellType(value)
            if not self._resume(site, len(rest[:_LONGEST_RANGE])):
                break
            if not self.exit:
                return
            trips = self._read(TRIPS)
            yield rest[trips - 1 : trips]
            rest = rest[trips:]
        yield rest

    def finishes(self, k: int) -> bool:
        """Whether compiled code has run a `while` to its end."""
        if not self._resume(self._routine.sites[k], MANY):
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
        each, futile = self._routine.cost(site).of_one_trip(self._read), self._counts.futile
        self._cells |= {TRIPS: types.CellType(0), EXIT: types.CellType(0)}
        debt, nanoseconds = futile[site], each * most_trips
        least = LEAST_REPEATED if site.exits else _PAYS_WITH_LOOP
        has_run = nanoseconds >= least and self._attempt(site, nanoseconds)
        trips = self._read(TRIPS) or (most_trips if has_run and isinstance(site.stmt, ast.For) else 0)
        futile[site] = debt + 1 - each * trips // _PAYS_WITH_LOOP
        self._on[site.number], self.exit = futile[site] < PATIENCE, self._read(EXIT)
        return has_run

    def _attempt(self, site: Site, nanoseconds: int) -> bool:
        routine, history, counts, stale, error = self._routine, self._history, self._counts, None, None
        counts.attempts[site] += 1
        while True:
            choice = routine.choice(site, self._read, self._cells, stale)
            if not isinstance(choice, CompiledPiece):
                history.note(choice)
                return False
            args = choice.piece.arguments(self._read)
            try:
                if choice not in history.pieces:
                    history.pieces[choice] = choice.sighting(args, self._cells, nanoseconds)
                if choice not in counts.pieces:
                    counts.pieces.add(choice)
                    for each in choice.piece.sites[1:]:
                        counts.covered.add(each)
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
        counts.futile[site] = 0
        frame: Frame | None = self
        while frame:
            counts.futile[frame._routine], frame = 0, frame._caller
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
                self._counts.on.setdefault(routine, [])
            self._on[k] = False
            return value
        futile = self._counts.futile
        futile[routine] = calls = futile[routine] + 1
        if calls > PATIENCE and calls % PATIENCE:
            if not routine.has_loop and (is_method or function is value):
                self._on[k] = False
            return value if is_method else routine.plain(function)
        assert self._routine.rewritten
        is_guarded = self._is_guarded or k in self._routine.rewritten.guarded_calls
        hooked = routine.hooked(function, Frame(self._execution, routine, self, is_guarded).enter)
        return types.MethodType(hooked, value.__self__) if is_method else hooked
