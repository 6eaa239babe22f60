"""What the Timing tab shows, and how it measures more. It keeps neither a function nor its arrays alive."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from polymagic.frontends.entry import BARE, is_array
from polymagic.tuning.tunable import TunableFunction

if TYPE_CHECKING:
    from polymagic.timing import Timings

_GONE = object()


class CallTimer:
    """Times a program's latest call on request, for the Timing tab.

    `timings` are the latest. `obstacle` says why the latest request measured nothing, if so.
    """

    def __init__(self) -> None:
        self.timings: Timings | None = None
        self.obstacle = ""
        self._program: Callable[[], TunableFunction | None] = lambda: None
        self._tuning: Timings | None = None
        self._values: dict[int | str, Callable[[], Any]] = {}

    @property
    def tuning(self) -> Timings | None:
        """The search that chose the program's schedule."""
        return program.tuning if (program := self._program()) else self._tuning

    def offer(self, program: TunableFunction, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """Remember a call, by weak references, so that it can be timed later."""
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        # Bare loops are in no variable.
        self._program = (lambda: program) if program.name == BARE else weakref.ref(program)
        self._tuning, self.obstacle = program.tuning, ""
        self._values = {key: _held(value) for key, value in given.items()}

    def measure(self, schedule: str | None, report: Callable[[str], object]) -> None:
        """Time the call under a schedule, or with None the program's own. `report` gets the progress."""
        from polymagic.timing.sweep import compare

        values = {key: read() for key, read in self._values.items()}
        if not (program := self._program()):
            self.obstacle = "Call the function first, or give its arguments to `explore`."
        elif any(value is _GONE for value in values.values()):
            self.obstacle = "The latest call's arrays are gone. Call it with arrays that a variable keeps."
        else:
            args = [value for key, value in values.items() if isinstance(key, int)]
            kwargs = {key: value for key, value in values.items() if isinstance(key, str)}
            program = program if schedule is None else program.using(schedule=schedule or None)
            self.timings = compare(program, args, kwargs, True, report)


def _held(value: Any) -> Callable[[], Any]:
    if not is_array(value):
        return lambda: value
    reference = weakref.ref(value) if type(value).__weakrefoffset__ else lambda: None
    return lambda: _GONE if (found := reference()) is None else found
