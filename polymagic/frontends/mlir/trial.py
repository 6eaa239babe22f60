"""A trial parse in another process.

MLIR builds the region of a named linalg operation before it verifies the operands, and crashes on
some types, such as `linalg.sub` on `i1`.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys

from polymagic.errors import SourceError, Span

_NAMED = re.compile(r"//.*|(\blinalg\.(?!generic\b|yield\b|index\b)\w+)")
# Parses the text up to each of the given places, and tells which it is about to try.
_PROGRAM = """
import sys
from iree.compiler import ir
ends, _, text = sys.stdin.buffer.read().decode().partition("\\n")
context = ir.Context()
for end in ends.split():
    print(end, flush=True)
    try:
        ir.Module.parse(text[: int(end)], context)
    except ir.MLIRError:
        pass
"""


def refuse_if_fatal(prepared: str, text: str) -> None:
    starts = [found.start() for found in _NAMED.finditer(prepared) if found[1]]
    if starts and _crashes_at(prepared, [len(prepared)]) is not None:
        culprit = starts[_crashes_at(prepared, [*starts[1:], len(prepared)]) or 0]
        span = Span(prepared.count("\n", 0, culprit) + 1, culprit - prepared.rfind("\n", 0, culprit))
        hint = "Check its element types, or write it as `linalg.generic`."
        raise SourceError("MLIR's parser cannot build this operation", span, text, hint)


def _crashes_at(text: str, ends: list[int]) -> int | None:
    """Which of the beginnings of a text is the first to end the process."""
    done = subprocess.run(
        [sys.executable, "-P", "-c", _PROGRAM],
        input=f"{' '.join(map(str, ends))}\n{text}".encode(),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        check=False,
    )
    return len(done.stdout.split()) - 1 if done.returncode < 0 else None
