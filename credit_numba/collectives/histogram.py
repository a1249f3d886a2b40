"""Counts in shared memory, added up over a block or a cluster. Integer atomics keep results repeatable."""

from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from credit_numba.collectives.position import block_size, thread_rank
from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import cluster
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.indices import as_index
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.views import length


@inlined
def atomic_add(array: Array, index: int, value: Any) -> None:
    cuda.atomic.add(array, np.uint64(index), value)


@inlined
def fetch_add(array: Array, index: int, value: Any) -> Any:
    return cuda.atomic.add(array, np.uint64(index), value)


@inlined
def atomic_max(array: Array, index: int, value: Any) -> None:
    cuda.atomic.max(array, np.uint64(index), value)


@inlined
def atomic_min(array: Array, index: int, value: Any) -> None:
    cuda.atomic.min(array, np.uint64(index), value)


class Counters(NamedTuple):
    """For macros: a 1-D shared array of integers that every block of the scope has."""

    array: Array
    thread: Any
    threads: Any
    is_clustered: bool

    def clear(self, count: Any) -> None:
        """No thread may still be reading them. It ends in a block barrier."""

        def zero(index: Any, state: None) -> None:
            self.array[index] = 0

        loop(self.thread, count, self.threads, zero)
        sync_block()

    def merge(self, count: Any) -> None:
        """Afterwards every block's first `count` counters hold the sums over the scope."""
        if not self.is_clustered:
            return sync_block()
        blocks = as_index(cluster.size())

        def share(index: Any, state: None) -> None:
            def add(peer: Any, total: Any) -> Any:
                return total + as_index(cluster.map_shared(self.array, peer)[index])

            def send(peer: Any, state: None) -> None:
                cluster.map_shared(self.array, peer)[index] = total

            total = loop(0, blocks, 1, add, 0)
            when(total > 0, lambda: loop(0, blocks, 1, send))

        cluster.sync()
        loop(cluster.rank() + self.thread * blocks, count, self.threads * blocks, share)
        cluster.sync()


@macro
def _histogram(bins: Array, counts: Array) -> None:
    counters, size = Counters(counts, thread_rank(), block_size(), True), length(counts)

    def count(index: Any, state: None) -> None:
        number = as_index(bins[index])
        when((number >= 0) & (number < size), lambda: atomic_add(counts, number, 1))

    sync_block()  # the bins are written, and the last counts are read
    counters.clear(size)
    loop(counters.thread, length(bins), counters.threads, count)
    counters.merge(size)


@inlined
def cluster_histogram(bins: Array, counts: Array) -> None:
    """Count the integers in every block's 1-D array `bins`. Each gets the totals in its shared `counts`.

    Numbers outside `counts` are left out.
    """
    _histogram(bins, counts)
