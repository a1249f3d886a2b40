"""Reductions and scans over a warp's lanes."""

from credit_numba.collectives.reduce import warp_max as max
from credit_numba.collectives.reduce import warp_min as min
from credit_numba.collectives.reduce import warp_reduce as reduce
from credit_numba.collectives.reduce import warp_sum as sum
from credit_numba.collectives.scan import warp_cumsum as cumsum
from credit_numba.collectives.scan import warp_scan as scan
from credit_numba.intrinsics.redux import redux

__all__ = [
    "cumsum",
    "max",
    "min",
    "reduce",
    "redux",
    "scan",
    "sum",
]
