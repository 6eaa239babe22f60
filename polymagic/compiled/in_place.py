"""A compiled function that lets Python run in place wherever it cannot be compiled, unless it is strict."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import types
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from polymagic.codegen.llvm.backend import COMPILING
from polymagic.compiled import offload
from polymagic.compiled.frames import Frame
from polymagic.compiled.function import CompiledFunction
from polymagic.compiled.history import Execution, History
from polymagic.compiled.piece import Sighting, loop_of
from polymagic.compiled.pipeline import Pipeline
from polymagic.compiled.routines import Interpreted, Routine, form, source_of
from polymagic.compiled.variables import run_bare
from polymagic.errors import FallbackWarning, ScheduleError, SourceError, warn_the_caller
from polymagic.frontends.entry import Cell, Entry, Inputs
from polymagic.frontends.python import pieces, survey, wrappers
from polymagic.frontends.python.definitions import Definition
from polymagic.frontends.python.outlines import exposed
from polymagic.frontends.python.outside import Outside
from polymagic.ir import nodes as ir
from polymagic.options import DEVICE_TARGETS, Options
from polymagic.runtime.arguments.kinds import classify
from polymagic.runtime.arguments.signature import Arguments
from polymagic.runtime.calls.call import Call
from polymagic.runtime.device import attached
from polymagic.schedule.steps import SECTION, parse

# After so many forms of arguments have been refused, the whole function is not tried for another.
_MOST_REFUSED = 16
_MOST_HISTORIES, _MOST_ROUTINES = 256, 1024
_REFUSALS = SourceError, TypeError, OverflowError
_PARTIAL = "the plan is partial until the function has run with such arguments"

Args = Sequence[Any]
Kwargs = Mapping[str, Any]


@dataclass(frozen=True)
class Split:
    """How a call is divided into compiled `pieces`, in the order that they ran, and `lines` of Python.

    With no piece, there is one that does nothing. `notes` has the lines in words, and what else is to say.
    """

    pieces: tuple[Sighting, ...]
    lines: tuple[Interpreted, ...]
    notes: tuple[str, ...]
    has_run: bool

    @property
    def main(self) -> Sighting:
        return max(self.pieces, key=lambda piece: piece.nanoseconds)


def _sizes(value: Any) -> Hashable:
    """A value's form, with what tells how much work it makes."""
    kind = type(value)
    if kind is np.ndarray:
        return value.dtype, value.shape
    if kind is list or kind is dict:
        return kind, len(value).bit_length()
    return value.bit_length() if kind is int else form(value)


