"""The threads that run native code, so that the calling thread stays free to take an interrupt."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import queue
import string
import threading
import time
from collections.abc import Callable, Generator
from importlib import resources
from typing import Any

import joblib

from polymagic import interrupts
from polymagic.codegen import targets
from polymagic.codegen.abi import LISTEN, START_WORKERS, Slot
from polymagic.codegen.llvm import backend
from polymagic.runtime import cache

_RECORD, _OVER = 16, 3
_EXPORTS = "polymagic_fork", "polymagic_alone", "polymagic_request", "polymagic_work"
_WORK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)
_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_WORDS = ctypes.POINTER(ctypes.c_int64)
# As plain numbers, which are quicker to look up than an enum's members.
_STOP, _THREADS, _ANSWER = map(int, (Slot.STOP, Slot.THREADS, Slot.ANSWER))

Server = Callable[[int, Any], int]
_idle_threads: list[queue.SimpleQueue[Callable[[], None]]] = []
_idle_teams: list[Team] = []
_loaded: list[Any] = []


@functools.cache
def usable_cores() -> int:
    return int(joblib.cpu_count())  # knows of affinity and of a container's quota


def _forget_the_parent() -> None:
    _idle_threads.clear()
    usable_cores.cache_clear()


os.register_at_fork(after_in_child=_forget_the_parent)


def _library() -> Any:
    def build() -> bytes:
        text = resources.files(__package__).joinpath("team.ll").read_text(encoding="utf-8")
        slots = {slot.name: slot.value for slot in Slot}
        numbers = {"START_WORKERS": START_WORKERS, "LISTEN": LISTEN, "CLOCK": time.CLOCK_MONOTONIC}
        text = string.Template(text).substitute(slots, **numbers)
        return backend.native_object(backend.optimize(backend.parse(text, targets.host()), targets.host(), 2))

    if not _loaded:
        with backend.COMPILING:
            _loaded.append(backend.Library(cache.kept(("team",), build), _EXPORTS))
    return _loaded[0]


def _on_a_thread(job: Callable[[], None], done: Callable[[], None] = lambda: None) -> None:
    """Run a job on a pooled thread.

    A thread is started whenever none is idle, so no job ever waits for another. It is idle by `done`.
    """

    def serve(jobs: queue.SimpleQueue[Callable[[], None]]) -> None:
        while True:
            jobs.get()()

    def run() -> None:
        job()
        _idle_threads.append(jobs)
        done()

    try:
        jobs = _idle_threads.pop()
    except IndexError:
        jobs = queue.SimpleQueue()
        threading.Thread(target=serve, args=[jobs], name="polymagic", daemon=True).start()
    jobs.put(run)


class Team:
    """The threads of one call, and the `state` that they share (see `abi.Slot` and team.ll).

    Requests go to `serve`. If that raises, the code stops, and the exception is kept in `error`.
    """

    def __init__(self, threads: int, alone: bool) -> None:
        library = _library()
        self.serve: Server | None = None
        self.error: BaseException | None = None
        self.state = state = (ctypes.c_int64 * (2 * _RECORD))()
        self._records = (ctypes.c_int64 * (_RECORD * (threads + 1)))()
        self._alone, self._requests = alone, self._answer()
        next(self._requests)
        self._callback = _CALLBACK(self._requests.send)
        state[Slot.CALLBACK] = ctypes.c_int64.from_buffer(self._callback).value
        state[Slot.REQUEST] = library["polymagic_request"]
        state[Slot.FORK] = library["polymagic_alone" if alone else "polymagic_fork"]
        state[Slot.TEAM], state[_THREADS] = ctypes.addressof(self._records), threads

    @staticmethod
    def alone(threads: int) -> Team:
        """A team in which the calling thread does every share, with the same bits as if each did its own."""
        try:
            team = _idle_teams.pop()
        except IndexError:
            return Team(threads, alone=True)
        team.state[_THREADS] = threads
        return team

    def dismiss(self) -> None:
        self.serve = self.error = None
        if self._alone and not self.state[_STOP]:
            _idle_teams.append(self)
        else:
            self._requests.close()

    def _answer(self) -> Generator[None, int, None]:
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
                        self._start_workers()
                    elif self.serve and not state[_STOP]:
                        state[_ANSWER] = self.serve(number, details)
            except GeneratorExit:
                return
            except BaseException as error:
                self.error = error

    def _start_workers(self) -> None:
        for worker in range(1, self.state[_THREADS]):
            _on_a_thread(functools.partial(self._work, worker))
        self.state[_ANSWER] = 1

    def _work(self, worker: int) -> None:
        _WORK(_library()["polymagic_work"])(self.state, worker)

    def lead(
        self,
        job: Callable[[], Any],
        interrupt: Callable[[], None],
        limit: float,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Any:
        """Run a job on a thread of its own. It has ended by the time that this returns or raises,
        which is with TimeoutError after `limit` seconds. The calling thread runs `meanwhile` as it waits."""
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
                self._records[_OVER] = 1
                outcome.extend(ended)
                del ended

        running.acquire()
        try:
            deadline = time.monotonic() + limit
            _on_a_thread(run, running.release)
            # With a timeout, since an interrupt that is not a real signal does not end a wait.
            while not running.acquire(timeout=0.1):
                meanwhile()
                if time.monotonic() > deadline:
                    raise TimeoutError(f"stopped after {limit:.3g} s")
        except BaseException:
            self.state[_STOP] = 1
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
