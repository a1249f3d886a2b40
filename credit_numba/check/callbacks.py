"""Stream callbacks, which run as late as the program allows.

A callback may tell the host that its stream has got that far, so once it runs it counts as a wait.
"""

import contextlib
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

from credit_numba.check.streams import Clock, Operation
from credit_numba.errors import RaceError

_POLL_SECONDS = 0.05
_IDLE_SHARE = 0.1  # of a core
_MOST_DELAY_SECONDS = 5.0  # for a program that spins until its callback has run


class Callbacks:
    def __init__(self, lock: Any, wait: Callable[[Clock], None]) -> None:
        self._lock, self._wait = lock, wait
        self._pending: list[tuple[Operation, Callable[[], None], float]] = []
        self._is_watching = False

    def add(self, operation: Operation, callback: Callable[[], None]) -> None:
        with self._lock:
            self._pending.append((operation, callback, time.monotonic() + _MOST_DELAY_SECONDS))
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._run_when_idle, daemon=True).start()

    def run(self, clock: Clock) -> None:
        """Those that come before this clock, in order."""
        with self._lock:
            while due := next((each for each in self._pending if each[0].is_in(clock)), None):
                self._pending.remove(due)
                operation, callback, _ = due
                try:
                    self._wait(operation.clock)
                finally:  # after a finding too, since the program may be waiting for it
                    _call(callback)

    def _run_when_idle(self) -> None:
        while True:
            before = time.process_time()
            time.sleep(_POLL_SECONDS)
            is_idle = time.process_time() - before < _IDLE_SHARE * _POLL_SECONDS
            with self._lock, contextlib.suppress(RaceError):  # it is in the journal
                if not self._pending:
                    self._is_watching = False
                    return
                operation, _, deadline = self._pending[0]
                if is_idle or time.monotonic() > deadline:
                    self.run(operation.clock)


def _call(callback: Callable[[], None]) -> None:
    try:
        callback()
    except Exception as error:
        warnings.warn(f"Exception in stream callback: {error}", stacklevel=1)  # as Numba does
