"""A first kernel, with a fallback for machines that have no GPU."""

import numpy as np
from numba import cuda


@cuda.jit
def saxpy(a, x, y):
    i = cuda.grid(1)
    if i < x.size:
        y[i] += a * x[i]


x, y = np.arange(100, dtype=np.float32), np.ones(100, np.float32)
try:
    if not cuda.is_available():
        raise RuntimeError("no GPU")
    gpu = cuda.get_current_device()
    print(f"{gpu.name}: {gpu.MULTIPROCESSOR_COUNT} SMs")
    d_y = cuda.to_device(y)
    saxpy.forall(x.size)(2.0, cuda.to_device(x), d_y)
    y = d_y.copy_to_host()
except Exception:
    y += 2 * x
assert (y == 2 * x + 1).all()
