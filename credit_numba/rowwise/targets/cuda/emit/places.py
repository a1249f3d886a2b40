"""From a cluster's index to the rows that it takes. This is macro code."""

from collections.abc import Sequence
from typing import Any

from credit_numba.intrinsics.arithmetic import where
from credit_numba.rowwise.targets.cuda.schedule.geometry import Extent
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant

# Clearing an index's top bits shows LLVM that it is not negative.
INDEX_BITS = 2**62 - 1


def worker_and_part(
    variant: Variant, cluster_index: Any, workers: Any, extent: Extent
) -> tuple[Any, Any, Any]:
    """Whether the cluster has work, which of the `workers` it belongs to, and its part of a split row."""
    if not variant.relaunches:
        return cluster_index < workers, cluster_index, 0
    clusters = workers * extent.split
    # Every other pass runs backwards, and so starts with what the last one left in L2.
    index = where(extent.phase & 1 > 0, clusters - 1 - cluster_index, cluster_index) & INDEX_BITS
    return cluster_index < clusters, index // extent.split, index % extent.split


def unravel(row: Any, inner: Sequence[Any]) -> tuple[Any, ...]:
    """A row's indices, from its number and the leading shape without its first length."""
    row = row & INDEX_BITS
    indices = []
    for length in inner[::-1]:
        indices.append(row % length)
        row = row // length
    return (row, *indices[::-1])
