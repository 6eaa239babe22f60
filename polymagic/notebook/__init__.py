"""The IPython extension. Loading it imports none of the compiler."""

from __future__ import annotations

from typing import Any

import IPython

from polymagic.notebook.completion import Matcher
from polymagic.notebook.magic import PolyaccMagics, line_parser


def _without_byte_order_mark(lines: list[str]) -> list[str]:
    """Strip a byte order mark before `%%polyacc`, behind which IPython would not see it."""
    if lines and lines[0].startswith("\ufeff") and "".join(lines)[1:].lstrip().startswith("%%polyacc"):
        return "".join(lines)[1:].lstrip().splitlines(keepends=True)
    return lines


def load_ipython_extension(shell: Any) -> None:
    shell.register_magics(PolyaccMagics)
    if _without_byte_order_mark not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.insert(0, _without_byte_order_mark)
    matchers = shell.Completer.custom_matchers
    # An older IPython, such as Colab's, gives a matcher one word and not the cell.
    if IPython.version_info >= (8, 6) and not any(isinstance(matcher, Matcher) for matcher in matchers):
        matchers.append(Matcher(line_parser(), shell.user_ns))
