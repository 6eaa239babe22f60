"""polymagic: plain sequential loops, run as GPU kernels or on every core, with the same bits."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from polymagic.errors import DeviceError, ExitError, FallbackWarning, PassError, ScheduleError, SourceError
from polymagic.version import __version__ as __version__

if TYPE_CHECKING:
    from polymagic.notebook import load_ipython_extension
    from polymagic.program import Program, compile, polyacc
    from polymagic.timing import Timings

__all__ = [
    "DeviceError",
    "ExitError",
    "FallbackWarning",
    "PassError",
    "Program",
    "ScheduleError",
    "SourceError",
    "Timings",
    "compile",
    "load_ipython_extension",
    "polyacc",
]

# Imported on first use: `%load_ext` needs no compiler, and the compiler needs no IPython.
_HOMES = {
    "compile": "program",
    "polyacc": "program",
    "Program": "program",
    "Timings": "timing",
    "load_ipython_extension": "notebook",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'polymagic' has no attribute {name!r}")
    return getattr(importlib.import_module(f"polymagic.{_HOMES[name]}"), name)
