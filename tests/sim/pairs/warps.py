"""Named barriers and `redux`. A block has two warps."""

import numpy as np
from numba import cuda, float32, int32

import credit_numba as credit
from credit_numba import block, warp
from tests.sim.pairs.harness import FULL, THREADS, pair, position

FILLED, FREED = 1, 2


def second_warp_gets_the_firsts(times):
    return lambda x: times * np.concatenate([0 * x[:, :32], x[:, :32]], axis=1)


@pair(second_warp_gets_the_firsts(1), r"data race on tile\[")
def consumer_only_arrives(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(32, float32)
    if t < 32:
        tile[t] = x[b, t]
        block.arrive(FILLED, THREADS)
    else:
        if broken:
            block.arrive(FILLED, THREADS)
        else:
            block.sync(FILLED, THREADS)
        out[b, t] = tile[t - 32]


@pair(second_warp_gets_the_firsts(1), r"data race on tile\[")
def write_after_the_arrival(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(32, float32)
    if t < 32:
        tile[t] = x[b, t]
        block.arrive(FILLED, THREADS)
        if broken:
            tile[t] = x[b, t]
    else:
        block.sync(FILLED, THREADS)
        out[b, t] = tile[t - 32]


@pair(second_warp_gets_the_firsts(3), "barrier 1 may count this arrival in the wrong use")
def producer_runs_ahead(x, out, flags, broken):
    b, t = position()
    tiles = cuda.shared.array((3, 32), float32)
    for turn in range(3):
        if t < 32:
            tiles[turn, t] = x[b, t]
            block.arrive(FILLED, THREADS)
            if not broken:
                block.sync(FREED, THREADS)
        else:
            block.sync(FILLED, THREADS)
            out[b, t] += tiles[turn, t - 32]
            if not broken:
                block.arrive(FREED, THREADS)


@pair(lambda x: x.reshape(2, 32)[:, ::-1].ravel(), "barrier 1 may count this arrival in the wrong use")
def two_groups_share_a_barrier(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    tile[t] = x[b, t]
    block.sync(1 if broken else 1 + t // 32, 32)
    out[b, t] = tile[t ^ 31]


@pair(lambda x: x, "is given 64 and 32 threads|wrong use", (credit.DeadlockError, credit.RaceError))
def counts_differ(x, out, flags, broken):
    b, t = position()
    block.sync(3, 32 if broken and t < 32 else THREADS)
    out[b, t] = x[b, t]


@pair(lambda x: x, "at barrier 15, where 32 of 64 threads have arrived", credit.DeadlockError)
def a_warp_never_arrives(x, out, flags, broken):
    b, t = position()
    out[b, t] = x[b, t]
    if t < 32:
        block.sync(15, THREADS)
    elif not broken:
        block.arrive(15, THREADS)


@pair(lambda x: x, r"lanes of one mask call block\.\w+\(1, 64\) and block", credit.DeadlockError)
def a_warp_is_split_between_sync_and_arrive(x, out, flags, broken):
    b, t = position()
    if t < (16 if broken else 32):
        block.arrive(1, THREADS)
    else:
        block.sync(1, THREADS)
    out[b, t] = x[b, t]


@pair(lambda x: x.reshape(4, 16).sum(1).repeat(16), "which leaves it out", credit.DeadlockError)
def redux_mask_leaves_out_its_lane(x, out, flags, broken):
    b, t = position()
    out[b, t] = warp.redux(int32(x[b, t]), "add", 0xFFFF if broken else 0xFFFF << (t & 16))


@pair(
    lambda x: np.repeat([32, 64], 32), "lanes of one mask call redux m.. of int32 and", credit.DeadlockError
)
def redux_operations_differ(x, out, flags, broken):
    b, t = position()
    if broken and t % 2:
        out[b, t] = warp.redux(int32(x[b, t]), "min")
    else:
        out[b, t] = warp.redux(int32(x[b, t]), "max")


@pair(lambda x: x.reshape(2, 32)[:, ::-1].ravel(), r"data race on tile\[")
def redux_orders_no_memory(x, out, flags, broken):
    b, t = position()
    tile = cuda.shared.array(THREADS, float32)
    tile[t] = x[b, t]
    zero = warp.redux(int32(0), "or")
    if not broken:
        cuda.syncwarp(FULL)
    out[b, t] = tile[t ^ 31] + zero
