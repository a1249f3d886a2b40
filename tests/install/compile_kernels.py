"""Compile and link the kernels that ask most of a toolchain. `check.py` runs it in each new environment."""

import sys

import ml_dtypes
import numpy as np

import credit_numba as credit
from credit_numba import ops
from credit_numba.dispatch.placement import Simulated
from credit_numba.gpu.compiler import compile_kernel


def linked(arch, call):
    """The PTX of every kernel that the call would launch."""
    found = []

    def bind(self, source, launch, arguments):
        kernel = compile_kernel(source, arguments, arch)
        assert kernel.cubin.startswith(b"\x7fELF")
        found.append(kernel.ptx)
        return lambda *arguments: None

    Simulated.bind = bind
    with credit.simulate(arch=arch):
        call()
    return "".join(found)


@credit.jit
def square(x):
    x[0] = x[0] * x[0]


assert credit.__file__.startswith(sys.prefix), f"{credit.__file__} is not the installed copy"
rows, matrix = np.ones((2, 4096), ml_dtypes.bfloat16), np.ones((128, 128), ml_dtypes.bfloat16)
for arch in ("sm_90a", "sm_120"):
    assert "barrier.cluster" in linked(arch, lambda: ops.softmax(rows, schedule=credit.Schedule(cluster=4)))
assert "wgmma.mma_async" in linked("sm_90a", lambda: ops.mlp(matrix, matrix, matrix, sync="tile"))
# Numba's half-precision operators need NVRTC and CUDA's headers.
assert linked("sm_90a", lambda: square[1, 1](np.ones(1, np.float16)))
