"""Whether a contender computed what the reference did."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from polymagic.frontends.entry import is_array
from polymagic.runtime.arguments.arrays import view


@dataclass(frozen=True)
class Outcome:
    """What a call returned, and the arrays that it may have written, by the place or name of each."""

    returned: Any
    arrays: Mapping[int | str, Any]


def on_host(value: Any) -> NDArray[Any]:
    if not is_array(value) or isinstance(value, np.ndarray):
        return np.asarray(value)
    found = view("the result", value)
    return np.asarray(found.array.get() if found.on_device else found.array)


def _standard(tolerance: float | None) -> str:
    if tolerance is None:
        return "within the square root of its type's epsilon"
    return f"within {tolerance:g}" if tolerance else "exact"


def verdict(
    got: Outcome, want: Outcome, given: Mapping[Any, Any], tolerance: float | None
) -> tuple[str, str | None]:
    """Compare two outcomes, and return what was checked and where they first disagree.

    A contender may return some of the reference's outputs instead. Those that it also changed must be right.
    """
    checked, wrong = _standard(tolerance), dict[int | str, str]()
    for key, array in want.arrays.items():
        if key not in got.arrays and key not in given:
            wrong[key] = f"{_called(key)} is neither written nor returned"
        elif found := _differs(_called(key), got.arrays.get(key, given.get(key)), array, tolerance):
            wrong[key] = found
    first = next(iter(wrong.values()), None)
    if want.returned is not None:
        return checked, first or _differs("the returned value", got.returned, want.returned, tolerance)
    if got.returned is None or not first:
        return checked, first
    for key in (key for key in wrong if key in got.arrays):
        if key not in given or _differs("", got.arrays[key], given[key], 0):
            return checked, wrong[key]
    left = dict(want.arrays)
    for value in got.returned if isinstance(got.returned, tuple) and got.returned else [got.returned]:
        alike = [key for key, array in left.items() if on_host(array).size == on_host(value).size]
        found_in = {key: _differs("the returned array", value, left[key], tolerance) for key in alike}
        if not (same := [key for key in alike if not found_in[key]]):
            return checked, found_in[alike[-1]] if alike else first
        del left[same[0]]
    unseen, outputs = len(left.keys() & wrong.keys()), len(want.arrays)
    return checked + (f", in {outputs - unseen} of {outputs} outputs" if unseen else ""), None


def _called(key: int | str) -> str:
    return f"argument {key + 1}" if isinstance(key, int) else f"`{key}`"


def _differs(what: str, got: Any, want: Any, tolerance: float | None) -> str | None:
    """Say where a value differs from the wanted one, if it does.

    A tolerance is a share of the largest finite value that is wanted. All NaNs are alike.
    """
    if isinstance(want, dict) and isinstance(got, dict) and got.keys() >= want.keys():
        return next(filter(None, (_differs(f"`{k}`", got[k], v, tolerance) for k, v in want.items())), None)
    if isinstance(want, tuple | list) and isinstance(got, tuple | list) and len(got) == len(want):
        pairs = zip(got, want, strict=True)
        return next(filter(None, (_differs(what, *pair, tolerance) for pair in pairs)), None)
    if got is None or want is None or isinstance(want, dict | tuple):
        return None if got is want else f"{what} is {got!r:.40}, not {want!r:.40}"
    ours, theirs = on_host(got), on_host(want)
    if theirs.dtype.kind not in "biufc":  # an object of a program that runs in Python
        return (
            None if type(got).__name__ == type(want).__name__ else f"{what} is {got!r:.40}, not {want!r:.40}"
        )
    if ours.dtype.kind not in "biufc":
        return f"{what} is {got!r:.40}, and no number"
    if ours.shape != theirs.shape and (ours.size != theirs.size or min(ours.ndim, theirs.ndim) > 1):
        return f"{what} has the shape {ours.shape}, not {theirs.shape}"
    ours = ours.reshape(theirs.shape)
    right = ours == theirs
    if theirs.dtype.kind in "fc" and not right.all():
        share = np.sqrt(np.finfo(theirs.dtype).eps) if tolerance is None else tolerance
        with np.errstate(all="ignore"):
            allowed = share * np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            right = right | (np.abs(ours - theirs) <= allowed) | (np.isnan(ours) & np.isnan(theirs))
    if right.all():
        return None
    first = tuple(map(int, np.unravel_index(right.argmin(), right.shape)))
    where = f" in {np.sum(~right):,} of {right.size:,} elements, first at {list(first)}" if first else ""
    return f"{what} differs{where}: {ours[first]} instead of {theirs[first]}"
