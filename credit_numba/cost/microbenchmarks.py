"""The kernels that `credit calibrate` runs.

Those that take `cycles` leave in it what block 0 spent on `steps` steps, and then a value that depends on all
their loads, so that the compiler keeps them. Functions make those that vary by cluster.
"""

import functools
import time
from typing import Any

from numba import cuda, float32, int64, uint32, uint64, void

from credit_numba.collectives.gather import all_gather_async
from credit_numba.collectives.reduce import sync_block
from credit_numba.dispatch.jit import jit
from credit_numba.intrinsics import cluster, fence, mbarrier
from credit_numba.intrinsics.definition import intrinsic, macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.ordered import load_acquire, store_release
from credit_numba.intrinsics.vector import load16, store16

THREADS = 256
BATCH = 4  # the vectors that a thread moves in one step
_TILE = 8192


@intrinsic(int64(), "mov.u64 $0, %clock64;")
def _clock() -> int:
    return time.perf_counter_ns()


# Relaxed on the GPU, since a release would add a fence to what is timed.
@intrinsic(void(uint32[::1], uint32), "st.relaxed.cluster.u32 [$0], $1;")
def _post(flag: Array, value: int) -> None:
    store_release(flag, 0, value, "cluster")


@intrinsic(uint32(uint32[::1]), "ld.relaxed.cluster.u32 $0, [$1];")
def _peek(flag: Array) -> int:
    return load_acquire(flag, 0, "cluster")


@inlined
def _report(cycles: Array, started: int, witness: Any) -> None:
    if cuda.grid(1) == 0 or witness < 0:
        cycles[0], cycles[1] = _clock() - started, witness


@inlined
def _chase(table: Array, first: int, steps: int, cycles: Array) -> None:
    at, started = uint32(first), _clock()
    for _ in range(steps):
        at = table[at]
    _report(cycles, started, at)


@jit
def memory_latency(table: Array, first: int, steps: int, cycles: Array) -> None:
    _chase(table, first, steps, cycles)


@functools.cache
def shared_memory(remote: bool) -> tuple[Any, Any, Any]:
    """Latency, read and store kernels. Block 0 uses its own tile, or that of its one peer."""
    reach = macro(lambda tile: cluster.map_shared(tile, 1) if remote else tile)
    sync = cluster.sync if remote else sync_block
    kernel = jit(cluster=1 + remote)

    @kernel
    def latency(steps: int, cycles: Array) -> None:
        table = cuda.shared.array(THREADS, uint32)
        table[cuda.threadIdx.x] = (cuda.threadIdx.x + 33) % THREADS
        sync()
        if cuda.grid(1) == 0:
            _chase(reach(table), 0, steps, cycles)
        sync()

    @kernel
    def read(steps: int, cycles: Array) -> None:
        tile = cuda.shared.array(_TILE, float32, alignment=16)
        for at in range(cuda.threadIdx.x, _TILE, THREADS):
            tile[at] = 1
        sync()
        total, started = float32(0), _clock()
        if cuda.blockIdx.x == 0:
            for step in range(steps):
                for vector in range(BATCH):
                    a, b, c, d = load16(reach(tile), _column(step, vector, THREADS) & (_TILE - 1))
                    total += (a + b) + (c + d)
        sync()
        _report(cycles, started, total)

    @kernel
    def store(steps: int, cycles: Array) -> None:
        tile = cuda.shared.array(_TILE, float32, alignment=16)
        sync()
        started = _clock()
        if cuda.blockIdx.x == 0:
            for step in range(steps):
                value = float32(step)
                for vector in range(BATCH):
                    column = _column(step, vector, THREADS) & (_TILE - 1)
                    store16(reach(tile), column, (value, value, value, value))
        sync()
        if cuda.blockIdx.x == 0:
            _report(cycles, started, reach(tile)[cuda.threadIdx.x])
        sync()

    return latency, read, store


@inlined
def _column(step: int, vector: int, threads: int) -> int:
    return 4 * ((step * BATCH + vector) * threads + cuda.threadIdx.x)


@jit(cluster=2)
def store_visibility(steps: int, cycles: Array) -> None:
    """One thread in each block. A step is a round trip: each stores to the other once it sees the other's."""
    flag = cuda.shared.array(1, uint32)
    flag[0] = 0
    cluster.sync()
    rank, started = cluster.rank(), _clock()
    peer = cluster.map_shared(flag, 1 - rank)
    for step in range(1, steps + 1):
        if rank == 0:
            _post(peer, step)
        while _peek(flag) < step:
            pass
        if rank == 1:
            _post(peer, step)
    _report(cycles, started, 0)
    cluster.sync()


@functools.cache
def barriers(size: int) -> Any:
    """Also the work-free control kernel. A lone block uses its own barrier."""
    sync = cluster.sync if size > 1 else sync_block

    @jit(cluster=size)
    def kernel(steps: int, cycles: Array) -> None:
        started = _clock()
        for _ in range(steps):
            sync()
        _report(cycles, started, 0)

    return kernel


@functools.cache
def exchanges(size: int) -> Any:
    @jit(cluster=size)
    def kernel(steps: int, cycles: Array) -> None:
        # Two of each, since a peer may be one exchange ahead.
        arrived, slots = cuda.shared.array(2, uint64), cuda.shared.array((2, size), float32)
        if cuda.threadIdx.x == 0:
            for side in range(2):
                mbarrier.init(arrived, side, 1)
            fence.mbarrier_init()
        cluster.sync()
        value, started = float32(1), _clock()
        for step in range(steps):
            cuda.syncthreads()
            all_gather_async(value, slots[step & 1], arrived, step & 1, step >> 1 & 1)
            value = slots[step & 1, size - 1]
        _report(cycles, started, value)

    return kernel


@jit
def read_memory(source: Array, mask: int, steps: int, cycles: Array) -> None:
    """Each block reads its own `steps` steps of `source`, which wraps at `mask`."""
    total, started = float32(0), _clock()
    for step in range(cuda.blockIdx.x * steps, (cuda.blockIdx.x + 1) * steps):
        for vector in range(BATCH):
            a, b, c, d = load16(source, _column(step, vector, cuda.blockDim.x) & mask)
            total += (a + b) + (c + d)
    _report(cycles, started, total)


@jit
def write_memory(target: Array) -> None:
    value = float32(cuda.grid(1))
    store16(target, 4 * cuda.grid(1), (value, value, value, value))


@jit
def copy_memory(source: Array, target: Array) -> None:
    store16(target, 4 * cuda.grid(1), load16(source, 4 * cuda.grid(1)))
