"""Scans a C text before clang sees it, to blank its comments and to limit its nesting."""

from __future__ import annotations

import re

from polymagic.errors import SourceError, Span

_HIDDEN = re.compile(
    r"""/\*.*?(?:\*/|\Z)|//(?:\\\n|[^\n])*|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?""", re.DOTALL
)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)
# clang recurses on chains of operators and of `else if`, and a full stack would end the process.
LONGEST_CHAIN = 2000


def _blank(found: re.Match[str]) -> str:
    return re.sub(r"[^\n]", " ", found[0])


def without_comments(text: str) -> str:
    """The text with blanks for its comments and quoted text, so that offsets keep their meaning."""
    return _HIDDEN.sub(_blank, text)


def only_code(text: str) -> str:
    """The text with blanks for its comments, its quoted text and the preprocessor's lines."""
    return _DIRECTIVE.sub(_blank, without_comments(text))


def span_at(text: str, offset: int, length: int = 1) -> Span:
    return Span(text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset), length)


def check_lengths(text: str) -> None:
    """Refuse what would overflow clang's stack, or stop it short."""
    if stray := re.search("[\0\ud800-\udfff]", text):
        raise SourceError(f"the character {stray[0]!a} has no place in C", span_at(text, stray.start()))
    operators = branches = 0
    lists: list[bool] = []
    for token in re.finditer(
        r"=\s*{|\b(?:if|for|while|do|case|sizeof)\b|[-+*/%&|^~!<>=?,;(\[{}]", without_comments(text)
    ):
        if token[0].endswith("{"):
            lists.append(len(token[0]) > 1 or any(lists[-1:]))
        elif token[0] == "}":
            del lists[-1:]
        elif token[0] == ";" or (token[0] == "," and any(lists[-1:])):
            operators = 0
        elif token[0].isalpha() and token[0] != "sizeof":
            branches += 1
        else:
            operators += 1
        if max(operators, branches) > LONGEST_CHAIN:
            what = (
                "operators in one statement" if operators > branches else "loops and conditions in one cell"
            )
            raise SourceError(
                f"past the limit of {LONGEST_CHAIN:,} {what}", span_at(text, token.start()), text
            )
