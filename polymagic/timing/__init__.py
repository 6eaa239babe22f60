"""Measurements of programs: sweeps, their plots, and the files that keep them.

`results` is plain data, and with `plots`, `tables` and `timings` it needs no compiler. `sweep` makes it.
"""

from polymagic.timing.results import Machine, Result
from polymagic.timing.timings import Timings

__all__ = ["Machine", "Result", "Timings"]
