"""Letter counts, gathered in shared memory."""

import numpy as np
from numba import cuda, int32

BINS = 128


@cuda.jit(cache=True)
def histogram(text, counts):
    local = cuda.shared.array(BINS, int32)
    for i in range(cuda.threadIdx.x, BINS, cuda.blockDim.x):
        local[i] = 0
    cuda.syncthreads()
    for i in range(cuda.grid(1), text.size, cuda.gridsize(1)):
        cuda.atomic.add(local, text[i], 1)
    cuda.syncthreads()
    for i in range(cuda.threadIdx.x, BINS, cuda.blockDim.x):
        cuda.atomic.add(counts, i, local[i])


text = np.frombuffer(b"the quick brown fox jumps over the lazy dog " * 5, np.uint8)
counts = cuda.device_array(BINS, np.int32)
counts[:] = 0
histogram[2, 32](text, counts)
assert (counts.copy_to_host() == np.bincount(text, minlength=BINS)).all()
