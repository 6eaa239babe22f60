"""Text as lines of coloured tokens. No markup is made of it, so a user's text stays text."""

from __future__ import annotations

import itertools

from pygments.lexers import get_lexer_by_name
from pygments.token import Token as Kinds

from polymagic.views.page import Token

LEXERS = {
    "host": "cpp",
    "cuda": "cuda",
    "opencl": "c",
    "llvm": "llvm",
    "ptx": "ptx",
    "amdgcn": "gas",
    "asm": "gas",
    "changes": "diff",
}
_COLOURS = [
    (Kinds.Comment, "muted"), (Kinds.Keyword.Type, "second"), (Kinds.Keyword, "first"),
    (Kinds.Operator.Word, "first"), (Kinds.Name.Builtin, "second"), (Kinds.Literal, "third"),
    (Kinds.Generic.Inserted, "second"), (Kinds.Generic.Deleted, "illegal"),
    (Kinds.Generic.Subheading, "muted"),
]  # fmt: skip
_LONGEST_LINE = 400


def highlighted(lines: list[str], lexer: str) -> list[list[Token]]:
    """Split lines of text into coloured tokens. A very long line is cut short."""
    text = "\n".join(
        line[:_LONGEST_LINE].expandtabs(4) + ("…" if len(line) > _LONGEST_LINE else "") for line in lines
    )
    tokens = get_lexer_by_name(lexer, stripnl=False).get_tokens(text + "\n")
    found: list[list[Token]] = [[]]
    for colour, run in itertools.groupby(
        tokens, lambda t: next((c for k, c in _COLOURS if t[0] in k), "ink")
    ):
        first, *others = "".join(text for _, text in run).split("\n")
        found[-1] += [(first, colour)] if first else []
        found += ([(piece, colour)] if piece else [] for piece in others)
    return found[: len(lines)]
