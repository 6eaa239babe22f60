"""Finds an initializer such as `{[1 << 30] = 1}`, for which clang would fill in every element before it."""

from __future__ import annotations

import re

from polymagic.frontends.c.lexical import without_comments

NO_RANGES = "ranges in an initializer are not supported"
# For an index and for the end of a range: the limit, and the negative index that stands for any beyond it.
_INDEX_LIMIT, _RANGE_LIMIT = (10_000_000, "-271828"), (10_000, "-314159")
CAUSES = {_INDEX_LIMIT[1]: "past the limit of 10 million initialised elements", _RANGE_LIMIT[1]: NO_RANGES}
# A bracket that follows no operand: in a list, or at the start of a macro's text.
_START = re.compile(r"(?:[{,]|#[ \t]*define[ \t]+\w+(?:\([^)]*\)|\s))(?:\s|\\\n)*(?=\[)")
_INDEX = re.compile(r"\s*\[((?:[^][]|\[[^][]*\])+)\]")


def trial(text: str) -> str | None:
    """The text with a test around each index that may be too large, on the same lines, if there is any.

    An index can be any constant expression, so only clang can tell its value. It then complains of a key
    of `CAUSES`.
    """
    code, parts, done = without_comments(text), [], 0
    for start in _START.finditer(code):
        at = max(done, start.end())
        while index := _INDEX.match(code, at):
            at, (first, last) = index.end(), index.span(1)
            is_range = "..." in index[1]
            if is_range:
                first += index[1].rfind("...") + 3
            limit, marker = _RANGE_LIMIT if is_range else _INDEX_LIMIT
            if is_range or not re.fullmatch(r"\s*\d{1,6}\s*", code[first:last]):
                value = text[first:last]
                again = value.replace("\\\n", " ").replace("\n", " ")
                parts += [text[done:first], f" ({value}) >= {limit} ? {marker} : (int)({again})"]
                done = last
    return "".join([*parts, text[done:]]) if parts else None
