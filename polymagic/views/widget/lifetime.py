"""Closes a cell's widgets when the cell is run again or deleted. ipywidgets would keep them for ever."""

from __future__ import annotations

import collections
from typing import Any

from IPython.core.getipython import get_ipython
from ipywidgets import Widget

_WIDGETS: dict[str, list[Widget]] = collections.defaultdict(list)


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
        for widget in _WIDGETS.pop(key or "", ()):
            widget.close()


def close_with_cell(widget: Widget) -> None:
    shell, (cell, _) = get_ipython(), _request()
    if shell and cell:
        if _before_a_cell not in shell.events.callbacks["pre_run_cell"]:
            shell.events.register("pre_run_cell", _before_a_cell)
        _WIDGETS[cell].append(widget)
