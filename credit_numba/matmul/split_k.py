"""Adds up a tile's splits, always in order, so the bits never vary.

Through global memory, the last block to finish adds them all. No block waits for another, so nothing depends
on how many are resident. Splits that are a cluster use its shared memory.
"""

from typing import Any

from numba import cuda

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics import cluster, fence
from credit_numba.intrinsics.arithmetic import add
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.convert import FLOAT32
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.fragments import Fragment, map_each, zeros
from credit_numba.intrinsics.indices import divide
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import dynamic_shared
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.matmul.variant import VECTOR_WORDS, Variant, Work
from credit_numba.sync.handle import Handle


@inlined
def _finishes_last(stage: Handle, tile: int) -> bool:
    context, is_last = stage.context, 0
    if cuda.threadIdx.x == 0:
        fence.gpu()
        finished = cuda.atomic.add(context.counters, context.first_own_counter + tile, 1)
        is_last = int(finished == context.splits - 1)
        fence.gpu()
    return cuda.syncthreads_or(is_last) != 0


class Partials:
    """One thread's sums in each split of a tile, laid out so that a warp's accesses coalesce."""

    def __init__(self, variant: Variant, work: Work, values: Any, tile: Any) -> None:
        self._stage, self._values, self._tile, self._splits = work.stage, values, tile, work.sizes.splits
        self._count, self._tile_values = variant.values_per_thread, variant.rows * variant.columns
        self._first = work.warp * (WARP_SIZE * self._count) + work.lane * VECTOR_WORDS

    def _places(self, split: Any) -> list[Any]:
        first = (self._tile * self._splits + split) * self._tile_values + self._first
        return [first + number * WARP_SIZE for number in range(0, self._count, VECTOR_WORDS)]

    def _store(self, values: Any, split: Any, sums: Fragment) -> None:
        for number, place in enumerate(self._places(split)):
            store_vector(values, place, sums[number * VECTOR_WORDS : (number + 1) * VECTOR_WORDS])

    def deposit(self, split: Any, sums: Fragment, is_writer: Any) -> Any:
        """Every thread of the block calls it, and learns whether all the splits are now there."""
        when(is_writer, lambda: self._store(self._values, split, sums))
        sync_block()
        return _finishes_last(self._stage, self._tile)

    def total(self) -> Fragment:
        def add_split(split: Any, sums: Fragment) -> Fragment:
            vectors = [load_vector(self._values, place, VECTOR_WORDS) for place in self._places(split)]
            return map_each(add, sums, [value for vector in vectors for value in vector])

        return loop(0, self._splits, 1, add_split, zeros(self._count))


class ClusterPartials(Partials):
    """The cluster's blocks take the warps in turn, and each adds up and writes its own warps' rows."""

    def __init__(self, variant: Variant, work: Work, shared_offset: int, reuses_memory: bool) -> None:
        """Every thread calls it as the block starts. With `reuses_memory`, the sums overwrite the ring."""
        values = dynamic_shared(shared_offset, (variant.rows * variant.columns,), FLOAT32, "sums")
        super().__init__(variant, work, values, 0)
        turn, self.owner = divide(work.warp, self._splits)
        self._tile_values = WARP_SIZE * self._count
        self._first = turn * self._splits * self._tile_values + work.lane * VECTOR_WORDS
        self._reuses_memory = reuses_memory
        if not reuses_memory:
            cluster.arrive(relaxed=True)

    def deposit(self, split: Any, sums: Fragment, is_writer: Any) -> Any:
        if self._reuses_memory:
            cluster.arrive()
        cluster.wait()  # every peer has room
        when(is_writer, lambda: self._store(cluster.map_shared(self._values, self.owner), split, sums))
        cluster.sync()
