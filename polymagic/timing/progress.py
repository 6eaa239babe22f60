"""A progress bar that is plain text, since a saved notebook could not show a widget again."""

from __future__ import annotations

from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display
from tqdm import tqdm


class _Output:
    """A file for a bar in a notebook: each line that is written replaces the last, in one output."""

    encoding = "utf-8"

    def __init__(self) -> None:
        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, line: str) -> None:
        self._handle.update({"text/plain": line.strip()}, raw=True)


def progress_bar(total: float, title: str, shown: bool) -> Any:
    """A bar that goes when it is closed. Any `update`, even by 0, may move its clock."""
    file = _Output() if shown and hasattr(get_ipython(), "kernel") else None
    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
    pace = {"miniters": 0, "mininterval": 0.25, "delay": 0 if file else 1}
    return tqdm(total=total, desc=title, disable=not shown, leave=False, file=file, bar_format=layout, **pace)
