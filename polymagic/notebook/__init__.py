"""The IPython extension. Loading it imports none of the compiler."""

from __future__ import annotations

import re
import sys
from html import escape
from typing import Any

import IPython

from polymagic.notebook import tracebacks
from polymagic.notebook.completion import Matcher
from polymagic.notebook.magic import PolyaccMagics, line_parser

# A directive of C or an alias of MLIR is no comment.
_COMMENT = r"(?://|;|\#(?!include|define|pragma|\w+ =))[^\n]*|/\*(?s:.*?)\*/"
_MAGIC = re.compile(rf"\ufeff?(?P<above>(?:\s|{_COMMENT})*+)(?P<line>%%polyacc(?!\S)[^\n]*)\n?")


def _with_magic_first(lines: list[str]) -> list[str]:
    """Move `%%polyacc` above any comments, where IPython sees it, and keep the numbers of the lines below."""
    if not (found := _MAGIC.match(text := "".join(lines))):
        return lines
    blank = ["\n"] * (found["above"].count("\n") + 1)
    return [f"{found['line']}\n", *blank, *text[found.end() :].splitlines(keepends=True)]


# This keeps it from a console's test for a complete cell, which would stop at the blank line.
_with_magic_first.has_side_effects = True  # type: ignore[attr-defined]


def _help_as_text(request: Any) -> list[tuple[str, str]] | None:
    """The sections that `?` and Shift-Tab show for a program. None leaves any other object to IPython."""
    loaded = sys.modules.get("polymagic.program")
    if loaded is None or not isinstance(request.obj, loaded.Program):
        return None
    from polymagic.notebook.tooltip import tooltip

    return tooltip(request.obj, with_source=request.detail_level > 0)


def _help_as_html(request: Any) -> list[tuple[str, str]] | None:
    sections = _help_as_text(request)
    return sections and [(head, f"<pre>{escape(text)}</pre>") for head, text in sections]


def load_ipython_extension(shell: Any) -> None:
    shell.register_magics(PolyaccMagics)
    if _with_magic_first not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.insert(0, _with_magic_first)
    if not shell.custom_exceptions:  # there is room for only one handler
        shell.set_custom_exc((Exception, KeyboardInterrupt), tracebacks.show)
    matchers = shell.Completer.custom_matchers
    # An older IPython, such as Colab's, gives a matcher one word and not the cell, and has no hooks for help.
    if IPython.version_info >= (8, 6) and not any(isinstance(matcher, Matcher) for matcher in matchers):
        matchers.append(Matcher(line_parser(), shell.user_ns))
    if IPython.version_info >= (8, 22):
        hooks = {"text/plain": _help_as_text, "text/html": _help_as_html}
        shell.inspector.mime_hooks = hooks | shell.inspector.mime_hooks
