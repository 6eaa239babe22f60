"""Summary: the source, with what becomes of each loop and why."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

from polymagic import frontends
from polymagic.report.plan import LoopPlan
from polymagic.views import page
from polymagic.views.draw.highlight import highlighted
from polymagic.views.draw.window import Window
from polymagic.views.model.context import Look
from polymagic.views.model.explored import Subject
from polymagic.views.model.reasons import explained
from polymagic.views.tabs import iterations

_MOST_LINES, _MOST_KERNELS = 400, 12
# Pygments has no lexer for MLIR, and LLVM's knows its names and its numbers.
_LEXERS = {"mlir": "llvm"}


def tab(look: Look) -> Iterator[page.Part]:
    plan = look.subject.plan
    yield source(look, reasons=True)
    kernels = [*map(str, plan.kernels[:_MOST_KERNELS])]
    kernels += [f"and {len(plan.kernels) - _MOST_KERNELS} more kernels"] * (len(plan.kernels) > _MOST_KERNELS)
    lines = [*plan.notes, *kernels, plan.decision if plan.loops else "There are no loops."]
    yield page.note("\n".join(lines), "quiet")
    if look.state.pair:
        yield iterations.picture(look, Window(look))


def source(look: Look, reasons: bool = False) -> page.Part:
    """Of a long source, the lines around its loops."""
    subject, loops = look.subject, collections.defaultdict(list)
    for loop in subject.plan.loops:
        loops[loop.line].append(loop)
    texts = subject.source.rstrip().split("\n")
    shown = range(1, len(texts) + 1)
    if len(texts) > _MOST_LINES:
        shown = shown[max(0, min(loops, default=0) - 5) :][:_MOST_LINES]
    language = frontends.language(subject.source)
    tokens = highlighted(texts[shown.start - 1 : shown.stop - 1], _LEXERS.get(language, language))
    selectable, lines = explained(subject) if reasons else {}, []
    for number, own in zip(shown, tokens, strict=True):
        line = page.line(own, number, number)
        if reasons and loops[number]:
            line["remarks"] = [
                _remark(subject, each, (each.name, each.line) in selectable) for each in loops[number]
            ]
        lines.append(line)
    cut = f", lines {shown.start} to {shown.stop - 1} of {len(texts)}" * (len(shown) < len(texts))
    return page.listing(subject.title + cut, lines, look.lines)


def _remark(subject: Subject, loop: LoopPlan, has_dependence: bool) -> dict[str, Any]:
    return {
        "badges": [[word, colour] for word, colour in marks(subject, loop)],
        "text": f"{loop.name}: {loop.reason}",
        "change": {"reason": [loop.name, loop.line]} if has_dependence else None,
    }


def marks(subject: Subject, loop: LoopPlan) -> list[tuple[str, str]]:
    """Where a GPU runs a loop, and a colour for each word."""
    found: list[tuple[str, str]] = []
    for placement in subject.stages.gpu().placements:
        shares = placement.tiling.shares if placement.tiling else {}
        for side, axis, threads in zip("xyz", placement.axes, placement.block, strict=False):
            for row in (
                r for r in axis if r.source and (r.source.name, r.source.span.line) == (loop.name, loop.line)
            ):
                found += [(f"block {side}", "first"), *[(f"thread {side}", "second")] * (threads > 1)]
                found += [("vector", "third")] * (side == "x" and row in shares and shares[row].run > 1)
    roles = [role for role in loop.gpu if role.startswith(("block", "thread"))] * (not found)
    found += [(role, "first" if role.startswith("block") else "second") for role in roles]
    if loop.verdict != "parallel":
        found.insert(0, (loop.verdict, "muted" if loop.verdict == "sequential" else "flow"))
    places = {"host": "on the host", "in a thread": "in a thread"}
    found += [(places[role], "muted") for role in loop.gpu if role in places]
    return list(dict.fromkeys(found)) or [(loop.verdict, "second")]
