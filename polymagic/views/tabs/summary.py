"""Summary: the source, with what becomes of each loop and why."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from polymagic import frontends
from polymagic.ir import nodes as ir
from polymagic.report.plan import LoopPlan
from polymagic.views import page
from polymagic.views.draw.highlight import highlighted
from polymagic.views.draw.window import Window
from polymagic.views.model.context import TabContext
from polymagic.views.model.explored import ExploredProgram
from polymagic.views.tabs import iterations

_MOST_LINES, _MOST_KERNELS = 400, 12
# Pygments has no lexer for MLIR, and LLVM's knows its names and its numbers.
_LEXERS = {"mlir": "llvm"}


def tab(context: TabContext) -> Iterator[page.Part]:
    plan = context.explored.plan
    yield source(context, reasons=True)
    kernels = [*map(str, plan.kernels[:_MOST_KERNELS])]
    kernels += (
        [f"and {len(plan.kernels) - _MOST_KERNELS} more kernels"] if len(plan.kernels) > _MOST_KERNELS else []
    )
    lines = [*plan.notes, *kernels, plan.decision if plan.loops else "There are no loops."]
    yield page.note("\n".join(lines), "quiet")
    if context.state.pair:
        yield iterations.picture(context, Window(context))


def source(context: TabContext, reasons: bool = False) -> page.Part:
    """The source as a listing, if asked with a verdict on each loop."""
    explored, remarks = context.explored, collections.defaultdict(list)
    if reasons:
        for loop in explored.plan.loops:
            remarks[loop.line].append(_remark(explored, loop))
        for array in explored.plan.temporaries:
            remarks[array.line].append(_fate(array))
    loops = [loop.line for loop in explored.plan.loops]
    return annotated(explored.title, explored.source, remarks, context.lines, loops)


def annotated(
    title: str, text: str, remarks: Mapping[int, list[Any]], selected: Sequence[int], wanted: Iterable[int]
) -> page.Part:
    """A listing of some source with remarks by line. A long one starts just before the `wanted` lines."""
    texts = text.rstrip().split("\n")
    # The magic's own line is blank here.
    first = next((number for number, each in enumerate(texts, 1) if each.strip()), 1)
    shown = whole = range(first, len(texts) + 1)
    if len(whole) > _MOST_LINES:
        shown = shown[max(0, min(wanted, default=0) - first - 4) :][:_MOST_LINES]
    language = frontends.language(text)
    tokens = highlighted(texts[shown.start - 1 : shown.stop - 1], _LEXERS.get(language, language))
    lines = [
        page.line(own, number, number) | ({"remarks": remarks[number]} if number in remarks else {})
        for number, own in zip(shown, tokens, strict=True)
    ]
    cut = f", lines {shown.start} to {shown.stop - 1} of {len(texts)}" if shown != whole else ""
    return page.listing(title + cut, lines, selected)


def _remark(explored: ExploredProgram, loop: LoopPlan) -> dict[str, Any]:
    return {
        "badges": [[word, colour] for word, colour in marks(explored, loop)],
        "text": f"{loop.name}: {loop.reason}",
        "change": {"reason": explored.plan.loops.index(loop)} if loop.example else None,
    }


def _fate(array: ir.Temporary) -> dict[str, Any]:
    badge = ["stored", "muted"] if array.stored else ["fused", "third"]
    return {"badges": [badge], "text": f"{array.name} {array.fate}", "change": None}


def marks(explored: ExploredProgram, loop: LoopPlan) -> list[tuple[str, str]]:
    """The badges that say where a GPU runs a loop, each with its colour."""
    found: list[tuple[str, str]] = []
    planned = {kernel.name for kernel in explored.plan.kernels}
    for placement in (p for p in explored.pipeline.gpu().placements if p.kernel in planned and not p.lanes):
        shares = placement.tiling.shares if placement.tiling else {}
        for side, axis, threads in zip("xyz", placement.axes, placement.block, strict=False):
            for member in (
                r for r in axis if r.source and (r.source.name, r.source.span.line) == (loop.name, loop.line)
            ):
                found += [
                    (f"block {side}", "first"),
                    *([(f"thread {side}", "second")] if threads > 1 else []),
                ]
                found += (
                    [("vector", "third")]
                    if side == "x" and member in shares and shares[member].run > 1
                    else []
                )
    roles = [] if found else [role for role in loop.gpu if role.startswith(("block", "thread"))]
    found += [(role, "first" if role.startswith("block") else "second") for role in roles]
    if loop.verdict != "parallel":
        found.insert(0, (loop.verdict, "muted" if loop.verdict == "sequential" else "flow"))
    places = {"host": "on the host", "in a thread": "in a thread"}
    found += [(places[role], "muted") for role in loop.gpu if role in places]
    return list(dict.fromkeys(found)) or [(loop.verdict, "second")]
