"""Waiting for the part of `a` that a k tile reads."""

from typing import Any

from credit_numba.intrinsics import dependent_launch
from credit_numba.intrinsics.arithmetic import maximum, minimum, where
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.indices import as_index, divide
from credit_numba.intrinsics.tensor_map import proxy_fence_global
from credit_numba.matmul import k_tiles
from credit_numba.matmul.variant import K_TILE, Variant, Work
from credit_numba.sync.handle import await_tiles, columns_ready


def await_a(variant: Variant, work: Work, k_tile: Any, team: tuple[Any, int], meet: Any) -> Any:
    """Returns the next of the block's k tiles that needs a wait, or their end.

    Every thread of the `team`, which is (rank, threads), calls it. With warpgroups that is one warp.
    """
    if variant.awaits == "kernel":
        dependent_launch.wait_for_previous_kernel()
    if variant.awaits != "tiles":
        return work.end_k_tile
    sizes, left = work.sizes, 2 * k_tiles.locate(variant, work.sizes, k_tile).a_word
    bottom, right = minimum(work.top + variant.rows, sizes.m) - 1, minimum(left + K_TILE, sizes.channels) - 1
    rows = tuple([divide(row, sizes.source_rows)[0] for row in (work.top, bottom)])
    first, last = (divide(column, sizes.source_columns)[0] for column in (left, right))

    def wait() -> None:
        await_tiles(work.stage, 0, rows, (first, last), team, meet)

    if variant.uses_warpgroups:
        # The ring drains during a wait, so one look ahead spares it all those that it can.
        ready = first + as_index(columns_ready(work.stage, rows, first, work.lane))
        when(ready < last + 1, wait)
        proxy_fence_global()
        last = maximum(last, ready - 1)
    else:
        wait()
    columns = (last + 1) * sizes.source_columns
    following = where(columns < sizes.channels, columns // K_TILE * variant.taps, work.end_k_tile)
    return minimum(following, work.end_k_tile)
