"""A program's plan, or what a hand-written kernel's lines cost, in a few lines, as plain text and as HTML."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from html import escape

from polymagic.report.plan import Plan
from polymagic.scop.budget import GaveUp
from polymagic.views.model.observed import VERBS, ObservedKernel
from polymagic.views.tabs.by_hand import coverage, in_words

_MOST_LOOPS = 40
_CELL = 'style="text-align: left; vertical-align: top"'


def summary(title: str, plan: Plan) -> dict[str, str]:
    """A plan as a display bundle. Its HTML shows the verdicts and the notes, and folds the rest away."""
    loops, more = plan.loops[:_MOST_LOOPS], len(plan.loops) - _MOST_LOOPS
    lines = [*([f"and {more} more loops"] if more > 0 else []), *plan.notes]
    details = [*map(str, plan.temporaries[:_MOST_LOOPS]), *map(str, plan.kernels[:_MOST_LOOPS])]
    details += [plan.decision] if loops else []
    rows = [(loop.name, str(loop.line), loop.verdict, loop.reason) for loop in loops]
    return _bundle(title, ("loop", "line", "verdict", "reason"), rows, map(str, loops), lines, details)


def launch_summary(observed: ObservedKernel) -> dict[str, str]:
    """What each line of the first kernel costs, as a display bundle. A fault is left to the call to raise."""
    try:
        survey = observed.survey(0)
    except GaveUp:
        return _bundle(observed.title, (), [], [], [])
    costs = sorted(survey.counters.references.items())[:_MOST_LOOPS]
    rows = [(str(each.line), f"{VERBS[each.verb]} {each.array}", in_words(cost)) for each, cost in costs]
    texts = ("line {}, {}: {}".format(*row) for row in rows)
    return _bundle(
        observed.title, ("line", "access", "cost"), rows, texts, [coverage(survey)] if rows else []
    )


def _bundle(
    title: str,
    head: Sequence[str],
    rows: Sequence[Sequence[str]],
    texts: Iterable[str],
    lines: Sequence[str],
    details: Sequence[str] = (),
) -> dict[str, str]:
    """A title, a table, some lines and some folded `details`. In plain text, `texts` stand for the table."""
    cells = _row("th", head) + "".join(_row("td", row) for row in rows)
    table = f'<table style="margin-left: 0; table-layout: auto">{cells}</table>'
    paragraph, folded = ("<br>".join(map(_prose, each)) for each in (lines, details))
    folded = folded and f"<details><summary>Arrays, kernels and offloading</summary>{folded}</details>"
    # The classes keep MathJax away from any dollar signs in users' names.
    body = f"<b>{escape(title)}</b>{table if rows else ''}<p>{paragraph}</p>{folded}"
    html = f'<div class="mathjax_ignore tex2jax_ignore">{body}</div>'
    return {"text/plain": "\n".join([title, *texts, *lines, *details]), "text/html": html}


def _prose(text: str) -> str:
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text))


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag} {_CELL}>{_prose(cell)}</{tag}>' for cell in cells)}</tr>"
