"""A block's reductions, scans and named barriers."""

from credit_numba.collectives.reduce import block_max as max
from credit_numba.collectives.reduce import block_min as min
from credit_numba.collectives.reduce import block_reduce as reduce
from credit_numba.collectives.reduce import block_sum as sum
from credit_numba.collectives.scan import block_cumsum as cumsum
from credit_numba.collectives.scan import block_scan as scan
from credit_numba.intrinsics.named_barrier import arrive, sync

__all__ = [
    "arrive",
    "cumsum",
    "max",
    "min",
    "reduce",
    "scan",
    "sum",
    "sync",
]
