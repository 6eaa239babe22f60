"""Front ends: one folder a language, each of which writes loop IR and knows nothing of isl."""

from __future__ import annotations

import re
from collections.abc import Mapping

from polymagic.errors import SourceError, Span
from polymagic.frontends import c
from polymagic.frontends.entry import LARGEST_SOURCE, Cell

_READERS = {"c": c.read}
# Openings that no line of C has, to name the language in a refusal.
_OTHERS = {
    "python": r"^[ \t]*(def \w+\(.*\).*:|for [\w, ]+ in .*:)\s*(#.*)?$",
    "llvm": r"^define .*@",
    "mlir": r"^[ \t]*func\.func ",
}


def read(source: str, lang: str | None, defines: Mapping[str, object]) -> Cell:
    """Parse a cell, in the language that it looks like if none is given."""
    if not isinstance(source, str):
        raise TypeError(f"source must be text, not {type(source).__name__}")
    if len(source) > LARGEST_SOURCE:
        raise SourceError("the source is past the limit of 1 MB", Span(1))
    text = re.sub(r"\r\n?", "\n", source.removeprefix("\ufeff"))
    if lang is not None:
        if lang not in _READERS:
            raise ValueError(f"lang must be one of {', '.join(_READERS)}, not {lang!r}")
        return _READERS[lang](text, defines)
    code = c.without_comments(text)
    for other, pattern in _OTHERS.items():
        if found := re.search(pattern, code, re.MULTILINE):
            line = code.count("\n", 0, found.start()) + 1
            raise SourceError(f"this looks like {other}, and only C is supported", Span(line), text)
    return c.read(text, defines)
