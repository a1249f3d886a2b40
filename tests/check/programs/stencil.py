"""Jacobi steps for the heat equation, timed with events."""

import numpy as np
from numba import cuda


@cuda.jit(device=True)
def average(u, i, j):
    return 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@cuda.jit
def step(old, new):
    i, j = cuda.grid(2)
    if 0 < i < old.shape[0] - 1 and 0 < j < old.shape[1] - 1:
        new[i, j] = average(old, i, j)


u = np.zeros((10, 10))
u[0] = 100
old, new = cuda.to_device(u), cuda.to_device(u)
start, end = cuda.event(), cuda.event()
start.record()
for _ in range(3):
    step[(2, 2), (5, 5)](old, new)
    old, new = new, old
    u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
end.record()
end.synchronize()
assert start.elapsed_time(end) > 0
np.testing.assert_allclose(old.copy_to_host(), u)
