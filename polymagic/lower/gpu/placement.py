"""What the plan and the explorer are told of each kernel."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from polymagic.ir import nodes as ir
from polymagic.lower.gpu.tiles.code import Tile
from polymagic.lower.regions import Lowered
from polymagic.machine.gpu import Dim3
from polymagic.schedule.tiling import Tiling
from polymagic.schedule.tree import Member
from polymagic.scop.model import Statement
from polymagic.scop.regions import Region


@dataclass(frozen=True, eq=False)
class Placement:
    """Which thread of which launch runs each instance.

    A launch is one iteration of the `outer` loops. Those of `axes` are on x, y and z, counted from their
    least value in that launch, which is rounded down as `origins` says. With a `tile`, a thread may have
    several iterations. Blocks stride past `most_blocks`, which is None unless the axes decide the threads.

    A kernel of the step `map` has no axes, and lists where its `directed` loops are. `sketch` does the
    kernel's work with no tiles, for the cost model to count.
    """

    kernel: str
    region: Region
    statements: tuple[Statement, ...]
    outer: tuple[Member, ...]
    axes: tuple[tuple[Member, ...], ...]
    block: Dim3
    sketch: ir.Block
    directed: Mapping[ir.SourceLoop, str] = field(default_factory=dict)
    tile: Tile | None = None
    origins: Mapping[Member, int] = field(default_factory=dict)
    most_blocks: ir.Expr | None = None

    @property
    def tiling(self) -> Tiling | None:
        return self.tile.tiling if self.tile else None


@dataclass
class LoweredKernels(Lowered):
    placements: list[Placement] = field(default_factory=list)
