"""From a cluster's index to the rows that it takes. This is macro code."""

from collections.abc import Sequence
from typing import Any

from credit_numba.intrinsics.arithmetic import where
from credit_numba.intrinsics.indices import long_divide
from credit_numba.rowwise.frontend.arguments import Role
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
    return cluster_index < clusters, *long_divide(_turn(cluster_index, clusters, extent), extent.split)


def strip_and_part(
    variant: Variant, cluster_index: Any, workers: Any, extent: Extent
) -> tuple[Any, Any, Any]:
    """As `worker_and_part`, but neighbouring strips take each part together, since they share sectors."""
    if not variant.relaunches:
        return cluster_index < workers, cluster_index, 0
    clusters = workers * extent.split
    if all(output.role is Role.PER_ROW for output in variant.program.outputs):
        # The last launch sweeps nothing, so it needs only the first part.
        clusters = where(extent.phase < variant.launches - 1, clusters, workers)
    part, worker = long_divide(_turn(cluster_index, clusters, extent), workers)
    return cluster_index < clusters, worker & INDEX_BITS, part


def _turn(cluster_index: Any, clusters: Any, extent: Extent) -> Any:
    """Every other pass runs backwards, and so starts with what the last one left in L2."""
    return where(extent.phase & 1 > 0, clusters - 1 - cluster_index, cluster_index) & INDEX_BITS


def unravel(row: Any, inner: Sequence[Any]) -> tuple[Any, ...]:
    """A row's indices, from its number and the leading shape without its first length."""
    row = row & INDEX_BITS
    indices = []
    for length in inner[::-1]:
        row, index = long_divide(row, length)
        indices.append(index & INDEX_BITS)
    return (row, *indices[::-1])
