"""Barriers in shared memory that count arrivals and bytes. Each is one element of a uint64 array."""

from typing import Any

from numba.cuda import types
from numba.cuda.core.errors import TypingError

from credit_numba.intrinsics.cluster import own, peer_address
from credit_numba.intrinsics.definition import lowered_by
from credit_numba.intrinsics.emitter import Emitter, Value
from credit_numba.intrinsics.fence import checked_scope, ptx_scope
from credit_numba.intrinsics.machine import Array, Scope, thread

_WAIT_SCOPES = ("block", "cluster")


def barrier_address(code: Emitter, barriers: Value, slot: Any, rank: Any = None) -> Any:
    if getattr(barriers.type, "dtype", None) not in (types.uint64, types.int64):
        raise TypingError(f"barriers must be a shared array of uint64, not {barriers.type}")
    return code.shared_address(barriers, slot) if rank is None else peer_address(code, barriers, slot, rank)


def _on_barrier(ptx: str) -> Any:
    def emit(code: Emitter, barriers: Value, slot: Any, *counts: Any) -> None:
        code.asm(ptx, [barrier_address(code, barriers, slot), *map(code.u32, counts)])

    return lowered_by(emit)


@_on_barrier("mbarrier.init.shared::cta.b64 [$0], $1;")
def init(barriers: Array, slot: int, arrivals: int) -> None:
    """Start phase 0. A phase completes after `arrivals` arrivals and all the bytes that they expect."""
    thread().mbarrier_init(barriers, slot, arrivals)


@_on_barrier("mbarrier.arrive.shared::cta.b64 _, [$0];")
def arrive(barriers: Array, slot: int) -> None:
    """Arrive at this block's barrier, and publish this thread's writes to the block."""
    thread().mbarrier_arrive(own("barriers", barriers), slot, 0, "block")


@_on_barrier("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;")
def arrive_expect(barriers: Array, slot: int, nbytes: int) -> None:
    """Arrive, and make the phase also wait for `nbytes` (under 2**20) of asynchronous copies."""
    thread().mbarrier_arrive(own("barriers", barriers), slot, nbytes, "block")


def _emit_arrive_peer(code: Emitter, barriers: Value, slot: Any, rank: Any) -> None:
    address = barrier_address(code, barriers, slot, rank)
    code.asm("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [$0];", [address])


@lowered_by(_emit_arrive_peer)
def arrive_peer(barriers: Array, slot: int, rank: int) -> None:
    """Arrive at block `rank`'s twin of this barrier, and publish this thread's writes to the cluster."""
    thread().mbarrier_arrive(thread().map_shared(own("barriers", barriers), int(rank)), slot, 0, "cluster")


def _emit_arrive_expect_peer(code: Emitter, barriers: Value, slot: Any, nbytes: Any, rank: Any) -> None:
    operands = [barrier_address(code, barriers, slot, rank), code.u32(nbytes)]
    code.asm("mbarrier.arrive.expect_tx.release.cluster.shared::cluster.b64 _, [$0], $1;", operands)


@lowered_by(_emit_arrive_expect_peer)
def arrive_expect_peer(barriers: Array, slot: int, nbytes: int, rank: int) -> None:
    """`arrive_expect` at block `rank`'s twin of this barrier. It publishes as `arrive_peer` does."""
    twin = thread().map_shared(own("barriers", barriers), int(rank))
    thread().mbarrier_arrive(twin, slot, nbytes, "cluster")


def _emit_wait(code: Emitter, barriers: Value, slot: Any, parity: Any, scope: Any = "cluster") -> None:
    # try_wait may time out, hence the loop.
    ptx = f"""{{ .reg .pred done; retry:
        mbarrier.try_wait.parity.acquire.{ptx_scope(scope, _WAIT_SCOPES)}.shared::cta.b64 done, [$0], $1;
        @!done bra retry; }}"""
    code.asm(ptx, [barrier_address(code, barriers, slot), code.u32(parity)])


@lowered_by(_emit_wait)
def wait(barriers: Array, slot: int, parity: int, scope: Scope = "cluster") -> None:
    """Wait for use k of the barrier, with `parity = k & 1`. "block" is enough if no peer wrote."""
    thread().mbarrier_wait(barriers, slot, parity, checked_scope(scope, _WAIT_SCOPES))
