"""Memory fences, by scope."""

from credit_numba.intrinsics.fence import block, cluster, gpu, mbarrier_init, proxy_async, system

__all__ = [
    "block",
    "cluster",
    "gpu",
    "mbarrier_init",
    "proxy_async",
    "system",
]
