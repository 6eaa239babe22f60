"""Runs a user's own passes over LLVM IR.

LLVM ends the process on some invalid text, and on valid IR that a back end cannot compile. So what a pass
returns is first read, verified and compiled in another process.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from polymagic.codegen.llvm import backend
from polymagic.codegen.targets import Target
from polymagic.errors import PassError
from polymagic.options import Pass

_LONGEST_COMPLAINT = 600


def title(passes: Sequence[Pass], position: int) -> str:
    return f"pass {position + 1} (`{getattr(passes[position], '__name__', type(passes[position]).__name__)}`)"


def applied(passes: Sequence[Pass], text: str, target: Target) -> str:
    """A module's text after all the passes."""
    return texts(passes, text, target)[-1] if passes else text


def texts(passes: Sequence[Pass], text: str, target: Target) -> list[str]:
    """A module as LLVM prints it, before the first pass and after each."""
    found = [str(backend.parse(text, target))]
    for position, each in enumerate(passes):
        name = title(passes, position)
        try:
            result = each(found[-1])
        except Exception as error:
            raise PassError(f"{name} raised {type(error).__name__}: {error}") from error
        if not isinstance(result, str):
            raise PassError(f"{name} must return LLVM IR as text, not {type(result).__name__}")
        found.append(result if result == found[-1] else _tried(name, found[-1], str(result), target))
    return found


def _tried(name: str, before: str, after: str, target: Target) -> str:
    done = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=pickle.dumps((before, after, target)),
        capture_output=True,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        check=False,
    )
    if done.returncode:
        complaint = done.stderr.decode(errors="replace").strip()[:_LONGEST_COMPLAINT] or "LLVM crashed on it"
        raise PassError(f"{name} returned IR that cannot be compiled for {target.triple}: {complaint}")
    return done.stdout.decode()


def _entries(module: Any, target: Target) -> dict[str, tuple[str, bool]]:
    """The type of each function that is called from outside, and whether it is a kernel."""
    exported = (f for f in module.functions if not f.is_declaration and f.linkage.name == "external")
    head = f"define {target.kernel_convention}"
    return {f.name: (str(f.global_value_type), head in str(f)) for f in exported}


def _trial(before: str, after: str, target: Target) -> str:
    """Compile what a pass returned, and give it as LLVM prints it."""
    old, new = backend.parse(before, target), backend.parse_whole(after)
    if (new.triple, new.data_layout) != (old.triple, old.data_layout):
        raise ValueError("it must keep the lines `target triple` and `target datalayout`")
    wanted, kept, printed = _entries(old, target), _entries(new, target), str(new)
    for name in (name for name in wanted if kept.get(name) != wanted[name]):
        raise ValueError(f"it must keep the function `{name}`, with its type and its calling convention")
    backend.optimize(new, target)
    supplied, called = (
        {f.name for f in each.functions if f.is_declaration and not f.name.startswith("llvm.")}
        for each in (old, new)
    )
    added = ", ".join(f"`{name}`" for name in sorted(called - supplied))
    if target.kernel_convention:
        if added:
            raise ValueError(f"nothing is linked with a kernel, so it must define {added}")
        backend.assembly(str(new), target)
        return printed
    try:  # any address will do for what the runtime supplies, since nothing is called
        backend.load(new, wanted, dict.fromkeys(supplied, id(None)))
    except RuntimeError:
        raise ValueError(f"this process does not define all of {added or 'its symbols'}") from None
    return printed


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(_trial(*pickle.load(sys.stdin.buffer)).encode())
    except (RuntimeError, ValueError) as problem:
        sys.exit(str(problem))
