"""A transpose through a padded tile, into managed memory."""

import numpy as np
from numba import cuda, float32

TILE = 8
PADDED = TILE + 1


@cuda.jit
def transpose(a, out):
    tile = cuda.shared.array((TILE, PADDED), float32)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    left, top = cuda.blockIdx.x * TILE, cuda.blockIdx.y * TILE
    if top + ty < a.shape[0] and left + tx < a.shape[1]:
        tile[ty, tx] = a[top + ty, left + tx]
    cuda.syncthreads()
    if left + ty < out.shape[0] and top + tx < out.shape[1]:
        out[left + ty, top + tx] = tile[tx, ty]


a = cuda.mapped_array((11, 13), np.float32)
a[:] = np.arange(11 * 13).reshape(11, 13)
out = cuda.managed_array((13, 11), np.float32)
transpose[(2, 2), (TILE, TILE)](a, out)
cuda.synchronize()
assert np.array_equal(out, np.asarray(a).T)
