"""Reductions over a warp, a block and a cluster, which bring their own scratch and barriers.

Every thread of the scope makes the call, and all get the same bits. `value` is a scalar or a tuple of
scalars, and the result has its types. `combine(a, b)` is an associative device function on two values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from credit_numba.collectives.fold import (
    Combine,
    deposit_warp_totals,
    fold_slots,
    fold_warp,
    value_of_first_lane,
)
from credit_numba.collectives.gather import all_gather
from credit_numba.collectives.position import block_size, thread_rank
from credit_numba.errors import ArgumentError
from credit_numba.intrinsics import arithmetic, cluster
from credit_numba.intrinsics.definition import Intrinsic, macro
from credit_numba.intrinsics.device_function import DeviceFunction, inlined
from credit_numba.intrinsics.words import members, shaped_like, summable, to_words, word_count
from credit_numba.kernel.limits import WARP_SIZE

MAX_WORDS = 16
MAX_WARPS = 32
MAX_BLOCKS = 16


@inlined
def sync_block() -> None:
    """`cuda.syncthreads`, in a form that a macro can call and a kernel can take as a value."""
    cuda.syncthreads()


@macro
def check_size(value: Any) -> None:
    if (words := word_count(value)) > MAX_WORDS:
        raise ArgumentError(
            f"value has {4 * words} bytes, over the limit of {4 * MAX_WORDS}; use two reductions"
        )


@inlined
def warp_reduce(value: Any, combine: Combine) -> Any:
    """The values of the warp's lanes, folded in order by the associative `combine(a, b)`.

    Every lane must call it, and all get the same bits.
    """
    rank = thread_rank()
    lanes = min(WARP_SIZE, block_size() - (rank & -WARP_SIZE))
    return value_of_first_lane((1 << lanes) - 1, fold_warp(value, combine, rank & 31, lanes))


@inlined
def _block_total(value: Any, combine: Combine) -> Any:
    check_size(value)
    slots = cuda.shared.array((MAX_WARPS, MAX_WORDS), np.int32, alignment=16)
    deposit_warp_totals(value, combine, slots, thread_rank(), block_size())
    return fold_slots(slots, (block_size() + 31) >> 5, value, combine)


@inlined
def block_reduce(value: Any, combine: Combine) -> Any:
    """The values of the block's threads, folded in order by the associative `combine(a, b)`.

    Every thread must call it, and all get the same bits.
    """
    total = _block_total(value, combine)
    cuda.syncthreads()  # the next reduction uses the same slots
    return total


@inlined
def cluster_reduce(value: Any, combine: Combine) -> Any:
    """The values of the cluster's threads, folded in order by the associative `combine(a, b)`.

    Every thread must call it, and all get the same bits.
    """
    total = _block_total(value, combine)
    cluster.sync()  # every peer has started, and is done with the last reduction's slots
    slots = cuda.shared.array((MAX_BLOCKS, MAX_WORDS), np.int32, alignment=16)
    all_gather(to_words(total), slots)
    return fold_slots(slots, cluster.size(), value, combine)


def _elementwise(operation: Callable[[Any, Any], Any]) -> Intrinsic:
    def combine(left: Any, right: Any) -> Any:
        pairs = zip(members(left), members(right), strict=True)
        return shaped_like(left, [operation(a, b) for a, b in pairs])

    return macro(combine)


SUM = _elementwise(arithmetic.add)
_MAX = _elementwise(arithmetic.maximum)
_MIN = _elementwise(arithmetic.minimum)


def described(collective: DeviceFunction, name: str, text: str) -> DeviceFunction:
    """For one that a factory makes at each scope."""
    collective.__name__ = name
    collective.__doc__ = f"{text}\n\nEvery thread must call it. `value` is a scalar, or a tuple of them."
    return collective


def _sum_max_min(reduce: DeviceFunction, scope: str) -> tuple[DeviceFunction, DeviceFunction, DeviceFunction]:
    @inlined
    def total(value: Any) -> Any:
        return reduce(summable(value), SUM)

    @inlined
    def highest(value: Any) -> Any:
        return reduce(value, _MAX)

    @inlined
    def lowest(value: Any) -> Any:
        return reduce(value, _MIN)

    return (
        described(total, f"{scope}_sum", f"The sum over the {scope}. Narrow integers add as int64."),
        described(highest, f"{scope}_max", f"The largest value in the {scope}, or NaN if there is one."),
        described(lowest, f"{scope}_min", f"The smallest value in the {scope}, or NaN if there is one."),
    )


warp_sum, warp_max, warp_min = _sum_max_min(warp_reduce, "warp")
block_sum, block_max, block_min = _sum_max_min(block_reduce, "block")
cluster_sum, cluster_max, cluster_min = _sum_max_min(cluster_reduce, "cluster")
