"""tests/dispatch has the other limits of a kernel, and test_driver.py those of the ops."""

import numpy as np
from numba import cuda

import credit_numba as credit


def test_the_largest_cluster_with_nearly_all_shared_memory(backend, assembled_once):
    @credit.jit(cluster=16)
    def last_word(out):
        words = cuda.shared.array(0, np.int32)
        words[len(words) - 1] = len(words) + cuda.blockIdx.x
        out[cuda.blockIdx.x] = words[len(words) - 1]

    last_word[16, 1, 0, 224 * 1024](out := np.zeros(16, np.int32))
    np.testing.assert_array_equal(out, 56 * 1024 + np.arange(16))
