"""Reductions over values whose types differ between threads in Python, or that Numba would widen."""

import math

import numpy as np
import pytest
from numba import cuda

import credit_numba as credit

pytestmark = pytest.mark.usefixtures("backend", "assembled")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_threads_past_the_end_give_a_literal(dtype):
    @credit.jit(cluster=2)
    def guarded(x, out):
        i = cuda.grid(1)
        out[i, 0] = credit.cluster.sum(x[i] if i < x.size else 0)
        out[i, 1] = credit.cluster.max(x[i] if i < x.size else -math.inf)

    out = np.zeros((128, 2))
    guarded[2, 64](np.full(33, 0.5, dtype), out)
    np.testing.assert_array_equal(out, [[16.5, 0.5]] * 128)


def test_sums_of_bools_and_narrow_integers_do_not_wrap():
    @credit.jit
    def count(x, out):
        value = x[cuda.threadIdx.x]
        out[cuda.threadIdx.x, 0], out[cuda.threadIdx.x, 1] = credit.block.sum((value > 0, value))
        out[cuda.threadIdx.x, 2], out[cuda.threadIdx.x, 3] = credit.warp.max((cuda.threadIdx.x == 3, value))

    out = np.zeros((32, 4), np.int64)
    count[1, 32](np.full(32, 200, np.uint8), out)
    np.testing.assert_array_equal(out, [[32, 6400, 1, 200]] * 32)
