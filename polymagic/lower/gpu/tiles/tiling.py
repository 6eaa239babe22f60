"""How the iterations of a block's tile are dealt to its threads."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Poly
from polymagic.ir.types import I64
from polymagic.schedule.tree import Row

WARP = 32
VECTOR_BYTES = 16

# For each row of a tiling, which of a thread's iterations along it.
Point = tuple[int, ...]


def vector_width(run: int, size: int) -> int:
    """How many of some adjacent elements of this size one instruction moves: always a power of two."""
    return 1 << min(run, VECTOR_BYTES // size).bit_length() - 1


@dataclass(frozen=True)
class Share:
    """Along one row, each of some `threads` has some `points`, of which a `run` are adjacent."""

    threads: int
    points: int = 1
    run: int = 1

    @property
    def size(self) -> int:
        return self.threads * self.points

    def offset(self, point: int) -> int:
        """How far one of a thread's iterations is from its first."""
        return point // self.run * self.run * self.threads + point % self.run

    def owner(self, offset: int) -> int:
        return offset // self.run % self.threads


@dataclass(frozen=True, eq=False)
class Tiling:
    """`shares` are for x, y and z in turn. Along x a block may have more threads than its share, the
    `helpers`, which only copy. A tiling that is `packed` has runs only where the arrays are aligned."""

    shares: Mapping[Row, Share]
    helpers: int = 0
    packed: bool = False

    @property
    def block(self) -> tuple[int, int, int]:
        x, y, z = (*(share.threads for share in self.shares.values()), 1, 1)[:3]
        return x + self.helpers, y, z

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @functools.cached_property
    def points(self) -> list[Point]:
        """With x changing fastest."""
        ranges = (range(share.points) for share in reversed(list(self.shares.values())))
        return [point[::-1] for point in itertools.product(*ranges)]

    @property
    def sizes(self) -> dict[Row, int]:
        return {row: share.size for row, share in self.shares.items()}

    def thread(self, row: Row) -> Poly:
        d = list(self.shares).index(row)
        return Poly.of(ir.Op(f"thread.{'xyz'[d]}", (), I64)) if self.shares[row].threads > 1 else Poly()

    @property
    def number(self) -> ir.Expr:
        """A thread's place in its block."""
        x, y, z = (
            Poly.of(ir.Op(f"thread.{d}", (), I64)) * (n > 1) for d, n in zip("xyz", self.block, strict=True)
        )
        return (x + (y + z * self.block[1]) * self.block[0]).expr()

    def lanes(self) -> dict[Row, NDArray[np.int64]]:
        """Where in the tile each thread of the first warp starts."""
        lanes, result = np.arange(min(WARP, math.prod(s.threads for s in self.shares.values()))), {}
        for row, share in self.shares.items():
            result[row], lanes = lanes % share.threads * share.run, lanes // share.threads
        return result
