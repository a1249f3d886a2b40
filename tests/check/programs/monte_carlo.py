"""An estimate of pi."""

import numpy as np
from numba import cuda
from numba.cuda.random import create_xoroshiro128p_states, xoroshiro128p_uniform_float32


@cuda.jit
def throw_darts(states, darts, hits):
    thread = cuda.grid(1)
    inside = 0
    for _ in range(darts):
        x = xoroshiro128p_uniform_float32(states, thread)
        y = xoroshiro128p_uniform_float32(states, thread)
        if x * x + y * y <= 1.0:
            inside += 1
    hits[thread] = inside


blocks, threads, darts = 2, 16, 8
states = create_xoroshiro128p_states(blocks * threads, seed=1)
hits = np.zeros(blocks * threads, np.int64)
throw_darts[blocks, threads](states, darts, hits)
assert abs(4 * hits.mean() / darts - np.pi) < 0.4
