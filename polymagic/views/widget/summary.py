"""A program's plan in a few lines, as plain text and as HTML."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from polymagic.report.plan import Plan

_MOST_LOOPS = 40
_CELL = 'style="text-align: left; vertical-align: top"'


def summary(title: str, plan: Plan) -> dict[str, str]:
    """A plan in a few lines, as a display bundle of plain text and HTML."""
    loops, more = plan.loops[:_MOST_LOOPS], len(plan.loops) - _MOST_LOOPS
    lines = [f"and {more} more loops"] if more > 0 else []
    lines += map(str, plan.temporaries[:_MOST_LOOPS])
    lines += [*plan.notes, *map(str, plan.kernels[:_MOST_LOOPS]), *([plan.decision] if loops else [])]
    rows = [(loop.name, str(loop.line), loop.verdict, ", ".join(loop.gpu), loop.reason) for loop in loops]
    table = _row("th", ("loop", "line", "verdict", "on a GPU", "reason")) + "".join(
        _row("td", row) for row in rows
    )
    paragraph = "<br>".join(map(escape, lines))
    # The classes keep MathJax away from any dollar signs in users' names.
    body = f"<b>{escape(title)}</b>{f'<table>{table}</table>' if rows else ''}<p>{paragraph}</p>"
    html = f'<div class="mathjax_ignore tex2jax_ignore">{body}</div>'
    return {"text/plain": "\n".join([title, *map(str, loops), *lines]), "text/html": html}


def _row(tag: str, cells: Sequence[str]) -> str:
    return f"<tr>{''.join(f'<{tag} {_CELL}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"
