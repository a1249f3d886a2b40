"""The kernel: choose a tile, run a main loop over its share of k, and write the result."""

import functools
from typing import Any

from numba import cuda, int32

from credit_numba.collectives.reduce import sync_block
from credit_numba.intrinsics.arithmetic import minimum
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import inlined
from credit_numba.intrinsics.indices import as_index, divide
from credit_numba.kernel.backend import Source
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.matmul.epilogue import staging_bytes, write_strips
from credit_numba.matmul.hopper import WarpgroupLoop
from credit_numba.matmul.portable import WarpLoop
from credit_numba.matmul.split_k import Partials
from credit_numba.matmul.variant import K_TILE_WORDS, Variant, Work

# Blocks go down this many row tiles before moving right, so that a wave shares both operands in L2.
_ROW_TILES_PER_GROUP = 8


def main_loop(variant: Variant) -> WarpgroupLoop | WarpLoop:
    return (WarpgroupLoop if variant.uses_warpgroups else WarpLoop)(variant, staging_bytes(variant))


def grouped_tile(position: Any, row_tiles: Any, column_tiles: Any) -> tuple[Any, Any]:
    group, in_group = divide(position, column_tiles * _ROW_TILES_PER_GROUP)
    first_row = group * _ROW_TILES_PER_GROUP
    column, row = divide(in_group, minimum(row_tiles - first_row, _ROW_TILES_PER_GROUP))
    return first_row + row, column


@inlined
def _place() -> tuple[int, int, int]:
    # The shuffle shows the assembler that a warp's number is uniform, as descriptors must be.
    return cuda.blockIdx.x, cuda.shfl_sync(0xFFFFFFFF, int32(cuda.threadIdx.x // WARP_SIZE), 0), cuda.laneid


def run_thread(variant: Variant, sizes: Any, a: Any, w: Any, c: Any, scratch: Any, context: Any) -> None:
    """A macro's body."""
    (block, warp, lane), (m, n, k, splits) = map(as_index, _place()), map(as_index, sizes)
    hooks, products = variant.hooks, main_loop(variant)
    splits = splits if variant.is_split else 1
    row_tiles, column_tiles = (m - 1) // variant.rows + 1, (n - 1) // variant.columns + 1
    k_tiles = (k // 2 - 1) // K_TILE_WORDS + 1
    if hooks.tile is None:
        position, split = divide(block, splits)
        row_tile, column_tile = grouped_tile(position, row_tiles, column_tiles)
    else:
        row_tile, column_tile, split = map(as_index, hooks.tile(context))
    share, left_over = divide(k_tiles, splits)
    first_k_tile, end_k_tile = (as_index(at * share + minimum(at, left_over)) for at in (split, split + 1))
    work = Work(warp, lane, row_tile, column_tile, first_k_tile, end_k_tile, context)

    if not variant.uses_warpgroups:
        a, w = (a, (m, k // 2)), (w, (n, k // 2))
    sums = products.accumulate(work, a, w)

    top, left = row_tile * variant.rows, column_tile * variant.columns
    origins = [(top + row, left + column) for row, column in products.strip_origins(warp)]
    is_writer = (warp < variant.writer_warps) & (origins[0][0] < m)

    def finish(total: Any) -> None:
        when(is_writer, lambda: write_strips(variant, work, total(), origins, (c, (m, n // 2))))
        if (hook := hooks.after_writing) is not None:
            sync_block()
            when(warp + lane < 1, lambda: hook(context, row_tile, column_tile))

    if variant.is_split:
        partials = Partials(variant, work, scratch, row_tile * column_tiles + column_tile, splits)
        when(partials.deposit(split, sums, is_writer), lambda: finish(partials.total))
    else:
        finish(lambda: sums)


@functools.cache
def matmul_source(variant: Variant) -> Source:
    """`sizes` is (M, N, K, splits). With warpgroups, `a` and `w` are each an array and its tensor map."""

    body = macro(lambda arguments: run_thread(variant, *arguments), returns_nothing=True)

    def matmul(sizes: Any, a: Any, w: Any, c: Any, scratch: Any, context: Any) -> None:
        body((sizes, a, w, c, scratch, context))

    return Source(matmul, {"launch_bounds": (main_loop(variant).warps * WARP_SIZE, 1)})
