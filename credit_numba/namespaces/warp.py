"""Reductions over a warp's lanes."""

from credit_numba.collectives.reduce import warp_max as max
from credit_numba.collectives.reduce import warp_min as min
from credit_numba.collectives.reduce import warp_reduce as reduce
from credit_numba.collectives.reduce import warp_sum as sum

__all__ = [
    "max",
    "min",
    "reduce",
    "sum",
]
