"""What the plan and the explorer are told of each kernel."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field

from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE
from polymagic.lower.gpu.tiles.code import Tile
from polymagic.lower.regions import Lowered
from polymagic.machine.gpu import Dim3
from polymagic.schedule.tiling import Tiling
from polymagic.schedule.tree import Member
from polymagic.scop.model import Statement
from polymagic.scop.regions import Region


@dataclass(frozen=True)
class Lanes:
    """The `count` threads of a team, which share out some `loops`. `member` gives each instance's thread."""

    member: Member
    count: int
    loops: tuple[Member, ...]


@dataclass(frozen=True, eq=False)
class Placement:
    """Which thread of which launch runs each instance.

    A launch is one iteration of the `outer` loops. Those of `axes` are on x, y and z, counted from their
    least value in that launch, which is rounded down as `origins` says. With a `tile`, a thread may have
    several iterations. Blocks stride past `most_blocks`, which is None unless the axes decide the threads.

    A kernel of the step `map` has no axes, and lists where its `directed` loops are. `sketch` does the
    kernel's work with no tiles, for the cost model to count.

    If a kernel has `lanes`, a team runs each iteration of its axes, and a block may have several teams. A
    kernel is launched where its `condition` holds of the sizes and of the host's `counters`. One that
    `is_alternative` then stands in for the usual ones of its statements.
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
    lanes: Lanes | None = None
    condition: ir.Expr = TRUE
    counters: tuple[ir.Expr, ...] = ()
    is_alternative: bool = False

    @property
    def tiling(self) -> Tiling | None:
        return self.tile.tiling if self.tile else None

    def places(self) -> list[tuple[str, Member]]:
        """Each loop that blocks or threads share, with its place, such as "thread x"."""
        if self.lanes is None:
            return [
                (f"thread {name}", each)
                for name, axis in zip("xyz", self.axes, strict=False)
                for each in axis
            ]
        rows, lanes = ("block x", "thread x") if self.block[1] == 1 else ("thread x", "thread y")
        return [
            *((rows, each) for axis in self.axes for each in axis),
            *((lanes, each) for each in self.lanes.loops),
        ]


def in_use(placements: Sequence[Placement], launched: Container[str]) -> list[Placement]:
    """The kernels that are `launched`, and the usual ones for which no alternative is."""
    replaced = {
        s for each in placements if each.is_alternative and each.kernel in launched for s in each.statements
    }
    return [
        each
        for each in placements
        if each.kernel in launched or (not each.is_alternative and replaced.isdisjoint(each.statements))
    ]


@dataclass
class LoweredKernels(Lowered):
    placements: list[Placement] = field(default_factory=list)
