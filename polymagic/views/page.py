"""What a tab is made of, as plain data: controls, and blocks of pictures, listings and text.

A control's `key` and new value, or a `change` of several, go to `Session.change`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

Part = dict[str, Any]
Control = dict[str, Any]
# A run of text, and the colour that it has.
Token = tuple[str, str]


def slider(key: str, label: str, low: int, high: int, value: int, shown: str | None = None) -> Control:
    return {
        "type": "slider",
        "key": key,
        "label": label,
        "low": low,
        "high": high,
        "value": value,
        "shown": shown,
    }


def stepper(key: str, label: str, stops: Sequence[int], value: int) -> Control:
    """A slider over the values in `stops`."""
    return slider(key, label, 0, len(stops) - 1, stops.index(value), str(value)) | {"stops": list(stops)}


def menu(key: str, label: str, options: Mapping[Any, str], value: object) -> Control:
    return {
        "type": "menu",
        "key": key,
        "label": label,
        "options": [*map(list, options.items())],
        "value": value,
    }


def switch(key: str, label: str, options: Sequence[str], value: str) -> Control:
    """A row of buttons that chooses one of a few words."""
    return {"type": "switch", "key": key, "label": label, "options": list(options), "value": value}


def button(key: str, label: str, enabled: bool = True) -> Control:
    return {"type": "button", "key": key, "label": label, "enabled": enabled}


def entry(key: str, label: str, value: str, hint: str) -> Control:
    """A field of one or more lines of text, to edit, apply and copy."""
    return {"type": "entry", "key": key, "label": label, "value": value, "hint": hint}


def builder(key: str, label: str, forms: Mapping[str, Sequence[Any]]) -> Control:
    """A control that writes text from one of some forms.

    Of a form's parts, text stands as it is, a list is a choice, and a number can be changed. A dict is
    an optional `, name=number`: the name is chosen from those `among`, and starts as the `first`, or empty.
    """
    return {"type": "builder", "key": key, "label": label, "forms": {k: list(v) for k, v in forms.items()}}


def controls(items: Sequence[Control]) -> Part:
    return {"type": "controls", "items": list(items)}


def note(text: str, tone: str = "plain") -> Part:
    """A paragraph of text, whose tone is "plain", "quiet" or "error"."""
    return {"type": "note", "text": text, "tone": tone}


def image(png: str, text: str) -> Part:
    """A PNG in base 64, and what it says in words."""
    return {"type": "image", "png": png, "text": text, "tone": "plain"}


def line(tokens: Sequence[Token], number: int | None = None, source: int | None = None) -> dict[str, Any]:
    """One line of a listing, which comes from the `source` line.

    `badges` and `remarks` may be added to it.
    """
    return {"tokens": [*map(list, tokens)], "number": number, "source": source}


def listing(title: str, lines: Sequence[dict[str, Any]], selected: Sequence[int]) -> Part:
    """A titled block of code, in which lines that come from the `selected` source lines stand out."""
    return {"type": "listing", "title": title, "lines": list(lines), "selected": list(selected)}


def beside(*parts: Part) -> Part:
    return {"type": "beside", "parts": list(parts)}
