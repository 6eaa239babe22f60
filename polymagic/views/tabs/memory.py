"""Memory: the elements of a thread, a warp or a block, its tiles in shared memory, and a warp's accesses."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import islpy as isl
import numpy as np

from polymagic.ir import nodes as ir
from polymagic.machine.gpu import WARP
from polymagic.schedule.footprints.buffers import Buffer
from polymagic.scop.budget import GaveUp
from polymagic.scop.model import SET, Statement
from polymagic.views import page
from polymagic.views.draw import arrays
from polymagic.views.draw.canvas import TIMES, Canvas
from polymagic.views.model import traffic
from polymagic.views.model.context import TabContext
from polymagic.views.model.points import Mask, Point, bounds, first_few, least, pinned, short
from polymagic.views.model.threads import Thread

_MOST_PLANES = 3
Instances = Mapping[Statement, isl.Set]


def tab(context: TabContext) -> Iterator[page.Part]:
    yield page.controls(context.nest_controls())
    if context.region_plan.kernels:
        yield page.controls(context.thread_controls())
    yield picture(context)


def picture(context: TabContext) -> page.Part:
    """Draw the elements that the selected thread uses, or one iteration's if no kernel runs it."""
    canvas, focus, thread = Canvas(), context.focus, context.thread if context.region_plan.kernels else None
    iteration: Instances = {}
    if focus.iteration and focus.kind == "iteration":
        iteration = {
            focus.iteration[0]: pinned(context.sample.fix(focus.iteration[0].domain), focus.iteration[1])
        }
    if thread:
        own, block = (focus.instances(thread, scope) for scope in (context.state.scope, "block"))
        who = _who(thread, context.state.scope)
    else:
        block = {s: context.sample.fix(s.domain) for s in context.region_plan.scop.statements}
        if block[context.leader].is_empty():
            raise GaveUp("these loops have no iterations at these sizes")
        statement, point = focus.iteration or (context.leader, least(block[context.leader]) or ())
        own, who = {statement: pinned(block[statement], point)}, focus.name(statement, point)
    drawn = [
        a
        for a in context.region_plan.arrays
        if a not in context.region_plan.scop.private and _elements(context, a, block)
    ]
    if not drawn:
        raise GaveUp("this block touches no array")
    canvas.heading(0, 12, f"The elements of {who}")
    has_planes = any(len(array.shape) > 2 for array in drawn)
    flow, side = arrays.Flow(24), arrays.SIDE if len(drawn) > 2 or has_planes else arrays.LONGER_SIDE
    cut = [
        _array(canvas, context, array, (block, own, iteration), flow, side)
        for array in drawn[: arrays.MOST_ARRAYS]
    ]
    canvas.key(f"the rest of {'the block' if thread else 'the loops'}", "box", "tint")
    caption = [context.sizes_note(of_arrays=True), arrays.caption(cut, len(drawn))]
    top = flow.bottom + 20
    if thread:
        top, (warp, lane) = _tiles(canvas, context, thread, top), divmod(thread.number, WARP)
        ringed = lane if context.state.scope == "thread" else None
        top = arrays.requests(canvas, traffic.requests(context, thread), warp, ringed, top)
        caption.append("Sectors and banks are modelled, for arrays that start on a sector.")
    return canvas.picture("memory", top, *caption)


def _who(thread: Thread, scope: str) -> str:
    block = f"block {short(thread.block, len(thread.kernel.axes))}"
    parts = {
        "thread": f"thread {short(thread.index, len(thread.kernel.axes))} of ",
        "warp": f"warp {thread.number // WARP} of ",
    }
    return parts.get(scope, "") + block


def _elements(
    context: TabContext,
    array: ir.Array,
    instances: Instances,
    write: bool | None = None,
    exact: bool | None = None,
) -> isl.Set | None:
    found = [
        points.apply(context.sample.fix(access.relation))
        for statement, points in instances.items()
        for access in statement.accesses
        if access.storage is array and write in (None, access.write) and exact in (None, access.exact)
    ]
    found = [each for each in found if not each.is_empty()]
    return functools.reduce(isl.Set.union, found) if found else None


