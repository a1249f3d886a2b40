"""`activemask` promises only that the lanes which it names have the same answer."""

import numpy as np
import pytest
from numba import cuda, float32, int32

import credit_numba as credit

SEEDS = range(1, 21)  # seed 0 never splits a warp
WARPS = 16
FULL = 0xFFFFFFFF


def test_some_seeds_split_the_warp():
    @credit.jit
    def vote(masks):
        masks[cuda.threadIdx.x] = cuda.ballot_sync(cuda.activemask(), True)

    def groups(seed):
        with credit.simulate(seed):
            vote[1, 32](masks := np.zeros(32, np.uint32))
        for mask in set(masks.tolist()):
            assert mask == sum(1 << lane for lane in range(32) if masks[lane] == mask)
        return set(masks.tolist())

    assert groups(0) == {FULL}
    assert {len(groups(seed)) for seed in SEEDS} == {1, 2}
    assert [groups(seed) for seed in SEEDS] == [groups(seed) for seed in SEEDS]


@credit.jit
def warp_sums(x, out, broken):
    mask = cuda.activemask() if broken else FULL
    total = x[cuda.grid(1)]
    for step in range(5):
        total += cuda.shfl_xor_sync(mask, total, 1 << step)
    if cuda.laneid == 0:
        out[cuda.blockIdx.x] = total


@credit.jit
def warp_reversals(x, out, broken):
    tile = cuda.shared.array(32, float32)
    tile[cuda.laneid] = x[cuda.grid(1)]
    cuda.syncwarp(cuda.activemask() if broken else FULL)
    out[cuda.grid(1)] = tile[31 - cuda.laneid]


def test_a_sum_over_the_active_lanes_is_wrong_on_every_seed():
    def is_right(seed, broken):
        with credit.simulate(seed):
            warp_sums[WARPS, 32](np.ones(32 * WARPS, np.float32), out := np.zeros(WARPS, np.float32), broken)
        return (out == 32).all()

    assert all(is_right(seed, broken=False) for seed in SEEDS)
    assert not any(is_right(seed, broken=True) for seed in SEEDS)
    assert is_right(0, broken=True)


def test_a_barrier_for_the_active_lanes_races_on_every_seed():
    x, out = np.arange(64 * WARPS, dtype=np.float32).reshape(2, -1)
    for seed in SEEDS:
        with credit.simulate(seed):
            warp_reversals[WARPS, 32](x, out, False)
            np.testing.assert_array_equal(out.reshape(-1, 32), x.reshape(-1, 32)[:, ::-1])
            with pytest.raises(credit.RaceError, match=r"data race on tile\["):
                warp_reversals[WARPS, 32](x, out, True)


def test_a_warp_aggregated_counter_is_right_on_every_seed():
    @credit.jit
    def compact(x, count, out):
        for i in range(cuda.threadIdx.x, len(x), cuda.blockDim.x):
            if x[i] % 3:
                mask = cuda.activemask()
                leader, first = cuda.ffs(mask) - 1, int32(0)
                if cuda.laneid == leader:
                    first = cuda.atomic.add(count, 0, cuda.popc(mask))
                out[cuda.shfl_sync(mask, first, leader) + cuda.popc(mask & cuda.lanemask_lt())] = x[i]

    x = np.arange(150, dtype=np.int32)
    for seed in SEEDS:
        with credit.simulate(seed):
            compact[1, 48](x, np.zeros(1, np.int32), out := np.zeros(100, np.int32))
        np.testing.assert_array_equal(np.sort(out), x[x % 3 > 0])
