"""Stores and copies that land later: `st.async` and the bulk copy engine."""

import math
from typing import Any

from numba.cuda import types
from numba.cuda.core.errors import TypingError

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.cluster import own, peer_address
from credit_numba.intrinsics.definition import intrinsic, lowered_by
from credit_numba.intrinsics.emitter import I32, Emitter, Value
from credit_numba.intrinsics.machine import Array, Index, Scalar, thread
from credit_numba.intrinsics.mbarrier import barrier_address
from credit_numba.intrinsics.ordered import ptx_type
from credit_numba.intrinsics.vector import require_dense

_MOST_BLOCKS = 16  # the bits of a multicast's mask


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
    check_dtypes(destination.type.dtype, source.type.dtype, TypingError)


def check_dtypes(destination: Any, source: Any, error: Any) -> None:
    if destination != source:
        raise error(f"destination holds {destination} and source {source}; a copy cannot convert")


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
    check_dtypes(destination.dtype, source.dtype, ArgumentTypeError)
    thread().bulk_load(own("destination", destination), source, own("barriers", barriers), slot)


def _emit_bulk_multicast(
    code: Emitter, destination: Value, source: Value, barriers: Value, slot: Any, mask: Any
) -> None:
    _check_copy(destination, source)
    if code.is_final and isinstance(mask, int):
        _check_mask(mask, _MOST_BLOCKS, TypingError)
    ptx = """{ .reg .u64 from; cvta.to.global.u64 from, $1;
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster
        [$0], [from], $2, [$3], $4; }"""
    operands = [code.shared_address(destination), code.address(source), _byte_count(code, source)]
    code.asm(ptx, [*operands, barrier_address(code, barriers, slot), code.value(mask, types.uint16).llvm])


def _check_mask(mask: int, blocks: int, error: Any) -> None:
    if not 0 < mask < 1 << blocks:
        raise error(
            f"mask is {mask:#b}; set bit r for each rank r that gets the copy, from 0 to {blocks - 1}"
        )


@lowered_by(_emit_bulk_multicast)
def bulk_multicast(destination: Array, source: Array, barriers: Array, slot: int, mask: int) -> None:
    """`bulk_load` into the twins of `destination` in each block whose rank is a bit of `mask`.

    Each of those counts the bytes on its own twin of the mbarrier.
    """
    sender, blocks = thread(), math.prod(thread().cluster_shape)
    check_dtypes(destination.dtype, source.dtype, ArgumentTypeError)
    _check_mask(int(mask), blocks, ArgumentError)
    local = own("destination", destination), own("barriers", barriers)
    for rank in range(blocks):
        if int(mask) >> rank & 1:
            tile, full = (sender.map_shared(each, rank) for each in local)
            sender.bulk_load(tile, source, full, slot)


def _emit_bulk_copy_peer(
    code: Emitter, destination: Value, source: Value, barriers: Value, slot: Any, rank: Any
) -> None:
    _check_copy(destination, source)
    ptx = "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [$0], [$1], $2, [$3];"
    addresses = [peer_address(code, destination, None, rank), code.shared_address(source)]
    code.asm(ptx, [*addresses, _byte_count(code, source), barrier_address(code, barriers, slot, rank)])


@lowered_by(_emit_bulk_copy_peer)
def bulk_copy_peer(destination: Array, source: Array, barriers: Array, slot: int, rank: int) -> None:
    """Start copying all of a shared array to another block's twin of `destination`.

    It is aligned as for `bulk_load`, and counted on that block's twin of the mbarrier. This block must
    outlive the copy.
    """
    sender = thread()
    check_dtypes(destination.dtype, source.dtype, ArgumentTypeError)
    tile, full = (
        sender.map_shared(own(*each), int(rank))
        for each in (("destination", destination), ("barriers", barriers))
    )
    sender.bulk_copy_peer(tile, own("source", source), full, slot)


def _emit_bulk_store(code: Emitter, destination: Value, source: Value) -> None:
    _check_copy(destination, source)
    ptx = """{ .reg .u64 to; cvta.to.global.u64 to, $0;
        cp.async.bulk.global.shared::cta.bulk_group [to], [$1], $2; cp.async.bulk.commit_group; }"""
    code.asm(ptx, [code.address(destination), code.shared_address(source), _byte_count(code, source)])


@lowered_by(_emit_bulk_store)
def bulk_store(destination: Array, source: Array) -> None:
    """Start copying all of a shared array to the start of a global one, aligned as for `bulk_load`."""
    check_dtypes(destination.dtype, source.dtype, ArgumentTypeError)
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
