"""A program's plan, or what a hand-written kernel's lines cost, in a few lines, as plain text and as HTML."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from polymagic.report.plan import Plan
from polymagic.scop.budget import GaveUp
from polymagic.views.model.observed import VERBS, ObservedKernel
from polymagic.views.tabs.by_hand import coverage, in_words

_MOST_LOOPS = 40
_CELL = 'style="text-align: left; vertical-align: top"'


def summary(title: str, plan: Plan) -> dict[str, str]:
    """A plan in a few lines, as a display bundle of plain text and HTML."""
    loops, more = plan.loops[:_MOST_LOOPS], len(plan.loops) - _MOST_LOOPS
    lines = [f"and {more} more loops"] if more > 0 else []
    lines += map(str, plan.temporaries[:_MOST_LOOPS])
    lines += [*plan.notes, *map(str, plan.kernels[:_MOST_LOOPS]), *([plan.decision] if loops else [])]
    rows = [(loop.name, str(loop.line), loop.verdict, ", ".join(loop.gpu), loop.reason) for loop in loops]
    return _bundle(title, ("loop", "line", "verdict", "on a GPU", "reason"), rows, map(str, loops), lines)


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
    title: str, head: Sequence[str], rows: Sequence[Sequence[str]], texts: Iterable[str], lines: Sequence[str]
) -> dict[str, str]:
    """A title, a table and some lines. In plain text, `texts` stand for the table."""
    table = _row("th", head) + "".join(_row("td", row) for row in rows)
    paragraph = "<br>".join(map(escape, lines))
    # The classes keep MathJax away from any dollar signs in users' names.
    body = f"<b>{escape(title)}</b>{f'<table>{table}</table>' if rows else ''}<p>{paragraph}</p>"
    html = f'<div class="mathjax_ignore tex2jax_ignore">{body}</div>'
    return {"text/plain": "\n".join([title, *texts, *lines]), "text/html": html}


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag} {_CELL}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
