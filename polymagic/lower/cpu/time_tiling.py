"""Time tiling: a loop of sweeps over the same arrays takes several steps while its data is in the cache.

Space is cut along one dimension. Each thread first runs a trapezoid, which narrows with each sweep and so
needs nothing from its neighbours. The triangles between them follow. Both are crossed at a slant.
"""

from __future__ import annotations

from polymagic.ir import nodes as ir
from polymagic.ir.operations import THREADS, ZERO, ceil_div, const, fold, named, op, product, select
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
    setup, body = list[ir.Stmt](), list[ir.Stmt]()
    elements = boxes.relaxed(cone.results.range())
    inner = (boxes.side(elements, d, box.native).extent for d in range(cone.axis + 1, cone.results.dim(OUT)))
    arrays = {a.storage for s in box.domains for a in s.accesses if a.index}
    points = named("points", product(op("max", extent, 1) for extent in inner), setup)
    slab, drift = op("mul", points, sum(array.type.size for array in arrays)), slope * len(trees)
    worth = op(
        "floordiv", product([points, side.extent, op("min", steps.extent, 8)]), processor.task_work // 8
    )
    shares = op("max", fold("min", [op("mul", THREADS, 2), worth, op("floordiv", side.extent, 2 * drift)]), 1)
    width = named("width", op("max", ceil_div(side.extent, shares), 2 * drift), setup)
    tasks = named("tasks", ceil_div(side.extent, width), setup)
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
    chunk = named("chunk", op("max", op("floordiv", processor.first_cache // 2, slab), 1), setup)

    start, phase, task, at, step = (ir.Var(name, I64) for name in ("start", "phase", "task", "at", time.name))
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
        part = code_for(box, tree, storage.bodies, {time: (step, None), cone.space: (low, high)})
        inside.append(ir.If(op("lt", low, high), part))
    through = ir.For(
        step, start, op("min", op("add", start, height), steps.stop), tuple(inside), bounded=True
    )
    across = ir.For(at, edge, op("add", right, select(upright, 0, op("mul", reach, 2))), (through,), chunk)
    both = ir.Tasks(task, op("sub", tasks, phase), (*body, *storage.private((across,))))
    return (*setup, ir.For(start, steps.first, steps.stop, (ir.For(phase, ZERO, const(2), (both,)),), height))
