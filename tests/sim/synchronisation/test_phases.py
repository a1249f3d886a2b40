"""What shows a thread that an mbarrier's earlier phase is over, and the order in which copies land."""

import numpy as np
import pytest
from numba import cuda, float32, uint64

import credit_numba as credit
from credit_numba import mbarrier, memory
from tests.sim.pairs.copies import load_tile
from tests.sim.pairs.harness import aligned, open_mbarrier

SEEDS = range(20)


@credit.jit
def late_wait(flag, shown_by):
    barriers = cuda.shared.array(1, uint64)
    open_mbarrier(barriers, 1)
    t = cuda.threadIdx.x
    if t == 0:
        mbarrier.arrive(barriers, 0)
    if shown_by == 1:  # the arrival, with no wait
        cuda.syncthreads()
    if t == 0:
        mbarrier.wait(barriers, 0, 0)
    if shown_by == 2:
        credit.cluster.arrive(relaxed=True)
        credit.cluster.wait()
    if t == 0:
        mbarrier.arrive(barriers, 0)
        if shown_by == 3:
            memory.store_release(flag, 0, 1)
        else:
            cuda.atomic.exch(flag, 0, 1)
    else:
        while not memory.load_acquire(flag, 0):
            pass
        mbarrier.wait(barriers, 0, 1)


def test_a_wait_that_could_have_returned_early_is_reported_when_it_did_not():
    for seed in SEEDS:
        with credit.simulate(seed), pytest.raises(credit.RaceError) as caught:
            late_wait[1, 2](np.zeros(1, np.int32), 0)
        report = str(caught.value)
        assert "barriers[0] in the shared memory of block 0 for phase 1 can return early" in report
        assert "mbarrier.arrive(barriers, 0)" in report
        assert "mbarrier.wait(barriers, 0, 1)" in report
    with credit.simulate(checks=False):
        late_wait[1, 2](np.zeros(1, np.int32), 0)


@pytest.mark.parametrize("shown_by", [1, 2, 3], ids=["its arrivals", "a relaxed barrier", "an acquire"])
def test_a_thread_may_skip_a_phase_that_it_knows_is_over(shown_by):
    for seed in SEEDS:
        with credit.simulate(seed):
            late_wait[1, 2](flag := np.zeros(1, np.int32), shown_by)
        assert flag[0] == 1


def test_a_copy_that_started_after_a_phase_shows_that_it_is_over():
    @credit.jit
    def chained(x, out):
        tiles = cuda.shared.array((3, 4), float32, alignment=16)
        barriers = cuda.shared.array(2, uint64)
        open_mbarrier(barriers, 1)
        if cuda.threadIdx.x == 0:
            mbarrier.arrive_expect(barriers, 1, 16)
            load_tile(tiles[0], x[0], barriers, 0)
            mbarrier.wait(barriers, 0, 0)
            memory.bulk_load(tiles[1], x[1], barriers, 1)
            load_tile(tiles[2], x[2], barriers, 0)
        else:
            mbarrier.wait(barriers, 1, 0)
            mbarrier.wait(barriers, 0, 1)
            for i in range(4):
                out[i] = tiles[2, i]

    x = aligned(np.arange(12, dtype=np.float32).reshape(3, 4))
    for seed in SEEDS:
        with credit.simulate(seed):
            chained[1, 2](x, out := np.zeros(4, np.float32))
        np.testing.assert_array_equal(out, x[2])


def test_copies_land_one_at_a_time_in_the_order_that_the_seed_picks():
    @credit.jit
    def peek(x, landed):
        tiles = cuda.shared.array((3, 4), float32, alignment=16)
        barriers = cuda.shared.array(3, uint64)
        open_mbarrier(barriers, 1)
        t = cuda.threadIdx.x
        load_tile(tiles[t], x[t], barriers, t)
        mbarrier.wait(barriers, t, 0)
        for tile in range(3):
            landed[t] += tiles[tile, 0] == 1

    def order(seed):
        with credit.simulate(seed, checks=False):
            peek[1, 3](aligned(np.ones((3, 4), np.float32)), landed := np.zeros(3, np.int32))
        return tuple(landed.tolist())

    orders = [order(seed) for seed in range(40)]
    assert {tuple(sorted(each)) for each in orders} == {(1, 2, 3)}
    assert len(set(orders)) == 6
    assert orders[:5] == [order(seed) for seed in range(5)]
