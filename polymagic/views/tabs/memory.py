"""Memory: the elements of a thread, a warp or a block, its tiles in shared memory, and a warp's accesses."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import islpy as isl
import numpy as np

from polymagic.ir import nodes as ir
from polymagic.machine.gpu import WARP
from polymagic.runtime.device.counters import SECTOR_BYTES
from polymagic.schedule.footprints.buffers import Buffer
from polymagic.scop.budget import GaveUp
from polymagic.scop.model import Statement
from polymagic.views import page
from polymagic.views.draw.canvas import WIDTH, Canvas, Cells
from polymagic.views.model import traffic
from polymagic.views.model.context import TabContext
from polymagic.views.model.focus import element_name, short
from polymagic.views.model.points import Mask, Membership, Point, around, bounds, least, mesh, pinned
from polymagic.views.model.threads import Thread

_MOST_ARRAYS, _MOST_REQUESTS = 9, 14
# In pixels: the labels to a panel's left, its longest side among three panels and among fewer, and a cell.
_GUTTER, _SIDE, _LONGER_SIDE, _LARGEST_CELL = 44, 244, 384, 16
# The most rows and columns of an array that are drawn. With half the rows, there may be twice the columns.
_MOST_CELLS = 72
_TIMES = " \N{MULTIPLICATION SIGN} "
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
    arrays = [
        a
        for a in context.region_plan.arrays
        if a not in context.region_plan.scop.private and _elements(context, a, block)
    ]
    if not arrays:
        raise GaveUp("this block touches no array")
    canvas.heading(0, 12, f"The elements of {who}")
    flow, side = _Flow(24), _SIDE if len(arrays) > 2 else _LONGER_SIDE
    cut = [
        _array(canvas, context, array, (block, own, iteration), flow, side) for array in arrays[:_MOST_ARRAYS]
    ]
    canvas.key(f"the rest of {'the block' if thread else 'the loops'}", "box", "tint")
    caption = [context.sizes_note(of_arrays=True), "Large arrays are drawn in part." if any(cut) else ""]
    caption += (
        [f"{len(arrays) - _MOST_ARRAYS} more arrays are left out."] if len(arrays) > _MOST_ARRAYS else []
    )
    top = flow.bottom + 20
    if thread:
        top = _requests(canvas, context, thread, _tiles(canvas, context, thread, top))
        caption.append("Sectors and banks are modelled, for arrays that start on a sector.")
    return canvas.picture("memory", top, *caption)


class _Flow:
    """Puts panels side by side, and starts a new row when one is full."""

    def __init__(self, top: float) -> None:
        self._left, self._top, self.bottom = 0.0, top, top

    def panel(
        self, canvas: Canvas, name: str, note: str, shape: tuple[int, int], width: float, height: float
    ) -> Cells:
        """Make room for a grid of cells under a title and a line for labels, and return the grid."""
        room = _GUTTER + max(shape[1] * width, 8 * len(name) + 10 + 6.2 * len(note))
        if self._left and self._left + room > WIDTH:
            self._left, self._top = 0, self.bottom + 10
        cells = Cells(self._left + _GUTTER, self._top + 46, width, height, shape)
        canvas.text(cells.x, self._top + 16, name, font="mono", size=13)
        canvas.text(cells.x + 8 * len(name) + 10, self._top + 16, note, colour="muted", size=11)
        self._left, self.bottom = self._left + room + 4, max(self.bottom, cells.bottom)
        return cells


def _who(thread: Thread, scope: str) -> str:
    block = f"block {short(thread.block, thread.kernel)}"
    parts = {
        "thread": f"thread {short(thread.index, thread.kernel)} of ",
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


@dataclass(frozen=True)
class _Part:
    """The part of an array that is drawn, with its `leading` subscripts fixed.

    A `line` is folded, and starts anew at `rows`.
    """

    leading: Point
    rows: range
    columns: range
    line: range | None

    def mask(self, elements: isl.Set | None) -> Mask:
        down, across = mesh([self.rows, self.columns])
        if elements is None:
            return np.zeros((len(self.rows), len(self.columns)), bool)
        if self.line is None:
            return Membership(elements)([*self.leading, down, across], {})
        return Membership(elements)([down + across], {}) & self.exists

    @property
    def exists(self) -> Mask:
        places = sum(mesh([self.rows, self.columns]))
        return np.asarray(places < (self.line.stop if self.line else np.inf))


def _part(whole: Sequence[range], block: isl.Set, centre: Point) -> _Part:
    """Choose what to draw of an array: what the block uses and a margin, or what fits around one element."""
    used = bounds(block)
    if len(whole) == 1:
        fold = 64 if len(used[0]) > 512 else 32
        lines = range(whole[0].start // fold, -(-whole[0].stop // fold))
        own = range(max(lines.start, used[0].start // fold - 1), min(lines.stop, used[0].stop // fold + 2))
        shown = around(
            centre[0] // fold, _MOST_CELLS, lines if len(lines) <= 16 or centre[0] // fold not in own else own
        )
        columns = range(fold if len(lines) > 1 else whole[0].stop - lines.start * fold)
        return _Part((), range(shown.start * fold, shown.stop * fold, fold), columns, whole[0])
    sides: list[range] = []
    for side, own, middle in list(zip(whole, used, centre, strict=True))[-2:]:
        room = around((own.start + own.stop) // 2, max(len(own) + 8, 16), side)
        most = _MOST_CELLS * (2 if sides and len(sides[0]) <= _MOST_CELLS // 2 else 1)
        sides.append(around(middle, most, room if middle in room else side))
    return _Part(centre[:-2], sides[0], sides[1], None)


def _array(
    canvas: Canvas,
    context: TabContext,
    array: ir.Array,
    levels: Sequence[Instances],
    flow: _Flow,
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
    part = _part(whole, everything, centre)
    shape = len(part.rows), len(part.columns)
    pitch = min(_LARGEST_CELL, side / shape[1], min(side, 300) / shape[0])
    title = element_name(array, part.leading) + ("[·][·]" if part.leading else "")
    size = f"{_TIMES.join(str(len(each)) for each in whole)}, {array.type.dtype}"
    size = size if traffic.declared_shape(context, array) else f"at least {size}"
    cells = flow.panel(canvas, title, size, shape, pitch, pitch)
    canvas.shapes(cells.filled(part.exists), "wash")
    canvas.shapes(cells.filled(part.mask(_elements(context, array, block, exact=True))), "tint")
    reads, writes = (part.mask(_elements(context, array, own, write, True)) for write in (False, True))
    if (unknown := part.mask(_elements(context, array, own, exact=False))).any():
        canvas.shapes(cells.filled(unknown), "hatch")
        canvas.key("any, as the data decide", "box", "hatch")
    _uses(canvas, cells, reads, writes)
    canvas.shapes(cells.rules() if pitch >= 4.5 else [], stroke="paper", width=0.6)
    canvas.shapes(cells.borders(part.exists - 1), stroke="faint")
    marked = pinned(isl.Set.universe(everything.get_space()), element) if element else None
    marks = part.mask(_elements(context, array, iteration, exact=True) if marked is None else marked)
    if marks.any():
        canvas.shapes(cells.filled(marks, least=6), stroke="ink", width=1.6)
        canvas.key("the selected element" if element else "of the selected iteration", "outline", "ink")
    cells.ticks(
        canvas,
        part.rows,
        [f"+{k}" for k in part.columns] if part.line and len(part.rows) > 1 else part.columns,
    )
    number, still = context.region_plan.arrays.index(array), (0,) * (1 + len(part.leading))
    if part.line:
        canvas.target(cells, "element", array.name, (number, part.rows.start), (0, 1), (0, part.rows.step))
    else:
        first = number, *part.leading, part.rows.start, part.columns.start
        canvas.target(cells, "element", array.name, first, (*still, 0, 1), (*still, 1, 0))
    return math.prod(shape) < math.prod(map(len, whole))


def _uses(canvas: Canvas, cells: Cells, reads: Mask, writes: Mask) -> None:
    masks = {"read": reads & ~writes, "write": writes & ~reads, "both": reads & writes}
    for (colour, mask), label in zip(masks.items(), ("read", "written", "read and written"), strict=True):
        if mask.any():
            canvas.shapes(cells.filled(mask), colour)
            canvas.key(label, "box", colour)


def _tiles(canvas: Canvas, context: TabContext, thread: Thread, top: float) -> float:
    if not (buffers := traffic.buffers(thread.kernel)[:_MOST_ARRAYS]):
        return top
    canvas.heading(0, top + 10, "The tiles in shared memory of a full block, as they are laid out")
    flow = _Flow(top + 18)
    for buffer in buffers:
        _tile(canvas, context, thread, buffer, flow)
    return flow.bottom + 20


def _tile(canvas: Canvas, context: TabContext, thread: Thread, buffer: Buffer, flow: _Flow) -> None:
    length = buffer.extents[buffer.inner]
    rows, across = math.prod(buffer.extents) // length, length + buffer.padding
    real = np.broadcast_to(np.arange(across) < length, (rows, across)).ravel()
    is_folded = rows == 1 and across > _MOST_CELLS
    shape = (-(-across // 64), 64) if is_folded else (rows, across)

    def laid_out(mask: Mask) -> Mask:
        return np.pad(mask, (0, math.prod(shape) - mask.size)).reshape(shape)

    size = (f"{rows}{_TIMES}" if rows > 1 else "") + (
        f"({length} + {buffer.padding})" if buffer.padding else str(length)
    )
    size += ", transposed" if buffer.inner < len(buffer.extents) - 1 and buffer.extents[-1] > 1 else ""
    width = min(10, _LONGER_SIDE / shape[1])
    cells = flow.panel(
        canvas, f"{buffer.group.array.name}_tile", size, shape, width, min(max(5, width), 200 / shape[0])
    )
    canvas.shapes(cells.filled(laid_out(real)), "tint")
    canvas.shapes(cells.filled(laid_out(~real)), "reuse")
    reads, writes = (
        traffic.used_cells(context, thread, buffer, write)[: real.size] for write in (False, True)
    )
    _uses(canvas, cells, laid_out(reads), laid_out(writes))
    if buffer.padding:
        canvas.key("padding", "box", "reuse")
    canvas.shapes(cells.rules() if min(cells.width, cells.height) >= 4.5 else [], stroke="paper", width=0.6)
    cells.ticks(canvas, range(0, across, 64) if is_folded else range(rows), range(shape[1]))


def _requests(canvas: Canvas, context: TabContext, thread: Thread, top: float) -> float:
    found = traffic.requests(context, thread)
    if not found:
        return top
    canvas.heading(
        0, top + 10, f"One access by each lane of warp {thread.number // WARP}: its sector, or its bank"
    )
    top += 44
    for number, request in enumerate(found[:_MOST_REQUESTS]):
        cells = Cells(200, top + 23 * number, 15.5, 17, (1, WARP))
        middle, is_shared = cells.y + cells.height / 2, request.memory == "shared"
        cells.ticks(canvas, (), range(WARP) if number == 0 else ())
        name = request.reference if len(request.reference) <= 21 else request.reference[:20] + "…"
        canvas.text(0, middle, request.verb, colour="muted", size=11)
        canvas.text(38, middle, name, font="mono", size=12)
        places = np.array([[request.places.get(lane, -1) for lane in range(WARP)]])
        canvas.shapes([cells.frame], "hatch" if request.cost is None else "wash", "faint")
        canvas.shapes(cells.filled(places >= 0), "helper" if is_shared else "tint")
        canvas.shapes(cells.borders(places), stroke="muted", width=0.8)
        starts = np.flatnonzero(np.diff(places[0], prepend=-2, append=-2))
        for start, stop in zip(starts[:-1].tolist(), starts[1:].tolist(), strict=True):
            label = str(places[0, start]) if places[0, start] >= 0 else ""
            canvas.text(cells.place(0, (start + stop) / 2)[0], middle, label, "middle", size=8.5)
        canvas.text(cells.right + 10, middle, _cost(request), size=11)
        if context.state.scope == "thread":
            canvas.shapes([cells.box(0, thread.number % WARP)], stroke="ink", width=1.4)
    top += 23 * len(found[:_MOST_REQUESTS])
    if len(found) > _MOST_REQUESTS:
        canvas.text(
            0, (top := top + 18) - 10, f"and {len(found) - _MOST_REQUESTS} more", colour="muted", size=11
        )
    return top + 4


def _cost(request: traffic.Request) -> str:
    if request.cost is None:
        return "global: the data decide"
    plural = "s" if request.cost != 1 else ""
    if request.memory == "shared":
        return f"shared: {request.cost or 'no'} bank conflict{plural}"
    used = request.bytes / max(1, request.cost * SECTOR_BYTES)
    return f"global: {request.cost} sector{plural}, {used:.0%} used"
