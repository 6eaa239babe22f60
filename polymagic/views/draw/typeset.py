"""Listings and notes as pictures, for a figure. The browser sets them as text."""

from __future__ import annotations

import textwrap

from polymagic.views.draw.canvas import WIDTH, Canvas, rectangle
from polymagic.views.page import Part

_LINE, _GUTTER, _MOST_LINES = 17, 36, 120
# Every letter of the typewriter face is this wide at this size: whole pixels, which a PNG will not round.
_LETTER, _SIZE = 7, 11.63
_COLUMNS = int((WIDTH - _GUTTER) / _LETTER)
_TONES = {"plain": "ink", "quiet": "muted", "error": "illegal"}


def typeset(part: Part) -> Part:
    canvas = Canvas()
    if part["type"] == "listing":
        return canvas.picture(part["title"], _listing(canvas, part))
    lines = [line for each in part["text"].split("\n") for line in textwrap.wrap(each, _COLUMNS + 10)]
    for k, line in enumerate(lines):
        canvas.text(0, (k + 0.5) * _LINE, line, colour=_TONES[part["tone"]], size=_SIZE)
    return canvas.picture("note", len(lines) * _LINE)


def _listing(canvas: Canvas, part: Part) -> float:
    """Draw a listing, and return its lower edge. A long one starts a little before the selected lines."""
    lines, y = part["lines"], 2.0 * _LINE
    chosen = [k for k, line in enumerate(lines) if line["source"] in part["selected"]]
    first = max(0, min(min(chosen, default=0) - 20, len(lines) - _MOST_LINES))
    cut = f" (lines {first + 1} to {first + _MOST_LINES} of {len(lines)})" if len(lines) > _MOST_LINES else ""
    canvas.heading(0, 10, part["title"][:100] + cut)
    for k, line in enumerate(lines[first : first + _MOST_LINES], first):
        if k in chosen:
            canvas.shapes([rectangle(0, y - _LINE / 2, WIDTH, _LINE)], "glow")
        canvas.text(_GUTTER - 10, y, str(line["number"] or ""), "end", "muted", _SIZE - 1, "mono")
        column = 0
        for text, colour in line["tokens"]:
            room = _COLUMNS - column
            shown = text if len(text) <= room else text[: max(0, room - 1)] + ("…" if room > 0 else "")
            x = _GUTTER + (column + len(shown) - len(shown.lstrip())) * _LETTER
            canvas.text(x, y, shown.strip(), colour=colour, size=_SIZE, font="mono")
            column += len(text)
        whole = "".join(text for text, _ in line["tokens"])
        indent = min(40, len(whole) - len(whole.lstrip()) + 2)
        for remark in line.get("remarks", ()):
            y = _remark(canvas, remark, _GUTTER + indent * _LETTER, y + _LINE + 2) + 2
        y += _LINE
    return y - _LINE / 2


def _remark(canvas: Canvas, remark: Part, x: float, y: float) -> float:
    for word, colour in remark["badges"]:
        width = 6.1 * len(word) + 10
        canvas.shapes([rectangle(x, y - 7, width, 14)], stroke=colour)
        canvas.text(x + width / 2, y, word, "middle", colour, 10, "mono")
        x += width + 4
    lines = textwrap.wrap(remark["text"], max(20, int((WIDTH - x) / 6.4)))
    for k, line in enumerate(lines):
        canvas.text(x + 4, y + k * _LINE, line, colour="muted", size=_SIZE)
    return y + (len(lines) - 1) * _LINE