class InPlaceFunction(CompiledFunction):
    """A compiled function that runs in Python around compiled pieces, if it cannot be compiled whole."""

    def __init__(
        self, cell: Cell, entry: Entry, *, options: Options, variables: dict[str, Any] | None = None
    ) -> None:
        self._forget()
        # The error that no arguments could avoid, if there is one.
        self.refusal: SourceError | None = None
        super().__init__(cell, entry, options=options, variables=variables)

    def _forget(self) -> None:
        self._refused: dict[Hashable, Exception] = {}
        self._histories: dict[Hashable, History] = {}
        self._latest: History | None = None
        self._routines: dict[tuple[int, int], tuple[types.FunctionType, Routine | None]] = {}
        self._bare: Routine | None = None

    def using(self, **changes: Any) -> Self:
        other = super().using(**changes)
        other._forget()
        if other.refusal and other.options.strict:
            other._check()
        return other

    # Deciding whether a call runs in place

    @functools.cached_property
    def _function(self) -> Any:
        return wrappers.unwrapped(self._entry.function)

    def definition(self) -> Definition | None:
        """The Python that a call starts with, if it is the user's."""
        if isinstance(function := self._function, types.FunctionType):
            return None if survey.is_installed(function) and self.refusal else source_of(function)
        return self._entry.definition  # type: ignore[no-any-return]

    def _may_run_in_place(self, error: Exception) -> bool:
        can_run = callable(self._entry.function) or self._entry.definition
        is_undefined = isinstance(error, SourceError) and error.cause.endswith("` is not defined")
        return bool(can_run) and not (self.options.strict or is_undefined or survey.is_fatal(error))

    def _check(self) -> None:
        try:
            return super()._check()
        except SourceError as error:
            self.refusal = error
        if not self._may_run_in_place(self.refusal):
            raise self._with_other_lines(self.refusal, None)

    def _with_other_lines(self, error: SourceError, inputs: Inputs | None) -> SourceError:
        """Under `strict`, add every other line that cannot be compiled to an error."""
        if not self.options.strict or survey.is_fatal(error) or not (definition := self.definition()):
            return error

        def attempt(variant: Definition) -> None:
            assert inputs
            own = definition.locals | inputs.strict
            given = {name: value for name, value in inputs.values.items() if name in own}
            with contextlib.suppress(*_REFUSALS):
                found = Outside(variant, given)
                values = Inputs(found.values, inputs.translate, inputs.strict, strided=True)
                pieces.translate(found, classify(values)[0])

        with COMPILING:
            return survey.all_at_once(definition, error, attempt if inputs else None)

    def _values(self, args: Args, kwargs: Kwargs) -> Args:
        """What a call is told by: its arguments, or for bare loops the variables that they read."""
        if definition := self._entry.definition:
            return [kwargs.get(n, definition.lookup(n)) for n in sorted(exposed(definition.body))]
        return (*args, *kwargs, *kwargs.values(), self._function) if kwargs else (*args, self._function)

    def _history(self, args: Args, kwargs: Kwargs) -> History | None:
        """The history of calls like this one, if they are known to run in place."""
        if not (self._refused or self.refusal):
            return None
        values = self._values(args, kwargs)
        if history := self._histories.get(key := tuple([_sizes(value) for value in values])):
            return history
        error = self.refusal or self._refused.get(tuple(map(form, values)))
        if not error and len(self._refused) >= _MOST_REFUSED:
            error = next(iter(self._refused.values()))
        if not error:
            return None
        if len(self._histories) >= _MOST_HISTORIES:
            self._histories = {}
        return self._histories.setdefault(key, History(error))

    def _refuse(self, error: Exception, args: Args, kwargs: Kwargs) -> None:
        if self._may_run_in_place(error):
            # A copy, since a traceback would keep the arguments alive.
            self._refused[tuple(map(form, self._values(args, kwargs)))] = type(error)(*error.args)

    def _gather(self, args: Args, kwargs: Kwargs) -> Inputs | None:
        if history := self._history(args, kwargs):
            raise type(history.error)(*history.error.args)
        try:
            return super()._gather(args, kwargs)
        except SourceError as error:
            self._refuse(error, args, kwargs)
            raise

    def _bind(self, inputs: Inputs | None, args: Args, kwargs: Kwargs) -> tuple[Pipeline, Arguments]:
        try:
            return super()._bind(inputs, args, kwargs)
        except _REFUSALS as error:
            self._refuse(error, args, kwargs)
            if inputs and self.options.strict and isinstance(error, SourceError):
                raise self._with_other_lines(error, inputs) from None
            raise

    def runs_in_place(self, args: Args, kwargs: Kwargs) -> bool:
        """Whether Python would run some of this call. It translates the function, if that has to tell."""
        if self.options.strict or not (self._entry.function or self._entry.definition):
            return False
        try:
            self.bind(args, kwargs)
        except _REFUSALS:
            if not self._history(args, kwargs):
                raise
            return True
        return False

    # Running

    def _first_call(self, args: Args, kwargs: Kwargs) -> tuple[Call, Arguments] | None:
        if self._history(args, kwargs):
            return None
        try:
            return self._checked_call(args, kwargs)
        except _REFUSALS:
            if not self._history(args, kwargs):
                raise
        return None

    def _routine_of(self, function: types.FunctionType, is_helper: bool = True) -> Routine | None:
        key = id(function.__code__), id(function.__globals__)
        if (known := self._routines.get(key)) is None:
            if is_helper and len(self._routines) >= _MOST_ROUTINES:
                return None
            is_foreign = survey.is_installed(function) and (is_helper or "decorator" in str(self.refusal))
            definition = None if is_foreign else source_of(function)
            routine = Routine(definition, is_helper, self.options, self._warned) if definition else None
            # A function that has the same code keeps that alive, and so its id unique.
            holder = types.FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
            known = self._routines.setdefault(key, (holder, routine))
        return known[1]

    def _own_routine(self) -> Routine | None:
        if definition := self._entry.definition:
            self._bare = self._bare or Routine(definition, False, self.options, self._warned)
            return self._bare
        function = self._function
        return self._routine_of(function, False) if isinstance(function, types.FunctionType) else None

    def _call_in_place(self, args: Args, kwargs: Kwargs, keep: bool = False) -> Any:
        history, routine, target = self._history(args, kwargs), self._own_routine(), self.options.target
        assert history
        if is_first := not history.has_run:
            self._check_options(routine, args, kwargs)
            self.before_call_in_place(args, kwargs)
        execution = Execution(history, "cpu" if target == "auto" else target, self._routine_of)
        self._latest = history
        try:
            if not (routine and routine.rewritten):
                result = self._function(*args, **kwargs)
            elif self._entry.definition:
                result = run_bare(routine, Frame(execution, routine, None, False).enter, args, kwargs, keep)
            elif history.plain_calls:
                result = routine.plain(self._function)(*args, **kwargs)
            else:
                result = routine.hooked(self._function, Frame(execution, routine, None, False).enter)(
                    *args, **kwargs
                )
        finally:
            hot, self.last_run = execution.finish(), execution.run
        for owner, loop in hot:
            self._warn_of(owner, loop, history)
        if is_first:
            self.after_call_in_place(args, kwargs)
        return result

    def before_call_in_place(self, args: Args, kwargs: Kwargs) -> None:
        """A hook for subclasses, which runs before the first call in place with arguments of some form."""

    def after_call_in_place(self, args: Args, kwargs: Kwargs) -> None:
        """A hook for subclasses, which runs after that call, when its pieces are known."""

    def assign(self) -> None:
        """Run bare loops, and leave what they assign in their variables."""
        assert self._variables is not None
        is_split = self.runs_in_place((), {})
        self._variables.update(self._call_in_place((), {}, keep=True) if is_split else self())

    def _check_options(self, routine: Routine | None, args: Args, kwargs: Kwargs) -> None:
        """Raise for a missing device or a misspelt loop now, and not after some side effects."""
        if self.options.target in DEVICE_TARGETS:
            attached.device_for(self.options.target, self.options.device)
        if not (routine and self.schedule):
            return
        definitions = survey.with_helpers(routine.definition, [*args, *kwargs.values()])
        words = {word for each in definitions for word in re.findall(r"\w+", each.text)}
        for step in parse(self.schedule):
            for name in step.names if step.verb != SECTION and step.form.takes == "loops" else ():
                if loop_of(name) not in words and not re.fullmatch(r"[a-z]+\d+", loop_of(name)):
                    raise ScheduleError(f"in `{step}`, there is no loop `{name}`")

    def _warn_of(self, routine: Routine, loop: ast.stmt, history: History) -> None:
        """Warn once of the lines that keep a hot loop in the interpreter."""
        helper, last = routine.definition.name if routine.is_helper else None, loop.end_lineno or loop.lineno
        lines = {
            each.line: each for each in (*history.lines.values(), *routine.evident) if each.helper == helper
        }
        inside = [lines[n] for n in sorted(lines) if loop.lineno <= n <= last]
        if fresh := [each for each in inside if each.place not in self._warned]:
            self._warned.update(each.place for each in fresh)
            told = " ".join(f"Line {each.line}: {each.cause}. {each.hint}".strip() for each in fresh)
            text = f"the loop at line {loop.lineno} of `{routine.definition.name}` runs in Python. {told}"
            warn_the_caller(text, FallbackWarning)

    # Reporting

    def split(self, args: Args, kwargs: Kwargs) -> Split | None:
        """How a call would be divided, as far as that is known, or None if it is compiled whole."""
        if self._entry.definition and self._latest and not kwargs:
            return self.last_split()  # bare loops change the very variables that tell their calls apart
        if not self.runs_in_place(args, kwargs):
            return None
        history = self._history(args, kwargs)
        assert history
        return self._split(history, args, kwargs)

    def last_split(self) -> Split | None:
        """How the last call that ran in place was divided."""
        return self._split(self._latest, (), {}) if self._latest else None

    def _split(self, history: History, args: Args, kwargs: Kwargs) -> Split:
        routine = self._own_routine()
        found, met = list(history.pieces.values()), list(history.lines.values())
        if routine and not history.has_run:
            found, met = routine.foresee(self._given(routine.definition, args, kwargs))
        if routine and isinstance(error := history.error, SourceError) and routine.has_line_of(error):
            is_compiled = any(
                e.source == error.source and e.lines[0] <= error.line <= e.lines[1] for e in found
            )
            met += [] if is_compiled else [routine.line(error)]
        routines = dict.fromkeys(filter(None, [routine, *history.routines]))
        lines: dict[tuple[str | None, int], Interpreted] = {}
        for each in (*(line for one in routines for line in one.evident), *met):
            lines.setdefault((each.helper, each.line), each)
        ordered = sorted(lines.values(), key=lambda each: (each.helper or "", each.line))
        notes = list(map(str, ordered)) or [f"it is not compiled whole: {str(history.error).splitlines()[0]}"]
        if history.has_run:
            notes += self._unused_steps(found)
        else:
            notes.append(_PARTIAL)
        return Split(tuple(found or [self._nothing()]), tuple(ordered), tuple(notes), history.has_run)

    def _given(self, definition: Definition, args: Args, kwargs: Kwargs) -> Kwargs:
        if not definition.function:
            return {name: definition.lookup(name) for name in definition.locals} | dict(kwargs)
        try:
            return definition.bind(args, kwargs)[0]
        except (TypeError, IndexError):
            if self.refusal and "*args" in self.refusal.cause + self.refusal.hint:
                return {}
            raise

    def _unused_steps(self, found: Sequence[Sighting]) -> Iterator[str]:
        used = {(step.verb, name) for each in found for step in each.pipeline.steps for name in step.names}
        for step in parse(self.schedule):
            if step.names and used.isdisjoint((step.verb, name) for name in step.names):
                yield f"`{step}` is not applied, since no compiled piece has what it names"

    def _nothing(self) -> Sighting:
        function = ir.Function(self.name, (), (), (), (), (), ir.FixedResult())
        pipeline = Pipeline(function, self.options.fast_math, (), offload.limits(self.options))
        return Sighting(self.source, (1, 1), pipeline, Arguments({}, {}, set()), 0)
