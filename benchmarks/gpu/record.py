"""What a run on a card has found so far, kept in a results file that `Timings.load` opens."""

import datetime
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from polymagic.timing import hardware
from polymagic.timing.results import Result, Status
from polymagic.timing.timings import Timings

from .card import Card

T = TypeVar("T")


class Record:
    """A result's size is the name of a check or of a kernel. The file is written after each, so that a run
    that is cut short still leaves one. Nothing is started after the `cut_off`."""

    def __init__(self, card: Card, path: Path, cut_off: float, settings: dict[str, str]) -> None:
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        self.timings = Timings("check of a card", "", [], now, {"target": card.target}, settings)
        self._card, self._path, self._cut_off, self._machine = card, path, cut_off, hardware.this_machine()
        self.failures: list[str] = []
        self.timings.save(path)

    def add(
        self, contender: str, name: str, samples: Sequence[float] = (), status: Status = "ok", note: str = ""
    ) -> None:
        result = Result(contender, name, self._machine, status, note, "checked" if status == "ok" else "")
        result.samples = [max(each, 1e-9) for each in samples]
        if contender != "cpu":
            result.target, result.device = self._card.target, self._card.device.label
        self.timings.results.append(result)
        self.timings.save(self._path)

    def say(self, text: str) -> None:
        print(text, flush=True)
        self.timings.notes.append(text.strip())
        self.timings.save(self._path)

    def attempt(self, contender: str, name: str, work: Callable[[], T]) -> T | None:
        """One failure must not leave the rest unchecked. Refusing what a device would change is none."""
        try:
            if time.monotonic() > self._cut_off:
                raise TimeoutError(
                    "the run is out of time; give it more with --minutes, or less to do with -k"
                )
            return work()
        except Exception as error:
            if any(f"lacks {each.feature}" in str(error) for each in self._card.device.lacks):
                self.add(contender, name, status="stopped", note=f"refused: {error.__cause__ or error}")
                return None
            message = f"{type(error).__name__}: {error}"
            self.add(contender, name, status="wrong" if "wrong result" in message else "failed", note=message)
            self.failures.append(f"FAILED {name} ({contender}): {message}")
            return None
