"""The blocks of a cluster: their places, shared memory, barrier and collectives."""

from credit_numba.collectives.gather import all_gather, all_gather_async
from credit_numba.collectives.histogram import cluster_histogram as histogram
from credit_numba.collectives.reduce import cluster_max as max
from credit_numba.collectives.reduce import cluster_min as min
from credit_numba.collectives.reduce import cluster_reduce as reduce
from credit_numba.collectives.reduce import cluster_sum as sum
from credit_numba.collectives.scan import cluster_cumsum as cumsum
from credit_numba.collectives.scan import cluster_scan as scan
from credit_numba.collectives.select import cluster_select as select
from credit_numba.collectives.staging import row_slice, stage
from credit_numba.intrinsics.cluster import (
    arrive,
    block_index,
    grid_shape,
    index,
    rank,
    shape,
    size,
    sync,
    wait,
)
from credit_numba.intrinsics.cluster import map_shared as map

__all__ = [
    "all_gather",
    "all_gather_async",
    "arrive",
    "block_index",
    "cumsum",
    "grid_shape",
    "histogram",
    "index",
    "map",
    "max",
    "min",
    "rank",
    "reduce",
    "row_slice",
    "scan",
    "select",
    "shape",
    "size",
    "stage",
    "sum",
    "sync",
    "wait",
]
