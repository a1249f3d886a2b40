"""Fences, and the names of the memory model's scopes."""

from typing import Any

from numba.cuda import types
from numba.cuda.core.errors import TypingError

from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.definition import intrinsic
from credit_numba.intrinsics.machine import Scope, thread

_PTX_SCOPES = {"block": "cta", "cluster": "cluster", "gpu": "gpu", "system": "sys"}
ALL_SCOPES = tuple(_PTX_SCOPES)


def checked_scope(scope: Any, allowed: tuple[str, ...] = ALL_SCOPES, error: Any = ArgumentError) -> Scope:
    if scope not in allowed:
        raise error(f"scope must be one of the constants {', '.join(map(repr, allowed))}")
    return scope


def ptx_scope(scope: Any, allowed: tuple[str, ...] = ALL_SCOPES) -> str:
    return _PTX_SCOPES[checked_scope(scope, allowed, TypingError)]


@intrinsic(types.void(), "fence.acq_rel.cta;")
def block() -> None:
    """Order this thread's accesses, as seen by its block."""
    thread().fence("block")


@intrinsic(types.void(), "fence.acq_rel.cluster;")
def cluster() -> None:
    """Order this thread's accesses, as seen by its cluster."""
    thread().fence("cluster")


@intrinsic(types.void(), "fence.acq_rel.gpu;")
def gpu() -> None:
    """Order this thread's accesses, as seen by the whole GPU."""
    thread().fence("gpu")


@intrinsic(types.void(), "fence.acq_rel.sys;")
def system() -> None:
    """Order this thread's accesses, as seen by the host and other GPUs too."""
    thread().fence("system")


@intrinsic(types.void(), "fence.proxy.async;")
def proxy_async() -> None:
    """Order this thread's ordinary accesses before bulk copies of the same memory."""
    thread().fence_proxy_async()


@intrinsic(types.void(), "fence.proxy.async.shared::cta;")
def proxy_async_shared() -> None:
    """`proxy_async` for this block's shared memory alone."""
    thread().fence_proxy_async()


@intrinsic(types.void(), "fence.mbarrier_init.release.cluster;")
def mbarrier_init() -> None:
    """Publish this thread's `mbarrier.init` calls through its next cluster arrival, even a relaxed one."""
    thread().fence_mbarrier_init()
