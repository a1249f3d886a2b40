"""Distributed staging: each block of a cluster keeps its own slice of a row in shared memory."""

from typing import Any

from numba import cuda

from credit_numba.collectives.position import block_size, thread_rank
from credit_numba.intrinsics import cluster, fence, mbarrier
from credit_numba.intrinsics.arithmetic import minimum
from credit_numba.intrinsics.asynchronous import bulk_load
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.vector import VECTOR_BYTES
from credit_numba.intrinsics.views import address, itemsize, window

# Slices begin at multiples of this many elements, so that they keep the row's alignment.
GRANULE = 32


def slice_length(width: Any, blocks: Any, granule: int = GRANULE) -> Any:
    """The longest slice. It serves the host too, for sizing shared memory."""
    return (width + (blocks * granule - 1)) // (blocks * granule) * granule


@macro
def share_of(width: int, rank: int, blocks: int, granule: int = GRANULE) -> tuple[int, int]:
    """The start and length of one block's slice. The last blocks' may be short or empty."""
    length = slice_length(width, blocks, granule)
    start = minimum(rank * length, width + 0)  # the sum widens to int64
    return start, minimum(length, width - start)


@inlined
def row_slice(width: int) -> tuple[int, int]:
    """This block's `(start, count)` when the cluster splits `width` elements between its blocks."""
    return share_of(width, cluster.rank(), cluster.size())


@inlined
def stage(row: Array, tile: Array, barriers: Array, slot: int, parity: int = 0) -> tuple[int, int]:
    """Copy this block's `row_slice` of a global 1-D array to the start of a shared `tile`, and return it.

    Every thread calls it, and may read the whole slice afterwards. One of them has initialised the mbarrier
    with one arrival. An aligned, contiguous slice goes by bulk copy, and anything else through the threads.
    """
    start, count = row_slice(len(row))
    size = itemsize(row)
    bulk = 0
    if count > 0 and row.strides[0] == size and (address(row) | address(tile)) % VECTOR_BYTES == 0:
        bulk = (count * size & -VECTOR_BYTES) // size
    fence.proxy_async()  # the copy must follow this thread's earlier use of the tile
    cuda.syncthreads()
    if thread_rank() == 0:
        mbarrier.arrive_expect(barriers, slot, bulk * size)
        if bulk > 0:
            bulk_load(tile, window(row, start, bulk, True), barriers, slot)
    for column in range(bulk + thread_rank(), count, block_size()):
        tile[column] = row[start + column]
    mbarrier.wait(barriers, slot, parity, "block")
    cuda.syncthreads()
    return start, count
