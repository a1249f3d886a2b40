"""Invalid accesses and hangs."""

from numba import cuda, float32, uint64

import credit_numba as credit
from credit_numba import cluster, mbarrier, memory
from credit_numba.errors import MemoryAccessError, OutOfBoundsError
from tests.sim.pairs.harness import (
    FULL,
    THREADS,
    mirrored,
    open_mbarrier,
    pair,
    position,
    same,
    start_loading,
)

# Invalid accesses


@pair(mirrored, r"uninitialised shared memory, tile\[5\]", MemoryAccessError)
def uninitialised(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    if t != 5 or not broken:
        tile[t] = x[b, t]
    cuda.syncthreads()
    out[b, t] = tile[THREADS - 1 - t]


@pair(same, r"index \(0, 64\) is out of bounds for x, of shape \(1, 64\)", OutOfBoundsError)
def past_the_end(x, out, flags, broken):
    b, t = position()
    out[b, t] = x[b, t + broken]


@pair(same, "rank 2 is out of bounds", OutOfBoundsError, cluster=2)
def no_such_peer(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    cluster.sync()
    cluster.map(tile, b + broken)[t] = x[b, t]
    cluster.sync()
    out[b, t] = tile[t]


@pair(same, r"misaligned access to x\[0, ", MemoryAccessError)
def misaligned_vector(x, out, flags, broken):
    b, t = position()
    if t < THREADS // 4 - broken:
        memory.store16(out[b], 4 * t, memory.load16(x[b], 4 * t + broken))


@pair(same, r"misaligned access to loose\[0\].*alignment=16", MemoryAccessError)
def shared_array_without_alignment(x, out, flags, broken):
    b, t = position()
    loose = cuda.shared.array(THREADS, float32)
    tile = cuda.shared.array(THREADS, float32, alignment=16)
    barriers = cuda.shared.array(1, uint64)
    open_mbarrier(barriers, 1)
    start_loading(loose if broken else tile, x[b], barriers)
    mbarrier.wait(barriers, 0, 0, "block")
    out[b, t] = tile[t]


# Hangs


@pair(same, "divergent barrier", credit.DeadlockError)
def barrier_in_a_branch(x, out, flags, broken):
    b, t = position()
    if t < 32 or not broken:
        cuda.syncthreads()
    out[b, t] = x[b, t]
    cuda.syncthreads()


@pair(same, "at a block barrier", credit.DeadlockError, cluster=2)
def barriers_in_opposite_orders(x, out, flags, broken):
    b, t = position()
    if t < 32 and broken:
        cluster.sync()
    cuda.syncthreads()
    if t >= 32 or not broken:
        cluster.sync()
    out[b, t] = x[b, t]


@pair(same, "no arrive before it", credit.DeadlockError, cluster=2)
def wait_without_arrive(x, out, flags, broken):
    b, t = position()
    if b == 0 or not broken:
        cluster.arrive()
    cluster.wait()
    out[b, t] = x[b, t]


@pair(same, "other lanes in its mask", credit.DeadlockError)
def mask_names_absent_lanes(x, out, flags, broken):
    b, t = position()
    if t < 16:
        cuda.syncwarp(FULL if broken else 0xFFFF)
    cuda.syncthreads()
    out[b, t] = x[b, t]


@pair(same, r"spins on flags\[0\], which stays 2", credit.DeadlockError, blocks=2)
def semaphore_target_too_high(x, out, flags, broken):
    b, t = position()
    if t == 0:
        memory.add_release(flags, 0, 1)
        while memory.load_acquire(flags, 0) < 2 + broken:
            pass
    cuda.syncthreads()
    out[b, t] = x[b, t]


@pair(same, "deadlock", credit.DeadlockError, blocks=2)
def spin_loop_with_a_barrier_inside(x, out, flags, broken):
    b, t = position()
    if b == 0 and t == 0 and not broken:
        memory.store_release(flags, 0, 1)
    while b == 1 and not cuda.syncthreads_or(memory.load_acquire(flags, 0) if t == 0 else 0):
        pass
    out[b, t] = x[b, t]
