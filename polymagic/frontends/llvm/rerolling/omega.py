"""The quick half of Pugh's Omega test: it can tell that linear constraints have no integer solution."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping

# The factor of each variable by its number. That of `CONSTANT` is added as it is.
Row = Mapping[int, int]
CONSTANT = 0
_MOST_ROWS = 300


class _Contradiction(Exception):
    pass


def combined(*parts: tuple[int, Row]) -> Row:
    """A sum of multiples of rows."""
    total: dict[int, int] = {}
    for factor, row in parts:
        for variable, own in row.items():
            total[variable] = total.get(variable, 0) + factor * own
    return {variable: factor for variable, factor in total.items() if factor}


def has_no_solution(
    zeros: Iterable[Row], nonnegative: Iterable[Row], spend: Callable[[int], None] = lambda rows: None
) -> bool:
    """Whether it is certain that some rows cannot be zero while others are not negative.

    It tells `spend` how many rows each step leaves.
    """
    equalities, rows = list(zeros), list(nonnegative)
    try:
        while True:
            while equalities:
                equalities, rows = _without_an_equality(equalities, rows)
            equalities, rows = _tightened(rows)
            if not equalities and not 0 < len(rows) <= _MOST_ROWS:
                return False
            rows = rows if equalities else _without_a_variable(rows)
            spend(len(rows))
    except _Contradiction:
        return True


def _divisor(row: Row) -> int:
    return math.gcd(*(factor for variable, factor in row.items() if variable != CONSTANT))


def _without_an_equality(equalities: list[Row], rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """Solve the last equality for a variable, or take a step of Euclid's algorithm towards that."""
    *others, last = equalities
    divisor, constant = _divisor(last), last.get(CONSTANT, 0)
    if constant % divisor if divisor else constant:
        raise _Contradiction
    if not divisor:
        return others, rows
    last = {variable: factor // divisor for variable, factor in last.items()}
    pivot = min((v for v in last if v != CONSTANT), key=lambda variable: abs(last[variable]))
    if abs(least := last[pivot]) == 1:
        change = combined((-least, last))
    else:  # the pivot comes to stand for itself plus multiples of the others
        change = {v: -((2 * factor + least) // (2 * least)) for v, factor in last.items() if v != pivot}

    def changed(row: Row) -> Row:
        return combined((1, row), (row[pivot], change)) if pivot in row else row

    return [*map(changed, (*others, last))], [*map(changed, rows)]


def _tightened(rows: list[Row]) -> tuple[list[Row], list[Row]]:
    """The equalities that pairs of rows make, and the strongest row in each direction, rounded inwards."""
    least: dict[frozenset[tuple[int, int]], int] = {}
    for row in rows:
        divisor, constant = _divisor(row), row.get(CONSTANT, 0)
        if not divisor and constant < 0:
            raise _Contradiction
        if divisor:
            key = frozenset((v, factor // divisor) for v, factor in row.items() if v != CONSTANT)
            least[key] = min(constant // divisor, least.get(key, constant // divisor))
    kept = {key: {**dict(sorted(key)), CONSTANT: constant} for key, constant in least.items()}
    for key, constant in least.items():
        opposite = least.get(frozenset((variable, -factor) for variable, factor in key))
        if opposite is not None and constant + opposite < 0:
            raise _Contradiction
        if opposite == -constant:
            return [kept[key]], list(kept.values())
    return [], list(kept.values())


def _without_a_variable(rows: list[Row]) -> list[Row]:
    """Take a step of Fourier-Motzkin elimination, if possible one that is exact for integers."""
    factors: dict[int, tuple[list[int], list[int]]] = {}
    for row in rows:
        for variable, factor in row.items():
            if variable != CONSTANT:
                factors.setdefault(variable, ([], []))[factor < 0].append(abs(factor))

    def cost(variable: int) -> tuple[int, int]:
        lower, upper = factors[variable]
        return min(max(lower, default=1), max(upper, default=1)), len(lower) * len(upper) - len(lower + upper)

    gone = min(factors, key=cost)
    lower, upper = ([row for row in rows if sign * row.get(gone, 0) > 0] for sign in (1, -1))
    shadow = (combined((-high[gone], low), (low[gone], high)) for low in lower for high in upper)
    return [*(row for row in rows if gone not in row), *shadow]
