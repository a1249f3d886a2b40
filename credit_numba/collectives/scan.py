"""Inclusive scans over a warp, a block and a cluster, in thread order.

Values and combiners are those of the reductions: `combine(earlier, later)` need only be associative.
"""

import functools
from typing import Any

import numpy as np
from numba import cuda

from credit_numba.collectives.fold import Combine, combined, fold_slots, read_slot
from credit_numba.collectives.gather import all_gather, write_slot
from credit_numba.collectives.position import block_size, thread_rank
from credit_numba.collectives.reduce import MAX_BLOCKS, MAX_WARPS, MAX_WORDS, SUM, check_size, described
from credit_numba.intrinsics import cluster
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.device_function import DeviceFunction, inlined
from credit_numba.intrinsics.machine import Array
from credit_numba.intrinsics.words import from_words, summable, to_words
from credit_numba.kernel.limits import WARP_SIZE


@inlined
def _word_of_lane(mask: int, word: int, lane: int) -> int:
    return cuda.shfl_sync(mask, word, lane & 31)


def value_of_lane(mask: Any, value: Any, lane: Any) -> Any:
    """For macros. A lane outside the mask gives a value that means nothing."""
    return from_words(tuple([_word_of_lane(mask, word, lane) for word in to_words(value)]), value)


def scan_lanes(
    value: Any, combine: Combine, mask: Any, lane: Any, before: Any, lanes: int, step: int = 1
) -> Any:
    """For macros: over runs of at most `lanes` lanes, of which `before` precede this one.

    With a `step` of -1, the higher lanes come first.
    """
    for distance in [2**power for power in range((lanes - 1).bit_length())]:
        earlier = value_of_lane(mask, value, lane - step * distance)
        value = when(before >= distance, functools.partial(combine, earlier, value), otherwise=value)
    return value


def after_slots(slots: Array, count: Any, value: Any, combine: Combine) -> Any:
    """For macros: the first `count` slots, and then `value`."""
    return loop(0, count, 1, lambda at, later: combine(read_slot(slots, count - 1 - at, later), later), value)


@macro
def _scan_warp(value: Any, combine: Combine, lane: int, lanes: int) -> Any:
    return scan_lanes(value, functools.partial(combined, combine), (1 << lanes) - 1, lane, lane, WARP_SIZE)


@macro
def _after_slots(slots: Array, count: int, value: Any, combine: Combine) -> Any:
    return after_slots(slots, count, value, functools.partial(combined, combine))


@inlined
def warp_scan(value: Any, combine: Combine) -> Any:
    """The values of the warp's threads up to this one, folded in order by the associative `combine(a, b)`.

    Every thread must call it.
    """
    rank = thread_rank()
    return _scan_warp(value, combine, rank & 31, min(WARP_SIZE, block_size() - (rank & -WARP_SIZE)))


@inlined
def _within_block(value: Any, combine: Combine, slots: Array) -> Any:
    """It leaves each warp's total in its slot."""
    check_size(value)
    rank, value = thread_rank(), warp_scan(value, combine)
    if rank & 31 == 31 or rank == block_size() - 1:
        write_slot(slots, rank >> 5, to_words(value))
    cuda.syncthreads()
    return _after_slots(slots, rank >> 5, value, combine)


@inlined
def block_scan(value: Any, combine: Combine) -> Any:
    """The values of the block's threads up to this one, folded in order by the associative `combine(a, b)`.

    Every thread must call it.
    """
    value = _within_block(value, combine, cuda.shared.array((MAX_WARPS, MAX_WORDS), np.int32, alignment=16))
    cuda.syncthreads()  # the next scan uses the same slots
    return value


@inlined
def cluster_scan(value: Any, combine: Combine) -> Any:
    """The values of the cluster's threads up to this one, folded in order by the associative `combine(a, b)`.

    Every thread must call it.
    """
    of_warps = cuda.shared.array((MAX_WARPS, MAX_WORDS), np.int32, alignment=16)
    of_blocks = cuda.shared.array((MAX_BLOCKS, MAX_WORDS), np.int32, alignment=16)
    value = _within_block(value, combine, of_warps)
    total = fold_slots(of_warps, (block_size() + 31) >> 5, value, combine)
    cluster.sync()  # every peer has started, and is done with the last scan's slots
    all_gather(to_words(total), of_blocks)
    return _after_slots(of_blocks, cluster.rank(), value, combine)


def _running_sum(scan: DeviceFunction, scope: str) -> DeviceFunction:
    @inlined
    def cumsum(value: Any) -> Any:
        return scan(summable(value), SUM)

    return described(cumsum, f"{scope}_cumsum", f"The sum over the {scope}'s threads up to this one.")


warp_cumsum = _running_sum(warp_scan, "warp")
block_cumsum = _running_sum(block_scan, "block")
cluster_cumsum = _running_sum(cluster_scan, "cluster")
