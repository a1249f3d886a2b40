"""mbarriers and asynchronous copies."""

from numba import cuda, float32, uint64

import credit_numba as credit
from credit_numba import cluster, fence, mbarrier, memory
from tests.sim.pairs.harness import (
    THREADS,
    mirrored,
    open_mbarrier,
    pair,
    position,
    same,
    start_loading,
    swapped,
)


@credit.jit(device=True)
def send_row(x, tile, barriers, expected_bytes):
    b, t = position()
    if t == 0:
        mbarrier.arrive_expect(barriers, 0, expected_bytes)
    memory.store_async(tile, t, x[b, t], barriers, 0, 1 - b)


@pair(swapped, r"data race on tile\[.*on the copy's mbarrier", cluster=2)
def async_store_read_early(x, out, flags, broken):
    b, t = position()
    barriers = cuda.shared.array(1, uint64)
    open_mbarrier(barriers, 1)
    tile = cuda.shared.array(THREADS, float32)
    send_row(x, tile, barriers, 4 * THREADS)
    if not broken:
        mbarrier.wait(barriers, 0, 0)
    out[b, t] = tile[t]
    mbarrier.wait(barriers, 0, 0)


@pair(swapped, 'with scope "cluster"', cluster=2)
def async_store_waited_at_block_scope(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    barriers = cuda.shared.array(1, uint64)
    open_mbarrier(barriers, 1)
    send_row(x, tile, barriers, 4 * THREADS)
    if broken:
        mbarrier.wait(barriers, 0, 0, "block")
    else:
        mbarrier.wait(barriers, 0, 0, "cluster")
    out[b, t] = tile[t]


@pair(same, "may have exited", cluster=2)
def receiver_exits(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    barriers = cuda.shared.array(1, uint64)
    open_mbarrier(barriers, 1)
    send_row(x, tile, barriers, 4 * THREADS)
    if t == 0 and not broken:
        mbarrier.wait(barriers, 0, 0)
    out[b, t] = x[b, t]


@pair(swapped, "256 of 260 expected bytes", credit.DeadlockError, cluster=2)
def expects_too_many_bytes(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    barriers = cuda.shared.array(1, uint64)
    open_mbarrier(barriers, 1)
    send_row(x, tile, barriers, 4 * THREADS + 4 * broken)
    mbarrier.wait(barriers, 0, 0)
    out[b, t] = tile[t]


@pair(swapped, "expected byte|expects 252 bytes", cluster=2)
def expects_too_few_bytes(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    barriers = cuda.shared.array(1, uint64)
    open_mbarrier(barriers, 1)
    send_row(x, tile, barriers, 4 * THREADS - 4 * broken)
    mbarrier.wait(barriers, 0, 0)
    out[b, t] = tile[t]


# A wait on the wrong parity either returns too early or never, depending on when it looks.
@pair(lambda x: 3 * x[::-1], "parity", (credit.RaceError, credit.DeadlockError), cluster=2)
def parity_never_flips(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    barriers = cuda.shared.array(1, uint64)
    open_mbarrier(barriers, 1)
    for use in range(3):
        send_row(x, tile, barriers, 4 * THREADS)
        mbarrier.wait(barriers, 0, 0 if broken else use & 1)
        out[b, t] += tile[t]
        cluster.sync()


@pair(lambda x: 2 * x[::-1], r"data race on tile\[|can complete phase", cluster=2)
def slot_reused_before_it_is_freed(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    barriers = cuda.shared.array(2, uint64)
    open_mbarrier(barriers, 1)
    for use in range(2):
        send_row(x, tile, barriers, 4 * THREADS)
        mbarrier.wait(barriers, 0, use)
        out[b, t] += tile[t]
        if not broken:
            cuda.syncthreads()
        if t == 0:
            mbarrier.arrive_peer(barriers, 1, 1 - b)
        mbarrier.wait(barriers, 1, use)


@pair(swapped, "mbarrier-init fence", cluster=2)
def init_not_fenced(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    barriers = cuda.shared.array(1, uint64)
    if t == 0:
        mbarrier.init(barriers, 0, 1)
        if not broken:
            fence.mbarrier_init()
    cuda.syncthreads()
    cluster.arrive(relaxed=True)
    cluster.wait()
    send_row(x, tile, barriers, 4 * THREADS)
    mbarrier.wait(barriers, 0, 0)
    out[b, t] = tile[t]


@pair(same, r"cuda.syncthreads\(\) before others use it")
def init_not_published(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32, alignment=16)
    barriers = cuda.shared.array(1, uint64)
    if t == 0:
        mbarrier.init(barriers, 0, 1)
        mbarrier.arrive_expect(barriers, 0, 4 * THREADS)
        memory.bulk_load(tile, x[b], barriers, 0)
    if not broken:
        cuda.syncthreads()
    mbarrier.wait(barriers, 0, 0, "block")
    out[b, t] = tile[t]


@pair(mirrored, "in phase 0 or 1")
def too_few_arrivals_expected(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    barriers = cuda.shared.array(1, uint64)
    tile[t] = x[b, t]
    if t == 0:
        mbarrier.init(barriers, 0, THREADS - broken)
    cuda.syncthreads()
    mbarrier.arrive(barriers, 0)
    mbarrier.wait(barriers, 0, 0, "block")
    out[b, t] = tile[THREADS - 1 - t]


@pair(same, "parity", (credit.RaceError, credit.DeadlockError))
def phase_overtakes_a_wait(x, out, flags, broken):
    b, t = position()
    barriers = cuda.shared.array(1, uint64)
    if t == 0:
        mbarrier.init(barriers, 0, 1)
    cuda.syncthreads()
    for use in range(2):
        if t == 0:
            mbarrier.arrive(barriers, 0)
        mbarrier.wait(barriers, 0, use, "block")
        if not broken:
            cuda.syncthreads()
    out[b, t] = x[b, t]


@credit.jit(device=True)
def load_tile(tile, row, barriers, slot):
    mbarrier.arrive_expect(barriers, slot, 4 * len(row))
    memory.bulk_load(tile, row, barriers, slot)


# Once the wait has returned early, the read may be found first.
@pair(same, r"return(ed)? early|data race on tiles\[2")
def wait_skips_a_phase(x, out, flags, broken):
    b, t = position()
    tiles = cuda.shared.array((3, THREADS), float32, alignment=16)
    barriers = cuda.shared.array(2, uint64)
    open_mbarrier(barriers, 1)
    if t == 0:
        load_tile(tiles[0], x[b], barriers, 0)
        load_tile(tiles[1], x[b], barriers, 1)
        mbarrier.wait(barriers, 0, 0, "block")
    if not broken:
        cuda.syncthreads()
    if t == 0:
        load_tile(tiles[2], x[b], barriers, 0)
    if t == 1:
        mbarrier.wait(barriers, 1, 0, "block")
        mbarrier.wait(barriers, 0, 1, "block")
        for i in range(THREADS):
            out[b, i] = tiles[2, i]


@pair(same, r"data race on tile\[.*bulk_load")
def bulk_load_read_early(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32, alignment=16)
    barriers = cuda.shared.array(1, uint64)
    open_mbarrier(barriers, 1)
    start_loading(tile, x[b], barriers)
    cuda.syncthreads()
    if not broken:
        mbarrier.wait(barriers, 0, 0, "block")
    out[b, t] = tile[t]


@pair(lambda x: 2 * x, "no proxy fence")
def bulk_load_over_what_was_read(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32, alignment=16)
    barriers = cuda.shared.array(1, uint64)
    open_mbarrier(barriers, 1)
    for use in range(2):
        start_loading(tile, x[b], barriers)
        mbarrier.wait(barriers, 0, use, "block")
        out[b, t] += tile[t]
        if not broken:
            fence.proxy_async()
        cuda.syncthreads()


@pair(same, "no proxy fence")
def bulk_store_of_what_was_written(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32, alignment=16)
    tile[t] = x[b, t]
    if not broken:
        fence.proxy_async()
    cuda.syncthreads()
    if t == 0:
        memory.bulk_store(out[b], tile)
        memory.bulk_wait()


@pair(same, "wait for the bulk store")
def bulk_store_source_overwritten(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32, alignment=16)
    tile[t] = x[b, t]
    fence.proxy_async()
    cuda.syncthreads()
    if t == 0:
        memory.bulk_store(out[b], tile)
        if not broken:
            memory.bulk_wait()
    cuda.syncthreads()
    tile[t] = 0
