"""A kernel in our simulator, with every check on, and in Numba's own.

Each block keeps a slice of a row in shared memory, sums its squares with a tree, and scales the slice.
Ours also adds the sums across a cluster. Numba's simulator has no clusters, so its kernel omits that step.
"""

import functools
import gc
import timeit
import tracemalloc
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda, float32

from bench.harness.pool import in_new_processes
from bench.harness.results import Record
from bench.harness.suite import Sharing, Suite, Task

BLOCKS, THREADS = 4, 128
_REPEATS = 5


class Point(NamedTuple):
    blocks: int
    elements: int  # in each thread

    @property
    def name(self) -> str:
        return f"{self.blocks}x{THREADS}x{self.elements}"


class Simulator(Suite):
    """Time the simulator beside Numba's own, and its growth at ten times the blocks or the elements."""

    sharing, device = Sharing.ONE_PROCESS, "cpu"

    def points(self) -> Sequence[Point]:
        return [Point(BLOCKS, 16), Point(10 * BLOCKS, 16), Point(BLOCKS, 160)]

    def contenders(self, point: Point) -> Sequence[str]:
        return ["ours", "numba"] if point == self.points()[0] else ["ours"]

    def measure(self, task: Task) -> list[Record]:
        records = task.records()
        if "ours" in records:
            records["ours"].figures = _ours(task.point)
        if "numba" in records:
            # In another process, since Numba chooses its simulator once, at import.
            call = functools.partial(_numbas, task.point)
            (records["numba"].figures["ms"],) = in_new_processes([call], NUMBA_ENABLE_CUDASIM="1")
        return list(records.values())


def make_kernel(decorator: Any, total_of: Any) -> Any:
    @decorator
    def normalise(x: Any, out: Any) -> None:
        tile = cuda.shared.array(0, float32)
        sums = cuda.shared.array(THREADS, float32)
        b, t = cuda.blockIdx.x, cuda.threadIdx.x
        partial = float32(0)
        for i in range(t, x.shape[1], THREADS):
            value = x[b, i]
            tile[i] = value
            partial += value * value
        sums[t] = partial
        cuda.syncthreads()
        stride = THREADS // 2
        while stride:
            if t < stride:
                sums[t] += sums[t + stride]
            cuda.syncthreads()
            stride //= 2
        total = total_of(sums)
        for i in range(t, x.shape[1], THREADS):
            out[b, i] = tile[i] / total

    return normalise


def make_run(kernel: Any, blocks: int, elements: int, cluster: int) -> Callable[[], None]:
    x = np.random.default_rng(0).random((blocks, THREADS * elements), np.float32)
    rows = x.reshape(blocks // cluster, -1)
    expected = (rows / (rows * rows).sum(axis=1, keepdims=True)).reshape(x.shape)

    def run() -> None:
        out = np.zeros_like(x)
        kernel[blocks, THREADS, 0, x[0].nbytes](x, out)
        np.testing.assert_allclose(out, expected, rtol=1e-4)

    return run


def _milliseconds(run: Callable[[], None]) -> list[float]:
    """After one run that is not timed. The garbage collector stays on, as it is for users."""
    return [1e3 * seconds for seconds in timeit.repeat(run, gc.enable, repeat=1 + _REPEATS, number=1)[1:]]


def _ours(point: Point) -> dict[str, Any]:
    # Imported here because this module also runs under Numba's simulator, which replaces `numba.cuda`.
    import credit_numba as credit

    @credit.jit(device=True)
    def cluster_total(sums: Any) -> Any:
        credit.cluster.sync()
        total = float32(0)
        for rank in range(BLOCKS):
            total += credit.cluster.map(sums, rank)[0]
        credit.cluster.sync()
        return total

    run = make_run(make_kernel(credit.jit(cluster=BLOCKS), cluster_total), *point, BLOCKS)
    with credit.simulate():
        samples = _milliseconds(run)
        tracemalloc.start()
        try:
            run()
            return {"ms": samples, "peak_bytes": tracemalloc.get_traced_memory()[1]}
        finally:
            tracemalloc.stop()


def _numbas(point: Point) -> list[float]:
    return _milliseconds(make_run(make_kernel(cuda.jit, lambda sums: sums[0]), *point, 1))
