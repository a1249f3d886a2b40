"""Reductions and scans over a block's threads."""

from credit_numba.collectives.reduce import block_max as max
from credit_numba.collectives.reduce import block_min as min
from credit_numba.collectives.reduce import block_reduce as reduce
from credit_numba.collectives.reduce import block_sum as sum
from credit_numba.collectives.scan import block_cumsum as cumsum
from credit_numba.collectives.scan import block_scan as scan

__all__ = [
    "cumsum",
    "max",
    "min",
    "reduce",
    "scan",
    "sum",
]
