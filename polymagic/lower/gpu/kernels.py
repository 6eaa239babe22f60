"""Turns the outermost parallel bands into kernels, and what is left between them into serial ones."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from polymagic.errors import ScheduleError
from polymagic.ir import nodes as ir
from polymagic.ir.operations import TRUE, all_of, const, op, product
from polymagic.ir.structure import when
from polymagic.ir.types import BOOL
from polymagic.lower.gpu.drafts import Draft, Drafter, has_loops
from polymagic.lower.gpu.grid import (
    BLOCK,
    MOST_BLOCKS,
    Dim3,
    Grid,
    Limits,
)
from polymagic.lower.gpu.reductions import REDUCING_BLOCKS, Gathering
from polymagic.lower.gpu.scratch import Scratch
from polymagic.lower.gpu.tiles.tiling import Tiling
from polymagic.lower.gpu.versions import with_versions
from polymagic.lower.spread import Spread, hand_off
from polymagic.lower.tiles.space import Untileable
from polymagic.lower.totals import Totals
from polymagic.schedule.parallelism import expose, has_parallelism, is_parallel, wave
from polymagic.schedule.tree import Band, Row, Sequence, Tree, members, sequence
from polymagic.scop.model import Statement
from polymagic.scop.regions import Region


@dataclass(frozen=True, eq=False)
class Placement:
    """Which thread of which launch runs each instance. A launch is one iteration of the `outer`
    rows; the rows of `axes` are on x, y and z, counted from their least value in that launch.
    With a `tiling`, that value is rounded down as `origins` says, and a thread has several iterations.

    A kernel that follows the source's own mapping has no rows, and lists its `directed` loops.
    `sketch` does the kernel's work with no tiles, for the cost model to count.
    There is a `draft` if the rows decide the threads, which then stride past `most_blocks`.
    """

    kernel: str
    region: Region
    statements: tuple[Statement, ...]
    outer: tuple[Row, ...]
    axes: tuple[tuple[Row, ...], ...]
    block: Dim3
    sketch: ir.Block
    directed: tuple[ir.SourceLoop, ...] = ()
    tiling: Tiling | None = None
    origins: Mapping[Row, int] = field(default_factory=dict)
    draft: Draft | None = None
    most_blocks: ir.Expr | None = None


class Kernels:
    """The kernels of one region, of which `earlier` regions have so many.

    If they are `plain`, a thread has one iteration. They read the `eager` arrays before the source would.
    """

    def __init__(self, region: Region, drafter: Drafter, plain: bool, earlier: int) -> None:
        self._region, self._drafter, self._plain, self._earlier = region, drafter, plain, earlier
        self._storage, self._limits = drafter.storage, drafter.limits
        self.placements: list[Placement] = []
        self.eager: set[ir.Array] = set()

    def host(self, tree: Tree, outer: tuple[Row, ...]) -> Tree:
        """The tree that the host runs."""
        if not has_parallelism(tree):
            return hand_off(members(tree), outer, (), lambda spread: self._launch(Band((), tree), spread))
        if isinstance(tree, Sequence):
            parts: list[Tree] = []
            for spread, group in itertools.groupby(tree.parts, has_parallelism):
                run = list(group)
                parts += run if spread else [sequence(run)]
            return sequence(self.host(part, outer) for part in parts)
        assert isinstance(tree, Band)
        if is_parallel(tree):
            rows = [row for row in tree.rows if row.is_free]
            inside = replace(tree, rows=tuple(row for row in tree.rows if not row.is_free))
            return hand_off(members(tree), outer, rows, lambda spread: self._launch(inside, spread))
        if not has_parallelism(tree.child):
            exposed = expose(tree)
            if exposed.rows[0] not in tree.rows and not self._plain:
                with contextlib.suppress(Untileable):
                    return self._wavefront(tree, outer)
            tree = exposed
        loops = tuple(replace(row, atomic=True) for row in tree.rows)
        return Band(loops, self.host(tree.child, (*outer, *loops)))

    def _wavefront(self, band: Band, outer: tuple[Row, ...]) -> Tree:
        """A launch for each diagonal of tiles."""
        statements = members(band)
        trial = Spread.trial(statements, outer, self._region.scop.parameters.native())
        sizes = self._drafter.wavefront_tile(band, trial, len(outer))[1].sizes
        tiles = [row.tiles(size) for row, size in sizes.items()]
        front = replace(wave(tiles, statements), atomic=True)

        def write(spread: Spread) -> ir.Block:
            draft, sketch = self._drafter.wavefront(band, spread)
            return self._finished(band, spread, draft, sketch, Gathering(Totals({}, self._storage, ())))

        return Band((front,), hand_off(statements, (*outer, front), tiles[1:], write, shear=False))

    def _launch(self, band: Band, spread: Spread) -> ir.Block:
        drafter = self._drafter
        points = drafter.points(band, spread, self._storage.bodies)
        sketch = Grid(points.axes, points.takes, self._limits).around(points.body)
        totals = Totals(band.reductions, self._storage, sketch)
        gathering = Gathering(totals, product(each.count for axis in points.axes for each in axis))
        if band.reductions:
            points = drafter.points(band, spread, totals.bodies)
        if gathering.copies:
            draft = drafter.by_workers(points, gathering.copies)
            sketch = Grid(draft.axes, draft.takes, self._limits).around(draft.body)
        elif Scratch(points.body).arrays:
            draft = drafter.widened(points, self._limits.warp, bool(band.reductions))
        else:
            threads = BLOCK // 2 if has_loops(band) and len(points.axes) == 1 else BLOCK
            draft = drafter.widened(points, threads, bool(band.reductions))
            if not self._plain:
                with contextlib.suppress(Untileable):
                    draft = drafter.tiles(
                        band, spread, points.rows, totals, self._limits.shared_bytes - gathering.bytes
                    )
        _check_sizes(draft, bool(band.reductions), self._limits)
        return self._finished(band, spread, draft, sketch, gathering)

    def _finished(
        self, band: Band, spread: Spread, draft: Draft, sketch: ir.Block, gathering: Gathering
    ) -> ir.Block:
        """The host's code for a kernel: its grid, its memory, its switches, and its launches."""
        name, tile, scratch = f"kernel{self._earlier + len(self.placements)}", draft.tile, Scratch(draft.body)
        rows, own, tiling = tuple(map(tuple, draft.rows)), tuple(members(band)), tile.tiling if tile else None
        self.placements.append(
            Placement(
                name, self._region, own, spread.outer, rows, draft.block, sketch, (), tiling, draft.origins
            )
        )
        self.eager |= tile.eager if tile else set()
        most = const(REDUCING_BLOCKS if band.reductions else MOST_BLOCKS)
        grid = Grid(draft.axes, draft.takes, self._limits, allowed := scratch.most_blocks(most, draft.block))
        if not gathering.copies:
            self.placements[-1] = replace(self.placements[-1], draft=draft, most_blocks=allowed)
        code = [*(gathering.copies.setup if gathering.copies else ()), *grid.setup]
        narrow, shared = ir.Var("narrow", BOOL), list(tile.shared if tile else ())
        covers = None if band.reductions or scratch.arrays else grid.covers
        # Before a block takes another tile, all its threads must be done with the buffers.
        again = when(op("not", narrow) if covers else TRUE, (ir.Barrier(),) * bool(shared))
        body = gathering.around(grid.around((*draft.body, *again)), grid.sides, draft.block, code, shared)
        body = scratch.sliced(body, grid.sides, draft.block, code)
        launch = ir.Launch(name, grid.sides, draft.block, body, tuple(shared))
        aligned = {tile.aligned: all_of(dict.fromkeys(tile.alignments))} if tile else {}
        code += (launch,) if self._plain or not draft.axes else with_versions(launch, covers, narrow, aligned)
        return (*code, *gathering.second(f"{name}_totals", grid.sides))


def _check_sizes(draft: Draft, reduces: bool, limits: Limits) -> None:
    """Those that the user asked for."""
    if reduces and math.prod(draft.block) % limits.warp:
        raise ScheduleError(f"the block of a reduction must have a multiple of {limits.warp} threads")
    for side, axis in zip(draft.block, draft.rows, strict=False):
        row = axis[-1]
        if (row.wish.points > 1 and not draft.tile) or row.wish.threads not in (0, side):
            raise ScheduleError(
                f"loop {row.name} cannot have those sizes on a GPU: its kernel is plain, or has a private "
                "array, a scattered total or inner loops that cannot be cut into strips"
            )