def _array(
    canvas: Canvas,
    context: TabContext,
    array: ir.Array,
    levels: Sequence[Instances],
    flow: arrays.Flow,
    side: float,
) -> bool:
    """Draw an array's panel, and return whether it shows only a part of the array."""
    block, own, iteration = levels
    whole, picked = traffic.extents(context, array), context.focus.element
    element = picked[1] if picked and picked[0] is array and len(picked[1]) == len(whole) else None
    element = element if element and all(k in own for k, own in zip(element, whole, strict=True)) else None
    nearest = (_elements(context, array, each, exact=True) for each in (iteration, own, block))
    everything = _elements(context, array, block)
    centre = element or next((least(each) for each in nearest if each is not None), None) or (0,) * len(whole)
    assert everything is not None
    size = f"{TIMES.join(str(len(each)) for each in whole)}, {array.type.dtype}"
    is_flat = len(array.shape) == 1 < len(whole)
    strides = traffic.strides_of(context, array) if is_flat else []
    size = f"in rows of {strides[-2]}, {array.type.dtype}" if is_flat else size
    size = size if is_flat or traffic.declared_shape(context, array) else f"at least {size}"
    marked = pinned(isl.Set.universe(everything.get_space()), element) if element else None
    is_read = not context.region_plan.kernels or traffic.loads(context, context.thread.kernel, array)
    used = (
        _elements(context, array, block, exact=True),
        _elements(context, array, own, False, True) if is_read else None,
        _elements(context, array, own, True, True),
        _elements(context, array, own, exact=False),
        _elements(context, array, iteration, exact=True) if marked is None else marked,
    )
    planes, more = _planes(_elements(context, array, own, exact=True), centre)
    for plane in planes:
        part = arrays.excerpt(whole, bounds(everything), (*plane, *centre[-2:]))
        uses = arrays.Uses._make((*map(part.mask, used), bool(element)))
        note = f"{size}; and other planes" if more and plane == planes[-1] else size
        part.draw(
            canvas, flow, side, context.region_plan.arrays.index(array), array.name, note, uses, strides
        )
    return len(planes) * math.prod(part.shape) < math.prod(map(len, whole))


def _planes(elements: isl.Set | None, centre: Point) -> tuple[list[Point], bool]:
    """The leading subscripts of the planes to draw, and whether some elements are in yet others."""
    if elements is None or len(centre) < 3:
        return [centre[:-2]], False
    found = first_few(elements.project_out(SET, len(centre) - 2, 2), _MOST_PLANES + 1)
    planes = list(dict.fromkeys([centre[:-2], *found]))
    return sorted(planes[:_MOST_PLANES]), len(planes) > _MOST_PLANES


def _tiles(canvas: Canvas, context: TabContext, thread: Thread, top: float) -> float:
    if not (buffers := traffic.buffers(thread.kernel)[: arrays.MOST_ARRAYS]):
        return top
    canvas.heading(0, top + 10, "The tiles in shared memory of a full block, as they are laid out")
    flow = arrays.Flow(top + 18)
    for buffer in buffers:
        _tile(canvas, context, thread, buffer, flow)
    return flow.bottom + 20


def _tile(canvas: Canvas, context: TabContext, thread: Thread, buffer: Buffer, flow: arrays.Flow) -> None:
    length = buffer.extents[buffer.inner]
    rows, across = math.prod(buffer.extents) // length, length + buffer.padding
    real = np.broadcast_to(np.arange(across) < length, (rows, across)).ravel()
    is_folded = rows == 1 and across > arrays.MOST_CELLS
    shape = (-(-across // 64), 64) if is_folded else (rows, across)

    def laid_out(mask: Mask) -> Mask:
        return np.pad(mask, (0, math.prod(shape) - mask.size)).reshape(shape)

    size = (f"{rows}{TIMES}" if rows > 1 else "") + (
        f"({length} + {buffer.padding})" if buffer.padding else str(length)
    )
    size += ", transposed" if buffer.inner < len(buffer.extents) - 1 and buffer.extents[-1] > 1 else ""
    width = min(10, arrays.LONGER_SIDE / shape[1])
    cells = flow.panel(
        canvas, f"{buffer.group.array.name}_tile", size, shape, width, min(max(5, width), 200 / shape[0])
    )
    canvas.shapes(cells.filled(laid_out(real)), "tint")
    canvas.shapes(cells.filled(laid_out(~real)), "reuse")
    reads, writes = (
        traffic.used_cells(context, thread, buffer, write)[: real.size] for write in (False, True)
    )
    arrays.shade(canvas, cells, laid_out(reads), laid_out(writes))
    if buffer.padding:
        canvas.key("padding", "box", "reuse")
    canvas.shapes(cells.rules() if min(cells.width, cells.height) >= 4.5 else [], stroke="paper", width=0.6)
    cells.ticks(canvas, range(0, across, 64) if is_folded else range(rows), range(shape[1]))
