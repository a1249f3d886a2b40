"""Zeroes counters with a kernel, so that every replay of a graph starts afresh."""

from numba import cuda

from credit_numba.intrinsics.machine import Array
from credit_numba.kernel.backend import Backend, BoundKernel, Source
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.launch import Launch

_THREADS = 128


def zero_counters(counters: Array) -> None:
    if cuda.grid(1) < len(counters):
        counters[cuda.grid(1)] = 0


_SOURCE = Source(zero_counters)


def bind_zeroing(backend: Backend, like: Buffer) -> BoundKernel:
    return backend.bind(_SOURCE, Launch((-(-like.size // _THREADS), 1, 1), (_THREADS, 1, 1)), (like,))
