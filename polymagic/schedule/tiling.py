"""How the iterations of a block's tile are dealt to its threads."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from polymagic.ir import nodes as ir
from polymagic.ir.polynomial import Poly
from polymagic.ir.types import I64
from polymagic.machine.gpu import VECTOR_BYTES, WARP
from polymagic.schedule.tree import Member

# For each loop of a tiling, which of a thread's iterations along it.
Point = tuple[int, ...]


def vector_width(run: int, size: int) -> int:
    """How many of some adjacent elements of this size one instruction moves: always a power of two."""
    return 1 << min(run, VECTOR_BYTES // size).bit_length() - 1


@dataclass(frozen=True)
class Share:
    """How one loop is dealt out: each of some `threads` has some `points`, of which a `run` are adjacent."""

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
    """The threads of a block and their iterations, with `shares` for x, y and z in turn.

    Along x a block may have more threads than its share, the `copiers`, which only copy. A tiling that is
    `packed` has runs only where the arrays are aligned. A wavefront's tile also has a `depth` along its first
    loop, whose counter follows from the diagonal.
    """

    shares: Mapping[Member, Share]
    copiers: int = 0
    packed: bool = False
    depth: int = 0

    @property
    def block(self) -> tuple[int, int, int]:
        x, y, z = (*(share.threads for share in self.shares.values()), 1, 1, 1)[:3]
        return x + self.copiers, y, z

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @functools.cached_property
    def points(self) -> list[Point]:
        """All of a thread's iterations, with x changing fastest."""
        ranges = (range(share.points) for share in reversed(list(self.shares.values())))
        return [point[::-1] for point in itertools.product(*ranges)]

    @property
    def sizes(self) -> dict[Member, int]:
        return {member: share.size for member, share in self.shares.items()}

    def halved(self) -> Tiling | None:
        """The same threads with half as many iterations along each loop that has an even number."""
        halves = {m: s.points // 2 for m, s in self.shares.items() if s.points % 2 == 0}
        shares = {
            m: Share(self.shares[m].threads, n, math.gcd(self.shares[m].run, n)) for m, n in halves.items()
        }
        return replace(self, shares={**self.shares, **shares}) if shares else None

    def thread(self, member: Member) -> Poly:
        d = list(self.shares).index(member)
        return Poly.of(ir.Op(f"thread.{'xyz'[d]}", (), I64)) if self.shares[member].threads > 1 else Poly()

    @property
    def number(self) -> ir.Expr:
        """A thread's place in its block."""
        x, y, z = (
            Poly.of(ir.Op(f"thread.{d}", (), I64)) if n > 1 else Poly()
            for d, n in zip("xyz", self.block, strict=True)
        )
        return (x + (y + z * self.block[1]) * self.block[0]).expr()

    def lanes(self) -> dict[Member, NDArray[np.int64]]:
        """Where in the tile each thread of the first warp starts."""
        lanes, result = np.arange(min(WARP, math.prod(s.threads for s in self.shares.values()))), {}
        for member, share in self.shares.items():
            result[member], lanes = lanes % share.threads * share.run, lanes // share.threads
        return result
