"""Puts marks around each copy and launch of a device. That slows a call, so such a call is no sample."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from polymagic.runtime.device.interface import Device

COPY_IN, COPY_OUT = "copy in", "copy out"


class Profile:
    """Times each copy and launch of a device. It changes the device, which then makes no graphs."""

    def __init__(self, device: Device) -> None:
        self._device, device.has_graphs = device, False
        self._spans: list[tuple[str, Any, Any]] = []
        self._watch("copy_in", lambda *_: COPY_IN)
        self._watch("copy_out", lambda *_: COPY_OUT)
        self._watch("launch", lambda module, name, *_: name)

    def _watch(self, method: str, phase: Callable[..., str]) -> None:
        device, plain = self._device, getattr(self._device, method)

        def marked(*args: Any) -> None:
            start = device.mark()
            plain(*args)
            self._spans.append((phase(*args), start, device.mark()))

        setattr(device, method, marked)

    def phases(self) -> dict[str, float]:
        """The seconds of each kernel and of the copies, once the call has ended."""
        totals: dict[str, float] = {}
        for name, start, end in self._spans:
            totals[name] = totals.get(name, 0) + (self._device.seconds(start, end) or 0)
        return totals
