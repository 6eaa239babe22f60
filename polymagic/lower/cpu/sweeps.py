"""Tiles in time: a loop of sweeps over the same arrays takes several steps while its data is in the cache.

Space is cut along one dimension. Each thread first runs a trapezoid, which narrows with each sweep and so
needs nothing from its neighbours. The triangles between them follow. Both are crossed at a slant.
"""

from __future__ import annotations

from collections.abc import Mapping
from collections.abc import Sequence as Seq
from dataclasses import dataclass

import islpy as isl

from polymagic.ir import nodes as ir
from polymagic.ir.operations import ZERO, ceil_div, const, fold, named, op, product, select
from polymagic.ir.types import I64
from polymagic.lower.cpu.processor import TASK_WORK, THREADS, Processor
from polymagic.lower.host import Storage
from polymagic.lower.spread import Spread
from polymagic.schedule.tree import Band, Row, Sequence, Tree, bands, members
from polymagic.scop import boxes
from polymagic.scop.affine import number
from polymagic.scop.model import OUT, Statement

_STEEPEST, _MOST_STEPS, _NARROWEST = 8, 64, 64
# Steps that are worth having even if their data only fits the last cache, and a core's share of that.
_FEW_STEPS, _LAST_CACHE = 4, 4 << 20


@dataclass(frozen=True)
class Sweeps:
    """The `parts` of one step of `time`. A dependence moves along `space` by at most `slope` for each sweep
    that it spans. `results` has what the deepest statement writes, and `axis` is the dimension of `space`."""

    time: Row
    space: Row
    parts: Seq[Tree]
    slope: int
    results: isl.Map
    axis: int


def find(band: Band) -> Sweeps | None:
    """An instance is where the element is that it writes."""
    parts = band.child.parts if isinstance(band.child, Sequence) else (band.child,)
    results = {s: found for s in members(band) if (found := _result(s)) is not None}
    if (
        len(band.rows) > 1
        or any(each.reductions for each in bands(band))
        or len(results) < len(members(band))
    ):
        return None
    (time,), deepest = band.rows, max(results, key=lambda s: len(s.loops))
    main = results[deepest]
    # The first dimension that one sweep goes along, counted from the end.
    gaps = main.reverse().apply_range(time.of[deepest].eq_map(time.of[deepest])).apply_range(main).deltas()
    long = (d for d in range(main.dim(OUT)) if not gaps.dim_max_val(d).lt(number(_NARROWEST)))
    if (axis := next(long, None)) is None or any(
        each.dim(OUT) < main.dim(OUT) - axis for each in results.values()
    ):
        return None
    space = Row("x", {s: each.dim_min(each.dim(OUT) - main.dim(OUT) + axis) for s, each in results.items()})
    count = {
        s: time.of[s].scale_val(number(len(parts))).add_constant_val(number(k))
        for k, part in enumerate(parts)
        for s in members(part)
    }
    for slope in range(1, _STEEPEST + 1):
        if all(_within_cone(band, space, count, sign * slope) for sign in (1, -1)):
            return Sweeps(time, space, parts, slope, main, axis)
    return None


def _result(statement: Statement) -> isl.Map | None:
    writes = (
        a for a in statement.accesses if a.write and a.index and a.exact and a.counters == statement.counters
    )
    whole = (a.relation for a in writes if statement.domain.is_subset(a.relation.domain()))
    return next(whole, None)


def _within_cone(band: Band, space: Row, count: Mapping[Statement, isl.PwAff], slope: int) -> bool:
    sign = number(1 if slope > 0 else -1)
    edge = {s: f.scale_val(number(abs(slope))).add(space.of[s].scale_val(sign)) for s, f in count.items()}
    return all(d.relation.is_disjoint(edge[d.source].gt_map(edge[d.sink])) for d in band.dependences)


def code(
    sweeps: Sweeps, trees: Seq[Tree], spread: Spread, storage: Storage, processor: Processor
) -> ir.Block:
    """`trees` are the parts as one core runs them, and `spread` has the rows of time and space."""
    steps, side, slope = spread.sides[sweeps.time], spread.sides[sweeps.space], sweeps.slope
    setup, body = list[ir.Stmt](), list[ir.Stmt]()
    elements = boxes.relaxed(sweeps.results.range())
    inner = (
        boxes.side(elements, d, spread.native).extent for d in range(sweeps.axis + 1, sweeps.results.dim(OUT))
    )
    arrays = {a.storage for s in spread.domains for a in s.accesses if a.index}
    points = named("points", product(op("max", extent, 1) for extent in inner), setup)
    slab, drift = op("mul", points, sum(array.type.size for array in arrays)), slope * len(trees)
    worth = op("floordiv", product([points, side.extent, op("min", steps.extent, 8)]), TASK_WORK // 8)
    shares = op("max", fold("min", [op("mul", THREADS, 2), worth, op("floordiv", side.extent, 2 * drift)]), 1)
    width = named("width", op("max", ceil_div(side.extent, shares), 2 * drift), setup)
    tasks = named("tasks", ceil_div(side.extent, width), setup)
    near, far = (
        op("floordiv", size // drift, slab) for size in (processor.second_cache * 3 // 4, _LAST_CACHE)
    )
    fitting = [
        op("max", near, op("min", far, _FEW_STEPS)),
        op("floordiv", width, 4 * drift),
        const(_MOST_STEPS),
    ]
    height = named("height", op("max", fold("min", fitting), 1), setup)
    chunk = named("chunk", op("max", op("floordiv", processor.first_cache // 2, slab), 1), setup)

    start, phase, task, at, step = (
        ir.Var(name, I64) for name in ("start", "phase", "task", "at", sweeps.time.name)
    )
    upright, reach = op("eq", phase, 0), op("mul", height, drift)
    edge = named("edge", op("add", side.first, op("mul", op("add", task, phase), width)), body)
    # The outer sides of the first and the last trapezoid lie beyond the data.
    left = named("left", select(op("eq", op("add", task, phase), 0), op("sub", edge, reach), edge), body)
    beyond = op("add", width, select(op("eq", op("add", task, 1), tasks), reach, 0))
    right = named("right", op("add", edge, select(upright, beyond, 0)), body)
    inside: list[ir.Stmt] = []
    for k, tree in enumerate(trees):
        shift = named("shift", op("add", op("mul", op("sub", step, start), drift), k * slope), inside)
        inward, slanted = select(upright, shift, op("neg", shift)), op("sub", at, shift)
        low = named("low", fold("max", [op("add", left, inward), slanted, side.first]), inside)
        high = named(
            "high", fold("min", [op("sub", right, inward), op("add", slanted, chunk), side.stop]), inside
        )
        part = spread.code(tree, storage.bodies, {sweeps.time: (step, None), sweeps.space: (low, high)})
        inside.append(ir.If(op("lt", low, high), part))
    through = ir.For(
        step, start, op("min", op("add", start, height), steps.stop), tuple(inside), bounded=True
    )
    across = ir.For(at, edge, op("add", right, select(upright, 0, op("mul", reach, 2))), (through,), chunk)
    both = ir.Tasks(task, op("sub", tasks, phase), (*body, *storage.private((across,)), across))
    return (*setup, ir.For(start, steps.first, steps.stop, (ir.For(phase, ZERO, const(2), (both,)),), height))
