"""Barriers for some of a block's warps. A block has sixteen, and `cuda.syncthreads()` is number 0."""

from typing import Any

from numba.cuda.core.errors import TypingError

from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import Emitter
from credit_numba.intrinsics.machine import thread

_NUMBERS = range(1, 16)
_THREAD_COUNTS = range(32, 1025, 32)


def _check(barrier: Any, threads: Any, error: Any) -> None:
    """Of the two, those that are known."""
    if isinstance(barrier, int) and barrier not in _NUMBERS:
        raise error(f"barrier is {barrier}; use 1 to 15, since cuda.syncthreads() has 0")
    if isinstance(threads, int) and threads not in _THREAD_COUNTS:
        raise error(f"threads is {threads}; a barrier counts whole warps, so use a multiple of 32 up to 1024")


def _instruction(name: str) -> Any:
    def emit(code: Emitter, barrier: Any, threads: Any) -> None:
        if code.is_final:
            _check(barrier, threads, TypingError)
        # A number in a register makes the assembler reserve all sixteen.
        number = barrier if type(barrier) is int else "$0"
        code.asm(f"barrier.{name} {number}, $1;", [code.u32(barrier), code.u32(threads)], convergent=True)

    return lowered_by(emit)


@_instruction("sync")
def sync(barrier: int, threads: int) -> None:
    """Arrive at barrier 1 to 15, and wait until `threads` threads have. Whole warps make the call."""
    _check(int(barrier), int(threads), ArgumentError)
    thread().named_barrier(int(barrier), int(threads), waits=True)


@_instruction("arrive")
def arrive(barrier: int, threads: int) -> None:
    """Arrive without waiting, and publish this thread's writes to the threads that `sync` there."""
    _check(int(barrier), int(threads), ArgumentError)
    thread().named_barrier(int(barrier), int(threads), waits=False)
