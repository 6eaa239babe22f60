"""The exceptions and the warning that polymagic adds to Python's own."""

from __future__ import annotations

import inspect
import itertools
import traceback
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

_SHOWN_COLUMNS, _MOST_SHOWN = 100, 50


@dataclass(frozen=True, slots=True)
class Span:
    """A place in the user's source. Lines and columns count characters, from 1."""

    line: int
    column: int = 1
    length: int = 1


class SourceError(Exception):
    """The source is invalid, or uses something that polymagic does not support.

    `others` are the errors of further lines, which are reported with it.
    """

    def __init__(
        self, cause: str, span: Span, source: str = "", hint: str = "", others: tuple[SourceError, ...] = ()
    ) -> None:
        super().__init__(cause, span, source, hint)
        self.cause, self.span, self.source, self.hint, self.others = cause, span, source, hint, others

    @staticmethod
    def of_all(errors: Iterable[SourceError]) -> SourceError:
        """The first error, with the others that differ from it in their line or their cause."""
        distinct: dict[object, SourceError] = {}
        for error in (each for found in errors for each in (found, *found.others)):
            alone = SourceError(error.cause, error.span, error.source, error.hint)
            distinct.setdefault((error.line, error.cause), alone)
        first, *others = distinct.values()
        first.others = tuple(others[:_MOST_SHOWN])
        return first

    @property
    def line(self) -> int:
        return self.span.line

    @property
    def column(self) -> int:
        return self.span.column

    def __str__(self) -> str:
        parts = [f"line {self.line}: {self.cause}"]
        for text in filter(None, self.source.split("\n")[self.line - 1 : self.line]):
            start = max(0, self.column - 1 - _SHOWN_COLUMNS // 2) if len(text) > _SHOWN_COLUMNS else 0
            shown = text[start : start + _SHOWN_COLUMNS].replace("\t", " ")
            offset = self.column - 1 - start
            carets = "^" * max(1, min(self.span.length, len(shown) - offset))
            parts += [f"    {shown}", f"    {' ' * offset}{carets}"]
        return "\n".join([*parts, *filter(None, [self.hint]), *map(str, self.others)])


@dataclass(frozen=True)
class Iteration:
    """One run of a statement: its `point` in the model, and the values of the source's own `counters`."""

    statement: str
    line: int | None
    point: tuple[int, ...]
    counters: dict[str, int]

    def __str__(self) -> str:
        values = ", ".join(f"{name}={value}" for name, value in self.counters.items())
        return f"({values})" + (f" of line {self.line}" if self.line is not None else "")


@dataclass(frozen=True)
class Violation:
    """A dependence that a schedule breaks.

    At these `sizes`, the `sink` must come after the `source`, because of an array or a variable.
    """

    array: str
    source: Iteration
    sink: Iteration
    sizes: dict[str, int]


class ScheduleError(Exception):
    """A user's schedule cannot be applied. It has a `violation` if it breaks a dependence."""

    def __init__(self, message: str, violation: Violation | None = None) -> None:
        super().__init__(message)
        self.violation = violation


class PassError(Exception):
    """A user's pass raised, or returned IR that cannot be compiled."""


class DeviceError(RuntimeError):
    """The GPU cannot be used, or the simulator found a fault in a kernel."""


class ExitError(RuntimeError):
    """A C program called `exit` with this `status`."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class FallbackWarning(UserWarning):
    """A loop nest ran in its original order because an assumption failed, or a hot loop ran in Python."""


# What a user's source or variables can cause. Anything else is a fault of ours, and keeps its traceback.
USERS_ERRORS = (
    SourceError, ScheduleError, DeviceError, TypeError, ValueError, IndexError, ArithmeticError, MemoryError,
    AssertionError, ExitError, PassError,
)  # fmt: skip


def warn_the_caller(message: str, category: type[Warning]) -> None:
    """Issue a warning for the innermost line on the stack that is not polymagic's own."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(inspect.currentframe())
    )
    own = itertools.takewhile(lambda name: name.partition(".")[0] == "polymagic", modules)
    warnings.warn(message, category, stacklevel=1 + len(list(own)))
