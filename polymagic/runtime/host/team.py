"""The threads that run native code beside the calling one, and Python's answers to that code."""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import functools
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import joblib

from polymagic import interrupts
from polymagic.codegen.abi import START_WORKERS, STOPPED, Slot
from polymagic.runtime.host import heap, library

# In nanoseconds: a loop that keeps its caller busy for less is not worth sharing.
_BRIEF = 1500
# Called with the state and the slots, as arrays. Declaring their types would double the time of a call.
_CALL = ctypes.CFUNCTYPE(None)
_THREAD = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_WORDS = ctypes.POINTER(ctypes.c_int64)
_SERVICES = Slot.REQUEST, Slot.FORK, Slot.HEED, Slot.MEMORY, Slot.ALLOCATE
# As plain numbers, which are quicker to look up than an enum's members.
_STOP, _ANSWER, _FUNCTION, _HEAP = map(int, (Slot.STOP, Slot.ANSWER, Slot.FUNCTION, Slot.HEAP))

Server = Callable[[int, Any], int]
_idle: defaultdict[int, list[Team]] = defaultdict(list)


@functools.cache
def usable_cores() -> int:
    return int(joblib.cpu_count())  # knows of affinity and of a container's quota


def _forget_the_parent() -> None:
    _idle.clear()
    usable_cores.cache_clear()


os.register_at_fork(after_in_child=_forget_the_parent)


class Team:
    """The threads of one call at a time, and the `state` that they share (see `abi.Slot` and team.ll).

    `run(state, slots)` runs the code on the thread that calls it. Requests go to `serve`. If that raises, the
    code stops, and the exception is kept in `error`.
    """

    def __init__(self, threads: int) -> None:
        self.serve: Server | None = None
        self.error: BaseException | None = None
        self.state = state = (ctypes.c_int64 * (library.RECORD * (library.FIRST_RECORD + 1 + threads)))()
        self.run = _CALL(library.address("call"))
        self._pool, self._unstarted = _idle[threads], list(range(1, threads))
        self._requests = self._answer()
        next(self._requests)
        self._callback = _CALLBACK(self._requests.send)
        state[Slot.CALLBACK] = ctypes.c_int64.from_buffer(self._callback).value
        state[Slot.THREADS], state[Slot.BRIEF] = threads, _BRIEF
        for slot in _SERVICES:
            state[slot] = library.address(slot.name.lower())
        self._start("tick", 0)

    @staticmethod
    def hire(threads: int, function: int, serve: Server) -> Team:
        """An idle team or a new one, ready to run the function at an address."""
        try:
            team = _idle[threads].pop()
        except IndexError:
            team = Team(threads)
        team.state[_FUNCTION], team.serve = function, serve
        return team

    def dismiss(self) -> None:
        """Free what the call has left, and let another have the team."""
        state = self.state
        self.serve = self.error = None
        if state[_HEAP]:
            heap.taken(state)
        if state[_STOP] & STOPPED:
            if not self._requests.gi_frame:  # a second interrupt came while it was keeping the first
                return
            state[_STOP] = state[Slot.FAILURE] = 0
        self._pool.append(self)

    def _start(self, job: str, thread: int) -> None:
        """Start a thread that stays in native code for good. A call can do without it."""
        with contextlib.suppress(RuntimeError):  # the interpreter is ending, or has no thread to give
            _thread.start_new_thread(_THREAD(library.address(job)), (self.state, thread))

    def _answer(self) -> Any:
        """Serve the native code's requests.

        This is a generator, since an interrupt would reach a function before its `try`, and ctypes drop it.
        """
        state = self.state
        details = _WORDS.from_buffer(state, 8 * Slot.DETAILS)
        while True:
            try:
                while True:
                    number = yield
                    if number == START_WORKERS:
                        while self._unstarted:
                            self._start("work", self._unstarted.pop(0))
                        state[_ANSWER] = 1
                    elif self.serve and not state[_STOP] & STOPPED:
                        state[_ANSWER] = self.serve(number, details)
            except GeneratorExit:
                return
            except BaseException as error:
                self.error, state[_STOP] = error, STOPPED

    def lead(
        self,
        job: Callable[[], Any],
        interrupt: Callable[[], None],
        limit: float,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Any:
        """Run a job that blocks, as the simulator's launches do, on a thread of its own.

        It has ended by the time that this returns or raises, which is with TimeoutError after `limit`
        seconds. The calling thread runs `meanwhile` as it waits.
        """
        claim, running = threading.Lock(), threading.Lock()
        outcome: list[Any] = []
        stopped: list[bool] = []

        def run() -> None:
            if claim.acquire(blocking=False):
                interrupts.stand_in(lambda: bool(stopped))  # kernels and fallbacks are compiled here
                try:
                    ended: tuple[Any, BaseException | None] = job(), None
                except BaseException as error:
                    ended = None, error
                outcome.extend(ended)
                del ended
                running.release()

        running.acquire()
        try:
            deadline = time.monotonic() + limit
            threading.Thread(target=run, name="polymagic", daemon=True).start()
            # With a timeout, since an interrupt that is not a real signal does not end a wait.
            while not running.acquire(timeout=0.1):
                meanwhile()
                if time.monotonic() > deadline:
                    raise TimeoutError(f"stopped after {limit:.3g} s")
        except BaseException:
            self.state[_STOP] = STOPPED
            stopped.append(True)
            if not claim.acquire(blocking=False):
                while not outcome:
                    with contextlib.suppress(KeyboardInterrupt):
                        interrupt()
                        running.acquire(timeout=0.1)
            raise
        if outcome[1] is not None:
            raise outcome.pop()
        return outcome.pop(0)
