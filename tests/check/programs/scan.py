"""Running sums of rows, by shuffles and dynamic shared memory."""

import numpy as np
from numba import cuda, int32


@cuda.jit
def scan(rows):
    totals = cuda.shared.array(0, int32)
    row, t = rows[cuda.blockIdx.x], cuda.threadIdx.x
    value = row[t]
    offset = 1
    while offset < cuda.warpsize:
        below = cuda.shfl_up_sync(0xFFFFFFFF, value, offset)
        if cuda.laneid >= offset:
            value += below
        offset *= 2
    if cuda.laneid == 31:
        totals[t // 32] = value
    cuda.syncthreads()
    for warp in range(t // 32):
        value += totals[warp]
    row[t] = value


rows = np.random.default_rng(0).integers(0, 9, (2, 64), np.int32)
expected = rows.cumsum(axis=1)
scan[2, 64, 0, 2 * 4](rows)
assert (rows == expected).all()
