"""What a `%%polyacc` cell does: binds its programs, runs its bare loops, and shows the plan."""

from __future__ import annotations

import base64
import builtins
import io
from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from IPython.display import Code, display

from polymagic import frontends
from polymagic.errors import SourceError
from polymagic.frontends.entry import Cell
from polymagic.options import Options
from polymagic.program import Program
from polymagic.runtime import cuda

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from polymagic.timing import Comparison

_LEXERS = {"host": "cpp", "cuda": "cuda", "llvm": "llvm", "ptx": "ptx", "asm": "gas"}
_MOST_PICTURES = 3


class TimedProgram(Program):
    """Times the first call with each set of sizes, on copies, and shows the plot."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._timed: set[tuple[object, ...]] = set()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        from polymagic.timing import compare

        arguments = self.bind(args, kwargs)[1]
        sizes = tuple(value for var, value in arguments.scalars.items() if not var.type.is_float)
        if sizes in self._timed:
            return super().__call__(*args, **kwargs)
        comparison = compare(self, *args, **kwargs)
        self._timed.add(sizes)
        result = super().__call__(*args, **kwargs)
        _show_timing(comparison)
        return result


def run_cell(source: str, settings: Namespace, variables: dict[str, Any]) -> None:
    defines = {
        name: value if equals else 1 for name, equals, value in (d.partition("=") for d in settings.defines)
    }
    options = Options(settings.target, settings.fast_math, settings.schedule, settings.threads, defines)
    cell = frontends.read(source, settings.lang, defines)
    if options.target == "cuda":
        cuda.cupy()
    kind = TimedProgram if settings.time else Program
    first = next(iter(cell.entries.values()))
    if first.free is None:
        _define_functions(cell, lambda name: kind(cell, cell.entries[name], options), settings, variables)
        return
    program = kind(cell, first, options, variables)
    if settings.name:
        variables[settings.name] = program
    if settings.no_run and any(name not in variables for name in set(first.free) - first.optional):
        _describe_text(f"not planned, until its variables exist: {', '.join(first.free)}", settings)
        return
    _describe(program, "loops", settings)
    if not settings.no_run:
        for name, value in program().items():
            old = variables.get(name)
            if name in first.free and isinstance(old, np.ndarray) and not old.ndim:
                old[...] = value
            else:
                variables[name] = (
                    type(old)(value) if name in first.free and isinstance(old, np.generic) else value
                )
        run = program.last_run
        assert run
        _describe_text(f"ran on {run.target}", settings)


def _define_functions(
    cell: Cell, make: Callable[[str], Program], settings: Namespace, variables: dict[str, Any]
) -> None:
    """A function that cannot be compiled fails the cell only if there is nothing else in it to call."""
    programs: dict[str, Program] = {}
    refusals: dict[str, SourceError] = {}
    for name in cell.entries:
        try:
            programs[name] = make(name)
        except SourceError as error:
            refusals[name] = error
    roots = [name for name, entry in cell.entries.items() if not entry.helper] or list(cell.entries)
    shown = [name for name in roots if name in programs]
    if not shown:
        raise refusals[roots[0]]
    if settings.name and len(shown) > 1:
        raise ValueError(f"--name needs a cell with one function to call, and this has {', '.join(shown)}")
    for name, entry in cell.entries.items():
        # A helper called `max` is no reason to lose Python's.
        if not (
            entry.helper
            and (
                hasattr(builtins, name)
                or name in refusals
                or not isinstance(variables.get(name), Program | None)
            )
        ):
            variables[name] = programs[name] if name in programs else _refuser(refusals[name])
    if settings.name:
        variables[settings.name] = programs[shown[0]]
    for count, name in enumerate(shown):
        timing = ["a call with new sizes is timed on copies of its arrays, and plotted"] * settings.time
        _describe(programs[name], programs[name].title, settings, timing, count < _MOST_PICTURES)
    for name in roots:
        if name in refusals:
            _describe_text(
                f"`{name}` cannot be called: line {refusals[name].line}: {refusals[name].cause}", settings
            )


def _refuser(error: SourceError) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise error.with_traceback(None)

    return refuse


def _describe_text(text: str, settings: Namespace) -> None:
    if not settings.quiet:
        print(text)


def _describe(
    program: Program, title: str, settings: Namespace, remarks: Sequence[str] = (), draw: bool = True
) -> None:
    if not settings.quiet:
        from polymagic.views import picture
        from polymagic.views.summary import summary

        display(summary(title, program.plan(), remarks), raw=True)
        if draw and (figure := picture(program)):
            _show_figure(figure, "the iteration domain and the kernel's grid")
    for stage in settings.show:
        display(Code(data=program.code(stage) or "(nothing)", language=_LEXERS.get(stage, "text")))


def _show_figure(figure: Figure, description: str) -> None:
    figure.savefig(png := io.BytesIO(), format="png")
    display(
        {"image/png": base64.b64encode(png.getvalue()).decode(), "text/plain": f"<{description}>"}, raw=True
    )


def _show_timing(comparison: Comparison) -> None:
    from polymagic.views import draw_timing

    if comparison.samples:
        _show_figure(draw_timing(comparison), "the time of a call on each target")
    for note in comparison.notes:
        print(note)
