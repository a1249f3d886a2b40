"""Races in a block, between blocks and between peers."""

import numpy as np
from numba import cuda, float32, int32, uint64

from credit_numba import cluster, fence, memory
from tests.sim.pairs.harness import (
    FULL,
    THREADS,
    first_row,
    mirrored,
    pair,
    position,
    same,
    swapped,
)

# Races in a block


@pair(mirrored, r"data race on tile\[")
def read_after_write(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    tile[t] = x[b, t]
    if not broken:
        cuda.syncthreads()
    out[b, t] = tile[THREADS - 1 - t]


@pair(same, r"data race on tile\[")
def write_after_read(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    value = x[b, t]
    for _ in range(2):
        tile[t] = value
        cuda.syncthreads()
        value = tile[THREADS - 1 - t]
        if not broken:
            cuda.syncthreads()
    out[b, t] = value


@pair(lambda x: x[0, 0], r"data race on cell\[0\]")
def two_writers(x, out, flags, broken):
    b, t = position()
    cell = cuda.shared.array(1, float32)
    if t == 0 or (broken and t == 40):
        cell[0] = x[b, t]
    cuda.syncthreads()
    out[b, t] = cell[0]


@pair(lambda x: x[:, np.arange(THREADS) ^ 1], "shuffle or a vote orders no memory")
def shuffle_for_syncwarp(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    tile[t] = x[b, t]
    if broken:
        cuda.shfl_xor_sync(FULL, t, 1)
    else:
        cuda.syncwarp()
    out[b, t] = tile[t ^ 1]


@pair(mirrored, "data race")
def syncwarp_for_syncthreads(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    tile[t] = x[b, t]
    if broken:
        cuda.syncwarp()
    else:
        cuda.syncthreads()
    out[b, t] = tile[THREADS - 1 - t]


@pair(lambda x: x.sum(), r"data race on total\[0\]")
def atomic_and_plain(x, out, flags, broken):
    b, t = position()
    total = cuda.shared.array(1, float32)
    if t == 0:
        total[0] = 0
    cuda.syncthreads()
    cuda.atomic.add(total, 0, x[b, t])
    if not broken:
        cuda.syncthreads()
    out[b, t] = total[0]


@pair(same, "data race")
def overlapping_views(x, out, flags, broken):
    b, t = position()
    words = cuda.shared.array(THREADS, uint64)
    words[t] = 0
    if not broken:
        cuda.syncthreads()
    halves = words.view(np.float32)
    halves[t] = x[b, t]
    out[b, t] = halves[t]


# Races between blocks


@pair(same, r"data race on out\[0, ", blocks=2)
def blocks_share_an_output(x, out, flags, broken):
    b, t = position()
    out[0 if broken else b, t] = x[b, t]


@pair(first_row, r"data race on out\[0, ", blocks=2)
def semaphore_without_release(x, out, flags, broken):
    b, t = position()
    if b == 0:
        out[0, t] = x[0, t]
        cuda.syncthreads()
        if t == 0 and broken:
            cuda.atomic.add(flags, 0, 1)
        elif t == 0:
            memory.add_release(flags, 0, 1)
    else:
        while t == 0 and memory.load_acquire(flags, 0) < 1:
            pass
        cuda.syncthreads()
        out[1, t] = out[0, t]


@pair(first_row, r"data race on out\[0, ", blocks=2)
def flag_without_the_readers_fence(x, out, flags, broken):
    b, t = position()
    if b == 0:
        out[0, t] = x[0, t]
        cuda.threadfence()
        cuda.atomic.add(flags, 0, 1)
    else:
        while cuda.atomic.add(flags, 0, 0) < THREADS:
            pass
        if not broken:
            cuda.threadfence()
        out[1, t] = out[0, t]


@pair(first_row, r"data race on out\[0, ", blocks=2)
def fence_of_block_scope(x, out, flags, broken):
    b, t = position()
    if b == 0:
        out[0, t] = x[0, t]
        if broken:
            fence.block()
        else:
            fence.gpu()
        cuda.syncthreads()
        if t == 0:
            cuda.atomic.exch(flags, 0, 1)
    else:
        while memory.load_acquire(flags, 0) == 0:
            pass
        out[1, t] = out[0, t]


@pair(same, "scope of one access", blocks=2)
def release_of_cluster_scope(x, out, flags, broken):
    b, t = position()
    if b == 0 and t == 0 and broken:
        memory.store_release(flags, 0, 1, "cluster")
    elif b == 0 and t == 0:
        memory.store_release(flags, 0, 1, "gpu")
    while b == 1 and memory.load_acquire(flags, 0) == 0:
        pass
    out[b, t] = x[b, t]


@pair(same, r"data race on flags\[0\]", blocks=2)
def plain_flag(x, out, flags, broken):
    b, t = position()
    if b == 0 and t == 0 and broken:
        flags[0] = 1
    elif b == 0 and t == 0:
        memory.store_release(flags, 0, 1)
    while b == 1 and (flags[0] if broken else memory.load_acquire(flags, 0)) == 0:
        pass
    out[b, t] = x[b, t]


@pair(lambda x: x.sum(axis=0), r"data race on out\[", blocks=3)
def last_block_reduction(x, out, flags, broken):
    b, t = position()
    is_last = cuda.shared.array(1, int32)
    out[b, t] = x[b, t]
    if not broken:
        cuda.threadfence()
    cuda.syncthreads()
    if t == 0:
        is_last[0] = cuda.atomic.add(flags, 0, 1) == cuda.gridDim.x - 1
        cuda.threadfence()
    cuda.syncthreads()
    if is_last[0]:
        total = out[0, t] + out[1, t] + out[2, t]
        out[:, t] = total
        if t == 0:
            flags[0] = 0


@pair(lambda x: x.sum(axis=0), r"data race on out\[.*threadfence\(\) after the atomic", blocks=2)
def ticket_without_acquire(x, out, flags, broken):
    b, t = position()
    out[b, t] = x[b, t]
    cuda.threadfence()
    cuda.syncthreads()
    if cuda.syncthreads_or(int32(t == 0 and cuda.atomic.add(flags, 0, 1) == 1)):
        if not broken:
            cuda.threadfence()
        out[:, t] = out[0, t] + out[1, t]


@pair(same, r"data race on flags\[1\].*after the atomic", blocks=2)
def ticket_acquired_at_block_scope(x, out, flags, broken):
    b, t = position()
    if t == 0:
        if b == 0:
            flags[1] = 1
        fence.gpu()
        cuda.atomic.add(flags, 0, 1)
        while b == 1 and cuda.atomic.add(flags, 0, 0) < 2:
            pass
        if broken:
            fence.block()
        else:
            fence.gpu()
        if b == 1:
            flags[2] = flags[1]
    out[b, t] = x[b, t]


@pair(same, r"data race on flags\[1\]", blocks=3)
def spin_lock(x, out, flags, broken):
    b, t = position()
    if t % 32 == 0:
        while cuda.atomic.compare_and_swap(flags, 0, 1) != 0:
            pass
        cuda.threadfence()
        flags[1] += 1
        if not broken:
            cuda.threadfence()
        cuda.atomic.exch(flags, 0, 0)
    out[b, t] = x[b, t]


# Peers


@pair(swapped, r"data race on tile\[.*cluster.sync", cluster=2)
def syncthreads_for_cluster_sync(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    cluster.sync()
    tile[t] = x[b, t]
    if broken:
        cuda.syncthreads()
    else:
        cluster.sync()
    out[b, t] = cluster.map(tile, 1 - b)[t]
    cluster.sync()


@pair(swapped, r"data race on tile\[", cluster=2)
def relaxed_arrive(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    tile[t] = x[b, t]
    if not broken:
        fence.cluster()
    cluster.arrive(relaxed=True)
    cluster.wait()
    out[b, t] = cluster.map(tile, 1 - b)[t]
    cluster.sync()


@pair(swapped, r"data race on tile\[", cluster=2)
def write_between_arrive_and_wait(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    if not broken:
        tile[t] = x[b, t]
    cluster.arrive()
    if broken:
        tile[t] = x[b, t]
    cluster.wait()
    out[b, t] = cluster.map(tile, 1 - b)[t]
    cluster.sync()


@pair(swapped, "may not have started", cluster=2)
def peer_not_started(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    if not broken:
        cluster.arrive(relaxed=True)
        cluster.wait()
    cluster.map(tile, 1 - b)[t] = x[b, t]
    cluster.sync()
    out[b, t] = tile[t]


@pair(swapped, "may have exited", cluster=2)
def peer_exited(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    tile[t] = x[b, t]
    cluster.sync()
    out[b, t] = cluster.map(tile, 1 - b)[t]
    if not broken:
        cluster.sync()


@pair(lambda x: x.sum(axis=0), r"data race on tile\[", cluster=4)
def peer_atomics_before_zeroing(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    cluster.sync()
    tile[t] = 0
    if not broken:
        cluster.sync()
    for rank in range(4):
        cuda.atomic.add(cluster.map(tile, rank), t, x[b, t])
    cluster.sync()
    out[b, t] = tile[t]
