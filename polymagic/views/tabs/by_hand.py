"""The Grid and Memory tabs of a hand-written kernel, as the simulator saw it run."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Callable, Iterator

import numpy as np

from polymagic.machine.gpu import WARP
from polymagic.runtime.device.counters import Cost, Reference
from polymagic.runtime.sim.origins import Placed
from polymagic.views import page
from polymagic.views.draw import arrays
from polymagic.views.draw.blocks import MOST_BLOCKS, Blocks, Role
from polymagic.views.draw.canvas import TIMES, Canvas
from polymagic.views.model.observed import VERBS, BlockAccesses, ObservedKernel, Survey
from polymagic.views.model.points import Point, around, short
from polymagic.views.model.state import SCOPES, State
from polymagic.views.model.traffic import Numbers
from polymagic.views.tabs.summary import annotated

_TONES = {"load": "first", "store": "second", "atomic": "third"}
_CUT = "A block was followed only up to a fault, or as far as there was room."


class KernelContext:
    """An observed kernel and a state. The `block` and the `thread` are those chosen, or else the first."""

    def __init__(self, observed: ObservedKernel, state: State) -> None:
        self.observed, self.state, self.kernel = observed, state, state.nest or 0
        self.block = tuple(state.corner.get(side, 0) for side in "xyz")
        self.picked = state.pick.at[4] if state.pick and state.pick.kind == "thread" else None
        self.thread = self.picked or 0

    @property
    def survey(self) -> Survey:
        return self.observed.survey(self.kernel)

    @functools.cached_property
    def accesses(self) -> BlockAccesses:
        return self.observed.accesses(self.kernel, self.block)

    @property
    def element(self) -> tuple[Placed, Point] | None:
        pick = self.state.pick
        return (self.survey.arrays[pick.at[0]], pick.at[1:]) if pick and pick.kind == "element" else None

    def group(self, scope: str) -> range:
        threads = range(math.prod(self.survey.block))
        size = {"thread": 1, "warp": WARP, "block": len(threads)}[scope]
        return threads[self.thread - self.thread % size :][:size]

    def name(self, thread: int, block: Point, scope: str) -> str:
        index = tuple(map(int, np.unravel_index(thread, self.survey.block[::-1])))[::-1]
        parts = {
            "thread": f"thread {short(index, self.survey.axes)} of ",
            "warp": f"warp {thread // WARP} of ",
        }
        return f"{parts.get(scope, '')}block {short(block, self.survey.axes)}"


def _tab(context: KernelContext, picture: Callable[[KernelContext], page.Part]) -> Iterator[page.Part]:
    kernels = dict(enumerate(context.observed.kernels))
    yield page.controls([page.menu("nest", "kernel", kernels, context.kernel)] if len(kernels) > 1 else [])
    survey = context.survey
    sides = zip("xyz", survey.grid, context.block, strict=True)
    sliders = [page.slider(f"corner:{side}", f"block {side}", 0, n - 1, k) for side, n, k in sides if n > 1]
    yield page.controls([*sliders, page.switch("scope", "select a", SCOPES, context.state.scope)])
    if survey.fault:
        yield page.note(survey.fault, "error")
    yield picture(context)
    remarks = collections.defaultdict(list)
    for reference, cost in survey.counters.references.items():
        badge, text = [VERBS[reference.verb], _TONES[reference.verb]], f"{reference.array}: {in_words(cost)}"
        remarks[reference.line].append({"badges": [badge], "text": text, "change": None})
    lines = [context.state.line] if context.state.line else []
    yield annotated(context.observed.title, context.observed.source, remarks, lines, remarks)
    if remarks:
        yield page.note(coverage(survey), "quiet")


def in_words(cost: Cost) -> str:
    def counted(number: float, noun: str) -> str:
        return f"{number:,.12g} {noun}{'s' * (number != 1)}"

    each = f"{counted(round(cost.sectors / cost.requests, 1), 'sector')} each, {cost.sectors:,} in all"
    rest = each if cost.sectors else counted(cost.bank_conflicts, "bank conflict")
    return f"{counted(cost.requests, 'request')}, {rest}"


def coverage(survey: Survey) -> str:
    total = math.prod(survey.grid)
    some = (
        "the whole launch" if survey.checked == total else f"the first {survey.checked:,} of {total:,} blocks"
    )
    return f"Counted by the simulator, over {some}. A request is one access by a warp."


def grid(context: KernelContext) -> page.Part:
    canvas, survey, state = Canvas(), context.survey, context.state
    most = min(MOST_BLOCKS, math.isqrt(survey.affordable) if survey.grid[1] > 1 else survey.affordable)
    shown = [
        around(k, n, range(side))
        for k, n, side in zip(context.block, (most, most, 1), survey.grid, strict=True)
    ]
    watched, lit = range(0), f"the selected {state.scope}"
    if context.element:
        array, index = context.element
        watched, lit = (
            range(at := array.address_of(index), at + array.itemsize),
            f"touches {array.element(at)}",
        )
    elif state.line:
        lit = f"accesses memory at line {state.line}"
    traces, threads = context.observed.visits(context.kernel, shown, watched), math.prod(survey.block)
    shared = {array.name for array in survey.arrays if array.is_shared}
    tests: dict[Role, Callable[[Reference], bool]] = {
        Role.HELPS: lambda each: True,
        Role.WORKS: lambda each: each.verb != "load" and each.array not in shared,
        Role.LIT: lambda each: each.line == state.line,
    }
    roles = np.full((len(shown[1]), len(shown[0]), threads), Role.IDLE, np.int8)
    for own, trace in zip(roles.reshape(-1, threads), traces, strict=True):
        for role, test in tests.items():
            own[trace.visits[survey.sites(test), :threads].any(axis=0)] = role
        own[trace.records["thread"]] = Role.LIT
    if context.picked is not None:
        x, y, _ = (k - side.start for k, side in zip(context.block, shown, strict=True))
        roles[y, x, context.group(state.scope)] = Role.LIT
    axes = [f"block {side}" for side in "xyz"[: survey.axes]]
    blocks = Blocks(survey.grid, survey.block, axes, shown, roles, context.kernel)
    labels = {
        Role.WORKS: "writes global memory",
        Role.HELPS: "accesses memory otherwise",
        Role.IDLE: "accesses no memory",
        Role.LIT: lit,
    }
    title = context.observed.kernels[context.kernel]
    bottom = blocks.draw(canvas, title, context.block, context.picked, labels)
    return canvas.picture(
        "grid", bottom + 12, blocks.caption, "" if all(t.is_whole for t in traces) else _CUT
    )


def memory(context: KernelContext) -> page.Part:
    canvas, survey, state, flow = Canvas(), context.survey, context.state, arrays.Flow(24)
    who = context.name(context.thread, context.block, state.scope)
    canvas.heading(0, 12, f"The elements of {who}" + (f", at line {state.line}" if state.line else ""))
    everywhere, block = survey.sites(lambda each: True), context.group("block")
    used = ((k, a, context.accesses.elements(a, block, everywhere)) for k, a in enumerate(survey.arrays))
    drawn = [each for each in used if len(each[2])]
    side = arrays.SIDE if len(drawn) > 2 else arrays.LONGER_SIDE
    cut = [_array(canvas, context, flow, side, *each) for each in drawn[: arrays.MOST_ARRAYS]]
    canvas.key("the rest of the block", "box", "tint")
    warp, lane = divmod(context.thread, WARP)
    found = context.accesses.requests(warp, state.line)
    bottom = arrays.requests(canvas, found, warp, lane if state.scope == "thread" else None, flow.bottom + 20)
    caption = arrays.caption(cut, len(drawn)) if drawn else "This block touches no array."
    return canvas.picture("memory", bottom, caption, "" if context.accesses.is_whole else _CUT)


def _array(
    canvas: Canvas,
    context: KernelContext,
    flow: arrays.Flow,
    side: float,
    number: int,
    array: Placed,
    block: Numbers,
) -> bool:
    """Draw an array of which the `block` touches some elements, and return whether only a part is drawn."""
    line, group, whole = context.state.line, context.group(context.state.scope), list(map(range, array.shape))

    def own(other: str) -> Numbers:
        sites = context.survey.sites(lambda each: each.verb != other and line in (None, each.line))
        return context.accesses.elements(array, group, sites)

    reads, writes = own("store"), own("load")
    picked = [context.element[1]] if context.element and context.element[0] is array else []
    centre = tuple(map(int, next(each[0] for each in (picked, writes, reads, block) if len(each))))
    part = arrays.excerpt(whole, list(map(range, block.min(axis=0), block.max(axis=0) + 1)), centre)
    marks = np.array(picked, np.int64).reshape(-1, len(whole))
    uses = arrays.Uses._make((*map(part.holding, (block, reads, writes, block[:0], marks)), True))
    size = TIMES.join(map(str, array.shape)) + (", shared" if array.is_shared else "")
    part.draw(canvas, flow, side, number, array.name, size, uses)
    return math.prod(part.shape) < math.prod(array.shape)


TABS = {"grid": functools.partial(_tab, picture=grid), "memory": functools.partial(_tab, picture=memory)}
