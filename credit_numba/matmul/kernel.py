"""The matrix product's kernel: run a main loop over the block's share of k, and write the result."""

import functools
from typing import Any

from numba import cuda, int32

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics.arithmetic import maximum, minimum
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.indices import as_index, divide
from credit_numba.kernel.backend import Source
from credit_numba.kernel.limits import ALL_LANES, WARP_SIZE
from credit_numba.matmul import k_tiles
from credit_numba.matmul.epilogue import Writer, epilogue_bytes
from credit_numba.matmul.hopper import WarpgroupLoop
from credit_numba.matmul.patches import PatchLoop
from credit_numba.matmul.portable import WarpLoop
from credit_numba.matmul.split_k import ClusterPartials, Partials
from credit_numba.matmul.variant import STRIP_COLUMNS, Sizes, Variant, Work
from credit_numba.sync import handle
from credit_numba.sync.handle import Handle
from credit_numba.sync.kernels import joining, stage_source


def main_loop(variant: Variant) -> WarpgroupLoop | WarpLoop:
    kind = PatchLoop if variant.has_patches else WarpgroupLoop if variant.uses_warpgroups else WarpLoop
    return kind(variant, epilogue_bytes(variant) + variant.has_patches * variant.sums_bytes)


def _cluster_partials(variant: Variant, work: Work, products: WarpgroupLoop | WarpLoop) -> ClusterPartials:
    """Beside patches the sums have room of their own. A plain product's take the place of its spent ring."""
    assert isinstance(products, WarpgroupLoop)
    offset = epilogue_bytes(variant) if variant.has_patches else products.barriers_end
    assert offset + variant.sums_bytes <= products.shared_end
    return ClusterPartials(variant, work, offset, reuses_memory=not variant.has_patches)


@inlined
def warp_and_lane() -> tuple[int, int]:
    # The shuffle shows the assembler that a warp's number is uniform, as descriptors must be.
    return cuda.shfl_sync(ALL_LANES, int32(cuda.threadIdx.x // WARP_SIZE), 0), cuda.laneid


def _run_thread(
    variant: Variant, stage: Handle, sizes: Sizes, a: Any, w: Any, c: Any, sums_of_splits: Any, addends: Any
) -> None:
    context, ticket = stage
    (warp, lane), (row_tile, column_tile) = map(as_index, warp_and_lane()), map(as_index, handle.tile(stage))
    split, splits = (as_index(handle.split(stage)), sizes.splits) if variant.is_split else (0, 1)
    unit = variant.taps if variant.has_patches else 1
    share, left_over = divide(divide(k_tiles.count(variant, sizes), unit)[0], splits)
    first_k_tile, end_k_tile = (
        as_index(unit * (at * share + minimum(at, left_over))) for at in (split, split + 1)
    )
    top, left = row_tile * variant.rows, column_tile * variant.result_columns
    own_top, own_left = top, left
    if variant.loads_only_real_rows:  # the last tile each way overlaps the one before
        top = maximum(0, minimum(top, sizes.m - variant.rows))
        left = maximum(0, minimum(left, sizes.n - variant.result_columns))
    work = Work(stage, sizes, warp, lane, top, left, own_top, own_left, first_k_tile, end_k_tile)

    semaphore = handle.sole_semaphore(stage)
    products, join = main_loop(variant), joining(variant.has_dependent_launch, True)
    writer = Writer(variant, work, addends)
    in_cluster = _cluster_partials(variant, work, products) if variant.is_clustered else None

    def prepare() -> None:
        writer.preload(products.strip_origins(warp)[0], lambda: join(context))

    sums = products.accumulate(work, a, w, lambda: join(context), prepare)
    if variant.has_bias and variant.uses_warpgroups and not variant.is_split:
        sync_block()  # for the table of biases. Every other kind of kernel has passed a barrier by now.
    origins = [(top + row, left + column) for row, column in products.strip_origins(warp)]
    is_writer = (warp < variant.writer_warps) & (origins[0][0] < sizes.m)

    def finish(total: Any, writes: Any = is_writer) -> None:
        when(writes, lambda: writer.write(total(), origins, c))
        handle.post_to(stage, semaphore)

    if in_cluster:
        in_cluster.deposit(split, sums, is_writer)
        finish(in_cluster.total, is_writer & ((in_cluster.owner ^ split) < 1))
    elif variant.is_split:
        partials = Partials(variant, work, sums_of_splits, divide(ticket, splits)[0])
        when(partials.deposit(split, sums, is_writer), lambda: finish(partials.total))
    else:
        finish(lambda: sums)


def _least_blocks(variant: Variant) -> int:
    """Narrow convolutions share a multiprocessor. Left alone, an epilogue would take too many registers."""
    is_shared = variant.uses_warpgroups and variant.is_convolution and variant.columns == STRIP_COLUMNS
    if is_shared and variant.has_patches:
        return 1 if variant.is_split else 2
    if not (is_shared and (variant.has_bias or variant.has_residual)):
        return 1
    return (3 if variant.rows <= 128 else 2) - variant.is_split


@functools.cache
def matmul_source(variant: Variant) -> Source:
    """With warpgroups, each operand is an array and its tensor map. A gated `w` is two operands."""

    def matmul(stage: Handle, sizes: Any, a: Any, w: Any, c: Any, sums_of_splits: Any, addends: Any) -> None:
        _run_thread(variant, stage, Sizes(*map(as_index, sizes)), a, w, c, sums_of_splits, addends)

    matmul.__name__ = "convolution" if variant.is_convolution else "matmul"
    options = {"launch_bounds": (main_loop(variant).warps * WARP_SIZE, _least_blocks(variant))}
    # A macro, since only the kernel itself can name a tensor map.
    return stage_source(macro(matmul, returns_nothing=True), options, variant.has_dependent_launch, None)
