"""What the Timing tab shows, and how it measures more. It keeps neither the program nor its arrays alive."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from polymagic.frontends.entry import is_array
from polymagic.tuning.tunable import TunableFunction

if TYPE_CHECKING:
    from polymagic.timing import Timings


class CallTimer:
    """Times a program's latest call on request, for the Timing tab.

    `timings` are the latest, and `tuning` is the search that chose the program's schedule.
    """

    def __init__(self) -> None:
        self.timings: Timings | None = None
        self.tuning: Timings | None = None
        self._program: Callable[[], TunableFunction | None] = lambda: None
        self._values: dict[int | str, Callable[[], Any]] = {}
        self._arrays: list[Callable[[], Any]] = []

    def offer(self, program: TunableFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Remember a call, by weak references, so that it can be timed later."""
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        self._program, self.tuning = weakref.ref(program), program.tuning
        self._values = {key: _held(value) for key, value in given.items()}
        self._arrays = [self._values[key] for key, value in given.items() if is_array(value)]

    @property
    def can_measure(self) -> bool:
        return all(reference() is not None for reference in (self._program, *self._arrays))

    def measure(self, schedule: str) -> None:
        from polymagic.timing.sweep import compare

        program, values = self._program(), {key: read() for key, read in self._values.items()}
        if program and self.can_measure:
            args = [value for key, value in values.items() if isinstance(key, int)]
            kwargs = {key: value for key, value in values.items() if isinstance(key, str)}
            self.timings = compare(program.using(schedule=schedule or None), args, kwargs, ceilings=True)


def _held(value: Any) -> Callable[[], Any]:
    if is_array(value):
        return weakref.ref(value) if type(value).__weakrefoffset__ else lambda: None
    return lambda: value
