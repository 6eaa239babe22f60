"""Processors and GPUs as data, and the one model of what code costs on them.

`operations` counts a piece of IR, and `trace` follows a function at a call's sizes. `work` and `traffic` sum
a trace, and `ceilings` turns the sums into seconds on a `processor` or a `gpu`. `offloading` and `lowered`
put these together, for the choice of a device and for the ranking of schedules.
"""
