"""Bulk copies that reach other blocks, and the bytes that those expect."""

from numba import cuda, float32, uint64

import credit_numba as credit
from credit_numba import cluster, fence, mbarrier, memory
from tests.sim.pairs.harness import THREADS, first_row, open_mbarrier, pair, position, swapped

ROW_BYTES = 4 * THREADS


@credit.jit(device=True)
def share_first_row(x, tile, barriers, mask):
    b, t = position()
    if t == 0:
        mbarrier.arrive_expect(barriers, 0, ROW_BYTES)
        if b == 0:
            memory.bulk_multicast(tile, x[0], barriers, 0, mask)


@pair(first_row, "0 of 256 expected bytes", credit.DeadlockError, cluster=2)
def multicast_leaves_out_a_block(x, out, flags, broken):
    b, t = position()
    tile, barriers = cuda.shared.array(THREADS, float32, alignment=16), cuda.shared.array(1, uint64)
    open_mbarrier(barriers, 1)
    share_first_row(x, tile, barriers, 0b01 if broken else 0b11)
    mbarrier.wait(barriers, 0, 0)
    out[b, t] = tile[t]


@pair(first_row, "may not have started|before it is initialised", cluster=2)
def multicast_to_a_peer_that_is_not_ready(x, out, flags, broken):
    b, t = position()
    tile, barriers = cuda.shared.array(THREADS, float32, alignment=16), cuda.shared.array(1, uint64)
    if t == 0:
        mbarrier.init(barriers, 0, 1)
    if broken:
        cuda.syncthreads()
    else:
        cluster.sync()
    share_first_row(x, tile, barriers, 0b11)
    mbarrier.wait(barriers, 0, 0)
    out[b, t] = tile[t]


@pair(lambda x: 2 * x[0], "shared memory of block 1", cluster=2)
def multicast_overwrites_what_a_peer_still_reads(x, out, flags, broken):
    b, t = position()
    tile, barriers = cuda.shared.array(THREADS, float32, alignment=16), cuda.shared.array(1, uint64)
    open_mbarrier(barriers, 1)
    for use in range(2):
        share_first_row(x, tile, barriers, 0b11)
        mbarrier.wait(barriers, 0, use)
        out[b, t] += tile[t]
        fence.proxy_async()
        if broken:
            cuda.syncthreads()
        else:
            cluster.sync()


@credit.jit(device=True)
def swap_rows(x, out, mine, theirs, barriers, is_fenced, expected_bytes):
    b, t = position()
    open_mbarrier(barriers, 1)
    mine[t] = x[b, t]
    if is_fenced:
        fence.proxy_async()
    cuda.syncthreads()
    if t == 0:
        mbarrier.arrive_expect_peer(barriers, 0, expected_bytes, 1 - b)
        memory.bulk_copy_peer(theirs, mine, barriers, 0, 1 - b)
    mbarrier.wait(barriers, 0, 0)
    out[b, t] = theirs[t]


@pair(swapped, r"mine\[0\].*no proxy fence", cluster=2)
def peer_copy_with_no_proxy_fence(x, out, flags, broken):
    mine = cuda.shared.array(THREADS, float32, alignment=16)
    theirs = cuda.shared.array(THREADS, float32, alignment=16)
    swap_rows(x, out, mine, theirs, cuda.shared.array(1, uint64), not broken, ROW_BYTES)
    cluster.sync()


@pair(swapped, r"mine\[0\].*a block that may have exited", cluster=2)
def sender_exits_during_its_copy(x, out, flags, broken):
    mine = cuda.shared.array(THREADS, float32, alignment=16)
    theirs = cuda.shared.array(THREADS, float32, alignment=16)
    swap_rows(x, out, mine, theirs, cuda.shared.array(1, uint64), True, ROW_BYTES)
    if not broken:
        cluster.sync()


@pair(swapped, r"data race on mine\[", cluster=2)
def sender_reuses_its_tile_during_the_copy(x, out, flags, broken):
    mine = cuda.shared.array(THREADS, float32, alignment=16)
    theirs = cuda.shared.array(THREADS, float32, alignment=16)
    swap_rows(x, out, mine, theirs, cuda.shared.array(1, uint64), True, ROW_BYTES)
    if not broken:
        cluster.sync()
    mine[cuda.threadIdx.x] = 0
    cluster.sync()


@pair(swapped, "256 of 272 expected bytes", credit.DeadlockError, cluster=2)
def peer_is_told_to_expect_too_much(x, out, flags, broken):
    mine = cuda.shared.array(THREADS, float32, alignment=16)
    theirs = cuda.shared.array(THREADS, float32, alignment=16)
    swap_rows(x, out, mine, theirs, cuda.shared.array(1, uint64), True, ROW_BYTES + 16 * broken)
    cluster.sync()
