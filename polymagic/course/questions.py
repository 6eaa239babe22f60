"""The kinds of question that the course asks, and how each finds the fault in an answer."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import islpy as isl
import numpy as np

from polymagic.errors import USERS_ERRORS
from polymagic.program import Program
from polymagic.scop.model import PARAM, SET
from polymagic.views.draw.polyhedra import parsed


@dataclass(frozen=True)
class Question:
    """It `wants` an answer of some `types`, and its `judge` says what is wrong with one, or returns None."""

    wants: str
    types: tuple[Any, ...]
    judge: Callable[[Any], str | None]

    def fault(self, answer: Any) -> str | None:
        if answer is ...:
            return f"replace the ... with {self.wants}"
        if not isinstance(answer, self.types):
            return f"give {self.wants}, not {answer!r}"
        try:
            return self.judge(answer)
        except USERS_ERRORS as error:
            return str(error)


def truth(right: bool, hint: str) -> Question:
    def judge(answer: bool) -> str | None:
        return None if answer == right else f"{answer} is wrong. {hint}"

    return Question("True or False", (bool, np.bool_), judge)


def choice(right: str, among: str, hint: str) -> Question:
    """Ask for one of the words in `among`."""
    *others, last = (f'"{word}"' for word in among.split())
    wants = f"{', '.join(others)} or {last}"

    def judge(answer: str) -> str | None:
        if (word := answer.strip().lower()) not in among.split():
            return f"give {wants}, not {answer!r}"
        return None if word == right else f'"{word}" is wrong. {hint}'

    return Question(wants, (str,), judge)


def number(right: int | Callable[[], int], hint: str, slips: Mapping[float, str] | None = None) -> Question:
    """Ask for a number, which a function may work out. `slips` has hints for the usual wrong answers."""

    def judge(answer: float) -> str | None:
        if math.isclose(answer, wanted := right() if callable(right) else right):
            return None
        way = "many" if answer > wanted else "few"
        return f"{answer:,} is too {way}. {(slips or {}).get(answer, hint)}"

    return Question("a number", (Real,), judge)


def points(right: str) -> Question:
    """Ask for a set of pairs with one parameter, under any names."""

    def judge(answer: Any) -> str | None:
        union = parsed(answer)
        if not isinstance(union, isl.UnionSet) or union.n_set() != 1:
            return "it should be one set that has points, as in [n] -> { S[i, j] : ... }"
        given, wanted = union.as_set().reset_tuple_id(), isl.Set(right)
        if (given.dim(PARAM), given.dim(SET)) != (1, 2):
            return "it should have one size and two counters, as in [n] -> { S[i, j] : ... }"
        given = given.set_dim_name(PARAM, 0, "n")
        for verb, odd in [("lacks", wanted.subtract(given)), ("should not have", given.subtract(wanted))]:
            if not (odd := odd.lower_bound_val(PARAM, 0, 1)).is_empty():
                point = odd.sample_point()
                n, i, j = (point.get_coordinate_val(*place) for place in [(PARAM, 0), (SET, 0), (SET, 1)])
                return f"with n = {n}, it {verb} the point i = {i}, j = {j}"
        return None

    return Question("a set of isl, or its text", (str, isl.BasicSet, isl.Set, isl.UnionSet), judge)


def launch(case: Callable[[], tuple[tuple[Any, ...], Any]], **limits: int) -> Question:
    """Ask for a kernel with its grid and block, and simulate it with its counters within `limits`.

    The `case` makes its arguments, and the values that it should leave in the last of them.
    """

    def judge(answer: Program) -> str | None:
        arguments, wanted = case()
        (kernel := answer.using(target="sim"))(*arguments)
        if len(wrong := np.argwhere(arguments[-1] != wanted)):
            at = tuple(wrong[0])
            return (
                f"element {wrong[0].tolist()} of the result is {arguments[-1][at]:g}, and should be "
                f"{wanted[at]:g} (wrong: {len(wrong):,} of {wanted.size:,})"
            )
        assert kernel.last_run
        counts = {name: getattr(kernel.last_run.counters, name) for name in limits}
        over = (name for name in limits if counts[name] > limits[name])
        return "; ".join(f"{name} is {counts[name]:,}, and may be at most {limits[name]:,}" for name in over)

    return Question("a kernel with its [grid, block]", (Program,), judge)
