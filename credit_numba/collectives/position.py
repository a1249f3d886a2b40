"""A thread's place in a block of any shape, in the order that forms warps."""

from numba import cuda

from credit_numba.intrinsics.device_function import inlined


@inlined
def thread_rank() -> int:
    return cuda.threadIdx.x + cuda.blockDim.x * (cuda.threadIdx.y + cuda.blockDim.y * cuda.threadIdx.z)


@inlined
def block_size() -> int:
    return cuda.blockDim.x * cuda.blockDim.y * cuda.blockDim.z
