"""What a `%%polyacc` cell does: binds its programs, runs its bare loops, and shows the plan."""

from __future__ import annotations

import builtins
import functools
import shlex
import weakref
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from IPython.display import Code, display

from polymagic import frontends
from polymagic.errors import ScheduleError, SourceError
from polymagic.frontends.entry import BARE, Cell, Entry
from polymagic.options import DEVICE_TARGETS, Options, definitions
from polymagic.program import Program
from polymagic.report.plan import joined_plan
from polymagic.runtime.device import attached
from polymagic.views.draw.highlight import LEXERS
from polymagic.views.model.timer import CallTimer
from polymagic.views.widget.lifetime import after_this_cell, when_cell_is_cleared

if TYPE_CHECKING:
    from polymagic.timing import Timings

# So that a loop of calls with a changing integer is not timed for ever.
_MOST_PLOTS_IN_A_CELL = 8


class CellProgram(Program):
    """A program that a `%%polyacc` cell defined, and that displays itself in the notebook.

    Describes itself once for each specialisation, and with `--time` plots each new set of sizes. With
    `--tune` it takes the best schedule for its first call. What a cell has shown is shown again once that
    cell has lost its output.
    """

    def __init__(
        self, cell: Cell, entry: Entry, options: Options, variables: dict[str, Any], settings: Namespace
    ) -> None:
        super().__init__(cell, entry, options=options, variables=variables)
        self._settings = settings
        self._described: set[object] = set()
        self._timed: set[object] = set()
        # The sizes of the calls that have passed through the hooks, which a fast path would skip.
        self._met: set[object] = set()
        self._plots = 0
        self._timer, self._is_untunable = CallTimer(), False
        self._original = weakref.ref(self)  # and not one that `using` made

    def _from_cell(self, cell: Cell, entry: Entry, options: Options, variables: dict[str, Any] | None) -> Any:
        """Construct a plain `Program`: under other `defines` it is no longer this cell's."""
        return Program(cell, entry, options=options, variables=variables)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        settings = self._settings
        is_silent = settings.quiet and not (settings.time or settings.show)
        if is_silent or self._original() is not self or self.is_by_hand:
            return super().__call__(*args, **kwargs)
        self._timer.offer(self, args, kwargs)
        sizes = _key(args, kwargs) if settings.time else ()
        if sizes in self._met or self._plots > _MOST_PLOTS_IN_A_CELL:
            return super().__call__(*args, **kwargs)
        if self.runs_in_place(args, kwargs):
            self.before_call_in_place(args, kwargs)
            result = super().__call__(*args, **kwargs)
            self.after_call_in_place(args, kwargs)
        else:
            self.before_new_call(args, kwargs)
            result = super().__call__(*args, **kwargs)
        if self._plots <= _MOST_PLOTS_IN_A_CELL:
            self._met.add(sizes)
        return result

    def _is_new(self, key: object, shown: set[object]) -> bool:
        """Whether something is not yet among those `shown`. It is then, while this cell keeps its output."""
        if key in shown:
            return False
        shown.add(key)
        when_cell_is_cleared(functools.partial(shown.discard, key))
        when_cell_is_cleared(self._met.clear)
        return True

    def describe(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        split = self.split(args, kwargs)
        pipeline = split.main.pipeline if split else self.inspect(args, kwargs)[0]
        key = pipeline if not split or split.main.nanoseconds else split.notes
        # The variables that bare loops leave behind make their second call a specialisation of its own.
        if (self._described and self.name == BARE) or not self._is_new(key, self._described):
            return
        if not self._settings.quiet:
            from polymagic.views.model.explored import ExploredProgram
            from polymagic.views.widget.explorer import Explorer
            from polymagic.views.widget.first_display import first_display
            from polymagic.views.widget.summary import summary

            explored = ExploredProgram.of(
                self, args, kwargs, self._timer if self._original() is self else None
            )
            first = self.remember("first display", lambda: first_display(explored), *args, **kwargs)
            whole = split and summary(self.title, joined_plan(split, self.options))
            display(whole or first["summary"], raw=True)
            self._warned.update(pipeline.function.remarks)
            display(Explorer(explored, first))
        self._show_stages(args, kwargs)

    def _show_stages(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        for stage in self._settings.show:
            display(
                Code(
                    data=self.code(stage, *args, **kwargs) or "(nothing)", language=LEXERS.get(stage, "text")
                )
            )

    def before_new_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if self._settings.tune or self._settings.show or self._settings.time or not self._settings.quiet:
            self.inspect(args, kwargs)  # which raises, before anything is shown, for a call in place
        if self._settings.tune and self.tuning is None and self._original() is self:
            self._tune(args, kwargs)
        if self._entry.gather and (self._settings.show or not self._settings.quiet):
            self.describe(args, kwargs)
        if self._settings.time:
            self._time(args, kwargs)

    def before_launch(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        settings = self._settings
        is_wanted = settings.show or not settings.quiet
        if is_wanted and self._is_new(self.bind(args, kwargs)[0], self._described):
            if not settings.quiet:
                from polymagic.views.model.observed import ObservedKernel
                from polymagic.views.widget.explorer import Explorer
                from polymagic.views.widget.first_display import first_display

                first = first_display(observed := ObservedKernel(self, args, kwargs))
                display(first["summary"], raw=True)
                display(Explorer(observed, first))
            self._show_stages(args, kwargs)
        if settings.time:
            self._time(args, kwargs)

    def before_call_in_place(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if self._original() is not self:
            return
        if self._settings.tune and not self._is_untunable:
            self._is_untunable = True
            print(f"`{self.name}` is not tuned, since some of it runs in Python")
        self._timer.offer(self, args, kwargs)
        if self._settings.time:
            self._show_times(_key(args, kwargs), args, kwargs)

    def after_call_in_place(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if self._original() is self and (self._settings.show or not self._settings.quiet):
            self.describe(args, kwargs)

    def _tune(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        from polymagic.tuning.search import search

        tuned = search(self, args, kwargs, budget=self._settings.budget)
        target = "" if tuned.options.target == self.options.target else f"--target {tuned.options.target} "
        self.options, self.schedule, self.tuning = tuned.options, tuned.schedule, tuned.tuning
        assert tuned.tuning
        _show(tuned.tuning, "the search for a schedule")
        print(tuned.tuning.notes[-1])
        if tuned.schedule:
            print(f"To keep it, replace --tune with: {target}--schedule {shlex.quote(tuned.schedule)}")

    def _time(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        pipeline, arguments = self.bind(args, kwargs)
        sizes = (pipeline, *(value for var, value in arguments.scalars.items() if not var.type.is_float))
        self._show_times(sizes, args, kwargs)

    def _show_times(self, sizes: object, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        from polymagic.timing.sweep import compare

        if self._plots > _MOST_PLOTS_IN_A_CELL or not self._is_new(sizes, self._timed):
            return
        self._plots += 1
        after_this_cell(functools.partial(setattr, self, "_plots", 0))
        if self._plots > _MOST_PLOTS_IN_A_CELL:
            self._timed.discard(sizes)
            return print(f"`{self.name}` is timed for only {_MOST_PLOTS_IN_A_CELL} sets of sizes in one cell")
        self._timer.timings = timings = compare(self, args, kwargs)
        _show(timings, "the time of a call on each target")
        for line in (*timings.problems, *timings.notes):
            print(line)


def _key(args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[object, ...]:
    from polymagic.timing.sweep import sizes_of

    return tuple(sizes_of(args, kwargs).items())


def run_cell(source: str, settings: Namespace, variables: dict[str, Any]) -> None:
    defines = definitions(settings.defines)
    options = Options(
        settings.target,
        settings.fast_math,
        settings.schedule,
        settings.threads,
        defines,
        settings.device,
        settings.strict,
    )
    if options.target in DEVICE_TARGETS:
        attached.device_for(options.target, options.device)
    cell = frontends.read(source, settings.lang, defines, variables)
    say = (lambda text: None) if settings.quiet else print

    def make(entry: Entry) -> CellProgram:
        own = replace(options, schedule=None) if entry.helper else options
        return CellProgram(cell, entry, own, variables, settings)

    entry = next(iter(cell.entries.values()))
    if entry.declared or entry.function:
        return _define_functions(cell, make, settings, variables, say)
    program = make(cell.entries[BARE])
    if settings.name:
        variables[settings.name] = program
    if not settings.no_run:
        program.assign()
        say(f"ran on {program.last_run and program.last_run.target}")
        return None
    try:
        program.describe((), {})
    except SourceError as error:
        if "is not defined" not in error.cause:
            raise
        say(f"not planned yet: {error.cause}")


def _define_functions(
    cell: Cell,
    make: Callable[[Entry], CellProgram],
    settings: Namespace,
    variables: dict[str, Any],
    say: Callable[[str], None],
) -> None:
    """Bind a program for each function of a cell, and describe those that can be called.

    A function that cannot be compiled fails the cell only if there is nothing else in it to call.
    """
    programs: dict[str, CellProgram] = {}
    refusals: dict[str, SourceError] = {}
    for name, entry in cell.entries.items():
        try:
            programs[name] = make(entry)
        except SourceError as error:
            refusals[name] = error
    roots = [name for name, entry in cell.entries.items() if not entry.helper] or list(cell.entries)
    usable = [name for name in roots if name in programs]
    if "main" in cell.entries and cell.lang == "c" and "main" not in roots and not usable:
        roots, usable = [*roots, "main"], [name for name in programs if name == "main"]
    if not usable:
        raise SourceError.of_all(refusals[name] for name in roots)
    if settings.name and len(usable) > 1:
        raise ValueError(f"--name needs a cell with one function to call, and this has {', '.join(usable)}")
    for name in (name for name in usable if settings.tune and programs[name].is_by_hand):
        raise ScheduleError(f"`{name}` is written by hand for a GPU, so it has no schedule to tune")
    for name in (name for name in usable if settings.schedule and cell.entries[name].declared):
        try:
            programs[name].inspect((), {})[0].script("serial")
        except ScheduleError as error:
            raise ScheduleError(
                (f"for `{name}`: " if len(usable) > 1 else "") + str(error), error.violation
            ) from None
    for name, entry in cell.entries.items():
        # A C helper called `max` is no reason to lose Python's.
        taken = hasattr(builtins, name) or not isinstance(variables.get(name), Program | None)
        # A helper that only Python can run stays the plain function that it is, with its attributes.
        is_program = name == "main" and cell.lang == "c"
        is_plain = (name in refusals and not is_program) or (
            name in programs and name not in roots and programs[name].refusal
        )
        if not (entry.helper and (is_plain or (taken and entry.declared))):
            variables[name] = programs[name] if name in programs else _refuser(refusals[name])
    if settings.name:
        variables[settings.name] = programs[usable[0]]
    for name in roots:
        if name in refusals:
            for each in (refusals[name], *refusals[name].others):
                say(f"`{name}` cannot be called: line {each.line}: {each.cause}")
        elif programs[name].is_by_hand:
            how = f"{name}[grid, block](...)" if cell.entries[name].is_kernel else f"{name}(...)"
            say(f"{programs[name].title} is written by hand for a GPU. Launch it as {how}")
        elif cell.entries[name].declared:
            programs[name].describe((), {})
        else:
            say(f"{programs[name].title} is compiled and described at its first call, which gives its types")
    if settings.tune:
        say(f"the first call is tuned for {settings.budget:g} s, on copies of its arrays")
    if settings.time:
        say("a call with new sizes is timed on copies of its arrays, and plotted")


def _refuser(error: SourceError) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise error.with_traceback(None)

    return refuse


def _show(timings: Timings, description: str) -> None:
    if timings.results:
        from polymagic.timing.plots import png

        display({"image/png": png(timings, None, 4.2, 130), "text/plain": f"<{description}>"}, raw=True)
