"""Sends a measurement to an executor, whose workers may be threads, processes or other machines."""

from __future__ import annotations

import pickle
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

import cloudpickle

T = TypeVar("T")
# Two measurements in one process would time each other.
_ALONE = threading.Lock()


def submit(executor: Executor, job: Callable[[], T]) -> Future[T]:
    """Send a job to an executor, with a fresh token.

    The token keeps an executor that remembers results, as Dask's does, from giving an old one.
    """
    return executor.submit(_run, cloudpickle.dumps(job), uuid.uuid4().hex)


def _run(job: bytes, token: str) -> Any:
    with _ALONE:
        return pickle.loads(job)()
