"""CUDA's side of a stream: work that runs in order, and only when something waits for it."""

import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from tests.runtime.stand_in.errors import CAPTURE_UNSUPPORTED, CUDARuntimeError, modelled


class Point(NamedTuple):
    """The place in a queue after the work of this number."""

    queue: "Queue"
    number: int

    @property
    def is_passed(self):
        try:
            return self.queue.pending[0].number > self.number
        except IndexError:
            return True


class Work(NamedTuple):
    """It runs `after` some points of other queues. A kernel has the address of its stop `flag`."""

    number: int
    run: Callable[[], object]
    after: list[Point]
    flag: int | None


class Queue:
    """The legacy queue and the `blocking` ones of its GPU wait for each other's earlier work."""

    def __init__(self, card, gpu, blocking=True):
        self.card, self.gpu, self.blocking = card, gpu, blocking
        self.pending, self.kernels, self._lock = deque(), 0, threading.RLock()
        # During a capture: the kernels so far, the thread that began it, and whether it is spoilt.
        self.captured, self.capturer, self.is_spoilt = None, None, False
        card.streams.append(self)

    def end(self):
        """The points that new work would have to wait for."""
        legacy, others = self.card.legacies[self.gpu], []
        if self is legacy:
            others = [q for q in self.card.streams if q.gpu == self.gpu and q.blocking and q is not self]
        elif self.blocking:
            others = [legacy]
        number = next(self.card.numbers)
        return [Point(queue, number) for queue in (self, *others) if queue.pending]

    def enqueue(self, run, flag=None, after=()):
        if self.captured is not None:
            modelled(flag is not None)
            self.captured.append((run, flag))
            return None
        others = [point for point in (*self.end(), *after) if point.queue is not self]
        self.pending.append(work := Work(next(self.card.numbers), run, others, flag))
        self.kernels += flag is not None
        self.card.most_pending = max(self.card.most_pending, self.kernels)
        return Point(self, work.number)

    def outside_capture(self):
        if self.captured is not None:
            self.is_spoilt = True
            raise CUDARuntimeError(CAPTURE_UNSUPPORTED)

    def step(self):
        """Run the next piece of work, or one that it waits for. The answer is whether any could run."""
        if not self._lock.acquire(blocking=False):
            return False
        try:
            if not self.pending:
                return False
            work = self.pending[0]
            if earlier := next((point for point in work.after if not point.is_passed), None):
                return earlier.queue.step()
            self.card.heap.tidy()
            if work.flag is not None and self.card.is_held(work):
                return False
            try:
                self.card.clock += 1
                work.run()
            finally:
                if self.pending and self.pending[0] is work:
                    self.kernels -= self.pending.popleft().flag is not None
            return True
        finally:
            self._lock.release()

    def drop(self):
        self.pending.clear()
        self.kernels = 0
