"""Which routine stands for which function or method of NumPy's."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}


def implements(*functions: Any, method: bool = False) -> Callable[[F], F]:
    """Register a routine for some functions, and if the first is also a `method` of arrays, for that."""

    def register(routine: F) -> F:
        FUNCTIONS.update(dict.fromkeys(functions, routine))
        if method:
            METHODS[functions[0].__name__] = routine
        return routine

    return register


def instead_of(function: object) -> object:
    """The routine for a function, or if it has none the function itself."""
    return FUNCTIONS.get(function, function) if isinstance(function, Hashable) else function
