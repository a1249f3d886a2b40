"""What the pairs share."""

from dataclasses import dataclass

import numpy as np
from numba import cuda

import credit_numba as credit
from credit_numba import cluster, fence, mbarrier, memory

FULL = 0xFFFFFFFF
THREADS = 64
PAIRS = {}


def aligned(values):
    storage = np.empty(values.nbytes + 16, np.uint8)
    array = np.ndarray(values.shape, values.dtype, storage, -storage.ctypes.data % 16)
    array[...] = values
    return array


@dataclass
class Pair:
    kernel: object
    blocks: int
    expected: object  # from x, as [blocks, THREADS]
    error: object
    message: str

    def arguments(self, broken):
        x = np.arange(1, self.blocks * THREADS + 1, dtype=np.float32).reshape(self.blocks, THREADS)
        return aligned(x), aligned(np.zeros_like(x)), np.zeros(4, np.int32), broken

    def run(self, broken):
        """The output, and what it should be."""
        x, out, *_ = arguments = self.arguments(broken)
        self.kernel[self.blocks, THREADS](*arguments)
        return out, np.broadcast_to(self.expected(x), x.shape)


def pair(expected, message, error=credit.RaceError, blocks=1, cluster=1):
    def register(function):
        kernel = credit.jit(cluster=cluster)(function)
        PAIRS[function.__name__] = Pair(kernel, max(blocks, cluster), expected, error, message)
        return kernel

    return register


def same(x):
    return x


def mirrored(x):
    return x[:, ::-1]


def swapped(x):
    return x[::-1]


def first_row(x):
    return x[0]


@credit.jit(device=True)
def position():
    return cuda.blockIdx.x, cuda.threadIdx.x


@credit.jit(device=True)
def open_mbarrier(barriers, arrivals):
    if cuda.threadIdx.x == 0:
        for slot in range(len(barriers)):
            mbarrier.init(barriers, slot, arrivals)
        fence.mbarrier_init()
    cluster.arrive(relaxed=True)
    cluster.wait()


@credit.jit(device=True)
def start_loading(tile, row, barriers):
    if cuda.threadIdx.x == 0:
        mbarrier.arrive_expect(barriers, 0, 4 * len(row))
        memory.bulk_load(tile, row, barriers, 0)
