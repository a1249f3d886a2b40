"""Work on the host, spread over the cores that the process may use.

Threads last for one call, so none is left to trouble a fork or the interpreter's exit.
"""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def core_count() -> int:
    """The least of what the process's affinity, its container's quota and `OMP_NUM_THREADS` allow."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    with contextlib.suppress(OSError, ValueError):  # it says "max" if there is no quota
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        limits.append(math.ceil(quota / period))
    # Dask, joblib and torchrun set it in their worker processes.
    with contextlib.suppress(ValueError):
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]))
    return min(limit for limit in limits if limit > 0)


# The threads at work in all calls, so that calls from another pool's threads do not each take every core.
_working: set[threading.Thread] = set()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_working.clear)


class Tasks:
    """Hands out the numbers below `count` to any threads, and passes their results on in that order."""

    def __init__(self, count: int, consume: Callable[[Any], None]) -> None:
        self.count, self._consume = count, consume
        self._lock = threading.Lock()
        self._started = self._consumed = 0
        self._results: dict[int, Any] = {}
        self.is_stopped = False

    def __iter__(self) -> Iterator[int]:
        while not self.is_stopped:
            with self._lock:
                number, self._started = self._started, self._started + 1
            if number >= self.count:
                return
            yield number

    def finish(self, number: int, result: Any) -> None:
        with self._lock:
            self._results[number] = result
            while self._consumed in self._results:
                self._consume(self._results.pop(self._consumed))
                self._consumed += 1


def run_on_threads(work: Callable[[], None], tasks: Tasks, most: int) -> None:
    """Calls `work` on this thread, and on others up to `most` in all, as far as cores are free.

    An error or Ctrl-C in one stops the tasks. Every thread has ended when this returns or raises.
    """
    if (most := min(most, tasks.count)) <= 1:
        return work()
    errors: list[BaseException] = []

    def help_out(has_ended: threading.Event) -> None:
        try:
            work()
        except BaseException as error:
            tasks.is_stopped = True
            errors.append(error)
        finally:
            has_ended.set()

    caller, cores = threading.current_thread(), core_count()
    helpers: dict[threading.Thread, threading.Event] = {}
    added = {caller} - _working  # a helper may have helpers of its own
    try:
        _working.update(added)
        while len(helpers) + 1 < most and len(_working) < cores:
            has_ended = threading.Event()
            helper = threading.Thread(target=help_out, args=(has_ended,), name="credit_numba")
            helpers[helper] = has_ended
            _working.add(helper)
            try:
                helper.start()
            except RuntimeError:  # the system has no more threads, or the interpreter is exiting
                break
        work()
        _wait_for(helpers)
    except BaseException:
        tasks.is_stopped = True
        _wait_for(helpers)
        raise
    finally:
        _working.difference_update([*added, *helpers])
    if errors:
        raise errors.pop(0)


def _wait_for(helpers: dict[threading.Thread, threading.Event]) -> None:
    for helper, has_ended in helpers.items():
        if helper.is_alive():
            has_ended.wait()  # an interrupted `join` would take the thread for ended
            helper.join()
