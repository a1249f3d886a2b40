"""Barriers inside helpers and collectives, which only some threads reach."""

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit

SEEDS = range(20)


@cuda.jit(device=True)
def barrier(value):
    cuda.syncthreads()
    return value


@credit.jit(device=True)
def nested(value):
    return barrier(value)


@pytest.mark.parametrize("helper", [barrier, nested, credit.block.sum])
def test_one_helper_called_from_two_branches(helper):
    @credit.jit
    def branch(out, split):
        t = cuda.threadIdx.x
        if t < split:
            out[t] = helper(1)
        else:
            out[t] = helper(2)

    for seed in SEEDS:
        with credit.simulate(seed):
            branch[1, 8](np.zeros(8), 8)
            with pytest.raises(credit.DeadlockError, match="different barriers") as caught:
                branch[1, 8](np.zeros(8), 4)
        assert "helper(1)" in str(caught.value)
        assert "helper(2)" in str(caught.value)


@pytest.mark.parametrize(
    ("total", "stay"), [(credit.warp.sum, 20), (credit.block.sum, 35), (credit.block.sum, 32)]
)
def test_a_return_before_a_collective(total, stay):
    @credit.jit
    def count(out, stay):
        for turn in range(2):  # the first leaves plausible values in the scratch
            if turn and cuda.threadIdx.x >= stay:
                return
            out[cuda.threadIdx.x] = total(np.int32(1))

    with credit.simulate():
        count[1, 40](np.zeros(40), 40)
    for seed in SEEDS:
        report = r"(?s)divergent collective: thread \d+ of block 0 has exited.*total\(np\.int32"
        with credit.simulate(seed), pytest.raises(credit.DeadlockError, match=report):
            count[1, 40](np.zeros(40), stay)


def test_a_whole_warp_may_return_before_a_warp_collective():
    @credit.jit
    def count(out):
        if cuda.threadIdx.x >= 32:
            return
        out[cuda.threadIdx.x] = barrier(credit.warp.sum(1))

    out = np.zeros(32)
    with credit.simulate():
        count[1, 64](out)
    np.testing.assert_array_equal(out, 32)
