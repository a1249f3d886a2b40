"""Chunks that are copied and squared on their own streams, then summed on another."""

import numpy as np
from numba import cuda


@cuda.jit
def square(x):
    i = cuda.grid(1)
    if i < x.size:
        x[i] *= x[i]


@cuda.jit
def accumulate(x, total):
    i = cuda.grid(1)
    if i < x.size:
        cuda.atomic.add(total, 0, x[i])


host, result = cuda.pinned_array(96), cuda.pinned_array(1)
host[:] = np.arange(96)
data, total = cuda.device_array_like(host), cuda.to_device(np.zeros(1))
last = cuda.stream()
for start in range(0, 96, 32):
    stream, chunk = cuda.stream(), slice(start, start + 32)
    data[chunk].copy_to_device(host[chunk], stream=stream)
    square[1, 32, stream](data[chunk])
    done = cuda.event(timing=False)
    done.record(stream)
    done.wait(last)
accumulate[3, 32, last](data, total)
total.copy_to_host(result, stream=last)
last.synchronize()
assert result[0] == (host**2).sum()
