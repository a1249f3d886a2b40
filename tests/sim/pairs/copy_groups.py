"""`cp.async` and its groups."""

import numpy as np
from numba import cuda, float32

from credit_numba import fence, memory
from credit_numba.errors import MemoryAccessError, OutOfBoundsError
from tests.sim.pairs.harness import THREADS, mirrored, pair, position, same


@pair(same, r"data race on tile\[.*copy_commit\(\) and then copy_wait")
def copy_is_not_committed(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    memory.copy_async(tile, t, x, (b, t), 4)
    if not broken:
        memory.copy_commit()
    memory.copy_wait()
    out[b, t] = tile[t]


@pair(mirrored, r"data race on tile\[.*copy_async")
def barrier_comes_before_the_copys_wait(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32, alignment=16)
    if t % 4 == 0:
        memory.copy_async(tile, t, x[b], t)
    memory.copy_commit()
    if not broken:
        memory.copy_wait(0)
    cuda.syncthreads()
    memory.copy_wait(0)
    out[b, t] = tile[THREADS - 1 - t]


@pair(lambda x: 3 * x, r"data race on tiles\[0, ")
def too_many_groups_are_left_pending(x, out, flags, broken):
    b, t = position()
    tiles = cuda.shared.array((2, THREADS), float32)
    for turn in range(4):
        if turn < 3:
            memory.copy_async(tiles, (turn % 2, t), x, (b, t), 4)
        memory.copy_commit()
        if broken:
            memory.copy_wait(2)
        else:
            memory.copy_wait(1)
        if turn > 0:
            out[b, t] += tiles[1 - turn % 2, t]


@pair(lambda x: 2 * mirrored(x), r"data race on tile\[.*another before the next copy")
def copy_overwrites_what_others_still_read(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    for _ in range(2):
        memory.copy_async(tile, t, x, (b, t), 4)
        memory.copy_commit()
        memory.copy_wait()
        cuda.syncthreads()
        out[b, t] += tile[THREADS - 1 - t]
        if not broken:
            cuda.syncthreads()


@pair(same, r"data race on x\[")
def source_changes_during_the_copy(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    memory.copy_async(tile, t, x, (b, t), 4)
    memory.copy_commit()
    if broken:
        x[b, t] = 0
    memory.copy_wait()
    out[b, t] = tile[t]


@pair(
    lambda x: np.where(x <= 54, x, 0),
    "index (52:56|56|60) is out of bounds",
    OutOfBoundsError,
)
def tail_is_not_filled_with_zeros(x, out, flags, broken):
    b, t = position()
    tile, row = cuda.shared.array(THREADS, float32, alignment=16), x[b, :54]
    if t % 4 == 0:
        memory.copy_async(tile, t, row, t, 16, 16 if broken else 4 * max(0, min(4, len(row) - t)))
    memory.copy_commit()
    memory.copy_wait()
    cuda.syncthreads()
    out[b, t] = tile[t]


@pair(same, r"misaligned access to x\[0, .*multiple of 8", MemoryAccessError)
def copy_is_misaligned(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32, alignment=8)
    if t % 2 == 0:
        memory.copy_async(tile, t, x, (b, t - (broken and t > 0)), 8)
    memory.copy_commit()
    memory.copy_wait()
    cuda.syncthreads()
    out[b, t] = tile[t]


@pair(same, "no proxy fence")
def bulk_store_follows_a_copy_with_no_proxy_fence(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32, alignment=16)
    memory.copy_async(tile, t, x, (b, t), 4)
    memory.copy_commit()
    memory.copy_wait()
    if not broken:
        fence.proxy_async()
    cuda.syncthreads()
    if t == 0:
        memory.bulk_store(out[b], tile)
        memory.bulk_wait()
