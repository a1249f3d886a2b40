"""Reductions over a block's threads."""

from credit_numba.collectives.reduce import block_max as max
from credit_numba.collectives.reduce import block_min as min
from credit_numba.collectives.reduce import block_reduce as reduce
from credit_numba.collectives.reduce import block_sum as sum

__all__ = [
    "max",
    "min",
    "reduce",
    "sum",
]
