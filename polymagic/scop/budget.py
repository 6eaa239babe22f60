"""Limits on the work of compiling. They are counts and not times, so a source always gets the same plan.

The unit is one of isl's operations on a small set, about half a microsecond. isl counts a pivot as one
operation whatever the size of its tableau, so on harder sets an operation has a higher *price*.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import islpy as isl

EXHAUSTED = "the function as a whole ran out of its budget"
# Counts are rounded up to this, which saves probes.
_GRAIN = 256
F = TypeVar("F", bound=Callable[..., Any])


class GaveUp(Exception):
    """An analysis failed or ran out of budget. Its text completes "..., because"."""


@dataclass
class _Meter:
    left: float
    price: float

    def start(self) -> None:
        isl.DEFAULT_CONTEXT.reset_operations()
        isl.DEFAULT_CONTEXT.set_max_operations(max(1, int(self.left / self.price)))

    def stop(self) -> None:
        """Stop counting, and take isl's operations so far from what is left.

        isl does not tell its count, but refuses to allocate under any limit that the count has reached.
        """
        context = isl.DEFAULT_CONTEXT
        limit = context.get_max_operations()

        def is_above(count: int) -> bool:
            context.set_max_operations(count)
            try:
                isl.Val.zero(context)
            except isl.Error:
                return False
            return True

        try:
            count = _GRAIN * (1 + bisect.bisect(range(_GRAIN, limit, _GRAIN), False, key=is_above))
            self.left = max(1, self.left - count * self.price) if self.left and is_above(limit) else 0
        finally:
            context.set_max_operations(0)


_meters: list[_Meter] = []
_allowances = [math.inf]
_memos: list[Any] = []


def memoised(function: F) -> F:
    """Cache a function's results for the length of one allowance.

    Any longer, and the counts, and so a plan, would depend on what was compiled before.
    """
    _memos.append(functools.lru_cache(maxsize=4096)(function))
    return cast(F, _memos[-1])


@contextmanager
def allowance(work: float) -> Iterator[None]:
    """Limit what all the budgets inside may spend together, however many nests a function has."""
    for memo in _memos:
        memo.cache_clear()
    _allowances.append(work)
    try:
        yield
    finally:
        _allowances.pop()


def remaining() -> float:
    return _allowances[-1]


def charge(work: float) -> None:
    """Pay from the allowance for work outside isl that is done already."""
    _allowances[-1] -= work


def afford(work: float) -> None:
    """Pay for work outside isl that is still to do. If it is too dear, something cheaper may follow."""
    if work >= _allowances[-1]:
        raise GaveUp(EXHAUSTED)
    charge(work)


@contextmanager
def budget(work: int, what: str, price: float = 1) -> Iterator[None]:
    """Allow isl this much work, or what is left of the allowance. Budgets do not nest."""
    afford(0)
    meter = _Meter(granted := min(work, _allowances[-1]), price)
    try:
        try:
            _meters.append(meter)
            meter.start()
            yield
        finally:
            _meters.clear()
            meter.stop()
            charge(granted - meter.left)
    except Exception as error:
        # The error is no guide: its text is that of whichever function noticed last, and some give None.
        if not meter.left:
            raise GaveUp(f"{what} ran out of its budget" if granted == work else EXHAUSTED) from error
        if isinstance(error, isl.Error):
            raise GaveUp(f"{what} failed in isl") from error
        raise


def raise_price(price: float) -> None:
    """Make isl's operations dearer for the rest of the running budget, whose sets have turned out harder."""
    for meter in _meters:
        if price > meter.price:
            meter.stop()
            meter.price = price
            meter.start()
