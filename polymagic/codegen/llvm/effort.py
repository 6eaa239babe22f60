"""Bounds LLVM's time, which grows faster than a function does, by asking less for those that are large."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

# In about microseconds, for one module at each level of optimisation.
_ALLOWANCE = {0: math.inf, 1: 400_000, 3: 2_400_000}
# LLVM copies a loop for each invariant test in it, and starts again on the copies. `optsize` forbids that.
_MOST_TESTS, _TEST = 250, 2000
# With more `optnone` lines than these, the choice of registers takes seconds, and then even passing them by.
_MOST_RAW_LINES, _MOST_PASSED_LINES = 30_000, 200_000
_FUNCTION = re.compile(r"^(define (?!.*alwaysinline).*) \{\n((?:[^}].*\n|\n)*)\}", re.MULTILINE)
# A pattern that starts with a character is found far sooner than one that starts with `^`.
_MARK = re.compile(r"\n(endwhile|while|for_|  br i1)")


@dataclass(frozen=True)
class _Function:
    """The size of one LLVM function, from which its time to compile is estimated.

    Its attributes go at `place`. `tests` counts its checks, and each branch for each `while` around.
    """

    place: int
    lines: int
    loops: int
    tests: int

    @property
    def cost(self) -> float:
        copying = _TEST * self.tests if self.tests <= _MOST_TESTS else 0
        return self.lines * (45 + self.loops + self.lines / 1000) + copying


def _measured(function: re.Match[str]) -> _Function:
    body = f"\n{function[2]}"
    depth, loops, tests = 0, 0, 2 * body.count("@fail(")
    for mark in _MARK.findall(body):
        depth += (mark == "while") - (mark == "endwhile")
        loops += mark in ("while", "for_")
        tests += depth if mark == "  br i1" else 0
    return _Function(function.end(1), function[2].count("\n"), loops, tests)


def rationed(text: str, level: int) -> tuple[str, int, int]:
    """Mark a module's functions to keep it within the allowance, and choose its levels of optimisation.

    The result is its text, the level for passes, and that for machine code.

    The cheapest functions are served first: those are the mapped loops, where a call spends its time.
    """
    left, raw, attributes = float(_ALLOWANCE[level]), 0, {}
    for function in sorted(map(_measured, _FUNCTION.finditer(text)), key=lambda each: each.cost):
        if (left := left - function.cost) < 0:
            attributes[function.place], raw = " noinline optnone", raw + function.lines
        elif function.tests > _MOST_TESTS:
            attributes[function.place] = " optsize"
    for place in sorted(attributes, reverse=True):
        text = text[:place] + attributes[place] + text[place:]
    if attributes:  # or each check would get a copy of the code that records a failure
        text = text.replace(" alwaysinline {", " noinline {")
    return text, level if raw <= _MOST_PASSED_LINES else 0, level if raw <= _MOST_RAW_LINES else 0
