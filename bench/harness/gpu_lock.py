"""One lock for all processes, so that many can compile while only one tunes on the GPU."""

import faulthandler
import fcntl
import functools
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

HANG_SECONDS = 60


@contextmanager
def exit_if_hung(seconds: float = HANG_SECONDS) -> Iterator[None]:
    """End the process with a traceback if the body hangs: nothing else stops a deadlocked kernel."""
    faulthandler.dump_traceback_later(seconds, exit=True)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def settle() -> None:
    """Finish this process's GPU work and return its spare memory. Raises if the context is broken."""
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


class GpuLock:
    """A re-entrant file lock, which unlike a semaphore is freed when its holder dies.

    It covers all threads of the process, such as autograd's. Only the thread that took it can let it go.
    """

    def __init__(self) -> None:
        self._holder: int | None = None

    @contextmanager
    def held(self) -> Iterator[None]:
        if self._holder is not None:
            yield
            return
        self._acquire()
        try:
            yield
        finally:
            self._release()

    @contextmanager
    def released(self) -> Iterator[None]:
        """Let others use the GPU during a stretch of host work."""
        # Inductor compiles a product's candidates on one thread while it times others on another.
        if self._holder != threading.get_ident():
            yield
            return
        try:
            self._release()
            yield
        finally:
            self._acquire()

    @functools.cached_property
    def _descriptor(self) -> int:
        path = os.path.join(tempfile.gettempdir(), f"credit-bench-{os.getuid()}-gpu.lock")
        return os.open(path, os.O_CREAT | os.O_RDWR, 0o600)

    def _acquire(self) -> None:
        fcntl.flock(self._descriptor, fcntl.LOCK_EX)
        self._holder = threading.get_ident()
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)

    def _release(self) -> None:
        try:
            settle()
        finally:
            faulthandler.cancel_dump_traceback_later()
            self._holder = None
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)


gpu_lock = GpuLock()
