"""The replicated all-gather: each block pushes its values into its own slot in every peer.

Afterwards `slots[r]` holds block r's values in every block, so each can combine them locally, in the same
order, and get the same bits. `slots` is a shared array: `[blocks]` for a scalar, `[blocks, k]` for k values.
"""

from collections.abc import Callable
from typing import Any

from numba import cuda

from credit_numba.collectives.position import block_size, thread_rank
from credit_numba.intrinsics import cluster, mbarrier
from credit_numba.intrinsics.asynchronous import store_async
from credit_numba.intrinsics.control import loop
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.views import itemsize
from credit_numba.intrinsics.words import members


def _placed(values: Any, slot: Any) -> list[tuple[Any, Any]]:
    if isinstance(values, tuple):
        return [((slot, position), value) for position, value in enumerate(values)]
    return [(slot, values)]


@macro
def write_slot(slots: Array, slot: int, values: Any) -> None:
    for index, value in _placed(values, slot):
        slots[index] = value


def _to_each_peer(push: Callable[[int], None]) -> None:
    """One thread per peer. Numba's `range` would divide by its step first, on the critical path."""
    loop(thread_rank(), cluster.size(), block_size(), lambda peer, _: push(peer))


@macro
def _push(slots: Array, values: Any) -> None:
    _to_each_peer(lambda peer: write_slot(cluster.map_shared(slots, peer), cluster.rank(), values))


@macro
def _push_async(slots: Array, values: Any, barriers: Array, slot: int) -> None:
    def push(peer: int) -> None:
        for index, value in _placed(values, cluster.rank()):
            store_async(slots, index, value, barriers, slot, peer)

    _to_each_peer(push)


@macro
def _bytes_sent(slots: Array, values: Any) -> int:
    return len(members(values)) * itemsize(slots)


@inlined
def all_gather(values: Any, slots: Array) -> None:
    """Put block r's `values` in `slots[r]` of every block, and end with a cluster barrier.

    Every thread calls it, and the first `size()` hold the block's values.
    An earlier cluster barrier must show that every peer has started, and has finished reading its slots.
    """
    _push(slots, values)
    cluster.sync()


@inlined
def all_gather_async(values: Any, slots: Array, barriers: Array, slot: int, parity: int = 0) -> None:
    """`all_gather` by `st.async`, in which a block waits for its peers' values, and not for their threads.

    The mbarrier counts one arrival. An earlier cluster barrier must publish its initialisation, and show
    that every peer has finished reading its slots.
    """
    if cluster.size() == 1:  # st.async is undefined here
        if thread_rank() == 0:
            write_slot(slots, 0, values)
        cuda.syncthreads()
        return
    if thread_rank() == 0:
        mbarrier.arrive_expect(barriers, slot, cluster.size() * _bytes_sent(slots, values))
    _push_async(slots, values, barriers, slot)
    mbarrier.wait(barriers, slot, parity, "cluster")
