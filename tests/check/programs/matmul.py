"""A tiled matrix product."""

import math

import numpy as np
from numba import cuda, float32

TILE = 4


@cuda.jit
def matmul(a, b, c):
    tile_a = cuda.shared.array((TILE, TILE), float32)
    tile_b = cuda.shared.array((TILE, TILE), float32)
    col, row = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y
    total = float32(0)
    for start in range(0, a.shape[1], TILE):
        tile_a[ty, tx] = a[row, start + tx] if row < a.shape[0] and start + tx < a.shape[1] else 0
        tile_b[ty, tx] = b[start + ty, col] if col < b.shape[1] and start + ty < b.shape[0] else 0
        cuda.syncthreads()
        for k in range(TILE):
            total += tile_a[ty, k] * tile_b[k, tx]
        cuda.syncthreads()  # before the tiles are reused
    if row < c.shape[0] and col < c.shape[1]:
        c[row, col] = total


rng = np.random.default_rng(0)
a, b = rng.random((7, 10), np.float32), rng.random((10, 6), np.float32)
d_c = cuda.device_array((7, 6), np.float32)
matmul[(math.ceil(6 / TILE), math.ceil(7 / TILE)), (TILE, TILE)](cuda.to_device(a), cuda.to_device(b), d_c)
np.testing.assert_allclose(d_c.copy_to_host(), a @ b, rtol=1e-5)
