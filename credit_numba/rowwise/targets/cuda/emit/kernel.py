"""The kernel of a variant, and which rows each of its blocks takes."""

from typing import Any

from numba import cuda

from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.definition import Intrinsic, macro
from credit_numba.kernel.backend import Source
from credit_numba.rowwise.targets.cuda.emit.places import worker_and_part
from credit_numba.rowwise.targets.cuda.emit.resident import ResidentWorker
from credit_numba.rowwise.targets.cuda.emit.staged import StagedWorker
from credit_numba.rowwise.targets.cuda.emit.strips.kernel import StripWorker
from credit_numba.rowwise.targets.cuda.emit.worker import Place, Worker
from credit_numba.rowwise.targets.cuda.schedule.geometry import Extent
from credit_numba.rowwise.targets.cuda.schedule.staged.variant import Staged
from credit_numba.rowwise.targets.cuda.schedule.strips.variant import Strip
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant


def block_body(variant: Variant, follows_stream: bool = True) -> Intrinsic:
    """`inner` is the leading shape without its first length. `arrays` has inputs, outputs and any scratch.

    `parameters` has the program's own, and then its sizes but the first.

    Without `follows_stream`, the caller has waited for the inputs, and the previous kernel may still run.
    """

    def run(block: int, thread: int, extent: Any, inner: Any, arrays: Any, parameters: Any) -> None:
        extent = Extent(*extent)
        if isinstance(variant, Strip):
            worker = StripWorker(
                variant, block // variant.blocks, thread + 0, extent, inner, arrays, parameters
            )
            return when(worker.has_work, worker.run)
        kind = (
            StagedWorker if isinstance(variant, Staged) else ResidentWorker if variant.is_resident else Worker
        )
        has_work, place = _locate(variant, block // variant.blocks, thread + 0, extent)
        return when(
            has_work, lambda: kind(variant, place, extent, inner, arrays, parameters).run(follows_stream)
        )

    return macro(run, returns_nothing=True)


def kernel_source(variant: Variant, name: str) -> Source:
    body = block_body(variant)

    def kernel(extent: Extent, inner: Any, arrays: Any, parameters: Any) -> None:
        block = cuda.blockIdx.y * cuda.gridDim.x + cuda.blockIdx.x
        body(block, cuda.threadIdx.x, extent, inner, arrays, parameters)

    kernel.__name__ = kernel.__qualname__ = name
    return Source(kernel, variant.compiler_options)


def _locate(variant: Variant, cluster_index: Any, thread: Any, extent: Extent) -> tuple[Any, Place]:
    if variant.rows_per_block > 1:
        worker = cluster_index * variant.rows_per_block + thread // variant.team
        # All the threads of a block copy its staged rows.
        first = cluster_index * variant.rows_per_block if isinstance(variant, Staged) else worker
        return first < extent.workers, Place(worker, 0, thread & (variant.team - 1))
    has_work, worker, part = worker_and_part(variant, cluster_index, extent.workers, extent)
    return has_work, Place(worker, part, thread)
