"""The threads that run native code, so that the calling thread stays free to take an interrupt."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import string
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import resources
from typing import Any

from polymagic.codegen import machine
from polymagic.codegen.abi import START_WORKERS, Slot

_RECORD, _OVER = 16, 3
_WORK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)


@functools.cache
def usable_cores() -> int:
    from joblib import cpu_count  # knows of affinity and of a container's quota

    return int(cpu_count())


@functools.cache
def _library() -> Any:
    template = string.Template(resources.files(__package__).joinpath("team.ll").read_text(encoding="utf-8"))
    text = template.substitute({slot.name: slot.value for slot in Slot}, START_WORKERS=START_WORKERS)
    return machine.load_text(text, ["polymagic_fork", "polymagic_work"])


@functools.cache
def _pool() -> ThreadPoolExecutor:
    """It starts a thread only when none is idle, so no job ever waits for another."""
    return ThreadPoolExecutor(max_workers=1 << 20, thread_name_prefix="polymagic")


os.register_at_fork(after_in_child=_pool.cache_clear)


class Team:
    """The threads of one call, and the `state` that they share (see `abi.Slot` and team.ll)."""

    def __init__(self, threads: int) -> None:
        self.state = (ctypes.c_int64 * (2 * _RECORD))()
        self._records = (ctypes.c_int64 * (_RECORD * (threads + 1)))()
        self.state[Slot.FORK] = _library()["polymagic_fork"]
        self.state[Slot.THREADS] = threads
        self.state[Slot.TEAM] = ctypes.addressof(self._records)

    def start_workers(self) -> None:
        for worker in range(1, self.state[Slot.THREADS]):
            _pool().submit(self._work, worker)

    def _work(self, worker: int) -> None:
        _WORK(_library()["polymagic_work"])(self.state, worker)

    def lead(self, job: Callable[[], Any], interrupt: Callable[[], None], limit: float) -> Any:
        """Run a job on a thread of its own. It has ended by the time that this returns or raises,
        which is with TimeoutError after `limit` seconds."""
        claim, finished = threading.Lock(), threading.Event()

        def run() -> Any:
            if claim.acquire(blocking=False):
                try:
                    return job()
                finally:
                    self._records[_OVER] = 1
                    finished.set()

        try:
            future, deadline = _pool().submit(run), time.monotonic() + limit
            # With a timeout, since an interrupt that is not a real signal does not end a wait.
            while not finished.wait(0.1):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"stopped after {limit:.3g} s")
        except BaseException:
            self.state[Slot.STOP] = 1
            if not claim.acquire(blocking=False):
                while not finished.is_set():
                    with contextlib.suppress(KeyboardInterrupt):
                        interrupt()
                        finished.wait(0.1)
            raise
        return future.result()
