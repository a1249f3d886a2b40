"""The matrix product's kernel: run a main loop over the block's share of k, and write the result."""

import functools
from typing import Any

from numba import cuda, int32

from credit_numba.intrinsics.arithmetic import maximum, minimum
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.indices import as_index, divide
from credit_numba.kernel.backend import Source
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE
from credit_numba.matmul import k_tiles
from credit_numba.matmul.epilogue import staging_bytes, write_strips
from credit_numba.matmul.hopper import WarpgroupLoop
from credit_numba.matmul.portable import WarpLoop
from credit_numba.matmul.split_k import Partials
from credit_numba.matmul.variant import Sizes, Variant, Work
from credit_numba.sync import handle
from credit_numba.sync.handle import Handle
from credit_numba.sync.kernels import joining, stage_source


def main_loop(variant: Variant) -> WarpgroupLoop | WarpLoop:
    return (WarpgroupLoop if variant.uses_warpgroups else WarpLoop)(variant, staging_bytes(variant))


@inlined
def warp_and_lane() -> tuple[int, int]:
    # The shuffle shows the assembler that a warp's number is uniform, as descriptors must be.
    return cuda.shfl_sync(ALL_LANES, int32(cuda.threadIdx.x // WARP_SIZE), 0), cuda.laneid


def _run_thread(
    variant: Variant, stage: Handle, sizes: Sizes, a: Any, w: Any, c: Any, sums_of_splits: Any
) -> None:
    context, ticket = stage
    (warp, lane), (row_tile, column_tile) = map(as_index, warp_and_lane()), map(as_index, handle.tile(stage))
    split, splits = (as_index(handle.split(stage)), sizes.splits) if variant.is_split else (0, 1)
    share, left_over = divide(k_tiles.count(variant, sizes), splits)
    first_k_tile, end_k_tile = (as_index(at * share + minimum(at, left_over)) for at in (split, split + 1))
    top, left = row_tile * variant.rows, column_tile * variant.columns
    own_top = top
    if variant.loads_only_real_rows:
        top = maximum(0, minimum(top, sizes.m - variant.rows))  # the last tile overlaps the one above
    work = Work(stage, sizes, warp, lane, top, left, own_top, first_k_tile, end_k_tile)

    semaphore = handle.sole_semaphore(stage)
    products, join = main_loop(variant), joining(variant.has_dependent_launch, True)
    sums = products.accumulate(work, a, w, lambda: join(context))
    origins = [(top + row, left + column) for row, column in products.strip_origins(warp)]
    is_writer = (warp < variant.writer_warps) & (origins[0][0] < sizes.m)

    def finish(total: Any) -> None:
        when(is_writer, lambda: write_strips(variant, work, total(), origins, c))
        handle.post_to(stage, semaphore)

    if variant.is_split:
        partials = Partials(variant, work, sums_of_splits, divide(ticket, splits)[0])
        when(partials.deposit(split, sums, is_writer), lambda: finish(partials.total))
    else:
        finish(lambda: sums)


@functools.cache
def matmul_source(variant: Variant) -> Source:
    """With warpgroups, `a` and `w` are each an array and its tensor map."""

    def matmul(stage: Handle, sizes: Any, a: Any, w: Any, c: Any, sums_of_splits: Any) -> None:
        _run_thread(variant, stage, Sizes(*map(as_index, sizes)), a, w, c, sums_of_splits)

    matmul.__name__ = "convolution" if variant.is_convolution else "matmul"
    options = {"launch_bounds": (main_loop(variant).warps * WARP_SIZE, 1)}
    # A macro, since only the kernel itself can name a tensor map.
    return stage_source(macro(matmul, returns_nothing=True), options, variant.has_dependent_launch, None)
