"""Prepares text for MLIR's parser: blanks locations, renames old operations and limits nesting."""

from __future__ import annotations

import re

from polymagic.errors import SourceError, Span

# The parser recurses on brackets and on the operators of an affine expression, and has no limit of its own.
_DEEPEST, _MOST_OPERATORS = 100, 200
_TOKEN = re.compile(
    r"""//[^\n]* | "(?:[^"\\\n]|\\.)*" | -> | <\s*= | (?:\#[\w.$]+\s*=\s*)?loc\s*\(
    | [%@^\#!][\w.$-]+ | \w[\w.$]* | \S""",
    re.VERBOSE,
)
_OPERATORS = ("+", "-", "*", "floordiv", "ceildiv", "mod")
# Named operations that tools still print, and that the parser knows only as kinds of `linalg.elementwise`.
_ELEMENTWISE = {"linalg.max": "max_signed", "linalg.min": "min_signed"} | {
    f"linalg.{kind}": kind
    for kinds in (
        "add sub mul div div_unsigned powf select",
        "exp log abs ceil floor negf reciprocal round sqrt rsqrt square tanh erf",
    )
    for kind in kinds.split()
}


def prepared(text: str) -> str:
    """The text with blanks for its `loc(...)` annotations, so that each operation is located in the cell."""
    brackets, operators = [""], [0]
    pieces: list[str] = []
    done, location = 0, None
    for token in _TOKEN.finditer(text):
        word = token[0]
        if word[-1] == "(" and len(word) > 1 and word[0] not in '"/' and location is None:
            location = token.start(), len(operators)
        if word[-1] in "([{<" and word[0] not in '"/':
            brackets.append(word[-1])
            operators.append(0)
        elif brackets[-1] + word in ("()", "[]", "{}", "<>"):
            brackets.pop()
            operators.pop()
            if location and location[1] == len(operators):
                pieces += [text[done : location[0]], re.sub(r".", " ", text[location[0] : token.end()])]
                done, location = token.end(), None
        elif word in _ELEMENTWISE and location is None:
            pieces += [text[done : token.start()], f"linalg.elementwise <{_ELEMENTWISE[word]}>"]
            done = token.end()
        elif word in _OPERATORS:
            operators[-1] += 1
        elif word in (",", ":", "="):
            operators[-1] = 0
        if len(operators) > _DEEPEST or sum(operators) > _MOST_OPERATORS:
            deep = len(operators) > _DEEPEST
            what = f"{_DEEPEST} nested brackets" if deep else f"{_MOST_OPERATORS} operators in an expression"
            start = token.start()
            span = Span(text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start))
            raise SourceError(f"this is past the limit of {what}", span, text)
    return "".join([*pieces, text[done:]]).encode(errors="replace").decode()
