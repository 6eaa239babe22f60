"""Finds the tiles in an isl schedule, so that they are mapped like those of the step `tile`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from collections.abc import Sequence as Seq

import islpy as isl

from polymagic.scop.affine import number
from polymagic.scop.model import Statement

# A loop's counter for each statement.
Counter = Mapping[Statement, isl.PwAff]


def _sizes(counter: Counter) -> Iterator[int]:
    for _, piece in (piece for function in counter.values() for piece in function.get_pieces()):
        for k in range(piece.dim(isl.dim_type.div)):
            yield int(piece.get_div(k).get_denominator_val().to_python())


def tiled_by(tiles: Counter, later: Seq[Counter]) -> tuple[int, int, Counter] | None:
    """If a counter is for the tiles of a later one: which that is, their size, and its value without them.

    isl may count tiles by their first iteration, and their points from that. Neither changes the order.
    """
    for size in map(number, dict.fromkeys(_sizes(tiles))):
        numbers = {s: f.scale_down_val(size).floor() for s, f in tiles.items()}
        is_scaled = all(numbers[s].scale_val(size).is_equal(f) for s, f in tiles.items())
        firsts = tiles if is_scaled else {s: f.scale_val(size) for s, f in tiles.items()}
        for position, points in enumerate(later):
            for whole in (points, {s: f.add(firsts[s]) for s, f in points.items()}):
                if all(
                    f.scale_down_val(size).floor().scale_val(size).is_equal(firsts[s])
                    for s, f in whole.items()
                ):
                    is_plain = not any(_sizes(whole))
                    if is_plain or whole is points:
                        return position, int(size.to_python()), whole
    return None
