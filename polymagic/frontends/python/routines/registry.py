"""Which routine stands for which function or method of NumPy's."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NoReturn, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}


def implements(function: Any, method: bool = False) -> Callable[[F], F]:
    """Register a routine for a function, and if it is also a `method` of arrays, for that."""

    def register(routine: F) -> F:
        FUNCTIONS[function] = routine
        if method:
            METHODS[function.__name__] = routine
        return routine

    return register


def instead_of(function: object) -> object:
    """The routine for a function, or if it has none the function itself."""
    return FUNCTIONS.get(function, function) if isinstance(function, Hashable) else function


def refuse(cause: str, hint: str = "") -> NoReturn:
    """In a routine, refuse the call when this is reached while translating."""
    raise NotImplementedError(cause, hint)
