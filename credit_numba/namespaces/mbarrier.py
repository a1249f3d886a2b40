"""Barriers in shared memory that count arrivals and bytes."""

from credit_numba.intrinsics.mbarrier import (
    arrive,
    arrive_expect,
    arrive_expect_peer,
    arrive_peer,
    init,
    wait,
)

__all__ = [
    "arrive",
    "arrive_expect",
    "arrive_expect_peer",
    "arrive_peer",
    "init",
    "wait",
]
