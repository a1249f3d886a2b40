"""Stores and copies that land later: `st.async` and the bulk copy engine."""

from typing import Any

from numba.cuda import types
from numba.cuda.core.errors import TypingError

from credit_numba.errors import ArgumentTypeError
from credit_numba.intrinsics.cluster import own, peer_address
from credit_numba.intrinsics.definition import intrinsic, lowered_by
from credit_numba.intrinsics.emitter import I32, Emitter, Value
from credit_numba.intrinsics.machine import Array, Index, Scalar, thread
from credit_numba.intrinsics.mbarrier import barrier_address
from credit_numba.intrinsics.ordered import ptx_type
from credit_numba.intrinsics.vector import require_dense


def _emit_store_async(
    code: Emitter, array: Value, index: Any, value: Any, barriers: Value, slot: Any, rank: Any
) -> None:
    ptx = f"st.async.shared::cluster.mbarrier::complete_tx::bytes.{ptx_type(array)} [$0], $1, [$2];"
    stored = code.value(value, array.type.dtype).llvm
    code.asm(
        ptx, [peer_address(code, array, index, rank), stored, barrier_address(code, barriers, slot, rank)]
    )


@lowered_by(_emit_store_async)
def store_async(array: Array, index: Index, value: Scalar, barriers: Array, slot: int, rank: int) -> None:
    """Write 32 or 64 bits to block `rank`'s twin of a shared array, counted on its twin of the mbarrier.

    It needs a cluster of two blocks or more.
    """
    sender, peer = thread(), int(rank)
    array, barriers = own("array", array), own("barriers", barriers)
    sender.store_async(sender.map_shared(array, peer), index, value, sender.map_shared(barriers, peer), slot)


def _byte_count(code: Emitter, array: Value) -> Any:
    count = code.builder.trunc(code.array(array).nitems, I32)
    return code.builder.mul(count, I32(code.bits(array.type.dtype) // 8))


def _check_copy(destination: Value, source: Value) -> None:
    require_dense("destination", destination)
    require_dense("source", source)
    _check_dtypes(destination.type.dtype, source.type.dtype, TypingError)


def _check_dtypes(destination: Any, source: Any, error: Any) -> None:
    if destination != source:
        raise error(f"destination holds {destination} and source {source}; a bulk copy cannot convert")


def _emit_bulk_load(code: Emitter, destination: Value, source: Value, barriers: Value, slot: Any) -> None:
    _check_copy(destination, source)
    # The `.shared::cluster` form of this instruction becomes a slow call on sm_120.
    ptx = """{ .reg .u64 from; cvta.to.global.u64 from, $1;
        cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [$0], [from], $2, [$3]; }"""
    addresses = [code.shared_address(destination), code.address(source)]
    code.asm(ptx, [*addresses, _byte_count(code, source), barrier_address(code, barriers, slot)])


@lowered_by(_emit_bulk_load)
def bulk_load(destination: Array, source: Array, barriers: Array, slot: int) -> None:
    """Start copying all of a global array to the start of a shared one, counted on an mbarrier.

    Both addresses and the size must be multiples of 16 bytes.
    """
    _check_dtypes(destination.dtype, source.dtype, ArgumentTypeError)
    thread().bulk_load(own("destination", destination), source, own("barriers", barriers), slot)


def _emit_bulk_store(code: Emitter, destination: Value, source: Value) -> None:
    _check_copy(destination, source)
    ptx = """{ .reg .u64 to; cvta.to.global.u64 to, $0;
        cp.async.bulk.global.shared::cta.bulk_group [to], [$1], $2; cp.async.bulk.commit_group; }"""
    code.asm(ptx, [code.address(destination), code.shared_address(source), _byte_count(code, source)])


@lowered_by(_emit_bulk_store)
def bulk_store(destination: Array, source: Array) -> None:
    """Start copying all of a shared array to the start of a global one, aligned as for `bulk_load`."""
    _check_dtypes(destination.dtype, source.dtype, ArgumentTypeError)
    thread().bulk_store(destination, own("source", source))


@intrinsic(types.void(), "cp.async.bulk.wait_group 0;")
def bulk_wait() -> None:
    """Wait for this thread's bulk stores."""
    thread().bulk_wait()


def _emit_prefetch(code: Emitter, source: Value) -> None:
    require_dense("source", source)
    ptx = "{ .reg .u64 from; cvta.to.global.u64 from, $0; cp.async.bulk.prefetch.L2.global [from], $1; }"
    code.asm(ptx, [code.address(source), _byte_count(code, source)])


@lowered_by(_emit_prefetch)
def prefetch(source: Array) -> None:
    """Start fetching a global array into L2. L2 is coherent, so this reads nothing and cannot race."""
