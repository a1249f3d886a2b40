"""Pauses Python's cycle collector, which would scan a launch's millions of live objects over and over."""

import contextlib
import gc
import os
import threading
from collections.abc import Iterator

_lock = threading.RLock()
_pausing: list[int] = []  # the threads that will each undo one pause


@contextlib.contextmanager
def collector_paused() -> Iterator[bool]:
    """Pauses the collector until the last running launch ends. Yields whether it was enabled."""
    with _lock:
        if is_wanted := bool(_pausing) or gc.isenabled():
            _pausing.append(threading.get_ident())
            gc.disable()
    try:
        yield is_wanted
    finally:
        if is_wanted:
            _resume(threading.get_ident())


def _resume(thread: int) -> None:
    with _lock:
        _pausing.remove(thread)
        if not _pausing:
            gc.enable()


def _resume_in_child() -> None:
    """After a fork, ends the pauses of the threads that the child does not have."""
    for thread in [each for each in _pausing if each != threading.get_ident()]:
        _resume(thread)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_resume_in_child)
