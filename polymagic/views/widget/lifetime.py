"""Tells when a cell loses its output, by being run again or deleted."""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython

_WAITING: dict[str, list[Callable[[], object]]] = collections.defaultdict(list)


def _request() -> tuple[str | None, list[str]]:
    """The id of the cell that is running, and the ids of the deleted cells.

    Without an id, a cell is known by its text.
    """
    message: dict[str, Any] = getattr(get_ipython(), "get_parent", dict)()
    metadata = message.get("metadata", {})
    cell = metadata.get("cellId") or metadata.get("colab", {}).get("cell_id")
    return cell or message.get("content", {}).get("code"), metadata.get("deletedCells", [])


def _before_a_cell(info: Any) -> None:
    cell, deleted = _request()
    for key in (cell, *deleted):
        for action in _WAITING.pop(key or "", ()):
            action()


def when_cell_is_cleared(action: Callable[[], object]) -> None:
    """Have something done when the cell that is running loses its output."""
    shell, (cell, _) = get_ipython(), _request()
    if shell and cell:
        if _before_a_cell not in shell.events.callbacks["pre_run_cell"]:
            shell.events.register("pre_run_cell", _before_a_cell)
        _WAITING[cell].append(action)


def after_this_cell(action: Callable[[], object]) -> None:
    if not (shell := get_ipython()):
        return
    events = shell.events

    def once(result: Any) -> None:
        events.unregister("post_run_cell", once)
        action()

    events.register("post_run_cell", once)
