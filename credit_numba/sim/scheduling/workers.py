"""The greenlets that run simulated threads.

Making and ending one costs more than a short thread does, so each runs many, and outlives its launch.
"""

import contextvars
import threading

from greenlet import GreenletExit, getcurrent, greenlet

MOST_KEPT = 1024


class _Kept(threading.local):
    """A greenlet belongs to the operating system's thread that made it."""

    def __init__(self) -> None:
        self.workers: list[greenlet] = []


_kept = _Kept()


class Workers:
    """Those of one run. Switch to an idle one with a function and its argument."""

    def __init__(self, context: contextvars.Context) -> None:
        self._context = context
        self._taken: list[greenlet] = []
        self.idle: list[greenlet] = []

    def take(self) -> greenlet:
        if self.idle:
            return self.idle.pop()
        if _kept.workers:
            worker = _kept.workers.pop()
            worker.parent = getcurrent()
        else:
            (worker := greenlet(_work)).switch()
        worker.gr_context = self._context.copy()
        self._taken.append(worker)
        return worker

    def release(self) -> None:
        for worker in self.idle[: MOST_KEPT - len(_kept.workers)]:
            worker.gr_context = None  # it holds the last thread, and through that the launch
            _kept.workers.append(worker)
        for worker in self._taken:
            if worker and worker.gr_context is not None:
                worker.throw(GreenletExit)
        self._taken, self.idle = [], []


def _work() -> None:
    while True:
        function, argument = getcurrent().parent.switch()
        function(argument)
        del function, argument
