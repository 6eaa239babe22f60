"""Copies of a call's arguments, for a run that must leave the caller's arrays as they are."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from polymagic.ir import nodes as ir
from polymagic.runtime.arguments.arrays import View
from polymagic.runtime.arguments.signature import Arguments
from polymagic.runtime.device import cuda


def _groups(arguments: Arguments) -> list[dict[ir.Array, View]]:
    """Group the overlapping arrays, and keep the groups that a call may write.

    Arrays that overlap are copied together, so that the copies overlap too. Inputs need no copy.
    """
    groups: list[dict[ir.Array, View]] = []
    for array, view in arguments.arrays.items():
        joined = [group for group in groups if any(view.overlaps(other) for other in group.values())]
        groups = [group for group in groups if all(group is not each for each in joined)]
        groups.append({array: view, **{key: value for group in joined for key, value in group.items()}})
    return [group for group in groups if not arguments.written.isdisjoint(group)]


def _span(group: Mapping[ir.Array, View]) -> tuple[int, int]:
    """The address and the size of what a group's copy takes."""
    first = min(view.first for view in group.values())
    return first, max(view.last for view in group.values()) - first


def copied_bytes(arguments: Arguments) -> int:
    return sum(_span(group)[1] for group in _groups(arguments))


def copied(arguments: Arguments) -> Arguments:
    arrays = dict(arguments.arrays)
    for group in _groups(arguments):
        first, size = _span(group)
        on_device = next(iter(group.values())).on_device
        library = cuda.cupy() if on_device else np
        memory = library.empty(size + 16, np.uint8)
        for array, view in group.items():
            old, shift = view.array, view.address - first + first % 16
            if on_device:
                new = library.ndarray(old.shape, old.dtype, memory.data + shift, old.strides)
            else:
                new = np.ndarray(old.shape, old.dtype, memory, shift, old.strides)
            new[...] = old
            arrays[array] = replace(view, array=new)
    return replace(arguments, arrays=arrays, are_copies=True)
