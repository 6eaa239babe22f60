"""Refuses a short text that clang would blow up, since clang runs in this process and cannot be stopped."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from polymagic.errors import SourceError, Span
from polymagic.frontends.c.lexical import LONGEST_CHAIN, only_code, span_at, without_comments
from polymagic.frontends.entry import LARGEST_SOURCE

_DEFINE = re.compile(r"^[ \t]*#[ \t]*define[ \t]+(\w+)(?:\(([^)]*)\))?((?:\\\n|[^\n])*)", re.MULTILINE)
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]{1,255})', re.MULTILINE)
_TOKEN = re.compile(r"\w+|\S")
_OPERATOR = re.compile(r"[-+*/%&|^~!<>=?(\[]|if|for|while|sizeof")
# The number of operators under "+", of other tokens under "", and of each of a macro's parameters.
Size = Counter[str]


def check_growth(text: str) -> None:
    code = without_comments(text)
    for found in _INCLUDE.finditer(text):
        if (path := Path(found[1])).is_char_device() or path.is_fifo():
            raise SourceError("only a plain file can be included", span_at(text, found.start(1)), text)
    if not (macros := _Macros(code)).definitions:
        return
    tokens, total, operators = list(_TOKEN.finditer(only_code(text))), 0, 0
    try:
        for place, size in macros.sizes([token[0] for token in tokens], ()):
            total += size.total()
            operators = 0 if tokens[place][0] in ";,{}" else operators + size["+"]
            if operators > LONGEST_CHAIN or total > LARGEST_SOURCE:
                what = f"{LONGEST_CHAIN:,} operators in one statement, or a million tokens in all"
                cause = f"the macros expand past the limit of {what}"
                raise SourceError(cause, span_at(text, tokens[place].start(), len(tokens[place][0])), text)
    except RecursionError:
        raise SourceError("the macros are nested too deeply", Span(1), text) from None


class _Macros:
    def __init__(self, code: str) -> None:
        self.definitions = {found[1]: (found[2], found[3]) for found in _DEFINE.finditer(code)}
        self._bodies: dict[str, Size] = {}

    def sizes(self, tokens: list[str], parameters: tuple[str, ...]) -> Iterator[tuple[int, Size]]:
        """Where each token or use of a macro starts, and what it expands to."""
        at = 0
        while at < len(tokens):
            start, word, at = at, tokens[at], at + 1
            if word in parameters or word not in self.definitions:
                kind = "+" if _OPERATOR.fullmatch(word) else ""
                yield start, Size([word if word in parameters else kind])
                continue
            head, body = self.definitions[word]
            names = tuple(re.findall(r"\w+", (head or "").replace("...", " __VA_ARGS__")))
            if word not in self._bodies:
                self._bodies[word] = Size([""])  # within itself a macro is not expanded
                self._bodies[word] = self._total(_TOKEN.findall(body), names)
            uses = self._bodies[word]
            size = Size({kind: uses[kind] for kind in ("", "+")})
            if head is not None and tokens[at : at + 1] == ["("]:
                arguments, at = _arguments(tokens, at + 1)
                for k, argument in enumerate(arguments if names else []):
                    times = uses[names[min(k, len(names) - 1)]]
                    size.update({key: times * n for key, n in self._total(argument, parameters).items()})
            yield start, size

    def _total(self, tokens: list[str], parameters: tuple[str, ...]) -> Size:
        return sum((size for _, size in self.sizes(tokens, parameters)), Size())


def _arguments(tokens: list[str], at: int) -> tuple[list[list[str]], int]:
    """Split a macro's arguments, from after its bracket up to the match, and give the place after that."""
    arguments, depth = [list[str]()], 0
    while at < len(tokens) and (depth := depth + (tokens[at] == "(") - (tokens[at] == ")")) >= 0:
        if tokens[at] == "," and not depth:
            arguments.append([])
        else:
            arguments[-1].append(tokens[at])
        at += 1
    return arguments, at + 1
