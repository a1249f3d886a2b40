"""Wide, ordered and asynchronous accesses."""

from credit_numba.intrinsics.asynchronous import (
    bulk_copy_peer,
    bulk_load,
    bulk_multicast,
    bulk_store,
    bulk_wait,
    store_async,
)
from credit_numba.intrinsics.copy_groups import copy_async, copy_commit, copy_wait
from credit_numba.intrinsics.ordered import add_release, load_acquire, store_release
from credit_numba.intrinsics.vector import load16, store16

__all__ = [
    "add_release",
    "bulk_copy_peer",
    "bulk_load",
    "bulk_multicast",
    "bulk_store",
    "bulk_wait",
    "copy_async",
    "copy_commit",
    "copy_wait",
    "load16",
    "load_acquire",
    "store16",
    "store_async",
    "store_release",
]
