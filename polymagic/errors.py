"""The exceptions and the warning that polymagic adds to Python's own."""

from __future__ import annotations

from dataclasses import dataclass

_SHOWN_COLUMNS = 100


@dataclass(frozen=True, slots=True)
class Span:
    """A place in the user's source. Lines and columns count characters, from 1."""

    line: int
    column: int = 1
    length: int = 1


class SourceError(Exception):
    """The source is invalid, or uses something that polymagic does not support."""

    def __init__(self, cause: str, span: Span, source: str = "", hint: str = "") -> None:
        super().__init__(cause, span, source, hint)
        self.cause, self.span, self.source, self.hint = cause, span, source, hint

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
        return "\n".join([*parts, self.hint] if self.hint else parts)


class ScheduleError(Exception):
    """A schedule that the user asked for cannot be applied."""


class DeviceError(RuntimeError):
    """The GPU cannot be used, or the simulator found a fault in a kernel."""


class FallbackWarning(UserWarning):
    """An assumption failed for these arguments, so a loop nest ran in its original order."""
