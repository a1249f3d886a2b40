"""Residency, streams and spin loops."""

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit
from credit_numba import memory

SEEDS = range(20)


@credit.jit
def produce(data, ready):
    b = cuda.blockIdx.x
    data[b] = b + 1
    memory.store_release(ready, b, 1)


@credit.jit
def consume(data, ready, out):
    b = cuda.blockIdx.x
    while memory.load_acquire(ready, b) == 0:
        pass
    out[b] = data[b]


@credit.jit
def double(data, out):
    out[cuda.blockIdx.x] = 2 * data[cuda.blockIdx.x]


def consumer_first(seed, resident_blocks):
    data, ready, out = np.zeros((3, 4), np.int32)
    with credit.simulate(seed, resident_blocks=resident_blocks) as device:
        consume[4, 1, device.stream()](data, ready, out)
        produce[4, 1, device.stream()](data, ready)
    return out.tolist()


def test_waiters_that_fill_the_device_starve_the_producer():
    for seed in SEEDS:
        assert consumer_first(seed, resident_blocks=5) == [1, 2, 3, 4]
        with pytest.raises(credit.DeadlockError, match="4 blocks of produce cannot start"):
            consumer_first(seed, resident_blocks=4)


def test_a_stream_orders_its_launches_and_two_streams_do_not():
    for seed in SEEDS:
        data, ready, out = np.zeros((3, 4), np.int32)
        with credit.simulate(seed) as device:
            first, second = device.stream(), device.stream()
            produce[4, 1, first](data, ready)
            double[4, 1, first](data, out)
            double[4, 1, first](out, data)
            assert not out.any()
            first.synchronize()
            assert data.tolist() == [4, 8, 12, 16]
            produce[4, 1, first](data, ready)
            double[4, 1, second](data, out)
            with pytest.raises(credit.RaceError, match="of produce"):
                device.synchronize()


def test_a_launch_without_a_stream_follows_everything():
    data, ready, out = np.zeros((3, 4), np.int32)
    with credit.simulate() as device:
        produce[4, 1, device.stream()](data, ready)
        double[4, 1](data, out)
        assert out.tolist() == [2, 4, 6, 8]


def test_a_stream_serves_only_its_own_simulation():
    with credit.simulate() as device:
        stream = device.stream()
    with credit.simulate(), pytest.raises(ValueError, match="another simulation"):
        double[1, 1, stream](np.zeros(1), np.zeros(1))


def test_a_hand_written_grid_barrier_needs_every_block_resident():
    @credit.jit
    def meet(count):
        if cuda.threadIdx.x == 0:
            memory.add_release(count, 0, 1)
            while memory.load_acquire(count, 0) < cuda.gridDim.x:
                pass
        cuda.syncthreads()

    count = np.zeros(1, np.int32)
    with credit.simulate():
        meet[132, 32, 0, 200_000](count)
        assert count[0] == 132
        with pytest.raises(credit.DeadlockError, match="1 block of meet cannot start"):
            meet[133, 32, 0, 200_000](np.zeros(1, np.int32))


def test_a_cluster_must_fit_on_the_device():
    kernel = credit.jit(cluster=4)(double.py_func)
    with credit.simulate(resident_blocks=2), pytest.raises(ValueError, match="resident_blocks is 2"):
        kernel[4, 1](np.zeros(4), np.zeros(4))


@credit.jit
def spin_plainly(flag, turns):
    while flag[0] == 0 and flag[1] == 0:
        pass


@credit.jit
def spin_on_barriers(flag, turns):
    while turns:
        cuda.syncthreads()


@credit.jit
def spin_and_count(flag, turns):
    while cuda.atomic.add(flag, 0, 0) == 0 and turns != 0:
        turns -= 1
    cuda.atomic.add(flag, 1, 1)


@pytest.mark.parametrize("kernel", [spin_plainly, spin_on_barriers])
def test_a_loop_that_repeats_its_state_is_a_deadlock(kernel):
    with credit.simulate(), pytest.raises(credit.DeadlockError, match="no thread can continue"):
        kernel[1, 8](np.zeros(2, np.int32), 1)


def test_a_loop_that_counts_its_turns_gets_max_polls():
    flag = np.zeros(2, np.int32)
    with credit.simulate(max_polls=2000):
        spin_and_count[1, 8](flag, 1500)
        assert flag[1] == 8
        with pytest.raises(credit.DeadlockError, match=r"2,000 polls(.|\n)*max_polls"):
            spin_and_count[1, 8](flag, -1)


def test_a_slow_producer_is_not_a_deadlock():
    @credit.jit
    def count_in_memory(cells):
        if cuda.blockIdx.x == 0:
            while cells[1] < 3000:
                cells[1] += 1
                cuda.syncthreads()
            memory.store_release(cells, 0, 1)
        while memory.load_acquire(cells, 0) == 0:
            pass

    cells = np.zeros(2, np.int32)
    with credit.simulate(max_polls=100):
        count_in_memory[4, 1](cells)
    assert cells.tolist() == [1, 3000]
