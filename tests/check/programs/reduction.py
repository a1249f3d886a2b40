"""A sum by a tree in shared memory, finished by cuda.reduce."""

import numpy as np
from numba import cuda, float64

THREADS = 64


@cuda.jit("void(float64[::1], float64[::1])")
def partial_sums(x, partials):
    tree = cuda.shared.array(THREADS, float64)
    t = cuda.threadIdx.x
    total = 0.0
    for i in range(cuda.grid(1), x.size, cuda.gridsize(1)):
        total += x[i]
    tree[t] = total
    cuda.syncthreads()
    step = THREADS // 2
    while step > 0:
        if t < step:
            tree[t] += tree[t + step]
        cuda.syncthreads()  # between levels
        step //= 2
    if t == 0:
        partials[cuda.blockIdx.x] = tree[0]


@cuda.reduce
def add(a, b):
    return a + b


x = cuda.to_device(np.arange(300.0))
partials = cuda.device_array(3)
partial_sums[3, THREADS](x, partials)
assert add(partials) == add(x) == 299 * 150
