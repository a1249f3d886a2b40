"""The two ends of a programmatic dependent launch."""

from credit_numba.intrinsics.dependent_launch import let_next_kernel_start as launch_dependents
from credit_numba.intrinsics.dependent_launch import wait_for_previous_kernel as wait

__all__ = [
    "launch_dependents",
    "wait",
]
