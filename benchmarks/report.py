"""Markdown output, a row at a time, so that a run that is cut short still leaves its figures."""

from collections.abc import Sequence

from polymagic.runtime.host.team import usable_cores
from polymagic.timing import hardware


class Table:
    """Prints its head when made. The first column is aligned left and the others right."""

    def __init__(self, columns: Sequence[str], first_width: int = 14) -> None:
        self._widths = [first_width, *(max(len(column), 8) for column in columns[1:])]
        print()
        self.row(columns)
        self.row(["-" * self._widths[0], *("-" * (width - 1) + ":" for width in self._widths[1:])])

    def row(self, cells: Sequence[str]) -> None:
        first, *rest = [*cells, *[""] * (len(self._widths) - len(cells))]
        padded = [first.ljust(self._widths[0]), *map(str.rjust, rest, self._widths[1:])]
        print(f"| {' | '.join(padded)} |", flush=True)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:.1f}"


def speed_up(ratio: float) -> str:
    return f"{ratio:.2f}x"


def processor() -> str:
    """The CPU's name and the number of cores that this process may use."""
    return f"{hardware.processor()}, {usable_cores()} cores"
