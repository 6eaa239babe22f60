"""A compiled function that keeps the record of its tuning. Importing it loads none of the tuner."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from polymagic.compiled.launching import LaunchableFunction

if TYPE_CHECKING:
    from polymagic.timing import Timings


class TunableFunction(LaunchableFunction):
    """A compiled function with the `tuning` that chose its schedule, if a search did."""

    tuning: Timings | None = None

    def using(self, **changes: Any) -> Self:
        """The same program under other options. It shares its globals, unless `defines` change."""
        other = super().using(**changes)
        other.tuning = None
        return other
