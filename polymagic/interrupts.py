"""Taking an interrupt promptly while libclang and LLVM work."""

from __future__ import annotations

import _thread
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from types import FrameType
from typing import Any, TypeVar

T = TypeVar("T")
_BINDINGS = ("clang.", "llvmlite.", "islpy", "weakref")
_SOON, _POLL = 0.005, 0.05
_abandoned: set[Future[Any]] = set()
_deputy = threading.local()


def _would_be_lost(frame: FrameType | None) -> bool:
    """Whether raising an interrupt in this frame would lose it or do harm.

    Python discards an exception in a finaliser or a callback from C, and ctypes wraps one that it meets in
    converting an argument. One on the way into or out of a `with` may leave a lock held.
    """
    while frame:
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name in ("__del__", "__enter__", "__exit__") or module.startswith(_BINDINGS):
            return True
        if module.startswith("polymagic.") and module != __name__:
            break
        frame = frame.f_back
    return False


class _Handler:
    def __init__(self, previous: Callable[[int, FrameType | None], Any]) -> None:
        self.previous = previous
        self.retry: threading.Timer | None = None

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.retry:
            self.retry.cancel()
        self.retry = threading.Timer(_SOON, _thread.interrupt_main) if _would_be_lost(frame) else None
        if retry := self.retry:
            retry.start()
        else:
            self.previous(number, frame)


@contextmanager
def never_lost() -> Iterator[None]:
    """Put off an interrupt that comes where it would be lost, by a few milliseconds at a time."""
    previous = signal.getsignal(signal.SIGINT)
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and callable(previous)) or isinstance(previous, _Handler):
        yield
        return
    handler = _Handler(previous)
    try:
        signal.signal(signal.SIGINT, handler)
        yield
    finally:
        signal.signal(signal.SIGINT, previous)
        if handler.retry:
            handler.retry.join()


def stand_in(is_interrupted: Callable[[], bool]) -> None:
    """Make this thread give up its long calls when the thread that it works for is interrupted."""
    _deputy.is_interrupted = is_interrupted


def aside(work: Callable[[], T]) -> T:
    """Make a long call into a library on another thread, since only Python code can be interrupted.

    After an interrupt the call runs to its end unseen, and the next one waits for that.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    settle()
    # Not a daemon, or the process would tear the library down under it.
    thread = threading.Thread(target=run, name="polymagic compiler", daemon=False)
    try:
        thread.start()
    except RuntimeError:  # the interpreter is ending, or has no thread to give
        return work()
    try:
        _await(outcome)
    except BaseException:
        _abandoned.add(outcome)
        raise
    return outcome.result()


def settle() -> None:
    """Wait for the calls that an interrupt has left running."""
    for outcome in list(_abandoned):
        _await(outcome)
        _abandoned.discard(outcome)


def _await(outcome: Future[Any]) -> None:
    while not wait([outcome], _POLL).done:  # `interrupt_main` wakes no thread that waits
        if getattr(_deputy, "is_interrupted", bool)():
            raise KeyboardInterrupt


os.register_at_fork(before=settle)
