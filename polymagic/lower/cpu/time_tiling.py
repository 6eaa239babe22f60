"""Time tiling: a loop of sweeps over the same arrays takes several steps while its data is in the cache.

Space is cut along one dimension. Each thread first runs a trapezoid, which narrows with each sweep and so
needs nothing from its neighbours. The triangles between them follow. Both are crossed at a slant. On a ring,
one more triangle stands across the seam.
"""

from __future__ import annotations

from polymagic.ir import nodes as ir
from polymagic.ir.operations import THREADS, ZERO, const, fold, named, op, product, select
from polymagic.ir.types import I64
from polymagic.lower.spread import code_for
from polymagic.lower.storage import Storage
from polymagic.machine.processor import Processor
from polymagic.schedule.footprints.box import Box
from polymagic.schedule.time_tiling import Cone
from polymagic.schedule.tree import Loop, parts
from polymagic.scop import boxes
from polymagic.scop.model import OUT

# Steps that are worth having even if their data only fits the last cache.
_FEW_STEPS = 4


def time_tiles(loop: Loop, cone: Cone, storage: Storage, processor: Processor, box: Box) -> ir.Block:
    """The code of a time loop. The tiles' height and width follow the sizes of the call."""
    time, trees = loop.member, parts(loop.child)
    steps, side, slope = box.sides[time], box.sides[cone.space], cone.slope
    setup, body, drift = list[ir.Stmt](), list[ir.Stmt](), slope * len(trees)
    first, length = side.first, side.extent
    if cone.ring:
        first, length = (named("ring", box.native.value(each)[0], setup) for each in cone.ring)
    width, height, chunk = _sizes(loop, cone, processor, box, length, setup)
    # The last trapezoid takes what is left over, or on a ring it would be too narrow for its triangles.
    tasks = named("tasks", op("max", op("floordiv", length, width), 1), setup)

    start, phase, task, at, step = (ir.Var(name, I64) for name in ("start", "phase", "task", "at", time.name))
    upright, reach, end = op("eq", phase, 0), op("mul", height, drift), op("add", first, length)

    def border(number: ir.Expr) -> ir.Expr:
        return select(op("eq", number, tasks), end, op("add", first, op("mul", number, width)))

    edge = named("edge", border(op("add", task, phase)), body)
    left, right = edge, select(upright, border(op("add", task, 1)), edge)
    if not cone.ring:  # the outer sides of the first and the last trapezoid lie beyond the data
        left = select(op("eq", op("add", task, phase), 0), op("sub", left, reach), left)
        right = select(op("eq", op("add", task, 1), tasks), op("add", right, reach), right)
    left, right = named("left", left, body), named("right", right, body)
    inside: list[ir.Stmt] = []
    for k, tree in enumerate(trees):
        shift = named("shift", op("add", op("mul", op("sub", step, start), drift), k * slope), inside)
        inward, slanted = select(upright, shift, op("neg", shift)), op("sub", at, shift)
        lows, highs = (
            [op("add", left, inward), slanted],
            [op("sub", right, inward), op("add", slanted, chunk)],
        )
        lap, own = ir.Var("lap", I64), list[ir.Stmt]()
        if cone.ring:  # a triangle goes round at most once
            half = op("floordiv", length, 2)
            lows.append(op("add", op("sub", edge, length), half))
            highs.append(op("add", edge, select(upright, length, half)))
        low, high = (
            op("sub", fold(name, ends), op("mul", lap, length) if cone.ring else 0)
            for name, ends in (("max", lows), ("min", highs))
        )
        low = named("low", fold("max", dict.fromkeys([low, first, side.first])), own)
        high = named(
            "high", fold("min", dict.fromkeys([high, *([end] if cone.ring else []), side.stop])), own
        )
        part = code_for(box, tree, storage.bodies, {time: (step, None), cone.space: (low, high)})
        own.append(ir.If(op("lt", low, high), part))
        inside += [ir.For(lap, ZERO, const(2), tuple(own), bounded=True, unroll=1)] if cone.ring else own
    through = ir.For(
        step, start, op("min", op("add", start, height), steps.stop), tuple(inside), bounded=True
    )
    across = ir.For(at, edge, op("add", right, select(upright, 0, op("mul", reach, 2))), (through,), chunk)
    count = tasks if cone.ring else op("sub", tasks, phase)
    both = ir.Tasks(task, count, (*body, *storage.private((across,))))
    return (*setup, ir.For(start, steps.first, steps.stop, (ir.For(phase, ZERO, const(2), (both,)),), height))


def _sizes(
    loop: Loop, cone: Cone, processor: Processor, box: Box, length: ir.Expr, setup: list[ir.Stmt]
) -> tuple[ir.Expr, ir.Expr, ir.Expr]:
    """A trapezoid's width and its height in steps, and how far along it each slanted pass moves."""
    steps, drift = box.sides[loop.member], cone.slope * len(parts(loop.child))
    elements = boxes.relaxed(cone.results.range())
    inner = (boxes.side(elements, d, box.native).extent for d in range(cone.axis + 1, cone.results.dim(OUT)))
    arrays = {a.storage for s in box.domains for a in s.accesses if a.index}
    points = named("points", product(op("max", extent, 1) for extent in inner), setup)
    slab = op("mul", points, sum(array.type.size for array in arrays))
    # Each thread gets a trapezoid if all its steps are worth that, and a second one if a few of them are.
    some, few = (
        op("floordiv", product([points, length, op("min", steps.extent, most)]), processor.task_work // 8)
        for most in (loop.directives.time_tile, 8)
    )
    worth = op("max", op("min", THREADS, some), op("min", op("mul", THREADS, 2), few))
    shares = op("max", op("min", worth, op("floordiv", length, 2 * drift)), 1)
    width = named("width", op("max", op("floordiv", length, shares), 2 * drift), setup)
    near, far = (
        op("floordiv", size // drift, slab)
        for size in (processor.second_cache * 3 // 4, processor.last_cache)
    )
    fitting = [
        op("max", near, op("min", far, _FEW_STEPS)),
        op("floordiv", width, 4 * drift),
        const(loop.directives.time_tile),
    ]
    height = named("height", op("max", fold("min", fitting), 1), setup)
    # A triangle that has gone round a very short ring must be crossed in one pass.
    least = select(op("lt", length, 2 * drift), 2 * drift, 1) if cone.ring else 1
    return (
        width,
        height,
        named("chunk", op("max", op("floordiv", processor.first_cache // 2, slab), least), setup),
    )
