"""Shows an error in the user's code with the user's frames, and none of ours."""

from __future__ import annotations

import sysconfig
import traceback
from types import FrameType, TracebackType
from typing import Any

from polymagic.errors import USERS_ERRORS

_LIBRARIES = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<frozen", "<string")


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _is_ours(frame: FrameType) -> bool:
    return _module(frame).startswith("polymagic.") or frame.f_code.co_filename.startswith("<polymagic ")


def _users_frames(error: BaseException) -> list[tuple[FrameType, int]] | None:
    """The frames to show with their lines, or None for all: we had no part in the error, or it is our fault.

    Left out are ours, those of the libraries that we call, and those that lead to the magic.
    """
    kept: list[tuple[FrameType, int]] = []
    is_inside = has_ours = False
    for frame, line in traceback.walk_tb(error.__traceback__):
        if _module(frame) == "polymagic.notebook.magic":
            kept.clear()
        is_inside = _is_ours(frame) or (is_inside and frame.f_code.co_filename.startswith(_LIBRARIES))
        has_ours |= is_inside
        if not is_inside:
            kept.append((frame, line))
    is_expected = not is_inside or isinstance(error, (*USERS_ERRORS, KeyboardInterrupt))
    return kept if has_ours and is_expected else None


def _shorten(error: BaseException) -> bool:
    """Leave only the user's frames in an error's traceback, and return whether that changed it."""
    if (frames := _users_frames(error)) is None:
        return False
    instructions, step = {}, error.__traceback__
    while step:
        instructions[step.tb_frame, step.tb_lineno], step = step.tb_lasti, step.tb_next
    error.__traceback__ = None
    for frame, line in reversed(frames):
        error.__traceback__ = TracebackType(error.__traceback__, frame, instructions[frame, line], line)
    return True


def show(shell: Any, kind: type, error: BaseException, whole: TracebackType, tb_offset: Any = None) -> None:
    """A handler for `shell.set_custom_exc`. Under `%xmode Verbose` it leaves nothing out."""
    if shell.InteractiveTB.mode != "Verbose" and _shorten(error):
        seen, cause = {id(error)}, error.__cause__ or error.__context__
        while cause and id(cause) not in seen:
            seen.add(id(cause))
            _shorten(cause)
            cause = cause.__cause__ or cause.__context__
        if error.__traceback__ is None:
            lines = f"{kind.__name__}: {error}".split("\n")
            error._render_traceback_ = lambda: lines  # type: ignore[attr-defined]
        elif error.__traceback__.tb_frame is not whole.tb_frame:  # IPython's own, which it would skip
            tb_offset = 0
    shown = kind, error, error.__traceback__ or whole
    # A cell that does not parse comes here too, with only IPython's frames, which it would then list.
    has_run = whole.tb_frame.f_code.co_name == "run_code"
    shell.showtraceback(shown, tb_offset=tb_offset, running_compiled_code=has_run)
